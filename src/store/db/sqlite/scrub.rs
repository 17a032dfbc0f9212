//! Overwriting what deleted rows have left in a SQLite file.
//!
//! Within a page that stays in use, `secure_delete = FAST` has zeroed a row as it was deleted. What remains is in
//! free pages and in the write-ahead log.

use std::time::Duration;

use super::checkpoint::PAGE_BYTES;
use crate::store::db::sql::{Connection, params};
use crate::store::{Actor, Shared, StoreError, Transaction};

/// A file with no more than this in use is rebuilt, which holds writers up for well under a second. That also
/// clears the unused parts of its pages, where SQLite can leave a copy of a row that it has moved.
const REBUILT_BYTES: i64 = 32 << 20;
/// How many free pages one commit fills.
const FILLED_AT_ONCE: i64 = 1024;
const CHECKPOINT_ATTEMPTS: u32 = 100;
const CHECKPOINT_PAUSE: Duration = Duration::from_millis(100);

impl Shared {
    /// It does nothing unless the database is a file.
    pub(in crate::store) async fn scrub(&self) -> Result<(), StoreError> {
        if self.pools.file().is_none() {
            return Ok(());
        }
        self.empty_filler().await?;
        let used = "SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let mut connection = self.pools.writer().await?;
        // A full disk has no room for a rebuild.
        let is_rebuilt = connection.int(used, &[]).await? <= REBUILT_BYTES
            && connection.script("VACUUM").await.is_ok();
        drop(connection);
        if !is_rebuilt {
            let filled = self.fill_free_pages().await;
            self.empty_filler().await?;
            filled?;
        }
        for _ in 0..CHECKPOINT_ATTEMPTS {
            if truncate_log(&mut self.pools.writer().await?).await? {
                return Ok(());
            }
            tokio::time::sleep(CHECKPOINT_PAUSE).await;
        }
        let cause = "a long read, such as a backup, keeps the write-ahead log from being emptied";
        Err(StoreError::Unscrubbed(cause))
    }

    /// SQLite uses every free page before it extends the file, so rows of zeros overwrite them all.
    async fn fill_free_pages(&self) -> Result<(), StoreError> {
        let fill = "INSERT INTO filler (zeros) VALUES (CAST(zeroblob(?) AS TEXT))";
        loop {
            let count = "PRAGMA freelist_count";
            let free = self.pools.reader().await?.int(count, &[]).await?;
            if free == 0 {
                return Ok(());
            }
            let bytes = free.min(FILLED_AT_ONCE) * PAGE_BYTES as i64;
            let step = Transaction::default().statement(fill, params![bytes]);
            self.submit_scattered(step).await?;
        }
    }

    async fn empty_filler(&self) -> Result<(), StoreError> {
        let any = "SELECT 1 FROM filler LIMIT 1";
        let delete = "DELETE FROM filler WHERE rowid = (SELECT max(rowid) FROM filler)";
        while self.pools.reader().await?.int(any, &[]).await? == 1 {
            let step = Transaction::default().statement(delete, []);
            self.submit(Actor::Server, vec![step]).await?;
        }
        Ok(())
    }
}

/// Gives false if a reader or the writer was in the way. Writers wait for it, so it does not wait long.
async fn truncate_log(connection: &mut Connection) -> Result<bool, StoreError> {
    connection.script("PRAGMA busy_timeout = 100").await?;
    let is_busy = connection.int("PRAGMA wal_checkpoint(TRUNCATE)", &[]).await;
    connection.script(super::USUAL_PATIENCE).await?;
    Ok(is_busy? == 0)
}
