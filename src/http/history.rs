//! `/crdlite/v1/history` and `/crdlite/v1/revert`.

use axum::Router;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::{get, post};

use super::admin::{answer, limit, name_in};
use super::query::Query;
use super::{AppState, body};
use crate::admin::Caller;
use crate::meta::ApiError;

pub(super) fn routes() -> Router<AppState> {
    let refuse = async || ApiError::MethodNotAllowed;
    Router::new()
        .route("/crdlite/v1/history", get(history).fallback(refuse))
        .route("/crdlite/v1/revert", post(revert).fallback(refuse))
}

async fn history(caller: Caller, query: Query<'static>) -> Result<Response, ApiError> {
    let key = caller.resolve_even_if_undefined(&name_in(&query)).await?;
    let history = caller.history(&key, query.get("continue"), limit(&query)?);
    Ok(answer(&history.await?))
}

async fn revert(caller: Caller, headers: HeaderMap, request: Body) -> Result<Response, ApiError> {
    // Another site's form cannot send this type.
    if body::media_type(&headers) != "application/json" {
        return Err(ApiError::UnsupportedMediaType("application/json"));
    }
    let request = serde_json::from_slice(&body::read(request).await?)
        .map_err(|cause| ApiError::BadRequest(format!("the body is not a revert: {cause}")))?;
    Ok(answer(&caller.revert(&request).await?))
}
