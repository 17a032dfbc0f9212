//! Empties terminating CRDs and namespaces, and then lets them go.
//!
//! Nothing can be created in a terminating container, so one sweep marks or removes all that it holds. What is
//! kept here only saves work: after a restart the sweep runs again.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::sync::watch;

use super::runner::{Backoff, Controller, Next};
use crate::lifecycle::{Container, DeleteOptions, Progress, Propagation};
use crate::meta::{ApiError, Condition, GroupResource, Moment, ObjectKey};
use crate::registry::{Registry, empty_guard};
use crate::store::{Cursor, Range, Revision, Stored, Terminating, Write};

/// A message whose numbers change is rewritten no more often than this.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Cleanup {
    registry: Registry,
    changed: watch::Receiver<()>,
    /// By the container's uid.
    jobs: HashMap<String, Job>,
}

impl Cleanup {
    pub(super) fn new(registry: &Registry) -> Self {
        Self {
            registry: registry.clone(),
            changed: registry.store.terminating_changed(),
            jobs: HashMap::new(),
        }
    }
}

impl Controller for Cleanup {
    const NAME: &'static str = "cleanup";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let (mut next, mut seen) = (Next::WhenWoken, HashSet::new());
        for container in [Container::Definition, Container::Namespace] {
            for Terminating { key, uid, .. } in self
                .registry
                .store
                .terminating_of(&container.resource())
                .await?
            {
                seen.insert(uid.clone());
                let new = || Job::new(&self.registry, container, key, uid.clone());
                next = next.min(
                    self.jobs
                        .entry(uid.clone())
                        .or_insert_with(new)
                        .step()
                        .await,
                );
            }
        }
        self.jobs.retain(|uid, _| seen.contains(uid));
        Ok(next)
    }

    async fn woken(&mut self) {
        // The store outlives its controllers, so the wait cannot fail.
        let _ = self.changed.changed().await;
    }
}

/// The emptying of one container.
struct Job {
    registry: Registry,
    container: Container,
    key: ObjectKey,
    uid: String,
    backoff: Backoff,
    /// At which revision of the container it was last read whether cleanup's finalizer is there, and the answer.
    awaits_cleanup: Option<(Revision, bool)>,
    swept: HashSet<GroupResource>,
    sweep: Option<Cursor>,
    /// The conditions that were written last, and when.
    reported: Option<(Vec<Condition>, Moment)>,
    /// There is nothing to do until the container or one of these types changes after this revision.
    waiting: Option<(Revision, Vec<GroupResource>)>,
}

impl Job {
    fn new(registry: &Registry, container: Container, key: ObjectKey, uid: String) -> Self {
        Self {
            registry: registry.clone(),
            container,
            key,
            uid,
            backoff: Backoff::default(),
            awaits_cleanup: None,
            swept: HashSet::new(),
            sweep: None,
            reported: None,
            waiting: None,
        }
    }

    /// One container's failure holds no other up.
    async fn step(&mut self) -> Next {
        let now = self.registry.clock.moment();
        if let Some(until) = self.backoff.paused_until(now) {
            return Next::At(until);
        }
        let error = match self.advance().await {
            Ok(next) => {
                self.backoff = Backoff::default();
                return next;
            }
            Err(error) => error,
        };
        tracing::warn!(container = %self.key, %error, "cleanup failed and will be tried again");
        self.registry.metrics.cleanup_retries.inc();
        let progress = Progress {
            failure: Some(error.to_string()),
            ..Progress::default()
        };
        if let Err(error) = self.report(progress).await {
            tracing::warn!(container = %self.key, %error, "the failure of cleanup was not recorded");
        }
        Next::At(self.backoff.fail(now))
    }

    async fn advance(&mut self) -> Result<Next, ApiError> {
        let seen = self.registry.catalog.refresh().await?;
        let Some(stored) = self.read().await? else {
            return Ok(Next::WhenWoken);
        };
        if let Some((since, resources)) = &self.waiting
            && stored.revision <= *since
            && resources
                .iter()
                .all(|resource| self.registry.store.last_change(resource) <= *since)
        {
            return Ok(Next::WhenWoken);
        }
        self.waiting = None;
        let mut remaining = self.registry.contents(self.container, &self.key).await?;
        let mut is_sweeping = false;
        if !remaining.is_empty() {
            is_sweeping = match self.awaits_cleanup(&stored)? {
                true => self.sweep(&remaining).await?,
                false => self.purge(&remaining).await?,
            };
        }
        if is_sweeping {
            remaining = self.registry.contents(self.container, &self.key).await?;
        }
        let resources = remaining
            .iter()
            .map(|(resource, _)| resource.clone())
            .collect();
        let now = self.registry.clock.moment();
        let next = if remaining.is_empty() {
            self.finish(&stored).await?
        } else if is_sweeping {
            if self
                .reported
                .as_ref()
                .is_none_or(|(_, at)| now >= at.saturating_add(REPORT_INTERVAL))
            {
                self.report(Progress {
                    remaining,
                    ..Progress::default()
                })
                .await?;
            }
            Next::Now
        } else {
            self.report(Progress {
                remaining,
                ..Progress::default()
            })
            .await?
        };
        self.waiting = (next == Next::WhenWoken).then_some((seen, resources));
        Ok(next)
    }

