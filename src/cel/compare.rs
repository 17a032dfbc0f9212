//! Equality and order of values, and the lists whose order does not count.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::meter::{Error, Meter, Result, failure};
use super::value::{Key, List, Map, Val};
use crate::codec::schema::{ListType, Schema};

pub(super) fn equal(left: &Val, right: &Val, meter: &mut Meter) -> Result<bool> {
    use Val::*;
    Ok(match (left, right) {
        (Str(a), Str(b)) => {
            meter.read(a.len().min(b.len()))?;
            **a == **b
        }
        (Int(_) | Uint(_) | Double(_), Int(_) | Uint(_) | Double(_)) => {
            order_numbers(left, right) == Some(Ordering::Equal)
        }
        (Bool(_), Bool(_))
        | (Bytes(_), Bytes(_))
        | (Duration(_), Duration(_))
        | (Timestamp(_), Timestamp(_)) => order(left, right, meter)?.is_eq(),
        (List(a), List(b)) => equal_lists(a, b, meter)?,
        (Map(a), Map(b)) => equal_maps(a, b, meter)?,
        (Optional(Some(a)), Optional(Some(b))) => equal(a, b, meter)?,
        (Null, Null) | (Optional(None), Optional(None)) => true,
        (Type(a), Type(b)) => a == b,
        (Url(a), Url(b)) => {
            meter.read(a.len())?;
            a == b
        }
        (Ip(a), Ip(b)) => a == b,
        (Cidr(a), Cidr(b)) => a == b,
        (Quantity(a), Quantity(b)) => a == b,
        (Semver(a), Semver(b)) => {
            meter.read(a.pre.len())?;
            a.cmp_precedence(b).is_eq()
        }
        (Format(a), Format(b)) => a.name == b.name,
        (Unfit(error), _) | (_, Unfit(error)) => return Err((**error).clone()),
        _ => false,
    })
}

pub(super) fn order(left: &Val, right: &Val, meter: &mut Meter) -> Result<Ordering> {
    use Val::*;
    let mut order_bytes = |a: &[u8], b: &[u8]| meter.read(a.len().min(b.len())).map(|()| a.cmp(b));
    match (left, right) {
        (Int(_) | Uint(_) | Double(_), Int(_) | Uint(_) | Double(_)) => {
            order_numbers(left, right).ok_or_else(|| failure("NaN values cannot be ordered"))
        }
        (Str(a), Str(b)) => order_bytes(a.as_bytes(), b.as_bytes()),
        (Bytes(a), Bytes(b)) => order_bytes(a, b),
        (Bool(a), Bool(b)) => Ok(a.cmp(b)),
        (Duration(a), Duration(b)) => Ok(a.cmp(b)),
        (Timestamp(a), Timestamp(b)) => Ok(a.cmp(b)),
        _ => Err(Error::NoOverload),
    }
}

fn order_numbers(left: &Val, right: &Val) -> Option<Ordering> {
    let whole = |value: &Val| match value {
        Val::Int(number) => Some(i128::from(*number)),
        Val::Uint(number) => Some(i128::from(*number)),
        _ => None,
    };
    let float = |value: &Val| match value {
        Val::Double(number) => Some(*number),
        _ => whole(value).map(|number| number as f64),
    };
    match (whole(left), whole(right)) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        _ => float(left)?.partial_cmp(&float(right)?),
    }
}

