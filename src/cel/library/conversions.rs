//! From one type to another: `int`, `string`, `type` and their kin.

use super::operators::{int, uint};
use super::{Function, display, function, price, taking};
use crate::cel::meter::{Error, Meter, Result, failure};
use crate::cel::value::Val::{self, *};

/// 2⁶³, which a double holds exactly.
const INT_LIMIT: f64 = 9_223_372_036_854_775_808.0;

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "dyn",
        "(A) dyn",
        price::identity,
        taking!([value] => value.clone()),
    ),
    function(
        "type",
        "(A) type<A>",
        price::unit,
        taking!([value] => Type(value.type_name())),
    ),
    function("bool", "(T) bool for bool string", price::unit, to_bool),
    function(
        "int",
        "(T) int for int uint double string duration timestamp",
        price::unit,
        to_int,
    ),
    function(
        "uint",
        "(T) uint for int uint double string",
        price::unit,
        to_uint,
    ),
    function(
        "double",
        "(T) double for int uint double string",
        price::unit,
        to_double,
    ),
    function(
        "string",
        "(T) string for string bool int uint double duration timestamp ip cidr",
        price::unit,
        to_string,
    ),
    function("string", "(bytes) string", price::rewrite, to_string),
    function(
        "bytes",
        "(bytes) bytes",
        price::unit,
        taking!([bytes @ Bytes(_)] => bytes.clone()),
    ),
    function("bytes", "(string) bytes", price::encode, to_bytes),
];

pub(super) fn unreadable(as_type: &str) -> Error {
    failure(format!(
        "type conversion error from 'string' to '{as_type}'"
    ))
}

fn to_bool<'a>(arguments: &[Val<'a>], _: &mut Meter) -> Result<Val<'a>> {
    match arguments {
        [Bool(flag)] => Ok(Bool(*flag)),
        [Str(text)] => match &**text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(Bool(true)),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(Bool(false)),
            _ => Err(unreadable("bool")),
        },
        _ => Err(Error::NoOverload),
    }
}

fn to_int<'a>(arguments: &[Val<'a>], _: &mut Meter) -> Result<Val<'a>> {
    match arguments {
        [Int(number) | Duration(number)] => Ok(Int(*number)),
        [Uint(number)] => int((*number).try_into().ok()),
        [Double(number)] => int((number.abs() < INT_LIMIT).then_some(*number as i64)),
        [Str(text)] => text.parse().map(Int).map_err(|_| unreadable("int")),
        [Timestamp(at)] => Ok(Int(at.timestamp())),
        _ => Err(Error::NoOverload),
    }
}

fn to_uint<'a>(arguments: &[Val<'a>], _: &mut Meter) -> Result<Val<'a>> {
    match arguments {
        [Uint(number)] => Ok(Uint(*number)),
        [Int(number)] => uint((*number).try_into().ok()),
        [Double(number)] => uint(
            (0.0..2.0 * INT_LIMIT)
                .contains(number)
                .then_some(*number as u64),
        ),
        [Str(text)] => {
            let number = text.parse().ok().filter(|_| !text.starts_with('+'));
            number.map(Uint).ok_or_else(|| unreadable("uint"))
        }
        _ => Err(Error::NoOverload),
    }
}

fn to_double<'a>(arguments: &[Val<'a>], _: &mut Meter) -> Result<Val<'a>> {
    match arguments {
        [Double(number)] => Ok(Double(*number)),
        [Int(number)] => Ok(Double(*number as f64)),
        [Uint(number)] => Ok(Double(*number as f64)),
        [Str(text)] => {
            let in_range =
                |number: &f64| number.is_finite() || !text.contains(|c: char| c.is_ascii_digit());
            text.parse()
                .ok()
                .filter(in_range)
                .map(Double)
                .ok_or_else(|| unreadable("double"))
        }
        _ => Err(Error::NoOverload),
    }
}

fn to_string<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    match arguments {
        [text @ Str(_)] => Ok(text.clone()),
        [Ip(address)] => Val::text(address.to_string(), meter),
        [Cidr(network)] => Val::text(network.to_string(), meter),
        [
            value
            @ (Bool(_) | Int(_) | Uint(_) | Double(_) | Bytes(_) | Duration(_) | Timestamp(_)),
        ] => Val::text(display(value, meter)?, meter),
        _ => Err(Error::NoOverload),
    }
}

fn to_bytes<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    match arguments {
        [Str(text)] => meter
            .tick(text.len())
            .map(|()| Bytes(text.as_bytes().into())),
        _ => Err(Error::NoOverload),
    }
}
