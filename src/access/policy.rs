//! All roles and bindings at one moment, and what they grant to whom.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::Deserialize;
use serde_json::Value;

use super::User;
use super::rule::{Attributes, Rule};
use crate::meta::{LabelSelector, Lookup, Object};

pub(crate) const GROUP: &str = "rbac.authorization.k8s.io";
pub(super) const ACCOUNT_PREFIX: &str = "system:serviceaccount:";

#[derive(Default)]
pub(super) struct Policy {
    pub allows_everything: bool,
    /// By namespace and name. The namespace of a ClusterRole is empty.
    roles: BTreeMap<(String, String), Role>,
    /// By namespace, which is empty for ClusterRoleBindings.
    bindings: HashMap<String, Vec<Binding>>,
}

struct Role {
    rules: Vec<Rule>,
    labels: BTreeMap<String, String>,
    /// If there are any, its rules are those of the ClusterRoles that they select.
    selectors: Vec<LabelSelector>,
}

pub(super) struct Binding {
    name: String,
    namespace: String,
    role: RoleRef,
    subjects: Vec<Subject>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RoleRef {
    pub kind: String,
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Subject {
    kind: String,
    name: String,
    namespace: String,
}

/// A binding that names the user, and the rules of its role, if that exists.
pub(super) struct Grant<'a> {
    binding: &'a Binding,
    subject: &'a Subject,
    pub rules: Option<&'a [Rule]>,
}

pub(super) fn rules_of(role: &Value) -> Vec<Rule> {
    Deserialize::deserialize(&role["rules"]).unwrap_or_default()
}

pub(super) fn role_of(binding: &Value) -> RoleRef {
    RoleRef::deserialize(&binding["roleRef"]).unwrap_or_default()
}

impl Policy {
    /// Adds a role or a binding. Call `aggregate` once all are added.
    pub(super) fn add(&mut self, object: &Value) {
        // A stored object's metadata is readable; one that was not would grant nothing.
        let Ok(metadata) = object.metadata() else {
            return;
        };
        if object.has("roleRef") {
            let bindings = self.bindings.entry(metadata.namespace.clone()).or_default();
            bindings.push(Binding {
                name: metadata.name,
                namespace: metadata.namespace,
                role: role_of(object),
                subjects: Deserialize::deserialize(&object["subjects"]).unwrap_or_default(),
            });
            return;
        }
        let selectors = object.list("aggregationRule.clusterRoleSelectors").iter();
        let role = Role {
            rules: rules_of(object),
            labels: metadata.labels,
            selectors: selectors
                .filter_map(|selector| LabelSelector::from_json(selector).ok())
                .collect(),
        };
        self.roles.insert((metadata.namespace, metadata.name), role);
    }

    /// Gives each aggregated ClusterRole the rules of those that it selects, directly or through others.
    pub(super) fn aggregate(&mut self) {
        let aggregated = self
            .roles
            .iter()
            .filter(|(_, role)| !role.selectors.is_empty());
        let gathered: Vec<_> = aggregated
            .map(|(key, role)| (key.clone(), self.selected_rules(role)))
            .collect();
        for (key, rules) in gathered {
            self.roles.entry(key).and_modify(|role| role.rules = rules);
        }
    }

    fn selected_rules(&self, role: &Role) -> Vec<Rule> {
        let mut reached = BTreeMap::new();
        let mut pending = vec![role];
        while let Some(role) = pending.pop() {
            for (name, other) in self.cluster_roles() {
                let is_selected = role
                    .selectors
                    .iter()
                    .any(|selector| selector.matches(&other.labels));
                if is_selected
                    && reached.insert(name, other).is_none()
                    && !other.selectors.is_empty()
                {
                    pending.push(other);
                }
            }
        }
        let plain = reached
            .into_values()
            .filter(|role| role.selectors.is_empty());
        let mut seen = HashSet::new();
        plain
            .flat_map(|role| &role.rules)
            .filter(|rule| seen.insert(*rule))
            .cloned()
            .collect()
    }

    fn cluster_roles(&self) -> impl Iterator<Item = (&str, &Role)> {
        let roles = self
            .roles
            .iter()
            .take_while(|((namespace, _), _)| namespace.is_empty());
        roles.map(|((_, name), role)| (name.as_str(), role))
    }

    /// The name and the rules of each aggregated ClusterRole.
    pub(super) fn aggregated(&self) -> impl Iterator<Item = (&str, &[Rule])> {
        let aggregated = self
            .cluster_roles()
            .filter(|(_, role)| !role.selectors.is_empty());
        aggregated.map(|(name, role)| (name, role.rules.as_slice()))
    }

    /// The rules of the role that a binding in `namespace` refers to.
    pub(super) fn rules(&self, role: &RoleRef, namespace: &str) -> Option<&[Rule]> {
        let namespace = if role.kind == "Role" { namespace } else { "" };
        let role = self.roles.get(&(namespace.to_owned(), role.name.clone()))?;
        Some(&role.rules)
    }

