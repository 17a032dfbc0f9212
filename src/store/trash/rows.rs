//! The statements that a commit runs on the trash, a few for any number of items.

use super::{DeletionId, Stage, TrashEntry, TrashItem};
use crate::meta::Uid;
use crate::store::db::sql::{Connection, Param, Values, key_params, params};
use crate::store::{Revision, StoreError, Stored, read};

pub(super) struct NewItem<'a> {
    pub deletion: DeletionId,
    pub stage: Stage,
    pub replaced_at: Revision,
    pub old: &'a Stored,
    pub uid: Uid,
    pub bytes: i64,
    pub lost_owners: String,
}

pub(super) struct RemovedItem {
    pub deletion: DeletionId,
    pub stage: Stage,
    pub bytes: i64,
}

/// In no order, and in any state.
pub(super) async fn entries(
    db: &mut Connection,
    ids: impl IntoIterator<Item = DeletionId>,
) -> Result<Vec<TrashEntry>, StoreError> {
    let ids: Vec<_> = ids.into_iter().map(Param::from).collect();
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let sql = format!(
        "WITH wanted (wanted_id) AS ({{values}})
         SELECT {} FROM wanted CROSS JOIN deletions WHERE id = wanted_id",
        TrashEntry::COLUMNS
    );
    let rows = db.rows_for(&sql, 1, &ids).await?;
    rows.iter().map(TrashEntry::read).collect()
}

pub(super) async fn entry_named(
    db: &mut Connection,
    token: &str,
) -> Result<Option<TrashEntry>, StoreError> {
    let sql = format!(
        "SELECT {} FROM deletions WHERE token <> '' AND token = ? AND state + 0 < 3",
        TrashEntry::COLUMNS
    );
    let row = db.row(&sql, &params![token]).await?;
    row.as_ref().map(TrashEntry::read).transpose()
}

/// Stores new items and changed entries, and adds `growth` to the size of the trash. It leaves the state of an
/// existing entry alone: another transaction of the commit may have changed that.
pub(super) async fn write(
    db: &mut Connection,
    items: &[NewItem<'_>],
    entries: &[&TrashEntry],
    growth: i64,
) -> Result<(), StoreError> {
    if entries.is_empty() && growth == 0 {
        return Ok(());
    }
    let add_items = "INSERT INTO trash
        (resource, namespace, name, deletion, stage, replaced, revision, uid, bytes, lost_owners) {values}";
    let mut item_rows = Vec::with_capacity(items.len() * 10);
    for item in items {
        item_rows.extend(key_params(&item.old.key));
        item_rows.extend(params![
            item.deletion,
            item.stage as i64,
            item.replaced_at,
            item.old.revision,
            item.uid.as_str(),
            item.bytes,
            item.lost_owners.as_str()
        ]);
    }
    let upsert_entries = format!(
        "INSERT INTO deletions ({}) {{values}}
         ON CONFLICT (id) DO UPDATE SET changed_at = excluded.changed_at, last_change = excluded.last_change,
            objects = excluded.objects, kept = excluded.kept, terminating = excluded.terminating,
            bytes = excluded.bytes, incomplete = excluded.incomplete",
        TrashEntry::COLUMNS
    );
    let entry_rows: Vec<_> = entries.iter().flat_map(|entry| entry.params()).collect();
    let resize = "UPDATE trash_size SET bytes = bytes + ({values})";
    db.insert_together(&[
        Values::new(add_items, 10, &item_rows),
        Values::new(&upsert_entries, 17, &entry_rows),
        Values::new(resize, 1, &params![growth]),
    ])
    .await
}

/// Removes those of the items that are still there, and the versions that only they kept in the log.
pub(super) async fn remove(
    db: &mut Connection,
    items: &[&TrashItem],
) -> Result<Vec<RemovedItem>, StoreError> {
    if items.is_empty() {
        return Ok(Vec::new());
    }
    let (_, compacted) = read::history_span(db).await?;
    let wanted: Vec<_> = items
        .iter()
        .flat_map(|item| params![item.deletion, item.stage as i64, item.replaced_at])
        .collect();
    let sql = "WITH wanted (deletion, stage, replaced) AS ({values})
        DELETE FROM trash WHERE (deletion, stage, replaced) IN (SELECT deletion, stage, replaced FROM wanted)
        RETURNING deletion, stage, bytes, revision, replaced";
    let mut removed = Vec::with_capacity(items.len());
    let mut passed_over = Vec::new();
    for row in db.rows_for(sql, 3, &wanted).await? {
        removed.push(RemovedItem {
            deletion: DeletionId(row.int(0)?),
            stage: Stage::from_stored(row.int(1)?),
            bytes: row.int(2)?,
        });
        // Compaction drops the others when it gets there.
        if row.revision(4)? <= compacted {
            passed_over.extend(params![row.revision(3)?, row.revision(4)?]);
        }
    }
    let drop_versions = "WITH wanted (revision, replaced) AS ({values})
        DELETE FROM log WHERE revision IN (
            SELECT revision FROM wanted w WHERE (SELECT 1 FROM trash t WHERE t.replaced = w.replaced LIMIT 1) IS NULL)";
    db.execute_for(drop_versions, 2, &passed_over).await?;
    Ok(removed)
}
