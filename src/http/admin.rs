//! The routes of the tools for stuck deletions, under `/crdlite/v1/`.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::header::CACHE_CONTROL;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use serde::Serialize;
use serde_json::json;

use super::query::Query;
use super::{AppState, body, respond};
use crate::admin::release::ReleaseRequest;
use crate::admin::{Caller, Name};
use crate::lifecycle::Propagation;
use crate::meta::{ApiError, ObjectKey};
use crate::registry::User;

const DEFAULT_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 10_000;

pub(super) fn routes() -> Router<AppState> {
    let only = |route: MethodRouter<AppState>| route.fallback(async || ApiError::MethodNotAllowed);
    Router::new()
        .route("/crdlite/v1/why", only(get(why)))
        .route("/crdlite/v1/preview", only(get(preview)))
        .route("/crdlite/v1/release", only(post(release)))
        .route("/crdlite/v1/releases", only(get(releases)))
        .route("/crdlite/v1/types", only(get(types)))
        .route("/crdlite/v1/objects", only(get(objects)))
        .route("/crdlite/v1/relatives", only(get(relatives)))
}

impl FromRequestParts<AppState> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(head: &mut Parts, state: &AppState) -> Result<Self, ApiError> {
        let user = head
            .extensions
            .get::<Arc<User>>()
            .ok_or(ApiError::Unauthorized)?;
        Self::new(&state.registry, user.clone()).await
    }
}

async fn why(caller: Caller, query: Query<'static>) -> Result<Response, ApiError> {
    if query.get("resource").or(query.get("name")).is_some() {
        return Ok(answer(&caller.why(&object(&caller, &query)?).await?));
    }
    let namespace = query.get("namespace").filter(|name| !name.is_empty());
    if namespace.is_some_and(|name| name.contains('\0')) {
        return Err(ApiError::BadRequest("namespace is not a name".to_owned()));
    }
    let page = caller.terminating(namespace, query.get("continue"), limit(&query)?);
    Ok(answer(&page.await?))
}

async fn preview(caller: Caller, query: Query<'static>) -> Result<Response, ApiError> {
    let propagation = match query.text("cascade").to_ascii_lowercase().as_str() {
        "" => None,
        "background" => Some(Propagation::Background),
        "foreground" => Some(Propagation::Foreground),
        "orphan" => Some(Propagation::Orphan),
        other => {
            let why = format!("cascade must be background, foreground or orphan, not {other:?}");
            return Err(ApiError::BadRequest(why));
        }
    };
    let key = object(&caller, &query)?;
    let preview = caller.preview(&key, propagation, limit(&query)?).await?;
    Ok(answer(&preview))
}

async fn release(caller: Caller, headers: HeaderMap, request: Body) -> Result<Response, ApiError> {
    // Another site's form cannot send this type.
    if body::media_type(&headers) != "application/json" {
        return Err(ApiError::UnsupportedMediaType("application/json"));
    }
    let request: ReleaseRequest = serde_json::from_slice(&body::read(request).await?)
        .map_err(|cause| ApiError::BadRequest(format!("the body is not a release: {cause}")))?;
    Ok(answer(&caller.release(&request).await?))
}

async fn releases(caller: Caller, query: Query<'static>) -> Result<Response, ApiError> {
    let page = caller.releases(query.get("continue"), limit(&query)?);
    Ok(answer(&page.await?))
}

async fn types(caller: Caller) -> Result<Response, ApiError> {
    Ok(answer(&json!({"items": caller.type_counts().await?})))
}

async fn objects(caller: Caller, query: Query<'static>) -> Result<Response, ApiError> {
    let resource = query.text("resource");
    let page = caller.objects(resource, query.get("continue"), limit(&query)?);
    Ok(answer(&page.await?))
}

async fn relatives(caller: Caller, query: Query<'static>) -> Result<Response, ApiError> {
    let key = object(&caller, &query)?;
    Ok(answer(&caller.relatives(&key).await?))
}

fn object(caller: &Caller, query: &Query<'_>) -> Result<ObjectKey, ApiError> {
    caller.resolve(&name_in(query))
}

pub(super) fn name_in(query: &Query<'_>) -> Name {
    let [resource, namespace, name] =
        ["resource", "namespace", "name"].map(|field| query.text(field).to_owned());
    Name {
        resource,
        namespace,
        name,
    }
}

pub(super) fn limit(query: &Query<'_>) -> Result<usize, ApiError> {
    match query.integer("limit")?.map(usize::try_from) {
        None | Some(Ok(0)) => Ok(DEFAULT_LIMIT),
        Some(Ok(limit)) => Ok(limit.min(MAX_LIMIT)),
        Some(Err(_)) => Err(ApiError::BadRequest(
            "limit must not be negative".to_owned(),
        )),
    }
}

pub(super) fn answer(value: &impl Serialize) -> Response {
    let headers = [(CACHE_CONTROL, "no-store")];
    (headers, respond::json(StatusCode::OK, &json!(value))).into_response()
}
