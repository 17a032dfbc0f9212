//! Reading manifests as people save them: several documents, lists, any line ending, UTF-8 or UTF-16.

use std::fmt;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser};

use super::{Decoded, YamlDocuments, field_line, slips};
use crate::meta::Object;

/// A line and what is wrong there.
type Problem = (usize, String);

/// Where an object begins.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Origin {
    pub source: Arc<str>,
    pub line: usize,
    /// The whole file, where it is at hand.
    #[serde(skip)]
    pub text: Option<Arc<str>>,
}

impl Origin {
    /// Where a field of the object stands, as far as that can be found.
    pub(crate) fn of_field(&self, path: &str) -> Self {
        let found = self
            .text
            .as_ref()
            .and_then(|text| field_line::find(text, self.line, path));
        Self {
            line: found.unwrap_or(self.line),
            ..self.clone()
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source, self.line)
    }
}

/// An object that has an `apiVersion`, a `kind` and a name.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(crate) struct Manifest {
    pub origin: Origin,
    pub object: Value,
}

/// The objects in one file of YAML or JSON, with lists unfolded. An error starts with `source:line:`.
pub(crate) fn parse(source: &str, bytes: &[u8]) -> Result<Vec<Manifest>, String> {
    let source: Arc<str> = source.into();
    let describe = |(line, problem): Problem| format!("{source}:{line}: {problem}");
    let text: Arc<str> = decode_text(bytes).map_err(describe)?.into();
    let found = objects(&text).map_err(describe)?;
    let manifest = |(line, object)| {
        let origin = Origin {
            source: source.clone(),
            line,
            text: Some(text.clone()),
        };
        Manifest { origin, object }
    };
    Ok(found.into_iter().map(manifest).collect())
}

fn objects(text: &str) -> Result<Vec<(usize, Value)>, Problem> {
    let mut found = Vec::new();
    if let Some(values) = split_json(text) {
        for (line, text) in values {
            let decoded = super::json(text.as_bytes()).map_err(|problem| (line, problem))?;
            unfold(decoded, line, text, &mut found)?;
        }
        return Ok(found);
    }
    if let Some(comment) = slips::comment_in_json(text) {
        return Err(comment);
    }
    let mut rest = text;
    let mut rest_line = 1;
    for document in YamlDocuments::new(text) {
        let (line, decoded) = document.map_err(|problem| {
            let problem = locate(&problem, rest_line);
            slips::odd_space(text, problem.0).unwrap_or(problem)
        })?;
        for _ in rest_line..line {
            rest = rest.split_once('\n').unwrap_or_default().1;
        }
        rest_line = line;
        // A key with an odd space after it can also parse, as a part of some text.
        unfold(decoded, line, rest, &mut found).map_err(|problem| {
            let document = rest.split("\n---").next().unwrap_or(rest);
            let slip = slips::odd_space(document, usize::MAX);
            slip.map_or(problem, |(within, cause)| (line + within - 1, cause))
        })?;
    }
    Ok(found)
}

/// The text of a file, with `\n` line ends. It is UTF-8, unless a byte order mark says that it is UTF-16.
pub(crate) fn decode_text(bytes: &[u8]) -> Result<String, Problem> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // Neither YAML nor JSON allows a NUL. UTF-32, and UTF-16 without its mark, are full of them.
    if let Some(at) = text.find(|c| c == '\0' || is_malformed && c == '\u{FFFD}') {
        let problem = format!(
            "the text is not {}; save the file as UTF-8",
            encoding.name()
        );
        return Err((1 + newlines(&text[..at]), problem));
    }
    // Files that were joined with `cat` have a mark where each began.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    Ok(text.replace("\n\u{FEFF}", "\n"))
}

fn newlines(text: &str) -> usize {
    text.bytes().filter(|byte| *byte == b'\n').count()
}

/// The values of a text that is JSON, with their lines. There may be several, as `jq` writes them.
fn split_json(mut rest: &str) -> Option<Vec<(usize, &str)>> {
    let (mut parts, mut line) = (Vec::new(), 1);
    loop {
        let (blank, text) = rest.split_at(rest.len() - rest.trim_start().len());
        if text.is_empty() {
            return Some(parts);
        }
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
        values
            .next()
            .filter(|_| text.starts_with(['{', '[']))?
            .ok()?;
        let (text, after) = text.split_at_checked(values.byte_offset())?;
        line += newlines(blank);
        parts.push((line, text));
        (rest, line) = (after, line + newlines(text));
    }
}

/// Takes the line out of a message such as `yaml: line 3: ...`.
fn locate(message: &str, fallback: usize) -> Problem {
    let named = message
        .strip_prefix("yaml: line ")
        .and_then(|rest| rest.split_once(": "));
    named
        .and_then(|(line, problem)| Some((line.parse().ok()?, problem.to_owned())))
        .unwrap_or((fallback, message.to_owned()))
}

