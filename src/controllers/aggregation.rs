//! Keeps the rules of aggregated ClusterRoles equal to those of the roles that they select.

use super::runner::{Controller, Next};
use crate::meta::ApiError;
use crate::registry::Registry;
use crate::store::Subscription;

pub(super) struct Aggregation {
    registry: Registry,
    changes: Subscription,
}

impl Aggregation {
    pub(super) fn new(registry: &Registry) -> Self {
        let store = &registry.store;
        Self {
            registry: registry.clone(),
            changes: store.subscribe(registry.cluster_roles(), store.revision()),
        }
    }
}

impl Controller for Aggregation {
    const NAME: &'static str = "aggregation";

    async fn step(&mut self) -> Result<Next, ApiError> {
        self.registry.aggregate_cluster_roles().await?;
        Ok(Next::WhenWoken)
    }

    async fn woken(&mut self) {
        self.changes.changed().await;
    }
}
