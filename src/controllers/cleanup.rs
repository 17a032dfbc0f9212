//! Empties terminating CRDs and namespaces, and then lets them go.
//!
//! Nothing can be created in a terminating container, so one sweep marks or removes all that it holds. After
//! that a container is looked at only when the log shows a change to it or in it. What is kept here only saves
//! work: after a restart the sweep runs again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;

use super::round::Round;
use super::runner::{Backoff, Controller, Next};
use crate::lifecycle::{Container, Contents, Emptying, Graph, Node, Progress};
use crate::meta::{ApiError, Condition, GroupResource, Moment, ObjectKey, Uid};
use crate::registry::Registry;
use crate::store::{Cursor, DeletionId, Range, Revision, Stored};

/// How many objects one commit of a sweep changes, at most.
const BATCH: usize = 256;
/// No further type joins a batch of this size.
const BATCH_BYTES: usize = 1 << 20;
/// Containers that take a step side by side, and so share commits.
const AT_ONCE: usize = 8;
/// How many revisions of the log one step looks through.
const LOG_SPAN: i64 = 8192;
/// A message whose numbers change is rewritten no more often than this. Counting takes time, so it is
/// once more as long for each `COUNTED_PER_INTERVAL` objects.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const COUNTED_PER_INTERVAL: i64 = 100_000;

pub(super) struct Cleanup {
    registry: Arc<Registry>,
    changed: watch::Receiver<()>,
    jobs: HashMap<ObjectKey, Job>,
    /// The jobs have been woken for every change up to this revision. It starts below any.
    seen: Revision,
}

impl Cleanup {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        Self {
            registry: registry.clone(),
            changed: registry.store.terminating_changed(),
            jobs: HashMap::new(),
            seen: Revision(-1),
        }
    }

    /// Wakes the jobs that the next changes concern. Gives when there may be more changes.
    async fn wake_jobs(&mut self) -> Result<Next, ApiError> {
        let store = self.registry.store.clone();
        let head = store.sync().await?;
        let up_to = head.min(self.seen + LOG_SPAN);
        if !self.jobs.is_empty()
            && let Some(places) = store.changed_places(self.seen, up_to).await?
        {
            for place in places {
                for container in Container::around(&place) {
                    self.jobs
                        .entry(container)
                        .and_modify(|job| job.next = Next::Now);
                }
                self.wake(place);
            }
            self.seen = up_to;
            return Ok(if up_to < head {
                Next::Now
            } else {
                Next::WhenWoken
            });
        }
        for container in [Container::Definition, Container::Namespace] {
            let resource = container.resource();
            if store.last_change(&resource) > self.seen {
                for found in store.terminating_of(&resource).await? {
                    self.wake(found.key);
                }
            }
        }
        // Without the log there is no telling which of them a change concerned.
        self.jobs.values_mut().for_each(|job| job.next = Next::Now);
        self.seen = head;
        Ok(Next::WhenWoken)
    }

    /// Has an object looked at, if it is a container.
    fn wake(&mut self, key: ObjectKey) {
        if let Some(container) = Container::of(&key.resource) {
            let new = |key: &ObjectKey| Job::new(&self.registry, container, key);
            self.jobs.entry(key).or_insert_with_key(new).next = Next::Now;
        }
    }
}

impl Controller for Cleanup {
    const NAME: &'static str = "cleanup";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let next = self.wake_jobs().await?;
        let now = Next::At(self.registry.clock.moment());
        let mut due: Vec<_> = self
            .jobs
            .values_mut()
            .filter(|job| job.next <= now)
            .collect();
        for some in due.chunks_mut(AT_ONCE) {
            let steps: Vec<_> = some.iter_mut().map(|job| job.step()).collect();
            join_all(steps).await;
        }
        self.jobs
            .retain(|_, job| job.uid.is_some() || job.next != Next::WhenWoken);
        Ok(self.jobs.values().map(|job| job.next).fold(next, Next::min))
    }

    async fn woken(&mut self) {
        // The store outlives its controllers, so the wait cannot fail.
        let _ = self.changed.changed().await;
    }
}

