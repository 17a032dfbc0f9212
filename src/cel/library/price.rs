//! What Kubernetes expects a call to cost at worst, and how large its result can be.

use crate::cel::tree::LIST_COST;
use crate::cel::types::{Class, FORMAT, URL};

pub(in crate::cel) struct Operand {
    pub class: Class,
    pub size: u64,
    pub least: u64,
    /// In a list of strings, the size of one.
    pub item_size: u64,
    pub constant: Option<i64>,
}

type Quote = (u64, Option<u64>);
pub(super) type Price = fn(&[Operand]) -> Quote;

const ADDRESS_BYTES: u64 = 16;

fn size(operands: &[Operand], position: usize) -> u64 {
    operands.get(position).map_or(0, |operand| operand.size)
}

/// Ten characters cost one unit.
fn scanning(characters: u64) -> u64 {
    characters.div_ceil(10)
}

pub(super) fn unit(_: &[Operand]) -> Quote {
    (1, None)
}

pub(super) fn identity(operands: &[Operand]) -> Quote {
    (1, Some(size(operands, 0)))
}

pub(super) fn comparison(operands: &[Operand]) -> Quote {
    (scanning(size(operands, 0).min(size(operands, 1))), None)
}

pub(super) fn equality(operands: &[Operand]) -> Quote {
    let classes = operands
        .first()
        .zip(operands.last())
        .map(|(left, right)| (left.class, right.class));
    match classes {
        Some((Class::Opaque(FORMAT), Class::Opaque(_))) => (scanning(64), None),
        Some((Class::Opaque(URL), Class::Opaque(_))) => (scanning(size(operands, 1)), None),
        Some((Class::Opaque(_), Class::Opaque(_))) => (1, None),
        _ => comparison(operands),
    }
}

pub(super) fn text_sum(operands: &[Operand]) -> Quote {
    let total = size(operands, 0).saturating_add(size(operands, 1));
    (scanning(total), Some(total))
}

pub(super) fn list_sum(operands: &[Operand]) -> Quote {
    (1, text_sum(operands).1)
}

pub(super) fn membership(operands: &[Operand]) -> Quote {
    (size(operands, 1), None)
}

pub(super) fn scan(operands: &[Operand]) -> Quote {
    (scanning(size(operands, 0)), None)
}

pub(super) fn scan_twice(operands: &[Operand]) -> Quote {
    (scanning(size(operands, 0).saturating_mul(2)), None)
}

pub(super) fn scan_argument(operands: &[Operand]) -> Quote {
    (scanning(size(operands, 1)), None)
}

pub(super) fn rewrite(operands: &[Operand]) -> Quote {
    (scan(operands).0, Some(size(operands, 0)))
}

pub(super) fn encode(operands: &[Operand]) -> Quote {
    (scan(operands).0, Some(size(operands, 0).saturating_mul(4)))
}

pub(super) fn quote(operands: &[Operand]) -> Quote {
    (
        scan(operands).0,
        Some(size(operands, 0).saturating_add(1).saturating_mul(2)),
    )
}

pub(super) fn search(operands: &[Operand]) -> Quote {
    (
        scan(operands).0.saturating_mul(scan_argument(operands).0),
        None,
    )
}

/// Four characters of a pattern count as one state.
pub(super) fn regex(operands: &[Operand]) -> Quote {
    let text = size(operands, 0);
    (
        scanning(text.saturating_add(1)).saturating_mul(size(operands, 1).div_ceil(4)),
        Some(text),
    )
}

pub(super) fn regex_test(operands: &[Operand]) -> Quote {
    (regex(operands).0, None)
}

pub(super) fn named_format(operands: &[Operand]) -> Quote {
    (scan_argument(operands).0.saturating_mul(32), None)
}

