//! What a conversion would lose, and bringing it back.
//!
//! Each step is tried backwards at once. Wherever that does not give the original, a *record* keeps the
//! original's value, with digests of what the way back gave there and of the fields that it was computed from.
//! On the real way back, a value returns if those digests still hold.
//!
//! A record is a tree that mirrors the object. Records are stored in objects, so this format must stay readable.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::build::{Built, Origin, RuleFailure, Trace};
use super::digest::Digest;
use super::items::{self, Mark};
use super::path::{self, Segment};
use super::place::Place;
use crate::meta::Lookup;
use crate::schema::Schema;
use crate::schema::embedded::is_meta_field;

/// Before the name of a field, and before the index of an item.
pub(super) const FIELD: &str = "f:";
const ITEM: &str = "i:";
/// The original's value; or the original had none.
const VALUE: &str = "value";
const ABSENT: &str = "absent";
/// The digest of what the way back gave. It is left out where that was nothing.
const REPLACES: &str = "replaces";
/// The digest of what the rules read to get that.
const INPUTS: &str = "inputs";
/// The marks of a list's items.
const ITEMS: &str = "items";
/// An object that is made if the way back does not give it.
const CREATE: &str = "create";
/// At the root: the version whose fields `INPUTS` and `EXCUSED` are about.
const VIA: &str = "via";
/// At the root: the rules that failed on the way back. They may fail again on the same inputs.
const EXCUSED: &str = "excused";

type Tree = Map<String, Value>;

/// The record that makes `back` into `original`; none if they are the same.
///
/// With `is_defaulted`, `back` comes from the converted object with its defaults. What these add is then no loss.
pub(super) fn record(
    original: &Value,
    back: &Built,
    schema: &Schema,
    via: &str,
    is_defaulted: bool,
) -> Option<Value> {
    let mut recorder = Recorder {
        trace: &back.trace,
        path: Vec::new(),
        is_defaulted,
    };
    let returned = back.content.as_object()?;
    let mut tree = recorder.fields(original.as_object()?, returned, Place::new(schema));
    if !back.failures.is_empty() {
        let digests = back.failures.iter().map(|failure| failure.digest.to_hex());
        tree.insert(EXCUSED.to_owned(), digests.collect());
    }
    if tree.is_empty() {
        return None;
    }
    tree.insert(VIA.to_owned(), via.into());
    Some(tree.into())
}

struct Recorder<'t> {
    trace: &'t Trace,
    path: Vec<Segment>,
    is_defaulted: bool,
}

impl Recorder<'_> {
    fn fields(&mut self, original: &Tree, back: &Tree, place: Place<'_>) -> Tree {
        let added = back.keys().filter(|name| !original.contains_key(*name));
        let mut tree = Tree::new();
        for name in original.keys().chain(added) {
            let (own, returned) = (original.get(name), back.get(name));
            if own == returned || self.path.is_empty() && is_meta_field(name) {
                continue;
            }
            // A null that the schema does not allow would be pruned anyway.
            if let Some(place) = place.field(name)
                && (place.schema.nullable || own != Some(&Value::Null))
            {
                self.path.push(Segment::Field(name.clone()));
                attach(
                    &mut tree,
                    FIELD,
                    name,
                    self.difference(own, returned, place),
                );
                self.path.pop();
            }
        }
        tree
    }

    fn difference(&mut self, own: Option<&Value>, back: Option<&Value>, place: Place<'_>) -> Tree {
        match (own, back) {
            (Some(Value::Object(own)), Some(Value::Object(back))) => {
                let mut tree = self.fields(own, back, place);
                // A client that removes the last field which rules gather here has not removed the others.
                let is_grouping = self.trace.get(&self.path) == Some(&Origin::Grouping);
                let is_kept = |name: &String| own.contains_key(name) && !back.contains_key(name);
                if is_grouping && !tree.is_empty() && place.schema.required.iter().all(is_kept) {
                    tree.insert(CREATE.to_owned(), true.into());
                }
                tree
            }
            // A client may yet give rules something to set in it, and the other fields must outlast that.
            (Some(Value::Object(own)), None)
                if !own.is_empty() && origins_within(self.trace, &self.path).next().is_some() =>
            {
                let mut tree = self.fields(own, &Tree::new(), place);
                tree.insert(CREATE.to_owned(), true.into());
                tree
            }
            (Some(Value::Array(own_items)), Some(Value::Array(back_items))) => {
                let (mut tree, is_in_order) = self.items(own_items, back_items, place);
                if !is_in_order {
                    tree.extend(self.whole(own, back));
                }
                tree
            }
            (None, _) if self.is_defaulted => Tree::new(),
            _ => self.whole(own, back),
        }
    }

    /// Also says whether every item came back in its place.
    fn items(&mut self, own: &[Value], back: &[Value], list: Place<'_>) -> (Tree, bool) {
        let marks = Mark::of_each(list.schema, back);
        let found = items::find(list.schema, &marks, &Mark::of_each(list.schema, own));
        let is_in_order = own.len() == back.len()
            && (found.iter().enumerate()).all(|(index, found)| found.is_none_or(|at| at == index));
        let mut tree = Tree::new();
        for (index, (returned, found)) in back.iter().zip(found).enumerate() {
            let partner = if is_in_order { Some(index) } else { found };
            if let Some(item) = partner.map(|at| &own[at]).filter(|item| *item != returned) {
                self.path.push(Segment::Index(index));
                let below = self.difference(Some(item), Some(returned), list.item());
                attach(&mut tree, ITEM, index, below);
                self.path.pop();
            }
        }
        if !tree.is_empty() {
            tree.insert(ITEMS.to_owned(), marks.iter().map(Mark::to_hex).collect());
        }
        (tree, is_in_order)
    }

    fn whole(&self, own: Option<&Value>, back: Option<&Value>) -> Tree {
        let entries = [
            (VALUE, own.cloned()),
            (ABSENT, own.is_none().then(|| true.into())),
            (REPLACES, back.map(|back| Digest::of(back).to_hex().into())),
            (INPUTS, inputs(self.trace, &self.path, back).map(Into::into)),
        ];
        let present = |(key, value): (&str, Option<Value>)| Some((key.to_owned(), value?));
        entries.into_iter().filter_map(present).collect()
    }
}

