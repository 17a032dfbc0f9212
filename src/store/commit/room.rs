//! Keeping room on the disk of a SQLite file.
//!
//! A commit goes to the write-ahead log, and a checkpoint later copies it into the file. If the file cannot
//! grow by then, the log can never start over, and nothing commits any more: not even what would free room.
//! So near the end of the disk the writer empties the log before each commit, and rolls back a commit that
//! would leave too little. Ordinary writes stop first, which leaves a reserve to deletions and compaction.

use std::path::Path;

use crate::store::db::sql::Connection;
use crate::store::db::sqlite::checkpoint::{self, PAGE_BYTES};
use crate::store::db::sqlite::copy::beside;
use crate::store::{Event, StoreError, Transaction, Write};

/// The reserve is this, or a quarter of a disk that is small.
const LARGEST_RESERVE: u64 = 32 << 20;
/// About what the pages take that one write, or one statement, changes beside its document.
const PAGES_PER_WRITE: u64 = 32 << 10;
const PAGES_PER_STATEMENT: u64 = 128 << 10;
/// SQLite holds up to this much of a transaction in memory, and writes the rest to the log at once.
const PAGE_CACHE: u64 = 2 << 20;
/// What a deletion may add to an object: a timestamp, finalizers and conditions.
const DELETION_MARK: usize = 4 << 10;

/// How much of the reserve a commit may use, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// None of it: the commit adds data.
    Ordinary,
    /// Half: the commit takes a deletion a step further, for which it copies an object.
    Deleting,
    /// All: the commit removes objects, compacts, or keeps the collector's books.
    Freeing,
}

impl Claim {
    fn of(event: &Event) -> Self {
        let (old, new) = match (&event.old, &event.new) {
            (_, None) => return Self::Freeing,
            (None, _) => return Self::Ordinary,
            (Some(old), Some(new)) => (&old.document, &new.document),
        };
        let is_terminating = new.metadata().is_ok_and(|new| new.is_terminating());
        let allowance = if is_terminating { DELETION_MARK } else { 0 };
        if new.bytes().len() < old.bytes().len() + allowance {
            Self::Deleting
        } else {
            Self::Ordinary
        }
    }
}

/// In bytes.
#[derive(Clone, Copy)]
struct Disk {
    available: u64,
    reserve: u64,
}

impl Disk {
    /// None on a file system that does not tell its size.
    fn of(file: &Path) -> Option<Self> {
        let stats = fs4::statvfs(file).ok()?;
        (stats.total_space() > 0).then(|| Self {
            available: stats.available_space(),
            reserve: LARGEST_RESERVE.min(stats.total_space() / 4),
        })
    }
}

/// Whether the disk is so full that ordinary writes may be refused.
pub(crate) fn is_low(file: &Path) -> bool {
    Disk::of(file).is_some_and(|disk| disk.available < disk.reserve + PAGE_CACHE)
}

/// What a commit would leave of the disk, in bytes.
#[derive(Clone, Copy)]
struct Balance {
    disk: Disk,
    /// By how much the next checkpoint must extend the file.
    growth: u64,
    /// Free pages within the file. SQLite uses them before it extends the file.
    reusable: u64,
    /// The length of the log, which is free again after a checkpoint.
    log: u64,
    /// What the commit has yet to write to the log.
    unwritten: u64,
}

impl Balance {
    fn allows(self, claim: Claim) -> bool {
        let Disk { available, reserve } = self.disk;
        let can_checkpoint = self.growth == 0 || available >= self.growth + self.unwritten;
        let left = (available + self.log).saturating_sub(self.growth);
        can_checkpoint
            && match claim {
                Claim::Ordinary => left + self.reusable >= reserve,
                Claim::Deleting => self.growth == 0 || left >= reserve / 2,
                Claim::Freeing => true,
            }
    }
}

/// The check that a commit near the end of the disk must pass.
pub(super) struct RoomCheck<'a> {
    file: &'a Path,
    transactions: &'a [&'a Transaction],
}

