//! The one `Strategy` of the built-in kinds. It runs the rules of `schemas/constraints/`, and around them the
//! few steps that a `Kind` supplies because rules cannot say them.

use std::borrow::Cow;
use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::Value;

use crate::cel::Environment;
use crate::codec::approximate_size;
use crate::meta::{
    Features, FieldError, Gate, KubernetesVersion, Lookup, NameRule, Object, same_except,
};
use crate::registry::write::strategy::{Change, Generation, Part, Strategy};
use crate::schema::Schema;
use crate::schema::builtin::{Record, constraints, normalize_as};

/// A type, and the function that makes an object into one of it.
type View = (&'static str, fn(Value) -> Value);

#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub name_rule: NameRule,
    /// The rule for names while a feature gate is on.
    pub gated_name_rule: Option<(&'static str, NameRule)>,
    pub generation: Generation,
    pub put_needs_version: bool,
    pub put_creates: bool,
    pub returns_deleted: bool,
    pub keeps_status_on_create: bool,
    /// The fields of the metadata that a write to the status cannot change.
    pub status_spares: &'static [&'static str],
    /// Further defaults, after those of the rules.
    pub derive: fn(&mut Value),
    pub on_create: fn(&mut Value, Timestamp),
    /// Gets the stored object too. Writes to the status skip it.
    pub on_update: fn(&mut Value, &Value),
    pub on_status: fn(&mut Value, &Value, Change<'_>),
    /// For a subresource that writes a part of the spec: undoes all other changes.
    pub keep_to_part: fn(&mut Value, &Value, Part),
    /// What the rules see in place of the object.
    pub checked_as: Option<View>,
    /// Further checks, after those of the rules.
    pub check: fn(&Value, Change<'_>) -> Vec<FieldError>,
    /// Whether its CEL compiles.
    pub check_expressions: fn(&Value, Change<'_>, Environment) -> Vec<FieldError>,
    /// Names in field selectors: `name=path` if it reads another path, `name?text` if absent is not empty.
    pub selectable: &'static [&'static str],
    pub grace_period: fn(&Value, Option<i64>) -> Option<i64>,
}

pub(super) const PLAIN: Kind = Kind {
    name_rule: NameRule::Subdomain,
    gated_name_rule: None,
    generation: Generation::Absent,
    put_needs_version: false,
    put_creates: false,
    returns_deleted: false,
    keeps_status_on_create: false,
    status_spares: &[],
    derive: |_| {},
    on_create: |_, _| {},
    on_update: |_, _| {},
    on_status: |_, _, _| {},
    keep_to_part: |_, _, _| {},
    checked_as: None,
    check: |_, _| Vec::new(),
    check_expressions: |_, _, _| Vec::new(),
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

#[derive(Clone, Copy)]
pub(super) struct BuiltinStrategy {
    pub features: Features,
    pub kind: Kind,
    pub record: &'static Record,
}

impl BuiltinStrategy {
    fn view<'a>(&self, object: &'a Value) -> (&'static Record, Cow<'a, Value>) {
        match self.kind.checked_as {
            Some((name, convert)) => (Record::known(name), Cow::Owned(convert(object.clone()))),
            None => (self.record, Cow::Borrowed(object)),
        }
    }

    fn causes(&self, object: &Value, change: Change<'_>) -> Vec<FieldError> {
        let (record, new) = self.view(object);
        let old = change.old.map(|old| self.view(old).1);
        let mut causes = constraints::validate(
            record,
            change.part.subresource(),
            &new,
            old.as_deref(),
            self.features,
        );
        causes.extend((self.kind.check)(object, change));
        let environment = Environment::of(self.features.version);
        causes.extend((self.kind.check_expressions)(object, change, environment));
        causes
    }

    /// The paths that a name in a field selector reads, each with its text when it is absent.
    fn selected_paths(&self, field: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.kind.selectable.iter().filter_map(move |&entry| {
            let (entry, absent) = entry.split_once('?').unwrap_or((entry, ""));
            let (name, path) = entry.split_once('=').unwrap_or((entry, entry));
            (name == field).then_some((path, absent))
        })
    }
}

impl Strategy for BuiltinStrategy {
    fn name_rule(&self) -> NameRule {
        let gated = self.kind.gated_name_rule;
        let in_force = gated.filter(|(gate, _)| self.features.has(Gate::known(gate)));
        in_force.map_or(self.kind.name_rule, |(_, rule)| rule)
    }

    fn generation(&self) -> Generation {
        self.kind.generation
    }

    fn allows_unconditional_update(&self) -> bool {
        !self.kind.put_needs_version
    }

    fn allows_create_on_update(&self) -> bool {
        self.kind.put_creates
    }

    fn returns_deleted_object(&self) -> bool {
        self.kind.returns_deleted
    }

    fn keeps_status_on_create(&self) -> bool {
        self.kind.keeps_status_on_create
    }

    fn normalize(&self, schema: &Schema, object: &mut Value) -> Result<Vec<String>, String> {
        normalize_as(self.features.version, schema, object)
    }

    fn apply_defaults(&self, object: &mut Value) {
        constraints::apply_defaults(self.record, object);
        (self.kind.derive)(object);
    }

    fn prepare(&self, object: &mut Value, change: Change<'_>) {
        if let (Some(old), Part::Resize | Part::EphemeralContainers) = (change.old, change.part) {
            (self.kind.keep_to_part)(object, old, change.part);
        }
        // A change of the metadata alone leaves what an earlier release has stored.
        if change
            .old
            .is_none_or(|old| !same_except(object, old, &["metadata"]))
        {
            constraints::drop_disabled_fields(self.record, object, self.features);
        }
        match change.old {
            None => {
                if !object.has("status")
                    && let Some(status) = constraints::initial_status(self.record)
                {
                    object.put("status", status);
                }
                (self.kind.on_create)(object, change.now);
            }
            Some(old) if change.part.writes_status() => {
                for field in self.kind.status_spares {
                    object.set_meta(field, old["metadata"][field].clone());
                }
                (self.kind.on_status)(object, old, change);
            }
            Some(old) => (self.kind.on_update)(object, old),
        }
    }

    /// An earlier release checked less and defaulted less. An update is not held to the faults that the stored
    /// object has already, nor to the defaults that it lacks.
    fn validate(&self, object: &Value, change: Change<'_>) -> Vec<FieldError> {
        let causes = self.causes(object, change);
        let Some(old) = change.old.filter(|_| !causes.is_empty()) else {
            return causes;
        };
        let mut old = old.clone();
        self.apply_defaults(&mut old);
        if !same_except(object, &old, &["metadata"]) {
            constraints::drop_disabled_fields(self.record, &mut old, self.features);
        }
        let change = Change {
            old: Some(&old),
            ..change
        };
        let known: HashSet<_> = self.causes(&old, change).into_iter().collect();
        let mut causes = self.causes(object, change);
        causes.retain(|cause| !known.contains(cause));
        causes
    }

    fn successors(&self) -> Vec<(KubernetesVersion, Box<dyn Strategy>)> {
        let successor =
            |features: Features| (features.version, Box::new(Self { features, ..*self }) as _);
        self.features.successors().map(successor).collect()
    }

    /// Some rules compare each item of a list with those of another.
    fn validation_cost(&self, object: &Value, _: Part) -> usize {
        (approximate_size(object) / 32).saturating_pow(2)
    }

    /// Controllers write often, so an update is warned only if it changes the content.
    fn warnings(&self, object: &Value, change: Change<'_>) -> Vec<String> {
        let is_pod_update =
            change.old.is_some() && change.part == Part::Whole && self.record.name == "Pod";
        if is_pod_update
            || change
                .old
                .is_some_and(|old| same_except(object, old, &["metadata"]))
        {
            return Vec::new();
        }
        constraints::warnings(
            self.record,
            change.part.subresource(),
            object,
            change.old,
            self.features,
        )
    }

    fn is_selectable(&self, field: &str) -> bool {
        self.selected_paths(field).next().is_some()
    }

    fn selected_path<'a>(&self, field: &'a str) -> Option<(&'a str, &'a str)> {
        let mut paths = self.selected_paths(field);
        paths.next().filter(|_| paths.next().is_none())
    }

    /// A name that is listed twice reads its first path that has a value.
    fn selected_value(&self, object: &Value, field: &str) -> String {
        let mut text = "";
        for (path, absent) in self.selected_paths(field) {
            match object.at(path) {
                Value::Null => text = absent,
                Value::String(found) => return found.clone(),
                other => return other.to_string(),
            }
        }
        text.to_owned()
    }

    fn grace_period(&self, object: &Value, requested: Option<i64>) -> Option<i64> {
        (self.kind.grace_period)(object, requested)
    }
}
