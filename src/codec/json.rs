//! Reads JSON, notes duplicate fields, and words errors as Go's decoder does.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::map::Entry;
use serde_json::{Map, Value};

use super::{Decoded, MAX_DEPTH, MAX_DEPTH_WITH_OWNERS, Trail, check_depth, number, too_deep};

pub(crate) fn json(bytes: &[u8]) -> Result<Decoded, String> {
    // Go reads invalid UTF-8, and an escaped surrogate without its pair, as U+FFFD. `serde_json` refuses both.
    let (text, _) = encoding_rs::UTF_8.decode_without_bom_handling(bytes);
    read(&text).or_else(|_| read(&replace_lone_surrogates(&text)))
}

fn read(text: &str) -> Result<Decoded, String> {
    let mut notes = Notes::default();
    let mut parser = serde_json::Deserializer::from_str(text);
    let root = Reader {
        notes: &mut notes,
        trail: Trail::Root,
        depth: 0,
    };
    let value = root
        .deserialize(&mut parser)
        .and_then(|value| parser.end().map(|()| value));
    let value = value.map_err(|error| explain(&error, text))?;
    if notes.deepest > MAX_DEPTH {
        check_depth(&value)?;
    }
    Ok(Decoded {
        value,
        duplicates: notes.duplicates,
    })
}

#[derive(Default)]
struct Notes {
    duplicates: Vec<String>,
    deepest: usize,
}

struct Reader<'a> {
    notes: &'a mut Notes,
    trail: Trail<'a>,
    depth: usize,
}

impl Reader<'_> {
    /// Returns the depth of the children.
    fn descend<E: Error>(&mut self) -> Result<usize, E> {
        let depth = self.depth + 1;
        if depth > MAX_DEPTH_WITH_OWNERS {
            return Err(E::custom(too_deep()));
        }
        self.notes.deepest = self.notes.deepest.max(depth);
        Ok(depth)
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(i64::try_from(value).map_or_else(|_| number(value as f64), Value::from))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(number(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        let depth = self.descend()?;
        let mut items = Vec::new();
        loop {
            let trail = Trail::Item(&self.trail, items.len());
            match source.next_element_seed(Reader {
                notes: self.notes,
                trail,
                depth,
            })? {
                Some(item) => items.push(item),
                None => return Ok(items.into()),
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut source: A) -> Result<Value, A::Error> {
        let depth = self.descend()?;
        let mut map = Map::new();
        while let Some(key) = source.next_key::<String>()? {
            let trail = Trail::Field(&self.trail, &key);
            let value = source.next_value_seed(Reader {
                notes: self.notes,
                trail,
                depth,
            })?;
            match map.entry(key) {
                Entry::Vacant(place) => drop(place.insert(value)),
                Entry::Occupied(mut place) => {
                    Trail::Field(&self.trail, place.key()).note(&mut self.notes.duplicates);
                    place.insert(value);
                }
            }
        }
        Ok(map.into())
    }
}

fn explain(error: &serde_json::Error, text: &str) -> String {
    if error.is_eof() {
        return "unexpected end of JSON input".to_owned();
    }
    let line_start: usize = text
        .split_inclusive('\n')
        .take(error.line().saturating_sub(1))
        .map(str::len)
        .sum();
    let offset = (line_start + error.column()).saturating_sub(1);
    let found = text
        .as_bytes()
        .get(offset)
        .map_or(' ', |byte| char::from(*byte));
    let message = error.to_string();
    let problem = message.split(" at line ").next().unwrap_or_default();
    let place = match (problem, found) {
        ("key must be a string", _) | ("trailing comma", '}') => {
            "looking for beginning of object key string"
        }
        ("expected value" | "trailing comma", _) => "looking for beginning of value",
        ("expected `:`", _) => "after object key",
        ("expected `,` or `}`", _) => "after object key:value pair",
        ("expected `,` or `]`", _) => "after array element",
        ("trailing characters", _) => "after top-level value",
        ("invalid escape", _) => "in string escape code",
        ("invalid number", _) => "in numeric literal",
        ("expected ident", _) => "in literal",
        _ if problem.starts_with("control character") => "in string literal",
        _ => return problem.to_owned(),
    };
    let shown = match found {
        '"' => found.to_string(),
        '\u{80}'..='\u{a0}' => format!(r"\u{:04x}", u32::from(found)),
        _ => found.escape_debug().to_string(),
    };
    format!("invalid character '{shown}' {place}")
}

pub(crate) fn replace_lone_surrogates(text: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix(r"\u")?.get(..4)?, 16).ok();
    let mut repaired = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, escape)) = rest.find('\\').map(|at| rest.split_at(at)) {
        repaired.push_str(before);
        let (length, is_lone) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => (12, false),
            (Some(0xD800..=0xDFFF), _) => (6, true),
            _ if escape.starts_with(r"\\") => (2, false),
            _ => (1, false),
        };
        let (sequence, after) = escape.split_at(length);
        repaired.push_str(if is_lone { r"\ufffd" } else { sequence });
        rest = after;
    }
    repaired + rest
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn numbers_and_text_read_as_in_go() {
        let cases: [(&[u8], _); 4] = [
            (
                b"[1.0, 1e3, -0.0, 0.5, 9223372036854775807]",
                json!([1, 1000, 0, 0.5, i64::MAX]),
            ),
            (b"9223372036854775808", json!(9.223372036854776e18)),
            (
                br#""\ud83d \ud83d\ude00 \\ud83d""#,
                json!("\u{fffd} 😀 \\ud83d"),
            ),
            (b"\"a\xff\"", json!("a\u{fffd}")),
        ];
        for (text, want) in cases {
            assert_eq!(json(text).unwrap().value, want);
        }
    }

    #[test]
    fn the_last_of_a_duplicate_counts_and_is_noted_once() {
        let decoded = json(br#"{"spec": [{"a": 1, "a": 2, "a": 3}]}"#).unwrap();
        assert_eq!(decoded.value, json!({"spec": [{"a": 3}]}));
        assert_eq!(decoded.duplicates, ["spec[0].a"]);
    }

    #[test]
    fn errors_name_the_character() {
        let cases = [
            ("", "unexpected end of JSON input"),
            (
                "{\n\"a\": x}",
                "invalid character 'x' looking for beginning of value",
            ),
            (
                "{\"a\":1,}",
                "invalid character '}' looking for beginning of object key string",
            ),
            ("[1 2]", "invalid character '2' after array element"),
            ("\"\n\"", r"invalid character '\n' in string literal"),
            ("1 x", "invalid character 'x' after top-level value"),
        ];
        for (text, want) in cases {
            assert_eq!(json(text.as_bytes()).unwrap_err(), want, "{text}");
        }
    }

    #[test]
    fn only_managed_fields_may_pass_the_depth_limit() {
        let nested = |field: &str, depth: usize| {
            let (open, close) = ("[".repeat(depth - 2), "]".repeat(depth - 2));
            json(format!(r#"{{"metadata": {{"{field}": {open}{close}}}}}"#).as_bytes()).map(drop)
        };
        assert_eq!(nested("a", MAX_DEPTH), Ok(()));
        assert_eq!(nested("a", MAX_DEPTH + 1), Err(too_deep()));
        assert_eq!(nested("managedFields", MAX_DEPTH + 5), Ok(()));
        assert_eq!(nested("managedFields", 100_000), Err(too_deep()));
    }
}
