//! Establishes the CRDs that no request did: after a crash, or when a rival for their names has gone.

use std::sync::Arc;

use super::runner::{Controller, Next};
use crate::meta::{ApiError, GroupResource};
use crate::registry::Registry;
use crate::store::Subscription;

pub(super) struct Naming {
    registry: Arc<Registry>,
    changes: Subscription,
}

impl Naming {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        let changes = registry
            .store
            .subscribe(&GroupResource::definitions(), registry.store.revision());
        Self {
            registry: registry.clone(),
            changes,
        }
    }
}

impl Controller for Naming {
    const NAME: &'static str = "naming";

    /// This also refreshes the catalog, which ends the watches on a type that has changed or gone.
    async fn step(&mut self) -> Result<Next, ApiError> {
        self.registry
            .naming
            .establish_definitions()
            .await
            .map(|()| Next::WhenWoken)
    }

    async fn woken(&mut self) {
        self.changes.changed().await;
    }
}
