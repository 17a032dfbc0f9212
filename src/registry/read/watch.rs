//! Watching a collection: its present state if asked for, then every change, in order and without gaps.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, Sleep};
use tokio_util::sync::WaitForCancellationFutureOwned;

use super::filter::Filter;
use super::shared::{Served, SharedWork, Sides};
use crate::load;
use crate::meta::ApiError;
use crate::registry::{Endpoint, ListOptions, Listing, Reader, Selectors, Snapshot};
use crate::store::{Document, Event, Revision, Stored, Subscription};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(30);
/// As in Kubernetes, a watch stays open this long after its CRD has gone. A client such as kopf learns of that
/// from another watch meanwhile, and would fail if it came back first and got 404.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) struct WatchOptions {
    pub selectors: Selectors,
    pub start: WatchStart,
    pub bookmarks: bool,
    pub timeout: Duration,
}

#[derive(Clone, Copy)]
pub(crate) enum WatchStart {
    /// The present state as ADDED events, no older than a revision, and perhaps a bookmark that closes them.
    State {
        not_older_than: Revision,
        closing_bookmark: bool,
    },
    Now,
    After(Revision),
}

pub(crate) enum WatchEvent {
    /// An object of the present state, which is sent as ADDED.
    Present(Document),
    /// ADDED, MODIFIED or DELETED, and an object that other watchers share.
    Change(&'static str, Arc<Served>),
    Bookmark {
        revision: Revision,
        closes_state: bool,
    },
}

impl WatchEvent {
    pub(crate) fn document(&self) -> Option<&Document> {
        match self {
            Self::Present(document) => Some(document),
            Self::Change(_, served) => Some(&served.document),
            Self::Bookmark { .. } => None,
        }
    }
}

pub(crate) struct Watch {
    reader: Reader,
    endpoint: Endpoint,
    filter: Filter,
    /// The present state that is still to be sent, and whether a bookmark closes it.
    state: Option<(Listing, bool)>,
    /// The revision to resume from, until it has been checked against history.
    unchecked_start: Option<Revision>,
    changes: Subscription,
    next_bookmark: Option<Instant>,
    deadline: Instant,
    /// These two outlive each wait, so that an event does not register them anew for every watcher.
    timer: Pin<Box<Sleep>>,
    retired: Pin<Box<WaitForCancellationFutureOwned>>,
    /// Once the type has changed or gone: the revision up to which events are still sent.
    last_revision: Option<Revision>,
    is_over: bool,
}

impl Reader {
    pub(crate) async fn watch(
        &self,
        endpoint: &Endpoint,
        namespace: Option<&str>,
        options: WatchOptions,
    ) -> Result<Watch, ApiError> {
        let filter = Filter::new(endpoint, namespace, options.selectors.clone())?;
        let (state, after) = match options.start {
            WatchStart::Now => (None, self.store.revision()),
            WatchStart::After(revision) => (None, revision),
            WatchStart::State {
                not_older_than,
                closing_bookmark,
            } => {
                let snapshot = Snapshot::NotOlderThan(not_older_than);
                let listing = self
                    .list(
                        endpoint,
                        namespace,
                        ListOptions {
                            selectors: options.selectors,
                            limit: None,
                            snapshot,
                        },
                    )
                    .await?;
                let revision = listing.end().revision;
                (Some((listing, closing_bookmark)), revision)
            }
        };
        let now = Instant::now();
        self.open_watches.inc();
        Ok(Watch {
            reader: self.clone(),
            endpoint: endpoint.clone(),
            changes: self.store.subscribe_to(&filter.range, after),
            filter,
            state,
            unchecked_start: Some(after),
            next_bookmark: options.bookmarks.then(|| now + BOOKMARK_INTERVAL),
            deadline: now + options.timeout,
            timer: Box::pin(tokio::time::sleep_until(now + options.timeout)),
            retired: Box::pin(endpoint.versions.retired.clone().cancelled_owned()),
            last_revision: None,
            is_over: false,
        })
    }
}

impl Watch {
    /// Waits for the next events; none when the watch has ended. A watch that is cancelled here must be dropped.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<WatchEvent>>, ApiError> {
        if let Some(start) = self.unchecked_start.take() {
            self.reader.store.check_history(start).await?;
        }
        if let Some((listing, closing_bookmark)) = &mut self.state {
            if let Some(documents) = Box::pin(listing.next()).await? {
                return Ok(Some(
                    documents.into_iter().map(WatchEvent::Present).collect(),
                ));
            }
            let closing = closing_bookmark.then(|| self.bookmark(true));
            self.state = None;
            if closing.is_some() {
                return Ok(closing);
            }
        }
        while !self.is_over {
            if self.last_revision.is_none() && self.endpoint.versions.retired.is_cancelled() {
                self.last_revision = Some(self.reader.store.revision());
            }
            let now = Instant::now();
            if now >= self.deadline {
                self.is_over = true;
                self.changes.skip_unrelated();
                return Ok(self.next_bookmark.map(|_| self.bookmark(false)));
            }
            if self.next_bookmark.is_some_and(|due| now >= due) {
                self.next_bookmark = Some(now + BOOKMARK_INTERVAL);
                self.changes.skip_unrelated();
                return Ok(Some(self.bookmark(false)));
            }
            let mut events = self.poll().await?;
            if let Some(last) = self.last_revision {
                events.retain(|event| event.revision <= last);
                self.changes.skip_unrelated();
                self.is_over = self.changes.seen() >= last;
            } else if events.is_empty() {
                self.wait().await;
                continue;
            }
            let selected = self.select(&events).await?;
            if !selected.is_empty() {
                return Ok(Some(selected));
            }
            load::hold(0);
        }
        if self.last_revision.take().is_some() && self.is_undefined() {
            tokio::time::sleep_until(self.deadline.min(Instant::now() + LINGER)).await;
        }
        Ok(None)
    }

