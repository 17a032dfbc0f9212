//! `/metrics`, in Prometheus' text format. `docs/metrics.md` lists them; those that Kubernetes has too have its names.
//!
//! Invariant: a scrape is answered while the database is away. Only what must be read from there is then left out.

mod process;
pub(crate) mod requests;

use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry as Exposition;

use super::AppState;
use crate::meta::{ApiError, GroupResource};
use crate::registry::Registry;

pub(super) const PATH: &str = "/metrics";
/// Well within the ten seconds that Prometheus gives a scrape, even if checking the caller took as long.
pub(super) const DATABASE_TIMEOUT: Duration = Duration::from_secs(3);

type ByLabel = Family<[(&'static str, String); 1], Gauge>;

fn by_resource(values: impl Iterator<Item = (GroupResource, i64)>) -> ByLabel {
    let family = ByLabel::default();
    for (resource, value) in values {
        family
            .get_or_create(&[("resource", resource.to_string())])
            .set(value);
    }
    family
}

fn gauge(all: &mut Exposition, name: &str, help: &str, value: impl Into<i64>) {
    all.register(name, help, ConstGauge::new(value.into()));
}

pub(super) async fn scrape(
    State(AppState { registry, .. }): State<AppState>,
) -> Result<Response, ApiError> {
    let stored = tokio::time::timeout(DATABASE_TIMEOUT, read_database(&registry)).await;
    let stored = stored.ok().and_then(Result::ok);
    let is_up = stored.is_some();
    let mut all = stored.unwrap_or_default();
    let store = &registry.store;
    gauge(
        &mut all,
        "crdlite_database_up",
        "Whether the database answered this scrape",
        is_up,
    );
    gauge(
        &mut all,
        "crdlite_revision",
        "The latest resourceVersion",
        store.revision().0,
    );
    let help = "Whether stored data has yet to be encrypted as the configuration says";
    gauge(
        &mut all,
        "crdlite_encryption_pending",
        help,
        store.is_resealing(),
    );
    let leader = ByLabel::default();
    leader
        .get_or_create(&[("name", "crdlite".to_owned())])
        .set(store.is_leader().into());
    all.register(
        "leader_election_master_status",
        "Whether this replica runs the controllers",
        leader,
    );

    let commits = store.commit_metrics();
    all.register(
        "crdlite_commit_duration_seconds",
        "Time of one commit, with its sync",
        commits.seconds,
    );
    all.register(
        "crdlite_commit_transactions",
        "Transactions in those commits",
        commits.transactions,
    );
    all.register(
        "crdlite_commit_failures",
        "Commits that the database failed",
        commits.failures,
    );
    registry.metrics.register(&mut all);
    registry.webhooks.metrics.register(&mut all);
    process::register(&mut all);
    let mut body = String::new();
    text::encode(&mut body, &all).map_err(|error| ApiError::Internal(error.to_string()))?;
    let media = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(CONTENT_TYPE, media)], body).into_response())
}

async fn read_database(registry: &Registry) -> Result<Exposition, ApiError> {
    let store = &registry.store;
    let mut all = Exposition::default();
    let found = store.statistics().await?;
    store.sync().await?;
    gauge(
        &mut all,
        "apiserver_storage_size_bytes",
        "The size of the database",
        found.database_bytes,
    );
    gauge(
        &mut all,
        "crdlite_history_revisions",
        "Changes that history spans",
        found.history_revisions,
    );
    gauge(
        &mut all,
        "crdlite_history_bytes",
        "Written objects that history spans",
        found.history_bytes,
    );
    gauge(
        &mut all,
        "crdlite_trash_bytes",
        "Objects that the trash keeps",
        found.trash_bytes,
    );
    gauge(
        &mut all,
        "crdlite_replica_lag_revisions",
        "Committed changes that this replica had yet to fetch",
        found.lag,
    );

    let objects = by_resource(store.counts(None).await?.into_iter());
    all.register(
        "apiserver_storage_objects",
        "Stored objects",
        objects.clone(),
    );
    all.register("crdlite_objects", "Stored objects", objects);
    let now = registry.clock.now().as_second();
    let summary = store.terminating_summary().await?;
    let counts = summary
        .iter()
        .map(|(resource, count, _)| (resource.clone(), *count));
    all.register(
        "crdlite_terminating_objects",
        "Objects with a deletionTimestamp",
        by_resource(counts),
    );
    let ages = summary
        .into_iter()
        .map(|(resource, _, since)| (resource, now.saturating_sub(since).max(0)));
    let help = "Time since the oldest unfinished deletion was asked for";
    all.register(
        "crdlite_oldest_terminating_seconds",
        help,
        by_resource(ages),
    );
    Ok(all)
}
