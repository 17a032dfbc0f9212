//! Estimates, before a value is checked, how long that may take and how many failures it may find.
//!
//! Most keywords cost about as much as parsing the value did, and fail at most once for each value. This
//! is the part of a schema for which that does not hold: patterns, long lists, and junctors.

use std::sync::OnceLock;

use serde_json::Value;

use super::keywords::PATTERN;
use crate::schema::pattern;

/// An `enum` or a `required` up to this length counts as an ordinary keyword.
const SHORT_LIST: usize = 8;
/// Compiling a pattern costs about as much as matching so many bytes.
const COMPILE_BYTES: usize = 64;
/// So many steps of a pattern's automaton take as long as parsing one byte.
const STEPS_PER_COST: usize = 8;

#[derive(Default)]
pub(super) struct Estimate {
    /// In bytes of JSON that could be parsed in the same time.
    pub cost: usize,
    /// The work of making this estimate.
    pub steps: usize,
    /// Fields that long `required` lists may miss.
    pub missing_fields: usize,
    /// Failures within junctors. The `jsonschema` crate collects them even when asked for just the first.
    pub branch_failures: usize,
}

/// One node of a translated schema. Nodes with nothing costly in or below them are left out.
pub(super) struct Effort {
    /// The source of the pattern, and its size once a string has met it.
    pattern: Option<(String, OnceLock<usize>)>,
    choices: usize,
    required: usize,
    is_in_branch: bool,
    properties: Vec<(String, Effort)>,
    /// For the items of a list or the values of a map.
    elements: Option<Box<Effort>>,
    branches: Vec<Effort>,
}

impl Effort {
    pub(super) fn of(schema: &Value) -> Option<Self> {
        Self::read(schema, false)
    }

    fn read(schema: &Value, is_in_branch: bool) -> Option<Self> {
        schema.as_object()?;
        let long = |keyword: &str| {
            let length = schema[keyword].as_array().map(Vec::len);
            length.filter(|length| *length > SHORT_LIST).unwrap_or(0)
        };
        let properties = schema["properties"].as_object().into_iter().flatten();
        let listed = ["allOf", "anyOf", "oneOf"]
            .into_iter()
            .flat_map(|keyword| schema[keyword].as_array().into_iter().flatten());
        let single = ["not", "then", "else"].map(|keyword| &schema[keyword]);
        let elements = schema
            .get("items")
            .unwrap_or(&schema["additionalProperties"]);
        let pattern = schema[PATTERN].as_str();
        let node = Self {
            pattern: pattern.map(|source| (source.to_owned(), OnceLock::new())),
            choices: long("enum"),
            required: long("required"),
            is_in_branch,
            properties: properties
                .filter_map(|(name, field)| Some((name.clone(), Self::read(field, is_in_branch)?)))
                .collect(),
            elements: Self::read(elements, is_in_branch).map(Box::new),
            branches: listed
                .chain(single)
                .filter_map(|branch| Self::read(branch, true))
                .collect(),
        };
        let is_costly = is_in_branch || node.pattern.is_some() || node.choices + node.required > 0;
        let leads_on =
            node.elements.is_some() || !node.properties.is_empty() || !node.branches.is_empty();
        (is_costly || leads_on).then_some(node)
    }

    /// Adds what checking `value` takes. It stops early once it has taken `max_steps` itself.
    pub(super) fn add(&self, value: &Value, total: &mut Estimate, max_steps: usize) {
        if total.steps >= max_steps {
            return;
        }
        total.steps += 1 + self.properties.len() + self.branches.len();
        let mut cost = 1 + self.choices + self.required;
        if let Some(text) = value.as_str() {
            if let Some((source, size)) = &self.pattern {
                let size = *size.get_or_init(|| pattern::size(source));
                cost += size.saturating_mul(text.len() + COMPILE_BYTES) / STEPS_PER_COST;
            }
            // Each branch may read the whole string again, for its length or its format.
            cost += usize::from(self.is_in_branch) * text.len() / STEPS_PER_COST;
        }
        total.cost = total.cost.saturating_add(cost);
        if self.is_in_branch {
            total.branch_failures += 1 + self.required;
        } else {
            total.missing_fields += self.required;
        }
        for branch in &self.branches {
            branch.add(value, total, max_steps);
        }
        if let Some(fields) = value.as_object() {
            total.cost = total.cost.saturating_add(self.properties.len());
            for (name, property) in &self.properties {
                if let Some(field) = fields.get(name) {
                    property.add(field, total, max_steps);
                }
            }
        }
        if let Some(elements) = &self.elements {
            let items = value.as_array().into_iter().flatten();
            let entries = value.as_object().into_iter().flat_map(|map| map.values());
            for element in items.chain(entries) {
                elements.add(element, total, max_steps);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::load::COSTLY;
    use crate::schema::values::translate;

    #[test]
    fn the_estimate_tells_usual_values_from_costly_ones() {
        let label = json!({"pattern": "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"});
        let repeats = json!({"pattern": "[ab]*a[ab]{900}c"});
        let choices = json!({"items": {"enum": Vec::from_iter(0..1000)}});
        let branches = json!({"items": {"anyOf": vec![json!({"minimum": 1}); 1000]}});
        let cases = [
            (json!({"items": label}), json!(vec!["name"; 10]), false),
            (repeats.clone(), json!("ab"), false),
            (json!({"not": repeats}), json!("ab".repeat(500)), true),
            (json!({"pattern": r"\pL{1000}"}), json!(""), true),
            (choices.clone(), json!([1]), false),
            (choices, json!(vec![1; 100]), true),
            (branches, json!(vec![0; 100]), true),
        ];
        for (index, (schema, value, is_costly)) in cases.into_iter().enumerate() {
            let mut total = Estimate::default();
            let effort = Effort::of(&translate(&schema, Default::default())).unwrap();
            effort.add(&value, &mut total, usize::MAX);
            assert_eq!(total.cost >= COSTLY, is_costly, "case {index}");
        }
    }
}
