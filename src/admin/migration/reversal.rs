//! Taking a migration's edit back from one object, and leaving every later write as it is.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::meta::Lookup;
use crate::schema::conversion::path::{self, Segment};

/// One field of an object before the migration, just after it, and now.
#[derive(Clone, Copy)]
struct States<'v> {
    before: Option<&'v Value>,
    migrated: Option<&'v Value>,
    current: Option<&'v Value>,
}

pub(super) struct Reversal {
    /// The values to put back; none removes a field.
    edits: Vec<(Vec<Segment>, Option<Value>)>,
    /// The `managedFields` from before the migration.
    pub former_owners: Value,
}

impl Reversal {
    /// All three are in one version. The error names the migrated fields that have been written since.
    pub(super) fn of(
        before: &Value,
        migrated: &Value,
        current: &Value,
    ) -> Result<Self, Vec<String>> {
        let mut walk = Walk::default();
        let whole = States {
            before: Some(before),
            migrated: Some(migrated),
            current: Some(current),
        };
        for name in whole.field_names() {
            let places = match name {
                "metadata" => vec![vec![name, "labels"], vec![name, "annotations"]],
                _ => vec![vec![name]],
            };
            for names in places {
                walk.path = names
                    .iter()
                    .map(|name| Segment::Field((*name).to_owned()))
                    .collect();
                walk.compare(names.into_iter().fold(whole, States::field));
            }
        }
        if !walk.overwritten.is_empty() {
            return Err(walk.overwritten);
        }
        Ok(Self {
            edits: walk.edits,
            former_owners: before.at("metadata.managedFields").clone(),
        })
    }

    pub(super) fn apply(&self, mut object: Value) -> Value {
        for (place, value) in &self.edits {
            path::put(&mut object, place, value.clone());
        }
        object
    }
}

impl<'v> States<'v> {
    fn map(self, step: impl Fn(&'v Value) -> Option<&'v Value>) -> Self {
        Self {
            before: self.before.and_then(&step),
            migrated: self.migrated.and_then(&step),
            current: self.current.and_then(&step),
        }
    }

    fn field(self, name: &str) -> Self {
        self.map(|value| value.get(name))
    }

    fn field_names(self) -> BTreeSet<&'v str> {
        let maps = self
            .before
            .into_iter()
            .chain(self.migrated)
            .filter_map(Value::as_object);
        maps.flat_map(|map| map.keys().map(String::as_str))
            .collect()
    }

    fn are_objects(self) -> bool {
        self.current.is_some_and(Value::is_object)
            && self
                .before
                .into_iter()
                .chain(self.migrated)
                .all(Value::is_object)
    }

    /// The length of three lists whose items still correspond by their index.
    fn common_length(self) -> Option<usize> {
        let [before, migrated, current] =
            [self.before?, self.migrated?, self.current?].map(Value::as_array);
        let (before, migrated, current) = (before?, migrated?, current?);
        let changed = migrated
            .iter()
            .zip(current)
            .filter(|(then, now)| then != now);
        let (gone, new): (BTreeSet<_>, BTreeSet<_>) = changed
            .map(|(then, now)| (then.to_string(), now.to_string()))
            .unzip();
        let has_same_length = before.len() == migrated.len() && migrated.len() == current.len();
        (has_same_length && gone.is_disjoint(&new)).then_some(current.len())
    }
}

#[derive(Default)]
struct Walk {
    path: Vec<Segment>,
    edits: Vec<(Vec<Segment>, Option<Value>)>,
    overwritten: Vec<String>,
}

impl Walk {
    fn compare(&mut self, states: States<'_>) {
        if states.before == states.migrated || states.before == states.current {
            return;
        }
        if states.current == states.migrated {
            self.edits.push((self.path.clone(), states.before.cloned()));
        } else if states.are_objects() {
            for name in states.field_names() {
                self.descend(Segment::Field(name.to_owned()), states.field(name));
            }
        } else if let Some(length) = states.common_length() {
            for index in 0..length {
                self.descend(Segment::Index(index), states.map(|list| list.get(index)));
            }
        } else {
            self.overwritten.push(path::show(&self.path));
        }
    }

    fn descend(&mut self, segment: Segment, states: States<'_>) {
        self.path.push(segment);
        self.compare(states);
        self.path.pop();
    }
}
