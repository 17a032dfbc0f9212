//! The string formats that Kubernetes checks, each as lenient as it is there.

use std::net::Ipv6Addr;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex::Regex;

use super::uri::Uri;
use crate::meta::{KubernetesVersion, names};

pub(crate) type Check = fn(&str) -> bool;

/// Whether a constant pattern, compiled at its first use, matches.
macro_rules! matches_pattern {
    ($pattern:expr, $text:expr) => {{
        static REGEX: LazyLock<Result<Regex, regex::Error>> =
            LazyLock::new(|| Regex::new(&$pattern));
        REGEX.as_ref().is_ok_and(|regex| regex.is_match($text))
    }};
}

pub(crate) const FORMATS: &[(&str, Check)] = &[
    ("bsonobjectid", |text| is_hex(text, 24)),
    ("byte", is_base64),
    ("cidr", is_cidr),
    ("creditcard", is_card_number),
    ("date", is_date),
    ("datetime", is_date_time),
    ("duration", is_duration),
    ("email", is_email),
    ("hexcolor", |text| {
        [3, 6]
            .into_iter()
            .any(|length| is_hex(text.strip_prefix('#').unwrap_or(text), length))
    }),
    ("hostname", is_hostname),
    ("ipv4", |text| {
        text.contains('.') && address_bits(text).is_some()
    }),
    ("ipv6", |text| text.parse::<Ipv6Addr>().is_ok()),
    ("isbn", |text| is_isbn10(text) || is_isbn13(text)),
    ("isbn10", is_isbn10),
    ("isbn13", is_isbn13),
    ("k8slongname", |text| names::dns_subdomain(text).is_empty()),
    ("k8sshortname", |text| names::dns_label(text).is_empty()),
    ("mac", is_mac),
    ("password", |_| true),
    ("rgbcolor", is_rgb),
    ("ssn", |text| {
        matches_pattern!("^[0-9]{3}[- ][0-9]{2}[- ][0-9]{4}$", text)
    }),
    ("uri", |text| Uri::parse_request(text).is_ok()),
    ("uuid", |text| uuid_marks(text).is_some()),
    ("uuid3", |text| matches!(uuid_marks(text), Some((3, _)))),
    ("uuid4", |text| {
        matches!(uuid_marks(text), Some((4, 8..=11)))
    }),
    ("uuid5", |text| {
        matches!(uuid_marks(text), Some((5, 8..=11)))
    }),
];

/// The format of this name, in which dashes do not count.
pub(crate) fn find(name: &str) -> Option<(&'static str, Check)> {
    FORMATS
        .iter()
        .copied()
        .find(|(known, _)| known.bytes().eq(name.bytes().filter(|byte| *byte != b'-')))
}

/// The first version that checks a string format.
pub(crate) fn since(name: &str) -> KubernetesVersion {
    match find(name) {
        Some(("k8slongname" | "k8sshortname", _)) => KubernetesVersion::V1_35,
        _ => KubernetesVersion::V1_34,
    }
}

