//! Carries out undeletes, and holds the trash to its limits.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::runner::{Controller, Next};
use crate::admin::undelete::{Restoration, Step};
use crate::meta::ApiError;
use crate::registry::Registry;
use crate::store::{Expiry, Store};

/// How often a shared database is asked for what other servers have done to the trash.
const POLL: Duration = Duration::from_millis(500);
/// The collector waits for an undelete, so one that keeps failing is given up after this many tries.
const MOST_FAILURES: u32 = 8;
/// The trash is held to its limits at most this often, so a stream of deletions is dropped in few commits.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

async fn wait_for_change(store: &Store, changed: &mut watch::Receiver<()>) {
    let patience = if store.is_shared() {
        POLL
    } else {
        Duration::MAX
    };
    let _ = tokio::time::timeout(patience, changed.changed()).await;
}

pub(super) struct Undeleting {
    registry: Arc<Registry>,
    changed: watch::Receiver<()>,
    restoration: Option<Restoration>,
    failures: u32,
}

impl Undeleting {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        Self {
            registry: registry.clone(),
            changed: registry.store.undeletes_changed(),
            restoration: None,
            failures: 0,
        }
    }
}

impl Controller for Undeleting {
    const NAME: &'static str = "undelete";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let store = &self.registry.store;
        let entries = store.undeletes().await?;
        let ids: Vec<_> = entries.iter().map(|entry| entry.id).collect();
        if ids.is_empty() {
            return Ok(Next::WhenWoken);
        }
        // One that fails is made anew.
        let current = self.restoration.take().filter(|current| current.ids == ids);
        let attempt = async {
            let mut restoration = match current {
                Some(current) => current,
                None => Restoration::new(&self.registry, &entries).await?,
            };
            let step = restoration.step(Self::ACTOR).await?;
            Ok((step == Step::Taken).then_some(restoration))
        };
        match Box::pin(attempt).await {
            Ok(going_on) => self.restoration = going_on,
            Err(error @ ApiError::Unavailable(_)) => return Err(error),
            Err(error) if self.failures < MOST_FAILURES => {
                self.failures += 1;
                return Err(error);
            }
            Err(error) => {
                tracing::error!(%error, "an undelete was given up; the rest of it stays in the trash");
            }
        }
        self.failures = 0;
        if self.restoration.is_none() {
            store.end_undelete(Self::ACTOR, &ids).await?;
        }
        Ok(Next::Now)
    }

    async fn woken(&mut self) {
        wait_for_change(&self.registry.store, &mut self.changed).await;
    }
}

pub(super) struct TrashExpiry {
    registry: Arc<Registry>,
    changed: watch::Receiver<()>,
}

impl TrashExpiry {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        Self {
            registry: registry.clone(),
            changed: registry.store.trash_changed(),
        }
    }
}

impl Controller for TrashExpiry {
    const NAME: &'static str = "trash expiry";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let now = self.registry.clock.moment();
        Ok(match self.registry.store.expire_trash().await? {
            Expiry::Now => Next::Now,
            Expiry::After(wait) => Next::At(now.saturating_add(wait)),
            Expiry::Idle => Next::WhenWoken,
        })
    }

    async fn woken(&mut self) {
        wait_for_change(&self.registry.store, &mut self.changed).await;
        tokio::time::sleep(EXPIRY_INTERVAL).await;
    }
}
