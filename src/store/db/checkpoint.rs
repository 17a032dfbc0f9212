//! Who copies a SQLite file's write-ahead log into the file, and when.
//!
//! As a rule the writer does, between commits. But compaction dirties pages all over the file, and syncing
//! those takes tens of milliseconds. So it copies its own pages, while the writer goes on committing.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::direct::Direct;
use crate::store::{Shared, StoreError, Transaction};

/// The length of the log, in pages, at which the writer copies it: as a rule, and during compaction.
const USUAL_PAGES: i64 = 1000;
const DEFERRED_PAGES: i64 = 4000;

/// Gives whether it was kept out, the pages in the log, and how many of them have been copied.
const MEASURE: &str = "PRAGMA wal_checkpoint(NOOP)";
const COPY: &str = "PRAGMA wal_checkpoint(PASSIVE)";
const COPY_AND_TRUNCATE: &str = "PRAGMA wal_checkpoint(TRUNCATE)";
/// Longer than a server's own reads take. A backup's is not waited for.
const WAIT_FOR_READERS: Duration = Duration::from_millis(20);
/// SQLite's default, which crdlite never changes.
const PAGE_BYTES: u64 = 4096;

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

pub(crate) fn run_if_due(writer: &Direct, threshold: i64) -> Result<(), StoreError> {
    match writer.rows(MEASURE, &[])?.first() {
        Some(log) if log.int(1)? >= threshold => writer.rows(COPY, &[]).map(drop),
        _ => Ok(()),
    }
}

/// How much of the log is not in the file yet.
pub(crate) fn uncopied_bytes(writer: &Direct) -> Result<u64, StoreError> {
    match writer.rows(MEASURE, &[])?.first() {
        Some(log) => Ok((log.int(1)? - log.int(2)?).max(0) as u64 * PAGE_BYTES),
        None => Ok(0),
    }
}

/// Copies the log and gives its room back to the disk, as far as readers and the disk allow.
pub(crate) fn empty_log(writer: &Direct) {
    let emptied = writer
        .set_busy_timeout(WAIT_FOR_READERS)
        .and_then(|()| writer.rows(COPY_AND_TRUNCATE, &[]));
    if let Err(error) = emptied.and(writer.set_busy_timeout(super::sqlite::BUSY_TIMEOUT)) {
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
            return self.submit(vec![transaction]).await.map(drop);
        }
        let deferral = self.checkpoints.defer();
        self.submit(vec![transaction]).await?;
        self.pools.writer().await?.rows(COPY, &[]).await?;
        drop(deferral);
        // The log starts over only once all of it is copied, which only the writer can bring about.
        self.submit(vec![Transaction::default()]).await.map(drop)
    }
}