fn attach(tree: &mut Tree, prefix: &str, name: impl std::fmt::Display, below: Tree) {
    if !below.is_empty() {
        tree.insert(format!("{prefix}{name}"), below.into());
    }
}

fn origins_within<'t>(trace: &'t Trace, path: &'t [Segment]) -> impl Iterator<Item = &'t Origin> {
    let from_here = trace.range(path.to_vec()..);
    let within = from_here.take_while(move |(place, _)| place.starts_with(path));
    within.map(|(_, origin)| origin)
}

/// A digest of the fields that rules computed a place from; none if no rule did.
fn inputs(trace: &Trace, path: &[Segment], result: Option<&Value>) -> Option<String> {
    // A rule for something around the place counts if it gave a value here. One that makes a whole list does
    // not, or an edit of any item would cost every item what it keeps.
    let last_index = path
        .iter()
        .rposition(|one| matches!(one, Segment::Index(_)));
    let around = (last_index.map_or(1, |at| at + 1)..path.len())
        .filter(|_| result.is_some())
        .filter_map(|length| trace.get(&path[..length]));
    let digests = around
        .chain(origins_within(trace, path))
        .filter_map(|origin| match origin {
            Origin::Computed(digest) => Some(*digest),
            Origin::Copied | Origin::Grouping => None,
        });
    digests.reduce(Digest::with_digest).map(Digest::to_hex)
}

/// Adds the paths, with `[*]` for any item, of the values in a record that the way back has no source for.
pub(super) fn placeless_fields(node: &Value, path: &str, found: &mut BTreeSet<String>) {
    if node.get(VALUE).is_some() && node.get(REPLACES).is_none() {
        found.insert(path.trim_start_matches('.').to_owned());
    }
    for (key, below) in node.as_object().into_iter().flatten() {
        if let Some(name) = key.strip_prefix(FIELD) {
            placeless_fields(below, &format!("{path}.{name}"), found);
        } else if key.starts_with(ITEM) {
            placeless_fields(below, &format!("{path}[*]"), found);
        }
    }
}

/// Puts back what the records keep, where the client has changed nothing that it depends on.
pub(super) fn restore(records: &[Value], built: &mut Built, schema: &Schema, via: &str) {
    let mut edits = Vec::new();
    for record in records {
        let is_same_way = record[VIA] == via;
        let mut restorer = Restorer {
            trace: is_same_way.then_some(&built.trace),
            path: Vec::new(),
            edits: &mut edits,
        };
        restorer.fields(record, Some(&built.content), Place::new(schema));
        let excused: BTreeSet<_> = record.texts(EXCUSED).collect();
        let is_excused = |failure: &RuleFailure| excused.contains(&*failure.digest.to_hex());
        built.failures.retain(|failure| !is_excused(failure));
    }
    for (path, value) in edits {
        path::put(&mut built.content, &path, value.cloned());
    }
}

struct Restorer<'r, 'k> {
    /// None if the object comes back by another way than the record foresaw.
    trace: Option<&'r Trace>,
    path: Vec<Segment>,
    edits: &'r mut Vec<(Vec<Segment>, Option<&'k Value>)>,
}

impl<'k> Restorer<'_, 'k> {
    fn visit(&mut self, node: &'k Value, present: Option<&Value>, place: Place<'_>) {
        let value = node.get(VALUE);
        if (value.is_some() || node.flag(ABSENT)) && self.is_unchanged(node, present) {
            return self.edits.push((self.path.clone(), value));
        }
        match present {
            Some(Value::Array(items)) => self.items(node, items, place),
            Some(Value::Object(_)) => self.fields(node, present, place),
            None if node.flag(CREATE) => self.fields(node, None, place),
            _ => {}
        }
    }

    fn is_unchanged(&self, node: &Value, present: Option<&Value>) -> bool {
        let has_same_inputs = match (self.trace, node[INPUTS].as_str()) {
            (Some(trace), Some(then)) => {
                inputs(trace, &self.path, present).is_none_or(|now| now == then)
            }
            _ => true,
        };
        let digest = present.map(|present| Digest::of(present).to_hex());
        has_same_inputs && node[REPLACES].as_str() == digest.as_deref()
    }

    fn fields(&mut self, node: &'k Value, present: Option<&Value>, place: Place<'_>) {
        for (key, below) in node.as_object().into_iter().flatten() {
            if let Some(name) = key.strip_prefix(FIELD)
                && !(self.path.is_empty() && is_meta_field(name))
                && let Some(place) = place.field(name)
            {
                self.path.push(Segment::Field(name.to_owned()));
                self.visit(below, present.and_then(|own| own.get(name)), place);
                self.path.pop();
            }
        }
    }

    fn items(&mut self, node: &'k Value, present: &[Value], list: Place<'_>) {
        let marks: Vec<_> = node.texts(ITEMS).map(Mark::from_hex).collect();
        let found = items::find(list.schema, &marks, &Mark::of_each(list.schema, present));
        for (then, now) in found.into_iter().enumerate() {
            if let Some((below, now)) = node.get(format!("{ITEM}{then}")).zip(now) {
                self.path.push(Segment::Index(now));
                self.visit(below, Some(&present[now]), list.item());
                self.path.pop();
            }
        }
    }
}
