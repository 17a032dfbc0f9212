//! Writing accepted changes to the log and to every index, a few statements for any number of changes.

use std::collections::{BTreeMap, HashMap};

use super::batch::{Effects, ObjectRow};
use super::terms::TermChanges;
use crate::lifecycle::{Propagation, awaited_dependents};
use crate::meta::{OwnerReference, digest, split_api_version};
use crate::store::db::sql::{Connection, Param, Values, key_params, params};
use crate::store::index::protected;
use crate::store::index::terminating::waits_code;
use crate::store::index::terms::Terms;
use crate::store::trash::Origin;
use crate::store::{Author, Document, Keyring, Revision, StoreError, Stored, Write};

pub(crate) struct Change<'a> {
    pub write: &'a Write,
    pub revision: Revision,
    /// In Unix milliseconds.
    pub time: i64,
    pub author: &'a Author,
    /// The deletion that marks or removes the object.
    pub origin: Option<Origin>,
    pub before: Option<ObjectRow>,
    pub after: Option<ObjectRow>,
    pub document: Option<Document>,
}

impl Change<'_> {
    fn key(&self) -> [Param<'_>; 3] {
        key_params(self.write.key())
    }

    /// The columns `deletion, asked_by`.
    fn origin(&self) -> [Param<'_>; 2] {
        match &self.origin {
            Some(origin) => params![origin.id, origin.asked_by.as_stored()],
            None => params![0, ""],
        }
    }

    /// Whether this change starts a foreground deletion. Only then must the dependents be looked at again.
    fn begins_to_wait(&self) -> bool {
        let foreground = Some(Propagation::Foreground);
        let waited = |old: &Stored| {
            old.document
                .metadata()
                .is_ok_and(|old| awaited_dependents(&old) == foreground)
        };
        self.write
            .draft()
            .is_some_and(|draft| draft.waits_in_foreground())
            && !self.write.old().is_some_and(waited)
    }

    fn owners_changed(&self) -> bool {
        let digest = |object: &Option<ObjectRow>| object.as_ref().map_or(0, |object| object.owners);
        digest(&self.before) != digest(&self.after)
    }
}

/// No two changes may be to the same object.
pub(crate) async fn write(
    db: &mut Connection,
    changes: &[Change<'_>],
    keyring: &Keyring,
    effects: &mut Effects,
) -> Result<(), StoreError> {
    let terms = term_changes(changes);
    let (counted, lowered) = count_changes(changes);
    db.insert_together(&[
        Values::new(INSERT_LOG, 11, &log_rows(changes, keyring)?),
        Values::new(ADD_COUNTS, 3, &counted),
        terms.additions(),
        Values::new(UPSERT_OBJECTS, 9, &object_rows(changes)),
    ])
    .await?;
    let removed = changes.iter().filter(|change| change.after.is_none());
    delete_by_key(
        db,
        "objects",
        &Vec::from_iter(removed.flat_map(Change::key)),
    )
    .await?;
    terms.write_removals(db).await?;
    db.execute_for(DROP_EMPTY_COUNTS, 2, &lowered).await?;
    write_terminating(db, changes, effects).await?;
    write_owners(db, changes, effects).await?;
    settle_terminating_dependents(db, changes).await?;
    protected::write(db, changes, effects).await?;
    note_changed_owners(db, changes, effects).await
}

const INSERT_LOG: &str = "INSERT INTO log
    (resource, namespace, name, revision, previous, form, size, key_id, body, written_at, written_by) {values}";

fn log_rows<'a>(
    changes: &'a [Change<'_>],
    keyring: &Keyring,
) -> Result<Vec<Param<'a>>, StoreError> {
    let mut rows = Vec::with_capacity(changes.len() * 11);
    for change in changes {
        let previous = change
            .before
            .as_ref()
            .map_or(Revision::ZERO, |object| object.revision);
        let form = change.write.draft().map_or(0, |draft| draft.form.0);
        let document = change.document.as_ref();
        let size = document.map_or(0, |document| document.bytes().len()) as i64;
        let body = document.map(|document| keyring.seal(change.write.key(), document));
        let body = body.transpose()?;
        let key_id = body.as_ref().map_or(0, |body| body.key_id);
        let body = body.map(|body| body.bytes);
        rows.extend(change.key());
        rows.extend(params![change.revision, previous, form, size, key_id, body]);
        rows.extend(params![change.time, change.author.as_stored()]);
    }
    Ok(rows)
}