/// The emptying of one container.
struct Job {
    registry: Arc<Registry>,
    container: Container,
    key: ObjectKey,
    /// None unless the last step found a terminating container under the key.
    uid: Option<Uid>,
    /// After an undelete the same container can be deleted again, and needs another sweep.
    deletion: Option<DeletionId>,
    /// Until then a namespace is left to a client that wants to finalize it.
    starts_at: Moment,
    next: Next,
    backoff: Backoff,
    sweep: Sweep,
    /// The conditions that were written last, and when their messages may next be.
    reported: Option<(Vec<Condition>, Moment)>,
}

#[derive(Clone, Default)]
struct Sweep {
    finished: HashSet<GroupResource>,
    cursor: Option<Cursor>,
    /// Objects that changed between their read and the commit.
    conflicts: Vec<ObjectKey>,
}

impl Sweep {
    fn has_covered(&self, contents: &Contents) -> bool {
        let is_finished = |(resource, _): &(_, i64)| self.finished.contains(resource);
        self.conflicts.is_empty() && contents.iter().all(is_finished)
    }
}

impl Job {
    fn new(registry: &Arc<Registry>, container: Container, key: &ObjectKey) -> Self {
        Self {
            registry: registry.clone(),
            container,
            key: key.clone(),
            uid: None,
            deletion: None,
            starts_at: registry
                .clock
                .moment()
                .saturating_add(registry.control_plane.namespace_cleanup_delay),
            next: Next::Now,
            backoff: Backoff::default(),
            sweep: Sweep::default(),
            reported: None,
        }
    }

    /// One container's failure holds no other up.
    async fn step(&mut self) {
        let now = self.registry.clock.moment();
        if let Some(until) = self.backoff.paused_until(now) {
            self.next = Next::At(until);
            return;
        }
        self.registry.metrics.cleanup_steps.inc();
        let error = match self.advance().await {
            Ok(next) => {
                self.backoff = Backoff::default();
                self.next = next;
                return;
            }
            Err(error) => error,
        };
        tracing::warn!(container = %self.key, %error, "cleanup failed and will be tried again");
        self.registry.metrics.cleanup_retries.inc();
        let report = async {
            let remaining = self
                .registry
                .editor
                .contents(self.container, &self.key)
                .await?;
            self.report(remaining, Some(error.to_string())).await
        };
        if let Err(error) = report.await {
            tracing::warn!(container = %self.key, %error, "the failure of cleanup was not recorded");
        }
        self.next = Next::At(self.backoff.fail(now));
    }

    async fn advance(&mut self) -> Result<Next, ApiError> {
        let registry = self.registry.clone();
        let mut round = Round::begin(&registry, Cleanup::ACTOR).await?;
        // This read shows only what has been published, so the sweep sees every create before the DELETE.
        let stored = registry.store.get(&self.key).await?;
        let node = stored.map(|stored| round.keep(stored)).transpose()?;
        let (Some(node), Some(emptying)) = (&node, node.as_ref().and_then(Emptying::of)) else {
            self.uid = None;
            return Ok(Next::WhenWoken);
        };
        // The index may be ahead of that read. If so, the change that it shows wakes this job again.
        let indexed = registry.store.terminating(&self.key).await?;
        let Some(indexed) = indexed.filter(|indexed| indexed.revision == node.revision) else {
            return Ok(Next::WhenWoken);
        };
        if self.uid.is_none() || self.deletion != Some(indexed.deletion) {
            *self = Self::new(&registry, self.container, &self.key);
            self.uid = Some(node.metadata.uid.clone());
            self.deletion = Some(indexed.deletion);
        }
        if self.container == Container::Namespace
            && !emptying.is_forced
            && registry.clock.moment() < self.starts_at
        {
            return Ok(Next::At(self.starts_at));
        }
        let mut remaining = emptying.first_of(round.graph.contents(&self.key).await?);
        // A forced emptying starts from the beginning each time, since it leaves nothing behind.
        let mut sweep = self.sweep.clone();
        if emptying.is_forced {
            sweep = Sweep::default();
        }
        if !sweep.has_covered(&remaining) {
            let batch = self.batch(&mut round, &mut sweep, &remaining).await?;
            let actions = batch
                .iter()
                .filter_map(|member| emptying.delete(member, round.now));
            let actions = actions.collect();
            let undone = round.commit(actions, Vec::new()).await?;
            sweep
                .conflicts
                .extend(undone.conflicts.into_iter().chain(undone.unread));
            // Only now, so that a batch that fails is read again.
            self.sweep = sweep;
            remaining = emptying.first_of(round.graph.contents(&self.key).await?);
        }
        if remaining.is_empty() {
            let undone = round.commit(vec![emptying.finish()], Vec::new()).await?;
            let is_done = undone.conflicts.is_empty();
            return Ok(if is_done { Next::WhenWoken } else { Next::Now });
        }
        let has_more = emptying.is_forced || !self.sweep.has_covered(&remaining);
        let next = self.report(remaining, None).await?;
        Ok(if has_more { Next::Now } else { next })
    }

