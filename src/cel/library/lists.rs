//! The list and set libraries.

use std::cmp::Ordering;

use super::operators::add;
use super::{Function, function, price, taking};
use crate::cel::compare::{find, order};
use crate::cel::meter::{Error, Meter, Result, failure};
use crate::cel::value::Val::*;
use crate::cel::value::{self, Val};

const EXTREME: &str = "list<T>.() T for int uint double bool duration timestamp string bytes";
const SETS: &str = "(list<A>, list<A>) bool";

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "isSorted",
        "list<T>.() bool for int uint double bool duration timestamp string bytes",
        price::traversal,
        is_sorted,
    ),
    function("min", EXTREME, price::traversal, |list, meter| {
        extreme(list, meter, "min", Ordering::Less)
    }),
    function("max", EXTREME, price::traversal, |list, meter| {
        extreme(list, meter, "max", Ordering::Greater)
    }),
    function(
        "sum",
        "list<int>.() int",
        price::traversal,
        |list, meter| sum(list, meter, Int(0)),
    ),
    function(
        "sum",
        "list<uint>.() uint",
        price::traversal,
        |list, meter| sum(list, meter, Uint(0)),
    ),
    function(
        "sum",
        "list<double>.() double",
        price::traversal,
        |list, meter| sum(list, meter, Double(0.0)),
    ),
    function(
        "sum",
        "list<duration>.() duration",
        price::traversal,
        |list, meter| sum(list, meter, Duration(0)),
    ),
    function(
        "indexOf",
        "list<A>.(A) int",
        price::traversal,
        taking!(meter, [List(list), item] => position(find(list, 0..list.len(), item, meter)?)),
    ),
    function(
        "lastIndexOf",
        "list<A>.(A) int",
        price::traversal,
        taking!(meter, [List(list), item] => position(find(list, (0..list.len()).rev(), item, meter)?)),
    ),
    function(
        "sets.contains",
        SETS,
        price::pairs,
        taking!(meter, [List(all), List(some)] => Bool(!any_item(some, all, false, meter)?)),
    ),
    function(
        "sets.intersects",
        SETS,
        price::pairs,
        taking!(meter, [List(a), List(b)] => Bool(any_item(a, b, true, meter)?)),
    ),
    function(
        "sets.equivalent",
        SETS,
        price::pairs_twice,
        taking!(meter, [List(a), List(b)] => Bool(!any_item(a, b, false, meter)? && !any_item(b, a, false, meter)?)),
    ),
];

fn position<'a>(found: Option<usize>) -> Val<'a> {
    Int(found.map_or(-1, |index| index as i64))
}

/// Whether some item of `list` is in `other`, or with `present` false, is missing from it.
fn any_item(
    list: &value::List,
    other: &value::List,
    present: bool,
    meter: &mut Meter,
) -> Result<bool> {
    for index in 0..list.len() {
        if find(other, 0..other.len(), &list.at(index, meter)?, meter)?.is_some() == present {
            return Ok(true);
        }
        meter.tick(1)?;
    }
    Ok(false)
}

pub(super) fn items<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Vec<Val<'a>>> {
    match arguments {
        [List(list)] => list.to_vec(meter),
        _ => Err(Error::NoOverload),
    }
}

fn is_sorted<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    let items = items(arguments, meter)?;
    for (earlier, later) in items.iter().zip(items.iter().skip(1)) {
        if order(earlier, later, meter)?.is_gt() {
            return Ok(Bool(false));
        }
    }
    Ok(Bool(true))
}

fn extreme<'a>(
    arguments: &[Val<'a>],
    meter: &mut Meter,
    name: &str,
    better: Ordering,
) -> Result<Val<'a>> {
    let mut items = items(arguments, meter)?.into_iter();
    let first = items
        .next()
        .ok_or_else(|| failure(format!("{name} called on empty list")))?;
    items.try_fold(first, |best, item| {
        Ok(if order(&item, &best, meter)? == better {
            item
        } else {
            best
        })
    })
}

fn sum<'a>(arguments: &[Val<'a>], meter: &mut Meter, zero: Val<'a>) -> Result<Val<'a>> {
    items(arguments, meter)?
        .into_iter()
        .try_fold(zero, |total, item| add(&[total, item], meter))
}
