//! Objects and types as people spell them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Caller;
use crate::meta::{ApiError, GroupResource, ObjectKey, Reason, Status};
use crate::schema::builtin;

/// An object in a request or an answer. In a request, the resource is anything that kubectl would take.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(deny_unknown_fields)]
pub(crate) struct Name {
    pub resource: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(default)]
    pub name: String,
}

impl Name {
    /// `RESOURCE/NAME`, as the commands take it.
    pub(crate) fn argument(&self) -> String {
        format!("{}/{}", short_resource(&self.resource), self.name)
    }
}

impl From<&ObjectKey> for Name {
    fn from(key: &ObjectKey) -> Self {
        Self {
            resource: key.resource.to_string(),
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.argument())?;
        match self.namespace.as_str() {
            "" => Ok(()),
            namespace => write!(f, " in {namespace}"),
        }
    }
}

fn short_resource(resource: &str) -> &str {
    match GroupResource::from(resource) {
        full if full.is_definitions() => "crd",
        full if full.is_namespaces() => "ns",
        _ => resource,
    }
}

/// A type that is served, with every word that names it.
#[derive(Clone)]
pub(crate) struct Type {
    pub resource: GroupResource,
    pub kind: String,
    pub namespaced: bool,
    pub is_custom: bool,
    pub versions: Vec<String>,
    /// Beside the plural and the kind.
    pub singular: String,
    pub short_names: Vec<String>,
}

/// How well a spelling names a type. Lower is better, and the first field counts most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_short_name: bool,
    has_partial_group: bool,
    is_custom: bool,
}

impl Type {
    /// None unless `WORD`, `WORD.GROUP` or `WORD.VERSION.GROUP` names it.
    fn rank(&self, spelling: &str) -> Option<Rank> {
        let (word, rest) = spelling.split_once('.').unwrap_or((spelling, ""));
        let is_full = [self.resource.plural(), &self.singular, &self.kind]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(word));
        if !is_full && !self.short_names.iter().any(|name| name == word) {
            return None;
        }
        let group = self.resource.group();
        let is_versioned = rest.split_once('.').is_some_and(|(version, rest)| {
            rest == group && self.versions.iter().any(|own| own == version)
        });
        let is_exact = rest == group || is_versioned;
        // As in kubectl, the start of a group will do, and a built-in kind goes before a custom one.
        (is_exact || group.starts_with(rest)).then_some(Rank {
            is_short_name: !is_full,
            has_partial_group: !is_exact,
            is_custom: self.is_custom,
        })
    }
}

impl Caller {
    pub(super) fn types(&self) -> Vec<Type> {
        let mut types: Vec<Type> = Vec::new();
        for kind in builtin::kinds() {
            let resource = GroupResource::new(&kind.group, &kind.plural);
            match types.iter_mut().find(|known| known.resource == resource) {
                Some(known) => known.versions.push(kind.version.clone()),
                None => types.push(Type {
                    resource,
                    kind: kind.kind.clone(),
                    namespaced: kind.namespaced,
                    is_custom: false,
                    versions: vec![kind.version.clone()],
                    singular: kind.singular.clone(),
                    short_names: kind.short_names.clone(),
                }),
            }
        }
        let definitions = self.registry.catalog.definitions();
        let established = definitions
            .iter()
            .filter(|definition| definition.is_established());
        types.extend(established.map(|definition| {
            Type {
                resource: definition.resource.clone(),
                kind: definition.accepted.kind.clone(),
                namespaced: definition.namespaced,
                is_custom: true,
                versions: definition
                    .versions
                    .iter()
                    .map(|version| version.name.clone())
                    .collect(),
                singular: definition.accepted.singular.clone(),
                short_names: definition.accepted.short_names.clone(),
            }
        }));
        types
    }

    pub(super) fn resolve_type(&self, spelling: &str) -> Result<Type, ApiError> {
        find_type(self.types(), spelling)
    }

    /// The key of an object that the caller may read.
    pub(crate) fn resolve(&self, name: &Name) -> Result<ObjectKey, ApiError> {
        let key = name.key_among(self.types())?;
        self.require_readable(&key)?;
        Ok(key)
    }
}

/// Where kubectl would pick one of several custom types, this asks which.
pub(crate) fn find_type(mut types: Vec<Type>, spelling: &str) -> Result<Type, ApiError> {
    let lower = spelling.to_ascii_lowercase();
    let best = types.iter().filter_map(|known| known.rank(&lower)).min();
    types.retain(|known| best.is_some() && known.rank(&lower) == best);
    match &types[..] {
        [] => {
            let message = format!("the server doesn't have a resource type {spelling:?}");
            Err(Status::failure(Reason::NotFound, message, None).into())
        }
        [first, _, ..] if first.is_custom => {
            let all: Vec<_> = types.iter().map(|known| known.resource.as_str()).collect();
            Err(ApiError::BadRequest(format!(
                "{spelling:?} is ambiguous: it could be {}",
                all.join(" or ")
            )))
        }
        _ => Ok(types.swap_remove(0)),
    }
}

impl Name {
    /// Without a namespace, a namespaced object is in `default`.
    pub(crate) fn key_among(&self, types: Vec<Type>) -> Result<ObjectKey, ApiError> {
        for (field, text) in [("resource", &self.resource), ("name", &self.name)] {
            if text.is_empty() {
                return Err(ApiError::BadRequest(format!("{field} is required")));
            }
        }
        let known = find_type(types, &self.resource)?;
        let namespace = match (known.namespaced, self.namespace.as_str()) {
            (false, _) => "",
            (true, "") => "default",
            (true, namespace) => namespace,
        };
        Ok(known.resource.key(namespace, &self.name))
    }
}