    fn is_undefined(&self) -> bool {
        let catalog = &self.reader.converter.catalog;
        catalog.definition(&self.endpoint.resource).is_none()
    }

    /// The next changes. Those that are large, or not in memory, wait for room in the buffer first.
    async fn poll(&mut self) -> Result<Vec<Arc<Event>>, ApiError> {
        if let Some(events) = self.changes.try_poll(load::UNCOUNTED_BYTES) {
            return Ok(events);
        }
        Box::pin(load::reserve()).await;
        let events = Box::pin(self.changes.poll_up_to(load::batch_bytes())).await?;
        load::hold(events.iter().map(|event| event.size()).sum());
        Ok(events)
    }

    async fn wait(&mut self) {
        let until = self
            .next_bookmark
            .map_or(self.deadline, |due| due.min(self.deadline));
        if self.timer.deadline() != until {
            self.timer.as_mut().reset(until);
        }
        tokio::select! {
            biased;
            () = self.changes.changed() => {}
            () = &mut self.retired => {}
            () = &mut self.timer => {}
        }
    }

    fn bookmark(&self, closes_state: bool) -> Vec<WatchEvent> {
        vec![WatchEvent::Bookmark {
            revision: self.changes.seen(),
            closes_state,
        }]
    }

    async fn select(&self, events: &[Arc<Event>]) -> Result<Vec<WatchEvent>, ApiError> {
        if self.filter.parses() {
            load::spend(events.iter().map(|event| event.size()).sum()).await;
        }
        let mut selected = Vec::with_capacity(events.len());
        for event in events {
            selected.extend(self.select_one(event).await?);
        }
        Ok(selected)
    }

    /// An object that enters the selection is ADDED. One that leaves it is DELETED, in its last matching state.
    async fn select_one(&self, event: &Event) -> Result<Option<WatchEvent>, ApiError> {
        let filter = &self.filter;
        let work: &SharedWork = event.shared_work().ok_or_else(|| {
            ApiError::Internal("an event holds the work of another reader".to_owned())
        })?;
        let old = filter.candidate(event.old.as_ref(), &work.labels.old)?;
        let new = filter.candidate(event.new.as_ref(), &work.labels.new)?;
        let is_sure = |side: Option<&Stored>| side.is_some_and(|one| !filter.is_undecided(one));
        // Of an object that stays selected, only the new state is sent.
        let stays = is_sure(old) && is_sure(new);
        let wanted = Sides {
            old: old.is_some() && !stays,
            new: new.is_some(),
        };
        if !wanted.old && !wanted.new {
            return Ok(None);
        }
        let converter = &self.reader.converter;
        let served = work.serve(converter, &self.endpoint, event, wanted).await?;
        let matching =
            |stored: Option<&Stored>, served: Option<Arc<Served>>| match stored.zip(served) {
                Some((stored, served)) => filter
                    .matches(&self.endpoint, stored, &served)
                    .map(|matches| matches.then_some(served)),
                None => Ok(None),
            };
        Ok(
            match (matching(old, served.old)?, matching(new, served.new)?) {
                (None, None) => None,
                (None, Some(new)) if !stays => Some(WatchEvent::Change("ADDED", new)),
                (_, Some(new)) => Some(WatchEvent::Change("MODIFIED", new)),
                (Some(old), None) => Some(WatchEvent::Change("DELETED", old)),
            },
        )
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.reader.open_watches.dec();
    }
}
