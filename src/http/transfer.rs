//! `/crdlite/v1/export` and `/crdlite/v1/import`. They bypass access rules and admission, so they are for
//! administrators alone.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use futures_util::stream;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::authenticate::require_administrator;
use super::{AppState, body, respond};
use crate::admin::import::{self, ImportOptions};
use crate::codec::manifests::Manifest;
use crate::meta::ApiError;
use crate::registry::User;
use crate::store::{Actor, Cursor, Range, Store, StoreError};

pub(crate) const MAX_IMPORT_BYTES: usize = 64 << 20;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ImportRequest {
    #[serde(default)]
    pub options: ImportOptions,
    pub manifests: Vec<Manifest>,
}

pub(super) fn routes() -> Router<AppState> {
    let refuse = async || ApiError::MethodNotAllowed;
    Router::new()
        .route("/crdlite/v1/export", get(export).fallback(refuse))
        .route("/crdlite/v1/import", post(import).fallback(refuse))
}

/// Every object as it is stored at one revision, one to a line. A failure breaks the connection off.
async fn export(
    State(state): State<AppState>,
    Extension(user): Extension<Arc<User>>,
) -> Result<Response, ApiError> {
    require_administrator(&user)?;
    let store = state.registry.store.clone();
    let revision = store.sync().await?;
    let counts = store.counts(None).await?;
    // For the client's progress bar. It may be off by the writes since `revision`.
    let total: i64 = counts.iter().map(|(_, count)| count).sum();
    let types = store.types_at(revision).await?.into_iter().rev();
    let cursors = types.map(|resource| Cursor::new(Range::all(&resource), revision));
    let pages = stream::try_unfold((store, cursors.collect()), next_page);
    let headers = [
        (CONTENT_TYPE, "application/jsonl"),
        (CACHE_CONTROL, "no-store"),
    ];
    let total = [("crdlite-objects", total.to_string())];
    Ok((headers, total, Body::from_stream(pages)).into_response())
}

/// A cursor for each type that has yet to be sent. The last is sent first.
type Walk = (Store, Vec<Cursor>);

async fn next_page((store, mut cursors): Walk) -> Result<Option<(Vec<u8>, Walk)>, StoreError> {
    while let Some(cursor) = cursors.last_mut() {
        let mut lines = Vec::new();
        for stored in store.page(cursor, usize::MAX).await? {
            lines.extend_from_slice(stored.document.bytes());
            lines.push(b'\n');
        }
        if !lines.is_empty() {
            return Ok(Some((lines, (store, cursors))));
        }
        cursors.pop();
    }
    Ok(None)
}

async fn import(
    State(state): State<AppState>,
    Extension(user): Extension<Arc<User>>,
    body: Body,
) -> Result<Response, ApiError> {
    require_administrator(&user)?;
    let bytes = body::read_up_to(body, MAX_IMPORT_BYTES).await?;
    let ImportRequest { options, manifests } = serde_json::from_slice(&bytes)
        .map_err(|error| ApiError::BadRequest(format!("the import cannot be read: {error}")))?;
    let report = Box::pin(import::import(
        &state.registry,
        Actor::User(user.name.clone()),
        manifests,
        options,
        &|_| {},
    ))
    .await?;
    if report.faults.is_empty() && !options.dry_run {
        let objects: usize = report.imported.values().sum();
        tracing::info!(by = user.name, objects, "imported");
    }
    Ok(respond::json(StatusCode::OK, &json!(report)))
}
