//! What requests share, and how each gets its part: places, threads for costly work, memory for answers,
//! and turns at webhooks.
//!
//! The server gives each request a [`Ticket`] and runs it with [`Ticket::run`]. Code at any depth then
//! calls the functions of this module, which find the ticket of the current task. Outside a request, as in
//! a controller, there is no ticket and they limit nothing.

mod answers;
mod pool;
#[cfg(test)]
mod tests;
mod waiting;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Notify;

pub(crate) use answers::{
    FULL_BATCH_BYTES, UNCOUNTED_BYTES, batch_bytes, hold, reserve, send, wait_until_sent,
};
pub(crate) use pool::{Pool, Share};
pub(crate) use waiting::wait_for;
pub(crate) use workers::{COSTLY, VERY_COSTLY, compute, spend};

tokio::task_local! {
    static TICKET: Arc<Ticket>;
}

fn current_ticket() -> Option<Arc<Ticket>> {
    TICKET.try_with(Arc::clone).ok()
}

/// What the requests of one server share.
pub(crate) struct Capacity {
    workers: workers::Workers,
    answers: answers::Buffer,
    waiting: waiting::Queues,
    refusals: Counter,
}

impl Capacity {
    /// `patience` is how long a client may leave a chunk unread while others need its memory.
    pub(crate) fn new(
        requests: usize,
        buffer_bytes: usize,
        patience: Duration,
        refusals: Counter,
    ) -> Arc<Self> {
        Arc::new(Self {
            workers: workers::Workers::new(),
            answers: answers::Buffer::new(buffer_bytes, patience),
            waiting: waiting::Queues::new(requests, buffer_bytes),
            refusals,
        })
    }

    /// `place` is the request's share of a pool of places. `hang_up` closes its connection.
    pub(crate) fn ticket(
        self: &Arc<Self>,
        kind: Kind,
        place: Option<Share>,
        hang_up: Arc<Notify>,
    ) -> Arc<Ticket> {
        Arc::new(Ticket {
            capacity: self.clone(),
            kind,
            place: Mutex::new(place),
            hang_up,
            thread: Mutex::default(),
            answer: answers::Account::default(),
            waits: Mutex::new(0),
        })
    }
}

/// Each kind of request is counted apart, so a webhook that a write waits for can still read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Read,
    Write,
    Watch,
    /// Not counted: a busy server must not look dead.
    Health,
}

/// What one request holds of the server's capacity, from its head to the end of its answer.
pub(crate) struct Ticket {
    capacity: Arc<Capacity>,
    kind: Kind,
    place: Mutex<Option<Share>>,
    hang_up: Arc<Notify>,
    thread: Mutex<workers::Whereabouts>,
    answer: answers::Account,
    /// How many webhooks the request is waiting for.
    waits: Mutex<usize>,
}

impl Ticket {
    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.hold(0);
    }
}
