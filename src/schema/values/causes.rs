//! Turns the failures of the `jsonschema` crate into Kubernetes' causes.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind as Kind;
use serde_json::Value;

use super::keywords::{INT64, MULTIPLE_OF, PATTERN, RANGE};
use super::tokens;
use super::translate::{ALL_NOTE, ENUM_NOTE, FORMAT_NOTE, RANGE_NOTE, TYPE_NOTE};
use crate::meta::{Fault, FieldError, FieldPath, MAX_CAUSES, show};

/// The order in which Kubernetes checks one value. It reports only the first of the three checks of a string.
const ORDER: [&str; 8] = [
    "type",
    INT64,
    "anyOf",
    "oneOf",
    "not",
    "maxLength",
    "minLength",
    PATTERN,
];

pub(super) struct Wording<'a> {
    pub translated: &'a Value,
    pub root: &'a Value,
    /// Where `root` lies. The field of a cause starts with it; its message does not.
    pub at: &'a FieldPath,
}

/// Where a failure happened.
struct Site<'a> {
    value: &'a Value,
    /// The schema that holds the failed keyword.
    node: &'a Value,
    name: String,
    base: &'a FieldPath,
}

impl<'a> Wording<'a> {
    pub(super) fn of(&self, failures: &[ValidationError<'_>]) -> Vec<FieldError> {
        let mut sorted: Vec<_> = failures.iter().collect();
        sorted.sort_by_key(|failure| {
            let rank = ORDER
                .iter()
                .position(|keyword| *keyword == failure.kind().keyword());
            (
                failure.instance_path().as_str(),
                rank.unwrap_or(ORDER.len()),
            )
        });
        let mut faulty_strings = BTreeSet::new();
        sorted.retain(|failure| {
            !matches!(
                failure.kind().keyword(),
                "maxLength" | "minLength" | PATTERN
            ) || faulty_strings.insert((failure.instance_path().as_str(), node_pointer(failure)))
        });
        sorted
            .into_iter()
            .flat_map(|failure| self.causes(failure))
            .take(MAX_CAUSES + 1)
            .collect()
    }

    fn site(&self, failure: &ValidationError<'_>) -> Site<'a> {
        let (mut value, mut name) = (self.root, FieldPath::default());
        for token in tokens(failure.instance_path().as_str()) {
            (value, name) = match token.parse::<usize>() {
                Ok(index) if value.is_array() => (&value[index], name.index(index)),
                _ => (&value[&token], name.child(&token)),
            };
        }
        let node = self
            .translated
            .pointer(node_pointer(failure))
            .unwrap_or(&Value::Null);
        Site {
            value,
            node,
            name: name.as_str().to_owned(),
            base: self.at,
        }
    }

    fn causes(&self, failure: &ValidationError<'_>) -> Vec<FieldError> {
        let site = self.site(failure);
        let with_closest = |cause, keyword, branches: &[Vec<ValidationError<'_>>]| {
            let closest = branches
                .iter()
                .enumerate()
                .min_by_key(|(index, _)| Reverse(reach(&site.node[keyword][index], site.value)));
            let mut causes = vec![site.junctor(cause)];
            causes.extend(
                closest
                    .into_iter()
                    .flat_map(|(_, failures)| self.of(failures)),
            );
            causes
        };
        match failure.kind() {
            Kind::AnyOf { context } if site.node[ALL_NOTE] == true => {
                let failures = context.first().map_or(&[][..], Vec::as_slice);
                let depth = tokens(node_pointer(failure)).count() + ["anyOf", "0", "allOf"].len();
                let failed: BTreeSet<_> = failures
                    .iter()
                    .map(|failure| tokens(failure.schema_path().as_str()).nth(depth))
                    .collect();
                let all_failed = site.node["anyOf"][0]["allOf"].get(failed.len()).is_none();
                let ending = if all_failed { ". None validated" } else { "" };
                let mut causes = self.of(failures);
                causes
                    .push(site.junctor(&format!("must validate all the schemas (allOf){ending}")));
                causes
            }
            Kind::AnyOf { context } => with_closest(
                "must validate at least one schema (anyOf)",
                "anyOf",
                context,
            ),
            Kind::OneOfNotValid { context } => with_closest(
                "must validate one and only one schema (oneOf). Found none valid",
                "oneOf",
                context,
            ),
            Kind::OneOfMultipleValid { context } => {
                let valid = context
                    .iter()
                    .filter(|failures| failures.is_empty())
                    .count();
                vec![site.junctor(&format!("must validate one and only one schema (oneOf). Found {valid} valid alternatives"))]
            }
            Kind::AdditionalProperties { .. } | Kind::FalseSchema => {
                let keys = site
                    .value
                    .as_object()
                    .into_iter()
                    .flat_map(|fields| fields.keys());
                keys.filter(|key| site.node["properties"].get(key).is_none())
                    .take(MAX_CAUSES + 1)
                    .map(|key| {
                        site.path().invalid(
                            key.as_str(),
                            format!("{}.{key} in body is a forbidden property", site.name),
                        )
                    })
                    .collect()
            }
            kind => vec![site.cause(kind)],
        }
    }
}

fn node_pointer<'f>(failure: &'f ValidationError<'_>) -> &'f str {
    failure
        .schema_path()
        .as_str()
        .rsplit_once('/')
        .map_or("", |(node, _)| node)
}

impl Site<'_> {
    fn path(&self) -> FieldPath {
        if self.name.is_empty() {
            self.base.clone()
        } else {
            self.base.child(&self.name)
        }
    }

    fn junctor(&self, demand: &str) -> FieldError {
        self.base
            .invalid("", format!("{} {demand}", show(&self.name.as_str().into())))
    }

    fn should(&self, shown: impl Into<Value>, demand: &str) -> FieldError {
        self.path()
            .invalid(shown, format!("{} in body should {demand}", self.name))
    }

    fn wrong_type(&self, expected: &Value, found: Value) -> FieldError {
        let expected = expected.as_str().unwrap_or_default();
        let detail = format!(
            "{} in body must be of type {expected}: {}",
            self.name,
            show(&found)
        );
        self.path().error(Fault::TypeInvalid, Some(found), detail)
    }

    /// A bound as Go prints it, once converted to the type of the value.
    fn number(&self, bound: &Value) -> Value {
        let bound = bound.as_f64().unwrap_or_default();
        if self.value.is_i64() {
            (bound as i64).into()
        } else {
            bound.into()
        }
    }

    fn cause(&self, kind: &Kind) -> FieldError {
        let (value, node) = (self.value, self.node);
        let size = value
            .as_array()
            .map(Vec::len)
            .or(value.as_object().map(|fields| fields.len()))
            .unwrap_or_default();
        let should = |demand: String| self.should(value.clone(), &demand);
        let should_be =
            |relation, bound| should(format!("be {relation} {}", show(&self.number(bound))));
        match kind {
            Kind::Required { property } => self
                .path()
                .child(property.as_str().unwrap_or_default())
                .required(""),
            Kind::Format { .. } => self.wrong_type(&node[FORMAT_NOTE], value.clone()),
            Kind::Enum { options } => {
                let choices = node
                    .get(ENUM_NOTE)
                    .unwrap_or(options)
                    .as_array()
                    .into_iter()
                    .flatten();
                let text = |choice: &Value| {
                    choice
                        .as_str()
                        .map_or_else(|| choice.to_string(), str::to_owned)
                };
                self.path().not_among(value.clone(), choices.map(text))
            }
            Kind::MaxLength { limit } => self.path().too_long(*limit as i64),
            Kind::MaxItems { limit } | Kind::MaxProperties { limit } => {
                self.path().too_many(size, *limit as i64)
            }
            Kind::MinLength { limit } => should(format!("be at least {limit} chars long")),
            Kind::MinItems { limit } => self.should(size, &format!("have at least {limit} items")),
            Kind::MinProperties { limit } => {
                self.should(size, &format!("have at least {limit} properties"))
            }
            Kind::Minimum { limit } => should_be("greater than or equal to", limit),
            Kind::Maximum { limit } => should_be("less than or equal to", limit),
            Kind::ExclusiveMinimum { limit } => should_be("greater than", limit),
            Kind::ExclusiveMaximum { limit } => should_be("less than", limit),
            Kind::Not { .. } => self.junctor("must not validate the schema (not)"),
            _ => match kind.keyword() {
                "type" | INT64 => self.type_cause(),
                RANGE => {
                    let demand = node[RANGE_NOTE].as_str().unwrap_or_default();
                    self.base.invalid("", format!("{demand} in {}", self.name))
                }
                PATTERN => should(format!(
                    "match '{}'",
                    node[PATTERN].as_str().unwrap_or_default()
                )),
                MULTIPLE_OF => match self.number(&node[MULTIPLE_OF]) {
                    factor if factor.as_f64() > Some(0.0) => {
                        should_be("a multiple of", &node[MULTIPLE_OF])
                    }
                    factor => {
                        let detail = format!(
                            "factor MultipleOf declared for {} must be positive: {}",
                            self.name,
                            show(&factor)
                        );
                        self.path().invalid(factor, detail)
                    }
                },
                keyword => should(format!("satisfy {keyword}")),
            },
        }
    }

    /// Where there is a format, Kubernetes names formats rather than types.
    fn type_cause(&self) -> FieldError {
        let (kind, format) = match self.value {
            Value::Null => ("null", None),
            Value::String(_) => ("string", None),
            Value::Array(_) => ("array", None),
            Value::Bool(_) => ("boolean", Some("")),
            Value::Object(_) => ("object", Some("")),
            Value::Number(number) if number.is_i64() => ("integer", Some("int64")),
            Value::Number(_) => ("number", Some("float64")),
        };
        match self.node.get(FORMAT_NOTE).zip(format) {
            Some((expected, found)) => self.wrong_type(expected, found.into()),
            None => self.wrong_type(
                self.node.get(TYPE_NOTE).unwrap_or(&self.node["type"]),
                kind.into(),
            ),
        }
    }
}

/// About how many checks of a branch apply to a value. Of a failed junctor, Kubernetes reports the first
/// branch with the most.
fn reach(node: &Value, value: &Value) -> usize {
    let list = |value| Value::as_array(value).into_iter().flatten();
    let own = match value {
        Value::Null => return 0,
        Value::Bool(_) => 0,
        Value::Number(_) => 2,
        Value::String(_) => 1 + usize::from(node.get("format").is_some()),
        Value::Array(items) => {
            2 + node.get("items").map_or(0, |schema| {
                items.iter().map(|item| reach(schema, item)).sum()
            })
        }
        Value::Object(fields) => {
            let described = fields
                .iter()
                .filter_map(|(name, value)| Some(reach(node["properties"].get(name)?, value)));
            1 + described.sum::<usize>()
        }
    };
    let nested = list(&node["allOf"]).map(|entry| match entry.get("else") {
        Some(junctor) => {
            let branches = list(&junctor["anyOf"]).chain(list(&junctor["oneOf"]));
            branches
                .map(|branch| reach(branch, value))
                .max()
                .unwrap_or_default()
        }
        None => reach(entry, value),
    });
    4 + 2 * usize::from(node.get("type").is_some()) + own + nested.sum::<usize>()
}