/// The values of a numeric format, which Kubernetes checks from 1.36 on.
pub(crate) fn range(kind: &str, name: &str) -> Option<RangeInclusive<f64>> {
    Some(match (kind, name) {
        ("integer", "int32") => i32::MIN.into()..=i32::MAX.into(),
        ("integer", "int64") => i64::MIN as f64..=i64::MAX as f64,
        ("number", "float") => f32::MIN.into()..=f32::MAX.into(),
        ("number", "double") => f64::MIN..=f64::MAX,
        _ => return None,
    })
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Digits alone, with no sign.
fn decimal(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn is_base64(text: &str) -> bool {
    let body = text.trim_end_matches('=');
    !body.is_empty()
        && text.len().is_multiple_of(4)
        && text.len() - body.len() <= 2
        && body
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'/')
}

/// The width of an address. Leading zeros are allowed in IPv4.
fn address_bits(text: &str) -> Option<u32> {
    let is_v4 = text.split('.').count() == 4
        && text
            .split('.')
            .all(|part| decimal(part).is_some_and(|byte| byte < 256));
    if is_v4 {
        Some(32)
    } else {
        text.parse::<Ipv6Addr>().ok().map(|_| 128)
    }
}

fn is_cidr(text: &str) -> bool {
    let (address, prefix) = text.split_once('/').unwrap_or_default();
    address_bits(address)
        .zip(decimal(prefix))
        .is_some_and(|(bits, prefix)| prefix <= bits)
}

fn is_mac(text: &str) -> bool {
    [(':', 2), ('-', 2), ('.', 4)]
        .into_iter()
        .any(|(separator, width)| {
            text.split(separator).all(|group| is_hex(group, width))
                && matches!(text.split(separator).count() * width, 12 | 16 | 40)
        })
}

fn is_date(text: &str) -> bool {
    let is_shaped = text.len() == 10
        && text.bytes().enumerate().all(|(at, byte)| {
            if at == 4 || at == 7 {
                byte == b'-'
            } else {
                byte.is_ascii_digit()
            }
        });
    is_shaped && text.parse::<jiff::civil::Date>().is_ok()
}

fn is_date_time(text: &str) -> bool {
    let mut parts = text.split(['T', 't']);
    let is_time = |text| {
        matches_pattern!(
            "^([01][0-9]|2[0-3])(:[0-5][0-9]){2}(.[0-9]+)?([Zz]|[+-][0-9]{2}:[0-9]{2})$",
            text
        )
    };
    parts.next().is_some_and(is_date) && parts.next().is_some_and(is_time)
}

/// Go's durations, or any text that holds a count and a unit, such as "2 weeks".
fn is_duration(text: &str) -> bool {
    let go = matches_pattern!(
        r"^[-+]?(0|(([0-9]+\.?[0-9]*|\.[0-9]+)([nuµμm]?s|m|h))+)$",
        text
    );
    let loose = matches_pattern!(
        r"[0-9][\t\n\f\r ]*(?i:([nuµm]?s|[mhdw]|hr|wk)($|[^a-zµ])|nano|micro|milli|sec|min|hour|day|week)",
        text
    );
    let fits = |digits: &str| digits.is_empty() || digits.parse::<i64>().is_ok();
    (go || loose) && text.split(|c: char| !c.is_ascii_digit()).all(fits)
}

/// One mailbox of RFC 5322, with or without a name, alone or as the only member of a group.
fn is_email(text: &str) -> bool {
    matches_pattern!(
        {
            let atom = r"[[0-9A-Za-z!#$%&'*+/=?^_`{|}~-][^\x00-\x7F]]+";
            let (dotted, quoted) = (format!(r"{atom}(\.{atom})*"), r#""([^"\\\r\n]|\\.)+""#);
            let address = format!(r"({dotted}|{quoted})@ *({dotted}|\[[0-9A-Fa-f:.]+\])");
            let name = format!(r"({atom}|{quoted}|[. \t])");
            let mailbox = format!(r"[ \t]*({address}|{name}*<{address}>)([ \t]|\([^()]*\))*");
            format!(r"^({mailbox}|{name}+:{mailbox};[ \t]*)$")
        },
        text
    )
}

/// A single label may have a dash only in second place, and the last of several has only letters.
fn is_hostname(text: &str) -> bool {
    text.len() <= 255
        && text.split('.').all(|label| label.len() <= 63)
        && matches_pattern!(
            r"^(#-?#*|(#([#-]*#)?\.)+\pL{2,})$".replace('#', r"[0-9\pS\pL]"),
            text
        )
}

fn is_rgb(text: &str) -> bool {
    let list = text
        .strip_prefix("rgb(")
        .and_then(|rest| rest.strip_suffix(')'))
        .unwrap_or_default();
    let is_byte = |part: &str| {
        part.parse::<u8>()
            .is_ok_and(|byte| byte.to_string() == part)
    };
    list.split(',').count() == 3 && list.split(',').map(str::trim_ascii).all(is_byte)
}

/// The version and variant digits of a UUID, each of whose dashes may be left out.
fn uuid_marks(text: &str) -> Option<(u32, u32)> {
    let (mut rest, mut marks) = (text, [0; 5]);
    for (mark, width) in marks.iter_mut().zip([8, 4, 4, 4, 12]) {
        if width != 8 {
            rest = rest.strip_prefix('-').unwrap_or(rest);
        }
        let (group, after) = rest
            .split_at_checked(width)
            .filter(|(group, _)| is_hex(group, width))?;
        (*mark, rest) = (group.chars().next()?.to_digit(16)?, after);
    }
    rest.is_empty().then_some((marks[2], marks[3]))
}

/// The weighted sum of an ISBN's digits, if it has this many.
fn isbn_sum(text: &str, length: u32, weight: fn(u32) -> u32) -> Option<u32> {
    let digits = || {
        text.chars()
            .filter(|c| *c != '-' && !c.is_ascii_whitespace())
    };
    let value = |at, c: char| {
        if (c, at, length) == ('X', 10, 10) {
            Some(10)
        } else {
            c.to_digit(10)
        }
    };
    (digits().count() == length as usize).then_some(())?;
    digits()
        .zip(1..)
        .map(|(c, at)| Some(value(at, c)? * weight(at)))
        .sum()
}

fn is_isbn10(text: &str) -> bool {
    isbn_sum(text, 10, |at| at).is_some_and(|sum| sum.is_multiple_of(11))
}

fn is_isbn13(text: &str) -> bool {
    isbn_sum(text, 13, |at| 3 - at % 2 * 2).is_some_and(|sum| sum.is_multiple_of(10))
}

/// A number of a known issuer with a correct Luhn digit. Anything may stand between the digits.
fn is_card_number(text: &str) -> bool {
    let number: String = text.chars().filter(char::is_ascii_digit).collect();
    let issued = match number.len() {
        13 => number.starts_with('4'),
        14 => matches_pattern!("^3(0[0-5]|[68])", &number),
        15 => matches_pattern!("^(3[47]|2131|1800)", &number),
        16 => matches_pattern!("^(4|5[1-5]|6011|65|35)", &number),
        _ => false,
    };
    let weighted = number
        .bytes()
        .rev()
        .zip([1, 2].into_iter().cycle())
        .map(|(digit, weight)| u32::from(digit - b'0') * weight);
    issued
        && weighted
            .map(|product| product / 10 + product % 10)
            .sum::<u32>()
            .is_multiple_of(10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_accept_and_refuse_what_kubernetes_does() {
        let cases = [
            ("bsonobjectid", "0123456789ABCDEF01234567", "0123"),
            ("byte", "aGk=|YQ==", "|aGk|a-_=|a===|YQ==YQ=="),
            (
                "cidr",
                "192.0.2.1/24|01.2.3.4/08|::/0",
                "192.0.2.0/33|1.2.3.4/+8|1.2.3.4",
            ),
            (
                "creditcard",
                "4111 1111 1111 1111|378282246310005",
                "4111 1111 1111 1112|0000000000000000",
            ),
            (
                "date",
                "2020-02-29|0000-01-01",
                "2021-02-29|2020-2-9|20200101",
            ),
            (
                "date-time",
                "2020-02-29t12:00:00z|2020-02-29T12:00:00.1+05:30",
                "2020-02-29T12:00:00|2020-02-29T24:00:00Z|",
            ),
            (
                "duration",
                "1h30m|-5m|0|.5s|3d|2 weeks|P1D",
                "10|soon|1hrs|1mo|99999999999999999999h",
            ),
            (
                "email",
                "a@b|Ann <a@b.c>|\"a b\"@c|é@é|a@b (c)",
                "a|a@|a..b@c|a b@c|a@b, c@d",
            ),
            ("hexcolor", "#1a2B3c|fff", "#ffff"),
            (
                "hostname",
                "example.com|a-b|é.com|1",
                "ab-c|a.b|1.2.3.4|a_b.com|-a.com",
            ),
            (
                "ipv4",
                "192.0.2.1|01.2.3.4|::ffff:1.2.3.4",
                "192.0.2.256|192.0.2|::1",
            ),
            ("ipv6", "::|::ffff:192.0.2.1", "192.0.2.1|fe80::1%eth0"),
            (
                "isbn",
                "0-306-40615-2|080442957X|978-0-306-40615-7",
                "0-306-40615-3|9780306406158",
            ),
            (
                "mac",
                "00:00:5e:00:53:01|0000.5e00.5301",
                "00:00:5e:00:53|00:00-00:00:00:00",
            ),
            ("rgbcolor", "rgb(0, 128, 255)", "rgb(0,0,256)|rgb(00,0,0)"),
            ("ssn", "000-12-3456", "000123456"),
            (
                "uri",
                "https://a/b c?d|/a|urn:a:b|*|http://[::1]:80/",
                "a/b||http://a b|http://a/%zz|http://a:x|http://a#b",
            ),
            (
                "uuid4",
                "123e4567-e89b-42d3-a456-426614174000|123E4567E89B42D3A456426614174000",
                "123e4567-e89b-42d3-c456-426614174000|123e4567",
            ),
        ];
        for (name, valid, invalid) in cases {
            let (_, check) = find(name).unwrap();
            valid
                .split('|')
                .for_each(|text| assert!(check(text), "{name} {text}"));
            invalid
                .split('|')
                .for_each(|text| assert!(!check(text), "{name} {text}"));
        }
    }
}
