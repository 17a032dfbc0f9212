//! `/healthz`, `/livez` and `/readyz`, in kube-apiserver's format.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, RawQuery};
use axum::http::StatusCode;
use axum::routing::get;
use tokio_util::sync::CancellationToken;

use crate::store::Store;

const DATABASE_TIMEOUT: Duration = Duration::from_secs(2);

/// A restart brings neither a database nor room on its disk back, so liveness asks for neither.
const ENDPOINTS: [(&str, &[Check]); 3] = [
    ("healthz", &[Check::Ping, Check::Reads]),
    ("livez", &[Check::Ping, Check::StoreTasks]),
    (
        "readyz",
        &[Check::Ping, Check::ReadsAndWrites, Check::Shutdown],
    ),
];

#[derive(Clone, Copy)]
enum Check {
    Ping,
    StoreTasks,
    Reads,
    ReadsAndWrites,
    Shutdown,
}

impl Check {
    fn name(self) -> &'static str {
        match self {
            Self::Ping => "ping",
            Self::StoreTasks => "store",
            Self::Reads | Self::ReadsAndWrites => "database",
            Self::Shutdown => "shutdown",
        }
    }
}

#[derive(Clone)]
struct Health {
    store: Store,
    shutdown: CancellationToken,
    /// Set for the delay before a shutdown.
    is_draining: Arc<AtomicBool>,
}

pub(crate) fn routes(
    store: Store,
    shutdown: CancellationToken,
    is_draining: Arc<AtomicBool>,
) -> Router {
    let health = Health {
        store,
        shutdown,
        is_draining,
    };
    ENDPOINTS
        .into_iter()
        .fold(Router::new(), |routes, (endpoint, checks)| {
            let (for_all, for_one) = (health.clone(), health.clone());
            let all = async move |RawQuery(query)| {
                for_all
                    .report(endpoint, checks, &query.unwrap_or_default())
                    .await
            };
            let one = async move |Path(name): Path<String>| match checks
                .iter()
                .find(|check| check.name() == name)
            {
                Some(check) => for_one.report(endpoint, &[*check], "").await,
                None => (StatusCode::NOT_FOUND, "404 page not found\n".to_owned()),
            };
            routes
                .route(&format!("/{endpoint}"), get(all))
                .route(&format!("/{endpoint}/{{check}}"), get(one))
        })
}

impl Health {
    async fn passes(&self, check: Check) -> bool {
        let verdict = async {
            match check {
                Check::Ping => true,
                Check::StoreTasks => self.store.is_live(),
                Check::Reads => self.store.is_readable().await,
                Check::ReadsAndWrites => {
                    self.store.is_readable().await && self.store.is_writable().await
                }
                Check::Shutdown => {
                    !self.shutdown.is_cancelled() && !self.is_draining.load(Ordering::Relaxed)
                }
            }
        };
        let verdict = tokio::time::timeout(DATABASE_TIMEOUT, verdict).await;
        verdict.unwrap_or(false)
    }

    /// Anyone may ask, so a failure does not give its cause.
    async fn report(&self, endpoint: &str, checks: &[Check], query: &str) -> (StatusCode, String) {
        let options = || form_urlencoded::parse(query.as_bytes());
        let (mut lines, mut failed) = (String::new(), false);
        for &check in checks {
            let name = check.name();
            lines += &if options().any(|(key, value)| key == "exclude" && value == name) {
                format!("[+]{name} excluded: ok\n")
            } else if self.passes(check).await {
                format!("[+]{name} ok\n")
            } else {
                failed = true;
                format!("[-]{name} failed: reason withheld\n")
            };
        }
        if failed {
            (
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("{lines}{endpoint} check failed\n"),
            )
        } else if options().any(|(key, _)| key == "verbose") {
            (StatusCode::OK, format!("{lines}{endpoint} check passed\n"))
        } else {
            (StatusCode::OK, "ok".to_owned())
        }
    }
}
