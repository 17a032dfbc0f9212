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
        let (chunk, writer) = match writer.next().await {
            Ok(chunk) => (chunk?, Some(writer)),
            // An error is the last event.
            Err(error) => (
                format!(
                    "{}\n",
                    json!({"type": "ERROR", "object": error.to_status().to_json()})
                )
                .into(),
                None,
            ),
        };
        Some((Ok::<Bytes, Infallible>(chunk), writer))
    });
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
    async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        let Some(events) = self.watch.next().await? else {
            return Ok(None);
        };
        let (mut chunk, now) = (Vec::new(), self.clock.now());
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
            chunk.reserve(object.len() + 32);
            for part in [
                br#"{"type":""#,
                kind.as_bytes(),
                br#"","object":"#,
                &object,
                b"}\n",
            ] {
                chunk.extend_from_slice(part);
            }
        }
        Ok(Some(chunk.into()))
    }
}
