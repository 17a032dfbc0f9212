//! Background work: CRD and namespace cleanup, the garbage collector, expiry, CRD names and aggregated roles.
//!
//! Work that is left is a query on the store, so a restart resumes it. Commits wake the controllers; timers
//! serve only back-off and deadlines. Each step is bounded, so a large deletion does not starve other writers.

mod aggregation;
mod cleanup;
mod collector;
mod events;
mod field_index;
mod grace;
mod leader_only;
mod migration;
mod naming;
mod quota;
mod recent_removals;
mod restarting;
mod round;
mod runner;
mod trash;
mod usage;
mod version_usage;
mod warning;
pub(crate) mod workloads;

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::runner::{IdleRequests, Runner};
use crate::registry::Registry;

#[derive(Clone)]
pub(crate) struct Controllers {
    registry: Arc<Registry>,
    /// Each controller answers a request when it next has nothing to do.
    idle_requests: Vec<IdleRequests>,
}

impl Controllers {
    pub(crate) fn start(
        registry: Arc<Registry>,
        tasks: &TaskTracker,
        stop: CancellationToken,
        simulated: Option<workloads::Outcomes>,
    ) -> Self {
        let runner = Runner {
            registry: &registry,
            tasks,
            stop: &stop,
        };
        let mut idle_requests = vec![
            runner.spawn(naming::Naming::new),
            runner.spawn(version_usage::UsageSaver::new),
            runner.spawn(recent_removals::RemovalDating::new),
            runner.spawn_on_leader(trash::Undeleting::new),
            runner.spawn_on_leader(trash::TrashExpiry::new),
            runner.spawn_on_leader(cleanup::Cleanup::new),
            runner.spawn_on_leader(usage::Usage::new),
            runner.spawn_on_leader(migration::Migrations::new),
            runner.spawn_on_leader(grace::Grace::new),
            runner.spawn_on_leader(events::EventExpiry::new),
            runner.spawn_on_leader(field_index::FieldIndex::new),
            runner.spawn_on_leader(aggregation::Aggregation::new),
        ];
        if registry.control_plane.enforces_quotas {
            idle_requests.push(runner.spawn_on_leader(quota::QuotaStatus::new));
        }
        if registry.garbage_collector {
            idle_requests.push(runner.spawn_on_leader(collector::Collector::new));
        }
        if let Some(outcomes) = simulated {
            let make =
                move |registry: &Arc<Registry>| workloads::Workloads::new(registry, &outcomes);
            idle_requests.push(runner.spawn_on_leader(make));
        }
        Self {
            registry,
            idle_requests,
        }
    }

    /// Returns when no controller has anything left that it can do now.
    pub(crate) async fn settle(&self) {
        // One controller's work can make work for another, so a whole round must pass without a change.
        loop {
            let before = self.registry.store.revision();
            for requests in &self.idle_requests {
                let (reply, idle) = oneshot::channel();
                // A controller that has stopped has nothing to do.
                if requests.send(reply).await.is_ok() {
                    let _ = idle.await;
                }
            }
            if self.registry.store.revision() == before {
                return;
            }
        }
    }
}
