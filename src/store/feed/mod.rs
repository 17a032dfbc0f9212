//! The change feed.
//!
//! Invariant: a subscriber gets every change to its type once, in revision order. Recent events come from
//! memory. One that falls behind reads the log instead, so it never holds a writer up and never skips.
//!
//! Subscribers share events, and never copy them. That holds for those from the log too: one subscriber
//! of a type reads at a time, and what it has read stays in memory for the others.
//!
//! A subscriber to a range is woken only by the changes that may concern it, and may skip the others.

mod subscription;

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::subscription::Subscription;
use super::routes::Routes;
use super::{Revision, Store, Stored};
use crate::meta::{GroupResource, ObjectKey};

/// Memory for the recent events of all types together. The latest event stays even if it is larger.
const RECENT_BYTES: usize = 4 << 20;
/// Memory for the events that were last read from the log, and the most reads that are kept.
const REPLAYED_BYTES: usize = 16 << 20;
const MAX_REPLAYS: usize = 256;
const EVENT_OVERHEAD: usize = 256;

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
