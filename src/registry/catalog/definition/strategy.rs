//! The rules for writing a CRD.

use serde_json::{Value, json};

use crate::lifecycle::Policy;
use crate::meta::{Features, FieldError, Gate, KubernetesVersion, Lookup, Object};
use crate::registry::write::strategy::{Change, Generation, Part, Strategy};
use crate::schema::{Schema, builtin, conversion, definition};

pub(crate) struct DefinitionStrategy(pub Features);

impl Strategy for DefinitionStrategy {
    fn generation(&self) -> Generation {
        Generation::Content
    }

    fn allows_unconditional_update(&self) -> bool {
        false
    }

    fn status_writes_metadata(&self) -> bool {
        false
    }

    fn normalize(&self, schema: &Schema, crd: &mut Value) -> Result<Vec<String>, String> {
        let mut unknown = builtin::normalize_as(self.0.version, schema, crd)?;
        unknown.extend(definition::normalize(crd)?);
        Ok(unknown)
    }

    fn apply_defaults(&self, crd: &mut Value) {
        definition::apply_defaults(crd);
    }

    fn prepare(&self, crd: &mut Value, change: Change<'_>) {
        if change.part == Part::Status && !self.0.has(Gate::known("CRDObservedGenerationTracking"))
        {
            crd.unset("status.observedGeneration");
            for condition in crd.list_mut("status.conditions") {
                condition.unset("observedGeneration");
            }
        }
        if change.part != Part::Whole && !crd.list("status.storedVersions").is_empty() {
            return;
        }
        if change.old.is_none() {
            crd["status"] = json!({"acceptedNames": {"kind": "", "plural": ""}, "conditions": null, "storedVersions": null});
        }
        let mut stored = crd["status"]["storedVersions"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        let storage = storage_version(crd).map(|version| version["name"].clone());
        if let Some(name) = storage.filter(|name| !stored.contains(name)) {
            stored.push(name);
            crd.child_mut("status")
                .insert("storedVersions".to_owned(), stored.into());
        }
    }

    fn validate(&self, crd: &Value, change: Change<'_>) -> Vec<FieldError> {
        if change.part == Part::Status {
            return definition::validate_status(crd);
        }
        let mut errors = definition::validate(crd, change.old, self.0.version);
        // The rules are checked against the schemas, which must be sound for that.
        if errors
            .iter()
            .all(|error| error.path.as_str().starts_with("status."))
        {
            errors.extend(conversion::validate(crd, change.old));
        }
        let annotations = &crd["metadata"]["annotations"];
        let (policy, faults) = Policy::read(annotations);
        errors.extend(faults);
        if let Some(steps) = &policy.grace_path
            && let Some(storage) = storage_version(crd)
            && !may_be_integer(&storage["schema"]["openAPIV3Schema"], steps)
        {
            let why = "must name an integer field of the storage version".to_owned();
            errors.push(Policy::bad_grace_path(annotations, why));
        }
        errors
    }

    /// The versions after 1.35 only ask more of a definition.
    fn successors(&self) -> Vec<(KubernetesVersion, Box<dyn Strategy>)> {
        let lenient = self
            .0
            .successors()
            .filter(|later| later.version == KubernetesVersion::V1_35);
        lenient
            .map(|later| (later.version, Box::new(Self(later)) as _))
            .collect()
    }

    /// Rules and patterns are compiled, and defaults are checked against them.
    fn validation_cost(&self, crd: &Value, _part: crate::registry::Part) -> usize {
        crate::load::COSTLY + 16 * crate::codec::approximate_size(crd)
    }

    fn warnings(&self, crd: &Value, change: Change<'_>) -> Vec<String> {
        match change.part {
            Part::Whole => [
                definition::warnings(crd, change.old, self.0.version),
                conversion::warnings(crd, change.old),
            ]
            .concat(),
            _ => Vec::new(),
        }
    }
}

fn storage_version(crd: &Value) -> Option<&Value> {
    crd["spec"]["versions"]
        .as_array()?
        .iter()
        .find(|version| version["storage"] == true)
}

/// A schema that preserves unknown fields need not declare the field.
fn may_be_integer(mut schema: &Value, steps: &[String]) -> bool {
    let is_open = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
    for step in steps {
        schema = match (&schema["properties"][step], &schema["additionalProperties"]) {
            (declared @ Value::Object(_), _) | (_, declared @ Value::Object(_)) => declared,
            _ => return is_open(schema),
        };
    }
    schema["type"] == "integer"
        || schema["x-kubernetes-int-or-string"] == true
        || (schema["type"].is_null() && is_open(schema))
}
