//! The garbage collector: it deletes objects whose owners are gone, and frees owners that wait for dependents.
//!
//! The engine in `lifecycle/` decides. This takes work from the store's queue, which `store/index/owners.rs`
//! explains, and commits what the engine answers. Work that is refused stays in the queue.

mod dependents;
mod owners;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::round::Round;
use super::runner::{Controller, Next};
use crate::lifecycle::{self, Action, Container};
use crate::meta::{ApiError, ObjectKey};
use crate::registry::Registry;
use crate::store::{Revision, Transaction};

/// How many objects one commit of the collector changes, roughly.
const BATCH: usize = 384;
/// A generation of no more objects than this shares its commit with the next, so a deep chain takes few commits.
const NARROW: usize = 64;
/// Owners are freed when no dependent is left to judge, which makes the outcome of a cascade predictable.
/// Under a steady stream of dependents they get a turn after this many steps.
const PATIENCE: u32 = 32;
/// Rings are looked for when all else is done, or when this many owners have been found blocked.
const MOST_BLOCKED: usize = 16_384;
/// The collector is not woken when a container loses what protected it, so it looks again after this long.
const PROTECTION_RETRY: Duration = Duration::from_secs(5);
/// Work that is refused during an undelete mostly has to wait for its end. It is tried again after this long.
const REFUSAL_RETRY: Duration = Duration::from_secs(1);

/// What a part of a step came to. A step comes to the greatest of its parts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    NoneLeft,
    /// An undelete runs, and no action of a commit was carried out.
    Refused,
    Done,
}

pub(super) struct Collector {
    registry: Arc<Registry>,
    changed: watch::Receiver<()>,
    has_started: bool,
    /// Whether an undelete ran when this step began.
    is_beside_undelete: bool,
    /// The revision at which this step looked for dependents. An owner that became due later waits for the next
    /// step, since the same commit may have left dependents to judge first.
    judged: Revision,
    steps_since_owners: u32,
    /// The owners that have been left waiting since the last search for rings, and that have owners themselves.
    blocked: BTreeSet<ObjectKey>,
    /// The CRDs and namespaces that only their protection keeps. The store queues any other object again
    /// when it loses its own.
    protected: BTreeSet<ObjectKey>,
}

impl Collector {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        Self {
            registry: registry.clone(),
            changed: registry.store.ownership_changed(),
            has_started: false,
            is_beside_undelete: false,
            judged: Revision::ZERO,
            steps_since_owners: 0,
            blocked: BTreeSet::new(),
            protected: BTreeSet::new(),
        }
    }

    /// Finds again what an earlier run held in memory, and what an earlier release could not resolve.
    async fn start(&mut self) -> Result<(), ApiError> {
        let store = &self.registry.store;
        for container in [Container::Definition, Container::Namespace] {
            self.protected
                .extend(store.owned(&container.resource()).await?);
        }
        let requeue = store.requeue_waiting().await?;
        store
            .commit_each(Self::ACTOR, Vec::from_iter(requeue))
            .await?;
        self.has_started = true;
        Ok(())
    }

    async fn break_rings(&mut self) -> Result<Work, ApiError> {
        if self.blocked.is_empty() {
            return Ok(Work::NoneLeft);
        }
        let mut round = Round::begin(&self.registry, Self::ACTOR).await?;
        let blocked = Vec::from_iter(self.blocked.iter().cloned());
        let mut cuts = lifecycle::break_rings(&mut round.graph, &blocked).await?;
        if cuts.is_empty() {
            self.blocked.clear();
        }
        cuts.truncate(BATCH);
        self.commit(round, cuts, Vec::new()).await
    }

    async fn commit(
        &self,
        mut round: Round<'_>,
        actions: Vec<Action>,
        bookkeeping: Vec<Transaction>,
    ) -> Result<Work, ApiError> {
        if actions.is_empty() && bookkeeping.is_empty() {
            return Ok(Work::NoneLeft);
        }
        let attempts = actions.len();
        let conflicts = round.commit(actions, bookkeeping).await?.conflicts.len();
        self.registry
            .metrics
            .collector_conflicts
            .inc_by(conflicts as u64);
        if self.is_beside_undelete && attempts > 0 && conflicts == attempts {
            return Ok(Work::Refused);
        }
        Ok(Work::Done)
    }
}

impl Controller for Collector {
    const NAME: &'static str = "garbage collector";

    async fn step(&mut self) -> Result<Next, ApiError> {
        // The end of an undelete wakes the collector, for the work that it has left.
        self.is_beside_undelete = self.registry.store.is_undeleting().await?;
        if !self.has_started {
            self.start().await?;
        }
        let mut work = self.judge_dependents().await?;
        self.steps_since_owners += 1;
        if work != Work::Done || self.steps_since_owners >= PATIENCE {
            self.steps_since_owners = 0;
            work = work.max(self.free_owners().await?);
        }
        if work != Work::Done || self.blocked.len() >= MOST_BLOCKED {
            work = work.max(self.break_rings().await?);
        }
        if work != Work::Done {
            work = work.max(self.judge_protected().await?);
        }
        let after = |wait| Next::At(self.registry.clock.moment().saturating_add(wait));
        Ok(match work {
            Work::Done => Next::Now,
            Work::Refused => after(REFUSAL_RETRY),
            Work::NoneLeft if self.protected.is_empty() => Next::WhenWoken,
            Work::NoneLeft => after(PROTECTION_RETRY),
        })
    }

    async fn woken(&mut self) {
        // The store outlives its controllers, so the wait cannot fail.
        let _ = self.changed.changed().await;
    }
}
