//! In place of etcd: answers the health probe, and tells the API server where the data folder is.
//!
//! envtest makes and removes that folder with etcd, so data kept there survives a restart of the
//! API server alone, and no more than that.

use std::path::PathBuf;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use super::{Failure, Flags, apiserver};
use crate::cli::stop;

const DATA_DIR_ROUTE: &str = "/crdlite/data-dir";

pub(super) async fn run(mut flags: Flags) -> Result<(), Failure> {
    let options = apiserver::options_from_environment()?;
    options.logging.install();
    let stop = stop::requested(options.exit_with_parent)?;
    let data_dir = flags.take("data-dir").ok_or("--data-dir is required")?;
    let urls = flags
        .take("listen-client-urls")
        .ok_or("--listen-client-urls is required")?;
    flags.log_ignored();

    std::fs::create_dir_all(&data_dir).map_err(|cause| format!("{data_dir}: {cause}"))?;
    let data_dir = std::path::absolute(data_dir)?
        .to_string_lossy()
        .into_owned();
    let address = first_url(&urls)
        .strip_prefix("http://")
        .ok_or("the client URL must be http://")?;
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener = listener.map_err(|cause| format!("cannot listen on {address}: {cause}"))?;
    let routes = Router::new()
        .route("/health", get(r#"{"health":"true"}"#))
        .route(DATA_DIR_ROUTE, get(data_dir));
    tokio::select! {
        served = axum::serve(listener, routes) => Ok(served?),
        () = stop => Ok(()),
    }
}

/// Asks the stand-in that `--etcd-servers` names for its data folder.
pub(super) async fn data_dir(urls: &str) -> Result<PathBuf, Failure> {
    let url = first_url(urls);
    let ask = async {
        let client = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
        let answer = client
            .get(format!("{url}{DATA_DIR_ROUTE}").parse().ok()?)
            .await
            .ok();
        let body = answer
            .filter(|answer| answer.status().is_success())?
            .into_body();
        let path = Limited::new(body, 4096).collect().await.ok()?.to_bytes();
        String::from_utf8(path.to_vec()).ok().map(PathBuf::from)
    };
    let found = tokio::time::timeout(Duration::from_secs(10), ask)
        .await
        .ok()
        .flatten();
    found.ok_or_else(|| {
        format!("the etcd of `crdlite envtest-assets` does not answer at {url}").into()
    })
}

fn first_url(urls: &str) -> &str {
    urls.split(',').next().unwrap_or(urls).trim_end_matches('/')
}
