//! Empties terminating CRDs and namespaces, and then lets them go.
//!
//! Nothing can be created in a terminating container, so one sweep marks or removes all that it holds. What is
//! kept here only saves work: after a restart the sweep runs again.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;

use super::runner::{Backoff, Controller, Next};
use crate::lifecycle::{Container, Progress};
use crate::meta::{ApiError, Condition, GroupResource, Moment, ObjectKey};
use crate::registry::Registry;
use crate::store::{Cursor, Range, Revision, Stored, Terminating, Write};

/// How many objects one commit of a sweep changes, at most.
const BATCH: usize = 256;
/// Containers that take a step side by side, and so share commits.
const AT_ONCE: usize = 8;
/// A message whose numbers change is rewritten no more often than this. Counting takes time, so it is
/// once more as long for each `COUNTED_PER_INTERVAL` objects.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const COUNTED_PER_INTERVAL: i64 = 100_000;

type Contents = Vec<(GroupResource, i64)>;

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
        let mut seen = HashSet::new();
        for container in [Container::Definition, Container::Namespace] {
            for found in self
                .registry
                .store
                .terminating_of(&container.resource())
                .await?
            {
                let new = || Job::new(&self.registry, container, &found);
                self.jobs
                    .entry(found.uid.clone())
                    .or_insert_with(new)
                    .revision = found.revision;
                seen.insert(found.uid);
            }
        }
        self.jobs.retain(|uid, _| seen.contains(uid));
        let mut busy: Vec<_> = self
            .jobs
            .values_mut()
            .filter(|job| !job.is_waiting())
            .collect();
        let mut next = Next::WhenWoken;
        for some in busy.chunks_mut(AT_ONCE) {
            let steps: Vec<_> = some.iter_mut().map(|job| job.step()).collect();
            next = join_all(steps).await.into_iter().fold(next, Next::min);
        }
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
    /// The container's latest.
    revision: Revision,
    backoff: Backoff,
    /// At which revision of the container it was last read whether cleanup's finalizer is there, and the answer.
    awaits_cleanup: Option<(Revision, bool)>,
    sweep: Sweep,
    /// The conditions that were written last, and when their messages may next be.
    reported: Option<(Vec<Condition>, Moment)>,
    /// There is nothing to do until the container or one of these types changes after this revision.
    waiting: Option<(Revision, Vec<GroupResource>)>,
}

#[derive(Clone, Default)]
struct Sweep {
    finished: HashSet<GroupResource>,
    cursor: Option<Cursor>,
}

impl Job {
    fn new(registry: &Registry, container: Container, found: &Terminating) -> Self {
        Self {
            registry: registry.clone(),
            container,
            key: found.key.clone(),
            uid: found.uid.clone(),
            revision: found.revision,
            backoff: Backoff::default(),
            awaits_cleanup: None,
            sweep: Sweep::default(),
            reported: None,
            waiting: None,
        }
    }

    fn is_waiting(&self) -> bool {
        self.waiting.as_ref().is_some_and(|(since, resources)| {
            let is_unchanged = |resource| self.registry.store.last_change(resource) <= *since;
            self.revision <= *since && resources.iter().all(is_unchanged)
        })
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
        let report = async {
            let remaining = self.contents().await?;
            self.report(remaining, Some(error.to_string())).await
        };
        if let Err(error) = report.await {
            tracing::warn!(container = %self.key, %error, "the failure of cleanup was not recorded");
        }
        Next::At(self.backoff.fail(now))
    }

    async fn advance(&mut self) -> Result<Next, ApiError> {
        self.waiting = None;
        // The index may be ahead of what readers are shown, and a sweep must see every create before the DELETE.
        self.registry.store.reach(self.revision).await;
        let seen = self.registry.catalog.refresh().await?;
        let Some(stored) = self.read().await? else {
            return Ok(Next::WhenWoken);
        };
        let mut remaining = self.contents().await?;
        let mut has_more = false;
        if !remaining.is_empty() {
            let (has_changed, more) = match self.awaits_cleanup(&stored)? {
                true => self.sweep(&remaining).await?,
                false => self.purge(&remaining).await?,
            };
            has_more = more;
            if has_changed {
                remaining = self.contents().await?;
            }
        }
        let resources = remaining
            .iter()
            .map(|(resource, _)| resource.clone())
            .collect();
        let next = match remaining.is_empty() {
            true => self.finish(&stored).await?,
            false => self.report(remaining, None).await?.min(if has_more {
                Next::Now
            } else {
                Next::WhenWoken
            }),
        };
        self.waiting = (next == Next::WhenWoken).then_some((seen, resources));
        Ok(next)
    }

    async fn read(&self) -> Result<Option<Stored>, ApiError> {
        self.registry.current(&self.key, &self.uid).await
    }

    async fn contents(&self) -> Result<Contents, ApiError> {
        self.registry.contents(self.container, &self.key).await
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
        Range::within(resource, self.container.namespace(&self.key))
    }

