//! Reading the rules from a CRD, and which rules a CRD may have.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::path::Part;
use super::scope::Variable;
use super::tree::{Node, Written};
use super::{RULES_ANNOTATION, Rules, Step, Version};
use crate::codec;
use crate::meta::{FieldError, FieldPath, Lookup};
use crate::schema::Schema;
use crate::schema::embedded::is_meta_field;

const MAX_RULES: usize = 1000;
/// Kubernetes' limit for the validation rules of one schema.
const STEP_COST_LIMIT: u64 = 100_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenStep {
    from: String,
    to: String,
    #[serde(default)]
    set: Option<BTreeMap<String, Value>>,
}

impl WrittenStep {
    fn read_all(text: &str) -> Result<Vec<Self>, String> {
        let decoded = codec::yaml(text.as_bytes())?;
        if let Some(path) = decoded.duplicates.first() {
            return Err(format!("duplicate field {path:?}"));
        }
        let Value::Array(steps) = decoded.value else {
            return Err("must be a list of steps, each with from, to and set".to_owned());
        };
        let read = |(index, step)| {
            serde_json::from_value(step).map_err(|why| format!("step {}: {why}", index + 1))
        };
        let steps: Vec<Self> =
            (steps.into_iter().enumerate().map(read)).collect::<Result<_, _>>()?;
        let rules = steps.iter().flat_map(|step| step.set.iter().flatten());
        if steps.len().max(rules.count()) > MAX_RULES {
            return Err(format!("must have at most {MAX_RULES} steps and rules"));
        }
        Ok(steps)
    }

    fn compile(&self, source: &Variable, target: &Schema) -> Result<Node, Vec<String>> {
        let mut expressions = Vec::new();
        for (path, expression) in self.set.iter().flatten() {
            expressions.push(match expression {
                Value::String(text) => (path, text.clone()),
                // YAML reads `3` and `true` as what CEL would make of them.
                Value::Null | Value::Bool(_) | Value::Number(_) => (path, expression.to_string()),
                _ => return Err(vec![format!("{path}: put the expression in quotes")]),
            });
        }
        let mut rules = Vec::new();
        for (path, expression) in &expressions {
            let rule = Written::parse(path, expression).map_err(|why| vec![why])?;
            // Selectors, the collector and cleanup read the metadata as it is stored.
            if matches!(&rule.parts[0], Part::Field(name) if is_meta_field(name)) {
                let why = "the type and the metadata are the same in every version, and no rule sets them";
                return Err(vec![format!("{path}: {why}")]);
            }
            rules.push(rule);
        }
        let node = Node::compile(&rules, source, target)?;
        if node.estimate() > STEP_COST_LIMIT {
            let why =
                format!("the estimated cost of all rules exceeds the limit of {STEP_COST_LIMIT}");
            return Err(vec![why]);
        }
        Ok(node)
    }
}

impl Rules {
    /// The annotation's text, if the CRD has rules.
    pub(crate) fn text(crd: &Value) -> Option<&str> {
        crd["metadata"]["annotations"][RULES_ANNOTATION].as_str()
    }

    /// `schemas` has each version's name and schema. A step that names another version is left out.
    pub(crate) fn compile(
        text: &str,
        group: &str,
        schemas: impl IntoIterator<Item = (String, Arc<Schema>)>,
    ) -> Result<Self, Vec<String>> {
        let version = |(name, schema): (String, Arc<Schema>)| Version {
            api_version: format!("{group}/{name}"),
            name,
            schema,
        };
        let mut rules = Self {
            versions: schemas.into_iter().map(version).collect(),
            ..Self::default()
        };
        let mut sources = BTreeMap::new();
        let mut faults = Vec::new();
        for written in WrittenStep::read_all(text).map_err(|why| vec![why])? {
            let ends = rules
                .position(&written.from)
                .zip(rules.position(&written.to));
            let Some((from, to)) = ends else {
                continue;
            };
            let source = sources
                .entry(from)
                .or_insert_with(|| Variable::root(&rules.versions[from].schema));
            let compiled = if from == to {
                Err(vec!["a step must lead to another version".to_owned()])
            } else if (rules.steps.iter()).any(|step| (step.from, step.to) == (from, to)) {
                Err(vec!["there is such a step already".to_owned()])
            } else {
                written.compile(source, &rules.versions[to].schema)
            };
            match compiled {
                Ok(node) => rules.steps.push(Step { from, to, node }),
                Err(own) => faults.extend(
                    (own.iter())
                        .map(|why| format!("from {} to {}: {why}", written.from, written.to)),
                ),
            }
        }
        if !faults.is_empty() {
            return Err(faults);
        }
        rules.finish();
        Ok(rules)
    }

