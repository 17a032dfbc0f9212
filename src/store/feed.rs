//! The change feed.
//!
//! Invariant: a subscriber gets every change to its type once, in revision order. Recent events come from
//! memory. One that falls behind reads the log instead, so it never holds a writer up and never skips.
//!
//! Subscribers share events, and never copy them. That holds for those from the log too: one subscriber
//! of a type reads at a time, and what it has read stays in memory for the others.
//!
//! A subscriber to a range is woken only by the changes that may concern it, and may skip the others.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::routes::{Route, Routes};
use super::{Range, Revision, Store, StoreError, Stored};
use crate::meta::{GroupResource, ObjectKey};

/// Memory for the recent events of all types together. The latest event stays even if it is larger.
const RECENT_BYTES: usize = 4 << 20;
/// Memory for the events that were last read from the log, and the most reads that are kept.
const REPLAYED_BYTES: usize = 16 << 20;
const MAX_REPLAYS: usize = 256;
const EVENT_OVERHEAD: usize = 256;
const EVENTS_PER_POLL: usize = 256;

/// A create has no `old` and a removal no `new`.
#[derive(Debug)]
pub(crate) struct Event {
    pub key: ObjectKey,
    pub revision: Revision,
    pub old: Option<Stored>,
    pub new: Option<Stored>,
    shared_work: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Event {
    pub(super) fn new(
        key: ObjectKey,
        revision: Revision,
        old: Option<Stored>,
        new: Option<Stored>,
    ) -> Self {
        Self {
            key,
            revision,
            old,
            new,
            shared_work: OnceLock::new(),
        }
    }

    /// A place for what one subscriber works out and others need too. All must ask for the same type.
    pub(crate) fn shared_work<T: Any + Default + Send + Sync>(&self) -> Option<&T> {
        let work = self.shared_work.get_or_init(|| Box::new(T::default()));
        work.downcast_ref()
    }

    pub(crate) fn size(&self) -> usize {
        let documents = self.old.iter().chain(&self.new);
        EVENT_OVERHEAD
            + documents
                .map(|stored| stored.document.bytes().len())
                .sum::<usize>()
    }
}

pub(super) struct Feed {
    state: Mutex<State>,
    /// The latest revision that readers may see. It only changes under the lock.
    head: watch::Sender<Revision>,
}

struct State {
    /// Only types with subscribers have a topic.
    topics: HashMap<GroupResource, Topic>,
    /// The events of all topics, oldest first.
    recent: VecDeque<Arc<Event>>,
    recent_bytes: usize,
    /// The latest reads of the log, oldest first.
    replays: VecDeque<Replay>,
    /// Counts restarts. A read of the log that spans one is not kept.
    restarts: u64,
    last_change: HashMap<GroupResource, Revision>,
    opened_at: Revision,
}

struct Topic {
    /// `events` holds every change after this revision.
    floor: Revision,
    events: VecDeque<Arc<Event>>,
    /// Ticks at every change, for the subscribers that have no route.
    wake: watch::Sender<()>,
    routes: Routes,
    /// Held by the subscriber that reads the log.
    log_turn: Arc<tokio::sync::Mutex<()>>,
}

/// Every change to one type after one revision and up to another, as read from the log.
struct Replay {
    resource: GroupResource,
    after: Revision,
    up_to: Revision,
    events: VecDeque<Arc<Event>>,
    bytes: usize,
}

impl Feed {
    pub(super) fn new(head: Revision) -> Self {
        let state = State {
            topics: HashMap::new(),
            recent: VecDeque::new(),
            recent_bytes: 0,
            replays: VecDeque::new(),
            restarts: 0,
            last_change: HashMap::new(),
            opened_at: head,
        };
        Self {
            state: Mutex::new(state),
            head: watch::Sender::new(head),
        }
    }

    pub(super) fn head(&self) -> Revision {
        *self.head.borrow()
    }

    pub(super) fn publish(&self, events: Vec<Event>, head: Revision) {
        let mut state = self.state.lock();
        let mut woken: Vec<GroupResource> = Vec::new();
        let mut routes = Vec::new();
        for event in events {
            let resource = &event.key.resource;
            if let Some(topic) = state.topics.get_mut(resource) {
                topic.routes.unpark(&event, head, &mut routes);
            }
            if woken.last() != Some(resource) {
                woken.push(resource.clone());
            }
            state.last_change.insert(resource.clone(), event.revision);
            state.keep(event);
        }
        self.head.send_replace(head);
        for resource in woken {
            if let Some(topic) = state.topics.get(&resource) {
                topic.wake.send_replace(());
            }
        }
        // Each of them takes the lock first thing.
        drop(state);
        routes.iter().for_each(|route| route.wake.notify_one());
    }

