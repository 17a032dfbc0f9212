//! The garbage collector: it deletes objects whose owners are gone, and frees owners that wait for dependents.
//!
//! Every edit is to the version that was judged, and every absence is confirmed in the commit. A refused write
//! leaves its work in the store's indexes, so it is simply judged again.

mod dependents;
mod owners;

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::watch;

use super::runner::{Controller, Next};
use crate::meta::{ApiError, ObjectKey};
use crate::registry::Registry;
use crate::store::Transaction;

/// How many objects one commit of the collector changes, roughly.
const BATCH: usize = 384;
/// Owners are freed when no dependent is left to judge, which makes the outcome of a cascade predictable.
/// Under a steady stream of dependents they get a turn after this many steps.
const PATIENCE: u32 = 32;
/// No change that the collector is told of marks the removal of a CRD's last instance.
const PROTECTION_RETRY: Duration = Duration::from_secs(5);

pub(super) struct Collector {
    registry: Registry,
    changed: watch::Receiver<()>,
    /// Whether a member of a ring may have been left waiting since the last search for cycles.
    may_be_deadlocked: bool,
    steps_since_owners: u32,
    /// Objects that only their protection keeps. None until those of an earlier run have been looked for.
    spared: Option<BTreeSet<ObjectKey>>,
}

impl Collector {
    pub(super) fn new(registry: &Registry) -> Self {
        Self {
            registry: registry.clone(),
            changed: registry.store.ownership_changed(),
            may_be_deadlocked: true,
            steps_since_owners: 0,
            spared: None,
        }
    }

    /// Gives whether there was anything to commit.
    async fn commit(&self, transactions: Vec<Transaction>) -> Result<bool, ApiError> {
        let outcomes = self.registry.store.commit_each(transactions).await?;
        let conflicts = outcomes.iter().filter(|outcome| outcome.is_err()).count();
        self.registry
            .metrics
            .collector_conflicts
            .inc_by(conflicts as u64);
        Ok(!outcomes.is_empty())
    }
}

impl Controller for Collector {
    const NAME: &'static str = "garbage collector";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let mut has_worked = self.judge_dependents().await?;
        self.steps_since_owners += 1;
        if !has_worked || self.steps_since_owners >= PATIENCE {
            self.steps_since_owners = 0;
            has_worked |= self.free_owners().await?;
            if self.may_be_deadlocked && !has_worked {
                self.may_be_deadlocked = self.break_cycles().await?;
                has_worked = self.may_be_deadlocked;
            }
        }
        if has_worked || self.judge_spared().await? {
            return Ok(Next::Now);
        }
        Ok(match self.spared.as_ref().is_none_or(BTreeSet::is_empty) {
            true => Next::WhenWoken,
            false => Next::At(
                self.registry
                    .clock
                    .moment()
                    .saturating_add(PROTECTION_RETRY),
            ),
        })
    }

    async fn woken(&mut self) {
        // The store outlives its controllers, so the wait cannot fail.
        let _ = self.changed.changed().await;
    }
}
