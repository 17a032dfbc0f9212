//! One subscriber's way through the feed: from memory while it keeps up, and otherwise from the log.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::watch;

use super::{Event, RECENT_BYTES, Replay, Topic};
use crate::meta::GroupResource;
use crate::store::routes::{Route, Routes};
use crate::store::{Range, Revision, Store, StoreError};

const EVENTS_PER_POLL: usize = 256;

impl Store {
    /// Follows the changes to a type that come after a revision.
    pub(crate) fn subscribe(&self, resource: &GroupResource, after: Revision) -> Subscription {
        let floor = self.last_change(resource);
        let mut state = self.shared.feed.state.lock();
        // A change may have been published between the two locks.
        let floor = state.last_change.get(resource).copied().unwrap_or(floor);
        let topic = state
            .topics
            .entry(resource.clone())
            .or_insert_with(|| Topic {
                floor,
                events: VecDeque::new(),
                wake: watch::Sender::new(()),
                routes: Routes::default(),
                log_turn: Arc::default(),
            });
        Subscription {
            store: self.clone(),
            resource: resource.clone(),
            seen: after,
            wake: topic.wake.subscribe(),
            log_turn: topic.log_turn.clone(),
            route: None,
        }
    }

    /// As `subscribe`, but the changes to objects that are outside the range before and after may be left out.
    pub(crate) fn subscribe_to(&self, range: &Range, after: Revision) -> Subscription {
        let mut subscription = self.subscribe(&range.resource, after);
        let mut state = self.shared.feed.state.lock();
        let topic = state.topics.get_mut(&range.resource);
        subscription.route = topic.map(|topic| topic.routes.add(range));
        subscription
    }
}

pub(crate) struct Subscription {
    store: Store,
    resource: GroupResource,
    seen: Revision,
    wake: watch::Receiver<()>,
    log_turn: Arc<tokio::sync::Mutex<()>>,
    route: Option<Arc<Route>>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(route) = &self.route
            && let Some(topic) = self
                .store
                .shared
                .feed
                .state
                .lock()
                .topics
                .get_mut(&self.resource)
        {
            topic.routes.remove(route);
        }
    }
}

impl Subscription {
    /// Every change up to this revision has been delivered.
    pub(crate) fn seen(&self) -> Revision {
        self.seen
    }

    /// Moves `seen` on to the latest revision, unless changes that concern it are still to be delivered.
    pub(crate) fn skip_unrelated(&mut self) {
        let feed = &self.store.shared.feed;
        let state = feed.state.lock();
        if let Some(route) = &self.route {
            self.seen = self.seen.max(route.resume(feed.head()));
        }
        let last_change = state.last_change.get(&self.resource);
        if self.seen >= *last_change.unwrap_or(&state.opened_at) {
            self.seen = self.seen.max(feed.head());
        }
    }

    /// The next few changes; none if there are none yet. Cancelling it loses nothing.
    pub(crate) async fn poll(&mut self) -> Result<Vec<Arc<Event>>, StoreError> {
        self.poll_up_to(RECENT_BYTES).await
    }

    /// As `poll`, within so many bytes. A change that is larger comes alone.
    pub(crate) async fn poll_up_to(&mut self, bytes: usize) -> Result<Vec<Arc<Event>>, StoreError> {
        let size = BatchSize { bytes, at_least: 1 };
        loop {
            if let Some(events) = self.take_from_memory(size) {
                return Ok(events);
            }
            let _turn = self.log_turn.clone().lock_owned().await;
            // Whoever had the turn before may have read the same changes.
            if let Some(events) = self.take_from_memory(size) {
                return Ok(events);
            }
            let events = Box::pin(self.take_from_log(size)).await?;
            if !events.is_empty() {
                return Ok(events);
            }
        }
    }

    /// As `poll_up_to`, but gives nothing if the next change is larger or has to be read from the log.
    pub(crate) fn try_poll(&mut self, bytes: usize) -> Option<Vec<Arc<Event>>> {
        self.take_from_memory(BatchSize { bytes, at_least: 0 })
    }

