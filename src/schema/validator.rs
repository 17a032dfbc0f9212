//! Everything that a schema demands of an object, in Kubernetes' order.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::rules::Rules;
use super::values::{Stored, ValueChecks, translate};
use super::{ListType, Schema, embedded, lists};
use crate::codec::approximate_size;
use crate::load::COSTLY;
use crate::meta::{Fault, FieldError, FieldPath, KubernetesVersion};

#[derive(Default)]
pub(crate) struct Verdict {
    pub errors: Vec<FieldError>,
    /// The rules that fail on values which an update leaves as they were.
    pub excused: Vec<FieldError>,
}

impl From<Vec<FieldError>> for Verdict {
    fn from(errors: Vec<FieldError>) -> Self {
        Self {
            errors,
            excused: Vec::new(),
        }
    }
}

/// The compiled schema of one version of a type.
pub(crate) struct Validator {
    schema: Arc<Schema>,
    whole: ValueChecks,
    status: ValueChecks,
    /// Those of `apiVersion` and `kind`, if the schema asks more of them than to be strings.
    type_fields: Option<ValueChecks>,
    has_unique_lists: bool,
    has_embedded_resources: bool,
    has_rules: bool,
    /// Compiled at their first use.
    rules: OnceLock<Option<Rules>>,
}

impl Validator {
    /// `raw` is the `openAPIV3Schema` of an accepted definition, and `schema` is its structure.
    pub(crate) fn compile(
        raw: &Value,
        schema: &Arc<Schema>,
        version: KubernetesVersion,
    ) -> Result<Self, String> {
        if !raw.is_object() {
            return Err("the version has no schema".to_owned());
        }
        Ok(Self {
            schema: schema.clone(),
            whole: ValueChecks::new(translate(raw, version)),
            status: ValueChecks::new(translate(&raw["properties"]["status"], version)),
            type_fields: type_fields(raw).map(|raw| ValueChecks::new(translate(&raw, version))),
            has_unique_lists: any_node(schema, |node| {
                matches!(node.list_type, Some(ListType::Set | ListType::Map))
            }),
            has_embedded_resources: any_node(schema, |node| node.embedded_resource),
            has_rules: any_node(schema, |node| !node.rules.is_empty()),
            rules: OnceLock::new(),
        })
    }

    /// What `validate` may cost, in bytes of JSON that could be parsed in that time. Nothing is compiled for
    /// this, so it is unknown until the first value has been checked.
    pub(crate) fn cost(&self, object: &Value) -> Option<usize> {
        Some(
            self.whole
                .cost(object)?
                .saturating_add(self.rules_cost(object)),
        )
    }

    /// As `cost`, for `validate_status`.
    pub(crate) fn status_cost(&self, object: &Value) -> Option<usize> {
        let values = self.status.cost(&object["status"])?;
        Some(values.saturating_add(self.rules_cost(object)))
    }

    /// Rules can loop over a value many times, so even a small object counts as costly.
    fn rules_cost(&self, object: &Value) -> usize {
        if self.has_rules {
            COSTLY + 64 * approximate_size(object)
        } else {
            0
        }
    }

    fn rules(&self) -> Option<&Rules> {
        self.rules
            .get_or_init(|| Rules::compile(&self.schema))
            .as_ref()
    }

    /// Checks a pruned and defaulted object. On an update, the faults of values that stay are excused.
    pub(crate) fn validate(&self, new: &Value, old: Option<&Value>) -> Verdict {
        let root = FieldPath::default();
        let stored = old.map(|value| Stored {
            schema: &self.schema,
            value,
        });
        let mut errors = self.whole.validate(new, stored, &root);
        // The stored object was converted for the comparison, so its type excuses nothing.
        if let Some(checks) = self.type_fields.as_ref().filter(|_| old.is_some()) {
            errors.extend(checks.validate(new, None, &root));
        }
        if self.has_embedded_resources {
            errors.extend(embedded::validate_below(&self.schema, new, &root));
        }
        self.add_lists_and_rules(errors, new, old)
    }

