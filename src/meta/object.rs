//! Reading and editing the metadata of an object held as JSON.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Uid;

/// The metadata that decisions rest on. Fields that no decision reads are left out.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: Uid,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub labels: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
}

impl Metadata {
    pub(crate) fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub(crate) fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == name)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq, Eq, Hash)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: Uid,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

impl OwnerReference {
    /// All that says which object it names.
    pub(crate) fn target(&self) -> [&str; 4] {
        [&self.api_version, &self.kind, &self.name, &self.uid]
    }

    pub(crate) fn blocks(&self) -> bool {
        self.block_owner_deletion == Some(true)
    }
}

/// Accessors that never panic, whatever shape the JSON has.
pub(crate) trait Object {
    /// The typed metadata. It can fail only if the JSON's was never normalised.
    fn metadata(&self) -> serde_json::Result<Metadata>;

    /// A string of the metadata, or "" if it is absent.
    fn meta_str(&self, field: &str) -> &str;

    /// The object under `field`, made empty first if it is absent or no object.
    fn child_mut(&mut self, field: &str) -> &mut Map<String, Value>;

    /// Sets a field of the metadata. Null and the empty list remove it, as Kubernetes omits them.
    fn set_meta(&mut self, field: &str, value: impl Into<Value>);
}

impl Object for Value {
    fn metadata(&self) -> serde_json::Result<Metadata> {
        Metadata::deserialize(&self["metadata"])
    }

    fn meta_str(&self, field: &str) -> &str {
        self["metadata"][field].as_str().unwrap_or_default()
    }

    fn child_mut(&mut self, field: &str) -> &mut Map<String, Value> {
        as_map(as_map(self).entry(field).or_insert(Value::Null))
    }

    fn set_meta(&mut self, field: &str, value: impl Into<Value>) {
        let metadata = self.child_mut("metadata");
        match value.into() {
            Value::Null => metadata.remove(field),
            Value::Array(items) if items.is_empty() => metadata.remove(field),
            value => metadata.insert(field.to_owned(), value),
        };
    }
}

fn as_map(value: &mut Value) -> &mut Map<String, Value> {
    match value {
        Value::Object(map) => map,
        other => {
            *other = Value::Object(Map::new());
            as_map(other)
        }
    }
}

/// Whether two objects are equal in all fields but the named ones.
pub(crate) fn same_except(left: &Value, right: &Value, ignored: &[&str]) -> bool {
    fn compared<'a>(
        object: &'a Value,
        ignored: &'a [&str],
    ) -> impl Iterator<Item = (&'a String, &'a Value)> {
        object
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| !ignored.contains(&name.as_str()))
    }
    compared(left, ignored).count() == compared(right, ignored).count()
        && compared(left, ignored).all(|(name, value)| right.get(name) == Some(value))
}
