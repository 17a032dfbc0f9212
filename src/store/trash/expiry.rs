//! Dropping entries from the trash: by age, by size, for a purge, and when the disk is full.
//!
//! Invariant: an entry leaves whole. One commit changes its state, which hides it, and its items follow in
//! bounded steps.

use std::time::Duration;

use super::read::ITEMS_AT_ONCE;
use super::{DeletionId, Members, TrashEntry, TrashItem};
use crate::store::db::sql::params;
use crate::store::{Actor, Revision, Shared, Store, StoreError, Transaction};

/// How many entries, and how many items, one commit drops.
const STEP: i64 = 512;
/// As `STEP`, when the disk has hardly room for a commit.
const URGENT_STEP: i64 = 64;

const DISCARD: &str = "UPDATE deletions SET state = 3 WHERE id = ? AND state + 0 = 0";
const DISCARD_UP_TO: &str = "UPDATE deletions SET state = 3 WHERE id <= ? AND state + 0 = 0";

/// When there will be something to drop.
pub(crate) enum Expiry {
    Now,
    After(Duration),
    /// Not before the trash changes.
    Idle,
}

impl Store {
    /// Takes one step towards the limits of the trash.
    pub(crate) async fn expire_trash(&self) -> Result<Expiry, StoreError> {
        if self.drop_discarded().await? {
            return Ok(Expiry::Now);
        }
        let limits = self.trash_limits();
        let mut excess = self.int("SELECT bytes FROM trash_size", &[]).await? - limits.capacity();
        let mut expired = Vec::new();
        if excess > 0 || limits.capacity() == 0 {
            for entry in self.oldest_entries("").await? {
                if excess > 0 || limits.capacity() == 0 {
                    excess -= entry.bytes;
                    expired.push(entry.id);
                }
            }
        }
        let mut shortest_wait = None;
        if expired.is_empty() {
            let now = self.shared.clock.now().as_second();
            // A deletion that is stuck may yet take more, so its time has not begun.
            for entry in self.oldest_entries("AND terminating = 0").await? {
                let age = u64::try_from(now - entry.changed_at).unwrap_or(0);
                let wait = limits.age.saturating_sub(Duration::from_secs(age));
                if wait.is_zero() {
                    expired.push(entry.id);
                }
                shortest_wait = Some(wait.min(shortest_wait.unwrap_or(wait)));
            }
        }
        if expired.is_empty() {
            return Ok(shortest_wait.map_or(Expiry::Idle, Expiry::After));
        }
        self.discard(&expired).await?;
        Ok(Expiry::Now)
    }

    async fn oldest_entries(&self, condition: &str) -> Result<Vec<TrashEntry>, StoreError> {
        let clauses = format!("WHERE state + 0 = 0 {condition} ORDER BY id LIMIT ?");
        self.entries_where(&clauses, &params![STEP]).await
    }

    /// Takes entries out of the trash, but for those that are being undeleted.
    pub(crate) async fn discard(&self, ids: &[DeletionId]) -> Result<(), StoreError> {
        let discard = ids.iter().fold(Transaction::default(), |all, id| {
            all.statement(DISCARD, params![*id])
        });
        self.commit(Actor::Server, discard).await.map(drop)?;
        self.shared.trash_changed.send_replace(());
        Ok(())
    }

    /// Removes some rows of discarded entries. Gives false if there were none.
    async fn drop_discarded(&self) -> Result<bool, StoreError> {
        let any = "SELECT 1 FROM deletions WHERE state > 0 AND state = 3 LIMIT 1";
        if self.int(any, &[]).await? == 0 {
            return Ok(false);
        }
        let sql = "SELECT t.resource, t.namespace, t.name, t.deletion, t.stage, t.replaced, t.revision, t.uid, t.bytes, ''
            FROM deletions d CROSS JOIN trash t WHERE d.state > 0 AND d.state = 3 AND t.deletion = d.id LIMIT ?";
        let mut step = Transaction::default();
        for row in self.rows(sql, &params![STEP]).await? {
            step.trash.taken.push(TrashItem::read(&row)?);
        }
        if step.trash.taken.is_empty() {
            let drop_entries = "DELETE FROM deletions WHERE state > 0 AND state = 3
                AND (SELECT 1 FROM trash WHERE deletion = deletions.id ORDER BY stage, replaced LIMIT 1) IS NULL";
            step = step.statement(drop_entries, []);
        }
        self.shared.submit_scattered(step).await?;
        Ok(true)
    }

