//! Who may do what: users, RBAC, impersonation and service account tokens.
//!
//! Invariant: a decision reflects every write to a role or a binding that was acknowledged before it.

pub(crate) mod bootstrap;
mod escalation;
mod impersonation;
pub(crate) mod oidc;
mod policy;
mod rule;
mod signing_keys;
pub(crate) mod tokens;
mod unused;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::policy::GROUP as RBAC_GROUP;
use self::policy::{ACCOUNT_PREFIX, Policy};
pub(crate) use self::rule::Attributes;
use crate::cel::Question;
use crate::meta::{ApiError, Details, GroupResource, Lookup, Reason, Status};
use crate::store::derived::Derived;
use crate::store::{Revision, Store};

pub(crate) const ADMINISTRATORS: &str = "system:masters";
pub(crate) const AUTHENTICATED: &str = "system:authenticated";

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct User {
    pub name: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

impl User {
    /// An administrator may do everything, whatever the roles say.
    pub(crate) fn is_administrator(&self) -> bool {
        self.groups.iter().any(|group| group == ADMINISTRATORS)
    }

    /// As a `UserInfo`.
    pub(crate) fn info(&self) -> Value {
        let mut info = json!({ "username": self.name, "groups": self.groups });
        if !self.uid.is_empty() {
            info.put("uid", self.uid.as_str());
        }
        if !self.extra.is_empty() {
            info.put("extra", json!(self.extra));
        }
        info
    }
}

/// What one user may do, by the roles and bindings of one moment. Asking it reads nothing.
#[derive(Clone)]
pub(crate) struct Rights {
    user: Arc<User>,
    /// None for an administrator.
    policy: Option<Arc<Policy>>,
}

impl Rights {
    pub(crate) fn allow(&self, asked: &Attributes) -> bool {
        self.policy
            .as_ref()
            .is_none_or(|policy| policy.grant_for(&self.user, asked).is_some())
    }

    /// The namespaces, in order, where a RoleBinding may add to what the user can do everywhere.
    pub(crate) fn bound_namespaces(&self) -> Vec<String> {
        let policy = self.policy.as_ref();
        policy.map_or_else(Vec::new, |policy| policy.bound_namespaces(&self.user))
    }
}

/// Stores the default objects of a type, such as the ClusterRole `view`, unless that has been done.
pub(crate) trait Seed: Send + Sync {
    fn seed_type<'a>(&'a self, resource: &'a GroupResource) -> BoxFuture<'a, Result<(), ApiError>>;
}

/// Decides by RBAC. It loads nothing until someone other than an administrator calls.
pub(crate) struct Authorizer {
    store: Store,
    defaults: Arc<dyn Seed>,
    policy: Derived<Policy>,
    /// The mode `AlwaysAllow`, which only envtest can ask for.
    allows_everything: bool,
}

impl Authorizer {
    pub(crate) fn new(store: Store, defaults: Arc<dyn Seed>, allows_everything: bool) -> Self {
        let plurals = [
            "clusterroles",
            "clusterrolebindings",
            "roles",
            "rolebindings",
        ];
        Self {
            store,
            defaults,
            allows_everything,
            policy: Derived::new(RBAC_GROUP, &plurals),
        }
    }

    fn is_unrestricted(&self, user: &User) -> bool {
        self.allows_everything || user.is_administrator()
    }

    /// For many questions about one user.
    pub(crate) async fn rights(&self, user: &Arc<User>) -> Result<Rights, ApiError> {
        let mut policy = None;
        if !self.is_unrestricted(user) {
            policy = Some(self.policy().await?);
        }
        let user = user.clone();
        Ok(Rights { user, policy })
    }

    /// Refuses with a 403 that says what was asked.
    pub(crate) async fn authorize(
        &self,
        user: &User,
        asked: &Attributes<'_>,
    ) -> Result<(), ApiError> {
        if self.is_unrestricted(user) {
            return Ok(());
        }
        let policy = self.policy().await?;
        match policy.grant_for(user, asked) {
            Some(_) => Ok(()),
            None => Err(refusal(
                user,
                asked,
                policy.missing_roles(user, asked.namespace),
            )),
        }
    }

    /// The `status` of an access review.
    pub(crate) async fn review_access(
        &self,
        user: &User,
        asked: &Attributes<'_>,
    ) -> Result<Value, ApiError> {
        Ok(match self.policy().await?.verdict(user, asked) {
            (allowed, reason) if reason.is_empty() => json!({ "allowed": allowed }),
            (allowed, reason) => json!({"allowed": allowed, "reason": reason}),
        })
    }

    /// The `status` of a SelfSubjectRulesReview.
    pub(crate) async fn review_rules(
        &self,
        user: &User,
        namespace: &str,
    ) -> Result<Value, ApiError> {
        if namespace.is_empty() {
            return Err(ApiError::BadRequest("no namespace on request".to_owned()));
        }
        let policy = self.policy().await?;
        let (paths, resources): (Vec<_>, Vec<_>) = policy
            .rules_held(user, namespace)
            .partition(|rule| !rule.urls.is_empty());
        let mut status =
            json!({"resourceRules": resources, "nonResourceRules": paths, "incomplete": false});
        if let Some(roles) = policy.missing_roles(user, namespace) {
            status.put("evaluationError", roles);
        }
        Ok(status)
    }

    /// The `authorizer` variable of CEL expressions. It tells whether something is allowed, and why.
    pub(crate) async fn for_cel(
        &self,
        caller: Arc<User>,
    ) -> Result<impl Fn(&Question) -> (bool, String) + Send + use<>, ApiError> {
        let policy = self.policy().await?;
        Ok(move |question: &Question| {
            let account = question
                .service_account
                .as_ref()
                .map(|(namespace, name)| User {
                    name: format!("{ACCOUNT_PREFIX}{namespace}:{name}"),
                    groups: tokens::account_groups(namespace),
                    ..User::default()
                });
            let asked = Attributes {
                verb: &question.verb,
                group: &question.group,
                resource: &question.resource,
                subresource: &question.subresource,
                namespace: &question.namespace,
                name: &question.name,
                path: question.path.as_deref(),
            };
            policy.verdict(account.as_ref().unwrap_or(&caller), &asked)
        })
    }

    /// The name of each aggregated ClusterRole, and the `rules` that it should have at a revision.
    pub(crate) async fn aggregated_roles(
        &self,
        revision: Revision,
    ) -> Result<Vec<(String, Value)>, ApiError> {
        let cluster_roles = &self.policy.sources[..1];
        let policy = self.read_policy(cluster_roles, revision).await?;
        let roles = policy.aggregated().map(|(name, rules)| {
            let rules = Some(rules).filter(|rules| !rules.is_empty());
            (name.to_owned(), json!(rules))
        });
        Ok(roles.collect())
    }

    async fn policy(&self) -> Result<Arc<Policy>, ApiError> {
        self.store.sync().await?;
        let cached = &self.policy;
        if let Some(policy) = cached.current(&self.store) {
            return Ok(policy);
        }
        for resource in &cached.sources {
            self.defaults.seed_type(resource).await?;
        }
        Box::pin(cached.reload(&self.store, |at| self.read_policy(&cached.sources, at))).await
    }

    async fn read_policy(
        &self,
        resources: &[GroupResource],
        revision: Revision,
    ) -> Result<Policy, ApiError> {
        let mut policy = Policy::default();
        policy.allows_everything = self.allows_everything;
        for resource in resources {
            let add = |_: &_, object: Value| policy.add(&object);
            self.store.scan(resource, None, revision, add).await?;
        }
        policy.aggregate();
        Ok(policy)
    }
}

fn refusal(user: &User, asked: &Attributes, missing_roles: Option<String>) -> ApiError {
    let Attributes { verb, group, .. } = *asked;
    let resource = format!(
        "resource {:?} in API group {group:?}",
        asked.full_resource()
    );
    let action = match (asked.path, asked.namespace) {
        (Some(path), _) => format!("path {path:?}"),
        (None, "") => format!("{resource} at the cluster scope"),
        (None, namespace) => format!("{resource} in the namespace {namespace:?}"),
    };
    let cause = missing_roles
        .map(|roles| format!(": RBAC: {roles}"))
        .unwrap_or_default();
    let why = format!("User {:?} cannot {verb} {action}{cause}", user.name);
    if asked.path.is_some() {
        let message = format!("forbidden: {why}");
        return Status::failure(Reason::Forbidden, message, Some(Details::default())).into();
    }
    let key = GroupResource::new(group, asked.resource).key(asked.namespace, asked.name);
    ApiError::Forbidden { key, why }
}
