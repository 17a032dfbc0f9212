//! The list functions that Kubernetes offers from 1.35 on. Each is charged what it costs there.

use super::lists::items;
use super::{Function, function, price, taking};
use crate::cel::compare::{equal, order};
use crate::cel::meter::{Error, Meter, Result, failure};
use crate::cel::value::Val::{self, Int, List};

pub(super) const FUNCTIONS: &[Function] = &[
    function("slice", "list<A>.(int, int) list<A>", price::slice, slice),
    function(
        "flatten",
        "list<list<A>>.() list<A>; list<dyn>.(int) list<dyn>",
        price::flatten,
        flatten,
    ),
    function(
        "sort",
        "list<T>.() list<T> for int uint double bool duration timestamp string bytes",
        price::sort,
        |list, meter| {
            let keyed = items(list, meter)?
                .into_iter()
                .map(|item| (item.clone(), item));
            sorted_by_key(keyed.collect(), meter)
        },
    ),
    function("distinct", "list<A>.() list<A>", price::distinct, distinct),
    function(
        "reverse",
        "list<A>.() list<A>",
        price::copy,
        |list, meter| Ok(Val::list(items(list, meter)?.into_iter().rev().collect())),
    ),
    function(
        "lists.range",
        "(int) list<int>",
        price::range,
        taking!(meter, [Int(size)] => range(*size, meter)?),
    ),
];

fn slice<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    let [List(list), Int(start), Int(end)] = arguments else {
        return Err(Error::NoOverload);
    };
    let fault = if *start < 0 || *end < 0 {
        "negative indexes not supported".to_owned()
    } else if start > end {
        "start index must be less than or equal to end index".to_owned()
    } else if *end as u64 > list.len() as u64 {
        format!("list is length {}", list.len())
    } else {
        meter.charge(end.abs_diff(*start))?;
        let items = (*start..*end).map(|index| list.at(index as usize, meter));
        return Ok(Val::list(items.collect::<Result<_>>()?));
    };
    Err(failure(format!("cannot slice({start}, {end}), {fault}")))
}

fn flatten<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    let levels = match arguments {
        [List(_)] => 1,
        [List(_), Int(levels @ 0..)] => *levels,
        [List(_), Int(_)] => return Err(failure("level must be non-negative")),
        _ => return Err(Error::NoOverload),
    };
    let mut flat = Vec::new();
    spread(&arguments[0], levels, &mut flat, meter)?;
    Ok(Val::list(flat))
}

/// Adds a list's items, and in their place those of the lists up to so many `levels` below it.
fn spread<'a>(
    value: &Val<'a>,
    levels: i64,
    flat: &mut Vec<Val<'a>>,
    meter: &mut Meter,
) -> Result<()> {
    match value {
        List(list) if levels >= 0 => {
            for item in list.to_vec(meter)? {
                spread(&item, levels - 1, flat, meter)?;
            }
        }
        other => flat.push(other.clone()),
    }
    Ok(())
}

fn distinct<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    let items = items(arguments, meter)?;
    charge_pairs(items.len(), meter)?;
    let mut kept = Vec::new();
    'items: for item in items {
        for earlier in &kept {
            if equal(earlier, &item, meter)? {
                continue 'items;
            }
        }
        kept.push(item);
    }
    Ok(Val::list(kept))
}

fn range<'a>(size: i64, meter: &mut Meter) -> Result<Val<'a>> {
    let count = u64::try_from(size).map_err(|_| {
        failure(format!(
            "lists.range: size must be non-negative, got {size}"
        ))
    })?;
    meter.charge(count)?;
    Ok(Val::list((0..size).map(Int).collect()))
}

/// The second of each pair, in the order of the first. Equal keys keep their order.
pub(in crate::cel) fn sorted_by_key<'a>(
    keyed: Vec<(Val<'a>, Val<'a>)>,
    meter: &mut Meter,
) -> Result<Val<'a>> {
    charge_pairs(keyed.len(), meter)?;
    let mut types = keyed.iter().map(|(key, _)| key.type_name());
    let first = types.next();
    if types.any(|other| Some(other) != first) {
        return Err(failure("list elements must have the same type"));
    }
    // By insertion, because a comparison can fail, which `sort_by` does not allow for.
    let mut sorted: Vec<(Val, Val)> = Vec::with_capacity(keyed.len());
    for entry in keyed {
        let mut fault = None;
        let place = sorted.partition_point(|(key, _)| {
            let ordering = order(key, &entry.0, meter).map_err(|error| fault = Some(error));
            ordering.is_ok_and(|ordering| ordering.is_le())
        });
        match fault {
            Some(Error::NoOverload) => return Err(failure("list elements must be comparable")),
            Some(error) => return Err(error),
            None => sorted.insert(place, entry),
        }
    }
    Ok(Val::list(
        sorted.into_iter().map(|(_, item)| item).collect(),
    ))
}

fn charge_pairs(length: usize, meter: &mut Meter) -> Result<()> {
    meter.charge((length as u64).saturating_pow(2).saturating_mul(2))
}
