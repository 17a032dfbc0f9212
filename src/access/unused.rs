//! The rights that a user's roles grant and that it has not used.

use super::rule::Rule;
use super::{Attributes, Authorizer, User};
use crate::meta::ApiError;

/// The most rights of one rule that are looked at.
const MAX_RIGHTS: usize = 10_000;

impl Authorizer {
    /// Shows `visit` each right on a resource that allows none of `used`, with its role, as in `Role/reader`.
    pub(crate) async fn unused_rights(
        &self,
        user: &User,
        used: &[Attributes<'_>],
        mut visit: impl FnMut(&str, Attributes),
    ) -> Result<(), ApiError> {
        let policy = self.policy().await?;
        for (role, namespace) in policy.own_roles(user) {
            let rules = policy.rules(role, namespace).unwrap_or_default().iter();
            let rights = rules.flat_map(|rule| rule.rights().take(MAX_RIGHTS));
            for (right, is_named) in rights.filter(|(right, _)| right.path.is_none()) {
                let alone = Rule {
                    verbs: vec![right.verb.to_owned()],
                    api_groups: vec![right.group.to_owned()],
                    resources: vec![right.full_resource()],
                    resource_names: Vec::from_iter(is_named.then(|| right.name.to_owned())),
                    urls: Vec::new(),
                };
                let allows = |asked: &Attributes| {
                    (namespace.is_empty() || namespace == asked.namespace) && alone.allows(asked)
                };
                if !used.iter().any(allows) {
                    let role = format!("{}/{}", role.kind, role.name);
                    visit(&role, Attributes { namespace, ..right });
                }
            }
        }
        Ok(())
    }
}