    /// The next objects of a sweep, of several types if each has few.
    async fn batch(
        &self,
        sweep: &mut Sweep,
        remaining: &Contents,
    ) -> Result<Vec<Stored>, ApiError> {
        let (store, mut batch) = (&self.registry.store, Vec::new());
        for (resource, count) in remaining {
            if sweep.finished.contains(resource) {
                continue;
            }
            let revision = store.revision();
            let (mut cursor, is_first) = match sweep.cursor.take() {
                Some(cursor) if cursor.range.resource == *resource => {
                    (Cursor { revision, ..cursor }, false)
                }
                _ => (Cursor::new(self.range(resource), revision), true),
            };
            let page = store.page(&mut cursor, BATCH - batch.len()).await?;
            // The count only says when it is worth asking: it may be from a later revision than the page.
            let is_whole =
                is_first && page.len() as i64 >= *count && self.is_at_end(&cursor).await?;
            let is_finished = page.is_empty() || is_whole;
            batch.extend(page);
            if !is_finished {
                sweep.cursor = Some(cursor);
                break;
            }
            sweep.finished.insert(resource.clone());
            let bytes: usize = batch
                .iter()
                .map(|stored| stored.document.bytes().len())
                .sum();
            if batch.len() >= BATCH || bytes >= BATCH << 12 {
                break;
            }
        }
        Ok(batch)
    }

    async fn is_at_end(&self, cursor: &Cursor) -> Result<bool, ApiError> {
        Ok(self
            .registry
            .store
            .page(&mut cursor.clone(), 1)
            .await?
            .is_empty())
    }

    /// Deletes the next batch, as a DELETE would. Gives whether there was one, and whether there may be more.
    async fn sweep(&mut self, remaining: &Contents) -> Result<(bool, bool), ApiError> {
        // A batch that fails is read again.
        let mut sweep = self.sweep.clone();
        let batch = self.batch(&mut sweep, remaining).await?;
        self.registry
            .delete_each(&batch, &self.container.sweep_options())
            .await?;
        let has_more = remaining
            .iter()
            .any(|(resource, _)| !sweep.finished.contains(resource));
        self.sweep = sweep;
        Ok((!batch.is_empty(), has_more))
    }

    /// Removes a batch whatever holds it, because someone took cleanup's finalizer off.
    async fn purge(&self, remaining: &Contents) -> Result<(bool, bool), ApiError> {
        let batch = self.batch(&mut Sweep::default(), remaining).await?;
        let removals = batch.into_iter().map(|stored| Write::Remove(stored).into());
        self.registry.store.commit_each(removals.collect()).await?;
        Ok((true, true))
    }

    async fn finish(&mut self, stored: &Stored) -> Result<Next, ApiError> {
        let (registry, container, now) =
            (&self.registry, self.container, self.registry.clock.now());
        let done = registry.revise(stored, |object| {
            for condition in Progress::default().conditions(container) {
                condition.set_on(object, now);
            }
            container.remove_cleanup_finalizer(object);
        });
        let done = done
            .await?
            .guard(registry.empty_guard(container, &self.key));
        Ok(match registry.store.commit(done).await? {
            Ok(_) => Next::WhenWoken,
            Err(_) => Next::Now,
        })
    }

    /// Writes the conditions: at once if a reason changes, and at intervals if only a message does.
    async fn report(
        &mut self,
        remaining: Contents,
        failure: Option<String>,
    ) -> Result<Next, ApiError> {
        let (store, moment) = (&self.registry.store, self.registry.clock.moment());
        let mut progress = Progress {
            remaining,
            failure,
            ..Progress::default()
        };
        if let Some((written, due)) = self.reported.as_ref().filter(|(_, due)| moment < *due) {
            let mut sample = progress.clone();
            for (resource, _) in progress
                .remaining
                .iter()
                .filter(|_| self.container == Container::Namespace)
            {
                store
                    .sample_holds(&self.range(resource), &mut sample.holds)
                    .await?;
            }
            if written
                .iter()
                .zip(sample.conditions(self.container))
                .all(|(old, new)| old.reason == new.reason)
            {
                return Ok(Next::At(*due));
            }
        }
        for (resource, _) in &progress.remaining {
            store
                .tally_holds(&self.range(resource), &mut progress.holds)
                .await?;
        }
        let conditions = progress.conditions(self.container);
        if self
            .reported
            .as_ref()
            .is_none_or(|(written, _)| *written != conditions)
        {
            let (Some(stored), now) = (self.read().await?, self.registry.clock.now()) else {
                return Ok(Next::WhenWoken);
            };
            let write = self.registry.revise(&stored, |object| {
                conditions.iter().for_each(|new| new.set_on(object, now))
            });
            if store.commit(write.await?).await?.is_err() {
                return Ok(Next::Now);
            }
        }
        let count: i64 = progress.remaining.iter().map(|(_, count)| count).sum();
        let pause = REPORT_INTERVAL * u32::try_from(1 + count / COUNTED_PER_INTERVAL).unwrap_or(1);
        self.reported = Some((conditions, moment.saturating_add(pause)));
        Ok(Next::WhenWoken)
    }
}
