//! Objects that rules have converted lately, so that many readers and watchers share one conversion.
//!
//! Rules are pure, so an entry never goes stale: its key names the CRD's revision and the stored bytes.

use std::hash::BuildHasher;

use lru::{DefaultHasher, LruCache};
use parking_lot::Mutex;

use crate::registry::Endpoint;
use crate::store::{Document, Revision, Stored};

/// What an entry costs beside its document.
const ENTRY_OVERHEAD: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    definition: Revision,
    version: usize,
    object: Revision,
    /// The answer to a write is converted before the commit gives it a revision of its own.
    content: u64,
}

pub(crate) struct ConvertedObjects {
    budget: usize,
    hasher: DefaultHasher,
    state: Mutex<State>,
}

struct State {
    documents: LruCache<Key, Document>,
    bytes: usize,
}

impl ConvertedObjects {
    pub(crate) fn new(budget: usize) -> Self {
        let state = State {
            documents: LruCache::unbounded(),
            bytes: 0,
        };
        Self {
            budget,
            hasher: DefaultHasher::default(),
            state: Mutex::new(state),
        }
    }

    pub(super) fn key(&self, endpoint: &Endpoint, stored: &Stored) -> Key {
        let definition = endpoint.definition.as_ref();
        Key {
            definition: definition.map_or(Revision::ZERO, |definition| definition.revision),
            version: endpoint.served,
            object: stored.revision,
            content: self.hasher.hash_one(stored.document.bytes()),
        }
    }

    pub(super) fn get(&self, key: Key) -> Option<Document> {
        self.state.lock().documents.get(&key).cloned()
    }

    pub(super) fn put(&self, key: Key, document: &Document) {
        let cost = |document: &Document| document.bytes().len() + ENTRY_OVERHEAD;
        let mut state = self.state.lock();
        state.bytes += cost(document);
        let replaced = state.documents.put(key, document.clone());
        state.bytes -= replaced.as_ref().map_or(0, cost);
        while state.bytes > self.budget
            && let Some((_, evicted)) = state.documents.pop_lru()
        {
            state.bytes -= cost(&evicted);
        }
    }
}
