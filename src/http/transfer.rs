//! `/crdlite/v1/export` and `/crdlite/v1/import`. They bypass access rules and admission, so they are for
//! administrators alone.

use std::collections::HashSet;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use futures_util::stream;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::authenticate::require_administrator;
use super::query::Query;
use super::{AppState, body, respond};
use crate::admin::Caller;
use crate::admin::export::{Export, Selection, has_labels};
use crate::admin::import::{self, ImportOptions};
use crate::codec::manifests::Manifest;
use crate::load;
use crate::meta::ApiError;
use crate::registry::User;
use crate::store::{Actor, Store, StoreError};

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

/// The selected objects as they are stored at one revision, one to a line. A failure breaks the connection off.
async fn export(
    State(state): State<AppState>,
    Extension(user): Extension<Arc<User>>,
    caller: Caller,
    query: Query<'static>,
) -> Result<Response, ApiError> {
    require_administrator(&user)?;
    let given = |name| {
        query
            .get(name)
            .filter(|text| !text.is_empty())
            .map(str::to_owned)
    };
    let selection = Selection {
        at: given("at"),
        namespace: given("namespace"),
        resources: query.all("resource").map(str::to_owned).collect(),
        labels: query.text("labelSelector").to_owned(),
    };
    let mut export = caller.export(&selection).await?;
    let store = state.registry.store.clone();
    // For the client's progress bar. It is that of today's objects, whatever their labels.
    let counts = store.counts(selection.namespace.as_deref()).await?;
    let types: HashSet<_> = export
        .cursors
        .iter()
        .map(|cursor| &cursor.range.resource)
        .collect();
    let selected = counts
        .iter()
        .filter(|(resource, _)| types.contains(resource));
    let total: i64 = selected.map(|(_, count)| count).sum();
    let mut notes = vec![("crdlite-objects", total.to_string())];
    notes.extend(
        export
            .reach
            .take()
            .map(|reach| ("crdlite-history", reach.to_string())),
    );
    export.cursors.reverse();
    let pages = stream::try_unfold((store, export), next_page);
    let headers = [
        (CONTENT_TYPE, "application/jsonl"),
        (CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, AppendHeaders(notes), Body::from_stream(pages)).into_response())
}

/// The export has a cursor for each type that has yet to be sent. The last is sent first.
type Walk = (Store, Export);

async fn next_page((store, mut export): Walk) -> Result<Option<(Vec<u8>, Walk)>, StoreError> {
    while let Some(cursor) = export.cursors.last_mut() {
        let page = store.page(cursor, usize::MAX).await?;
        if page.is_empty() {
            export.cursors.pop();
        }
        if !export.labels.is_empty() {
            load::spend(
                page.iter()
                    .map(|stored| stored.document.bytes().len())
                    .sum(),
            )
            .await;
        }
        let mut lines = Vec::new();
        for stored in page {
            if has_labels(&stored.document, &export.labels)? {
                lines.extend_from_slice(stored.document.bytes());
                lines.push(b'\n');
            }
        }
        if !lines.is_empty() {
            return Ok(Some((lines, (store, export))));
        }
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
