//! The routes that replace the administrator's token, the authority and the service account key.

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Router};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Error;
use super::authority::Authority;
use super::credentials::{Credentials, Successor, new_token};
use super::security::Security;
use crate::access::tokens::TokenIssuer;
use crate::http::authenticate::require_administrator;
use crate::meta::{ApiError, format_time};
use crate::registry::User;

pub(crate) const DEFAULT_OVERLAP_SECONDS: u32 = 86_400;

#[derive(Clone)]
pub(super) struct Rotation {
    pub security: Arc<Security>,
    pub tokens: Arc<TokenIssuer>,
    /// Whether the served certificate is the generated authority's.
    pub uses_authority: bool,
}

impl Rotation {
    pub(super) fn routes(self) -> Router {
        Router::new()
            .route("/crdlite/v1/rotate-token", post(token))
            .route("/crdlite/v1/rotate-authority", post(authority))
            .route(
                "/crdlite/v1/rotate-service-account-key",
                post(service_account_key),
            )
            .with_state(self)
    }

    /// On a task of its own: a caller who hangs up must not stop it between storing and serving.
    async fn apply(
        self,
        edit: impl Fn(&mut Credentials) + Send + Sync + 'static,
    ) -> Result<Credentials, ApiError> {
        let rotated = tokio::spawn(async move { self.security.rotate(edit).await }).await;
        rotated
            .map_err(Error::system)
            .flatten()
            .map_err(unavailable)
    }
}

fn unavailable(error: Error) -> ApiError {
    ApiError::Unavailable(error.to_string())
}

async fn token(
    State(rotation): State<Rotation>,
    Extension(user): Extension<Arc<User>>,
) -> Result<Response, ApiError> {
    require_administrator(&user)?;
    let token = new_token().map_err(unavailable)?;
    let rotated = rotation
        .apply(move |stored| stored.token.clone_from(&token))
        .await?;
    tracing::info!(by = user.name, "rotated the administrator's token");
    Ok(answer(&json!({"token": rotated.token})))
}

async fn authority(
    State(rotation): State<Rotation>,
    Extension(user): Extension<Arc<User>>,
    RawQuery(query): RawQuery,
) -> Result<Response, ApiError> {
    require_administrator(&user)?;
    if !rotation.uses_authority {
        let why = "this server does not use the generated authority; to change its certificate, replace the files";
        return Err(ApiError::BadRequest(why.to_owned()));
    }
    let from = Timestamp::now()
        .saturating_add(overlap(query)?)
        .unwrap_or(Timestamp::MAX);
    let fresh = Authority::generate().map_err(unavailable)?;
    // During an overlap only its end moves, because clients may trust the successor already.
    let rotate = move |stored: &mut Credentials| {
        if stored.authority != fresh {
            let authority = stored
                .successor
                .take()
                .map_or_else(|| fresh.clone(), |next| next.authority);
            stored.successor = Some(Successor { authority, from });
        }
    };
    let rotated = rotation.apply(rotate).await?;
    tracing::info!(by = user.name, %from, "rotated the authority");
    Ok(answer(
        &json!({"authorities": rotated.trusted_authorities(), "overlapEnds": format_time(from)}),
    ))
}

async fn service_account_key(
    State(rotation): State<Rotation>,
    Extension(user): Extension<Arc<User>>,
    RawQuery(query): RawQuery,
) -> Result<Response, ApiError> {
    require_administrator(&user)?;
    let end = rotation.tokens.keys.rotate(overlap(query)?).await?;
    tracing::info!(by = user.name, %end, "rotated the service account key");
    Ok(answer(&json!({"overlapEnds": format_time(end)})))
}

fn overlap(query: Option<String>) -> Result<SignedDuration, ApiError> {
    let query = query.unwrap_or_default();
    let given = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "overlap");
    let seconds = given.map_or(Ok(DEFAULT_OVERLAP_SECONDS), |(_, text)| text.parse());
    let seconds = seconds
        .map_err(|_| ApiError::BadRequest("overlap must be a number of seconds".to_owned()))?;
    Ok(SignedDuration::from_secs(seconds.into()))
}

fn answer(body: &Value) -> Response {
    let headers = [
        (CONTENT_TYPE, "application/json"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, body.to_string()).into_response()
}
