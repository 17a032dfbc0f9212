//! Saves who uses which version of a CRD, on every replica.

use std::sync::Arc;
use std::time::Duration;

use super::runner::{Controller, Next};
use crate::meta::ApiError;
use crate::registry::Registry;

/// New clients that come in a burst share a commit, and cannot make reads cost one each.
const PAUSE: Duration = Duration::from_millis(100);
/// Pruning reads every saved use, so it follows the first save and then one in so many.
const SAVES_BETWEEN_PRUNES: usize = 2000;

pub(super) struct UsageSaver {
    registry: Arc<Registry>,
    saves_until_prune: usize,
}

impl UsageSaver {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        Self {
            registry: registry.clone(),
            saves_until_prune: 1,
        }
    }
}

impl Controller for UsageSaver {
    const NAME: &'static str = "version usage";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let usage = &self.registry.converter.usage;
        self.saves_until_prune = self.saves_until_prune.saturating_sub(usage.save().await?);
        if self.saves_until_prune == 0 {
            usage.prune(&self.registry.catalog).await?;
            self.saves_until_prune = SAVES_BETWEEN_PRUNES;
        }
        Ok(Next::WhenWoken)
    }

    async fn woken(&mut self) {
        self.registry.converter.usage.changed().await;
        tokio::time::sleep(PAUSE).await;
    }
}
