//! Grace periods: calls the pre-stop hook when one starts, and makes the final DELETE when it runs out.
//!
//! A period is counted on the monotonic clock. The timestamp is only read for periods that began before this
//! controller did, or that there was no timer for. Memory does not grow with the number of periods: what has
//! no timer, or waits for its call of the hook, is found again in the store's index.

mod hook;
#[cfg(test)]
mod tests;
mod timers;

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::watch;

use self::hook::Hooks;
use self::timers::{Timer, Timers, seconds};
use super::runner::{Controller, Next};
use crate::lifecycle::DeleteOptions;
use crate::meta::ApiError;
use crate::registry::Registry;
use crate::store::{Revision, Terminating};

const BATCH: usize = 512;
/// About ten megabytes.
const MAX_TIMERS: usize = 32_768;
/// The most that one commit of final DELETEs reads.
const MAX_BATCH_BYTES: usize = 4 << 20;

pub(super) struct Grace {
    registry: Arc<Registry>,
    changed: watch::Receiver<()>,
    started_at: Revision,
    /// The periods written up to this revision have been given a timer.
    timed_up_to: Revision,
    /// How far the search for periods that lost their timer has come, while one is under way.
    search: Option<Revision>,
    /// Periods written after this revision, and up to `timed_up_to`, may wait for a call of their hook.
    calls_wait_after: Option<Revision>,
    timers: Timers,
    hooks: Hooks,
}

