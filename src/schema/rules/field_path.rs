//! A rule's `fieldPath`, such as `.limits['a.b']`: the field that a failure is reported on.

use crate::meta::FieldPath;
use crate::schema::Schema;

/// `at` followed by `path`, if the schema has such a field. Lists cannot be entered.
pub(super) fn follow(mut schema: &Schema, mut path: &str, mut at: FieldPath) -> Option<FieldPath> {
    while !path.is_empty() {
        let (name, rest) = first_step(path)?;
        at = if schema.properties.is_empty() {
            at.index(&name)
        } else {
            at.child(&name)
        };
        (schema, path) = (schema.field(&name)?, rest);
    }
    Some(at)
}

fn first_step(path: &str) -> Option<(String, &str)> {
    if let Some(rest) = path.strip_prefix('.') {
        let (name, rest) = rest.split_at(rest.find(['.', '[', ']']).unwrap_or(rest.len()));
        return (!name.is_empty()).then(|| (name.to_owned(), rest));
    }
    let mut rest = path.strip_prefix("['")?.chars();
    let mut name = String::new();
    loop {
        name.push(match rest.next()? {
            '\'' => return Some((name, rest.as_str().strip_prefix(']')?)),
            '\\' => match rest.next()? {
                plain @ ('\\' | '\'') => plain,
                letter => char::from(7 + "abtnvfr".find(letter)? as u8),
            },
            plain => plain,
        });
    }
}
