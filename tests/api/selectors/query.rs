//! Random selectors, with a reading of them that shares nothing with the server's.

use fastrand::Rng;
use serde_json::Value;

pub const NAMESPACES: [&str; 3] = ["default", "kube-public", "kube-system"];
pub const NAMES: usize = 160;
/// From a label that nearly every object has to one that few share, so that each way to read is taken.
pub const LABELS: [(&str, &[&str]); 4] = [
    ("app", &["all"]),
    ("tier", &["a", "b", ""]),
    (
        "rank",
        &["1", "2", "3", "5", "8", "13", "21", "34", "55", "89", "x"],
    ),
    ("example.com/rare", &["yes"]),
];
pub const COLOURS: [&str; 5] = ["red", "blue", "", "gr\"ün", "{}"];

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

#[derive(Debug)]
enum Requirement {
    Label(&'static str, &'static str, Vec<&'static str>),
    Field(String, bool, String),
}

#[derive(Debug)]
pub struct Query {
    pub version: &'static str,
    namespace: Option<&'static str>,
    requirements: Vec<Requirement>,
}

impl Query {
    pub fn everything(version: &'static str) -> Self {
        Self {
            version,
            namespace: None,
            requirements: Vec::new(),
        }
    }

    /// `fields` are those of the spec that the version can select.
    pub fn random(rng: &mut Rng, version: &'static str, fields: &[&str]) -> Self {
        let count = pick(rng, &[0, 1, 1, 1, 1, 2, 2, 3]);
        Self {
            version,
            namespace: (rng.u8(..3) == 0).then(|| pick(rng, &NAMESPACES)),
            requirements: (0..count).map(|_| requirement(rng, fields)).collect(),
        }
    }

    /// It ends in a query, to which more may be added.
    pub fn path(&self) -> String {
        let mut labels = Vec::new();
        let mut fields = Vec::new();
        for requirement in &self.requirements {
            match requirement {
                Requirement::Label(key, operator, values) => labels.push(match *operator {
                    "" | "!" => format!("{operator}{key}"),
                    "in" | "notin" => format!("{key} {operator} ({})", values.join(",")),
                    _ => format!("{key}{operator}{}", values[0]),
                }),
                Requirement::Field(field, true, value) => fields.push(format!("{field}={value}")),
                Requirement::Field(field, false, value) => fields.push(format!("{field}!={value}")),
            }
        }
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("labelSelector", &labels.join(","))
            .append_pair("fieldSelector", &fields.join(","))
            .finish();
        let within = self.namespace.map(|name| format!("namespaces/{name}/"));
        let within = within.unwrap_or_default();
        format!("/apis/example.com/{}/{within}widgets?{query}", self.version)
    }

    pub fn selects(&self, object: &Value) -> bool {
        let metadata = &object["metadata"];
        let holds = |requirement: &Requirement| match requirement {
            Requirement::Label(key, operator, values) => {
                let label = metadata["labels"][key].as_str();
                let is_listed = label.is_some_and(|label| values.contains(&label));
                let number = label.and_then(|label| label.parse::<i64>().ok());
                match *operator {
                    "=" | "in" => is_listed,
                    "!=" | "notin" => !is_listed,
                    "" => label.is_some(),
                    "!" => label.is_none(),
                    ">" => number.is_some_and(|number| number > values[0].parse().unwrap()),
                    _ => number.is_some_and(|number| number < values[0].parse().unwrap()),
                }
            }
            Requirement::Field(field, is_equal, wanted) => {
                let text = match field.split('.').fold(object, |value, name| &value[name]) {
                    Value::Null => String::new(),
                    Value::String(text) => text.clone(),
                    other => other.to_string(),
                };
                (text == *wanted) == *is_equal
            }
        };
        self.namespace
            .is_none_or(|name| metadata["namespace"] == name)
            && self.requirements.iter().all(holds)
    }
}

fn requirement(rng: &mut Rng, fields: &[&str]) -> Requirement {
    let is_equal = rng.u8(..5) > 0;
    let (field, value) = match rng.u8(..10) {
        0 => (
            "metadata.name".to_owned(),
            format!("w{}", rng.usize(..NAMES)),
        ),
        1 => (
            "metadata.namespace".to_owned(),
            pick(rng, &NAMESPACES).to_owned(),
        ),
        2..6 if !fields.is_empty() => {
            let field = pick(rng, fields);
            let value = match field {
                "colour" => pick(rng, &COLOURS),
                "size" => pick(rng, &["0", "1", "-1", ""]),
                _ => pick(rng, &["true", "false", ""]),
            };
            (format!("spec.{field}"), value.to_owned())
        }
        _ => {
            let (key, known) = pick(rng, &LABELS);
            let operator = pick(
                rng,
                &["=", "=", "=", "!=", "in", "in", "notin", "", "!", ">", "<"],
            );
            let values = match operator {
                ">" | "<" => vec!["8"],
                "in" | "notin" => (0..rng.usize(1..12)).map(|_| pick(rng, known)).collect(),
                _ => vec![pick(rng, known)],
            };
            return Requirement::Label(key, operator, values);
        }
    };
    Requirement::Field(field, is_equal, value)
}
