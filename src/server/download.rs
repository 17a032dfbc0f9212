//! The body of an answer as it leaves: made under the request's ticket, and counted until it is written.

use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;

use crate::load::{self, Kind, Ticket, UNCOUNTED_BYTES};
use crate::meta::ApiError;

/// Also gives the ticket back if the answer is streamed, and so keeps the request's place.
pub(super) async fn count(
    response: Response,
    ticket: Arc<Ticket>,
) -> Result<(Response, Option<Arc<Ticket>>), ApiError> {
    match response.body().size_hint().exact() {
        Some(size) if size <= UNCOUNTED_BYTES as u64 => Ok((response, None)),
        Some(_) => {
            let (head, body) = response.into_parts();
            let whole = body.collect().await;
            let whole = whole.map_err(|error| ApiError::Internal(error.to_string()))?;
            let body = ticket.send_whole(whole.to_bytes())?.into();
            Ok((Response::from_parts(head, body), None))
        }
        None => Ok((
            response.map(|body| streamed(body, ticket.clone())),
            Some(ticket),
        )),
    }
}

fn streamed(body: Body, ticket: Arc<Ticket>) -> Body {
    // Lists and watches count their own chunks. Other reads, such as an export, are counted here.
    let is_counted_here = ticket.kind() == Kind::Read && !ticket.has_sent();
    let state = (body.into_data_stream(), ticket);
    Body::from_stream(stream::unfold(
        state,
        move |(mut chunks, ticket)| async move {
            let next = async move {
                if !is_counted_here {
                    return Some((chunks.next().await?, chunks));
                }
                load::wait_until_sent().await;
                load::reserve().await;
                Some((chunks.next().await?.map(load::send), chunks))
            };
            let (chunk, chunks) = ticket.run(next).await?;
            Some((chunk, (chunks, ticket)))
        },
    ))
}
