//! The routes of the tools for stuck deletions, under `/crdlite/v1/`.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, RawQuery};
use axum::http::header::CACHE_CONTROL;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use serde::Serialize;
use serde_json::json;

use super::query::Query;
use super::questions::{self, QUESTIONS};
pub(super) use super::questions::{limit, name_in};
use super::{AppState, body, respond};
use crate::admin::Caller;
use crate::admin::release::ReleaseRequest;
use crate::meta::ApiError;
use crate::registry::User;

pub(super) fn routes() -> Router<AppState> {
    let only = |route: MethodRouter<AppState>| route.fallback(async || ApiError::MethodNotAllowed);
    let routes = Router::new()
        .route("/crdlite/v1/release", only(post(release)))
        .route("/crdlite/v1/releases", only(get(releases)));
    QUESTIONS.into_iter().fold(routes, |routes, question| {
        let ask = move |caller, query| ask(caller, question, query);
        routes.route(&format!("/crdlite/v1/{question}"), only(get(ask)))
    })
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

async fn ask(caller: Caller, question: &str, query: RawQuery) -> Result<Response, ApiError> {
    let query = query.0.unwrap_or_default();
    let mut source = caller.source();
    Ok(answer(
        &questions::answer(&mut source, question, &query).await?,
    ))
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

pub(super) fn answer(value: &impl Serialize) -> Response {
    let headers = [(CACHE_CONTROL, "no-store")];
    (headers, respond::json(StatusCode::OK, &json!(value))).into_response()
}
