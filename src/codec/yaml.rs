//! Builds JSON from the events of a YAML parser: anchors, merge keys, and a budget against alias bombs.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{
    ErrorKind, Event, Options, Parser, ScalarStyle, ScanError, StrInput,
};

use super::{
    Decoded, MAX_DEPTH_WITH_OWNERS, MAX_OBJECT_BYTES, Trail, check_depth, copy_cost, json,
    nests_within, too_deep, yaml_scalar,
};

/// Reads the first document. A text without one is null.
pub(crate) fn yaml(bytes: &[u8]) -> Result<Decoded, String> {
    // Most clients send JSON where YAML is allowed.
    if bytes.starts_with(b"{")
        && let Ok(decoded) = json(bytes)
    {
        return Ok(decoded);
    }
    let text = std::str::from_utf8(bytes).map_err(|_| "yaml: invalid leading UTF-8 octet")?;
    let first = YamlDocuments::new(text).next().transpose()?;
    Ok(first.map_or(
        Decoded {
            value: Value::Null,
            duplicates: Vec::new(),
        },
        |(_, decoded)| decoded,
    ))
}

/// The documents of a YAML text, each with the line on which it starts. Stop at the first error.
pub(crate) struct YamlDocuments<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: HashMap<usize, Value>,
    /// What anchors and aliases have copied in this document.
    copied: usize,
    duplicates: Vec<String>,
}

impl Iterator for YamlDocuments<'_> {
    type Item = Result<(usize, Decoded), String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.document().transpose()
    }
}

impl<'a> YamlDocuments<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        let mut options = Options::default();
        options.strict_indentation = false;
        options.emit_comments = false;
        options.block_scalar_eof_without_line_feed = true;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        Self {
            parser: Parser::new_from_str_with_options(text, options),
            line: 1,
            anchors: HashMap::new(),
            copied: 0,
            duplicates: Vec::new(),
        }
    }

    fn document(&mut self) -> Result<Option<(usize, Decoded)>, String> {
        loop {
            let Some(event) = self.event()? else {
                return Ok(None);
            };
            if event.is_node() {
                let line = self.line;
                self.anchors.clear();
                self.copied = 0;
                let value = self.node(event, Trail::Root, 0)?;
                check_depth(&value)?;
                // Reading on to the end of the document finds what trails its root.
                self.event()?;
                let duplicates = std::mem::take(&mut self.duplicates);
                return Ok(Some((line, Decoded { value, duplicates })));
            }
        }
    }

    fn event(&mut self) -> Result<Option<Event<'a>>, String> {
        let next = self
            .parser
            .next()
            .transpose()
            .map_err(|error| explain(&error))?;
        Ok(next.map(|(event, span)| {
            self.line = span.start.line();
            event
        }))
    }

    /// The next node of a collection; none at its end.
    fn member(&mut self) -> Result<Option<Event<'a>>, String> {
        Ok(self.event()?.filter(Event::is_node))
    }

    fn fail(&self, problem: &str) -> String {
        format!("yaml: line {}: {problem}", self.line)
    }

    fn node(&mut self, event: Event<'a>, trail: Trail<'_>, depth: usize) -> Result<Value, String> {
        let anchor = event.anchor_id().filter(|id| *id != 0);
        let value = match event {
            Event::Scalar {
                value, style, tag, ..
            } => match (tag, style) {
                (None, ScalarStyle::Plain { .. }) => yaml_scalar::plain(&value)?,
                (Some(tag), _) if tag.handle() == "tag:yaml.org,2002:" => {
                    yaml_scalar::tagged(tag.suffix(), &value)?
                }
                _ => value.into(),
            },
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, depth),
            _ if depth >= MAX_DEPTH_WITH_OWNERS => return Err(self.fail(&too_deep())),
            Event::SequenceStart { .. } => {
                let mut items = Vec::new();
                while let Some(event) = self.member()? {
                    items.push(self.node(event, Trail::Item(&trail, items.len()), depth + 1)?);
                }
                items.into()
            }
            _ => self.mapping(trail, depth + 1)?.into(),
        };
        if let Some(anchor) = anchor {
            self.charge(copy_cost(&value))?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Value, String> {
        let value = self.anchors.get(&anchor).cloned();
        let value = value.ok_or_else(|| self.fail("anchor value contains itself"))?;
        self.charge(copy_cost(&value))?;
        if nests_within(&value, MAX_DEPTH_WITH_OWNERS - depth) {
            Ok(value)
        } else {
            Err(self.fail(&too_deep()))
        }
    }

    fn charge(&mut self, bytes: usize) -> Result<(), String> {
        self.copied += bytes;
        if self.copied > MAX_OBJECT_BYTES {
            Err(self.fail("document contains excessive aliasing"))
        } else {
            Ok(())
        }
    }

    fn mapping(&mut self, trail: Trail<'_>, depth: usize) -> Result<Map<String, Value>, String> {
        let mut map = Map::new();
        // Overriding a key that a merge brought in is no duplicate.
        let mut inherited = HashSet::new();
        while let Some(event) = self.member()? {
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = match self.node(event, trail, depth)? {
                Value::String(key) => key,
                scalar @ (Value::Bool(_) | Value::Number(_)) => scalar.to_string(),
                _ => {
                    return Err(
                        self.fail("invalid map key: it must be a string, a number or a boolean")
                    );
                }
            };
            let here = Trail::Field(&trail, &key);
            let event = self
                .member()?
                .ok_or_else(|| self.fail("did not find expected node content"))?;
            let value = self.node(event, here, depth)?;
            if !is_merge {
                if map.contains_key(&key) && !inherited.remove(&key) {
                    here.note(&mut self.duplicates);
                }
                map.insert(key, value);
                continue;
            }
            let sources = match value {
                Value::Array(sources) => sources,
                one => vec![one],
            };
            for source in sources.into_iter().rev() {
                let Value::Object(source) = source else {
                    return Err(
                        self.fail("map merge requires map or sequence of maps as the value")
                    );
                };
                inherited.extend(source.keys().cloned());
                map.extend(source);
            }
        }
        Ok(map)
    }
}

