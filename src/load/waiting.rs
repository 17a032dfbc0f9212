//! Requests that wait for a webhook.
//!
//! Such a request gives its place up and is counted here instead, by webhook. A hook that hangs therefore
//! keeps out only the requests that need it, and never the one that removes it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Kind, Ticket, UNCOUNTED_BYTES, current_ticket, spend};
use crate::meta::ApiError;

pub(super) struct Queues {
    /// The limits for one hook. All hooks together may have twice as much.
    each: Tally,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    all: Tally,
    by_hook: HashMap<String, Tally>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    calls: usize,
    bytes: usize,
}

impl Queues {
    pub(super) fn new(requests: usize, buffer_bytes: usize) -> Self {
        let each = Tally {
            calls: requests,
            bytes: buffer_bytes.div_ceil(4),
        };
        Self {
            each,
            state: Mutex::default(),
        }
    }

    fn try_enter(&self, hook: &str, bytes: usize) -> bool {
        let has_room = |tally: Tally, times: usize| {
            tally.calls / times < self.each.calls
                && (bytes == 0 || tally.bytes / times < self.each.bytes)
        };
        let State { all, by_hook } = &mut *self.state.lock();
        if !has_room(*all, 2) || !has_room(by_hook.get(hook).copied().unwrap_or_default(), 1) {
            return false;
        }
        for tally in [all, by_hook.entry(hook.to_owned()).or_default()] {
            tally.calls += 1;
            tally.bytes += bytes;
        }
        true
    }

    fn leave(&self, hook: &str, bytes: usize) {
        let State { all, by_hook } = &mut *self.state.lock();
        for tally in [Some(all), by_hook.get_mut(hook)].into_iter().flatten() {
            tally.calls -= 1;
            tally.bytes -= bytes;
        }
        if by_hook.get(hook).is_some_and(|tally| tally.calls == 0) {
            by_hook.remove(hook);
        }
    }
}

/// Awaits `call`, which sends about `bytes` to `hook`. Fails with 429 if too many requests wait already.
/// That is no failure of the hook, so no `failurePolicy` may ignore it.
pub(crate) async fn wait_for<T>(
    hook: &str,
    bytes: usize,
    call: impl Future<Output = T>,
) -> Result<T, ApiError> {
    // Watches have a limit of their own, and cannot be refused once they have begun.
    let Some(ticket) = current_ticket().filter(|ticket| ticket.kind != Kind::Watch) else {
        return Ok(call.await);
    };
    let waiting = Waiting::begin(ticket, hook, bytes.saturating_sub(UNCOUNTED_BYTES))?;
    let answer = call.await;
    drop(waiting);
    // The request goes on with an object of about the size that it sent.
    spend(4 * bytes).await;
    Ok(answer)
}

struct Waiting<'a> {
    ticket: Arc<Ticket>,
    hook: &'a str,
    bytes: usize,
}

impl<'a> Waiting<'a> {
    fn begin(ticket: Arc<Ticket>, hook: &'a str, bytes: usize) -> Result<Self, ApiError> {
        if !ticket.capacity.waiting.try_enter(hook, bytes) {
            ticket.capacity.refusals.inc();
            return Err(ApiError::Overloaded);
        }
        ticket.change_waits(1);
        Ok(Self {
            ticket,
            hook,
            bytes,
        })
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.ticket.capacity.waiting.leave(self.hook, self.bytes);
        self.ticket.change_waits(-1);
    }
}

impl Ticket {
    /// After its last wait a request takes its place back even from a full pool: it is half done.
    fn change_waits(&self, by: isize) {
        let mut waits = self.waits.lock();
        *waits = waits.saturating_add_signed(by);
        if let Some(place) = &*self.place.lock() {
            place.set(usize::from(*waits == 0));
        }
    }
}
