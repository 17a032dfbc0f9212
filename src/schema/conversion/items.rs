//! Finding the items of a list again after a client has added, removed, moved or edited some.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt::Write;

use serde_json::Value;

use super::digest::Digest;
use crate::schema::{ListType, Schema};

const HEX_DIGITS: usize = 8;

/// What an item is known by: a digest of its keys if the list has keys, or else one of each field.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Mark(Vec<u32>);

impl Mark {
    pub(super) fn of_each(list: &Schema, items: &[Value]) -> Vec<Self> {
        items.iter().map(|item| Self::of(list, item)).collect()
    }

    fn of(list: &Schema, item: &Value) -> Self {
        let named = |name: &str, value| Digest::default().with_text(name).with_value(value);
        let digests = match item {
            _ if has_keys(list) => {
                let keys = list.list_map_keys.iter().map(|key| {
                    let default = || list.items.as_ref()?.field(key)?.default.as_ref();
                    named(key, item.get(key).or_else(default))
                });
                vec![keys.fold(Digest::default(), Digest::with_digest)]
            }
            Value::Object(fields) => (fields.iter())
                .map(|(name, value)| named(name, Some(value)))
                .collect(),
            other => vec![Digest::of(other)],
        };
        Self(digests.into_iter().map(Digest::shortened).collect())
    }

    pub(super) fn to_hex(&self) -> String {
        self.0.iter().fold(String::new(), |mut text, digest| {
            // Writing to a string cannot fail.
            let _ = write!(text, "{digest:0HEX_DIGITS$x}");
            text
        })
    }

    pub(super) fn from_hex(text: &str) -> Self {
        let digest = |digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let digests = text.as_bytes().chunks(HEX_DIGITS).filter_map(digest);
        Self(digests.collect())
    }
}

fn has_keys(list: &Schema) -> bool {
    list.list_type == Some(ListType::Map)
}

/// For each old item, where it is in the new list. In doubt an item counts as gone.
pub(super) fn find(list: &Schema, old: &[Mark], new: &[Mark]) -> Vec<Option<usize>> {
    let mut search = Search {
        old,
        new,
        found: vec![None; old.len()],
        is_taken: vec![false; new.len()],
    };
    search.in_place(|old, new| old == new);
    search.moved();
    if !has_keys(list) {
        search.edited();
        if old.len() == new.len() {
            search.in_place(may_be_edit);
        }
    }
    search.found
}

/// Two items have a field in common, or have but one field each.
fn may_be_edit(old: &Mark, new: &Mark) -> bool {
    let fields: HashSet<_> = new.0.iter().collect();
    old.0.len().max(new.0.len()) <= 1 || old.0.iter().any(|field| fields.contains(field))
}

struct Search<'m> {
    old: &'m [Mark],
    new: &'m [Mark],
    found: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl Search<'_> {
    fn pair(&mut self, old: usize, new: usize) {
        if self.found[old].is_none() && !self.is_taken[new] {
            self.found[old] = Some(new);
            self.is_taken[new] = true;
        }
    }

    fn in_place(&mut self, is_same: impl Fn(&Mark, &Mark) -> bool) {
        for (index, (old, new)) in self.old.iter().zip(self.new).enumerate() {
            if is_same(old, new) {
                self.pair(index, index);
            }
        }
    }

    fn moved(&mut self) {
        let mut places: HashMap<&Mark, VecDeque<usize>> = HashMap::new();
        for (index, mark) in self.new.iter().enumerate() {
            if !self.is_taken[index] {
                places.entry(mark).or_default().push_back(index);
            }
        }
        for (index, mark) in self.old.iter().enumerate() {
            if self.found[index].is_none()
                && let Some(place) = places.get_mut(mark).and_then(VecDeque::pop_front)
            {
                self.pair(index, place);
            }
        }
    }

    /// Pairs items by the fields whose values no other item of either list has, those with most first.
    fn edited(&mut self) {
        let new_holders = sole_holders(self.new);
        let mut votes: HashMap<(usize, usize), usize> = HashMap::new();
        for (field, old) in sole_holders(self.old) {
            if let Some(pair) = old.zip(new_holders.get(&field).copied().flatten()) {
                *votes.entry(pair).or_default() += 1;
            }
        }
        let mut ranked: Vec<_> = votes.into_iter().collect();
        ranked
            .sort_by_key(|&((old, new), votes)| (usize::MAX - votes, old.abs_diff(new), old, new));
        for ((old, new), _) in ranked {
            self.pair(old, new);
        }
    }
}

/// For each value of a field, the item that has it; none if several do.
fn sole_holders(marks: &[Mark]) -> HashMap<u32, Option<usize>> {
    let mut holders = HashMap::new();
    for (index, mark) in marks.iter().enumerate() {
        for field in &mark.0 {
            holders
                .entry(*field)
                .and_modify(|holder| *holder = None)
                .or_insert(Some(index));
        }
    }
    holders
}
