//! Label selectors, and which labels they match.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::label_syntax;
use crate::meta::{ApiError, FieldError, FieldPath, names};

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LabelSelector(Vec<Requirement>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    GreaterThan,
    LessThan,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Requirement {
    key: String,
    operator: Operator,
    values: BTreeSet<String>,
}

impl LabelSelector {
    pub(crate) fn parse(text: &str) -> Result<Self, ApiError> {
        label_syntax::parse(text)
            .map(Self)
            .map_err(ApiError::BadRequest)
    }

    /// Reads `{matchLabels, matchExpressions}`. Null, like the empty object, selects everything.
    pub(crate) fn from_json(selector: &Value) -> Result<Self, ApiError> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let labels = selector["matchLabels"].as_object().into_iter().flatten();
        let labels =
            labels.map(|(key, value)| Requirement::new(key, Operator::In, [text(value)].into()));
        let expressions = selector["matchExpressions"]
            .as_array()
            .into_iter()
            .flatten();
        let expressions = expressions.map(|expression| {
            let operator = match text(&expression["operator"]).as_str() {
                "In" => Operator::In,
                "NotIn" => Operator::NotIn,
                "Exists" => Operator::Exists,
                "DoesNotExist" => Operator::DoesNotExist,
                other => return Err(format!("{other:?} is not a valid label selector operator")),
            };
            let values = expression["values"].as_array().into_iter().flatten();
            Requirement::new(
                &text(&expression["key"]),
                operator,
                values.map(text).collect(),
            )
        });
        let requirements: Result<_, _> = labels.chain(expressions).collect();
        requirements.map(Self).map_err(ApiError::BadRequest)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each label that every selected object has, with the values that it may have; with none if they are not listed.
    pub(crate) fn required(&self) -> impl Iterator<Item = (&str, Vec<&str>)> {
        self.0.iter().filter_map(|requirement| {
            let values = match requirement.operator {
                Operator::In => requirement.values.iter().map(String::as_str).collect(),
                Operator::Exists | Operator::GreaterThan | Operator::LessThan => Vec::new(),
                Operator::NotIn | Operator::DoesNotExist => return None,
            };
            Some((requirement.key.as_str(), values))
        })
    }

    pub(crate) fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0
            .iter()
            .all(|requirement| requirement.admits(labels.get(&requirement.key)))
    }
}

impl Requirement {
    pub(super) fn new(
        key: &str,
        operator: Operator,
        values: BTreeSet<String>,
    ) -> Result<Self, String> {
        let key = key.to_owned();
        let requirement = Self {
            key,
            operator,
            values,
        };
        let errors: Vec<_> = requirement
            .errors()
            .iter()
            .map(FieldError::to_string)
            .collect();
        match errors.as_slice() {
            [] => Ok(requirement),
            [only] => Err(only.clone()),
            several => Err(format!("[{}]", several.join(", "))),
        }
    }

    fn errors(&self) -> Vec<FieldError> {
        let mut errors = Vec::new();
        let mut complain = |at: FieldPath, value: Value, complaints: &[String]| {
            if !complaints.is_empty() {
                errors.push(at.invalid(value, complaints.join("; ")));
            }
        };
        complain(
            FieldPath::default(),
            self.key.as_str().into(),
            &names::qualified_name(&self.key),
        );
        let at = FieldPath::from("values");
        let miscounted = match (self.operator, self.values.is_empty()) {
            (Operator::In | Operator::NotIn, true) => {
                Some("for 'in', 'notin' operators, values set can't be empty")
            }
            (Operator::Exists | Operator::DoesNotExist, false) => {
                Some("values set must be empty for exists and does not exist")
            }
            _ => None,
        };
        if let Some(complaint) = miscounted {
            complain(
                at.clone(),
                self.values.iter().cloned().collect(),
                &[complaint.to_owned()],
            );
        }
        let compares = matches!(self.operator, Operator::GreaterThan | Operator::LessThan);
        for (index, value) in self.values.iter().enumerate() {
            if compares && value.parse::<i64>().is_err() {
                let complaint = "for 'Gt', 'Lt' operators, the value must be an integer".to_owned();
                complain(at.index(index), value.as_str().into(), &[complaint]);
            }
            complain(
                at.index(index).index(&self.key),
                value.as_str().into(),
                &names::label_value(value),
            );
        }
        errors
    }

    fn admits(&self, label: Option<&String>) -> bool {
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = || number(label).zip(number(self.values.first()));
        let listed = label.is_some_and(|label| self.values.contains(label));
        match self.operator {
            Operator::In => listed,
            Operator::NotIn => !listed,
            Operator::Exists => label.is_some(),
            Operator::DoesNotExist => label.is_none(),
            Operator::GreaterThan => numbers().is_some_and(|(label, bound)| label > bound),
            Operator::LessThan => numbers().is_some_and(|(label, bound)| label < bound),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn labels() -> BTreeMap<String, String> {
        let pairs = [("tier", "web"), ("rank", "9"), ("blank", ""), ("in", "in")];
        pairs
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into()
    }

    #[test]
    fn every_operator_selects() {
        let selecting = [
            " ",
            "tier=web",
            "tier == web , rank",
            "other!=x",
            "blank=",
            "blank in ()",
            "blank in (a,)",
            "tier in (db, web)",
            "other notin (a)",
            "!other",
            "rank>8",
            "rank<10",
            "in in (in)",
        ];
        let refusing = [
            "tier=db",
            "other=",
            "tier!=web",
            "tier notin (web)",
            "!tier",
            "rank>9",
            "tier>1",
            "tier,other",
        ];
        for (texts, want) in [(&selecting[..], true), (&refusing, false)] {
            for text in texts {
                assert_eq!(
                    LabelSelector::parse(text).unwrap().matches(&labels()),
                    want,
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn the_structured_form_means_the_same() {
        let with = |expression| {
            LabelSelector::from_json(
                &json!({"matchLabels": {"a": "b"}, "matchExpressions": [expression]}),
            )
        };
        let selector = with(json!({"key": "c", "operator": "NotIn", "values": ["d"]}));
        assert_eq!(selector.unwrap(), LabelSelector::parse("a=b,c!=d").unwrap());
        assert!(with(json!({"key": "c", "operator": "In"})).is_err());
        assert!(with(json!({"key": "c", "operator": "Near"})).is_err());
    }
}