pub(super) fn replace(operands: &[Operand]) -> Quote {
    let (text, replacement) = (size(operands, 0), size(operands, 2));
    let result = match operands.get(1).map_or(0, |old| old.least) {
        0 => text
            .saturating_add(1)
            .saturating_mul(replacement)
            .saturating_add(text),
        old if replacement <= old => text,
        old => text.div_ceil(old).saturating_mul(replacement),
    };
    (scan_twice(operands).0, Some(result))
}

pub(super) fn split(operands: &[Operand]) -> Quote {
    let limit = operands.get(2).and_then(|limit| limit.constant);
    (
        scan_twice(operands).0,
        Some(limit.map_or(size(operands, 0), |limit| limit as u64)),
    )
}

pub(super) fn join(operands: &[Operand]) -> Quote {
    let (count, each) = operands
        .first()
        .map_or((0, 0), |list| (list.size, list.item_size));
    let separators = size(operands, 1).saturating_mul(count.saturating_sub(1));
    let total = count.saturating_mul(each).saturating_add(separators);
    (scanning(total), Some(total))
}

pub(super) fn traversal(operands: &[Operand]) -> Quote {
    match operands.first() {
        Some(list) if list.class == Class::TextList => {
            (list.size.saturating_mul(1 + scanning(list.item_size)), None)
        }
        Some(list) if list.class == Class::List => (list.size, None),
        _ => scan(operands),
    }
}

pub(super) fn pairs(operands: &[Operand]) -> Quote {
    (
        size(operands, 0)
            .saturating_mul(size(operands, 1))
            .saturating_add(1),
        None,
    )
}

pub(super) fn pairs_twice(operands: &[Operand]) -> Quote {
    (pairs(operands).0.saturating_mul(2) - 1, None)
}

pub(super) fn contains_address(operands: &[Operand]) -> Quote {
    let is_text = operands
        .last()
        .is_some_and(|address| !matches!(address.class, Class::Opaque(_)));
    let parsing = if is_text {
        scan_argument(operands).0
    } else {
        0
    };
    (scanning(2 * ADDRESS_BYTES) + parsing, None)
}

pub(super) fn contains_network(operands: &[Operand]) -> Quote {
    (
        contains_address(operands).0 + scanning(ADDRESS_BYTES) + 1,
        None,
    )
}

/// A call that does so much `work` and makes a list of at most so many items.
fn new_list(work: u64, items: u64) -> Quote {
    (work.saturating_add(1 + LIST_COST), Some(items))
}

/// An integer argument, where it is a literal.
fn constant(operands: &[Operand], position: usize) -> Option<u64> {
    Some(operands.get(position)?.constant?.max(0) as u64)
}

pub(super) fn copy(operands: &[Operand]) -> Quote {
    new_list(size(operands, 0), size(operands, 0))
}

pub(super) fn slice(operands: &[Operand]) -> Quote {
    let end = constant(operands, 2).unwrap_or(size(operands, 0));
    let length = end.saturating_sub(constant(operands, 1).unwrap_or(0));
    new_list(length, length)
}

pub(super) fn range(operands: &[Operand]) -> Quote {
    let length = constant(operands, 0).unwrap_or(u64::MAX);
    new_list(length, length)
}

pub(super) fn flatten(operands: &[Operand]) -> Quote {
    let levels = match operands {
        [_] => 1,
        _ => constant(operands, 1).unwrap_or(u64::MAX),
    };
    new_list(size(operands, 0).saturating_mul(levels), size(operands, 0))
}

pub(super) fn distinct(operands: &[Operand]) -> Quote {
    sorting(size(operands, 0), false)
}

pub(super) fn sort(operands: &[Operand]) -> Quote {
    let of_text = operands
        .first()
        .is_some_and(|list| list.class == Class::TextList);
    sorting(size(operands, 0), of_text)
}

/// Kubernetes counts every pair of items, and takes that count for the size of the result too.
pub(in crate::cel) fn sorting(length: u64, of_text: bool) -> Quote {
    let pairs = length.saturating_mul(length);
    let reading = if of_text { scanning(pairs) } else { 0 };
    new_list(pairs.saturating_mul(2).saturating_add(reading), pairs)
}
