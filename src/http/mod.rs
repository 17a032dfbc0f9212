//! Routes, authentication, content negotiation, watch streams, discovery and OpenAPI. No rules.

mod accept;
mod body;
mod collection;
mod metrics;
mod options;
mod query;
mod render;
mod resources;
mod respond;
mod target;
mod watch;

use axum::Router;
use axum::routing::get;
use tokio_util::sync::CancellationToken;

use crate::registry::Registry;

#[derive(Clone)]
pub(crate) struct AppState {
    pub registry: Registry,
    /// Cancelled when the server stops, which ends the watches.
    pub shutdown: CancellationToken,
}

/// Every request must carry its caller as an `Arc<User>` extension.
pub(crate) fn router(registry: Registry, shutdown: CancellationToken) -> Router {
    Router::new()
        .route("/metrics", get(metrics::scrape))
        .fallback(resources::handle)
        .with_state(AppState { registry, shutdown })
}
