//! Dropping history by age and by size, so that the database does not grow under churn.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::sql::{Connection, params};
use super::{Revision, Shared, Store, StoreError, StoreOptions, Transaction, read};

const INTERVAL: Duration = Duration::from_secs(2);
/// Revisions for each commit: few, so that other writers get their turn.
const SHORTEST_STEP: Revision = 128;
const LONGEST_STEP: Revision = 4096;
/// Steps grow with the backlog, so that compaction keeps up with any rate of writes.
const BACKLOG_PER_REVISION: Revision = 4096;
/// How many times its own duration a step in the background may be followed by a rest.
const LONGEST_REST: f64 = 7.0;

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
        self.commit(Transaction::default().statement(skip, params![head + 1, head + 1]))
            .await
            .map(drop)?;
        // The next commit starts from the skipped revision, and shows it to readers.
        self.commit(Transaction::default()).await.map(drop)?;
        self.shared.horizon.fetch_max(head + 1, Ordering::SeqCst);
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Full,
    /// Leaves the database to other writers, as far as that does not let it grow.
    Yielding,
}

/// The rest after a step that leaves compaction twice as fast as new versions come. Removals take hardly any
/// room, so a large deletion is not slowed by dropping what it has removed.
fn rest(step: Duration, dropped: Revision, written: u64) -> Duration {
    let lead = dropped as f64 / (2 * written.max(1)) as f64;
    step.mul_f64((lead - 1.0).clamp(0.0, LONGEST_REST))
}

impl Shared {
    async fn compact(&self, revision: Revision, pace: Pace) -> Result<(), StoreError> {
        let (head, mut done) = read::history_span(&mut self.pools.reader().await?).await?;
        while done < revision.min(head) {
            let (started, head_before) = (Instant::now(), self.feed.head());
            let written_before = self.versions_written.load(Ordering::Relaxed);
            let length =
                ((head_before - done) / BACKLOG_PER_REVISION).clamp(SHORTEST_STEP, LONGEST_STEP);
            let next = revision.min(head).min(done + length);
            self.horizon.fetch_max(next, Ordering::SeqCst);
            let step = Transaction::default()
                .statement(
                    "DELETE FROM log WHERE revision IN (SELECT previous FROM log WHERE revision > ? AND revision <= ?)",
                    params![done, next],
                )
                .statement(
                    "DELETE FROM log WHERE revision > ? AND revision <= ? AND body IS NULL",
                    params![done, next],
                )
                .statement("UPDATE history SET compacted = ? WHERE compacted < ?", params![next, next]);
            self.submit_scattered(step).await?;
            if pace == Pace::Yielding && self.feed.head() > head_before {
                let written = self.versions_written.load(Ordering::Relaxed) - written_before;
                tokio::time::sleep(rest(started.elapsed(), next - done, written)).await;
            }
            done = next;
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
    let revision = (head.max(beyond) + 1).max(jiff::Timestamp::now().as_microsecond());
    let drop_history = "DELETE FROM log WHERE body IS NULL OR revision IN (SELECT previous FROM log WHERE previous > 0)";
    connection.execute(drop_history, &[]).await?;
    let set = "UPDATE history SET compacted = ?";
    connection.execute(set, &params![revision]).await?;
    Ok(revision)
}

pub(super) async fn run(shared: Arc<Shared>, options: StoreOptions) {
    let compact_for_ever = async {
        // Which revision was the latest when. Age counts from start-up at the earliest.
        let mut samples: VecDeque<(Instant, Revision)> = VecDeque::new();
        loop {
            let head = shared.feed.head();
            if samples.back().is_none_or(|(_, revision)| *revision < head) {
                samples.push_back((Instant::now(), head));
            }
            tokio::time::sleep(INTERVAL).await;
            let mut target = head - Revision::from(options.history_changes);
            while let Some((_, revision)) =
                samples.pop_front_if(|(at, _)| at.elapsed() >= options.history_age)
            {
                target = target.max(revision);
            }
            if target > shared.horizon.load(Ordering::SeqCst)
                && *shared.leading.borrow()
                && let Err(error) = shared.compact(target, Pace::Yielding).await
            {
                tracing::warn!(%error, "history was not compacted");
            }
        }
    };
    shared.stop.run_until_cancelled(compact_for_ever).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compaction_rests_only_while_it_outruns_the_writers() {
        for (written, seconds) in [(0, 7), (1, 7), (16, 3), (64, 0), (5000, 0)] {
            let rested = rest(Duration::from_secs(1), 128, written);
            assert_eq!(rested, Duration::from_secs(seconds), "{written}");
        }
    }
}
