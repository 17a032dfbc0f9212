//! How long compaction rests between its commits.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use crate::store::{Revision, Shared, StoreError, Transaction};

/// How many times its own duration a step in the background may be followed by a rest.
const LONGEST_REST: f64 = 7.0;
/// A version makes at most two revisions, its own and a removal, so this is twice as fast as any churn.
const DROPPED_PER_VERSION: f64 = 4.0;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    Full,
    /// Leaves the database to other writers, as far as that does not let it grow.
    Yielding,
}

/// Holds compaction to `DROPPED_PER_VERSION`. Removals take hardly any room and do not hurry it, so a large
/// deletion is not slowed by dropping what it has removed.
#[derive(Default)]
struct Lead {
    /// By how many compaction is ahead of the writers, capped at one step. Negative while it is behind.
    revisions: f64,
}

impl Lead {
    /// How long to rest after a step. `written` is the versions written since the previous step ended, so it
    /// includes those of the last rest, when writers are fastest.
    fn rest_after(&mut self, step: Duration, dropped: f64, written: u64) -> Duration {
        let called_for = DROPPED_PER_VERSION * written as f64;
        self.revisions = (self.revisions + dropped - called_for).min(dropped);
        step.mul_f64((self.revisions / called_for.max(1.0)).clamp(0.0, LONGEST_REST))
    }
}

/// Commits the steps of one compaction.
pub(super) struct Pacer<'a> {
    shared: &'a Shared,
    pace: Pace,
    lead: Lead,
    /// How many versions had been written when the last step ended.
    written: u64,
    /// How far history is dropped. There is no rest while more of it is overdue.
    pub done: Revision,
}

impl<'a> Pacer<'a> {
    pub(super) fn new(shared: &'a Shared, pace: Pace, done: Revision) -> Self {
        Self {
            shared,
            pace,
            lead: Lead::default(),
            written: shared.versions_written.load(Ordering::Relaxed),
            done,
        }
    }

    /// Commits a step that counts for so many revisions, and rests if others have written meanwhile.
    pub(super) async fn step(
        &mut self,
        step: Transaction,
        revisions: f64,
    ) -> Result<(), StoreError> {
        let shared = self.shared;
        let (started, head_before) = (Instant::now(), shared.feed.head());
        shared.submit_scattered(step).await?;
        let written = shared.versions_written.load(Ordering::Relaxed) - self.written;
        self.written += written;
        let rest = self.lead.rest_after(started.elapsed(), revisions, written);
        let may_rest = self.pace == Pace::Yielding && shared.history_bytes.overdue() <= self.done;
        if may_rest && shared.feed.head() > head_before && !rest.is_zero() {
            tokio::time::sleep(rest).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_secs(1);

    #[test]
    fn compaction_rests_only_while_it_outruns_the_writers() {
        for (written, seconds) in [(0, 7), (1, 7), (8, 3), (32, 0), (5000, 0)] {
            let rested = Lead::default().rest_after(STEP, 128.0, written);
            assert_eq!(rested, Duration::from_secs(seconds), "{written}");
        }
    }

    #[test]
    fn compaction_is_twice_as_fast_as_creates_and_deletes_that_speed_up_while_it_rests() {
        for (during_step, per_second_of_rest) in [(16, 16.0), (16, 64.0), (2, 200.0)] {
            let (mut lead, mut rest) = (Lead::default(), Duration::ZERO);
            let (mut made, mut dropped) = (0, 0);
            for _ in 0..1000 {
                let creates = during_step + (rest.as_secs_f64() * per_second_of_rest) as u64;
                rest = lead.rest_after(STEP, 128.0, creates);
                (made, dropped) = (made + 2 * creates, dropped + 128);
            }
            let ratio = f64::from(dropped) / made as f64;
            assert!((1.9..2.1).contains(&ratio), "{during_step}: {ratio}");
        }
    }
}