    /// What the user is granted everywhere, then what in `namespace`.
    pub(super) fn grants<'a>(
        &'a self,
        user: &'a User,
        namespace: &'a str,
    ) -> impl Iterator<Item = Grant<'a>> {
        let scopes = [""]
            .into_iter()
            .chain(Some(namespace).filter(|namespace| !namespace.is_empty()));
        let bindings = scopes
            .filter_map(|scope| self.bindings.get(scope))
            .flatten();
        bindings.filter_map(|binding| {
            let subject = binding
                .subjects
                .iter()
                .find(|subject| subject.is(user, &binding.namespace))?;
            let rules = self.rules(&binding.role, &binding.namespace);
            Some(Grant {
                binding,
                subject,
                rules,
            })
        })
    }

    pub(super) fn bound_namespaces(&self, user: &User) -> Vec<String> {
        let is_bound = |namespace: &&String| {
            let mut grants = self.grants(user, namespace);
            grants.any(|grant| !grant.binding.namespace.is_empty())
        };
        let mut namespaces: Vec<_> = self.bindings.keys().filter(is_bound).cloned().collect();
        namespaces.sort_unstable();
        namespaces
    }

    /// The roles that the user is bound to, with the namespace of each binding. Those of the built-in groups,
    /// which every user has, are left out.
    pub(super) fn own_roles(&self, user: &User) -> Vec<(&RoleRef, &str)> {
        let is_own = |binding: &&Binding| {
            binding.subjects.iter().any(|subject| {
                let is_common = subject.kind == "Group" && subject.name.starts_with("system:");
                !is_common && subject.is(user, &binding.namespace)
            })
        };
        let own = self.bindings.values().flatten().filter(is_own);
        own.map(|binding| (&binding.role, binding.namespace.as_str()))
            .collect()
    }

    pub(super) fn rules_held<'a>(
        &'a self,
        user: &'a User,
        namespace: &'a str,
    ) -> impl Iterator<Item = &'a Rule> {
        self.grants(user, namespace)
            .flat_map(|grant| grant.rules.unwrap_or_default())
    }

    /// The first binding that allows what is asked, if any does.
    pub(super) fn grant_for<'a>(
        &'a self,
        user: &'a User,
        asked: &Attributes<'a>,
    ) -> Option<Grant<'a>> {
        let mut grants = self.grants(user, asked.namespace);
        grants.find(|grant| {
            grant
                .rules
                .unwrap_or_default()
                .iter()
                .any(|rule| rule.allows(asked))
        })
    }

    /// Whether it is allowed, and the `reason` of an access review.
    pub(super) fn verdict(&self, user: &User, asked: &Attributes) -> (bool, String) {
        if self.allows_everything || user.is_administrator() {
            return (true, String::new());
        }
        if let Some(grant) = self.grant_for(user, asked) {
            return (true, grant.describe());
        }
        let missing = self.missing_roles(user, asked.namespace);
        let reason = missing.map(|roles| format!("RBAC: {roles}"));
        (false, reason.unwrap_or_default())
    }

    /// The roles that the user is bound to but that do not exist: a likely cause of a refusal.
    pub(super) fn missing_roles(&self, user: &User, namespace: &str) -> Option<String> {
        let dangling = self
            .grants(user, namespace)
            .filter(|grant| grant.rules.is_none());
        let mut seen = BTreeSet::new();
        let messages = dangling.map(|grant| grant.binding.role.not_found());
        let unique: Vec<_> = messages.filter(|text| seen.insert(text.clone())).collect();
        match &unique[..] {
            [] => None,
            [only] => Some(only.clone()),
            several => Some(format!("[{}]", several.join(", "))),
        }
    }
}

impl RoleRef {
    fn not_found(&self) -> String {
        format!(
            "{}.{GROUP} {:?} not found",
            self.kind.to_lowercase(),
            self.name
        )
    }
}

impl Subject {
    fn namespace_or<'a>(&'a self, binding_namespace: &'a str) -> &'a str {
        if self.namespace.is_empty() {
            binding_namespace
        } else {
            &self.namespace
        }
    }

    fn is(&self, user: &User, binding_namespace: &str) -> bool {
        match self.kind.as_str() {
            "User" => self.name == user.name,
            "Group" => user.groups.contains(&self.name),
            "ServiceAccount" => {
                account_of(&user.name) == Some((self.namespace_or(binding_namespace), &self.name))
            }
            _ => false,
        }
    }
}

/// The namespace and the name of the service account that a user name stands for.
pub(super) fn account_of(user_name: &str) -> Option<(&str, &str)> {
    let (namespace, name) = user_name.strip_prefix(ACCOUNT_PREFIX)?.split_once(':')?;
    (!namespace.is_empty() && !name.is_empty() && !name.contains(':')).then_some((namespace, name))
}

impl Grant<'_> {
    fn describe(&self) -> String {
        let Binding { name, role, .. } = self.binding;
        let namespace = &self.binding.namespace;
        let subject = self.subject;
        let binding = match namespace.as_str() {
            "" => format!("ClusterRoleBinding {name:?}"),
            _ => format!("RoleBinding {:?}", format!("{name}/{namespace}")),
        };
        let holder = match subject.kind.as_str() {
            "ServiceAccount" => format!("{}/{}", subject.name, subject.namespace_or(namespace)),
            _ => subject.name.clone(),
        };
        format!(
            "RBAC: allowed by {binding} of {} {:?} to {} {holder:?}",
            role.kind, role.name, subject.kind
        )
    }
}