/// Adds the objects of one document, which `text` begins with and which starts on `line`.
fn unfold(
    Decoded {
        mut value,
        duplicates,
    }: Decoded,
    line: usize,
    text: &str,
    found: &mut Vec<(usize, Value)>,
) -> Result<(), Problem> {
    if let Some(path) = duplicates.first() {
        let hint = match path.as_str() {
            "apiVersion" | "kind" | "metadata" => "; is a `---` missing between two objects?",
            _ => "",
        };
        return Err((line, format!("{path:?} is given twice{hint}")));
    }
    let mut pending = match take_items(&mut value) {
        Some(items) => {
            let lines = item_lines(text).into_iter().map(|within| line + within - 1);
            lines.chain(std::iter::repeat(line)).zip(items).collect()
        }
        None => vec![(line, value)],
    };
    pending.reverse();
    while let Some((line, mut value)) = pending.pop() {
        if let Some(items) = take_items(&mut value) {
            pending.extend(items.into_iter().rev().map(|item| (line, item)));
        } else if !value.is_null() {
            check(&value).map_err(|problem| (line, problem))?;
            found.push((line, value));
        }
    }
    Ok(())
}

/// The line of each item of the list that `text` begins with, as far as they can be found.
fn item_lines(text: &str) -> Vec<usize> {
    let (mut lines, mut depth, mut items_at, mut after_key) = (Vec::new(), 0, None, true);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if event.is_node() && items_at == Some(depth) {
            lines.push(span.start.line());
        }
        match event {
            Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                depth += 1;
                if after_key && matches!(event, Event::SequenceStart { .. }) {
                    items_at = Some(depth);
                }
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => match depth {
                _ if depth == 1 || items_at == Some(depth) => break,
                _ => depth -= 1,
            },
            _ => {}
        }
        after_key = depth == 0 || (depth == 1 && matches!(event.scalar(), Some(("items", _))));
    }
    lines
}

/// The items of an array, a `List` or a `WidgetList`. Those of a `WidgetList` may omit their type.
fn take_items(value: &mut Value) -> Option<Vec<Value>> {
    if let Value::Array(items) = value {
        return Some(std::mem::take(items));
    }
    let kind = value["kind"].as_str()?.strip_suffix("List")?.to_owned();
    // An object of a kind such as AllowList has a name; a list has none.
    if !kind.is_empty() && !value.meta_str("name").is_empty() {
        return None;
    }
    let mut items = match value.get_mut("items")? {
        Value::Array(items) => std::mem::take(items),
        Value::Null => Vec::new(),
        _ => return None,
    };
    if !kind.is_empty() {
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            item.entry("kind").or_insert_with(|| kind.as_str().into());
            item.entry("apiVersion")
                .or_insert_with(|| value["apiVersion"].clone());
        }
    }
    Some(items)
}

