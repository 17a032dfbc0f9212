//! Ownership across API versions. An entry holds the paths of the version through which it was written,
//! so a change is measured against it in that version.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::Manager;
use super::changes::Changes;
use super::entries::{Entries, Entry};
use super::fieldset::{self, FieldSet};
use super::merge;
use super::shape::Shape;
use crate::schema::Schema;

/// The versions of a type whose conversion moves fields, and the conversions that are known so far.
///
/// Nothing here can call a hook. A function that lacks a conversion notes it, and its result is void: the
/// caller supplies what is wanted and calls it again.
pub(crate) struct Versions {
    schemas: BTreeMap<String, Arc<Schema>>,
    known: Vec<(Conversion, Value)>,
    wanted: OnceLock<Conversion>,
}

pub(crate) struct Conversion {
    pub object: Value,
    pub api_version: String,
}

impl Versions {
    pub(crate) fn new(schemas: BTreeMap<String, Arc<Schema>>) -> Self {
        Self {
            schemas,
            known: Vec::new(),
            wanted: OnceLock::new(),
        }
    }

    pub(crate) fn take_wanted(&mut self) -> Option<Conversion> {
        self.wanted.take()
    }

    pub(crate) fn supply(&mut self, conversion: Conversion, converted: Value) {
        self.known.push((conversion, converted));
    }

    /// The object in a version, and that version's schema. A version that was removed has no answer; its
    /// entries are taken to have the paths of the request's version.
    fn convert(&self, object: &Value, api_version: &str) -> Option<(Value, Arc<Schema>)> {
        let schema = self.schemas.get(api_version)?.clone();
        if object["apiVersion"] == api_version {
            return Some((object.clone(), schema));
        }
        let mut known = self.known.iter();
        let found =
            known.find(|(asked, _)| asked.api_version == api_version && asked.object == *object);
        if found.is_none() {
            self.wanted.get_or_init(|| Conversion {
                object: object.clone(),
                api_version: api_version.to_owned(),
            });
        }
        Some((found?.1.clone(), schema))
    }
}

/// What a write needs to track ownership: the schema, who writes, and the type's other versions.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub shape: Shape<'a>,
    pub manager: &'a Manager,
    pub versions: Option<&'a Versions>,
}

/// What a write changed, in each version that an entry has.
pub(super) struct VersionedChanges {
    pub own: Changes,
    others: BTreeMap<String, Option<Changes>>,
}

impl VersionedChanges {
    pub(super) fn seen_by(&self, entry: &Entry) -> &Changes {
        self.others
            .get(&entry.api_version)
            .and_then(Option::as_ref)
            .unwrap_or(&self.own)
    }

    pub(super) fn withdraw_from(&self, entries: &mut Entries) {
        for entry in entries.0.values_mut() {
            self.seen_by(entry).withdraw_from(&mut entry.fields);
        }
    }
}

impl Context<'_> {
    pub(super) fn changes(self, old: &Value, new: &Value, entries: &Entries) -> VersionedChanges {
        let ignored = self.manager.ignored;
        let own = Changes::between(old, new, self.shape, ignored);
        let mut others = BTreeMap::new();
        // Metadata is the same in every version, so a finalizer can go while the webhook is down.
        let moves_content = own
            .written
            .keys()
            .chain(own.removed.keys())
            .any(|step| step != "f:metadata");
        if let Some(versions) = self.versions.filter(|_| moves_content) {
            for Entry { api_version, .. } in entries
                .0
                .values()
                .filter(|entry| entry.api_version != self.manager.api_version)
            {
                others.entry(api_version.clone()).or_insert_with(|| {
                    let (new, schema) = versions.convert(new, api_version)?;
                    let old = if old.get("kind").is_some() {
                        versions.convert(old, api_version)?.0
                    } else {
                        Value::Null
                    };
                    Some(Changes::between(&old, &new, Shape::root(&schema), ignored))
                });
            }
        }
        VersionedChanges { own, others }
    }

    /// Removes from a merged object what its applier owned before, and what no entry owns now.
    pub(super) fn prune<'e>(
        self,
        merged: &mut Value,
        former: &Entry,
        entries: impl Iterator<Item = &'e Entry>,
    ) {
        let mut owned: BTreeMap<&str, FieldSet> = BTreeMap::new();
        for entry in entries {
            fieldset::add(
                owned.entry(&entry.api_version).or_default(),
                entry.fields.clone(),
            );
        }
        let mut involved = owned.keys().copied().chain([former.api_version.as_str()]);
        let is_mixed = involved.any(|version| version != self.manager.api_version);
        // Metadata is the same in every version, and everything in it is pruned by its own path.
        let is_mixed = is_mixed && former.fields.keys().any(|step| step != "f:metadata");
        if let Some(pruned) = self
            .versions
            .filter(|_| is_mixed)
            .and_then(|versions| self.prune_across(versions, merged, former, &owned))
        {
            return *merged = pruned;
        }
        let mut all = FieldSet::new();
        owned
            .into_values()
            .for_each(|fields| fieldset::add(&mut all, fields));
        merge::prune(merged, &former.fields, &all, self.shape);
    }

    /// Prunes when the owners wrote through different versions. It first removes every field that the
    /// applier owned before, then restores those that some manager owns in any version. What was not
    /// restored is then removed from the merged object.
    fn prune_across(
        self,
        versions: &Versions,
        merged: &Value,
        former: &Entry,
        owned: &BTreeMap<&str, FieldSet>,
    ) -> Option<Value> {
        let (original, former_schema) = versions.convert(merged, &former.api_version)?;
        let without_former = |kept: &FieldSet| {
            let mut object = original.clone();
            merge::prune(
                &mut object,
                &former.fields,
                kept,
                Shape::root(&former_schema),
            );
            object
        };
        let mut rest = without_former(&FieldSet::new());
        let mut restored = FieldSet::new();
        // A field can come back only after the item that holds it, which may be owned in a later version.
        let earlier = owned.iter().take(owned.len().saturating_sub(1));
        for (version, owned) in owned.iter().chain(earlier) {
            let whole = versions
                .convert(merged, version)
                .map(|whole| (whole, *version));
            let own_version = self.manager.api_version.as_str();
            let ((mut whole, schema), version) =
                whole.or_else(|| Some((versions.convert(merged, own_version)?, own_version)))?;
            let shape = Shape::root(&schema);
            let mut kept = fields_of(&versions.convert(&rest, version)?.0, shape);
            fieldset::add(&mut kept, owned.clone());
            let all = fields_of(&whole, shape);
            merge::prune(&mut whole, &all, &kept, shape);
            rest = whole;
            // Noted at once, because the next version may have no form for a part of a value, and drop it again.
            let (seen, _) = versions.convert(&rest, &former.api_version)?;
            fieldset::add(&mut restored, fields_of(&seen, Shape::root(&former_schema)));
        }
        Some(
            versions
                .convert(&without_former(&restored), &self.manager.api_version)?
                .0,
        )
    }
}

fn fields_of(object: &Value, shape: Shape<'_>) -> FieldSet {
    Changes::between(&Value::Null, object, shape, &[]).written
}