const UPSERT_OBJECTS: &str = "INSERT INTO objects
    (resource, namespace, name, revision, uid, terminating, owners, serial, terms) {values}
    ON CONFLICT (resource, namespace, name) DO UPDATE SET revision = excluded.revision, uid = excluded.uid,
        terminating = excluded.terminating, owners = excluded.owners, serial = excluded.serial, terms = excluded.terms";

fn object_rows<'a>(changes: &'a [Change<'_>]) -> Vec<Param<'a>> {
    let mut rows = Vec::with_capacity(changes.len() * 9);
    for change in changes {
        if let Some(object) = &change.after {
            rows.extend(change.key());
            rows.extend(object.params());
        }
    }
    rows
}

fn term_changes<'a>(changes: &'a [Change<'_>]) -> TermChanges<'a> {
    let mut terms = TermChanges::default();
    for change in changes {
        let key = change.write.key();
        match (&change.before, &change.after) {
            (None, Some(new)) => terms.replace(key, &Terms::default(), new),
            (Some(old), Some(new)) => terms.replace(key, &old.terms, new),
            (Some(old), None) => terms.remove(key, old, change.revision),
            (None, None) => {}
        }
    }
    terms
}

pub(in crate::store) async fn delete_by_key(
    db: &mut Connection,
    table: &str,
    keys: &[Param<'_>],
) -> Result<(), StoreError> {
    if keys.is_empty() {
        return Ok(());
    }
    // SQLite uses the primary key for a sub-select, but scans the table for a bare list of rows.
    let sql = format!(
        "WITH wanted (resource, namespace, name) AS ({{values}})
         DELETE FROM {table} WHERE (resource, namespace, name) IN (SELECT resource, namespace, name FROM wanted)"
    );
    db.execute_for(&sql, 3, keys).await.map(drop)
}

const ADD_COUNTS: &str = "INSERT INTO counts (resource, namespace, objects) {values}
    ON CONFLICT (resource, namespace) DO UPDATE SET objects = counts.objects + excluded.objects";
const DROP_EMPTY_COUNTS: &str = "WITH wanted (resource, namespace) AS ({values})
    DELETE FROM counts WHERE objects = 0 AND (resource, namespace) IN (SELECT resource, namespace FROM wanted)";

/// The rows for `ADD_COUNTS`, and those for `DROP_EMPTY_COUNTS`.
fn count_changes<'a>(changes: &'a [Change<'_>]) -> (Vec<Param<'a>>, Vec<Param<'a>>) {
    let mut deltas: HashMap<(&str, &str), i64> = HashMap::new();
    for change in changes {
        let key = change.write.key();
        *deltas
            .entry((key.resource.as_str(), &key.namespace))
            .or_default() += i64::from(change.after.is_some()) - i64::from(change.before.is_some());
    }
    let (mut changed, mut lowered) = (Vec::new(), Vec::new());
    for ((resource, namespace), delta) in deltas {
        if delta != 0 {
            changed.extend(params![resource, namespace, delta]);
        }
        if delta < 0 {
            lowered.extend(params![resource, namespace]);
        }
    }
    (changed, lowered)
}

async fn write_terminating(
    db: &mut Connection,
    changes: &[Change<'_>],
    effects: &mut Effects,
) -> Result<(), StoreError> {
    let (mut written, mut removed) = (Vec::new(), Vec::new());
    for change in changes {
        if let Some(draft) = change.write.draft()
            && let Some(termination) = &draft.termination
        {
            let due = termination
                .awaits
                .map_or(Revision::ZERO, |_| change.revision);
            let waits = waits_code(termination.awaits);
            written.extend(change.key());
            written.extend(params![
                draft.uid.as_str(),
                change.revision,
                termination.since,
                termination.grace
            ]);
            written.extend(params![termination.finalizers.as_str(), waits, due]);
            written.extend(change.origin());
            effects.ownership_changed |= due > Revision::ZERO;
        } else if change
            .before
            .as_ref()
            .is_some_and(|object| object.terminating)
        {
            removed.extend(change.key());
        }
    }
    effects.terminating_changed |= !written.is_empty() || !removed.is_empty();
    let upsert = "INSERT INTO terminating
            (resource, namespace, name, uid, revision, since, grace, finalizers, waits, due, deletion, asked_by) {values}
        ON CONFLICT (resource, namespace, name) DO UPDATE SET revision = excluded.revision,
            grace = excluded.grace, finalizers = excluded.finalizers, waits = excluded.waits, due = excluded.due";
    db.insert_for(upsert, 12, &written).await?;
    delete_by_key(db, "terminating", &removed).await
}

async fn write_owners(
    db: &mut Connection,
    changes: &[Change<'_>],
    effects: &mut Effects,
) -> Result<(), StoreError> {
    let (mut written, mut dropped) = (Vec::new(), Vec::new());
    for change in changes.iter().filter(|change| change.owners_changed()) {
        effects.ownership_changed = true;
        if change
            .before
            .as_ref()
            .is_some_and(|object| object.owners != 0)
        {
            dropped.extend(change.key());
        }
        let mut by_uid: BTreeMap<String, (&OwnerReference, bool)> = BTreeMap::new();
        for owner in change
            .write
            .draft()
            .into_iter()
            .flat_map(|draft| &draft.owners)
        {
            by_uid
                .entry(indexable(&owner.uid))
                .or_insert((owner, false))
                .1 |= owner.blocks();
        }
        for (uid, (owner, blocks)) in by_uid {
            let (group, _) = split_api_version(&owner.api_version);
            written.extend(change.key());
            written.extend(params![
                uid,
                indexable(group),
                indexable(&owner.kind),
                blocks,
                change.revision
            ]);
        }
    }
    // An owner that waits for its dependents may be free once one of them lets go.
    let wake_owners = "WITH wanted (resource, namespace, name) AS ({values})
        UPDATE terminating SET due = (SELECT max(revision) FROM log) WHERE waits > 0 AND uid IN (
            SELECT o.owner_uid FROM wanted w CROSS JOIN owners o
            WHERE o.resource = w.resource AND o.namespace = w.namespace AND o.name = w.name)";
    db.execute_for(wake_owners, 3, &dropped).await?;
    delete_by_key(db, "owners", &dropped).await?;
    let insert = "INSERT INTO owners (resource, namespace, name, owner_uid, owner_group, owner_kind, blocks, written) {values}";
    db.insert_for(insert, 8, &written).await
}

/// The collector leaves a terminating object alone, whatever becomes of its owners, so it need not judge it again.
async fn settle_terminating_dependents(
    db: &mut Connection,
    changes: &[Change<'_>],
) -> Result<(), StoreError> {
    let is_marked = |change: &&Change<'_>| {
        let rows = change.before.as_ref().zip(change.after.as_ref());
        rows.is_some_and(|(old, new)| !old.terminating && new.terminating && new.owners != 0)
    };
    let keys: Vec<_> = changes
        .iter()
        .filter(is_marked)
        .flat_map(Change::key)
        .collect();
    let sql = "WITH wanted (resource, namespace, name) AS ({values})
        UPDATE owners SET checked = 9223372036854775807, unresolved = 0
        WHERE (resource, namespace, name) IN (SELECT resource, namespace, name FROM wanted)";
    db.execute_for(sql, 3, &keys).await.map(drop)
}

async fn note_changed_owners(
    db: &mut Connection,
    changes: &[Change<'_>],
    effects: &mut Effects,
) -> Result<(), StoreError> {
    // A uid is unique unless it was imported twice; the map keeps one row for each.
    let mut changed: HashMap<&str, &Change<'_>> = HashMap::new();
    for change in changes {
        let uid = match (change.write.draft(), &change.before) {
            (None, Some(removed)) => &removed.uid,
            (Some(draft), _) if change.begins_to_wait() => &draft.uid,
            _ => continue,
        };
        changed.insert(uid, change);
    }
    let rows: Vec<_> = changed
        .into_iter()
        .flat_map(|(uid, change)| {
            params![uid, change.revision]
                .into_iter()
                .chain(change.origin())
        })
        .collect();
    let sql = "WITH changed (uid, revision, deletion, asked_by) AS ({values})
        INSERT INTO changed_owners (uid, revision, deletion, asked_by)
        SELECT * FROM changed WHERE EXISTS (SELECT 1 FROM owners WHERE owner_uid = changed.uid)
        ON CONFLICT (uid) DO UPDATE SET revision = excluded.revision,
            deletion = excluded.deletion, asked_by = excluded.asked_by";
    effects.ownership_changed |= db.execute_for(sql, 4, &rows).await? > 0;
    Ok(())
}

/// Tells whether the rows of an object's owners need writing again. It is 0 for no owners.
pub(crate) fn owners_digest(owners: &[OwnerReference]) -> i64 {
    match owners {
        [] => 0,
        _ => digest(&serde_json::to_vec(owners).unwrap_or_default()) | 1,
    }
}

/// An owner reference may hold any text. What no real uid or kind looks like need not be indexed whole.
pub(crate) fn indexable(text: &str) -> String {
    text.chars()
        .take(256)
        .map(|c| if c == '\0' { '\u{fffd}' } else { c })
        .collect()
}
