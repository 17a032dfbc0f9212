//! Writes YAML that readers of YAML 1.1 and of 1.2 both take for the same JSON.

use std::fmt::Write;

use serde_json::{Number, Value};

use super::yaml_scalar;

/// YAML allows a key of 1,024 characters without the `?` indicator.
const MAX_SIMPLE_KEY_BYTES: usize = 1000;

pub(crate) fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    write_node(&mut out, value, 0);
    out
}

/// Writes from the current column, which is `indent` for a collection, to the end of a line.
fn write_node(out: &mut String, value: &Value, indent: usize) {
    let pad = |out: &mut String, width: usize| out.extend(std::iter::repeat_n(' ', width));
    match value {
        Value::Object(map) if !map.is_empty() => {
            for (index, (key, child)) in map.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                let start = out.len();
                write_text(out, key);
                if out.len() - start > MAX_SIMPLE_KEY_BYTES {
                    out.insert_str(start, "? ");
                    out.push('\n');
                    pad(out, indent);
                }
                let (separator, margin, child_indent) = match child {
                    Value::Object(map) if !map.is_empty() => (":\n", indent + 2, indent + 2),
                    Value::Array(items) if !items.is_empty() => (":\n", indent, indent),
                    _ => (": ", 0, indent + 2),
                };
                out.push_str(separator);
                pad(out, margin);
                write_node(out, child, child_indent);
            }
            return;
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                write_node(out, item, indent + 2);
            }
            return;
        }
        Value::String(text) if indent > 0 && fits_a_block(text) => {
            out.push_str(if text.ends_with('\n') { "|" } else { "|-" });
            for line in text.lines() {
                out.push('\n');
                pad(out, if line.is_empty() { 0 } else { indent });
                out.push_str(line);
            }
        }
        Value::String(text) => write_text(out, text),
        Value::Number(number) => out.push_str(&spell_number(number)),
        other => out.push_str(&other.to_string()),
    }
    out.push('\n');
}

/// YAML 1.1 takes an exponent only after a decimal point, and only with a sign.
fn spell_number(number: &Number) -> String {
    let text = number.to_string();
    let Some((mantissa, exponent)) = text.split_once('e') else {
        return text;
    };
    let point = if mantissa.contains('.') { "" } else { ".0" };
    let sign = if exponent.starts_with(['+', '-']) {
        ""
    } else {
        "+"
    };
    format!("{mantissa}{point}e{sign}{exponent}")
}

fn write_text(out: &mut String, text: &str) {
    if is_safe_unquoted(text) {
        return out.push_str(text);
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str(r"\n"),
            _ if is_printable(c) => out.push(c),
            // Writing to a string cannot fail.
            _ => write!(out, r"\u{:04X}", u32::from(c)).unwrap_or_default(),
        }
    }
    out.push('"');
}

/// Whatever starts with a digit is quoted, since some reader takes it for a number, a date or a time.
fn is_safe_unquoted(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '/')
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && text.chars().all(is_printable)
        && yaml_scalar::plain(text).is_ok_and(|value| value.is_string())
}

fn fits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && text.lines().all(|line| !line.ends_with(' '))
        && text.chars().all(|c| c == '\n' || is_printable(c))
}

fn is_printable(c: char) -> bool {
    !c.is_control()
        && !matches!(
            c,
            '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::codec::yaml;

    #[test]
    fn the_layout_is_kubectls() {
        let value = json!({"kind": "A", "spec": {"list": [{"a": 1e21, "b": "1:30"}, []], "text": "x\ny\n"}});
        let want = "kind: A\nspec:\n  list:\n  - a: 1.0e+21\n    b: \"1:30\"\n  - []\n  text: |\n    x\n    y\n";
        assert_eq!(to_yaml(&value), want);
    }

    #[test]
    fn awkward_text_reads_back_equal() {
        let long = "k".repeat(2000);
        let texts = [
            "",
            " a",
            "a ",
            "no",
            "null",
            "~",
            "<<",
            "=",
            "0644",
            "a: b",
            "a #b",
            "a:",
            "- a",
            "'",
            "\"\\",
            "é 😀",
            "\0\t\r\u{85}\u{2028}",
            "a\n",
            "a\n\n",
            "\na",
            "a\n\n b\n# c",
            " a\nb",
            "a \nb",
            "---\na",
            &long,
        ];
        for text in texts {
            let value = json!({"map": {text: [text, [text], {text: text}]}, "float": -2.5e-9, "null": null});
            assert_eq!(
                yaml(to_yaml(&value).as_bytes()).unwrap().value,
                value,
                "{text:?}"
            );
        }
    }
}
