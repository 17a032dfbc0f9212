//! Recently used objects, within a budget of bytes. Every commit writes through it.

use std::hash::{BuildHasher, RandomState};

use lru::LruCache;
use parking_lot::Mutex;

use super::{Document, Event, Revision, SchemaFingerprint, Stored};
use crate::meta::ObjectKey;

/// What an entry costs beside its document.
const ENTRY_OVERHEAD: usize = 320;
const STRIPES: usize = 512;

pub(super) struct Cache {
    budget: usize,
    hasher: RandomState,
    state: Mutex<State>,
}

struct State {
    objects: LruCache<ObjectKey, Stored>,
    bytes: usize,
    /// The latest change to any key of each stripe. It stops a slow read from caching a replaced version.
    changed: Box<[Revision; STRIPES]>,
}

impl Cache {
    pub(super) fn new(budget: usize) -> Self {
        let state = State {
            objects: LruCache::unbounded(),
            bytes: 0,
            changed: Box::new([Revision::ZERO; STRIPES]),
        };
        Self {
            budget,
            hasher: RandomState::new(),
            state: Mutex::new(state),
        }
    }

    pub(super) fn get(&self, key: &ObjectKey) -> Option<Stored> {
        self.state.lock().objects.get(key).cloned()
    }

    /// The bodies of those versions that are here. A walk through a type does not count as using them.
    pub(super) fn peek_versions(
        &self,
        versions: &[(ObjectKey, Revision)],
    ) -> Vec<Option<(SchemaFingerprint, Document)>> {
        let state = self.state.lock();
        let body = |(key, revision): &(ObjectKey, Revision)| {
            let stored = state
                .objects
                .peek(key)
                .filter(|stored| stored.revision == *revision)?;
            Some((stored.form, stored.document.clone()))
        };
        versions.iter().map(body).collect()
    }

    /// Keeps an object that was the latest at revision `as_of`, unless it may have changed since.
    pub(super) fn fill(&self, stored: &Stored, as_of: Revision) {
        let stripe = self.stripe(&stored.key);
        let mut state = self.state.lock();
        if state.changed[stripe] <= as_of {
            state.put(stored, self.budget);
        }
    }

    pub(super) fn apply(&self, events: &[Event]) {
        let mut state = self.state.lock();
        for event in events {
            state.changed[self.stripe(&event.key)] = event.revision;
            match &event.new {
                Some(stored) => state.put(stored, self.budget),
                None => state.remove(&event.key),
            }
        }
    }

    /// Forgets every object, and refuses those that were read before `revision`.
    pub(super) fn clear(&self, revision: Revision) {
        let mut state = self.state.lock();
        state.objects.clear();
        state.bytes = 0;
        state.changed.fill(revision);
    }

    fn stripe(&self, key: &ObjectKey) -> usize {
        self.hasher.hash_one(key) as usize % STRIPES
    }
}

impl super::Store {
    /// The configured size of a cache of objects.
    pub(crate) fn cache_bytes(&self) -> usize {
        self.shared.cache.budget
    }
}

impl State {
    fn put(&mut self, stored: &Stored, budget: usize) {
        self.bytes += cost(stored);
        let replaced = self.objects.put(stored.key.clone(), stored.clone());
        self.bytes -= replaced.as_ref().map_or(0, cost);
        while self.bytes > budget
            && let Some((_, evicted)) = self.objects.pop_lru()
        {
            self.bytes -= cost(&evicted);
        }
    }

    fn remove(&mut self, key: &ObjectKey) {
        self.bytes -= self.objects.pop(key).as_ref().map_or(0, cost);
    }
}

fn cost(stored: &Stored) -> usize {
    stored.document.bytes().len() + ENTRY_OVERHEAD
}