/// The common errors get the words that Kubernetes has for them.
fn explain(error: &ScanError) -> String {
    let problem = match error.kind() {
        ErrorKind::ExpectedNodeContent
        | ErrorKind::UnexpectedEofFlowSequence
        | ErrorKind::UnclosedFlowCollection { open: '[', .. } => {
            "did not find expected node content"
        }
        ErrorKind::ExpectedFlowMappingSeparator
        | ErrorKind::UnexpectedEofFlowMapping
        | ErrorKind::UnclosedFlowCollection { .. } => "did not find expected ',' or '}'",
        ErrorKind::ExpectedFlowSequenceSeparator => "did not find expected ',' or ']'",
        ErrorKind::ExpectedBlockMappingKey => "did not find expected key",
        ErrorKind::ExpectedBlockSequenceEntry => "did not find expected '-' indicator",
        ErrorKind::SimpleKeyExpected => "could not find expected ':'",
        ErrorKind::MappingValueNotAllowed => "mapping values are not allowed in this context",
        ErrorKind::UnclosedQuotedScalar => "found unexpected end of stream",
        _ => &error.info(),
    };
    format!("yaml: line {}: {problem}", error.marker().line())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn documents_mean_what_they_mean_to_kubernetes() {
        let cases = [
            ("", json!(null)),
            ("a:\nb: ''", json!({"a": null, "b": ""})),
            (
                "[y, Off, tRue, ~, 'no']",
                json!([true, false, "tRue", null, "no"]),
            ),
            (
                "[0644, 0o17, -0x1F, 0b11, 1_000, 08, .5, 1., 1e3]",
                json!([420, 15, -31, 3, 1000, 8, 0.5, 1, 1000]),
            ),
            (
                "[1:30, 2001-01-01, 1e999, 0x, +inf, _1]",
                json!(["1:30", "2001-01-01", "1e999", "0x", "+inf", "_1"]),
            ),
            (
                "[!!str 1, !!int '1', !!binary aGk=, !foo 1]",
                json!(["1", 1, "hi", "1"]),
            ),
            ("{1: a, yes: b}", json!({"1": "a", "true": "b"})),
            (
                "a: &x {b: 1, c: 1}\nd: {<<: [*x, {b: 3}], c: 2}",
                json!({"a": {"b": 1, "c": 1}, "d": {"b": 1, "c": 2}}),
            ),
            (
                "\u{feff}# note\r\na: |\r\n  x\r\n---\nb: 1",
                json!({"a": "x\n"}),
            ),
            ("a: [\n1,\n2]", json!({"a": [1, 2]})),
        ];
        for (text, value) in cases {
            let duplicates = Vec::new();
            assert_eq!(
                yaml(text.as_bytes()),
                Ok(Decoded { value, duplicates }),
                "{text}"
            );
        }
        assert_eq!(yaml(b"a:\n- {b: 1, b: 2}").unwrap().duplicates, ["a[0].b"]);
    }

    #[test]
    fn what_json_cannot_hold_is_refused() {
        let level = |n| {
            format!(
                "k{}: &a{} [{}]\n",
                n + 1,
                n + 1,
                format!("*a{n},").repeat(9)
            )
        };
        let bomb = format!(
            "k0: &a0 {}\n{}",
            "x".repeat(99),
            (0..12).map(level).collect::<String>()
        );
        let tower: String = (0..200)
            .map(|n| format!("k{}: &a{} [*a{n}]\n", n + 1, n + 1))
            .collect();
        let cases = [
            ("a: [", "yaml: line 1: did not find expected node content"),
            ("a: .inf", "unsupported value: +Inf"),
            ("{[a]: b}", "invalid map key"),
            ("&a [*a]", "contains itself"),
            ("{<<: 1}", "map merge requires"),
            (&bomb, "excessive aliasing"),
            (&"- ".repeat(200), "max depth"),
            (&format!("k0: &a0 x\n{tower}"), "max depth"),
        ];
        for (text, want) in cases {
            let message = yaml(text.as_bytes()).unwrap_err();
            assert!(message.contains(want), "{want}: {message}");
        }
    }

    #[test]
    fn each_document_knows_its_line() {
        let lines: Vec<_> = YamlDocuments::new("a: 1\n---\n# note\nb: 2\n")
            .map(|document| document.unwrap().0)
            .collect();
        assert_eq!(lines, [1, 4]);
    }
}
