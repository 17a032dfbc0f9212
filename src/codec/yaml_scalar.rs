//! What a scalar means in the YAML of Kubernetes, which is close to YAML 1.1: `yes` is true, `0644` is octal.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::number;

/// The value of an unquoted scalar without a tag.
pub(super) fn plain(text: &str) -> Result<Value, String> {
    let unsupported = |name| Err(format!("json: unsupported value: {name}"));
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" => return unsupported("NaN"),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => return unsupported("+Inf"),
        "-.inf" | "-.Inf" | "-.INF" => return unsupported("-Inf"),
        _ => numeric(text).unwrap_or_else(|| text.into()),
    })
}

/// The value of a scalar with one of YAML's own tags, such as `int` for `!!int`.
pub(super) fn tagged(tag: &str, text: &str) -> Result<Value, String> {
    let fits: fn(&Value) -> bool = match tag {
        "null" => Value::is_null,
        "bool" => Value::is_boolean,
        "int" => Value::is_i64,
        "float" => Value::is_number,
        "binary" => {
            let bytes = STANDARD.decode(text.split_whitespace().collect::<String>());
            let bytes = bytes.map_err(|_| "yaml: !!binary value contains invalid base64 data")?;
            return Ok(String::from_utf8_lossy(&bytes).into());
        }
        _ => return Ok(text.into()),
    };
    Some(plain(text)?)
        .filter(fits)
        .ok_or_else(|| format!("yaml: cannot decode !!str `{text}` as a !!{tag}"))
}

fn numeric(text: &str) -> Option<Value> {
    let digits = match text.as_bytes().first()? {
        b'0'..=b'9' | b'+' | b'-' => text.replace('_', ""),
        b'.' => text.to_owned(),
        _ => return None,
    };
    if let Some(whole) = integer(&digits) {
        return Some(i64::try_from(whole).map_or_else(|_| number(whole as f64), Value::from));
    }
    // Rust also reads `+inf` and `-nan`, which are text here, as is a number too large to hold.
    digits
        .parse()
        .ok()
        .filter(|float: &f64| float.is_finite())
        .map(number)
}

fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Some(if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    })
}
