//! The annotation in which an object carries what its present version cannot hold.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::kept::{FIELD, placeless_fields};
use crate::meta::{KEPT_ANNOTATION, Lookup, Object};

/// For each other version that has any, the records of what only it holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Kept(Map<String, Value>);

impl Kept {
    pub(crate) fn text(object: &Value) -> Option<&str> {
        object["metadata"]["annotations"][KEPT_ANNOTATION].as_str()
    }

    /// Empty if the object has no such annotation; none if it cannot be read.
    pub(crate) fn read(object: &Value) -> Option<Self> {
        let Some(text) = Self::text(object) else {
            return Some(Self::default());
        };
        let versions: Map<String, Value> = serde_json::from_str(text).ok()?;
        // There is one record for the object as it was converted, and one for it with its defaults.
        let is_valid = |records: &Value| {
            (records.as_array())
                .is_some_and(|all| all.len() <= 2 && all.iter().all(Value::is_object))
        };
        versions.values().all(is_valid).then_some(Self(versions))
    }

    /// Reads the annotation and removes it.
    pub(crate) fn take(object: &mut Value) -> Self {
        let kept = Self::read(object).unwrap_or_default();
        Self::default().write(object);
        kept
    }

    pub(crate) fn write(self, object: &mut Value) {
        if !self.0.is_empty() {
            let text = Value::Object(self.0).to_string();
            let annotations = object["metadata"].child_mut("annotations");
            annotations.insert(KEPT_ANNOTATION.to_owned(), text.into());
        } else if let Some(Value::Object(annotations)) = object.at_mut("metadata.annotations")
            && annotations.remove(KEPT_ANNOTATION).is_some()
            && annotations.is_empty()
        {
            object.set_meta("annotations", Value::Null);
        }
    }

    pub(crate) fn versions(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The fields of a version whose values are nowhere but here.
    pub(crate) fn fields_only_in(&self, version: &str) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        for record in self.records(version) {
            placeless_fields(record, "", &mut found);
        }
        found
    }

    pub(crate) fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.0.retain(|version, _| is_wanted(version));
    }

    /// Makes what is kept of the status the same as in `other`.
    pub(crate) fn adopt_status(&mut self, other: &Self) {
        let key = format!("{FIELD}status");
        let status = |records: &[Value]| -> Vec<Option<Value>> {
            (0..2)
                .map(|at| records.get(at)?.get(&key).cloned())
                .collect()
        };
        let versions: Vec<String> = (self.0.keys().chain(other.0.keys()).cloned()).collect();
        for version in versions {
            let wanted = status(other.records(&version));
            let mut records = self.records(&version).to_vec();
            if status(&records) == wanted {
                continue;
            }
            records.resize(2, Map::new().into());
            for (record, status) in records.iter_mut().zip(wanted) {
                match status {
                    Some(status) => record.put(&key, status),
                    None => _ = record.unset(&key),
                }
            }
            while records
                .last()
                .is_some_and(|last| *last == Value::from(Map::new()))
            {
                records.pop();
            }
            self.set(&version, records);
        }
    }

    pub(super) fn records(&self, version: &str) -> &[Value] {
        self.0.get(version).map_or(&[], |records| records.list(""))
    }

    pub(super) fn set(&mut self, version: &str, records: Vec<Value>) {
        if records.is_empty() {
            self.0.remove(version);
        } else {
            self.0.insert(version.to_owned(), records.into());
        }
    }
}
