//! The garbage collector: it deletes objects whose owners are gone, and frees owners that wait for dependents.
//!
//! Every edit is to the version that was judged, and every absence is confirmed in the commit. A refused write
//! leaves its work in the store's indexes, so it is simply judged again.

mod dependents;
mod owners;

use tokio::sync::watch;

use super::runner::{Controller, Next};
use crate::meta::ApiError;
use crate::registry::Registry;
use crate::store::Transaction;

/// How many objects one commit of the collector changes, roughly.
const BATCH: usize = 384;

pub(super) struct Collector {
    registry: Registry,
    changed: watch::Receiver<()>,
    /// Whether an owner has been left waiting since the last search for cycles.
    may_be_deadlocked: bool,
}

impl Collector {
    pub(super) fn new(registry: &Registry) -> Self {
        Self {
            registry: registry.clone(),
            changed: registry.store.ownership_changed(),
            may_be_deadlocked: true,
        }
    }

    async fn commit(&self, transactions: Vec<Transaction>) -> Result<(), ApiError> {
        let outcomes = self.registry.store.commit_each(transactions).await?;
        let conflicts = outcomes.iter().filter(|outcome| outcome.is_err()).count();
        self.registry
            .metrics
            .collector_conflicts
            .inc_by(conflicts as u64);
        Ok(())
    }
}

impl Controller for Collector {
    const NAME: &'static str = "garbage collector";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let judged = self.judge_dependents().await?;
        let freed = self.free_owners().await?;
        if judged || freed {
            self.registry.store.forget_checked_owners().await?;
            return Ok(Next::Now);
        }
        if self.may_be_deadlocked && self.break_cycles().await? {
            return Ok(Next::Now);
        }
        self.may_be_deadlocked = false;
        Ok(Next::WhenWoken)
    }

    async fn woken(&mut self) {
        // The store outlives its controllers, so the wait cannot fail.
        let _ = self.changed.changed().await;
    }
}
