//! Field selectors: `metadata.name=a,spec.colour!=red`.

use crate::meta::ApiError;

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FieldSelector(Vec<Term>);

#[derive(Clone, Debug, PartialEq)]
struct Term {
    field: String,
    value: String,
    equal: bool,
}

impl FieldSelector {
    pub(crate) fn parse(selector: &str) -> Result<Self, ApiError> {
        let mut escaped = false;
        let is_separator = |c| {
            let separates = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            separates
        };
        let mut parts: Vec<_> = selector
            .split(is_separator)
            .filter(|part| !part.is_empty())
            .collect();
        parts.sort_unstable();
        let mut terms = Vec::new();
        for part in parts {
            let (left, right) = part.split_once('=').ok_or_else(|| {
                ApiError::BadRequest(format!(
                    "invalid selector: '{selector}'; can't understand '{part}'"
                ))
            })?;
            let (field, value, equal) = match left.strip_suffix('!') {
                Some(field) => (field, right, false),
                None => (left, right.strip_prefix('=').unwrap_or(right), true),
            };
            let value = unescape(value)
                .map_err(|why| ApiError::BadRequest(format!("invalid field selector: {why}")))?;
            if !field.is_empty() || !value.is_empty() {
                let field = field.to_owned();
                terms.push(Term {
                    field,
                    value,
                    equal,
                });
            }
        }
        Ok(Self(terms))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|term| term.field.as_str())
    }

    /// The value that the field has in every selected object, if the selector fixes one.
    pub(crate) fn required(&self, field: &str) -> Option<&str> {
        let term = self
            .0
            .iter()
            .find(|term| term.equal && term.field == field)?;
        Some(&term.value)
    }

    /// Each field that the selector fixes, with its value.
    pub(crate) fn equalities(&self) -> impl Iterator<Item = (&str, &str)> {
        let equal = self.0.iter().filter(|term| term.equal);
        equal.map(|term| (term.field.as_str(), term.value.as_str()))
    }

    /// The terms on a field for which `value_of` gives nothing are passed over.
    pub(crate) fn matches<'a>(&self, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        let holds = |term: &Term| {
            value_of(&term.field).is_none_or(|value| (value == term.value) == term.equal)
        };
        self.0.iter().all(holds)
    }
}

fn unescape(text: &str) -> Result<String, String> {
    let mut value = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        value.push(match c {
            ',' | '=' => return Err(format!("unescaped character in value: {}", u32::from(c))),
            '\\' => match chars.next() {
                Some(escaped @ ('\\' | ',' | '=')) => escaped,
                Some(other) => return Err(format!(r"invalid escape sequence: \{other}")),
                None => return Err(r"invalid escape sequence: \".to_owned()),
            },
            plain => plain,
        });
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_all_have_to_hold() {
        let value_of = |field: &str| Some(if field == "a" { "x,y" } else { "" });
        for (text, want) in [
            ("", true),
            (r"a=x\,y", true),
            (r"a==x\,y,,b=", true),
            ("a!=x", true),
            ("a!=x,b!=", false),
        ] {
            assert_eq!(
                FieldSelector::parse(text).unwrap().matches(value_of),
                want,
                "{text}"
            );
        }
        let selector = FieldSelector::parse("a!=1,b=2").unwrap();
        assert_eq!(
            (selector.required("a"), selector.required("b")),
            (None, Some("2"))
        );
    }

    #[test]
    fn malformed_terms_are_refused() {
        for (text, end) in [
            ("a", "can't understand 'a'"),
            ("a=b=c", "in value: 61"),
            (r"a=\b", r"sequence: \b"),
        ] {
            assert!(
                FieldSelector::parse(text)
                    .unwrap_err()
                    .to_string()
                    .ends_with(end),
                "{text}"
            );
        }
    }
}
