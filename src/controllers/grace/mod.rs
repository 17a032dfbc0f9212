//! Grace periods: calls the pre-stop hook when one starts, and makes the final DELETE when it runs out.
//!
//! A period is counted on the monotonic clock. The timestamp is only read for periods that began before this
//! process did.

mod hook;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use tokio::sync::watch;

use self::hook::Hooks;
use super::runner::{Controller, Next};
use crate::lifecycle::DeleteOptions;
use crate::meta::{ApiError, Moment, ObjectKey};
use crate::registry::Registry;
use crate::store::{Revision, Terminating};

const BATCH: usize = 512;

pub(super) struct Grace {
    registry: Registry,
    changed: watch::Receiver<()>,
    started_at: Revision,
    /// Periods written up to this revision have a timer.
    seen: Revision,
    /// By uid.
    timers: HashMap<String, Timer>,
    deadlines: BTreeSet<(Moment, String)>,
    hooks: Hooks,
    /// With this many timers, those of periods that a DELETE has ended are looked for.
    prune_at: usize,
}

struct Timer {
    key: ObjectKey,
    period: i64,
    deadline: Moment,
}

impl Grace {
    pub(super) fn new(registry: &Registry) -> Self {
        Self {
            registry: registry.clone(),
            changed: registry.store.terminating_changed(),
            started_at: registry.store.revision(),
            seen: 0,
            timers: HashMap::new(),
            deadlines: BTreeSet::new(),
            hooks: Hooks::new(registry),
            prune_at: BATCH,
        }
    }

    /// Starts the timer of a new period, or brings that of a shortened one forward by the difference.
    fn track(&mut self, object: Terminating) {
        let clock = &self.registry.clock;
        let deadline = match self.timers.get(&object.uid) {
            Some(timer) => {
                self.deadlines.remove(&(timer.deadline, object.uid.clone()));
                timer
                    .deadline
                    .saturating_sub(seconds(timer.period - object.grace))
            }
            None => {
                let left = match object.revision <= self.started_at {
                    true => object
                        .deadline()
                        .saturating_sub(clock.now().as_second())
                        .min(object.grace),
                    false => object.grace,
                };
                let deadline = clock.moment().saturating_add(seconds(left));
                if left > 0 {
                    self.hooks.start(&object.key, &object.uid, deadline);
                }
                deadline
            }
        };
        self.hooks.shorten(&object.uid, deadline);
        self.deadlines.insert((deadline, object.uid.clone()));
        self.timers.insert(
            object.uid,
            Timer {
                key: object.key,
                period: object.grace,
                deadline,
            },
        );
    }

    /// A period may be of any length, so the timers of those that ended early cannot be left to run out.
    async fn prune(&mut self) -> Result<(), ApiError> {
        let running = self.registry.store.in_grace(0, i32::MAX as usize).await?;
        let running: HashSet<_> = running.into_iter().map(|object| object.uid).collect();
        for (uid, timer) in self.timers.extract_if(|uid, _| !running.contains(uid)) {
            self.hooks.forget(&uid);
            self.deadlines.remove(&(timer.deadline, uid));
        }
        self.prune_at = BATCH + 2 * running.len();
        Ok(())
    }

    /// The final DELETE, on that uid only. Finalizers still hold the object.
    async fn expire(&mut self, due: Vec<(Moment, String)>) -> Result<(), ApiError> {
        let mut expired = Vec::with_capacity(due.len());
        for (_, uid) in &due {
            if let Some(timer) = self.timers.get(uid) {
                expired.extend(self.registry.current(&timer.key, uid).await?);
            }
        }
        let options = DeleteOptions {
            grace_period: Some(0),
            ..DeleteOptions::default()
        };
        self.registry.delete_each(&expired, &options).await?;
        for entry in due {
            self.deadlines.remove(&entry);
            self.timers.remove(&entry.1);
            self.hooks.forget(&entry.1);
        }
        Ok(())
    }
}

impl Controller for Grace {
    const NAME: &'static str = "grace periods";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let changed = self.registry.store.in_grace(self.seen, BATCH).await?;
        let has_more = changed.len() == BATCH;
        // The index may be ahead of what readers are shown, and a hook must see the marked object.
        let latest = changed.last().map_or(self.seen, |last| last.revision);
        self.registry.store.reach(latest).await;
        self.registry.catalog.refresh().await?;
        self.seen = latest;
        changed.into_iter().for_each(|object| self.track(object));
        self.hooks.reap();
        if self.timers.len() >= self.prune_at {
            self.prune().await?;
        }

        let now = self.registry.clock.moment();
        let due: Vec<_> = self
            .deadlines
            .iter()
            .take_while(|(deadline, _)| *deadline <= now)
            .take(BATCH)
            .cloned()
            .collect();
        if has_more || !due.is_empty() {
            return self.expire(due).await.map(|()| Next::Now);
        }
        Ok(self
            .deadlines
            .first()
            .map_or(Next::WhenWoken, |(deadline, _)| Next::At(*deadline)))
    }

    async fn woken(&mut self) {
        // The store outlives its controllers, so the wait cannot fail.
        let _ = self.changed.changed().await;
    }
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.try_into().unwrap_or(0))
}
