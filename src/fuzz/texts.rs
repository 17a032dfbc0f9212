//! The parsers of texts and bytes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{fuzz, verdict};
use crate::codec;
use crate::codec::manifests;
use crate::meta::{FieldSelector, LabelSelector, Quantity, parse_time};
use crate::schema::uri::Uri;
use crate::schema::{JsonPath, format, pattern};

const YAML: &[u8] = br#"# a comment
apiVersion: v1
kind: List
items:
- &base {apiVersion: v1, kind: Namespace, metadata: {name: "a\u00e9", labels: {a: 'it''s'}}}
- <<: *base
  scalars: [0644, 0x1f, 1_000, -1.5e3, yes, ~, !!binary aGk=, !!str 1, !!int "2", 2020-01-02]
  ? key
  : |+
    two
     lines

  folded: >-
    one
---
{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "b"}}
"#;

const JSON: &[u8] = br#"{"apiVersion": "v1", "kind": "A", "metadata": {"name": "\ud83d\ude00\n"},
"a": [1, -2.5e3, true, null, {}], "a": [[" x", "1", "a: b"]]}"#;

fn texts<const N: usize>(seeds: [&str; N]) -> [String; N] {
    seeds.map(String::from)
}

#[test]
fn json_and_yaml_that_are_read_can_be_written_and_read_again() {
    fuzz(1000, [JSON.to_vec(), YAML.to_vec()], |bytes| {
        let (json, yaml) = (codec::json(bytes), codec::yaml(bytes));
        for value in json.iter().chain(&yaml).map(|decoded| &decoded.value) {
            let as_json = codec::json(value.to_string().as_bytes());
            assert_eq!(&as_json.unwrap().value, value);
            let as_yaml = codec::yaml(codec::to_yaml(value).as_bytes());
            assert_eq!(&as_yaml.unwrap().value, value);
        }
        verdict(&yaml) + &verdict(&json)
    });
}

#[test]
fn a_refused_manifest_is_named() {
    let utf16 = format!("\u{feff}{}", String::from_utf8_lossy(YAML));
    let utf16 = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fuzz(500, [JSON.to_vec(), YAML.to_vec(), utf16], |bytes| {
        let answer = verdict(&manifests::parse("file", bytes));
        assert!(
            answer == "accepted" || answer.starts_with("file:"),
            "{answer}"
        );
        answer
    });
}

#[test]
fn selectors() {
    let labels = BTreeMap::from([("a".to_owned(), "1".to_owned())]);
    let seeds = texts([
        "a=1,b!=c,!d,e.io/f, g == h",
        "a in (1, b,), c notin (),a>0,a<9",
        r"metadata.name=a\,b\=c\\,spec.x!=,y==z",
    ]);
    fuzz(2000, seeds, |text| {
        let by_label = LabelSelector::parse(text).map(|selector| selector.matches(&labels));
        let by_field = FieldSelector::parse(text).map(|selector| selector.matches(|_| Some("b")));
        verdict(&by_label) + &verdict(&by_field)
    });
}

#[test]
fn json_paths() {
    let object = json!({"a-b": {"c.d/e": 1}, "l": [{"type": "Ready", "n": 2}, [0, 1], null]});
    let seeds = texts([
        r".a-b.c\.d/e",
        ".l[?(@.type==\"Ready\")].n",
        ".l[?(@.n >= 1.5)]['n','type']",
        ".l[1][-1:2:1]",
        "..l[*].*[0,1]",
    ]);
    fuzz(2000, seeds, |text| {
        verdict(&JsonPath::parse(text).map(|path| path.first(&object).map(Value::to_string)))
    });
}

#[test]
fn a_pattern_that_passes_the_check_compiles() {
    let seeds = texts([
        r"^[a-z0-9]([-a-z0-9]{0,6}[a-z0-9])?$",
        r"(?i)(?P<n>\d+?|[\w-.]*)\b\Q.*\E\z",
        r"[[:alpha:]\p{Greek}\x{41}-\x5a\101]\PL(?s-m:.){2,}[^]\S]",
    ]);
    fuzz(300, seeds, |text| {
        let checked = pattern::check(text);
        if checked.is_ok() {
            pattern::compile(text).unwrap().is_match("aé 1");
        }
        verdict(&checked)
    });
}

#[test]
fn a_quantity_keeps_its_value_when_it_is_printed() {
    let seeds = texts(["1.5Gi", "-100m", "+12e3", ".5E-2", "9223372036854775807k"]);
    fuzz(2000, seeds, |text| {
        let parsed = Quantity::parse(text);
        if let Ok(quantity) = &parsed {
            let printed = quantity.to_string();
            assert!(
                Quantity::parse(&printed).as_ref() == Ok(quantity),
                "{printed}"
            );
            let _ = (quantity.as_integer(), quantity.as_float());
        }
        verdict(&parsed)
    });
}

#[test]
fn formats_times_and_uris() {
    let seeds = texts([
        "2020-03-01T10:20:30.5+02:00",
        "2020-02-29",
        "1h30.5m 3 weeks",
        "https://ann:pw@[::1%25x]:80/a%20b?c=d#e",
        "Ann <ann@a.example.com>",
        "::ffff:10.0.0.0/64",
        "01:23:45:67:89:ab",
        "978-0321751041",
        "4111 1111 1111 1111",
        "rgb(1, 2, 255)",
        "6ba7b810-9dad-41d1-80b4-00c04fd430c8",
    ]);
    fuzz(1000, seeds, |text| {
        let fitting = format::FORMATS.iter().filter(|(_, fits)| fits(text));
        let fitting: String = fitting.map(|(name, _)| *name).collect();
        let uris = verdict(&Uri::parse(text)) + &verdict(&Uri::parse_request(text));
        fitting + &uris + &verdict(&parse_time(text))
    });
}