    /// Waits until a `poll` that found nothing may find something.
    pub(crate) async fn changed(&mut self) {
        match &self.route {
            Some(route) => route.wake.notified().await,
            // A topic stays while it has a receiver, so the wait cannot fail.
            None => drop(self.wake.changed().await),
        }
    }

    fn take_from_memory(&mut self, size: BatchSize) -> Option<Vec<Arc<Event>>> {
        if self.route.as_ref().is_some_and(|route| route.is_parked()) {
            return Some(Vec::new());
        }
        let shared = &self.store.shared;
        let state = shared.feed.state.lock();
        let head = shared.feed.head();
        match &self.route {
            Some(route) => self.seen = self.seen.max(route.resume(head)),
            None => self.wake.mark_unchanged(),
        }
        let topic = state.topics.get(&self.resource)?;
        while self.seen < topic.floor {
            // Whether a revision has expired must not depend on what happens to be in memory.
            if self.seen < shared.horizon.get() {
                return None;
            }
            let replay = state.replays.iter().find(|replay| {
                (replay.after..replay.up_to).contains(&self.seen)
                    && replay.resource == self.resource
            })?;
            let events = size.take(&replay.events, &mut self.seen, replay.up_to)?;
            if !events.is_empty() {
                return Some(events);
            }
        }
        let events = size.take(&topic.events, &mut self.seen, head);
        if let Some(route) = self.route.as_ref().filter(|_| self.seen >= head) {
            route.park();
        }
        events
    }

    /// Reads on from `seen`, up to the next change that is in memory, and keeps the result for others.
    async fn take_from_log(&mut self, size: BatchSize) -> Result<Vec<Arc<Event>>, StoreError> {
        let feed = &self.store.shared.feed;
        let after = self.seen;
        let (in_memory_after, restarts) = {
            let state = feed.state.lock();
            let topic = state.topics.get(&self.resource);
            let floor = topic.map_or(feed.head(), |topic| topic.floor);
            let later = state
                .replays
                .iter()
                .filter(|replay| replay.after > after && replay.resource == self.resource);
            let start = later.map(|replay| replay.after).fold(floor, Revision::min);
            (start, state.restarts)
        };
        let (events, up_to) = self
            .store
            .changes(&self.resource, after, in_memory_after)
            .await?;
        let replay = Replay {
            resource: self.resource.clone(),
            after,
            up_to,
            bytes: events.iter().map(Event::size).sum(),
            events: events.into_iter().map(Arc::new).collect(),
        };
        let taken = size.take(&replay.events, &mut self.seen, up_to);
        let mut state = feed.state.lock();
        if state.restarts == restarts {
            state.keep_replay(replay);
        }
        Ok(taken.unwrap_or_default())
    }
}

#[derive(Clone, Copy)]
struct BatchSize {
    bytes: usize,
    /// So many events are taken even if they are larger.
    at_least: usize,
}

impl BatchSize {
    /// Takes the next of `events`, which are complete up to a revision, and moves `seen` past them.
    /// Gives nothing if there is a next one and it does not fit.
    fn take(
        self,
        events: &VecDeque<Arc<Event>>,
        seen: &mut Revision,
        complete_up_to: Revision,
    ) -> Option<Vec<Arc<Event>>> {
        let start = events.partition_point(|event| event.revision <= *seen);
        let mut taken: Vec<Arc<Event>> = Vec::new();
        let mut bytes = 0;
        for event in events.range(start..) {
            bytes += event.size();
            if (bytes > self.bytes && taken.len() >= self.at_least)
                || taken.len() == EVENTS_PER_POLL
            {
                *seen = taken.last()?.revision;
                return Some(taken);
            }
            taken.push(event.clone());
        }
        *seen = complete_up_to.max(*seen);
        Some(taken)
    }
}
