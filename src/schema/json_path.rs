//! The JSONPath of printer columns, in kubectl's dialect: `.status.conditions[?(@.type=="Ready")].status`.

use std::cmp::Ordering;

use serde_json::Value;

/// Repeated `..`, unions and filters multiply the work; a path that takes more steps finds nothing.
const MAX_STEPS: usize = 1 << 18;

#[derive(Clone, Debug)]
pub(crate) struct JsonPath(Vec<Step>);

#[derive(Clone, Debug)]
enum Step {
    Field(String),
    /// `.*`
    Children,
    /// `..`
    Descendants,
    Index(i64),
    Slice {
        start: Option<i64>,
        end: Option<i64>,
        stride: usize,
    },
    Union(Vec<JsonPath>),
    /// The items in which a path finds something that passes the comparison, if there is one.
    Filter(JsonPath, Option<(Vec<Ordering>, Operand)>),
}

#[derive(Clone, Debug)]
enum Operand {
    Literal(Value),
    Path(JsonPath),
}

impl JsonPath {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut steps = Vec::new();
        let mut rest = text.trim_start_matches([' ', '$', '@']);
        while !rest.is_empty() {
            rest = if let Some(rest) = rest.strip_prefix("..") {
                steps.push(Step::Descendants);
                if rest.starts_with(char::is_alphanumeric) {
                    field(rest, &mut steps)
                } else {
                    rest
                }
            } else if let Some(rest) = rest.strip_prefix('.') {
                field(rest, &mut steps)
            } else if let Some(rest) = rest.strip_prefix("[?(") {
                let (test, rest) = split_filter(rest).ok_or("unterminated filter")?;
                steps.push(filter(test)?);
                rest
            } else if let Some(rest) = rest.strip_prefix('[') {
                let (inside, rest) = rest.split_once(']').ok_or("unterminated array")?;
                steps.push(Step::Union(
                    inside.split(',').map(subscript).collect::<Result<_, _>>()?,
                ));
                rest
            } else {
                return Err(format!("unrecognized text {rest:?} in {text:?}"));
            }
            .trim_start();
        }
        Ok(Self(steps))
    }

    /// The first match. As in Kubernetes, there is none if any step meets a value that it cannot take.
    pub(crate) fn first<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        self.first_within(object, &mut Steps(MAX_STEPS))
    }

    fn first_within<'a>(&self, object: &'a Value, left: &mut Steps) -> Option<&'a Value> {
        let mut value = object;
        for step in &self.0 {
            match step {
                Step::Field(name) => value = value.get(name)?,
                _ => return self.find(vec![object], left)?.first().copied(),
            }
        }
        Some(value)
    }

    fn find<'a>(&self, start: Vec<&'a Value>, left: &mut Steps) -> Option<Vec<&'a Value>> {
        self.0.iter().try_fold(start, |values, step| {
            let mut found = Vec::new();
            for value in values {
                let before = found.len();
                step.select(value, &mut found, left)?;
                left.take(found.len() - before)?;
            }
            Some(found)
        })
    }
}

/// The work that one look-up may still do.
struct Steps(usize);

impl Steps {
    /// Once it has failed, it always does.
    fn take(&mut self, count: usize) -> Option<()> {
        self.0 = self.0.saturating_sub(count);
        (self.0 > 0).then_some(())
    }
}

/// Reads a name, in which a backslash escapes, and gives the rest.
fn field<'a>(text: &'a str, steps: &mut Vec<Step>) -> &'a str {
    let (mut name, mut chars) = (String::new(), text.chars());
    while !chars.as_str().starts_with([
        '.', ',', '[', ']', '$', '@', '{', '}', ' ', '\t', '\r', '\n',
    ]) {
        match chars.next() {
            Some('\\') => name.extend(chars.next()),
            Some(c) => name.push(c),
            None => break,
        }
    }
    steps.push(if name == "*" {
        Step::Children
    } else {
        Step::Field(name)
    });
    chars.as_str()
}

