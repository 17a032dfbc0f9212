//! Acting as another user.

use super::policy::account_of;
use super::tokens::account_groups;
use super::{AUTHENTICATED, Attributes, Authorizer, User};
use crate::meta::ApiError;

const AUTHENTICATION: &str = "authentication.k8s.io";
const UNAUTHENTICATED: &str = "system:unauthenticated";

impl Authorizer {
    /// The caller needs the right to impersonate each part: name, groups, uid and extra values.
    pub(crate) async fn impersonate(
        &self,
        caller: &User,
        mut user: User,
    ) -> Result<User, ApiError> {
        if user.name.is_empty() {
            return Err(ApiError::BadRequest(
                "impersonating a group, a uid or an extra value needs an Impersonate-User too"
                    .to_owned(),
            ));
        }
        let right = |group, resource, name| Attributes {
            verb: "impersonate",
            group,
            resource,
            name,
            ..Attributes::default()
        };
        let account = account_of(&user.name);
        let mut rights = vec![match account {
            Some((namespace, name)) => Attributes {
                namespace,
                ..right("", "serviceaccounts", name)
            },
            None => right("", "users", &user.name),
        }];
        rights.extend(user.groups.iter().map(|group| right("", "groups", group)));
        rights.extend((!user.uid.is_empty()).then(|| right(AUTHENTICATION, "uids", &user.uid)));
        for (key, values) in &user.extra {
            rights.extend(values.iter().map(|value| Attributes {
                subresource: key,
                ..right(AUTHENTICATION, "userextras", value)
            }));
        }
        for right in &rights {
            self.authorize(caller, right).await?;
        }
        if let Some((namespace, _)) = account.filter(|_| user.groups.is_empty()) {
            user.groups = account_groups(namespace);
        }
        let implied = if user.name == "system:anonymous" {
            UNAUTHENTICATED
        } else {
            AUTHENTICATED
        };
        if !user
            .groups
            .iter()
            .any(|group| group == implied || group == UNAUTHENTICATED)
        {
            user.groups.push(implied.to_owned());
        }
        Ok(user)
    }
}
