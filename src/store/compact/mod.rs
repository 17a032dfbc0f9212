//! Dropping history by age, by changes and by bytes, so that the database does not grow under churn.
//! A version that the trash holds stays in the log.

pub(super) mod bytes;
mod pace;
mod terms;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use self::pace::{Pace, Pacer};
use super::db::sql::{Connection, params};
use super::{Revision, Shared, Store, StoreError, StoreOptions, Transaction, read, timeline};
use crate::store::Actor;

const INTERVAL: Duration = Duration::from_secs(2);
/// Revisions for each commit: few, so that other writers get their turn.
const SHORTEST_STEP: i64 = 128;
const LONGEST_STEP: i64 = 4096;
/// Steps grow with the backlog, so that compaction keeps up with any rate of writes.
const BACKLOG_PER_REVISION: i64 = 4096;

const DROP_DEAD_TERMS: &str = "DELETE FROM terms WHERE (entry, serial) IN (SELECT entry, serial FROM dead_terms WHERE revision <= ?)";
const FORGET_DEAD_TERMS: &str = "DELETE FROM dead_terms WHERE revision <= ?";

impl Store {
    /// Drops the history before `revision`. Watches and pages from before it then expire.
    pub(crate) async fn compact(&self, revision: Revision) -> Result<(), StoreError> {
        self.shared.compact(revision, Pace::Full).await
    }

    /// Drops all history and skips a revision, so that every revision handed out so far has expired.
    pub(crate) async fn expire_history(&self) -> Result<(), StoreError> {
        let head = self.sync().await?;
        self.compact(head).await?;
        let skip = "UPDATE history SET compacted = ? WHERE compacted < ?";
        self.commit(
            Actor::Server,
            Transaction::default().statement(skip, params![head + 1, head + 1]),
        )
        .await
        .map(drop)?;
        // The next commit starts from the skipped revision, and shows it to readers.
        self.commit(Actor::Server, Transaction::default())
            .await
            .map(drop)?;
        self.shared.horizon.raise_to(head + 1);
        Ok(())
    }
}

impl Shared {
    /// Drops the history after `done` and up to `next`. Readers find it expired from now on, before its rows go.
    pub(super) fn compaction_step(&self, done: Revision, next: Revision) -> Transaction {
        self.horizon.raise_to(next);
        let replaced = "DELETE FROM log WHERE revision IN (
            SELECT previous FROM log l WHERE revision > ? AND revision <= ? AND previous + 0 > 0
                AND (SELECT 1 FROM trash t WHERE t.replaced = l.revision LIMIT 1) IS NULL)";
        let removals = "DELETE FROM log WHERE revision > ? AND revision <= ? AND body IS NULL";
        let advance = "UPDATE history SET compacted = ? WHERE compacted < ?";
        Transaction::default()
            .statement(timeline::NOTE_START, params![next])
            .statement(replaced, params![done, next])
            .statement(removals, params![done, next])
            .statement(DROP_DEAD_TERMS, params![next])
            .statement(FORGET_DEAD_TERMS, params![next])
            .statement(advance, params![next, next])
    }

    async fn compact(&self, revision: Revision, pace: Pace) -> Result<(), StoreError> {
        let (head, start) = read::history_span(&mut self.pools.reader().await?).await?;
        let end = revision.min(head);
        let mut pacer = Pacer::new(self, pace, start);
        let mut swept = start;
        while pacer.done < end {
            let done = pacer.done;
            let backlog = self.feed.head() - done;
            let length = (backlog / BACKLOG_PER_REVISION).clamp(SHORTEST_STEP, LONGEST_STEP);
            // Large objects fill the disk in fewer revisions than a usual step has.
            let overdue = self.history_bytes.overdue().min(done + LONGEST_STEP);
            let next = end.min(overdue.max(done + length));
            if swept < next {
                swept = self.sweep_terms(end, &mut pacer).await?;
            }
            pacer.done = next;
            let step = self.compaction_step(done, next);
            pacer.step(step, (next - done) as f64).await?;
        }
        Ok(())
    }
}

/// Within a write transaction, drops all history and moves the revision past `beyond`, and past any that a
/// lost copy of this database can have handed out: no database commits a million changes a second, so
/// none has overtaken the clock's microseconds.
pub(super) async fn leap(
    connection: &mut Connection,
    beyond: Revision,
) -> Result<Revision, StoreError> {
    let (head, _) = read::history_span(connection).await?;
    let revision = (head.max(beyond) + 1).max(Revision(jiff::Timestamp::now().as_microsecond()));
    // Two statements: under an OR, PostgreSQL rereads the subquery for each row once it outgrows `work_mem`.
    let drop_replaced =
        "DELETE FROM log WHERE revision IN (
        SELECT previous FROM log l WHERE previous > 0 AND NOT EXISTS (SELECT 1 FROM trash t WHERE t.replaced = l.revision))";
    connection.execute(drop_replaced, &[]).await?;
    let drop_removals = "DELETE FROM log WHERE body IS NULL";
    connection.execute(drop_removals, &[]).await?;
    for sql in [DROP_DEAD_TERMS, FORGET_DEAD_TERMS] {
        connection.execute(sql, &params![revision]).await?;
    }
    let set = "UPDATE history SET compacted = ?";
    connection.execute(set, &params![revision]).await?;
    Ok(revision)
}

pub(super) async fn run(shared: Arc<Shared>, options: StoreOptions) {
    let compact_for_ever = async {
        // Which revision was the latest when. Age counts from start-up at the earliest.
        let mut samples: VecDeque<(Instant, Revision)> = VecDeque::new();
        let mut is_measured = false;
        // History is wanted gone up to `target`, and known to be gone up to `done`.
        let mut target = Revision::ZERO;
        let mut done = shared.horizon.get();
        loop {
            let head = shared.feed.head();
            if samples.back().is_none_or(|(_, revision)| *revision < head) {
                samples.push_back((Instant::now(), head));
            }
            let _ = tokio::time::timeout(INTERVAL, shared.history_bytes.exceeded.notified()).await;
            is_measured = is_measured || shared.measure_earlier_history().await.is_ok();
            target = target
                .max(head - i64::from(options.history_changes))
                .max(shared.history_bytes.expired());
            while let Some((_, revision)) =
                samples.pop_front_if(|(at, _)| at.elapsed() >= options.history_age)
            {
                target = target.max(revision);
            }
            if target > done && *shared.leading.borrow() {
                match shared.compact(target, Pace::Yielding).await {
                    Ok(()) => done = target,
                    Err(error) => tracing::warn!(%error, "history was not compacted"),
                }
            }
        }
    };
    shared.stop.run_until_cancelled(compact_for_ever).await;
}