fn subscript(text: &str) -> Result<JsonPath, String> {
    let text = text.trim();
    if let Some(name) = text
        .strip_prefix('\'')
        .and_then(|rest| rest.strip_suffix('\''))
    {
        return JsonPath::parse(&format!(".{name}"));
    }
    let invalid = || format!("invalid array index {text}");
    let number = |part: &str| {
        Some(part)
            .filter(|part| !part.is_empty())
            .map(str::parse::<i64>)
            .transpose()
            .map_err(|_| invalid())
    };
    let parts = if text == "*" { ":" } else { text }
        .split(':')
        .map(number)
        .collect::<Result<Vec<_>, _>>()?;
    let step = match parts[..] {
        [index] => Step::Index(index.unwrap_or_default()),
        [start, end] | [start, end, None] => Step::Slice {
            start,
            end,
            stride: 1,
        },
        [start, end, Some(stride @ 1..)] => Step::Slice {
            start,
            end,
            stride: stride as usize,
        },
        _ => return Err(invalid()),
    };
    Ok(JsonPath(vec![step]))
}

/// Splits at the first `)` outside quotes, which `]` must follow.
fn split_filter(text: &str) -> Option<(&str, &str)> {
    let (mut quote, mut escaped) = (None, false);
    let end = text.find(|c| {
        match quote {
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(open) if open == c && !escaped => quote = None,
            _ => {}
        }
        escaped = c == '\\' && !escaped;
        c == ')' && quote.is_none()
    })?;
    let (test, rest) = text.split_at_checked(end)?;
    Some((test, rest.strip_prefix(")]")?))
}

fn filter(test: &str) -> Result<Step, String> {
    use Ordering::{Equal, Greater, Less};
    if test.contains("[?(") {
        return Err("filters do not nest".to_owned());
    }
    let is_operator = |c| matches!(c, '!' | '<' | '>' | '=');
    let Some((left, rest)) = test
        .find(is_operator)
        .and_then(|at| test.split_at_checked(at))
    else {
        return Ok(Step::Filter(JsonPath::parse(test)?, None));
    };
    let right = rest.trim_start_matches(is_operator);
    let passing = match rest.strip_suffix(right).unwrap_or_default() {
        "==" => vec![Equal],
        "!=" => vec![Less, Greater],
        "<" => vec![Less],
        "<=" => vec![Less, Equal],
        ">" => vec![Greater],
        ">=" => vec![Greater, Equal],
        operator => return Err(format!("unrecognized filter operator {operator}")),
    };
    let right = right.trim();
    let operand = match right
        .strip_prefix('\'')
        .and_then(|rest| rest.strip_suffix('\''))
    {
        Some(text) => Operand::Literal(text.replace("\\'", "'").into()),
        None => match serde_json::from_str(right) {
            Ok(literal) => Operand::Literal(literal),
            Err(_) => Operand::Path(JsonPath::parse(right)?),
        },
    };
    Ok(Step::Filter(
        JsonPath::parse(left)?,
        Some((passing, operand)),
    ))
}