    fn range(&self, resource: &GroupResource) -> Range {
        Range::within(resource, self.container.namespace(&self.key))
    }

    /// The next objects of a sweep, of several types if each has few.
    async fn batch(
        &self,
        round: &mut Round<'_>,
        sweep: &mut Sweep,
        remaining: &Contents,
    ) -> Result<Vec<Arc<Node>>, ApiError> {
        if !sweep.conflicts.is_empty() {
            return round
                .graph
                .objects(&std::mem::take(&mut sweep.conflicts))
                .await;
        }
        let store = &self.registry.store;
        let mut batch: Vec<Stored> = Vec::new();
        for (resource, count) in remaining {
            if sweep.finished.contains(resource) {
                continue;
            }
            let revision = store.revision();
            let resumed = sweep
                .cursor
                .take()
                .filter(|cursor| cursor.range.resource == *resource);
            let is_first = resumed.is_none();
            let mut cursor = resumed.unwrap_or_else(|| Cursor::new(self.range(resource), revision));
            cursor.revision = revision;
            let page = store.page(&mut cursor, BATCH - batch.len()).await?;
            // The count only says when it is worth asking: it may be from a later revision than the page.
            let may_be_whole = is_first && page.len() as i64 >= *count;
            let is_finished = page.is_empty()
                || may_be_whole && store.page(&mut cursor.clone(), 1).await?.is_empty();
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
            if batch.len() >= BATCH || bytes >= BATCH_BYTES {
                break;
            }
        }
        batch.into_iter().map(|stored| round.keep(stored)).collect()
    }

    /// Writes the conditions: at once if a reason changes, and at intervals if only a message does.
    async fn report(
        &mut self,
        remaining: Contents,
        failure: Option<String>,
    ) -> Result<Next, ApiError> {
        let registry = &self.registry;
        let moment = registry.clock.moment();
        let mut progress = Progress {
            remaining,
            failure,
            ..Progress::default()
        };
        if let Some((written, due)) = self.reported.as_ref().filter(|(_, due)| moment < *due) {
            // Only a namespace has a reason that depends on the holds, and one sample settles it.
            let mut sample = progress.clone();
            if self.container == Container::Namespace {
                for (resource, _) in &progress.remaining {
                    registry
                        .store
                        .sample_holds(&self.range(resource), &mut sample.holds)
                        .await?;
                }
            }
            let mut pairs = written.iter().zip(sample.conditions(self.container));
            if pairs.all(|(old, new)| old.reason == new.reason) {
                return Ok(Next::At(*due));
            }
        }
        for (resource, _) in &progress.remaining {
            registry
                .store
                .tally_holds(&self.range(resource), &mut progress.holds)
                .await?;
        }
        let conditions = progress.conditions(self.container);
        if self
            .reported
            .as_ref()
            .is_none_or(|(written, _)| *written != conditions)
        {
            let Some(uid) = &self.uid else {
                return Ok(Next::WhenWoken);
            };
            let Some(stored) = registry.editor.current(&self.key, uid).await? else {
                return Ok(Next::Now);
            };
            let now = registry.clock.now();
            let write = registry.editor.revise(&stored, |object| {
                conditions.iter().for_each(|new| new.set_on(object, now))
            });
            if registry
                .store
                .commit(Cleanup::ACTOR, write.await?)
                .await?
                .is_err()
            {
                return Ok(Next::Now);
            }
        }
        let count: i64 = progress.remaining.iter().map(|(_, count)| count).sum();
        let pause = REPORT_INTERVAL * u32::try_from(1 + count / COUNTED_PER_INTERVAL).unwrap_or(1);
        self.reported = Some((conditions, moment.saturating_add(pause)));
        Ok(Next::WhenWoken)
    }
}
