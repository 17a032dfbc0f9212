//! Routes, authentication, content negotiation, watch streams, discovery and OpenAPI. No rules.

mod accept;
mod admin;
pub(crate) mod audit;
pub(crate) mod authenticate;
mod body;
mod collection;
mod components;
mod discovery;
pub(crate) mod gate;
pub(crate) mod health;
mod history;
pub(crate) mod metrics;
mod migration;
mod openapi;
mod options;
mod payloads;
mod query;
pub(crate) mod questions;
mod render;
pub(crate) mod request_info;
mod resources;
pub(crate) mod respond;
pub(crate) mod transfer;
mod trash;
#[cfg(feature = "ui")]
pub(crate) mod ui;
mod watch;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use tokio_util::sync::CancellationToken;

use self::authenticate::Authenticator;
use crate::registry::Registry;

#[derive(Clone)]
pub(crate) struct AppState {
    pub registry: Arc<Registry>,
    pub authenticator: Arc<Authenticator>,
    /// Cancelled when the server stops, which ends the watches.
    pub shutdown: CancellationToken,
}

/// Every request must have passed the `Gate`, and carry an `Arc<User>` and an `Arc<RequestInfo>` as extensions.
pub(crate) fn router(
    registry: Arc<Registry>,
    authenticator: Arc<Authenticator>,
    shutdown: CancellationToken,
) -> Router {
    let routes = Router::new();
    #[cfg(feature = "ui")]
    let routes = routes.merge(ui::routes());
    routes
        .route(metrics::PATH, get(metrics::scrape))
        .merge(admin::routes())
        .merge(discovery::routes())
        .merge(history::routes())
        .merge(migration::routes())
        .merge(transfer::routes())
        .merge(trash::routes())
        .merge(openapi::routes(registry.clone()))
        .fallback(resources::handle)
        .with_state(AppState {
            registry,
            authenticator,
            shutdown,
        })
}
