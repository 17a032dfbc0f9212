//! The quantity and semantic version libraries, which share their comparisons.

use std::cmp::Ordering;
use std::rc::Rc;

use semver::Version;

use super::operators::int;
use super::{Function, function, price, taking};
use crate::cel::meter::{Error, Meter, Result, failure};
use crate::cel::value::Val::{self, Bool, Double, Int, Quantity as Amount, Semver, Str};
use crate::meta::Quantity;

const TEST: &str = "T.(T) bool for quantity semver";
const ARITHMETIC: &str = "quantity.(T) quantity for quantity int";

pub(super) const FUNCTIONS: &[Function] = &[
    function("isLessThan", TEST, price::unit, |pair, meter| {
        Ok(Bool(compare(pair, meter)?.is_lt()))
    }),
    function("isGreaterThan", TEST, price::unit, |pair, meter| {
        Ok(Bool(compare(pair, meter)?.is_gt()))
    }),
    function(
        "compareTo",
        "T.(T) int for quantity semver",
        price::unit,
        |pair, meter| Ok(Int(compare(pair, meter)? as i64)),
    ),
    function(
        "quantity",
        "(string) quantity",
        price::scan,
        taking!([Str(text)] => amount(Quantity::parse(text).map_err(failure)?)),
    ),
    function(
        "isQuantity",
        "(string) bool",
        price::scan,
        taking!([Str(text)] => Bool(Quantity::parse(text).is_ok())),
    ),
    function(
        "sign",
        "(quantity) int",
        price::unit,
        taking!([Amount(q)] => Int(q.sign())),
    ),
    function(
        "isInteger",
        "quantity.() bool",
        price::unit,
        taking!([Amount(q)] => Bool(q.as_integer().is_some())),
    ),
    function(
        "asInteger",
        "quantity.() int",
        price::unit,
        taking!([Amount(q)] => Int(q.as_integer().ok_or_else(|| failure("cannot convert value to integer"))?)),
    ),
    function(
        "asApproximateFloat",
        "quantity.() double",
        price::unit,
        taking!([Amount(q)] => Double(q.as_float())),
    ),
    function(
        "add",
        ARITHMETIC,
        price::unit,
        taking!([Amount(q), other] => amount(**q + term(other)?)),
    ),
    function(
        "sub",
        ARITHMETIC,
        price::unit,
        taking!([Amount(q), other] => amount(**q + -term(other)?)),
    ),
    function(
        "semver",
        "(string) semver; (string, bool) semver",
        price::scan,
        |text, meter| Ok(Semver(Rc::new(version(text, meter)?))),
    ),
    function(
        "isSemver",
        "(string) bool; (string, bool) bool",
        price::scan,
        |text, meter| match version(text, meter) {
            Err(Error::Failed(_)) => Ok(Bool(false)),
            parsed => parsed.map(|_| Bool(true)),
        },
    ),
    function(
        "major",
        "semver.() int",
        price::unit,
        taking!([Semver(v)] => int(v.major.try_into().ok())?),
    ),
    function(
        "minor",
        "semver.() int",
        price::unit,
        taking!([Semver(v)] => int(v.minor.try_into().ok())?),
    ),
    function(
        "patch",
        "semver.() int",
        price::unit,
        taking!([Semver(v)] => int(v.patch.try_into().ok())?),
    ),
];

fn amount<'a>(quantity: Quantity) -> Val<'a> {
    Amount(Rc::new(quantity))
}

fn term(value: &Val) -> Result<Quantity> {
    match value {
        Amount(quantity) => Ok(**quantity),
        Int(number) => Ok((*number).into()),
        _ => Err(Error::NoOverload),
    }
}

fn compare(pair: &[Val], meter: &mut Meter) -> Result<Ordering> {
    match pair {
        [Amount(a), Amount(b)] => Ok(a.cmp(b)),
        [Semver(a), Semver(b)] => meter.tick(a.pre.len()).map(|()| a.cmp_precedence(b)),
        _ => Err(Error::NoOverload),
    }
}

fn version(arguments: &[Val], meter: &mut Meter) -> Result<Version> {
    let text = match arguments {
        [Str(text)] | [Str(text), Bool(false)] => (**text).to_owned(),
        [Str(text), Bool(true)] => normalized(text)?,
        _ => return Err(Error::NoOverload),
    };
    meter.tick(text.len())?;
    Version::parse(&text).map_err(|error| match text.matches('.').count() {
        _ if text.is_empty() => failure("Version string empty"),
        0 | 1 => failure("No Major.Minor.Patch elements found"),
        _ => failure(error.to_string()),
    })
}

/// Without a leading `v` or leading zeros, and with all three numbers.
fn normalized(text: &str) -> Result<String> {
    let parts: Vec<&str> = text
        .strip_prefix('v')
        .unwrap_or(text)
        .splitn(3, '.')
        .collect();
    if parts.len() < 3 && text.contains(['+', '-']) {
        return Err(failure(
            "short version cannot contain PreRelease/Build meta data",
        ));
    }
    let number = |position: usize| {
        let part = parts.get(position).unwrap_or(&"0");
        let rest = part.trim_start_matches('0');
        let lost_its_zero =
            rest.len() < part.len() && !rest.starts_with(|c: char| c.is_ascii_digit());
        format!("{}{rest}", if lost_its_zero { "0" } else { "" })
    };
    Ok([0, 1, 2].map(number).join("."))
}