impl Step {
    fn select<'a>(
        &self,
        value: &'a Value,
        found: &mut Vec<&'a Value>,
        steps: &mut Steps,
    ) -> Option<()> {
        steps.take(1)?;
        let position = |index: i64, length: usize| {
            usize::try_from(if index < 0 {
                index + length as i64
            } else {
                index
            })
            .ok()
        };
        match self {
            Self::Field(name) => found.extend(value.get(name)),
            Self::Children => found.extend(children(value)),
            Self::Descendants => {
                if children(value).next().is_some() {
                    found.push(value);
                }
                children(value).try_for_each(|child| self.select(child, found, steps))?;
            }
            Self::Union(paths) => {
                for path in paths {
                    found.extend(path.find(vec![value], steps)?);
                }
            }
            _ if value.is_null() => {}
            Self::Index(index) => {
                found.push(value.get(position(*index, value.as_array()?.len())?)?)
            }
            Self::Slice { start, end, stride } => {
                let items = value.as_array()?;
                let start = position(start.unwrap_or(0), items.len())?;
                let end = end.map_or(Some(items.len()), |end| position(end, items.len()))?;
                found.extend(items.get(start..end)?.iter().step_by(*stride));
            }
            Self::Filter(path, comparison) => {
                for item in value.as_array()? {
                    steps.take(1)?;
                    let Some(left) = path.first_within(item, steps) else {
                        continue;
                    };
                    let passes = match comparison {
                        None => true,
                        Some((passing, Operand::Literal(right))) => {
                            passing.contains(&compare(left, right)?)
                        }
                        Some((passing, Operand::Path(right))) => {
                            match right.first_within(item, steps) {
                                Some(right) => passing.contains(&compare(left, right)?),
                                None => false,
                            }
                        }
                    };
                    found.extend(passes.then_some(item));
                }
            }
        }
        Some(())
    }
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let fields = value
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.values());
    value.as_array().into_iter().flatten().chain(fields)
}

/// Only scalars of one type compare, and an integer is no float.
fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        _ if left.is_f64() && right.is_f64() => left.as_f64().partial_cmp(&right.as_f64()),
        _ => Some(left.as_i64()?.cmp(&right.as_i64()?)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_gives_its_first_match() {
        let object = json!({"a-b": 1, "m": {"a.b/c": 2}, "l": [{"t": "A", "n": 1}, {"t": "B)", "n": 2, "x": true}]});
        let cases = [
            (".a-b", json!(1)),
            (r".m.a\.b/c", json!(2)),
            (r".m['a\.b/c']", json!(2)),
            (".m.*", json!(2)),
            (".l[1].n", json!(2)),
            (".l[-1].n", json!(2)),
            (".l[1:].n", json!(2)),
            (".l[1,0].n", json!(2)),
            (".l[*].x", json!(true)),
            ("..x", json!(true)),
            (r#".l[?(@.t=="B)")].n"#, json!(2)),
            (".l[?(@.t == 'A')].n", json!(1)),
            (".l[?(@.t != 'A')].n", json!(2)),
            (".l[?(@.n>1)].t", json!("B)")),
            (".l[?(@.x==true)].n", json!(2)),
            (".l[?(@.x)].n", json!(2)),
            (".l[?(@.n=='1')].n", Value::Null),
            (".l[2].n", Value::Null),
            (".m[0]", Value::Null),
            (".missing.n", Value::Null),
        ];
        for (path, want) in cases {
            assert_eq!(
                JsonPath::parse(path)
                    .unwrap()
                    .first(&object)
                    .unwrap_or(&Value::Null),
                &want,
                "{path}"
            );
        }
    }

    #[test]
    fn the_work_of_all_steps_and_filters_is_bounded_together() {
        let object = json!({"l": vec![json!([[0]]); 1000]});
        let finds = |path: String| JsonPath::parse(&path).unwrap().first(&object).is_some();
        let zeros = |count| format!("[{}]", vec!["0"; count].join(","));
        assert!(finds(format!(".l[*]{}", zeros(10))));
        // No single step has many matches.
        assert!(!finds(format!(".l[*][0]{}", "..".repeat(1000))));
        assert!(finds(format!(".l[*][0]{}", "..".repeat(10))));
        assert!(!finds(format!(".l[?(@{0}{0})].*[*]", zeros(100))));
        assert!(finds(format!(".l[?(@{0}{0})].*[*]", zeros(2))));
    }

    #[test]
    fn malformed_paths_are_refused() {
        for path in [
            ".a[",
            ".a[x]",
            ".a[::0]",
            ".a[?(@.b",
            ".a[?(@.b=1)]",
            ".a]",
            "a",
        ] {
            assert!(JsonPath::parse(path).is_err(), "{path}");
        }
    }
}
