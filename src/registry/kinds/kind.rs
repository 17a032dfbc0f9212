//! A built-in kind as data, and the one `Strategy` that reads it.

use jiff::Timestamp;
use serde_json::Value;

use super::check::{Field, Findings};
use super::defaults::{Defaults, fill};
use crate::meta::{FieldError, Lookup, NameRule, Object};
use crate::registry::write::strategy::{Change, Generation, Part, Strategy};

/// A name in a field selector, the path it reads, and its text when that is absent.
pub(super) type Selectable = (&'static str, &'static str, &'static str);

pub(super) struct Kind {
    pub name_rule: NameRule,
    pub generation: Generation,
    pub put_needs_version: bool,
    pub put_creates: bool,
    pub returns_deleted: bool,
    pub keeps_status_on_create: bool,
    /// The fields of the metadata that a write to the status cannot change.
    pub status_spares: &'static [&'static str],
    pub defaults: Defaults,
    /// The defaults that depend on other fields. They follow those of the table.
    pub derive: fn(&mut Value),
    pub initial_status: Option<fn() -> Value>,
    pub on_create: fn(&mut Value, Timestamp),
    /// Gets the stored object too. Writes to the status skip it.
    pub on_update: fn(&mut Value, &Value),
    pub check: fn(&Field),
    pub check_create: fn(&Field),
    pub check_update: fn(&Field, &Value),
    pub immutable: &'static [&'static str],
    pub check_status: fn(&Field),
    pub warnings: fn(&Value) -> Vec<String>,
    pub selectable: &'static [Selectable],
    pub grace_period: fn(&Value, Option<i64>) -> Option<i64>,
}

pub(super) const PLAIN: Kind = Kind {
    name_rule: NameRule::Subdomain,
    generation: Generation::Absent,
    put_needs_version: false,
    put_creates: false,
    returns_deleted: false,
    keeps_status_on_create: false,
    status_spares: &[],
    defaults: &[],
    derive: |_| {},
    initial_status: None,
    on_create: |_, _| {},
    on_update: |_, _| {},
    check: |_| {},
    check_create: |_| {},
    check_update: |_, _| {},
    immutable: &[],
    check_status: |_| {},
    warnings: |_| Vec::new(),
    selectable: &[],
    grace_period: |_, _| None,
};

/// A kind whose `metadata.generation` counts the changes of its spec.
pub(super) const GENERATIONAL: Kind = Kind {
    generation: Generation::Content,
    ..PLAIN
};

pub(super) const USER_METADATA: &[&str] =
    &["labels", "annotations", "finalizers", "ownerReferences"];

pub(super) const EMPTY_STATUS: Option<fn() -> Value> = Some(|| serde_json::json!({}));

impl Strategy for Kind {
    fn name_rule(&self) -> NameRule {
        self.name_rule
    }

    fn generation(&self) -> Generation {
        self.generation
    }

    fn allows_unconditional_update(&self) -> bool {
        !self.put_needs_version
    }

    fn allows_create_on_update(&self) -> bool {
        self.put_creates
    }

    fn returns_deleted_object(&self) -> bool {
        self.returns_deleted
    }

    fn keeps_status_on_create(&self) -> bool {
        self.keeps_status_on_create
    }

    fn apply_defaults(&self, object: &mut Value) {
        fill(object, self.defaults);
        (self.derive)(object);
    }

    fn prepare(&self, object: &mut Value, change: Change<'_>) {
        match change.old {
            None => {
                if let Some(status) = self.initial_status {
                    object.put("status", status());
                }
                (self.on_create)(object, change.now);
            }
            Some(old) if change.part != Part::Status => (self.on_update)(object, old),
            Some(old) => {
                for field in self.status_spares {
                    object.set_meta(field, old["metadata"][field].clone());
                }
            }
        }
    }

    fn validate(&self, object: &Value, change: Change<'_>) -> Vec<FieldError> {
        let findings = Findings::default();
        let root = Field::root(object, &findings);
        if change.part == Part::Status {
            (self.check_status)(&root);
            return findings.into_inner();
        }
        (self.check)(&root);
        match change.old {
            None => (self.check_create)(&root),
            Some(old) => {
                (self.check_update)(&root, old);
                for path in self.immutable {
                    root.get(path).immutable(old.at(path));
                }
            }
        }
        findings.into_inner()
    }

    fn warnings(&self, object: &Value, change: Change<'_>) -> Vec<String> {
        let mut warnings = (self.warnings)(object);
        // An update is warned only of what it brings in.
        if let Some(old) = change.old.filter(|_| !warnings.is_empty()) {
            let known = (self.warnings)(old);
            warnings.retain(|warning| !known.contains(warning));
        }
        warnings
    }

    fn is_selectable(&self, field: &str) -> bool {
        self.selectable.iter().any(|(name, ..)| *name == field)
    }

    /// A name that is listed twice reads its first path that has a value.
    fn selected_value(&self, object: &Value, field: &str) -> String {
        let mut text = String::new();
        for (_, path, absent) in self.selectable.iter().filter(|(name, ..)| *name == field) {
            match object.at(path) {
                Value::Null => text = (*absent).to_owned(),
                Value::String(found) => return found.clone(),
                other => return other.to_string(),
            }
        }
        text
    }

    fn grace_period(&self, object: &Value, requested: Option<i64>) -> Option<i64> {
        (self.grace_period)(object, requested)
    }
}
