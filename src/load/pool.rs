//! A counted limit that refuses at once, and what one request holds of it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::metrics::counter::Counter;

use crate::meta::ApiError;

pub(crate) struct Pool {
    limit: usize,
    used: AtomicUsize,
    refusals: Counter,
}

impl Pool {
    pub(crate) fn new(limit: usize, refusals: &Counter) -> Arc<Self> {
        Arc::new(Self {
            limit,
            used: AtomicUsize::new(0),
            refusals: refusals.clone(),
        })
    }

    /// A share that holds nothing yet.
    pub(crate) fn share(self: &Arc<Self>) -> Share {
        Share {
            pool: self.clone(),
            held: AtomicUsize::new(0),
        }
    }
}

/// What one request holds of a pool, until it is dropped.
pub(crate) struct Share {
    pool: Arc<Pool>,
    held: AtomicUsize,
}

impl Share {
    /// Fails if the others have used the pool up. So a request that is alone always gets through.
    pub(crate) fn grow(&self, by: usize) -> Result<(), ApiError> {
        let pool = &self.pool;
        let own = self.held.load(Relaxed);
        let take = |used: usize| (used - own < pool.limit).then_some(used + by);
        if pool.used.try_update(Relaxed, Relaxed, take).is_err() {
            pool.refusals.inc();
            return Err(ApiError::Overloaded);
        }
        self.held.store(own + by, Relaxed);
        Ok(())
    }

    /// Holds exactly `amount` from now on, even if that takes the pool past its limit.
    pub(super) fn set(&self, amount: usize) {
        self.pool.used.fetch_add(amount, Relaxed);
        let before = self.held.swap(amount, Relaxed);
        self.pool.used.fetch_sub(before, Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.pool.used.fetch_sub(*self.held.get_mut(), Relaxed);
    }
}