    /// Checks a write to the status subresource, given whole objects.
    pub(crate) fn validate_status(&self, new: &Value, old: Option<&Value>) -> Verdict {
        let stored = self
            .schema
            .field("status")
            .zip(old.and_then(|old| old.get("status")));
        let stored = stored.map(|(schema, value)| Stored { schema, value });
        let errors = new
            .get("status")
            .map(|status| self.status.validate(status, stored, &"status".into()));
        self.add_lists_and_rules(errors.unwrap_or_default(), new, old)
    }

    fn add_lists_and_rules(
        &self,
        mut errors: Vec<FieldError>,
        new: &Value,
        old: Option<&Value>,
    ) -> Verdict {
        if self.has_unique_lists {
            let duplicates = lists::validate(&self.schema, new);
            // Kubernetes excuses every duplicate of an object that had one.
            if !duplicates.is_empty()
                && old.is_none_or(|old| lists::validate(&self.schema, old).is_empty())
            {
                errors.extend(duplicates);
            }
        }
        match self.rules() {
            Some(_) if errors.iter().any(stops_rules) => errors.push(FieldPath::default().invalid(
                Value::Null,
                "some validation rules were not checked because the object was invalid; \
                 correct the existing errors to complete validation",
            )),
            Some(rules) => {
                let verdict = rules.validate(new, old);
                errors.extend(verdict.errors);
                return Verdict { errors, ..verdict };
            }
            None => {}
        }
        errors.into()
    }
}

fn type_fields(raw: &Value) -> Option<Value> {
    let asks_more = |keyword: &String| !matches!(keyword.as_str(), "type" | "description");
    let constrained = ["apiVersion", "kind"].into_iter().filter_map(|name| {
        let field = raw["properties"][name].as_object()?;
        field
            .keys()
            .any(asks_more)
            .then(|| (name.to_owned(), field.clone().into()))
    });
    let properties = serde_json::Map::from_iter(constrained);
    (!properties.is_empty()).then(|| serde_json::json!({"properties": properties}))
}

/// Rules rely on types and on required fields, and their cost on the bounds.
fn stops_rules(error: &FieldError) -> bool {
    matches!(
        error.fault,
        Fault::TypeInvalid
            | Fault::Required
            | Fault::NotSupported
            | Fault::TooLong
            | Fault::TooMany
    )
}

