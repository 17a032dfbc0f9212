//! Field ownership: `metadata.managedFields` on every write, and server-side apply.

mod changes;
mod config;
mod entries;
mod fieldset;
mod last_applied;
mod merge;
mod mutation;
mod refusal;
mod scale;
mod shape;
#[cfg(test)]
mod tests;
mod transfer;
mod versions;

use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::codec::approximate_size;
use crate::meta::{ApiError, Object, format_time};
use crate::schema::Schema;
use entries::{Entries, Entry, Operation, Owner};
pub(crate) use mutation::merge_configuration;
use refusal::Conflicts;
pub(crate) use scale::{SCALE_VERSION, lend_to_scale, return_from_scale};
use shape::Shape;
pub(crate) use transfer::{
    Move, grant_difference, record_patch, record_reversal, restate, without_each_owner,
};
pub(crate) use versions::Versions;
use versions::{Context, VersionedChanges};

/// Who writes, and through which route.
#[derive(Clone, Debug)]
pub(crate) struct Manager {
    pub name: String,
    pub api_version: String,
    pub subresource: String,
    pub now: Timestamp,
    /// The top-level fields that this route resets, and that its managers therefore do not own.
    pub ignored: &'static [&'static str],
}

impl Manager {
    fn owner(&self, operation: Operation) -> Owner {
        Owner::new(&self.name, operation, &self.api_version, &self.subresource)
    }
}

/// Sets the `managedFields` of `new`, which a create, an update or a patch made of `live`.
///
/// A `live` without a uid is no stored object, but the blank from which a create starts.
pub(crate) fn record_update(
    schema: &Schema,
    live: Option<&Value>,
    new: &mut Value,
    manager: &Manager,
) {
    record_update_across(schema, live, new, manager, None);
}

/// As `record_update`, for a type whose `versions` may have different paths.
pub(crate) fn record_update_across(
    schema: &Schema,
    live: Option<&Value>,
    new: &mut Value,
    manager: &Manager,
    versions: Option<&Versions>,
) {
    let live = live.unwrap_or(&Value::Null);
    let mut entries = starting_entries(live, take_entries(new), manager);
    // An object whose entries were cleared stays untracked until it is applied.
    if !entries.0.is_empty() || live.meta_str("uid").is_empty() {
        let shape = Shape::root(schema);
        follow_schema(&mut entries, shape, manager);
        let context = Context {
            shape,
            manager,
            versions,
        };
        let changes = context.changes(live, new, &entries);
        credit_update(&mut entries, changes, manager);
        entries.store(new);
    }
}

/// The object that applying `config` to `live` gives, with its `managedFields`.
pub(crate) fn apply(
    schema: &Schema,
    live: Option<&Value>,
    config: &Value,
    manager: &Manager,
    force: bool,
    versions: Option<&Versions>,
) -> Result<Value, ApiError> {
    let shape = Shape::root(schema);
    let context = Context {
        shape,
        manager,
        versions,
    };
    check_config(config, shape)?;
    let mut live = live.cloned().unwrap_or_else(|| Map::new().into());
    let mut entries = Entries::stored(take_entries(&mut live));
    follow_schema(&mut entries, shape, manager);
    if entries.0.is_empty() && !live.meta_str("uid").is_empty() {
        let name = "before-first-apply".to_owned();
        let existing = context.changes(&Value::Null, &live, &entries);
        credit_update(
            &mut entries,
            existing,
            &Manager {
                name,
                ..manager.clone()
            },
        );
    }

    let applier = manager.owner(Operation::Apply);
    let former = entries.0.remove(&applier).unwrap_or_default();
    let claimed = config::claims(config, shape, manager.ignored);
    let mut object = live.clone();
    merge::merge(&mut object, config, shape);
    let gives_up = former.fields != claimed || former.api_version != manager.api_version;
    let api_version = manager.api_version.clone();
    let mut own = Entry {
        api_version,
        time: None,
        fields: claimed,
    };
    if gives_up && !former.fields.is_empty() {
        context.prune(&mut object, &former, entries.0.values().chain([&own]));
    }

    let changes = context.changes(&live, &object, &entries);
    let is_kubectl = manager.name == last_applied::KUBECTL;
    if !force {
        let excused = is_kubectl
            .then(|| last_applied::untouched_fields(&live, shape))
            .flatten();
        let conflicts = conflicts(&entries, &changes, &excused.unwrap_or_default());
        if !conflicts.is_empty() {
            return Err(refusal::conflicting(&conflicts));
        }
    }
    changes.withdraw_from(&mut entries);
    own.time = if object == live {
        former.time
    } else {
        Some(format_time(manager.now))
    };
    entries.0.insert(applier, own);
    if is_kubectl {
        last_applied::refresh(&mut object, config);
    }
    super::check_result(&object, approximate_size(&live))?;
    entries.store(&mut object);
    Ok(object)
}

