//! Gives each request its place and its ticket, or refuses it at once.

use std::sync::Arc;

use axum::http::Method;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Notify;

use super::Limits;
use crate::http::request_info::{RequestInfo, Verb};
use crate::load::{Capacity, Kind, Pool, Share, Ticket};
use crate::meta::ApiError;

/// While others need its memory, a chunk may stay unread for this fraction of the idle timeout.
const PATIENCE_DIVISOR: u32 = 60;

pub(super) fn kind_of(info: &RequestInfo, method: &Method) -> Kind {
    match *method {
        _ if info.is_public => Kind::Health,
        _ if info.verb == Verb::Watch => Kind::Watch,
        Method::GET | Method::HEAD => Kind::Read,
        _ => Kind::Write,
    }
}

pub(super) struct Load {
    reads: Arc<Pool>,
    writes: Arc<Pool>,
    watches: Arc<Pool>,
    body_bytes: Arc<Pool>,
    capacity: Arc<Capacity>,
}

impl Load {
    pub(super) fn new(limits: &Limits, refusals: &Counter) -> Self {
        let patience = limits.idle_timeout / PATIENCE_DIVISOR;
        Self {
            reads: Pool::new(limits.requests, refusals),
            writes: Pool::new(limits.requests, refusals),
            watches: Pool::new(limits.watches, refusals),
            body_bytes: Pool::new(limits.buffer_bytes, refusals),
            capacity: Capacity::new(
                limits.requests,
                limits.buffer_bytes,
                patience,
                refusals.clone(),
            ),
        }
    }

    /// A ticket that holds a place until it is dropped. `hang_up` closes the request's connection.
    pub(super) fn admit(&self, kind: Kind, hang_up: Arc<Notify>) -> Result<Arc<Ticket>, ApiError> {
        let place = match kind {
            Kind::Read => Some(self.reads.share()),
            Kind::Write => Some(self.writes.share()),
            Kind::Watch => Some(self.watches.share()),
            Kind::Health => None,
        };
        if let Some(Err(refusal)) = place.as_ref().map(|place| place.grow(1)) {
            if kind == Kind::Read {
                self.capacity.evict_stalled_read();
            }
            return Err(refusal);
        }
        Ok(self.capacity.ticket(kind, place, hang_up))
    }

    /// A share of the memory for the bodies of requests, empty so far.
    pub(super) fn buffer(&self) -> Share {
        self.body_bytes.share()
    }
}