fn any_node(schema: &Schema, test: fn(&Schema) -> bool) -> bool {
    let mut children = schema
        .properties
        .values()
        .chain(&schema.items)
        .chain(schema.map_values());
    test(schema) || children.any(|child| any_node(child, test))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn causes(spec: &Value, new: &Value, old: Option<&Value>) -> Vec<String> {
        let raw = json!({"type": "object", "properties": {"s": spec}});
        let validator = Validator::compile(
            &raw,
            &serde_json::from_value(raw.clone()).unwrap(),
            KubernetesVersion::V1_34,
        )
        .unwrap();
        let object = |spec| json!({"kind": "A", "s": spec});
        let errors = validator
            .validate(&object(new), old.map(object).as_ref())
            .errors;
        errors.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn causes_are_those_of_kubernetes() {
        let cases = json!([
            [{"type": "string"}, 1, [r#"s: Invalid value: "integer": s in body must be of type string: "integer""#]],
            [{"type": "string", "nullable": true, "not": {}}, null, []],
            [{"type": "string", "nullable": true, "enum": ["a"]}, null, [r#"s: Unsupported value: null: supported values: "a""#]],
            [{"type": "integer"}, 9223372036854775808u64, [r#"s: Invalid value: "number": s in body must be of type integer: "number""#]],
            [{"x-kubernetes-int-or-string": true}, true, [r#"s: Invalid value: "boolean": s in body must be of type integer,string: "boolean""#]],
            [{"type": "string", "format": "date"}, "x", [r#"s: Invalid value: "x": s in body must be of type date: "x""#]],
            [{"type": "string", "format": "date"}, 1, [r#"s: Invalid value: "int64": s in body must be of type date: "int64""#]],
            [{"maxLength": 1, "pattern": "^a"}, "bb", ["s: Too long: may not be more than 1 byte"]],
            [{"pattern": r"^\d$"}, "٣", [r#"s: Invalid value: "٣": s in body should match '^\d$'"#]],
            [{"minimum": 0, "exclusiveMinimum": true}, 0, ["s: Invalid value: 0: s in body should be greater than 0"]],
            [{"minimum": 0.5}, 0, []],
            [{"minimum": 0.5}, 0.25, ["s: Invalid value: 0.25: s in body should be greater than or equal to 0.5"]],
            [{"multipleOf": 0.1}, 0.3, []],
            [{"multipleOf": 2}, 3, ["s: Invalid value: 3: s in body should be a multiple of 2"]],
            [{"maxItems": 1}, [1, 2], ["s: Too many: 2: must have at most 1 item"]],
            [{"items": {"required": ["a", "a"]}}, [{}], ["s[0].a: Required value"]],
            [{"additionalProperties": {"minItems": 1}}, {"0": []}, ["s.0: Invalid value: 0: s.0 in body should have at least 1 items"]],
            [{"additionalProperties": false}, {"a": 1}, [r#"s: Invalid value: "a": s.a in body is a forbidden property"#]],
            [{"allOf": [{"minimum": 5}, {}]}, 3, [
                "s: Invalid value: 3: s in body should be greater than or equal to 5",
                r#"<nil>: Invalid value: "": "s" must validate all the schemas (allOf)"#]],
            [{"anyOf": [{"required": ["c"]}, {"required": ["b"], "properties": {"a": {"minLength": 1}}}]}, {"a": "x"}, [
                r#"<nil>: Invalid value: "": "s" must validate at least one schema (anyOf)"#,
                "s.b: Required value"]],
            [{"oneOf": [{}, {}, {"maxLength": 0}]}, "x", [
                r#"<nil>: Invalid value: "": "s" must validate one and only one schema (oneOf). Found 2 valid alternatives"#]],
            [{"x-kubernetes-list-type": "set"}, [1, 1, 1], ["s[1]: Duplicate value: 1"]],
            [{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["k"]}, [{"k": 1}, {"k": 1, "v": 1}], [r#"s[1]: Duplicate value: {"k":1}"#]],
            [{"x-kubernetes-embedded-resource": true}, {"apiVersion": "v1", "metadata": {"name": ".."}}, [
                "s.kind: Required value", r#"s.metadata.name: Invalid value: "..": may not be '..'"#]],
        ]);
        for case in cases.as_array().unwrap() {
            assert_eq!(json!(causes(&case[0], &case[1], None)), case[2], "{case}");
        }
    }

    #[test]
    fn an_update_may_keep_an_invalid_value() {
        let pair = json!({"properties": {"a": {"maximum": 1}, "b": {}}});
        let required = json!({"properties": {"a": {}}, "required": ["b"]});
        let keyed = json!({"items": pair, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["b"]});
        let cases = json!([
            [pair, {"a": 2}, {"a": 2, "b": 1}, true],
            [pair, {"a": 2}, {"a": 3}, false],
            [required, {"a": 1}, {"a": 1}, true],
            [required, {"a": 1}, {"a": 2}, false],
            [{"items": pair}, [{"a": 2}], [{"a": 2}], true],
            [{"items": pair}, [{"a": 2}], [{"a": 2}, {}], false],
            [keyed, [{"a": 2, "b": 1}], [{"b": 2}, {"a": 2, "b": 1}], true],
            [keyed, [{"a": 2, "b": 1}], [{"a": 2, "b": 2}], false],
            [{"properties": {"a": {}, "b": {}}, "allOf": [pair]}, {"a": 2}, {"a": 2, "b": 1}, false],
            [{"x-kubernetes-list-type": "set"}, [1, 1], [2, 2], true],
            [{"x-kubernetes-list-type": "set"}, [1], [1, 1], false],
        ]);
        for case in cases.as_array().unwrap() {
            assert!(!causes(&case[0], &case[2], None).is_empty(), "{case}");
            assert_eq!(
                causes(&case[0], &case[2], Some(&case[1])).is_empty(),
                case[3],
                "{case}"
            );
        }
    }
}