    /// Jumps over changes that were never published. Subscribers look for them in the log.
    pub(super) fn restart_at(&self, head: Revision) {
        let mut state = self.state.lock();
        state.recent.clear();
        state.replays.clear();
        state.restarts += 1;
        state.last_change.clear();
        (state.recent_bytes, state.opened_at) = (0, head);
        let published = self.head();
        // Routes come first, so that nobody sees the new head and takes a parked route for up to date.
        for topic in state.topics.values() {
            topic.routes.wake_all(published);
        }
        self.head.send_replace(head);
        for topic in state.topics.values_mut() {
            topic.events.clear();
            topic.floor = head;
            topic.wake.send_replace(());
        }
    }
}

impl State {
    fn keep_replay(&mut self, replay: Replay) {
        let mut bytes = replay.bytes + self.replays.iter().map(|kept| kept.bytes).sum::<usize>();
        while (bytes > REPLAYED_BYTES || self.replays.len() >= MAX_REPLAYS)
            && let Some(oldest) = self.replays.pop_front()
        {
            bytes -= oldest.bytes;
        }
        self.replays.push_back(replay);
    }

    fn keep(&mut self, event: Event) {
        let Some(topic) = self.topics.get_mut(&event.key.resource) else {
            return;
        };
        if topic.wake.is_closed() {
            self.topics.remove(&event.key.resource);
            return;
        }
        let event = Arc::new(event);
        topic.events.push_back(event.clone());
        self.recent_bytes += event.size();
        self.recent.push_back(event);
        while self.recent_bytes > RECENT_BYTES
            && self.recent.len() > 1
            && let Some(oldest) = self.recent.pop_front()
        {
            self.recent_bytes -= oldest.size();
            if let Some(topic) = self.topics.get_mut(&oldest.key.resource)
                && oldest.revision > topic.floor
            {
                topic.floor = oldest.revision;
                topic.events.pop_front();
            }
        }
    }
}

impl Store {
    /// The latest revision that this process has seen. `sync` brings it up to date.
    pub(crate) fn revision(&self) -> Revision {
        self.shared.feed.head()
    }

    /// Waits until `revision` has been committed.
    pub(crate) async fn reach(&self, revision: Revision) {
        self.shared.expect(revision);
        // The sender lives as long as `self`, so the wait cannot fail.
        let _ = self
            .shared
            .feed
            .head
            .subscribe()
            .wait_for(|head| *head >= revision)
            .await;
    }

    /// Grows whenever an object of the type changes: a cheap way to know that derived data is still good.
    pub(crate) fn last_change(&self, resource: &GroupResource) -> Revision {
        let state = self.shared.feed.state.lock();
        state
            .last_change
            .get(resource)
            .copied()
            .unwrap_or(state.opened_at)
    }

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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::{Database, Draft, StoreOptions, Write};

    async fn open() -> Store {
        let store = Store::open(&Database::Memory, StoreOptions::default());
        store.await.unwrap()
    }

    async fn create(store: &Store, resource: &GroupResource, name: usize, bytes: usize) {
        let draft = Draft::new(
            &json!({"metadata": {}, "spec": "x".repeat(bytes)}),
            Default::default(),
        )
        .unwrap();
        let write = Write::Create(resource.key("", &name.to_string()), draft);
        store
            .commit(crate::store::Actor::Server, write.into())
            .await
            .unwrap()
            .unwrap();
    }

    async fn drain(subscription: &mut Subscription) -> Vec<Arc<Event>> {
        let mut events = Vec::new();
        while let more @ [_, ..] = &subscription.poll_up_to(1).await.unwrap()[..] {
            assert_eq!(more.len(), 1);
            events.extend_from_slice(more);
        }
        events
    }

    #[tokio::test]
    async fn an_event_is_loaded_once_whoever_reads_it() {
        // One that is larger than the feed's memory, and several that push each other out of it.
        for (count, bytes) in [(1, RECENT_BYTES + 1), (9, 1 << 20)] {
            let store = open().await;
            let widgets = GroupResource::from("widgets");
            let subscribe = |_| store.subscribe(&widgets, store.revision());
            let mut subscriptions: Vec<_> = (0..20).map(subscribe).collect();
            for name in 0..count {
                create(&store, &widgets, name, bytes).await;
            }
            let all = futures_util::future::join_all(subscriptions.iter_mut().map(drain)).await;
            for events in &all {
                assert_eq!(events.len(), count);
                assert!(events.iter().zip(&all[0]).all(|(a, b)| Arc::ptr_eq(a, b)));
            }
        }
    }

    #[tokio::test]
    async fn only_changes_to_other_types_are_skipped() {
        let store = open().await;
        let [quiet, busy] = ["quiet", "busy"].map(GroupResource::from);
        let start = store.revision();
        let mut subscriptions = [&quiet, &busy].map(|resource| store.subscribe(resource, start));
        create(&store, &busy, 0, 0).await;
        subscriptions
            .iter_mut()
            .for_each(Subscription::skip_unrelated);
        assert_eq!(subscriptions.map(|one| one.seen()), [start + 1, start]);
    }
}
