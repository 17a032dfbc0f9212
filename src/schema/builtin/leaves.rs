//! The canonical text of times and of binary data, with the errors of Kubernetes' decoder.

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, PAD, STANDARD};
use jiff::Timestamp;

use crate::meta::parse_time;

/// Go's zero time, which JSON shows as null.
const ZERO_SECOND: i64 = -62_135_596_800;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Precision {
    Seconds,
    Microseconds,
}

/// A time as Kubernetes writes it; none for the zero time.
pub(crate) fn time_text(time: Timestamp, precision: Precision) -> Option<String> {
    (time.as_second() != ZERO_SECOND).then(|| match precision {
        Precision::Seconds => format!("{time:.0}"),
        Precision::Microseconds => format!("{time:.6}"),
    })
}

pub(super) fn canonical_time(text: &str, precision: Precision) -> Result<Option<String>, String> {
    let time = match precision {
        Precision::Seconds => parse_time(text)?,
        Precision::Microseconds => parse_micro_time(text)?,
    };
    Ok(time_text(time, precision))
}

/// RFC 3339 with exactly six decimals.
fn parse_micro_time(text: &str) -> Result<Timestamp, String> {
    const LAYOUT: &str = "2006-01-02T15:04:05.000000Z07:00";
    let time = parse_time(text).map_err(|error| error.replace("05Z07:00", "05.000000Z07:00"))?;
    let tail = text.get("2006-01-02T15:04:05".len()..).unwrap_or_default();
    let decimals = tail.bytes().skip(1).take_while(u8::is_ascii_digit).count();
    let (rest, part) = match decimals {
        6 => return Ok(time),
        0..6 => (tail, ".000000"),
        _ => (tail.get(".000000".len()..).unwrap_or_default(), "Z07:00"),
    };
    Err(format!(
        "parsing time {text:?} as {LAYOUT:?}: cannot parse {rest:?} as {part:?}"
    ))
}

/// Line breaks and stray bits in the last character are accepted, and dropped.
pub(super) fn canonical_base64(text: &str) -> Result<String, String> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        PAD.with_decode_allow_trailing_bits(true),
    );
    let is_break = |c| matches!(c, '\r' | '\n');
    match LENIENT.decode(text.replace(is_break, "")) {
        Ok(bytes) => Ok(STANDARD.encode(bytes)),
        Err(_) => {
            let is_data = |c: char| c.is_ascii_alphanumeric() || "+/\r\n".contains(c);
            let at = text.find(|c| !is_data(c));
            let at = at.unwrap_or(text.len() - text.len() % 4);
            Err(format!("illegal base64 data at input byte {at}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Precision::*;
    use super::*;

    #[test]
    fn times_become_utc_at_their_precision() {
        #[rustfmt::skip]
        let cases = [
            ("2020-01-02T03:04:05.9+01:00", Seconds, Some("2020-01-02T02:04:05Z")),
            ("2020-01-02T03:04:05.100000Z", Microseconds, Some("2020-01-02T03:04:05.100000Z")),
            ("0001-01-01T00:00:00Z", Seconds, None),
        ];
        for (text, precision, want) in cases {
            assert_eq!(canonical_time(text, precision).unwrap().as_deref(), want);
        }
    }

    #[test]
    fn bad_times_name_the_part() {
        #[rustfmt::skip]
        let cases = [
            ("2020-01-01", Microseconds, r#".000000Z07:00": cannot parse "" as "T""#),
            ("2020-01-02T03:04:05Z", Microseconds, r#"cannot parse "Z" as ".000000""#),
            ("2020-01-02T03:04:05.123Z", Microseconds, r#"cannot parse ".123Z" as ".000000""#),
            ("2020-01-02T03:04:05.123456789Z", Microseconds, r#"cannot parse "789Z" as "Z07:00""#),
        ];
        for (text, precision, want) in cases {
            let error = canonical_time(text, precision).unwrap_err();
            assert!(error.ends_with(want), "{error}");
        }
    }

    #[test]
    fn base64_is_rewritten_or_refused() {
        let refused = |at: usize| Err(format!("illegal base64 data at input byte {at}"));
        assert_eq!(canonical_base64("YR=\n=").as_deref(), Ok("YQ=="));
        assert_eq!(canonical_base64("not base64"), refused(3));
        assert_eq!(canonical_base64("YQ"), refused(0));
    }
}
