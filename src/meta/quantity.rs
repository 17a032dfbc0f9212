//! Amounts such as `500m` and `1.5Gi`: parsing, order, sums and canonical text.

use std::cmp::Ordering;
use std::fmt;

const MALFORMED: &str =
    "quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'";
const BAD_SUFFIX: &str = "unable to parse quantity's suffix";
/// From 10⁻⁹ in steps of a thousand.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// Digits beyond these are rounded up, which leaves room in an `i128` for sums.
const PRECISION: usize = 36;
const NANO: i64 = -9;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Notation {
    Decimal,
    Binary,
    Exponent,
}

/// `digits × 10^exponent`, where `digits` ends in no zero. `Display` gives the canonical text.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quantity {
    digits: i128,
    exponent: i64,
    notation: Notation,
    /// Kubernetes calls `1000m`, `1.5Gi` and `1Ei` no integers: it goes by how they are written.
    written_whole: bool,
}

impl Quantity {
    /// The error is Kubernetes' message.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let is_digit = |c: char| c.is_ascii_digit();
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (whole, rest) = split_while(unsigned, is_digit);
        let (fraction, suffix) = match rest.strip_prefix('.') {
            Some(rest) => split_while(rest, is_digit),
            None => ("", rest),
        };
        let (_, power) = split_while(suffix, |c| "eEinumkKMGTP".contains(c));
        let power = power.strip_prefix(['+', '-']).unwrap_or(power);
        if text.is_empty() || !power.chars().all(is_digit) {
            return Err(MALFORMED);
        }
        let (notation, tens, kibis) = parse_suffix(suffix).ok_or(BAD_SUFFIX)?;

        let written = format!("{whole}{fraction}");
        let written = written.trim_start_matches('0');
        let precision = PRECISION - 3 * kibis as usize;
        let (kept, dropped) = written.split_at(written.len().min(precision));
        let round_up = dropped.bytes().any(|digit| digit != b'0');
        let digits = kept.parse::<i128>().unwrap_or(0) + i128::from(round_up);
        let exponent = tens - fraction.len() as i64 + dropped.len() as i64;
        let mut size = Self::new(digits << (10 * kibis), exponent, notation).round_up_to(NANO);
        if notation == Notation::Binary && size > Self::from(i64::MAX) {
            size = Self::new(i64::MAX.into(), 0, notation);
        }
        let room = if kibis == 0 { 18 } else { 14 };
        size.written_whole = exponent >= 0 && written.len() + 3 * kibis as usize <= room;
        Ok(if text.starts_with('-') { -size } else { size })
    }

    fn new(mut digits: i128, mut exponent: i64, notation: Notation) -> Self {
        while digits != 0 && digits % 10 == 0 {
            digits /= 10;
            exponent += 1;
        }
        Self {
            digits,
            exponent: if digits == 0 { 0 } else { exponent },
            notation,
            written_whole: true,
        }
    }

    /// Rounds away from zero to a multiple of `10^exponent`: -3 keeps thousandths.
    pub(crate) fn round_up_to(self, exponent: i64) -> Self {
        if self.exponent >= exponent {
            return self;
        }
        let cut = power_of_ten(exponent - self.exponent).map_or(0, |unit| self.digits / unit);
        Self {
            written_whole: self.written_whole,
            ..Self::new(cut + self.digits.signum(), exponent, self.notation)
        }
    }

    pub(crate) fn sign(&self) -> i64 {
        self.digits.signum() as i64
    }

    /// The value, if it was written as a whole number and fits.
    pub(crate) fn as_integer(&self) -> Option<i64> {
        let whole = self.in_units_of(0).filter(|_| self.written_whole)?;
        whole.try_into().ok()
    }

    pub(crate) fn as_float(&self) -> f64 {
        self.digits as f64 * 10f64.powf(self.exponent as f64)
    }

    fn in_units_of(&self, exponent: i64) -> Option<i128> {
        self.digits
            .checked_mul(power_of_ten(self.exponent - exponent)?)
    }

    /// The place of the first digit.
    fn magnitude(&self) -> i64 {
        let places = self.digits.unsigned_abs().checked_ilog10().unwrap_or(0);
        self.exponent + i64::from(places)
    }
}

fn split_while(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()))
}

