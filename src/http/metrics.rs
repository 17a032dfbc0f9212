//! `/metrics`, in Prometheus' text format.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::AppState;
use crate::meta::{ApiError, GroupResource};

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct TypeLabels {
    resource: String,
}

pub(super) async fn scrape(
    State(AppState { registry, .. }): State<AppState>,
) -> Result<Response, ApiError> {
    let [objects, terminating, oldest] =
        std::array::from_fn(|_| Family::<TypeLabels, Gauge>::default());
    let labels = |resource: &GroupResource| TypeLabels {
        resource: resource.to_string(),
    };
    let revision = registry.store.sync().await?;
    let now = registry.clock.now().as_second();
    for (resource, count) in registry.store.counts(None).await? {
        objects.get_or_create(&labels(&resource)).set(count);
    }
    for (resource, count, since) in registry.store.terminating_summary().await? {
        terminating.get_or_create(&labels(&resource)).set(count);
        oldest
            .get_or_create(&labels(&resource))
            .set(now.saturating_sub(since).max(0));
    }
    let mut all = Registry::with_prefix("crdlite");
    all.register(
        "revision",
        "The latest resourceVersion",
        ConstGauge::new(revision.0),
    );
    all.register("objects", "Stored objects", objects);
    all.register(
        "terminating_objects",
        "Objects with a deletionTimestamp",
        terminating,
    );
    all.register(
        "oldest_terminating_seconds",
        "Time since the oldest unfinished deletion was asked for",
        oldest,
    );
    registry.metrics.register(&mut all);
    let mut body = String::new();
    text::encode(&mut body, &all).map_err(|error| ApiError::Internal(error.to_string()))?;
    let media = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(CONTENT_TYPE, media)], body).into_response())
}
