//! The answer to a list, streamed. Its metadata comes last, when the continue token is known.

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::accept::{Encoding, Shape};
use super::render::Renderer;
use crate::codec::to_yaml;
use crate::load;
use crate::meta::{ApiError, Clock, Reason, Status};
use crate::registry::Listing;
use crate::schema::protobuf::{self, Message};

/// So much is read before the headers go out. Until then a failure can still be a `Status`.
pub(super) const LIST_HEAD_START: usize = 256 << 10;
/// A deletecollection gets more, so that all but the largest are over by then.
pub(super) const DELETE_HEAD_START: usize = 16 << 20;
/// Protobuf starts with its length, so such a list is held in memory until its end.
const MAX_PROTOBUF_BYTES: usize = 32 << 20;

pub(super) async fn respond(
    listing: Listing,
    renderer: Renderer,
    clock: &Clock,
    head_start: usize,
) -> Result<Response, ApiError> {
    let encoding = renderer.format.encoding;
    let mut writer = ListWriter {
        listing,
        renderer,
        clock: clock.clone(),
        has_items: false,
        is_done: false,
    };
    if encoding == Encoding::Protobuf
        && !writer.renderer.format.takes_json
        && let Some(message) = writer.renderer.message()
    {
        return Box::pin(writer.respond_in_protobuf(message)).await;
    }
    let mut start = Vec::new();
    while !writer.is_done && start.len() < head_start {
        writer.write(&mut start).await?;
        // When memory is short, a list holds one batch and no more.
        if head_start == LIST_HEAD_START && load::batch_bytes() < start.len() {
            break;
        }
    }
    if writer.is_done {
        let whole = match encoding {
            Encoding::IndentedJson | Encoding::Protobuf => {
                load::spend(start.len()).await;
                encoding.transcode(start.into())?
            }
            Encoding::Json | Encoding::Yaml => start.into(),
        };
        return Ok(encoding.response(StatusCode::OK, whole));
    }
    // A long list is streamed, which takes the client's second choice.
    let encoding = match encoding {
        Encoding::Protobuf => Encoding::Json,
        other => other,
    };
    // An error from here on breaks the connection, so no client takes half a list for a whole one.
    let rest = stream::try_unfold(writer, |mut writer| async move {
        let mut chunk = Vec::new();
        if writer.is_done {
            return Ok(None);
        }
        load::wait_until_sent().await;
        writer
            .write(&mut chunk)
            .await
            .inspect_err(|error| tracing::warn!(%error, "a list was broken off"))?;
        Ok::<_, ApiError>(Some((load::send(chunk.into()), writer)))
    });
    Ok(encoding.response(
        StatusCode::OK,
        Body::from_stream(stream::iter([Ok(load::send(start.into()))]).chain(rest)),
    ))
}

struct ListWriter {
    listing: Listing,
    renderer: Renderer,
    clock: Clock,
    has_items: bool,
    is_done: bool,
}

impl ListWriter {
    async fn respond_in_protobuf(mut self, message: Message) -> Result<Response, ApiError> {
        let mut chunks = Vec::new();
        let mut length = 0;
        while let Some(documents) = self.listing.next().await? {
            let cost = documents.iter().map(|one| self.renderer.cost(one)).sum();
            load::spend(cost).await;
            let mut chunk = Vec::new();
            for document in &documents {
                let item = message.put_item(&document.to_value()?, &mut chunk);
                item.map_err(ApiError::Internal)?;
            }
            length += chunk.len();
            if length > MAX_PROTOBUF_BYTES {
                let why = format!(
                    "a list in protobuf may have {MAX_PROTOBUF_BYTES} bytes: set a limit, or accept application/json too"
                );
                return Err(Status::failure(Reason::NotAcceptable, why, None).into());
            }
            chunk.shrink_to_fit();
            chunks.push(load::send(chunk.into()));
        }
        let (mut list, _) = self.renderer.list_frame();
        list["metadata"] = self.metadata();
        let head = protobuf::list_head(&list, length).map_err(ApiError::Internal)?;
        chunks.insert(0, load::send(head.into()));
        let body = stream::iter(chunks).map(Ok::<_, ApiError>);
        Ok(Encoding::Protobuf.response(StatusCode::OK, Body::from_stream(body)))
    }

    /// Writes the next items, or the end.
    async fn write(&mut self, out: &mut Vec<u8>) -> Result<(), ApiError> {
        let (is_yaml, now) = (
            self.renderer.format.encoding == Encoding::Yaml,
            self.clock.now(),
        );
        let Some(documents) = self.listing.next().await? else {
            self.write_end(out, is_yaml);
            self.is_done = true;
            return Ok(());
        };
        let cost = documents.iter().map(|one| self.renderer.cost(one)).sum();
        load::spend(cost).await;
        out.reserve(
            documents
                .iter()
                .map(|document| document.bytes().len() + 1)
                .sum::<usize>()
                + 256,
        );
        for document in &documents {
            let item = self.renderer.listed(document, now)?;
            match (self.has_items, is_yaml) {
                (false, _) => self.write_start(out, is_yaml),
                (true, false) => out.push(b','),
                (true, true) => {}
            }
            if is_yaml {
                out.extend(Encoding::Yaml.transcode([b"[", &item[..], b"]"].concat().into())?)
            } else {
                out.extend_from_slice(&item)
            }
            self.has_items = true;
        }
        Ok(())
    }

    fn write_start(&self, out: &mut Vec<u8>, is_yaml: bool) {
        let (frame, items) = self.renderer.list_frame();
        let start = match (is_yaml, frame.to_string()) {
            (true, _) => format!("{}{items}:\n", to_yaml(&frame)),
            (false, text) => format!(r#"{},"{items}":["#, text.strip_suffix('}').unwrap_or(&text)),
        };
        out.extend(start.bytes());
    }

    fn write_end(&self, out: &mut Vec<u8>, is_yaml: bool) {
        let metadata = self.metadata();
        let end = if self.has_items {
            if is_yaml {
                to_yaml(&json!({"metadata": metadata}))
            } else {
                format!("],\"metadata\":{metadata}}}\n")
            }
        } else {
            let (mut whole, items) = self.renderer.list_frame();
            (whole[items], whole["metadata"]) = (json!([]), metadata);
            if is_yaml {
                to_yaml(&whole)
            } else {
                format!("{whole}\n")
            }
        };
        out.extend(end.bytes());
    }

    fn metadata(&self) -> Value {
        let end = self.listing.end();
        let mut metadata = json!({"resourceVersion": end.revision.to_string()});
        // Kubernetes writes an empty token in a list of custom resources, and nowhere else.
        let always_has_token =
            self.renderer.endpoint.is_custom() && self.renderer.format.shape == Shape::Whole;
        if let Some(token) = end.continue_token.or(always_has_token.then(String::new)) {
            metadata["continue"] = token.into();
        }
        if let Some(remaining) = end.remaining {
            metadata["remainingItemCount"] = remaining.into();
        }
        metadata
    }
}
