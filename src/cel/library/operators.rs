//! Arithmetic, comparison, membership and size.

use std::cmp::Ordering;

use super::{Function, function, price, taking, time};
use crate::cel::compare::{concatenate, equal, find, order};
use crate::cel::meter::{Error, Meter, Result, failure};
use crate::cel::value::Val::{self, *};

/// These stop at the first difference, and pay for what they read.
pub(super) const COMPARISONS: [&str; 2] = ["_==_", "_!=_"];

const SCALARS: &str = "(T, T) bool for bool duration timestamp; (int, T) bool for int uint double; \
    (uint, T) bool for int uint double; (double, T) bool for int uint double";
const TEXTS: &str = "(T, T) bool for string bytes";
const NUMBERS: &str = "(T, T) T for int uint double";

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "_==_",
        "(A, A) bool",
        price::equality,
        taking!(meter, [a, b] => Bool(equal(a, b, meter)?)),
    ),
    function(
        "_!=_",
        "(A, A) bool",
        price::comparison,
        taking!(meter, [a, b] => Bool(!equal(a, b, meter)?)),
    ),
    function("_<_", SCALARS, price::unit, |pair, meter| {
        ordered(pair, meter, Ordering::is_lt)
    }),
    function("_<_", TEXTS, price::comparison, |pair, meter| {
        ordered(pair, meter, Ordering::is_lt)
    }),
    function("_<=_", SCALARS, price::unit, |pair, meter| {
        ordered(pair, meter, Ordering::is_le)
    }),
    function("_<=_", TEXTS, price::comparison, |pair, meter| {
        ordered(pair, meter, Ordering::is_le)
    }),
    function("_>_", SCALARS, price::unit, |pair, meter| {
        ordered(pair, meter, Ordering::is_gt)
    }),
    function("_>_", TEXTS, price::comparison, |pair, meter| {
        ordered(pair, meter, Ordering::is_gt)
    }),
    function("_>=_", SCALARS, price::unit, |pair, meter| {
        ordered(pair, meter, Ordering::is_ge)
    }),
    function("_>=_", TEXTS, price::comparison, |pair, meter| {
        ordered(pair, meter, Ordering::is_ge)
    }),
    function(
        "!_",
        "(bool) bool",
        price::unit,
        taking!([Bool(flag)] => Bool(!flag)),
    ),
    function(
        "-_",
        "(T) T for int double",
        price::unit,
        taking!([Int(n)] => int(n.checked_neg())?, [Double(n)] => Double(-n)),
    ),
    function(
        "_+_",
        "(T, T) T for int uint double duration; (timestamp, duration) timestamp; (duration, timestamp) timestamp",
        price::unit,
        add,
    ),
    function(
        "_+_",
        "(T, T) T for string bytes",
        price::text_sum,
        add_texts,
    ),
    function(
        "_+_",
        "(list<A>, list<A>) list<A>",
        price::list_sum,
        taking!(meter, [List(a), List(b)] => concatenate(a, b, meter)?),
    ),
    function(
        "_-_",
        "(T, T) T for int uint double duration; (timestamp, duration) timestamp; (timestamp, timestamp) duration",
        price::unit,
        subtract,
    ),
    function("_*_", NUMBERS, price::unit, multiply),
    function("_/_", NUMBERS, price::unit, divide),
    function("_%_", "(T, T) T for int uint", price::unit, remainder),
    function(
        "@in",
        "(A, list<A>) bool",
        price::membership,
        taking!(meter, [item, List(list)] => Bool(find(list, 0..list.len(), item, meter)?.is_some())),
    ),
    function("@in", "(A, map<A, B>) bool", price::unit, contains_key),
    function(
        "size",
        "(T) int for string bytes list<A> map<A,B>; T.() int for string bytes list<A> map<A,B>",
        price::unit,
        size,
    ),
];

fn ordered<'a>(
    pair: &[Val<'a>],
    meter: &mut Meter,
    holds: fn(Ordering) -> bool,
) -> Result<Val<'a>> {
    match pair {
        [left, right] => Ok(Bool(holds(order(left, right, meter)?))),
        _ => Err(Error::NoOverload),
    }
}