/// Gives `new` the `managedFields` of `live` if their times are all that differs between the two
/// objects, so that a write which changes nothing stays one.
pub(crate) fn keep_times_if_unchanged(new: &mut Value, live: &Value) {
    let (new_entries, live_entries) = (
        &new["metadata"]["managedFields"],
        &live["metadata"]["managedFields"],
    );
    let Some((new_list, live_list)) = new_entries.as_array().zip(live_entries.as_array()) else {
        return;
    };
    let is_unchanged = equal_but_for(new, live, "metadata")
        && equal_but_for(&new["metadata"], &live["metadata"], "managedFields")
        && new_list.len() == live_list.len()
        && new_list.iter().all(|entry| {
            live_list
                .iter()
                .any(|other| equal_but_for(entry, other, "time"))
        });
    if is_unchanged {
        new.set_meta("managedFields", live_entries.clone());
    }
}

fn equal_but_for(a: &Value, b: &Value, field: &str) -> bool {
    let [a, b] = [a, b].map(|value| {
        value
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| *name != field)
    });
    a.eq(b)
}

fn take_entries(object: &mut Value) -> Value {
    let metadata = object.get_mut("metadata").and_then(Value::as_object_mut);
    metadata
        .and_then(|metadata| metadata.remove("managedFields"))
        .unwrap_or_default()
}

/// A client may rewrite the entries, or clear them with `[{}]`, but not through a subresource.
fn starting_entries(live: &Value, sent: Value, manager: &Manager) -> Entries {
    let stored = &live["metadata"]["managedFields"];
    if sent == *stored {
        return Entries::stored(sent);
    }
    let rewritten = match sent.as_array().map(Vec::as_slice) {
        _ if !manager.subresource.is_empty() => None,
        Some([Value::Object(only)]) if only.is_empty() => Some(Entries::default()),
        _ => Entries::parse(sent).filter(|entries| !entries.0.is_empty()),
    };
    rewritten.unwrap_or_else(|| Entries::stored(stored.clone()))
}

fn follow_schema(entries: &mut Entries, shape: Shape<'_>, manager: &Manager) {
    for entry in entries
        .0
        .values_mut()
        .filter(|entry| entry.api_version == manager.api_version)
    {
        fieldset::collapse_atomic(&mut entry.fields, shape);
    }
}

/// An update takes what it changes from every owner, without a conflict.
fn credit_update(entries: &mut Entries, changes: VersionedChanges, manager: &Manager) {
    changes.withdraw_from(entries);
    entries.drop_empty();
    if !changes.own.written.is_empty() {
        let entry = entries
            .0
            .entry(manager.owner(Operation::Update))
            .or_default();
        entry.api_version.clone_from(&manager.api_version);
        entry.time = Some(format_time(manager.now));
        fieldset::add(&mut entry.fields, changes.own.written);
    }
    entries.cap_updaters();
}

fn check_config(config: &Value, shape: Shape<'_>) -> Result<(), ApiError> {
    if !config["metadata"]["managedFields"].is_null() {
        return Err(ApiError::BadRequest(
            "metadata.managedFields must be nil".to_owned(),
        ));
    }
    match config::misfits(config, shape) {
        misfits if misfits.is_empty() => Ok(()),
        misfits => Err(refusal::misfitting(config, misfits)),
    }
}

fn conflicts(
    entries: &Entries,
    changes: &VersionedChanges,
    excused: &fieldset::FieldSet,
) -> Conflicts {
    let contested = entries.0.iter().filter_map(|(owner, entry)| {
        let mut fields = fieldset::intersection(&changes.seen_by(entry).written, &entry.fields);
        fieldset::subtract(&mut fields, excused);
        (!fields.is_empty()).then(|| (owner.clone(), fields))
    });
    contested.collect()
}