/// The index of the first of `indices` whose item equals `wanted`.
pub(super) fn find(
    list: &List,
    indices: impl Iterator<Item = usize>,
    wanted: &Val,
    meter: &mut Meter,
) -> Result<Option<usize>> {
    for index in indices {
        meter.charge(1)?;
        if equal(wanted, &list.at(index, meter)?, meter)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

fn equal_maps(left: &Map, right: &Map, meter: &mut Meter) -> Result<bool> {
    if left.len() != right.len() {
        return Ok(false);
    }
    for (key, value) in left.entries() {
        meter.tick(2)?;
        match right.get(&key, meter)? {
            Some(other) if equal(&value, &other, meter)? => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// The left list decides: a set or a map list equals any list with the same items.
fn equal_lists(left: &List, right: &List, meter: &mut Meter) -> Result<bool> {
    if left.len() != right.len() {
        return Ok(false);
    }
    let mut in_order = true;
    for index in 0..left.len() {
        meter.tick(1)?;
        if !equal(&left.at(index, meter)?, &right.at(index, meter)?, meter)? {
            in_order = false;
            break;
        }
    }
    let Some(schema) = unordered(left).filter(|_| !in_order) else {
        return Ok(in_order);
    };
    let items = Keyed::new(left, schema, meter)?;
    for index in 0..right.len() {
        let other = right.at(index, meter)?;
        match items.position(&other, meter)? {
            Some(found) if equal(&items.items[found], &other, meter)? => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}

/// `+`: a set gains the items it lacks, and a map list also replaces those with the same key.
pub(super) fn concatenate<'a>(
    left: &List<'a>,
    right: &List<'a>,
    meter: &mut Meter,
) -> Result<Val<'a>> {
    let added = right.to_vec(meter)?;
    let Some(schema) = unordered(left) else {
        let mut items = left.to_vec(meter)?;
        items.extend(added);
        return Ok(Val::list(items));
    };
    let mut merged = Keyed::new(left, schema, meter)?;
    for item in added {
        match merged.position(&item, meter)? {
            Some(found) => merged.items[found] = item,
            None => merged.push(item, meter)?,
        }
    }
    Ok(Val::List(List::made(merged.items, Some(schema))))
}

fn unordered<'a>(list: &List<'a>) -> Option<&'a Schema> {
    let is_unordered =
        |schema: &&Schema| matches!(schema.list_type, Some(ListType::Set | ListType::Map));
    list.schema.filter(is_unordered)
}

/// The items of a set or a map list, found by what identifies them.
struct Keyed<'a> {
    schema: &'a Schema,
    items: Vec<Val<'a>>,
    /// Items of a set that are no scalars share one key.
    positions: BTreeMap<Vec<Option<Key>>, Vec<usize>>,
}

impl<'a> Keyed<'a> {
    fn new(list: &List<'a>, schema: &'a Schema, meter: &mut Meter) -> Result<Self> {
        let mut keyed = Self {
            schema,
            items: Vec::new(),
            positions: BTreeMap::new(),
        };
        for item in list.to_vec(meter)? {
            keyed.push(item, meter)?;
        }
        Ok(keyed)
    }

    /// What tells an item from the others: itself in a set, its key fields in a map list.
    fn identity<'v>(&self, item: &Val<'v>, meter: &mut Meter) -> Result<Vec<Val<'v>>> {
        match item {
            Val::Map(fields) if self.schema.list_type == Some(ListType::Map) => {
                let names = self.schema.list_map_keys.iter();
                names
                    .map(|name| {
                        Ok(fields
                            .get(&name.as_str().into(), meter)?
                            .unwrap_or(Val::Null))
                    })
                    .collect()
            }
            _ => Ok(vec![item.clone()]),
        }
    }

    fn key(identity: &[Val], meter: &mut Meter) -> Vec<Option<Key>> {
        identity.iter().map(|part| part.key(meter).ok()).collect()
    }

    fn push(&mut self, item: Val<'a>, meter: &mut Meter) -> Result<()> {
        let key = Self::key(&self.identity(&item, meter)?, meter);
        self.positions
            .entry(key)
            .or_default()
            .push(self.items.len());
        self.items.push(item);
        Ok(())
    }

    fn position(&self, item: &Val, meter: &mut Meter) -> Result<Option<usize>> {
        let wanted = self.identity(item, meter)?;
        let candidates = self.positions.get(&Self::key(&wanted, meter));
        let wanted = Val::list(wanted);
        for &position in candidates.into_iter().flatten() {
            meter.charge(1)?;
            let identity = Val::list(self.identity(&self.items[position], meter)?);
            if equal(&identity, &wanted, meter)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }
}
