//! Copies of a request's and an answer's body, for the levels that record them.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::{Body, Bytes, HttpBody};
use axum::http::HeaderMap;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use serde_json::Value;

use crate::access::Attributes;
use crate::codec;
use crate::http::body::{PROTOBUF, media_type};
use crate::schema::protobuf;

/// A larger body is left out of its event.
const MAX_BODY_BYTES: usize = 256 << 10;

/// crdlite's own routes whose requests say what was asked, and hold no objects and no credentials.
const PLAIN_ROUTES: [&str; 4] = ["release", "revert", "trash", "undelete"];

/// Whether a request or its answer may hold a Secret's value or a token.
pub(super) fn is_confidential(asked: &Attributes) -> bool {
    let Some(path) = asked.path else {
        return matches!(
            (asked.group, asked.resource, asked.subresource),
            ("", "secrets", _)
                | ("", "serviceaccounts", "token")
                | ("authentication.k8s.io", "tokenreviews", _)
        );
    };
    let route = path
        .strip_prefix("/crdlite/v1/")
        .and_then(|rest| rest.split('/').next());
    !route.is_some_and(|route| PLAIN_ROUTES.contains(&route))
}

/// What has passed of a body so far.
pub(super) struct BodyCopy {
    media_type: String,
    /// None once it has grown too large.
    bytes: Arc<Mutex<Option<Vec<u8>>>>,
}

impl BodyCopy {
    pub(super) fn of(body: &mut Body, headers: &HeaderMap) -> Self {
        let bytes = Arc::new(Mutex::new(Some(Vec::new())));
        *body = Body::new(Copying {
            body: std::mem::take(body),
            copy: bytes.clone(),
        });
        Self {
            media_type: media_type(headers),
            bytes,
        }
    }

    /// Of an answer that is in memory already.
    pub(super) fn of_whole(bytes: &[u8], headers: &HeaderMap) -> Self {
        let bytes = (bytes.len() <= MAX_BODY_BYTES).then(|| bytes.to_vec());
        Self {
            media_type: media_type(headers),
            bytes: Arc::new(Mutex::new(bytes)),
        }
    }

    pub(super) fn is_too_large(&self) -> bool {
        self.bytes.lock().is_none()
    }

    /// None if it is too large, unreadable or a Secret that was sent to the wrong place.
    pub(super) fn decode(&self, omits_managed_fields: bool) -> Option<Value> {
        let bytes = self.bytes.lock().take().filter(|bytes| !bytes.is_empty())?;
        let mut value = if self.media_type == PROTOBUF {
            protobuf::decode(&bytes).ok()?
        } else {
            let decoded = codec::json(&bytes).or_else(|_| codec::yaml(&bytes));
            decoded.ok()?.value
        };
        if omits_managed_fields {
            drop_managed_fields(&mut value);
            let items = value.get_mut("items").and_then(Value::as_array_mut);
            items.into_iter().flatten().for_each(drop_managed_fields);
        }
        (value["kind"] != "Secret" && value["kind"] != "List").then_some(value)
    }
}

fn drop_managed_fields(object: &mut Value) {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("managedFields");
    }
}

struct Copying {
    body: Body,
    copy: Arc<Mutex<Option<Vec<u8>>>>,
}

impl HttpBody for Copying {
    type Data = Bytes;
    type Error = axum::BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(Ok(frame)) = &frame
            && let Some(data) = frame.data_ref()
        {
            let mut copy = self.copy.lock();
            copy.take_if(|copy| copy.len() + data.len() > MAX_BODY_BYTES);
            if let Some(copy) = &mut *copy {
                copy.extend_from_slice(data);
            }
        }
        // Unwrapped, so that the reader still recognises the connection's own refusals.
        Poll::Ready(frame.map(|frame| frame.map_err(axum::Error::into_inner)))
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
