//! The routes of the trash and of undelete, under `/crdlite/v1/`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Router};

use super::admin::{answer, limit};
use super::authenticate::require_administrator;
use super::query::Query;
use super::{AppState, body};
use crate::admin::Caller;
use crate::admin::undelete::UndeleteRequest;
use crate::meta::ApiError;
use crate::registry::User;
use crate::store::DeletionId;

type IdInPath = Result<Path<i64>, PathRejection>;

pub(super) fn routes() -> Router<AppState> {
    let only = |route: MethodRouter<AppState>| route.fallback(async || ApiError::MethodNotAllowed);
    Router::new()
        .route("/crdlite/v1/trash", only(get(list).delete(purge_all)))
        .route("/crdlite/v1/trash/{id}", only(get(show).delete(purge_one)))
        .route("/crdlite/v1/undelete", only(post(undelete)))
}

async fn list(caller: Caller, query: Query<'static>) -> Result<Response, ApiError> {
    let namespace = query.get("namespace").filter(|name| !name.is_empty());
    let page = caller.trash(namespace, query.get("continue"), limit(&query)?);
    Ok(answer(&page.await?))
}

async fn show(caller: Caller, id: IdInPath, query: Query<'static>) -> Result<Response, ApiError> {
    let page = caller.trash_contents(parse(id)?, query.get("continue"), limit(&query)?);
    Ok(answer(&page.await?))
}

async fn purge_one(
    caller: Caller,
    Extension(user): Extension<Arc<User>>,
    id: IdInPath,
    query: Query<'static>,
) -> Result<Response, ApiError> {
    require_administrator(&user)?;
    refuse_dry_run(&query)?;
    purge(caller, Some(parse(id)?)).await
}

async fn purge_all(
    caller: Caller,
    Extension(user): Extension<Arc<User>>,
    query: Query<'static>,
) -> Result<Response, ApiError> {
    require_administrator(&user)?;
    refuse_dry_run(&query)?;
    // A script whose id came out empty, or that expects a filter, must not erase everything.
    if query.get("all") != Some("true") || query.get("namespace").is_some() {
        let why = "name a deletion in the path, or give all=true and no namespace";
        return Err(ApiError::BadRequest(why.to_owned()));
    }
    purge(caller, None).await
}

fn refuse_dry_run(query: &Query<'_>) -> Result<(), ApiError> {
    match query.get("dryRun") {
        Some(_) => Err(ApiError::BadRequest("dryRun: a purge has none".to_owned())),
        None => Ok(()),
    }
}

/// It has a task of its own, so that a client which goes away does not leave it half done.
async fn purge(caller: Caller, id: Option<DeletionId>) -> Result<Response, ApiError> {
    let purged = tokio::spawn(async move { caller.purge(id).await }).await;
    let purged = purged.map_err(|_| ApiError::Internal("the purge did not end".to_owned()))?;
    Ok(answer(&purged?))
}

async fn undelete(caller: Caller, headers: HeaderMap, request: Body) -> Result<Response, ApiError> {
    // Another site's form cannot send this type.
    if body::media_type(&headers) != "application/json" {
        return Err(ApiError::UnsupportedMediaType("application/json"));
    }
    let request: UndeleteRequest = serde_json::from_slice(&body::read(request).await?)
        .map_err(|cause| ApiError::BadRequest(format!("the body is not an undelete: {cause}")))?;
    Ok(answer(&Box::pin(caller.undelete(&request)).await?))
}

fn parse(id: IdInPath) -> Result<DeletionId, ApiError> {
    id.map(|Path(id)| DeletionId(id))
        .map_err(|_| ApiError::BadRequest("id: the id of a deletion is a number".to_owned()))
}
