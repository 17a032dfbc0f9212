//! Who copies a SQLite file's write-ahead log into the file, and when.
//!
//! As a rule the writer does, between commits. But compaction dirties pages all over the file, and syncing
//! those takes tens of milliseconds. So it copies its own pages, while the writer goes on committing.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::store::db::sql::Connection;
use crate::store::{Actor, Shared, StoreError, Transaction};

/// The length of the log, in pages, at which the writer copies it: as a rule, and during compaction.
const USUAL_PAGES: i64 = 1000;
const DEFERRED_PAGES: i64 = 4000;
/// SQLite's default, which crdlite never changes.
pub(crate) const PAGE_BYTES: u64 = 4096;

/// Gives whether it was kept out, the pages in the log, and how many of them have been copied.
const MEASURE: &str = "PRAGMA wal_checkpoint(NOOP)";
const COPY: &str = "PRAGMA wal_checkpoint(PASSIVE)";
/// Waits for a server's own reads, which are short, and not for a backup's.
const COPY_AND_TRUNCATE: &str = "PRAGMA busy_timeout = 20; PRAGMA wal_checkpoint(TRUNCATE)";

#[derive(Default)]
pub(crate) struct Checkpoints {
    deferrals: AtomicUsize,
}

impl Checkpoints {
    pub(crate) fn threshold(&self) -> i64 {
        match self.deferrals.load(SeqCst) {
            0 => USUAL_PAGES,
            _ => DEFERRED_PAGES,
        }
    }

    fn defer(&self) -> Deferral<'_> {
        self.deferrals.fetch_add(1, SeqCst);
        Deferral(self)
    }
}

struct Deferral<'a>(&'a Checkpoints);

impl Drop for Deferral<'_> {
    fn drop(&mut self) {
        self.0.deferrals.fetch_sub(1, SeqCst);
    }
}

pub(crate) async fn run_if_due(writer: &mut Connection, threshold: i64) -> Result<(), StoreError> {
    match writer.row(MEASURE, &[]).await? {
        Some(log) if log.int(1)? >= threshold => writer.script(COPY).await,
        _ => Ok(()),
    }
}

/// How much of the log is not in the file yet.
pub(crate) async fn uncopied_bytes(writer: &mut Connection) -> Result<u64, StoreError> {
    match writer.row(MEASURE, &[]).await? {
        Some(log) => Ok((log.int(1)? - log.int(2)?).max(0) as u64 * PAGE_BYTES),
        None => Ok(0),
    }
}

/// Copies the log and gives its room back to the disk, as far as readers and the disk allow.
pub(crate) async fn empty_log(writer: &mut Connection) {
    let emptied = writer.script(COPY_AND_TRUNCATE).await;
    if let Err(error) = emptied.and(writer.script(super::USUAL_PATIENCE).await) {
        tracing::debug!(%error, "the write-ahead log was not emptied");
    }
}

impl Shared {
    /// Commits a transaction that changes pages far apart, without making other writers wait for their copy.
    pub(crate) async fn submit_scattered(
        &self,
        transaction: Transaction,
    ) -> Result<(), StoreError> {
        if self.pools.file().is_none() {
            return self
                .submit(Actor::Server, vec![transaction])
                .await
                .map(drop);
        }
        let deferral = self.checkpoints.defer();
        self.submit(Actor::Server, vec![transaction]).await?;
        self.pools.writer().await?.script(COPY).await?;
        drop(deferral);
        // The log starts over only once all of it is copied, which only the writer can bring about.
        self.submit(Actor::Server, vec![Transaction::default()])
            .await
            .map(drop)
    }
}
