//! Listing and searching the trash.
//!
//! It has no index by name or by uid, because every deletion would pay for one. The rare search reads all
//! items, which are small.

use std::collections::HashMap;

use super::{
    DeletionId, EntryState, ITEM_OVERHEAD, Members, Stage, TrashEntry, TrashItem, TrashLimits,
    Trashed, rows,
};
use crate::meta::{ObjectKey, Uid};
use crate::store::db::sql::{Param, key_params, params};
use crate::store::read::PAGE_BYTES;
use crate::store::{Revision, Store, StoreError};

/// How many items without their versions one read takes.
pub(super) const ITEMS_AT_ONCE: usize = 4096;

/// The object that has a name now.
pub(crate) struct Occupant {
    pub uid: Uid,
    /// The deletion that it is terminating under, if any, and the finalizers that it has left then.
    pub deletion: Option<DeletionId>,
    pub finalizers: Vec<String>,
}

impl Store {
    pub(crate) fn trash_limits(&self) -> TrashLimits {
        self.shared.trash_limits
    }

    pub(super) async fn entries_where(
        &self,
        clauses: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<TrashEntry>, StoreError> {
        let sql = format!("SELECT {} FROM deletions {clauses}", TrashEntry::COLUMNS);
        let rows = self.rows(&sql, params).await?;
        rows.iter().map(TrashEntry::read).collect()
    }

    /// The entries before one, newest first.
    pub(crate) async fn trash_entries(
        &self,
        before: DeletionId,
        limit: usize,
    ) -> Result<Vec<TrashEntry>, StoreError> {
        let clauses = "WHERE id < ? AND state + 0 < 3 ORDER BY id DESC LIMIT ?";
        self.entries_where(clauses, &params![before, limit as i64])
            .await
    }

    pub(crate) async fn trash_entry(
        &self,
        id: DeletionId,
    ) -> Result<Option<TrashEntry>, StoreError> {
        let mut found = self.entries_where("WHERE id = ?", &params![id]).await?;
        Ok(found.pop_if(|entry| entry.state != EntryState::Dropping))
    }

    /// The entry that the transactions with a token made.
    pub(crate) async fn trash_entry_named(
        &self,
        token: &str,
    ) -> Result<Option<TrashEntry>, StoreError> {
        rows::entry_named(&mut self.shared.pools.reader().await?, token).await
    }

    pub(super) async fn items_where(
        &self,
        clauses: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<TrashItem>, StoreError> {
        let sql = format!("SELECT {} FROM trash {clauses}", TrashItem::COLUMNS);
        let rows = self.rows(&sql, params).await?;
        rows.iter().map(TrashItem::read).collect()
    }

    /// The next items of one stage of an entry, oldest first.
    pub(crate) async fn trash_items(
        &self,
        id: DeletionId,
        stage: Stage,
        after: Revision,
        limit: usize,
    ) -> Result<Vec<TrashItem>, StoreError> {
        let clauses =
            "WHERE (deletion, stage, replaced) > (?, ?, ?) AND (deletion, stage) <= (?, ?)
            ORDER BY deletion, stage, replaced LIMIT ?";
        let stage = stage as i64;
        let params = params![id, stage, after, id, stage, limit as i64];
        self.items_where(clauses, &params).await
    }

    /// As `trash_items`, with their versions. If those are large there are fewer, but it is empty only at the end.
    pub(crate) async fn trashed(
        &self,
        id: DeletionId,
        stage: Stage,
        after: Revision,
        limit: usize,
    ) -> Result<Vec<Trashed>, StoreError> {
        let items = self.trash_items(id, stage, after, limit).await?;
        self.with_versions(items).await
    }

    /// As `trashed`, newest first.
    pub(crate) async fn trashed_before(
        &self,
        id: DeletionId,
        stage: Stage,
        before: Revision,
        limit: usize,
    ) -> Result<Vec<Trashed>, StoreError> {
        let clauses =
            "WHERE (deletion, stage, replaced) < (?, ?, ?) AND (deletion, stage) >= (?, ?)
            ORDER BY deletion DESC, stage DESC, replaced DESC LIMIT ?";
        let stage = stage as i64;
        let params = params![id, stage, before, id, stage, limit as i64];
        let items = self.items_where(clauses, &params).await?;
        self.with_versions(items).await
    }

    /// Leaves out those that do not fit in a page, and any that has left the trash meanwhile.
    async fn with_versions(&self, mut items: Vec<TrashItem>) -> Result<Vec<Trashed>, StoreError> {
        let mut room = PAGE_BYTES as i64;
        items.retain(|item| {
            let fits = room > 0;
            room -= item.bytes;
            fits
        });
        if items.is_empty() {
            return Ok(Vec::new());
        }
        let sql = "WITH wanted (revision) AS ({values})
            SELECT l.revision, l.form, l.body FROM wanted w CROSS JOIN log l WHERE l.revision = w.revision";
        let wanted: Vec<_> = items.iter().map(|item| item.revision.into()).collect();
        let mut reader = self.shared.pools.reader().await?;
        let mut versions = HashMap::with_capacity(items.len());
        for row in reader.rows_for(sql, 1, &wanted).await? {
            versions.insert(row.revision(0)?, row);
        }
        let mut trashed = Vec::with_capacity(items.len());
        for item in items {
            if let Some(row) = versions.get(&item.revision) {
                let stored = self.version(&item.key, item.revision, row, 1)?;
                trashed.push(Trashed { item, stored });
            }
        }
        Ok(trashed)
    }

    pub(crate) async fn trash_members(&self, ids: &[DeletionId]) -> Result<Members, StoreError> {
        let mut digests = Vec::new();
        for &id in ids {
            for stage in Stage::DELETED {
                let mut after = Revision::ZERO;
                while let page @ [.., last] =
                    &self.trash_items(id, stage, after, ITEMS_AT_ONCE).await?[..]
                {
                    digests.extend(page.iter().map(|item| super::UidDigest::from(&item.uid)));
                    after = last.replaced_at;
                }
            }
        }
        digests.sort_unstable();
        Ok(Members(digests))
    }

    /// The latest deletion that took an object of this name.
    pub(crate) async fn deletion_of(
        &self,
        key: &ObjectKey,
    ) -> Result<Option<DeletionId>, StoreError> {
        let sql = "SELECT deletion FROM trash t WHERE resource = ? AND namespace = ? AND name = ? AND stage + 0 < 2
                AND (SELECT state FROM deletions WHERE id = t.deletion) < 3
            ORDER BY deletion DESC LIMIT 1";
        let found = self.int(sql, &key_params(key)).await?;
        Ok((found > 0).then_some(DeletionId(found)))
    }

    /// The deletion that took each of some objects, if the trash has it.
    pub(crate) async fn deletions_of(
        &self,
        uids: &[&Uid],
    ) -> Result<HashMap<Uid, DeletionId>, StoreError> {
        if uids.is_empty() {
            return Ok(HashMap::new());
        }
        // One statement, so that the trash is read once. Padding keeps its lengths few.
        let length = uids.len().next_power_of_two();
        let padded = uids.iter().cycle().take(length);
        let wanted: Vec<_> = padded.map(|uid| Param::from(uid.as_str())).collect();
        let sql = format!(
            "SELECT uid, deletion FROM trash t WHERE uid IN ({}?) AND stage + 0 < 2
                AND (SELECT state FROM deletions WHERE id = t.deletion) < 3
             ORDER BY deletion",
            "?,".repeat(length - 1)
        );
        let rows = self.rows(&sql, &wanted).await?;
        rows.iter()
            .map(|row| Ok((row.text(0)?.into(), DeletionId(row.int(1)?))))
            .collect()
    }

    /// What is stored under some keys now. It reads no document.
    pub(crate) async fn occupants(
        &self,
        keys: &[&ObjectKey],
    ) -> Result<HashMap<ObjectKey, Occupant>, StoreError> {
        let sql = "WITH wanted (resource, namespace, name) AS ({values})
            SELECT o.resource, o.namespace, o.name, o.uid, t.deletion, t.finalizers
            FROM wanted w JOIN objects o ON o.resource = w.resource AND o.namespace = w.namespace AND o.name = w.name
            LEFT JOIN terminating t ON t.resource = o.resource AND t.namespace = o.namespace AND t.name = o.name";
        let wanted: Vec<_> = keys.iter().copied().flat_map(key_params).collect();
        let mut reader = self.shared.pools.reader().await?;
        let mut occupants = HashMap::new();
        for row in reader.rows_for(sql, 3, &wanted).await? {
            let deletion = row.int(4)?;
            let occupant = Occupant {
                uid: row.text(3)?.into(),
                deletion: (deletion > 0).then_some(DeletionId(deletion)),
                finalizers: row.text(5)?.split_whitespace().map(Into::into).collect(),
            };
            occupants.insert(row.key()?, occupant);
        }
        Ok(occupants)
    }

    /// How much room some objects would take in the trash.
    pub(crate) async fn size_in_trash(&self, keys: &[&ObjectKey]) -> Result<i64, StoreError> {
        let sql = "WITH wanted (resource, namespace, name) AS ({values})
            SELECT CAST(sum(l.size) AS BIGINT), count(*) FROM wanted w CROSS JOIN objects o CROSS JOIN log l
            WHERE o.resource = w.resource AND o.namespace = w.namespace AND o.name = w.name
                AND l.revision = o.revision";
        let mut bytes = 0;
        for some in keys.chunks(ITEMS_AT_ONCE) {
            let wanted: Vec<_> = some.iter().copied().flat_map(key_params).collect();
            let mut reader = self.shared.pools.reader().await?;
            for row in reader.rows_for(sql, 3, &wanted).await? {
                bytes += row.int(0)? + row.int(1)? * ITEM_OVERHEAD;
            }
        }
        Ok(bytes)
    }
}
