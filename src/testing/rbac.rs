//! What a user was denied, what it was granted in vain, and the least that it needs.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::{Harness, Request};
use crate::Error;
use crate::access::{Attributes, RBAC_GROUP};

/// A user's rights, compared with the requests of it that are in the log.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RbacReport {
    /// What it asked for and no role allowed.
    pub denied: Vec<Right>,
    /// What its roles allow and it never did.
    pub unused: Vec<Right>,
    /// The least ClusterRole that allows what it did.
    pub cluster_role: Value,
}

/// One verb on one resource. A text that does not apply is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Right {
    /// The API group, such as `apps`.
    pub group: String,
    /// The plural, perhaps with a subresource: `widgets/status`.
    pub resource: String,
    /// Such as `list`.
    pub verb: String,
    /// The namespace of the request, or of the binding.
    pub namespace: String,
    /// The name in the request, or the one that the grant is limited to.
    pub name: String,
    /// What grants an unused right, such as `Role/reader`.
    pub role: String,
}

impl Right {
    fn of(asked: &Attributes, role: &str) -> Self {
        Self {
            group: asked.group.to_owned(),
            resource: asked.full_resource(),
            verb: asked.verb.to_owned(),
            namespace: asked.namespace.to_owned(),
            name: asked.name.to_owned(),
            role: role.to_owned(),
        }
    }
}

fn attributes<'a>(request: &'a Request, verb: &'a str) -> Attributes<'a> {
    let is_namespace = request.group_resource().is_namespaces();
    Attributes {
        verb,
        group: &request.group,
        resource: &request.resource,
        subresource: &request.subresource,
        namespace: if is_namespace {
            &request.name
        } else {
            &request.namespace
        },
        name: &request.name,
        path: None,
    }
}

impl Harness {
    pub(super) async fn rbac_report(&self, user: &str) -> Result<RbacReport, Error> {
        let users = &self.interceptor.users;
        let activity = users.find(user);
        let activity = activity.ok_or_else(|| Error::Settings(users.unknown(user)))?;
        let user = &activity.user;
        let registry = self.registry().await?;
        let rights = registry.authorizer.rights(user).await;
        let rights = rights.map_err(Error::database)?;

        let mut requests = self.interceptor.requests();
        requests.retain(|request| request.user == user.name && !request.resource.is_empty());
        let mut denied = BTreeSet::new();
        let mut used = BTreeMap::new();
        for request in &requests {
            let asked = attributes(request, &request.verb);
            if request.is_denied {
                denied.insert(Right::of(&asked, ""));
                continue;
            }
            used.insert(Right::of(&asked, ""), asked);
            // An apply or an update that makes its object needs the right to create, too.
            let create = attributes(request, "create");
            match (request.verb.as_str(), request.code) {
                ("patch" | "update", Some(201)) => {
                    used.insert(Right::of(&create, ""), create);
                }
                ("patch", Some(403))
                    if request.subresource.is_empty() && !rights.allow(&create) =>
                {
                    let key = request
                        .group_resource()
                        .key(&request.namespace, &request.name);
                    let found = registry.store.get(&key).await.map_err(Error::database)?;
                    denied.extend(found.is_none().then(|| Right::of(&create, "")));
                }
                _ => {}
            }
        }

        let mut unused = BTreeSet::new();
        let done = Vec::from_iter(used.values().copied());
        let search = registry
            .authorizer
            .unused_rights(user, &done, |role, right| {
                unused.insert(Right::of(&right, role));
            });
        search.await.map_err(Error::database)?;
        let name = user.name.rsplit(':').next().unwrap_or_default();
        Ok(RbacReport {
            denied: Vec::from_iter(denied),
            unused: Vec::from_iter(unused),
            cluster_role: least_role(name, used.keys()),
        })
    }
}

/// The resources of a group that need the same verbs share a rule.
fn least_role<'a>(name: &str, used: impl Iterator<Item = &'a Right>) -> Value {
    let mut verbs: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for right in used {
        let target = (&right.group, &right.resource);
        verbs.entry(target).or_default().insert(&right.verb);
    }
    let mut resources: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for ((group, resource), verbs) in verbs {
        resources.entry((group, verbs)).or_default().push(resource);
    }
    let rules = resources.iter().map(|((group, verbs), resources)| {
        json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
    });
    json!({
        "apiVersion": format!("{RBAC_GROUP}/v1"),
        "kind": "ClusterRole",
        "metadata": {"name": name},
        "rules": Vec::from_iter(rules),
    })
}
