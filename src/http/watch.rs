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
use super::accept::{Encoding, Shape};
use super::render::Renderer;
use crate::load;
use crate::meta::{ApiError, Clock};
use crate::registry::read::shared::{EncodingKey, Served};
use crate::registry::{Watch, WatchEvent};
use crate::schema::protobuf;
use crate::store::Document;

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
    frame("ERROR", error.to_status().to_text().into(), is_protobuf).ok()
}

/// One event, given its object as JSON.
fn frame(kind: &str, object: Bytes, is_protobuf: bool) -> Result<Bytes, ApiError> {
    if is_protobuf {
        let object = Encoding::Protobuf.transcode(object)?;
        return Ok(exact(protobuf::watch_frame(kind, &object)));
    }
    Ok(line(kind, &object).concat().into())
}

/// The parts of an event in JSON.
fn line<'a>(kind: &'a str, object: &'a [u8]) -> [&'a [u8]; 5] {
    [
        br#"{"type":""#,
        kind.as_bytes(),
        br#"","object":"#,
        object,
        b"}\n",
    ]
}

/// The chunks of some events. Small pieces are joined. A large one is a chunk of its own, which is not copied.
#[derive(Default)]
struct Chunks {
    finished: Vec<Bytes>,
    text: Vec<u8>,
}

impl Chunks {
    fn push(&mut self, piece: Bytes) {
        if piece.len() > load::UNCOUNTED_BYTES {
            self.finish_text();
            self.finished.push(piece);
        } else {
            self.text.extend_from_slice(&piece);
        }
    }

    fn push_line(&mut self, kind: &str, object: Bytes) {
        let [opening @ .., _, end] = line(kind, b"");
        for part in opening {
            self.text.extend_from_slice(part);
        }
        self.push(object);
        self.text.extend_from_slice(end);
    }

    fn finish_text(&mut self) {
        if !self.text.is_empty() {
            self.finished.push(exact(std::mem::take(&mut self.text)));
        }
    }
}

struct EventWriter {
    watch: Watch,
    renderer: Renderer,
    clock: Clock,
    has_sent_object: bool,
}

impl EventWriter {
    /// The chunks of the next events.
    async fn next(&mut self) -> Result<Option<Vec<Bytes>>, ApiError> {
        load::wait_until_sent().await;
        let Some(events) = self.watch.next().await? else {
            return Ok(None);
        };
        let documents = events.iter().filter_map(WatchEvent::document);
        let cost = documents.map(|one| self.renderer.cost(one)).sum();
        load::spend(cost).await;
        // The usual case: the very bytes that every other watcher sends.
        if let [WatchEvent::Change(kind, served)] = &events[..]
            && let Some(frame) = self.shared_frame(kind, served)?
        {
            return Ok(Some(vec![load::send(frame)]));
        }
        let mut chunks = Chunks::default();
        for event in &events {
            match event {
                WatchEvent::Present(document) => self.write("ADDED", document, &mut chunks)?,
                WatchEvent::Change(kind, served) => match self.shared_frame(kind, served)? {
                    Some(frame) => chunks.push(frame),
                    None => self.write(kind, &served.document, &mut chunks)?,
                },
                WatchEvent::Bookmark {
                    revision,
                    closes_state,
                } => {
                    let mut metadata = json!({"resourceVersion": revision.to_string()});
                    if *closes_state {
                        metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
                    }
                    let object = self.renderer.placeholder(metadata).to_string();
                    chunks.push(frame("BOOKMARK", object.into(), self.is_protobuf())?);
                }
            }
        }
        chunks.finish_text();
        Ok(Some(chunks.finished.into_iter().map(load::send).collect()))
    }

    fn is_protobuf(&self) -> bool {
        self.renderer.format.encoding == Encoding::Protobuf
    }

    /// The event as all watchers in this format get it. A table has none, because it shows ages and its first
    /// row brings the columns. Nor has a large object that is sent as it is stored, because that is no work.
    fn shared_frame(&self, kind: &'static str, served: &Served) -> Result<Option<Bytes>, ApiError> {
        let is_protobuf = self.is_protobuf();
        let is_large = served.document.bytes().len() > load::UNCOUNTED_BYTES;
        let shape = match self.renderer.format.shape {
            Shape::Table(_) => return Ok(None),
            Shape::Whole if is_large && !is_protobuf => return Ok(None),
            Shape::Whole => "whole",
            Shape::Metadata | Shape::MetadataList => self.renderer.format.meta_version,
        };
        let key: EncodingKey = [kind, shape, if is_protobuf { "protobuf" } else { "json" }];
        let encode = || {
            let object = self
                .renderer
                .object(&served.document, false, self.clock.now())?;
            frame(kind, object, is_protobuf)
        };
        served.encoded(key, encode).map(Some)
    }

    fn write(
        &mut self,
        kind: &str,
        document: &Document,
        chunks: &mut Chunks,
    ) -> Result<(), ApiError> {
        let is_first = !std::mem::replace(&mut self.has_sent_object, true);
        let object = self.renderer.object(document, is_first, self.clock.now())?;
        if self.is_protobuf() {
            chunks.push(frame(kind, object, true)?);
        } else {
            chunks.push_line(kind, object);
        }
        Ok(())
    }
}

/// A chunk is counted by its length, so it must not keep much spare capacity.
fn exact(mut text: Vec<u8>) -> Bytes {
    if text.capacity() > load::UNCOUNTED_BYTES {
        text.shrink_to_fit();
    }
    text.into()
}
