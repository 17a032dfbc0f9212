//! How much a server takes on.

use std::time::Duration;

use crate::store::{StoreOptions, TrashLimits};

/// The bounds of a server, for [`ServerBuilder::limits`](super::ServerBuilder::limits).
///
/// ```
/// let mut limits = crdlite::Limits::default();
/// limits.cache_bytes = 1 << 20;
/// let settings = crdlite::Server::builder().limits(limits);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Connections served at once. Further ones wait.
    pub connections: usize,
    /// Reads under way, and again writes. Further ones get 429. Watches and health checks do not count.
    pub requests: usize,
    /// Open watches. Further ones get 429.
    pub watches: usize,
    /// Memory for the large bodies of requests, and again for large answers, lists and watch events.
    pub buffer_bytes: usize,
    /// How long a client may take to send a body.
    pub body_timeout: Duration,
    /// How long a connection may stay unused, or an answer unread.
    pub idle_timeout: Duration,
    /// Memory for recently used objects.
    pub cache_bytes: usize,
    /// How long a past `resourceVersion` can still be watched from and listed at.
    pub history_age: Duration,
    /// How many changes history may span, whatever their age.
    pub history_changes: u32,
    /// How many bytes of written objects history may span, whatever their age.
    pub history_bytes: u64,
    /// How long a finished deletion can be undone. Zero turns the trash off, as it is in a test server.
    pub trash_age: Duration,
    /// How many bytes of deleted objects the trash keeps. Zero turns it off.
    pub trash_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        let store = StoreOptions::default();
        Self {
            connections: 4096,
            requests: 1024,
            watches: 20_000,
            // Room for 32 clients that each send the largest body.
            buffer_bytes: 128 << 20,
            body_timeout: Duration::from_secs(30),
            // Longer than Go's and hyper's clients keep an idle connection, so that they close first.
            idle_timeout: Duration::from_secs(120),
            cache_bytes: store.cache_bytes,
            history_age: store.history_age,
            history_changes: store.history_changes,
            history_bytes: store.history_bytes,
            trash_age: store.trash.age,
            trash_bytes: store.trash.bytes,
        }
    }
}

impl Limits {
    /// The defaults of a test server, which keeps no trash.
    pub(crate) fn for_tests() -> Self {
        Self {
            trash_age: Duration::ZERO,
            ..Self::default()
        }
    }

    pub(crate) fn for_store(&self) -> StoreOptions {
        StoreOptions {
            cache_bytes: self.cache_bytes,
            history_age: self.history_age,
            history_changes: self.history_changes,
            history_bytes: self.history_bytes,
            trash: TrashLimits {
                age: self.trash_age,
                bytes: self.trash_bytes,
            },
            ..StoreOptions::default()
        }
    }
}