impl Grace {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        Self {
            registry: registry.clone(),
            changed: registry.store.terminating_changed(),
            started_at: registry.store.revision(),
            timed_up_to: Revision::ZERO,
            search: None,
            calls_wait_after: None,
            timers: Timers::new(MAX_TIMERS),
            hooks: Hooks::new(registry),
        }
    }

    /// The next periods that were written after a revision.
    async fn periods_after(
        &self,
        after: Revision,
        limit: usize,
    ) -> Result<Vec<Terminating>, ApiError> {
        let periods = self.registry.store.in_grace(after, limit).await?;
        // The index may be ahead of what readers are shown, and a hook must see the marked object.
        if let Some(last) = periods.last() {
            self.registry.store.reach(last.revision).await;
        }
        self.registry.catalog.refresh().await?;
        Ok(periods)
    }

    /// Takes a period's timer out, up to date, or makes one.
    fn take_timer(&mut self, object: &Terminating) -> Timer {
        if let Some(mut timer) = self.timers.remove(&object.uid)
            && timer.deletion == object.deletion
        {
            timer.shorten(object.grace);
            return timer;
        }
        let clock = &self.registry.clock;
        let by_timestamp = object
            .deadline()
            .saturating_sub(clock.steady_now().as_second());
        let may_have_had_timer = object.revision <= self.timed_up_to
            || self.search.is_some()
            || self.timers.has_dropped_any();
        let left = if object.revision <= self.started_at {
            by_timestamp
        } else if may_have_had_timer {
            // The timestamp is rounded down, and no period may be cut short.
            by_timestamp.saturating_add(1)
        } else {
            object.grace
        };
        Timer {
            key: object.key.clone(),
            deletion: object.deletion,
            period: object.grace,
            deadline: clock
                .moment()
                .saturating_add(seconds(left.min(object.grace))),
            is_hook_called: false,
        }
    }

    /// Starts or shortens the period's timer, and calls its hook or leaves the call to wait for its turn.
    fn track(&mut self, object: Terminating) {
        let mut timer = self.take_timer(&object);
        self.hooks.shorten(&object.uid, timer.deadline);
        if !timer.is_hook_called
            && timer.deadline > self.registry.clock.moment()
            && let Some(hook) = self.hooks.of(&object.key)
        {
            if self.calls_wait_after.is_none() && self.hooks.free_turns() > 0 {
                self.hooks
                    .start(hook, &object.key, &object.uid, timer.deadline);
                timer.is_hook_called = true;
            } else {
                self.calls_wait_after.get_or_insert(object.revision - 1);
            }
        }
        self.timers.insert(object.uid, timer);
    }

    async fn track_changes(&mut self) -> Result<Next, ApiError> {
        let periods = self.periods_after(self.timed_up_to, BATCH).await?;
        let next = if periods.len() == BATCH {
            Next::Now
        } else {
            Next::WhenWoken
        };
        for period in periods {
            let revision = period.revision;
            self.track(period);
            self.timed_up_to = revision;
        }
        Ok(next)
    }

    async fn start_waiting_calls(&mut self) -> Result<Next, ApiError> {
        let Some(after) = self
            .calls_wait_after
            .filter(|_| self.hooks.free_turns() > 0)
        else {
            return Ok(Next::WhenWoken);
        };
        let mut periods = self.periods_after(after, self.hooks.free_turns()).await?;
        periods.retain(|period| period.revision <= self.timed_up_to);
        let last = periods.last().map(|last| last.revision);
        // There is a turn for each of them.
        self.calls_wait_after = None;
        periods.into_iter().for_each(|period| self.track(period));
        self.calls_wait_after = last;
        Ok(Next::Now)
    }

    /// Once a period without a timer is due, reads all periods again, a batch at a time.
    async fn restore_timers(&mut self) -> Result<Next, ApiError> {
        if self.search.is_none()
            && self
                .timers
                .take_dropped_if_due(self.registry.clock.moment())
        {
            self.search = Some(Revision::ZERO);
        }
        let Some(after) = self.search else {
            return Ok(Next::WhenWoken);
        };
        let mut periods = self.periods_after(after, BATCH).await?;
        periods.retain(|period| period.revision <= self.timed_up_to);
        self.search = periods.last().map(|last| last.revision);
        for period in periods {
            let timer = self.take_timer(&period);
            self.timers.insert(period.uid, timer);
        }
        Ok(Next::Now)
    }

    /// The final DELETE, on that uid only, and only while the deletion that began the period stands. Finalizers
    /// still hold the object. One that changes meanwhile keeps its timer, and is tried again.
    async fn expire(&mut self) -> Result<Next, ApiError> {
        let Registry { store, editor, .. } = &*self.registry;
        let due = self.timers.due(self.registry.clock.moment()).take(BATCH);
        let due: Vec<_> = due
            .map(|(uid, timer)| (uid.clone(), timer.key.clone(), timer.deletion))
            .collect();
        if due.is_empty() {
            let next = self.timers.next_deadline();
            return Ok(next.map_or(Next::WhenWoken, Next::At));
        }
        let keys: Vec<_> = due.iter().map(|(_, key, _)| key.clone()).collect();
        let indexed = store.terminating_among(&keys).await?;
        let indexed: HashMap<_, _> = indexed.iter().map(|row| (&row.key, row)).collect();
        self.registry.catalog.refresh().await?;
        let options = DeleteOptions {
            grace_period: Some(0),
            ..DeleteOptions::default()
        };
        let mut tried = Vec::new();
        let mut transactions = Vec::new();
        let mut bytes = 0;
        for (uid, key, deletion) in due {
            if bytes > MAX_BATCH_BYTES {
                break;
            }
            let Some(row) = indexed
                .get(&key)
                .filter(|row| row.uid == uid && row.deletion == deletion)
            else {
                self.timers.remove(&uid);
                continue;
            };
            let stored = store.get(&key).await?;
            if let Some(stored) = stored.filter(|stored| stored.revision == row.revision) {
                bytes += stored.document.bytes().len();
                let metadata = stored.document.metadata()?;
                let decision = editor.decide_deletion(&stored, &metadata, &options).await?;
                transactions.push(editor.carry_out(&stored, &decision).await?);
                tried.push(uid);
            }
        }
        let outcomes = store.commit_each(Self::ACTOR, transactions).await?;
        for (uid, outcome) in tried.iter().zip(outcomes) {
            if outcome.is_ok() {
                self.timers.remove(uid);
            }
        }
        Ok(Next::Now)
    }
}

impl Controller for Grace {
    const NAME: &'static str = "grace periods";

    async fn step(&mut self) -> Result<Next, ApiError> {
        self.hooks.forget_finished();
        let mut next = self.track_changes().await?;
        next = next.min(self.start_waiting_calls().await?);
        next = next.min(self.restore_timers().await?);
        Ok(next.min(self.expire().await?))
    }

    async fn woken(&mut self) {
        tokio::select! {
            // The store outlives its controllers, so the wait cannot fail.
            _ = self.changed.changed() => {}
            () = self.hooks.one_finished() => {}
        }
    }
}
