//! The answer to a watch: a stream of events, each a line of JSON or a frame of protobuf.
//!
//! For a WebSocket the response is a 101 with the same body, which the connection then relays.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header::{
    CONNECTION, CONTENT_TYPE, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION,
    UPGRADE,
};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::AppState;
use super::accept::Encoding;
use super::render::Renderer;
use crate::load;
use crate::meta::{ApiError, Clock};
use crate::registry::{Watch, WatchEvent};
use crate::schema::protobuf;

pub(super) fn asks_for_websocket(headers: &HeaderMap) -> bool {
    let protocol = headers.get(UPGRADE).map(HeaderValue::as_bytes);
    protocol.is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket"))
}

pub(super) fn respond(
    watch: Watch,
    renderer: Renderer,
    state: &AppState,
    headers: &HeaderMap,
) -> Result<Response, ApiError> {
    let is_protobuf = renderer.format.encoding == Encoding::Protobuf;
    let writer = EventWriter {
        watch,
        renderer,
        clock: state.registry.clock.clone(),
        has_sent_object: false,
    };
    let chunks = stream::unfold(Some(writer), move |writer| async move {
        let mut writer = writer?;
        let (chunks, writer) = match writer.next().await {
            Ok(chunks) => (chunks?, Some(writer)),
            // An error is the last event.
            Err(error) => (vec![error_event(&error, is_protobuf)?], None),
        };
        Some((stream::iter(chunks), writer))
    });
    let chunks = chunks.flatten().map(Ok::<Bytes, Infallible>);
    let until_shutdown = chunks.take_until(state.shutdown.clone().cancelled_owned());
    let mut response = Encoding::Json.response(StatusCode::OK, Body::from_stream(until_shutdown));
    if is_protobuf {
        let stream = HeaderValue::from_static("application/vnd.kubernetes.protobuf;stream=watch");
        response.headers_mut().insert(CONTENT_TYPE, stream);
    }
    if asks_for_websocket(headers) {
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        *response.headers_mut() = accept_websocket(headers)?;
    }
    Ok(response)
}

/// The headers that complete the handshake.
fn accept_websocket(request: &HeaderMap) -> Result<HeaderMap, ApiError> {
    let version = request.get(SEC_WEBSOCKET_VERSION);
    let key = request
        .get(SEC_WEBSOCKET_KEY)
        .filter(|_| version.is_some_and(|version| version == "13"));
    let proof = key.and_then(|key| HeaderValue::try_from(derive_accept_key(key.as_bytes())).ok());
    let proof = proof.ok_or_else(|| {
        let why = "a WebSocket needs the headers Sec-WebSocket-Key and Sec-WebSocket-Version: 13";
        ApiError::BadRequest(why.to_owned())
    })?;
    Ok(HeaderMap::from_iter([
        (CONNECTION, HeaderValue::from_static("Upgrade")),
        (UPGRADE, HeaderValue::from_static("websocket")),
        (SEC_WEBSOCKET_ACCEPT, proof),
    ]))
}

fn error_event(error: &ApiError, is_protobuf: bool) -> Option<Bytes> {
    let status = error.to_status().to_text();
    if is_protobuf {
        return protobuf_event("ERROR", status.into()).ok().map(Bytes::from);
    }
    Some(format!("{{\"type\":\"ERROR\",\"object\":{status}}}\n").into())
}

fn protobuf_event(kind: &str, json: Bytes) -> Result<Vec<u8>, ApiError> {
    Ok(protobuf::watch_frame(
        kind,
        &Encoding::Protobuf.transcode(json)?,
    ))
}

struct EventWriter {
    watch: Watch,
    renderer: Renderer,
    clock: Clock,
    has_sent_object: bool,
}

impl EventWriter {
    /// The chunks of the next events. A large object is a chunk of its own, which all its watchers share.
    async fn next(&mut self) -> Result<Option<Vec<Bytes>>, ApiError> {
        load::wait_until_sent().await;
        let Some(events) = self.watch.next().await? else {
            return Ok(None);
        };
        let documents = events.iter().filter_map(WatchEvent::document);
        let cost = documents.map(|one| self.renderer.cost(one)).sum();
        load::spend(cost).await;
        let now = self.clock.now();
        let mut chunks = Vec::new();
        let mut text = Vec::new();
        for event in events {
            let mut render = |document| {
                let is_first = !std::mem::replace(&mut self.has_sent_object, true);
                self.renderer.object(&document, is_first, now)
            };
            let (kind, object) = match event {
                WatchEvent::Added(document) => ("ADDED", render(document)?),
                WatchEvent::Modified(document) => ("MODIFIED", render(document)?),
                WatchEvent::Deleted(document) => ("DELETED", render(document)?),
                WatchEvent::Bookmark {
                    revision,
                    closes_state,
                } => {
                    let mut metadata = json!({"resourceVersion": revision.to_string()});
                    if closes_state {
                        metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
                    }
                    (
                        "BOOKMARK",
                        self.renderer.placeholder(metadata).to_string().into(),
                    )
                }
            };
            if self.renderer.format.encoding == Encoding::Protobuf {
                text.extend(protobuf_event(kind, object)?);
                continue;
            }
            let is_large = object.len() > load::UNCOUNTED_BYTES;
            text.reserve(if is_large { 0 } else { object.len() } + 32);
            for part in [br#"{"type":""#, kind.as_bytes(), br#"","object":"#] {
                text.extend_from_slice(part);
            }
            if is_large {
                chunks.extend([exact(std::mem::take(&mut text)), object]);
            } else {
                text.extend_from_slice(&object);
            }
            text.extend_from_slice(b"}\n");
        }
        chunks.push(exact(text));
        Ok(Some(chunks.into_iter().map(load::send).collect()))
    }
}

/// A chunk is counted by its length, so it must not keep much spare capacity.
fn exact(mut text: Vec<u8>) -> Bytes {
    if text.capacity() > load::UNCOUNTED_BYTES {
        text.shrink_to_fit();
    }
    text.into()
}
