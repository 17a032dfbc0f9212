//! Values that may be absent. `or`, `orValue` and `optMap` are lazy, so the evaluator has them.

use super::lists::items;
use super::{Function, function, price, taking};
use crate::cel::meter::{Error, Meter, Result, failure};
use crate::cel::value::Val::{self, *};

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "optional.none",
        "() optional<A>",
        price::unit,
        taking!([] => Optional(None)),
    ),
    function(
        "optional.of",
        "(A) optional<A>",
        price::unit,
        taking!([value] => Val::optional(Some(value.clone()))),
    ),
    function(
        "optional.ofNonZeroValue",
        "(A) optional<A>",
        price::unit,
        taking!([value] => Val::optional((!is_zero(value)).then(|| value.clone()))),
    ),
    function(
        "hasValue",
        "optional<A>.() bool",
        price::unit,
        taking!([Optional(value)] => Bool(value.is_some())),
    ),
    function(
        "value",
        "optional<A>.() A",
        price::unit,
        taking!([Optional(value)] => value.as_deref().cloned().ok_or_else(|| failure("optional.none() dereference"))?),
    ),
    function(
        "first",
        "list<A>.() optional<A>",
        price::unit,
        |list, meter| end(list, meter, |_| 0),
    ),
    function(
        "last",
        "list<A>.() optional<A>",
        price::unit,
        |list, meter| end(list, meter, |length| length - 1),
    ),
    function(
        "optional.unwrap",
        "(list<optional<A>>) list<A>",
        price::unit,
        present_values,
    ),
    function(
        "unwrapOpt",
        "list<optional<A>>.() list<A>",
        price::unit,
        present_values,
    ),
];

fn is_zero(value: &Val) -> bool {
    match value {
        Null | Bool(false) | Int(0) | Uint(0) | Double(0.0) | Duration(0) => true,
        Str(text) => text.is_empty(),
        Bytes(bytes) => bytes.is_empty(),
        List(list) => list.len() == 0,
        Map(map) => map.len() == 0,
        _ => false,
    }
}

fn end<'a>(arguments: &[Val<'a>], meter: &mut Meter, index: fn(usize) -> usize) -> Result<Val<'a>> {
    match arguments {
        [List(list)] if list.len() == 0 => Ok(Optional(None)),
        [List(list)] => Ok(Val::optional(Some(list.at(index(list.len()), meter)?))),
        _ => Err(Error::NoOverload),
    }
}

fn present_values<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    let values = items(arguments, meter)?
        .into_iter()
        .filter_map(|item| match item {
            Optional(value) => value.as_deref().cloned().map(Ok),
            _ => Some(Err(Error::NoOverload)),
        });
    values.collect::<Result<_>>().map(Val::list)
}