fn signed(number: Option<i64>) -> Result<i64> {
    number.ok_or_else(|| failure("integer overflow"))
}

pub(super) fn int<'a>(number: Option<i64>) -> Result<Val<'a>> {
    signed(number).map(Int)
}

pub(super) fn uint<'a>(number: Option<u64>) -> Result<Val<'a>> {
    number
        .map(Uint)
        .ok_or_else(|| failure("unsigned integer overflow"))
}

pub(super) fn add<'a>(pair: &[Val<'a>], _: &mut Meter) -> Result<Val<'a>> {
    match pair {
        [Int(a), Int(b)] => int(a.checked_add(*b)),
        [Uint(a), Uint(b)] => uint(a.checked_add(*b)),
        [Double(a), Double(b)] => Ok(Double(a + b)),
        [Duration(a), Duration(b)] => signed(a.checked_add(*b)).map(Duration),
        [Timestamp(at), Duration(span)] | [Duration(span), Timestamp(at)] => {
            time::shift(*at, *span)
        }
        _ => Err(Error::NoOverload),
    }
}

fn add_texts<'a>(pair: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    match pair {
        [Str(a), Str(b)] => Val::text([&**a, &**b].concat(), meter),
        [Bytes(a), Bytes(b)] => {
            meter.tick(a.len() + b.len())?;
            Ok(Bytes([&**a, &**b].concat().into()))
        }
        _ => Err(Error::NoOverload),
    }
}

fn subtract<'a>(pair: &[Val<'a>], _: &mut Meter) -> Result<Val<'a>> {
    match pair {
        [Int(a), Int(b)] => int(a.checked_sub(*b)),
        [Uint(a), Uint(b)] => uint(a.checked_sub(*b)),
        [Double(a), Double(b)] => Ok(Double(a - b)),
        [Duration(a), Duration(b)] => signed(a.checked_sub(*b)).map(Duration),
        [Timestamp(at), Duration(span)] => time::shift(*at, signed(span.checked_neg())?),
        [Timestamp(a), Timestamp(b)] => signed((*a - *b).num_nanoseconds()).map(Duration),
        _ => Err(Error::NoOverload),
    }
}

fn multiply<'a>(pair: &[Val<'a>], _: &mut Meter) -> Result<Val<'a>> {
    match pair {
        [Int(a), Int(b)] => int(a.checked_mul(*b)),
        [Uint(a), Uint(b)] => uint(a.checked_mul(*b)),
        [Double(a), Double(b)] => Ok(Double(a * b)),
        _ => Err(Error::NoOverload),
    }
}

fn divide<'a>(pair: &[Val<'a>], _: &mut Meter) -> Result<Val<'a>> {
    match pair {
        [Int(_), Int(0)] | [Uint(_), Uint(0)] => Err(failure("division by zero")),
        [Int(a), Int(b)] => int(a.checked_div(*b)),
        [Uint(a), Uint(b)] => uint(a.checked_div(*b)),
        [Double(a), Double(b)] => Ok(Double(a / b)),
        _ => Err(Error::NoOverload),
    }
}

fn remainder<'a>(pair: &[Val<'a>], _: &mut Meter) -> Result<Val<'a>> {
    match pair {
        [Int(_), Int(0)] | [Uint(_), Uint(0)] => Err(failure("modulus by zero")),
        [Int(a), Int(b)] => int(a.checked_rem(*b)),
        [Uint(a), Uint(b)] => uint(a.checked_rem(*b)),
        _ => Err(Error::NoOverload),
    }
}

fn contains_key<'a>(pair: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    match pair {
        [key, Map(map)] => Ok(Bool(map.get(key, meter)?.is_some())),
        _ => Err(Error::NoOverload),
    }
}

fn size<'a>(arguments: &[Val<'a>], _: &mut Meter) -> Result<Val<'a>> {
    let size = match arguments {
        [Str(text)] => text.chars().count(),
        [Bytes(bytes)] => bytes.len(),
        [List(list)] => list.len(),
        [Map(map)] => map.len(),
        _ => return Err(Error::NoOverload),
    };
    Ok(Int(size as i64))
}
