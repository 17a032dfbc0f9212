//! The controls of a test server as routes, so that any language can use them.

use std::sync::{Arc, Weak};

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use serde_json::Value;

use super::Harness;
use super::controls::MAX_BODY_BYTES;
use crate::http::authenticate::require_administrator;
use crate::meta::ApiError;
use crate::registry::User;

pub(crate) fn routes(harness: Weak<Harness>) -> Router {
    Router::new()
        .route("/crdlite/v1/testing/{control}", any(control))
        .with_state(harness)
}

async fn control(
    State(harness): State<Weak<Harness>>,
    Path(control): Path<String>,
    request: axum::extract::Request,
) -> Result<Response, ApiError> {
    let (mut head, body) = request.into_parts();
    // These routes also stand before the one that answers refused requests.
    if let Some(refusal) = head.extensions.remove::<ApiError>() {
        return Err(refusal);
    }
    let user = head.extensions.get::<Arc<User>>();
    require_administrator(user.ok_or(ApiError::Unauthorized)?)?;
    let body = axum::body::to_bytes(body, MAX_BODY_BYTES).await;
    let body = body.map_err(|cause| ApiError::BadRequest(cause.to_string()))?;
    let harness = harness.upgrade().ok_or(ApiError::NoRoute)?;
    let answer = harness.control(head.method.as_str(), &control, &body);
    Ok(match Box::pin(answer).await? {
        Value::Null => StatusCode::NO_CONTENT.into_response(),
        answer => ([(CONTENT_TYPE, "application/json")], answer.to_string()).into_response(),
    })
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
