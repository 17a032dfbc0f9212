//! The entries of `metadata.managedFields`: reading, ordering, capping and writing them.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::fieldset::{self, FieldSet};
use crate::meta::Object;

/// How many entries of updates an object keeps apart.
const MAX_UPDATERS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Operation {
    Apply,
    Update,
}

/// Who owns a set of fields.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Owner {
    pub manager: String,
    pub operation: Operation,
    /// Empty for an applier, which is the same owner in every version.
    pub api_version: String,
    pub subresource: String,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Entry {
    /// The version whose paths `fields` holds.
    pub api_version: String,
    pub time: Option<String>,
    pub fields: FieldSet,
}

#[derive(Debug, Default)]
pub(super) struct Entries(pub BTreeMap<Owner, Entry>);

impl Owner {
    pub(super) fn new(
        manager: &str,
        operation: Operation,
        api_version: &str,
        subresource: &str,
    ) -> Self {
        Self {
            manager: if manager.is_empty() {
                "unknown"
            } else {
                manager
            }
            .to_owned(),
            operation,
            api_version: if operation == Operation::Update {
                api_version
            } else {
                ""
            }
            .to_owned(),
            subresource: subresource.to_owned(),
        }
    }
}

impl Entries {
    /// Reads what this module wrote.
    pub(super) fn stored(list: Value) -> Self {
        let trust = |fields| match fields {
            Value::Object(set) => Some(set),
            _ => None,
        };
        Self::read(list, trust).unwrap_or_default()
    }

    /// Reads what a client wrote. One malformed entry voids the list.
    pub(super) fn parse(list: Value) -> Option<Self> {
        Self::read(list, |fields| fieldset::parse(&fields))
    }

    fn read(list: Value, read_fields: impl Fn(Value) -> Option<FieldSet>) -> Option<Self> {
        let Value::Array(list) = list else {
            return None;
        };
        let read_one = |mut entry: Value| {
            let fields = entry
                .get_mut("fieldsV1")
                .map_or(Some(Map::new()), |fields| read_fields(fields.take()))?;
            let text = |name: &str| entry[name].as_str().unwrap_or_default();
            let operation = match (text("operation"), text("fieldsType"), text("apiVersion")) {
                (_, _, "") => return None,
                ("Apply", "FieldsV1", _) => Operation::Apply,
                ("Update", "FieldsV1", _) => Operation::Update,
                _ => return None,
            };
            let api_version = text("apiVersion").to_owned();
            let owner = Owner::new(
                text("manager"),
                operation,
                &api_version,
                text("subresource"),
            );
            let time = entry["time"].as_str().map(str::to_owned);
            Some((
                owner,
                Entry {
                    api_version,
                    time,
                    fields,
                },
            ))
        };
        list.into_iter()
            .map(read_one)
            .collect::<Option<_>>()
            .map(Self)
    }

    pub(super) fn drop_empty(&mut self) {
        self.0.retain(|_, entry| !entry.fields.is_empty());
    }

    /// Folds the oldest updaters into one entry a version, so that the list cannot grow for ever.
    pub(super) fn cap_updaters(&mut self) {
        let updaters = || {
            self.0
                .iter()
                .filter(|(owner, _)| owner.operation == Operation::Update)
        };
        let mut excess = updaters().count().saturating_sub(MAX_UPDATERS);
        if excess == 0 {
            return;
        }
        let mut oldest_first: Vec<_> = updaters()
            .map(|(owner, entry)| (entry.time.clone(), owner.clone()))
            .collect();
        oldest_first.sort();
        let mut first_of_version = BTreeMap::new();
        for (time, owner) in oldest_first {
            let first = first_of_version
                .entry(owner.api_version.clone())
                .or_insert_with(|| owner.clone());
            let ancient = Owner::new("ancient-changes", Operation::Update, &owner.api_version, "");
            if excess == 0 || *first == owner || ancient == owner {
                continue;
            }
            let mut folded = self
                .0
                .remove(&ancient)
                .or_else(|| self.0.remove(first))
                .unwrap_or_default();
            fieldset::add(
                &mut folded.fields,
                self.0.remove(&owner).unwrap_or_default().fields,
            );
            self.0.insert(ancient, Entry { time, ..folded });
            excess -= 1;
        }
    }

    /// Writes the entries that own something: appliers first, then by age.
    pub(super) fn store(mut self, object: &mut Value) {
        self.drop_empty();
        let mut entries: Vec<_> = self.0.into_iter().collect();
        fn rank((owner, entry): &(Owner, Entry)) -> impl Ord {
            (
                owner.operation,
                &entry.time,
                &owner.manager,
                &entry.api_version,
                &owner.subresource,
            )
        }
        entries.sort_by(|a, b| rank(a).cmp(&rank(b)));
        object.set_meta(
            "managedFields",
            entries.into_iter().map(to_json).collect::<Value>(),
        );
    }
}

fn to_json((owner, entry): (Owner, Entry)) -> Value {
    let operation = match owner.operation {
        Operation::Apply => "Apply",
        Operation::Update => "Update",
    };
    let fields = [
        ("apiVersion", Some(entry.api_version.into())),
        ("fieldsType", Some("FieldsV1".into())),
        ("fieldsV1", Some(entry.fields.into())),
        ("manager", Some(owner.manager.into())),
        ("operation", Some(operation.into())),
        (
            "subresource",
            (!owner.subresource.is_empty()).then(|| owner.subresource.into()),
        ),
        ("time", entry.time.map(Value::from)),
    ];
    fields
        .into_iter()
        .filter_map(|(name, value): (_, Option<Value>)| Some((name, value?)))
        .collect()
}