/// The notation, and the powers of 10 and of 1024.
fn parse_suffix(suffix: &str) -> Option<(Notation, i64, u32)> {
    if let Some(step) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Notation::Decimal, NANO + 3 * step as i64, 0));
    }
    if let Some(step) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Some((Notation::Binary, 0, step as u32));
    }
    let power: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((Notation::Exponent, power.into(), 0))
}

fn power_of_ten(power: i64) -> Option<i128> {
    10i128.checked_pow(power.try_into().ok()?)
}

impl From<i64> for Quantity {
    fn from(number: i64) -> Self {
        Self::new(number.into(), 0, Notation::Decimal)
    }
}

impl std::ops::Neg for Quantity {
    type Output = Self;

    fn neg(self) -> Self {
        Self {
            digits: -self.digits,
            ..self
        }
    }
}

impl std::ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        if self.digits == 0 || other.digits == 0 {
            return if self.digits == 0 { other } else { self };
        }
        let finest = self.magnitude().max(other.magnitude()) - PRECISION as i64;
        let unit = finest.max(self.exponent.min(other.exponent));
        let units = |term: Self| term.round_up_to(unit).in_units_of(unit).unwrap_or(0);
        Self {
            written_whole: self.written_whole && other.written_whole,
            ..Self::new(units(self) + units(other), unit, self.notation)
        }
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        let unit = self.exponent.min(other.exponent);
        match (self.in_units_of(unit), other.in_units_of(unit)) {
            _ if self.sign() != other.sign() => self.sign().cmp(&other.sign()),
            (Some(left), Some(right)) => left.cmp(&right),
            // The side that does not fit is the further from zero.
            (None, _) => self.sign().cmp(&0),
            (_, None) => 0.cmp(&other.sign()),
        }
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        (self.digits, self.exponent) == (other.digits, other.exponent)
    }
}

impl Eq for Quantity {}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.notation == Notation::Binary
            && let Some(whole) = self.in_units_of(0).filter(|whole| whole.abs() >= 1024)
        {
            let step = (whole.trailing_zeros() as usize / 10).min(BINARY_SUFFIXES.len() - 1);
            return write!(f, "{}{}", whole >> (10 * step), BINARY_SUFFIXES[step]);
        }
        let zeros = self.exponent.rem_euclid(3);
        let power = self.exponent - zeros;
        write!(f, "{}{}", self.digits, "0".repeat(zeros as usize))?;
        match DECIMAL_SUFFIXES.get(((power - NANO) / 3) as usize) {
            Some(suffix) if self.notation != Notation::Exponent || power == 0 => {
                f.write_str(suffix)
            }
            _ => write!(f, "e{power}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        Quantity::parse(text).unwrap()
    }

    #[test]
    fn text_becomes_canonical() {
        let cases = [
            ("0.5", "500m"),
            ("1000m", "1"),
            ("-0Gi", "0"),
            ("1.5Gi", "1536Mi"),
            ("1024Mi", "1Gi"),
            ("0.5Ki", "512"),
            ("1.1Ki", "1126400m"),
            ("12000", "12k"),
            ("12e4", "120e3"),
            ("1E0", "1"),
            ("1e-20", "1e-9"),
            ("-0.1n", "-1n"),
            ("9Ei", "9223372036854775807"),
            ("1e2147483647", "10e2147483646"),
        ];
        for (text, want) in cases {
            assert_eq!(quantity(text).to_string(), want, "{text}");
        }
    }

    #[test]
    fn bad_text_is_refused() {
        let cases = [
            ("", MALFORMED),
            ("1GB", MALFORMED),
            ("1.2.3", MALFORMED),
            ("1 é", MALFORMED),
            ("1K", BAD_SUFFIX),
            ("1e", BAD_SUFFIX),
        ];
        for (text, want) in cases {
            assert_eq!(Quantity::parse(text), Err(want), "{text}");
        }
    }

    #[test]
    fn order_and_sums_cross_suffixes() {
        let rising = ["-1e99", "-1", "0", "1n", "1G", "1Gi", "1e99"].map(quantity);
        assert!(rising.is_sorted_by(|a, b| a < b));
        assert_eq!(quantity("1500m") + quantity("0.5"), quantity("2"));
        assert_eq!((quantity("1Gi") + -quantity("512Mi")).to_string(), "512Mi");
        assert!(quantity("1e99") + quantity("1n") > quantity("1e99"));
    }
}
