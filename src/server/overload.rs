//! Refuses work past the limits at once, so that nothing queues.
//!
//! Reads, writes and watches are counted apart: a webhook that a write waits for can still read.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use axum::http::Method;
use axum::http::request::Parts;
use prometheus_client::metrics::counter::Counter;

use super::Limits;
use crate::http::authenticate::is_public;
use crate::http::target::{Target, Verb};
use crate::meta::ApiError;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lane {
    Read,
    Write,
    Watch,
    /// A busy server must not look dead.
    Health,
}

impl Lane {
    pub(super) fn of(head: &Parts) -> Self {
        let (method, uri) = (&head.method, &head.uri);
        // The search spares other requests the parsing.
        let is_watch = || {
            uri.path_and_query()
                .is_some_and(|text| text.as_str().contains("watch"))
                && Target::parse(uri.path())
                    .is_some_and(|target| target.verb_of(method, uri) == Verb::Watch)
        };
        match *method {
            Method::GET | Method::HEAD if is_public(uri.path()) => Self::Health,
            Method::GET if is_watch() => Self::Watch,
            Method::GET | Method::HEAD => Self::Read,
            _ => Self::Write,
        }
    }
}

pub(super) struct Load {
    reads: Arc<Pool>,
    writes: Arc<Pool>,
    watches: Arc<Pool>,
    bytes: Arc<Pool>,
}

impl Load {
    pub(super) fn new(limits: &Limits, refusals: &Counter) -> Self {
        let pool = |limit| {
            let (used, refusals) = (AtomicUsize::new(0), refusals.clone());
            Arc::new(Pool {
                limit,
                used,
                refusals,
            })
        };
        Self {
            reads: pool(limits.requests),
            writes: pool(limits.requests),
            watches: pool(limits.watches),
            bytes: pool(limits.buffer_bytes),
        }
    }

    /// A place for one request, until the result is dropped.
    pub(super) fn admit(&self, lane: Lane) -> Result<Option<Share>, ApiError> {
        let place = Share::of(match lane {
            Lane::Read => &self.reads,
            Lane::Write => &self.writes,
            Lane::Watch => &self.watches,
            Lane::Health => return Ok(None),
        });
        place.grow(1)?;
        Ok(Some(place))
    }

    /// A share of the buffer, empty so far.
    pub(super) fn buffer(&self) -> Share {
        Share::of(&self.bytes)
    }
}

struct Pool {
    limit: usize,
    used: AtomicUsize,
    refusals: Counter,
}

/// What one request holds of a pool.
pub(super) struct Share {
    pool: Arc<Pool>,
    held: AtomicUsize,
}

impl Share {
    fn of(pool: &Arc<Pool>) -> Self {
        let (pool, held) = (pool.clone(), AtomicUsize::new(0));
        Self { pool, held }
    }

    /// Fails if the others have used the pool up. So a request that is alone always gets through.
    pub(super) fn grow(&self, by: usize) -> Result<(), ApiError> {
        let (pool, own) = (&self.pool, self.held.load(Relaxed));
        let take = |used: usize| (used - own < pool.limit).then_some(used + by);
        if pool.used.try_update(Relaxed, Relaxed, take).is_err() {
            pool.refusals.inc();
            return Err(ApiError::Overloaded);
        }
        self.held.store(own + by, Relaxed);
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.pool.used.fetch_sub(*self.held.get_mut(), Relaxed);
    }
}