    /// Erases an entry from the trash, from history and from the file. History has no gaps, so all of it goes
    /// up to the entry's last change.
    pub(crate) async fn purge(&self, entry: &TrashEntry) -> Result<(), StoreError> {
        let members = self.trash_members(&[entry.id]).await?;
        self.discard(&[entry.id]).await?;
        // A deletion under way may have taken more since the caller looked.
        let sql = "SELECT last_change FROM deletions WHERE id = ?";
        let last_change = match self.int(sql, &params![entry.id]).await? {
            0 => self.sync().await?,
            revision => Revision(revision),
        };
        self.take_earlier_versions(&members).await?;
        self.erase_discarded(last_change).await
    }

    /// As `purge`, for every entry and all of history.
    pub(crate) async fn purge_all(&self) -> Result<(), StoreError> {
        let head = self.sync().await?;
        loop {
            let oldest = self.oldest_entries("").await?;
            let ids = oldest.iter().map(|entry| entry.id);
            let ids: Vec<_> = ids.filter(|id| id.0 <= head.0).collect();
            if ids.is_empty() {
                return self.erase_discarded(self.sync().await?).await;
            }
            self.discard(&ids).await?;
        }
    }

    /// Other entries may hold an object as it was before it lost an owner, or was migrated.
    async fn take_earlier_versions(&self, objects: &Members) -> Result<(), StoreError> {
        let clauses = "WHERE (deletion, stage, replaced) > (?, ?, ?) AND stage + 0 > 1
            ORDER BY deletion, stage, replaced LIMIT ?";
        let mut after = params![0, 0, 0, ITEMS_AT_ONCE as i64];
        while let page @ [.., last] = &self.items_where(clauses, &after).await?[..] {
            let copies = page.iter().filter(|item| objects.contains(&item.uid));
            let step = copies.fold(Transaction::default(), Transaction::take_from_trash);
            if !step.trash.taken.is_empty() {
                self.commit(Actor::Server, step).await.map(drop)?;
            }
            let stage = last.stage as i64;
            after = params![last.deletion, stage, last.replaced_at, ITEMS_AT_ONCE as i64];
        }
        Ok(())
    }

    async fn erase_discarded(&self, last_change: Revision) -> Result<(), StoreError> {
        while self.drop_discarded().await? {}
        self.compact(last_change).await?;
        self.shared.scrub().await
    }

    pub(crate) async fn trash_totals(&self) -> Result<(i64, i64), StoreError> {
        let sql = "SELECT count(*), CAST(sum(kept) AS BIGINT) FROM deletions WHERE state + 0 = 0";
        let row = self.rows(sql, &[]).await?.pop();
        row.map_or(Ok((0, 0)), |row| Ok((row.int(0)?, row.int(1)?)))
    }
}

impl Shared {
    /// The transaction that drops the oldest items to make room on the disk. None if the trash is empty.
    pub(in crate::store) async fn urgent_trash_step(
        &self,
    ) -> Result<Option<Transaction>, StoreError> {
        let sql = format!(
            "SELECT {} FROM trash t WHERE (SELECT state FROM deletions WHERE id = t.deletion) IN (0, 3)
             ORDER BY deletion, stage, replaced LIMIT ?",
            TrashItem::COLUMNS
        );
        let mut step = Transaction::default();
        let mut connection = self.pools.writer().await?;
        for row in connection.rows(&sql, &params![URGENT_STEP]).await? {
            step.trash.taken.push(TrashItem::read(&row)?);
        }
        let last = step.trash.taken.last().map(|item| item.deletion);
        Ok(last.map(|last| step.statement(DISCARD_UP_TO, params![last])))
    }
}