    /// The rules of a CRD, checked as its creation checks them; none if it has no rules.
    #[cfg(feature = "cli")]
    pub(crate) fn of_definition(crd: &Value) -> Result<Option<Self>, Vec<String>> {
        Self::checked(crd, None)
    }

    fn checked(crd: &Value, old: Option<&Value>) -> Result<Option<Self>, Vec<String>> {
        let Some(text) = Self::text(crd) else {
            return Ok(None);
        };
        // A version can be dropped before its steps are.
        if old.and_then(Self::text) != Some(text)
            && let Some(unknown) = unknown_version(crd)
        {
            return Err(vec![format!("the CRD has no version {unknown:?}")]);
        }
        let versions = crd.list("spec.versions");
        let read = |version: &Value| {
            let name = version.text("name");
            let schema = Schema::deserialize(version.at("schema.openAPIV3Schema"))
                .map_err(|why| vec![format!("the schema of {name} cannot be read: {why}")])?;
            Ok((name.to_owned(), Arc::new(schema)))
        };
        let schemas: Result<Vec<_>, Vec<String>> = versions.iter().map(read).collect();
        let rules = Self::compile(text, crd.text("spec.group"), schemas?)?;
        let in_use = (versions.iter())
            .filter(|version| version.flag("served") || version.flag("storage"))
            .map(|version| version.text("name"));
        let stored = crd.texts("status.storedVersions");
        let sources = in_use.clone().chain(stored);
        for from in sources.filter(|from| rules.position(from).is_some()) {
            if let Some(to) = in_use.clone().find(|to| !rules.connects(from, to)) {
                return Err(vec![format!(
                    "{to} cannot be reached from {from}; add a step"
                )]);
            }
        }
        Ok(Some(rules))
    }
}

fn unknown_version(crd: &Value) -> Option<String> {
    let versions = crd.list("spec.versions");
    let steps = WrittenStep::read_all(Rules::text(crd)?).ok()?;
    let mut named = steps.into_iter().flat_map(|step| [step.from, step.to]);
    named.find(|name| versions.iter().all(|version| version["name"] != *name))
}

/// The faults in the rules of a CRD that is otherwise valid.
pub(crate) fn validate(crd: &Value, old: Option<&Value>) -> Vec<FieldError> {
    // Finalizers and labels change often, and must be able to whatever the rules are.
    if old.is_some_and(|old| Rules::text(old) == Rules::text(crd) && old["spec"] == crd["spec"]) {
        return Vec::new();
    }
    let at = FieldPath::from("metadata.annotations").index(RULES_ANNOTATION);
    let faults = Rules::checked(crd, old).err().unwrap_or_default();
    let error = |why| at.error(crate::meta::Fault::Invalid, None, why);
    faults.into_iter().map(error).collect()
}

pub(crate) fn warnings(crd: &Value, old: Option<&Value>) -> Vec<String> {
    let unused = unknown_version(crd).map(|version| {
        format!("{RULES_ANNOTATION}: the CRD has no version {version:?}, so remove its steps")
    });
    let is_premature = old.and_then(Rules::text).is_some()
        && Rules::text(crd).is_none()
        && crd.text("spec.conversion.strategy") != "Webhook"
        && crd.list("status.storedVersions").len() > 1;
    let premature = is_premature.then(|| {
        format!(
            "{RULES_ANNOTATION} is gone while objects may be stored in several versions; they are now read without \
             conversion, and lose fields when they are written"
        )
    });
    unused.into_iter().chain(premature).collect()
}