fn check(object: &Value) -> Result<(), String> {
    if !object.is_object() {
        return Err("expected an object with apiVersion, kind and metadata".to_owned());
    }
    if object["items"].is_array() && object["metadata"]["name"].is_null() {
        return Err("a list needs `kind: List`; is the file cut short?".to_owned());
    }
    let required = [
        ("apiVersion", &object["apiVersion"]),
        ("kind", &object["kind"]),
        ("metadata.name", &object["metadata"]["name"]),
    ];
    required
        .into_iter()
        .try_for_each(|(field, value)| match value {
            Value::String(text) if !text.is_empty() => Ok(()),
            Value::String(_) | Value::Null => Err(format!("the object has no {field}")),
            other => Err(format!(
                "{field} must be a string, and {other} is not; put it in quotes"
            )),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn yaml(name: &str) -> String {
        format!("apiVersion: v1\nkind: K\nmetadata: {{name: {name}}}\n")
    }

    fn json(name: &str) -> String {
        format!(r#"{{"apiVersion":"v1","kind":"K","metadata":{{"name":"{name}"}}}}"#)
    }

    fn summary(bytes: &[u8]) -> String {
        let describe = |found: &Manifest| {
            assert_eq!(found.object["kind"], "K");
            format!("{}@{}", found.object.meta_str("name"), found.origin.line)
        };
        match parse("f", bytes) {
            Ok(found) => found.iter().map(describe).collect::<Vec<_>>().join(" "),
            Err(message) => message,
        }
    }

    #[test]
    fn objects_are_found_with_their_lines() {
        let (a, b, ja, jb) = (yaml("a"), yaml("b"), json("a"), json("b"));
        let list = "apiVersion: v1\nkind: List\nitems:\n";
        let cases = [
            (String::new(), ""),
            ("# nothing\n---\n---\nnull\n...\n".to_owned(), ""),
            (format!("# top\n{a}---\n\n--- # empty\n{b}---"), "a@2 b@8"),
            (
                format!("%YAML 1.1\n---\n{a}...\n%YAML 1.1\n---\n{b}"),
                "a@3 b@9",
            ),
            (format!("{a}---\n{b}").replace('\n', "\r\n"), "a@1 b@5"),
            (format!("{a}---\n{b}").replace('\n', "\r"), "a@1 b@5"),
            (format!("\u{FEFF}{a}\u{FEFF}---\n{b}"), "a@1 b@5"),
            (format!("{a}text: |\n  ---\n  more\n----: 1\n"), "a@1"),
            (format!("{ja}\n\n{jb}"), "a@1 b@3"),
            (format!("--- {ja}\n---\n{b}"), "a@1 b@3"),
            (format!("[\n{ja},\n{jb}\n]"), "a@2 b@3"),
            (format!("---\n{list}- {ja}\n# note\n- {jb}\n"), "a@5 b@7"),
            (
                format!("{list}- {{kind: List, items: [{ja}, {jb}]}}\n"),
                "a@4 b@4",
            ),
            (
                format!("{list}- &a {ja}\n- {{<<: *a, metadata: {{name: b}}}}\n"),
                "a@4 b@5",
            ),
            (
                list.replace("List", "KList") + "- metadata: {name: a}",
                "a@4",
            ),
            (list.to_owned(), ""),
        ];
        for (text, want) in cases {
            assert_eq!(summary(text.as_bytes()), want, "{text:?}");
        }
    }

    #[test]
    fn utf16_is_read_in_both_orders_if_it_has_its_mark() {
        let unmarked = "f:1: the text is not UTF-8; save the file as UTF-8";
        for (mark, want) in [("\u{FEFF}", "é😀@1"), ("", unmarked)] {
            let text = format!("{mark}{}", yaml("é😀"));
            for order in [u16::to_le_bytes, u16::to_be_bytes] {
                let bytes: Vec<u8> = text.encode_utf16().flat_map(order).collect();
                assert_eq!(summary(&bytes), want);
            }
        }
    }

    #[test]
    fn a_field_is_found_on_its_line_or_on_that_of_the_nearest_around_it() {
        let spec = "spec:\n  ports:\n  - {a: 1}\n  - b: 2\n    c: 3\n  labels:\n    x.y/z: v\n";
        let text = format!("{}spec: 1\n---\n{}{spec}", yaml("a"), yaml("b"));
        let origin = parse("f", text.as_bytes()).unwrap().remove(1).origin;
        let cases = [
            ("spec.ports[1].c", 13),
            ("spec.ports[0].a", 11),
            ("spec.labels[x.y/z]", 15),
            ("spec.absent", 9),
            ("metadata.name", 8),
            ("status", 6),
            ("", 6),
        ];
        for (path, line) in cases {
            assert_eq!(origin.of_field(path).line, line, "{path}");
        }
    }

    #[test]
    fn an_error_names_the_line() {
        let a = yaml("a");
        let cases = [
            (format!("{a}---\n{a}spec: [\nx: }}\n").into_bytes(), "f:8: "),
            (
                format!("{a}---\nkind: K\n").into_bytes(),
                "f:5: the object has no apiVersion",
            ),
            (
                format!("{a}---\njust words\n").into_bytes(),
                "f:5: expected an object",
            ),
            (
                yaml("7").into_bytes(),
                "f:1: metadata.name must be a string",
            ),
            (
                format!("{a}{a}").into_bytes(),
                "f:1: \"apiVersion\" is given twice; is a `---`",
            ),
            (
                b"kind: List\nitems:\n- {}\n".to_vec(),
                "f:3: the object has no apiVersion",
            ),
            (b"apiVersion: v1\nitems: []\n".to_vec(), "f:1: a list needs"),
            (
                b"{\n\"kind\": \"K\", // why\n\"a\": 1}".to_vec(),
                "f:2: JSON has no comments",
            ),
            (b"/* top */\n{}".to_vec(), "f:1: JSON has no comments"),
            (
                "metadata:\n  name:\u{a0}a\n  uid: b\n".into(),
                "f:2: a no-break space (U+00A0)",
            ),
            (
                format!("{a}---\napiVersion: v1\nkind: K\nmetadata:\n  name:\u{a0}a\n").into(),
                "f:8: a no-break space",
            ),
            (
                b"metadata:\n\tname: a\n".to_vec(),
                "f:2: a tab is used for indentation",
            ),
            (b"a: b\nc: caf\xE9\n".to_vec(), "f:2: the text is not UTF-8"),
            (
                b"\xFF\xFEa\0\n\0b".to_vec(),
                "f:2: the text is not UTF-16LE",
            ),
        ];
        for (bytes, want) in cases {
            let got = summary(&bytes);
            assert!(got.starts_with(want), "wanted {want:?}, got {got:?}");
        }
    }
}
