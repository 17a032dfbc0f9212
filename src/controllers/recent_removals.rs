//! Notes the time of each change to a namespace, on every replica, to date what cleanup removes.

use std::sync::Arc;

use super::runner::{Controller, Next};
use crate::meta::{ApiError, GroupResource};
use crate::registry::Registry;
use crate::store::Subscription;

pub(super) struct RemovalDating {
    registry: Arc<Registry>,
    changes: Subscription,
}

impl RemovalDating {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        let store = &registry.store;
        Self {
            registry: registry.clone(),
            changes: store.subscribe(&GroupResource::namespaces(), store.revision()),
        }
    }
}

impl Controller for RemovalDating {
    const NAME: &'static str = "removal dating";

    async fn step(&mut self) -> Result<Next, ApiError> {
        self.registry
            .deleter
            .recent_removals
            .note(self.registry.store.revision());
        Ok(Next::WhenWoken)
    }

    async fn woken(&mut self) {
        self.changes.changed().await;
    }
}
