//! Tells a connection that waits on the server from one that waits on its client.
//!
//! A connection is stalled when, for a whole period, it has had no request, or one of its answers has
//! gone unread. That bounds slow headers, idle connections and watchers that have stopped.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};

use crate::load::Ticket;

/// How many times in a period a connection is looked at.
const LOOKS: usize = 4;
/// A count for each look of a period, for the one before them, and for the one under way.
const SLOTS: usize = LOOKS + 2;

#[derive(Default)]
pub(super) struct Activity {
    open_requests: AtomicUsize,
    /// Whether a request has ended since the last look.
    was_used: AtomicBool,
    looks: AtomicUsize,
    /// Answers that wait for the client to read, by the look since which they do.
    unread: [AtomicUsize; SLOTS],
}

impl Activity {
    pub(super) fn begin(self: &Arc<Self>) -> OpenRequest {
        self.open_requests.fetch_add(1, Relaxed);
        OpenRequest {
            activity: self.clone(),
            unread_slot: None,
        }
    }

    /// Returns if no request arrives within `first`, or later on once the connection is stalled.
    pub(super) async fn stalled(&self, first: Duration, period: Duration) {
        tokio::time::sleep(first).await;
        if self.is_unused() {
            return;
        }
        let mut unused = 0;
        while unused < LOOKS && !self.has_stale_answer() {
            tokio::time::sleep(period / LOOKS as u32).await;
            unused = if self.is_unused() { unused + 1 } else { 0 };
        }
    }

    fn is_unused(&self) -> bool {
        !self.was_used.swap(false, Relaxed) && self.open_requests.load(Relaxed) == 0
    }

    fn has_stale_answer(&self) -> bool {
        let current = self.looks.fetch_add(1, Relaxed) + 1;
        self.unread[(current + 1) % SLOTS].load(Relaxed) > 0
    }
}

/// A request, from its head to the end of its answer.
pub(super) struct OpenRequest {
    activity: Arc<Activity>,
    unread_slot: Option<usize>,
}

impl OpenRequest {
    /// The ticket is held until the answer has gone out.
    pub(super) fn follow(mut self, body: Body, ticket: Option<Arc<Ticket>>) -> FollowedBody {
        self.set_unread(true);
        FollowedBody {
            body,
            request: self,
            ticket,
        }
    }

    fn set_unread(&mut self, is_unread: bool) {
        let Activity { looks, unread, .. } = &*self.activity;
        let slot = is_unread.then(|| looks.load(Relaxed) % SLOTS);
        if slot == self.unread_slot {
            return;
        }
        if let Some(old) = std::mem::replace(&mut self.unread_slot, slot) {
            unread[old].fetch_sub(1, Relaxed);
        }
        if let Some(new) = slot {
            unread[new].fetch_add(1, Relaxed);
        }
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.set_unread(false);
        self.activity.was_used.store(true, Relaxed);
        self.activity.open_requests.fetch_sub(1, Relaxed);
    }
}

/// A response body. Once it has yielded a frame, it counts as unread until it waits for the server again.
pub(super) struct FollowedBody {
    body: Body,
    request: OpenRequest,
    ticket: Option<Arc<Ticket>>,
}

impl HttpBody for FollowedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        let is_backed_up = || self.ticket.as_deref().is_some_and(Ticket::is_backed_up);
        // A body that waits for its last frame to be written stays unread, since the time of that frame.
        if frame.is_ready() || !is_backed_up() {
            self.request.set_unread(frame.is_ready());
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_stale_after_a_whole_period_unread_and_no_sooner() {
        for looks_before in 0..2 * SLOTS {
            let activity = Arc::new(Activity::default());
            let mut request = activity.begin();
            for _ in 0..looks_before {
                request.set_unread(true);
                assert!(!activity.has_stale_answer());
            }
            request.set_unread(true);
            // The first look may come at once, so a period has passed only at the one after `LOOKS`.
            let first_stale = (1..10).find(|_| activity.has_stale_answer());
            assert_eq!(first_stale, Some(LOOKS + 1));
        }
    }
}
