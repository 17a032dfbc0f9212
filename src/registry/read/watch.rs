//! Watching a collection: its present state if asked for, then every change, in order and without gaps.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::filter::Filter;
use crate::load;
use crate::meta::ApiError;
use crate::registry::{Endpoint, ListOptions, Listing, Reader, Selectors, Snapshot};
use crate::store::{Document, Event, Revision, Stored, Subscription};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(30);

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
    Added(Document),
    Modified(Document),
    Deleted(Document),
    Bookmark {
        revision: Revision,
        closes_state: bool,
    },
}

impl WatchEvent {
    pub(crate) fn document(&self) -> Option<&Document> {
        match self {
            Self::Added(document) | Self::Modified(document) | Self::Deleted(document) => {
                Some(document)
            }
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
            changes: self.store.subscribe(&filter.range.resource, after),
            filter,
            state,
            unchecked_start: Some(after),
            next_bookmark: options.bookmarks.then(|| now + BOOKMARK_INTERVAL),
            deadline: now + options.timeout,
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
                return Ok(Some(documents.into_iter().map(WatchEvent::Added).collect()));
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
                self.changes.skip_other_types();
                return Ok(self.next_bookmark.map(|_| self.bookmark(false)));
            }
            if self.next_bookmark.is_some_and(|due| now >= due) {
                self.next_bookmark = Some(now + BOOKMARK_INTERVAL);
                self.changes.skip_other_types();
                return Ok(Some(self.bookmark(false)));
            }
            let mut events = self.poll().await?;
            if let Some(last) = self.last_revision {
                events.retain(|event| event.revision <= last);
                self.is_over = self.changes.seen() >= last;
            } else if events.is_empty() {
                self.wait().await;
            }
            let selected = self.select(&events).await?;
            if !selected.is_empty() {
                return Ok(Some(selected));
            }
            load::hold(0);
        }
        Ok(None)
    }

    /// The next changes. Those that are large, or not in memory, wait for room in the buffer first.
    async fn poll(&mut self) -> Result<Vec<Arc<Event>>, ApiError> {
        if let Some(events) = self.changes.try_poll(load::UNCOUNTED_BYTES) {
            return Ok(events);
        }
        Box::pin(load::reserve()).await;
        let events = self.changes.poll_up_to(load::batch_bytes()).await?;
        load::hold(events.iter().map(|event| event.size()).sum());
        Ok(events)
    }

    async fn wait(&mut self) {
        let until = self
            .next_bookmark
            .map_or(self.deadline, |due| due.min(self.deadline));
        tokio::select! {
            biased;
            () = self.changes.changed() => {}
            () = self.endpoint.versions.retired.cancelled() => {}
            () = tokio::time::sleep_until(until) => {}
        }
    }

    fn bookmark(&self, closes_state: bool) -> Vec<WatchEvent> {
        vec![WatchEvent::Bookmark {
            revision: self.changes.seen(),
            closes_state,
        }]
    }

    /// An object that enters the selection is ADDED. One that leaves it is DELETED, in its last matching state.
    async fn select(&self, events: &[Arc<Event>]) -> Result<Vec<WatchEvent>, ApiError> {
        let versions = events
            .iter()
            .flat_map(|event| event.old.iter().chain(&event.new));
        let cost = versions
            .map(|stored| self.filter.cost(&self.endpoint, stored))
            .sum();
        load::spend(cost).await;
        let mut selected = Vec::with_capacity(events.len());
        for event in events {
            let new = self.served_match(event.new.as_ref()).await?;
            let old = match (&new, &event.old) {
                // Only the fact that it matched is needed, and without selectors it did.
                (Some(new), Some(_)) if self.filter.selects_all() => Some(new.clone()),
                (_, old) => self.served_match(old.as_ref()).await?,
            };
            selected.extend(match (old, new) {
                (None, None) => None,
                (None, Some(new)) => Some(WatchEvent::Added(new)),
                (Some(_), Some(new)) => Some(WatchEvent::Modified(new)),
                (Some(old), None) => Some(WatchEvent::Deleted(old.at(event.revision)?)),
            });
        }
        Ok(selected)
    }

    async fn served_match(&self, stored: Option<&Stored>) -> Result<Option<Document>, ApiError> {
        let document = match stored {
            Some(stored) if self.filter.may_match(stored)? => {
                self.reader
                    .converter
                    .serve_one(&self.endpoint, stored)
                    .await?
            }
            _ => return Ok(None),
        };
        Ok(self
            .filter
            .matches(&self.endpoint, &document)?
            .then_some(document))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.reader.open_watches.dec();
    }
}
