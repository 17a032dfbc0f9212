//! Keeps the rules of aggregated ClusterRoles equal to those of the roles that they select.
//!
//! Authorization does not wait for it: the authorizer aggregates by itself.

use std::sync::Arc;

use super::runner::{Controller, Next};
use crate::access::RBAC_GROUP;
use crate::meta::{ApiError, GroupResource, Lookup};
use crate::registry::Registry;
use crate::store::Subscription;

pub(super) struct Aggregation {
    registry: Arc<Registry>,
    changes: Subscription,
}

fn cluster_roles() -> GroupResource {
    GroupResource::new(RBAC_GROUP, "clusterroles")
}

impl Aggregation {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        let store = &registry.store;
        Self {
            registry: registry.clone(),
            changes: store.subscribe(&cluster_roles(), store.revision()),
        }
    }
}

impl Controller for Aggregation {
    const NAME: &'static str = "aggregation";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let registry = &self.registry;
        let revision = registry.store.revision();
        for (name, rules) in registry.authorizer.aggregated_roles(revision).await? {
            let Some(stored) = registry.store.get(&cluster_roles().key("", &name)).await? else {
                continue;
            };
            if stored.revision <= revision && stored.document.to_value()?["rules"] != rules {
                let write = registry
                    .editor
                    .revise(&stored, |role| role.put("rules", rules));
                // A refusal means that the ClusterRole has changed, which brings another step anyway.
                let _refused = registry.store.commit(Self::ACTOR, write.await?).await?;
            }
        }
        Ok(Next::WhenWoken)
    }

    async fn woken(&mut self) {
        self.changes.changed().await;
    }
}
