//! Who may do what: RBAC, impersonation, service account tokens and the reviews that ask about them.
//!
//! Invariant: a decision reflects every write to a role or a binding that was acknowledged before it.

mod aggregation;
pub(crate) mod bootstrap;
mod escalation;
mod impersonation;
mod policy;
mod reviews;
mod rule;
mod tokens;

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::OnceCell;

use self::policy::{ACCOUNT_PREFIX, GROUP, Policy};
pub(crate) use self::rule::Attributes;
use crate::cel::Question;
use crate::meta::{ApiError, Details, GroupResource, Lookup, ObjectKey, Reason, Status};
use crate::registry::{Registry, User};
use crate::store::Revision;
use crate::store::derived::Derived;

const ADMINISTRATORS: &str = "system:masters";
const AUTHENTICATED: &str = "system:authenticated";

/// Nothing here is loaded until someone other than an administrator calls.
pub(crate) struct Access {
    policy: Derived<Policy>,
    signing_key: OnceCell<aws_lc_rs::hmac::Key>,
}

impl Default for Access {
    fn default() -> Self {
        let plurals = [
            "clusterroles",
            "clusterrolebindings",
            "roles",
            "rolebindings",
        ];
        Self {
            policy: Derived::new(GROUP, &plurals),
            signing_key: OnceCell::new(),
        }
    }
}

impl User {
    /// No rule restricts an administrator, and none can be taken from one.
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

impl<'a> Attributes<'a> {
    /// A verb on one object, or on a collection if the key has no name.
    pub(crate) fn on(verb: &'a str, key: &'a ObjectKey) -> Self {
        Self {
            verb,
            group: key.resource.group(),
            resource: key.resource.plural(),
            // A role within a namespace can grant rights to the Namespace itself.
            namespace: if key.resource.is_namespaces() {
                &key.name
            } else {
                &key.namespace
            },
            name: &key.name,
            ..Self::default()
        }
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
            .is_none_or(|policy| policy.allowing(&self.user, asked).is_some())
    }
}

impl Registry {
    /// For many questions about one user.
    pub(crate) async fn rights(&self, user: &Arc<User>) -> Result<Rights, ApiError> {
        let policy = match user.is_administrator() {
            true => None,
            false => Some(self.policy().await?),
        };
        Ok(Rights {
            user: user.clone(),
            policy,
        })
    }

    /// Refuses with a 403 that says what was asked.
    pub(crate) async fn authorize(
        &self,
        user: &User,
        asked: &Attributes<'_>,
    ) -> Result<(), ApiError> {
        if user.is_administrator() {
            return Ok(());
        }
        let policy = self.policy().await?;
        match policy.allowing(user, asked) {
            Some(_) => Ok(()),
            None => Err(refusal(user, asked, policy.dangling(user, asked.namespace))),
        }
    }

    /// Answers the `authorizer` of a match condition: whether it is allowed, and why.
    pub(crate) async fn authorizer_for(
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

    async fn policy(&self) -> Result<Arc<Policy>, ApiError> {
        self.store.sync().await?;
        let kept = &self.access.policy;
        if let Some(policy) = kept.current(&self.store) {
            return Ok(policy);
        }
        for resource in &kept.sources {
            Box::pin(self.seed(resource)).await?;
        }
        Box::pin(kept.reload(&self.store, |at| self.read_policy(&kept.sources, at))).await
    }

    async fn read_policy(
        &self,
        resources: &[GroupResource],
        revision: Revision,
    ) -> Result<Policy, ApiError> {
        let mut policy = Policy::default();
        for resource in resources {
            self.scan(resource, None, revision, |_, object| policy.add(&object))
                .await?;
        }
        policy.aggregate();
        Ok(policy)
    }
}

fn refusal(user: &User, asked: &Attributes, dangling: Option<String>) -> ApiError {
    let Attributes {
        verb,
        group,
        namespace,
        ..
    } = *asked;
    let action = match (asked.path, namespace) {
        (Some(path), _) => format!("path {path:?}"),
        (None, "") => format!(
            "resource {:?} in API group {group:?} at the cluster scope",
            asked.full_resource()
        ),
        (None, _) => format!(
            "resource {:?} in API group {group:?} in the namespace {namespace:?}",
            asked.full_resource()
        ),
    };
    let cause = dangling
        .map(|roles| format!(": RBAC: {roles}"))
        .unwrap_or_default();
    let why = format!("User {:?} cannot {verb} {action}{cause}", user.name);
    match asked.path {
        Some(_) => Status::failure(
            Reason::Forbidden,
            format!("forbidden: {why}"),
            Some(Details::default()),
        )
        .into(),
        None => ApiError::Forbidden {
            key: GroupResource::new(group, asked.resource).key(namespace, asked.name),
            why,
        },
    }
}
