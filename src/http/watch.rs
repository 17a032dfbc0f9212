//! The answer to a watch: a stream of events, one line of JSON each.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::AppState;
use super::accept::Encoding;
use super::render::Renderer;
use crate::load;
use crate::meta::{ApiError, Clock};
use crate::registry::{Watch, WatchEvent};

pub(super) fn respond(watch: Watch, renderer: Renderer, state: &AppState) -> Response {
    let writer = EventWriter {
        watch,
        renderer,
        clock: state.registry.clock.clone(),
        has_sent_object: false,
    };
    let chunks = stream::unfold(Some(writer), |writer| async move {
        let mut writer = writer?;
        let (chunks, writer) = match writer.next().await {
            Ok(chunks) => (chunks?, Some(writer)),
            // An error is the last event.
            Err(error) => (
                vec![
                    format!(
                        "{}\n",
                        json!({"type": "ERROR", "object": error.to_status().to_json()})
                    )
                    .into(),
                ],
                None,
            ),
        };
        Some((stream::iter(chunks), writer))
    });
    let chunks = chunks.flatten().map(Ok::<Bytes, Infallible>);
    let until_shutdown = chunks.take_until(state.shutdown.clone().cancelled_owned());
    Encoding::Json.response(StatusCode::OK, Body::from_stream(until_shutdown))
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
