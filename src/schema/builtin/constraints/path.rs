//! The paths in rules, such as `containers|initContainers[].ports[].name`.

use serde_json::Value;

use crate::meta::Lookup;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Field(String),
    /// `[name]`: one entry of a map.
    Entry(String),
    /// `[]`: each item of a list, or each value of a map.
    Each,
    /// `{}`: each key of a map.
    Keys,
    /// `^`, in the path of a cause: one step towards the root.
    Up,
}

pub(super) type Path = Vec<Step>;

/// Commas separate paths, and bars the choices for one field. A dot alone is the empty path.
pub(super) fn parse_all(text: &str) -> Vec<Path> {
    text.split(',').flat_map(expand).collect()
}

pub(super) fn parse(text: &str) -> Path {
    expand(text).swap_remove(0)
}

fn expand(mut text: &str) -> Vec<Path> {
    let mut paths = vec![Path::new()];
    while !text.is_empty() {
        let (choices, rest) = first_step(text);
        if !choices.is_empty() {
            let extend = |path: &Path| {
                let extended = |step: &Step| [path.as_slice(), std::slice::from_ref(step)].concat();
                choices.iter().map(extended).collect::<Vec<_>>()
            };
            paths = paths.iter().flat_map(extend).collect();
        }
        text = rest;
    }
    paths
}

fn first_step(text: &str) -> (Vec<Step>, &str) {
    for (sign, step) in [("[]", Step::Each), ("{}", Step::Keys), ("^", Step::Up)] {
        if let Some(rest) = text.strip_prefix(sign) {
            return (vec![step], rest);
        }
    }
    if let Some(rest) = text.strip_prefix('.') {
        return (Vec::new(), rest);
    }
    if let Some((key, rest)) = text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        return (vec![Step::Entry(key.to_owned())], rest);
    }
    let ends = [text.find('.'), text.find('['), text.find("{}")];
    let end = ends.into_iter().flatten().filter(|end| *end > 0).min();
    let (names, rest) = text.split_at(end.unwrap_or(text.len()));
    let fields = names.split('|').map(|name| Step::Field(name.to_owned()));
    (fields.collect(), rest)
}

/// The value at a path of fields and entries.
pub(super) fn follow<'a>(value: &'a Value, path: &[Step]) -> &'a Value {
    path.iter().fold(value, |value, step| match step {
        Step::Field(name) | Step::Entry(name) => &value[name],
        _ => &Value::Null,
    })
}

/// Whether two values are equal but for what lies at the `free` paths.
pub(super) fn equal_except(new: &Value, old: &Value, free: &[&[Step]]) -> bool {
    if new == old || free.iter().any(|path| path.is_empty()) {
        return true;
    }
    let below = |matches: &dyn Fn(&Step) -> bool| -> Vec<&[Step]> {
        let paths = free.iter().filter(|path| matches(&path[0]));
        paths.map(|path| &path[1..]).collect()
    };
    match (new, old) {
        _ if free.is_empty() => false,
        (Value::Array(new), Value::Array(old)) => {
            let free = below(&|step| *step == Step::Each);
            new.len() == old.len()
                && std::iter::zip(new, old).all(|(new, old)| equal_except(new, old, &free))
        }
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            new.entries("").chain(old.entries("")).all(|(name, _)| {
                let free = below(
                    &|step| matches!(step, Step::Field(own) | Step::Entry(own) if own == name),
                );
                equal_except(&new[name], &old[name], &free)
            })
        }
        _ => false,
    }
}
