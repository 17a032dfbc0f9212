//! Ownership through the scale subresource: a `Scale` shows who owns its parent's replicas, and hands them on.

use serde_json::{Map, Value};

use super::entries::{Entries, Entry, Operation, Owner};
use super::fieldset::{self, FieldSet};
use super::take_entries;

pub(crate) const SCALE_VERSION: &str = "autoscaling/v1";

/// Where an API version keeps the replicas: a path such as `.spec.replicas`.
pub(crate) type ReplicasPath<'a> = &'a dyn Fn(&str) -> String;

/// Gives a `Scale` the owners of its parent's replicas.
pub(crate) fn lend_to_scale(parent: &Value, path_in: ReplicasPath<'_>, scale: &mut Value) {
    let mut lent = Entries::default();
    for (owner, entry) in Entries::stored(parent["metadata"]["managedFields"].clone()).0 {
        if holds(&entry, &only(&path_in(&entry.api_version))) {
            let (api_version, fields) = (SCALE_VERSION.to_owned(), only(".spec.replicas"));
            lent.0.insert(
                in_version(&owner, SCALE_VERSION),
                Entry {
                    api_version,
                    fields,
                    ..entry
                },
            );
        }
    }
    lent.store(scale);
}

/// Makes those who own the replicas of a written `Scale` the owners of its parent's.
pub(crate) fn return_from_scale(parent: &mut Value, path_in: ReplicasPath<'_>, scale: &Value) {
    let in_scale = only(".spec.replicas");
    let mut holders = Entries::stored(scale["metadata"]["managedFields"].clone()).0;
    holders.retain(|_, entry| holds(entry, &in_scale));
    let mut entries = Entries::stored(take_entries(parent));
    // What an update has just written is restated in its version. Only such an entry of `scale` has a time.
    entries.0.retain(|owner, _| {
        let holder = holders.get(&in_version(owner, SCALE_VERSION));
        let is_rewritten = holder.is_some_and(|holder| holder.time.is_some());
        !(is_rewritten && owner.operation == Operation::Update && owner.subresource == "scale")
    });
    for (owner, entry) in &mut entries.0 {
        let replicas = only(&path_in(&entry.api_version));
        if holds(entry, &replicas) && holders.remove(&in_version(owner, SCALE_VERSION)).is_none() {
            fieldset::subtract(&mut entry.fields, &replicas);
        }
    }
    let api_version = parent["apiVersion"].as_str().unwrap_or_default();
    for owner in holders.keys() {
        // As in Kubernetes, such an entry has no time.
        let entry = entries.0.entry(in_version(owner, api_version)).or_default();
        api_version.clone_into(&mut entry.api_version);
        fieldset::add(&mut entry.fields, only(&path_in(api_version)));
    }
    entries.store(parent);
}

fn only(path: &str) -> FieldSet {
    let names = path.rsplit('.').filter(|name| !name.is_empty());
    names.fold(Map::new(), |below, name| {
        Map::from_iter([(fieldset::field_step(name), below.into())])
    })
}

fn holds(entry: &Entry, field: &FieldSet) -> bool {
    !fieldset::intersection(field, &entry.fields).is_empty()
}

fn in_version(owner: &Owner, api_version: &str) -> Owner {
    Owner::new(
        &owner.manager,
        owner.operation,
        api_version,
        &owner.subresource,
    )
}
