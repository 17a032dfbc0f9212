//! The routes behind `crdlite migrate`. Each reads every object of a type, so it answers with lines of JSON:
//! `{"done", "total"}` now and then, and at last `{"result"}` or `{"error"}`.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::authenticate::require_administrator;
use super::{AppState, body};
use crate::admin::migration::Migration;
use crate::admin::migration::Migrator;
use crate::meta::{ApiError, GroupResource};
use crate::registry::{Request, User};

type Counter = watch::Sender<(i64, i64)>;

pub(super) fn routes() -> Router<AppState> {
    Router::new()
        .route("/crdlite/v1/migrate/status", get(status))
        .route("/crdlite/v1/migrate/check", post(check))
        .route("/crdlite/v1/migrate/rehearse", post(rehearse))
}

async fn status(
    State(state): State<AppState>,
    Extension(user): Extension<Arc<User>>,
    RawQuery(query): RawQuery,
) -> Response {
    let query = query.unwrap_or_default();
    let only = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "crd");
    let only = only.map(|(_, crd)| GroupResource::from(&*crd));
    with_progress(|counter| async move {
        let observer = |done, total| _ = counter.send((done, total));
        Ok(
            json!({"items": Migrator::new(&state.registry).census(&user, only.as_ref(), &observer).await?}),
        )
    })
}

/// For administrators alone: the body may name a webhook, which is then sent every object.
async fn check(
    State(state): State<AppState>,
    Extension(user): Extension<Arc<User>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    require_administrator(&user)?;
    let crd = body::object(
        &headers,
        &body::read(body).await?,
        "CustomResourceDefinition",
    )?;
    let candidate = Migrator::new(&state.registry)
        .candidate(crd, Request::by(user))
        .await?;
    Ok(with_progress(|counter| async move {
        let observer = |done, total| _ = counter.send((done, total));
        Ok(json!(
            Migrator::new(&state.registry)
                .try_candidate(candidate, &observer)
                .await?
        ))
    }))
}

/// For administrators alone: the causes of failures quote the objects.
async fn rehearse(
    State(state): State<AppState>,
    Extension(user): Extension<Arc<User>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, ApiError> {
    require_administrator(&user)?;
    let object = body::object(
        &headers,
        &body::read(body).await?,
        "StorageVersionMigration",
    )?;
    let mut migration = Migration::read(&object.value);
    Ok(with_progress(|counter| async move {
        let observer = |done, total| _ = counter.send((done, total));
        let (ending, samples) = Migrator::new(&state.registry)
            .rehearse(&mut migration, &user, &observer)
            .await?;
        Ok(
            json!({"succeeded": ending.succeeded, "message": ending.message, "progress": migration.progress, "samples": samples}),
        )
    }))
}

/// The work runs inside the body, so it ends when the caller hangs up.
fn with_progress<F>(work: impl FnOnce(Counter) -> F) -> Response
where
    F: Future<Output = Result<Value, ApiError>> + Send + 'static,
{
    let (counter, counts) = watch::channel((0, 0));
    let lines = stream::unfold(Some((Box::pin(work(counter)), counts)), async |state| {
        let (mut work, mut counts) = state?;
        tokio::select! {
            outcome = &mut work => Some((match outcome {
                Ok(result) => json!({"result": result}),
                Err(error) => json!({"error": error.to_status().to_json()}),
            }, None)),
            Ok(()) = counts.changed() => {
                let (done, total) = *counts.borrow();
                Some((json!({"done": done, "total": total}), Some((work, counts))))
            }
        }
    });
    let body = Body::from_stream(lines.map(|line| Ok::<_, Infallible>(format!("{line}\n"))));
    ([(CONTENT_TYPE, "application/x-ndjson")], body).into_response()
}