impl<'a> RoomCheck<'a> {
    /// Called before the transaction begins. Gives none if there is plenty of room.
    pub(super) async fn prepare(
        writer: &mut Connection,
        file: &'a Path,
        transactions: &'a [&'a Transaction],
    ) -> Result<Option<Self>, StoreError> {
        let size = estimated_size(transactions);
        // Once in the log, and once in the file.
        let needed = checkpoint::uncopied_bytes(writer).await? + 2 * size;
        if Disk::of(file).is_none_or(|disk| disk.available >= disk.reserve + needed) {
            return Ok(None);
        }
        checkpoint::empty_log(writer).await;
        // A long read can keep the log from being emptied. A large transaction reaches the log before it is
        // checked, and must not take the room that the earlier commits need in the file.
        let uncopied = checkpoint::uncopied_bytes(writer).await?;
        if uncopied > 0
            && size > PAGE_CACHE
            && Disk::of(file).is_some_and(|disk| disk.available < uncopied + size)
        {
            return Err(StoreError::Full);
        }
        Ok(Some(Self { file, transactions }))
    }

    /// Called just before the commit, with the changes that it makes.
    pub(super) async fn verify(
        &self,
        writer: &mut Connection,
        events: &[Event],
    ) -> Result<(), StoreError> {
        let claims = self.transactions.iter().filter_map(|transaction| {
            if transaction.is_trial || !transaction.to_index.is_empty() {
                return Some(Claim::Ordinary);
            }
            let is_idle = transaction.statements.is_empty()
                && transaction.dead_terms.is_empty()
                && transaction.trash.taken.is_empty();
            (!is_idle).then_some(Claim::Freeing)
        });
        let claim = claims.chain(events.iter().map(Claim::of)).min();
        let (Some(claim), Some(disk)) = (claim, Disk::of(self.file)) else {
            return Ok(());
        };
        let length = |file: &Path| file.metadata().map_or(0, |file| file.len());
        let pages = writer.int("PRAGMA page_count", &[]).await? as u64;
        let free_pages = writer.int("PRAGMA freelist_count", &[]).await? as u64;
        let balance = Balance {
            disk,
            growth: (pages * PAGE_BYTES).saturating_sub(length(self.file)),
            reusable: free_pages * PAGE_BYTES,
            log: length(&beside(self.file, "-wal")),
            unwritten: estimated_size(self.transactions).min(PAGE_CACHE),
        };
        if balance.allows(claim) {
            Ok(())
        } else {
            Err(StoreError::Full)
        }
    }
}

fn estimated_size(transactions: &[&Transaction]) -> u64 {
    let of_write = |write: &Write| PAGES_PER_WRITE + write.draft().map_or(0, |d| d.size() as u64);
    let of_transaction = |transaction: &&Transaction| {
        transaction.writes.iter().map(of_write).sum::<u64>()
            + PAGES_PER_WRITE * transaction.to_index.len() as u64
            + PAGE_BYTES * transaction.dead_terms.len() as u64
            + PAGES_PER_STATEMENT * transaction.statements.len() as u64
    };
    transactions.iter().map(of_transaction).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_writes_stop_first_and_no_commit_outgrows_the_disk() {
        use Claim::*;
        // Of a reserve of 32: what is available, the growth, what is reusable, and who may commit.
        let cases: [(&str, u64, u64, u64, &[Claim]); 6] = [
            ("room to spare", 40, 8, 0, &[Ordinary, Deleting, Freeing]),
            ("into the reserve", 40, 9, 0, &[Deleting, Freeing]),
            ("past half of it", 20, 5, 0, &[Freeing]),
            ("past the disk's end", 5, 5, 0, &[]),
            ("within the file", 0, 0, 1, &[Deleting, Freeing]),
            ("after deletions", 16, 0, 16, &[Ordinary, Deleting, Freeing]),
        ];
        for (case, available, growth, reusable, want) in cases {
            let balance = Balance {
                disk: Disk {
                    available,
                    reserve: 32,
                },
                growth,
                reusable,
                log: 0,
                unwritten: 1,
            };
            let mut allowed = vec![Ordinary, Deleting, Freeing];
            allowed.retain(|claim| balance.allows(*claim));
            assert_eq!(allowed, want, "{case}");
        }
    }
}
