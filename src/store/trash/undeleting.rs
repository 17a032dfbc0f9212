//! The beginning and the end of an undelete. In between, the state of its entries is all that is stored of it,
//! so any server can take it up.

use tokio::sync::watch;

use super::{DeletionId, EntryState, TrashEntry};
use crate::store::db::sql::params;
use crate::store::{Actor, Store, StoreError, Transaction};

/// It has a row if an undelete is under way. `state > 0` selects the index.
pub(super) const ANY: &str = "SELECT 1 FROM deletions WHERE state > 0 AND state < 3 LIMIT 1";

impl Store {
    /// Ticks when this server adds to the trash, or changes the state of an entry.
    pub(crate) fn trash_changed(&self) -> watch::Receiver<()> {
        self.shared.trash_changed.subscribe()
    }

    /// Ticks when this server begins or ends an undelete.
    pub(crate) fn undeletes_changed(&self) -> watch::Receiver<()> {
        self.shared.undeletes_changed.subscribe()
    }

    /// Whether other servers may change the trash, which no tick here tells of.
    pub(crate) fn is_shared(&self) -> bool {
        self.shared.replica.is_some()
    }

    pub(crate) async fn is_undeleting(&self) -> Result<bool, StoreError> {
        Ok(self.int(ANY, &[]).await? == 1)
    }

    /// Oldest first.
    pub(crate) async fn undeletes(&self) -> Result<Vec<TrashEntry>, StoreError> {
        let clauses = "WHERE state > 0 AND state < 3";
        let mut entries = self.entries_where(clauses, &[]).await?;
        entries.sort_unstable_by_key(|entry| entry.id);
        Ok(entries)
    }

    /// From this commit on the entries do not expire, and the collector leaves their objects alone.
    pub(crate) async fn begin_undelete(
        &self,
        actor: Actor,
        ids: &[DeletionId],
        state: EntryState,
    ) -> Result<(), StoreError> {
        let sql = "UPDATE deletions SET state = ? WHERE id = ? AND state + 0 = 0";
        let begin = ids.iter().fold(Transaction::default(), |all, id| {
            all.statement(sql, params![state as i64, *id])
        });
        self.commit(actor, begin).await.map(drop)?;
        self.shared.undeletes_changed.send_replace(());
        Ok(())
    }

    /// An entry stays in the trash if any of its items does.
    pub(crate) async fn end_undelete(
        &self,
        actor: Actor,
        ids: &[DeletionId],
    ) -> Result<(), StoreError> {
        let drop_empty = "DELETE FROM deletions
            WHERE id = ? AND (SELECT 1 FROM trash WHERE deletion = ? ORDER BY stage, replaced LIMIT 1) IS NULL";
        let keep = "UPDATE deletions SET state = 0 WHERE id = ? AND state + 0 < 3";
        let end = ids.iter().fold(Transaction::default(), |all, id| {
            all.statement(drop_empty, params![*id, *id])
                .statement(keep, params![*id])
        });
        self.commit(actor, end).await.map(drop)?;
        self.shared.undeletes_changed.send_replace(());
        self.shared.trash_changed.send_replace(());
        self.shared.ownership_changed.send_replace(());
        Ok(())
    }
}
