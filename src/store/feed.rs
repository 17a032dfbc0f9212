//! The change feed.
//!
//! Invariant: a subscriber gets every change to its type once, in revision order. Recent events come from
//! memory. One that falls behind reads the log instead, so it never holds a writer up and never skips.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Revision, Store, StoreError, Stored};
use crate::meta::{GroupResource, ObjectKey};

/// Memory for the recent events of all types together.
const RECENT_BYTES: usize = 4 << 20;
const EVENT_OVERHEAD: usize = 256;
const EVENTS_PER_POLL: usize = 256;

/// A create has no `old` and a removal no `new`.
#[derive(Debug)]
pub(crate) struct Event {
    pub key: ObjectKey,
    pub revision: Revision,
    pub old: Option<Stored>,
    pub new: Option<Stored>,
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
        }
    }

    pub(super) fn size(&self) -> usize {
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
    last_change: HashMap<GroupResource, Revision>,
    opened_at: Revision,
}

struct Topic {
    /// `events` holds every change after this revision.
    floor: Revision,
    events: VecDeque<Arc<Event>>,
    wake: watch::Sender<()>,
}

impl Feed {
    pub(super) fn new(head: Revision) -> Self {
        let state = State {
            topics: HashMap::new(),
            recent: VecDeque::new(),
            recent_bytes: 0,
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
        for event in events {
            let resource = &event.key.resource;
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
    }

    /// Jumps over changes that were never published. Subscribers look for them in the log.
    pub(super) fn restart_at(&self, head: Revision) {
        let mut state = self.state.lock();
        state.recent.clear();
        state.last_change.clear();
        (state.recent_bytes, state.opened_at) = (0, head);
        self.head.send_replace(head);
        for topic in state.topics.values_mut() {
            topic.events.clear();
            topic.floor = head;
            topic.wake.send_replace(());
        }
    }
}

impl State {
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
            });
        Subscription {
            store: self.clone(),
            resource: resource.clone(),
            seen: after,
            wake: topic.wake.subscribe(),
        }
    }
}

pub(crate) struct Subscription {
    store: Store,
    resource: GroupResource,
    seen: Revision,
    wake: watch::Receiver<()>,
}

impl Subscription {
    /// Every change up to this revision has been delivered.
    pub(crate) fn seen(&self) -> Revision {
        self.seen
    }

    /// The next few changes; none if there are none yet. Cancelling it loses nothing.
    pub(crate) async fn poll(&mut self) -> Result<Vec<Arc<Event>>, StoreError> {
        loop {
            let floor = match self.take_recent() {
                Ok(events) => return Ok(events),
                Err(floor) => floor,
            };
            let (events, reached) = self.store.changes(&self.resource, self.seen, floor).await?;
            self.seen = reached;
            if !events.is_empty() {
                return Ok(events.into_iter().map(Arc::new).collect());
            }
        }
    }

    /// Waits until a `poll` that found nothing may find something.
    pub(crate) async fn changed(&mut self) {
        // A topic stays while it has a receiver, so the wait cannot fail.
        let _ = self.wake.changed().await;
    }

    /// Fails with the revision up to which the log must be read first.
    fn take_recent(&mut self) -> Result<Vec<Arc<Event>>, Revision> {
        let feed = &self.store.shared.feed;
        let state = feed.state.lock();
        self.wake.mark_unchanged();
        let topic = state.topics.get(&self.resource).ok_or(feed.head())?;
        if self.seen < topic.floor {
            return Err(topic.floor);
        }
        let start = topic
            .events
            .partition_point(|event| event.revision <= self.seen);
        let events: Vec<_> = topic
            .events
            .range(start..)
            .take(EVENTS_PER_POLL)
            .cloned()
            .collect();
        self.seen = match events.last() {
            Some(last) if events.len() == EVENTS_PER_POLL => last.revision,
            _ => self.seen.max(feed.head()),
        };
        Ok(events)
    }
}
