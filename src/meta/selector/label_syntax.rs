//! The text form of a label selector: `tier in (web, db), !canary`.

use std::collections::BTreeSet;

use super::labels::{Operator, Requirement};

const SYMBOLS: [char; 7] = ['=', '!', '(', ')', ',', '>', '<'];
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

pub(super) fn parse(text: &str) -> Result<Vec<Requirement>, String> {
    let mut tokens = Tokens(text);
    let mut requirements = Vec::new();
    let mut expected = "!, identifier, or 'end of string'";
    if tokens.peek().is_empty() {
        return Ok(requirements);
    }
    loop {
        match tokens.peek() {
            token if token == "!" || is_word(token) => {}
            other => return Err(unexpected(other, expected)),
        }
        let requirement = tokens.requirement();
        requirements
            .push(requirement.map_err(|why| format!("unable to parse requirement: {why}"))?);
        match tokens.take() {
            "" => return Ok(requirements),
            "," => expected = "identifier after ','",
            other => return Err(unexpected(other, "',' or 'end of string'")),
        }
    }
}

fn unexpected(found: &str, expected: &str) -> String {
    format!("found '{found}', expected: {expected}")
}

fn is_word(token: &str) -> bool {
    !token.is_empty() && !token.starts_with(SYMBOLS)
}

/// The text that is left. A token is a word, a symbol, or "" at the end.
#[derive(Clone, Copy)]
struct Tokens<'a>(&'a str);

impl<'a> Tokens<'a> {
    fn take(&mut self) -> &'a str {
        let text = self.0.trim_start_matches(SPACES);
        let length = match text.find(|c| SYMBOLS.contains(&c) || SPACES.contains(&c)) {
            Some(0) if text.starts_with("==") || text.starts_with("!=") => 2,
            Some(0) => 1,
            end => end.unwrap_or(text.len()),
        };
        let (token, rest) = text.split_at(length);
        self.0 = rest;
        token
    }

    fn peek(mut self) -> &'a str {
        self.take()
    }

    fn at_end_of_requirement(self) -> bool {
        matches!(self.peek(), "" | ",")
    }

    fn word(&mut self) -> Result<&'a str, String> {
        match self.take() {
            word if is_word(word) => Ok(word),
            other => Err(unexpected(other, "identifier")),
        }
    }

    fn requirement(&mut self) -> Result<Requirement, String> {
        if self.peek() == "!" {
            self.take();
            return Requirement::new(self.word()?, Operator::DoesNotExist, BTreeSet::new());
        }
        let key = self.word()?;
        // A bad key is reported before anything that follows it.
        let exists = Requirement::new(key, Operator::Exists, BTreeSet::new())?;
        if self.at_end_of_requirement() {
            return Ok(exists);
        }
        let (operator, values) = match self.take() {
            "=" | "==" => (Operator::In, self.value()?),
            "!=" => (Operator::NotIn, self.value()?),
            ">" => (Operator::GreaterThan, self.value()?),
            "<" => (Operator::LessThan, self.value()?),
            "in" => (Operator::In, self.list()?),
            "notin" => (Operator::NotIn, self.list()?),
            other => return Err(unexpected(other, "in, notin, =, ==, !=, gt, lt")),
        };
        Requirement::new(key, operator, values)
    }

    fn value(&mut self) -> Result<BTreeSet<String>, String> {
        let value = if self.at_end_of_requirement() {
            ""
        } else {
            self.word()?
        };
        Ok([value.to_owned()].into())
    }

    /// A gap, as in `()` or `(a,)`, is the empty value.
    fn list(&mut self) -> Result<BTreeSet<String>, String> {
        match self.take() {
            "(" => {}
            other => return Err(format!("found '{other}' expected: '('")),
        }
        let mut values = BTreeSet::new();
        loop {
            let value = if is_word(self.peek()) {
                self.take()
            } else {
                ""
            };
            let expected = match (value, values.is_empty()) {
                ("", true) => "',', ')' or identifier",
                ("", false) => "',', or identifier",
                _ => "',' or ')'",
            };
            values.insert(value.to_owned());
            match self.take() {
                "," => {}
                ")" => return Ok(values),
                other => return Err(unexpected(other, expected)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_says_what_was_found_and_what_was_expected() {
        let cases = [
            (
                "tier in web",
                "unable to parse requirement: found 'web' expected: '('",
            ),
            ("tier=web,", "found '', expected: identifier after ','"),
            (
                "=web",
                "found '=', expected: !, identifier, or 'end of string'",
            ),
            ("!tier=web", "found '=', expected: ',' or 'end of string'"),
            (
                "a in (b c)",
                "unable to parse requirement: found 'c', expected: ',' or ')'",
            ),
            (
                "a===b",
                "unable to parse requirement: found '=', expected: identifier",
            ),
            (
                "a>é",
                r#"unable to parse requirement: [values[0]: Invalid value: "é": for 'Gt', 'Lt'"#,
            ),
            (
                "A/b=c",
                r#"unable to parse requirement: <nil>: Invalid value: "A/b": prefix part"#,
            ),
        ];
        for (text, start) in cases {
            let message = parse(text).unwrap_err();
            assert!(message.starts_with(start), "{text}: {message}");
        }
    }
}