    async fn read(&self) -> Result<Option<Stored>, ApiError> {
        let Some(stored) = self.registry.store.get(&self.key).await? else {
            return Ok(None);
        };
        let metadata = stored.document.metadata()?;
        Ok((metadata.uid == self.uid && metadata.is_terminating()).then_some(stored))
    }

    fn awaits_cleanup(&mut self, stored: &Stored) -> Result<bool, ApiError> {
        let awaits = match self.awaits_cleanup {
            Some((revision, awaits)) if revision == stored.revision => awaits,
            _ => self.container.awaits_cleanup(&stored.document.to_value()?),
        };
        self.awaits_cleanup = Some((stored.revision, awaits));
        Ok(awaits)
    }

    fn range(&self, resource: &GroupResource) -> Range {
        Range::within(
            resource,
            (self.container == Container::Namespace).then_some(&self.key.name),
        )
    }

    /// Deletes the next page of the contents, as a DELETE would. Gives false once all have been seen.
    async fn sweep(&mut self, remaining: &[(GroupResource, i64)]) -> Result<bool, ApiError> {
        for (resource, _) in remaining {
            if self.swept.contains(resource) {
                continue;
            }
            let revision = self.registry.store.revision();
            let mut cursor = match &self.sweep {
                Some(cursor) if cursor.range.resource == *resource => Cursor {
                    revision,
                    ..cursor.clone()
                },
                _ => Cursor::new(self.range(resource), revision),
            };
            let page = self.registry.store.page(&mut cursor, usize::MAX).await?;
            if page.is_empty() {
                self.swept.insert(resource.clone());
                continue;
            }
            // As in Kubernetes, a namespace overrides the policy that an object's finalizers preset.
            let propagation =
                (self.container == Container::Namespace).then_some(Propagation::Background);
            self.registry
                .delete_each(
                    &page,
                    &DeleteOptions {
                        propagation,
                        ..DeleteOptions::default()
                    },
                )
                .await?;
            self.sweep = Some(cursor);
            return Ok(true);
        }
        Ok(false)
    }

    /// Removes a page of the contents whatever holds them, because someone took cleanup's finalizer off.
    async fn purge(&self, remaining: &[(GroupResource, i64)]) -> Result<bool, ApiError> {
        let store = &self.registry.store;
        if let Some((resource, _)) = remaining.first() {
            let page = store
                .page(
                    &mut Cursor::new(self.range(resource), store.revision()),
                    usize::MAX,
                )
                .await?;
            store
                .commit_each(
                    page.into_iter()
                        .map(|stored| Write::Remove(stored).into())
                        .collect(),
                )
                .await?;
        }
        Ok(true)
    }

    async fn finish(&mut self, stored: &Stored) -> Result<Next, ApiError> {
        let (container, now) = (self.container, self.registry.clock.now());
        let done = self.registry.revise(stored, |object| {
            Progress::default()
                .conditions(container)
                .iter()
                .for_each(|condition| condition.set_on(object, now));
            container.remove_cleanup_finalizer(object);
        });
        let outcome = self
            .registry
            .store
            .commit(done.await?.guard([empty_guard(container, &self.key)]))
            .await?;
        Ok(if outcome.is_ok() {
            Next::WhenWoken
        } else {
            Next::Now
        })
    }

    /// Writes the conditions: at once if a reason changes, and at most once a second if only a message does.
    async fn report(&mut self, mut progress: Progress) -> Result<Next, ApiError> {
        if progress.failure.is_some() {
            progress.remaining = self.registry.contents(self.container, &self.key).await?;
        }
        for (resource, _) in &progress.remaining {
            self.registry
                .store
                .tally_holds(&self.range(resource), &mut progress.holds)
                .await?;
        }
        let (conditions, moment) = (
            progress.conditions(self.container),
            self.registry.clock.moment(),
        );
        if let Some((written, at)) = &self.reported {
            let due = at.saturating_add(REPORT_INTERVAL);
            if *written == conditions {
                return Ok(Next::WhenWoken);
            }
            if moment < due
                && written
                    .iter()
                    .zip(&conditions)
                    .all(|(old, new)| old.reason == new.reason)
            {
                return Ok(Next::At(due));
            }
        }
        let (Some(stored), now) = (self.read().await?, self.registry.clock.now()) else {
            return Ok(Next::WhenWoken);
        };
        let write = self.registry.revise(&stored, |object| {
            conditions.iter().for_each(|new| new.set_on(object, now))
        });
        if self.registry.store.commit(write.await?).await?.is_err() {
            return Ok(Next::Now);
        }
        self.reported = Some((conditions, moment));
        Ok(Next::WhenWoken)
    }
}
