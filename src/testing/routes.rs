//! The controls of a test server as routes, so that any language can use them.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Router};
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Harness, builder, fault};
use crate::Error;
use crate::http::authenticate::require_administrator;
use crate::meta::{ApiError, Reason, Status};
use crate::registry::User;
use crate::server::manifests;

pub(crate) fn routes(harness: Weak<Harness>) -> Router {
    Router::new()
        .route("/crdlite/v1/testing/{control}", any(control))
        .with_state(harness)
}

/// Room for a project's CRDs in one `apply`.
const MAX_BODY_BYTES: usize = 64 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Apply {
    paths: Vec<PathBuf>,
    objects: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Advance {
    #[serde(deserialize_with = "fault::seconds")]
    seconds: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WaitDeleted {
    target: String,
    #[serde(default)]
    namespace: String,
    #[serde(deserialize_with = "fault::seconds")]
    timeout_seconds: Duration,
}

async fn control(
    State(harness): State<Weak<Harness>>,
    Extension(user): Extension<Arc<User>>,
    Path(control): Path<String>,
    method: Method,
    request: axum::extract::Request,
) -> Result<Response, ApiError> {
    require_administrator(&user)?;
    let body = axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES).await;
    let body = body.map_err(|cause| ApiError::BadRequest(cause.to_string()))?;
    let harness = harness.upgrade().ok_or(ApiError::NoRoute)?;
    let interceptor = &harness.interceptor;
    match (method.as_str(), control.as_str()) {
        ("POST", "apply") => {
            let Apply { paths, objects } = parse(&body)?;
            let mut found = manifests::read(&paths)?;
            found.extend(builder::manifests_of(&objects).map_err(Error::Manifest)?);
            harness.apply(found).await?;
        }
        ("POST", "settle") => harness.settle().await?,
        ("POST", "advance") => harness.advance(parse::<Advance>(&body)?.seconds).await?,
        ("POST", "wait-deleted") => {
            let wait: WaitDeleted = parse(&body)?;
            harness
                .wait_deleted(&wait.target, &wait.namespace, wait.timeout_seconds)
                .await?;
        }
        ("POST", "faults") => interceptor.inject(parse(&body)?)?,
        ("DELETE", "faults") => interceptor.clear_faults(),
        ("POST", "drop-watches") => interceptor.drop_watches(),
        ("POST", "compact") => harness.compact().await?,
        ("POST", "restart") => {
            // The old server waits for this answer to go out, so the answer cannot wait for the new.
            let restart = harness.begin_restart().await;
            tokio::spawn(async {
                restart
                    .await
                    .inspect_err(|error| tracing::error!(%error, "the restart failed"))
            });
        }
        ("GET", "requests") => {
            let log = json!({ "items": interceptor.requests() }).to_string();
            return Ok(([(CONTENT_TYPE, "application/json")], log).into_response());
        }
        ("DELETE", "requests") => interceptor.clear_requests(),
        _ => return Err(ApiError::NoRoute),
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn parse<T: DeserializeOwned>(body: &Bytes) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|cause| ApiError::BadRequest(cause.to_string()))
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let reason = match error {
            Error::Settings(_) | Error::File { .. } | Error::Manifest(_) => Reason::BadRequest,
            Error::Timeout(_) => Reason::Timeout,
            Error::Listen { .. } | Error::Database(_) | Error::System(_) => Reason::InternalError,
        };
        Status::failure(reason, error.to_string(), None).into()
    }
}

#[cfg(all(test, feature = "ui"))]
mod tests {
    use std::collections::BTreeSet;

    use parking_lot::Mutex;

    use super::*;

    /// A router tells its paths only through `Debug`. A path is the same with a final slash.
    fn paths_of(router: &Router) -> Vec<String> {
        let shown = format!("{router:?}");
        let quoted = shown.split('"').skip(1).step_by(2);
        let paths = quoted.filter(|text| text.starts_with('/') && !text.contains("__private__"));
        paths
            .map(|path| path.trim_end_matches('/').to_owned())
            .collect()
    }

    #[tokio::test]
    async fn each_route_has_a_row_in_the_table_of_rights() {
        let served = Arc::new(Mutex::new(BTreeSet::from_iter(paths_of(&routes(
            Weak::new(),
        )))));
        let mut settings = crate::Server::builder()
            .database(":memory:")
            .listen("127.0.0.1:0");
        let found = served.clone();
        settings.wrapper = Some(Arc::new(move |router| {
            found.lock().extend(paths_of(&router));
            router
        }));
        settings.start().await.unwrap().shutdown().await;
        let rows = include_str!("../../tests/api/routes.txt").lines();
        let listed = rows.filter(|row| row.starts_with('/'));
        let listed =
            listed.filter_map(|row| Some(row.split_once(' ')?.0.trim_end_matches('/').to_owned()));
        assert_eq!(*served.lock(), listed.collect::<BTreeSet<_>>());
    }
}
