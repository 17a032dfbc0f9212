//! A value as Kubernetes' messages show it.

use std::fmt::Write;

use serde_json::Value;

/// Strings and numbers as Go prints them, and anything else as Go's JSON.
pub(crate) fn show(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        Value::Number(number) if !number.is_i64() => float(number.as_f64().unwrap_or_default()),
        other => show_json(other),
    }
}

/// Go's JSON, which escapes what HTML would read.
pub(crate) fn show_json(value: &Value) -> String {
    value
        .to_string()
        .replace('<', r"\u003c")
        .replace('>', r"\u003e")
        .replace('&', r"\u0026")
}

/// Whether Go prints a character as it is: not controls, odd spaces, invisible marks or private ones.
pub(crate) fn is_printable(c: char) -> bool {
    let hidden = matches!(c, '\u{AD}' | '\u{200B}'..='\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2060}'..='\u{206F}' | '\u{E000}'..='\u{F8FF}' | '\u{FEFF}');
    c == ' ' || !(hidden || c.is_control() || c.is_whitespace())
}

fn quoted(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    out.push('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' => write!(out, "\\{c}"),
            '\x07'..='\r' => write!(out, "\\{}", char::from(b"abtnvfr"[c as usize - 7])),
            _ if is_printable(c) => out.write_char(c),
            _ if c.is_ascii() => write!(out, "\\x{:02x}", u32::from(c)),
            _ => write!(out, "\\u{:04x}", u32::from(c)),
        };
    }
    out.push('"');
    out
}

fn float(number: f64) -> String {
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    match exponent.parse().unwrap_or(0) {
        -4..6 => number.to_string(),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_look_as_in_go() {
        let cases = [
            (json!("a<é\n\u{1}\u{a0}\"\\"), r#""a<é\n\x01\u00a0\"\\""#),
            (json!(10000001), "10000001"),
            (json!(10000000.5), "1.00000005e+07"),
            (json!(0.00001), "1e-05"),
            (json!(2.0), "2"),
            (json!({"a": "<"}), r#"{"a":"\u003c"}"#),
        ];
        for (value, want) in cases {
            assert_eq!(show(&value), want);
        }
    }
}
