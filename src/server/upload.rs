//! The body of a request as it arrives: bounded in time, and counted if it is large.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::Version;
use axum::http::header::EXPECT;
use axum::http::request::Parts;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};
use tokio::time::{Sleep, sleep, timeout};

use super::overload::Load;
use crate::load::Share;
use crate::meta::{ApiError, Reason, Status};

/// So much of a body is not counted, so that large requests cannot crowd the usual ones out.
const FREE_BYTES: usize = 64 << 10;

/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);

pub(super) struct Upload {
    /// None once it has ended or has been given up.
    body: Option<Incoming>,
    free: usize,
    share: Option<Arc<Share>>,
    time_allowed: Duration,
    /// Set when the body first keeps the server waiting.
    deadline: Option<Pin<Box<Sleep>>>,
    is_http1: bool,
    /// False while the client waits for `100 Continue`.
    is_under_way: bool,
}

impl Upload {
    /// Also gives the body's share of the buffer, to keep for as long as the request is worked on.
    pub(super) fn wrap(
        head: &Parts,
        body: Incoming,
        load: &Load,
        time_allowed: Duration,
    ) -> (Body, Option<Arc<Share>>) {
        if body.is_end_stream() {
            return (Body::empty(), None);
        }
        let size = body.size_hint().upper();
        let may_be_large = size.is_none_or(|size| size > FREE_BYTES as u64);
        let share = may_be_large.then(|| Arc::new(load.buffer()));
        let upload = Self {
            body: Some(body),
            free: FREE_BYTES,
            share: share.clone(),
            time_allowed,
            deadline: None,
            is_http1: head.version < Version::HTTP_2,
            is_under_way: !head.headers.contains_key(EXPECT),
        };
        (Body::new(upload), share)
    }

    fn count(&mut self, frame: Frame<Bytes>) -> Result<Frame<Bytes>, ApiError> {
        let size = frame.data_ref().map_or(0, Bytes::len);
        let free = size.min(self.free);
        self.free -= free;
        if let Some(share) = self.share.as_ref().filter(|_| size > free) {
            share.grow(size - free)?;
        }
        Ok(frame)
    }

    fn poll_deadline(&mut self, context: &mut Context<'_>) -> Poll<ApiError> {
        let allowed = self.time_allowed;
        let deadline = self
            .deadline
            .get_or_insert_with(|| Box::pin(sleep(allowed)));
        ready!(deadline.as_mut().poll(context));
        self.body = None;
        let message = format!("Timeout: the body did not arrive within {allowed:?}");
        let status = Status::failure(Reason::Timeout, message, None);
        Poll::Ready(
            Status {
                code: 408,
                ..status
            }
            .into(),
        )
    }
}

impl HttpBody for Upload {
    type Data = Bytes;
    type Error = ApiError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, ApiError>>> {
        self.is_under_way = true;
        let Some(body) = &mut self.body else {
            return Poll::Ready(None);
        };
        Poll::Ready(match Pin::new(body).poll_frame(context) {
            Poll::Pending => Some(Err(ready!(self.poll_deadline(context)))),
            Poll::Ready(Some(Ok(frame))) => Some(self.count(frame)),
            Poll::Ready(end) => {
                self.body = None;
                let why = |error| format!("the body could not be read: {error}");
                end.map(|end| end.map_err(why).map_err(ApiError::BadRequest))
            }
        })
    }

    fn size_hint(&self) -> SizeHint {
        let hint = self.body.as_ref().map(Incoming::size_hint);
        hint.unwrap_or_else(|| SizeHint::with_exact(0))
    }
}

/// Many HTTP/1 clients read only once they have sent it all. If the server stopped reading, they
/// would see a broken pipe and not the refusal.
impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut rest) = self.body.take()
            && self.is_http1
            && self.is_under_way
            && !rest.is_end_stream()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            // It ends with the connection at the latest.
            runtime.spawn(async move {
                let discard = async { while let Some(Ok(_)) = rest.frame().await {} };
                timeout(LINGER, discard).await
            });
        }
    }
}
