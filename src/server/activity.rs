//! Tells a connection that waits on the server from one that waits on its client.
//!
//! One rule bounds slow headers, idle connections and readers that have stopped: a connection is
//! stalled when the server has nothing to do for it and nothing has moved for a whole period.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};

/// How many times in a period a connection is looked at.
const LOOKS: u32 = 4;

#[derive(Default)]
pub(super) struct Activity {
    /// Requests whose next step is the server's: handlers at work, and watches with nothing to say.
    busy: AtomicUsize,
    moved: AtomicBool,
}

impl Activity {
    pub(super) fn begin(self: &Arc<Self>) -> Busy {
        let mut request = Busy {
            activity: self.clone(),
            counted: false,
        };
        request.set(true);
        request
    }

    /// Returns if no request arrives within `first`, or later on once nothing moves for `period`.
    pub(super) async fn stalled(&self, first: Duration, period: Duration) {
        tokio::time::sleep(first).await;
        if self.is_quiet() {
            return;
        }
        let mut quiet = 0;
        while quiet < LOOKS {
            tokio::time::sleep(period / LOOKS).await;
            quiet = if self.is_quiet() { quiet + 1 } else { 0 };
        }
    }

    fn is_quiet(&self) -> bool {
        !self.moved.swap(false, Relaxed) && self.busy.load(Relaxed) == 0
    }
}

/// One request's share in the count.
pub(super) struct Busy {
    activity: Arc<Activity>,
    counted: bool,
}

impl Busy {
    pub(super) fn follow(mut self, body: Body) -> FollowedBody {
        self.set(false);
        FollowedBody { body, busy: self }
    }

    fn set(&mut self, busy: bool) {
        self.activity.moved.store(true, Relaxed);
        match (std::mem::replace(&mut self.counted, busy), busy) {
            (false, true) => self.activity.busy.fetch_add(1, Relaxed),
            (true, false) => self.activity.busy.fetch_sub(1, Relaxed),
            _ => return,
        };
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.set(false);
    }
}

/// A response body. Once it has yielded a frame, it is polled again only if the client reads.
pub(super) struct FollowedBody {
    body: Body,
    busy: Busy,
}

impl HttpBody for FollowedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        self.busy.set(frame.is_pending());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
