//! Nobody may grant a right that they do not hold, unless they may `escalate` or `bind` that role.

use serde_json::Value;

use super::policy::{GROUP, role_of, rules_of};
use super::rule::{Attributes, Rule, missing_rights};
use super::{Authorizer, User};
use crate::meta::{ApiError, Lookup, Object, ObjectKey, same_except};

impl Authorizer {
    /// Checks the write of a role or a binding. `coming_role` is a binding's role if that is stored along with it.
    pub(crate) async fn check_escalation(
        &self,
        user: &User,
        key: &ObjectKey,
        object: &Value,
        old: Option<&Value>,
        coming_role: Option<&Value>,
    ) -> Result<(), ApiError> {
        if self.is_unrestricted(user) || old.is_some_and(|old| only_changes_lifecycle(object, old))
        {
            return Ok(());
        }
        let policy = self.policy().await?;
        let namespace = &*key.namespace;
        let may = |verb, resource, name| {
            let asked = Attributes {
                verb,
                group: GROUP,
                resource,
                namespace,
                name,
                ..Attributes::default()
            };
            policy.grant_for(user, &asked).is_some()
        };
        let held: Vec<_> = policy.rules_held(user, namespace).collect();
        let forbid = |why: String| {
            Err(ApiError::Forbidden {
                key: key.clone(),
                why,
            })
        };
        let role = role_of(object);
        let missing = if object.has("roleRef") {
            let plural = if role.kind == "Role" {
                "roles"
            } else {
                "clusterroles"
            };
            if may("bind", plural, &role.name) {
                return Ok(());
            }
            let absent = || ApiError::NotFound(key.resource.key(namespace, &role.name));
            let coming = coming_role.map(rules_of);
            let rules = coming.as_deref().or(policy.rules(&role, namespace));
            missing_rights(&held, rules.ok_or_else(absent)?)
        } else {
            // A create names no object in its URL, so a right that is limited to names does not count.
            let name = old.map_or("", |old| old.meta_str("name"));
            if may("escalate", key.resource.plural(), name) {
                return Ok(());
            }
            let is_aggregated = [Some(object), old]
                .into_iter()
                .flatten()
                .any(|role| role.has("aggregationRule"));
            if is_aggregated && !missing_rights(&held, &everything()).is_empty() {
                return forbid(
                    "must have cluster-admin privileges to use the aggregationRule".to_owned(),
                );
            }
            missing_rights(&held, &rules_of(object))
        };
        if missing.is_empty() {
            return Ok(());
        }
        let groups: Vec<_> = user
            .groups
            .iter()
            .map(|group| format!("{group:?}"))
            .collect();
        forbid(format!(
            "user {:?} (groups=[{}]) is attempting to grant RBAC permissions not currently held:\n{}",
            user.name,
            groups.join(" "),
            missing.join("\n")
        ))
    }
}

/// Finalizers and owners grant nothing.
fn only_changes_lifecycle(object: &Value, old: &Value) -> bool {
    let lifecycle = ["finalizers", "ownerReferences", "managedFields"];
    same_except(object, old, &["metadata"])
        && same_except(&object["metadata"], &old["metadata"], &lifecycle)
}

fn everything() -> [Rule; 1] {
    let any = || vec!["*".to_owned()];
    [Rule {
        verbs: any(),
        api_groups: any(),
        resources: any(),
        urls: any(),
        resource_names: Vec::new(),
    }]
}
