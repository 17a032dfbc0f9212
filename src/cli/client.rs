//! A small client for the commands that talk to a running server.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use axum::http::{HeaderMap, Method, Request, Response};
use bytes::Bytes;
use clap::Args;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

use super::Failure;
use super::kubeconfig::Context;
use crate::meta::Status;

const JSON: &str = "application/json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The flag that says which server a command talks to.
#[derive(Args)]
pub(super) struct Target {
    /// The server's kubeconfig [default: $KUBECONFIG, else ./crdlite.kubeconfig]
    #[arg(long, value_name = "FILE", global = true)]
    pub kubeconfig: Option<PathBuf>,
}

impl Target {
    /// Never `~/.kube/config`: a command for crdlite must not reach a cluster by accident.
    fn files(&self) -> Vec<PathBuf> {
        let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        match (&self.kubeconfig, listed) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(list)) => {
                let mut paths: Vec<_> = std::env::split_paths(&list).collect();
                if paths.iter().any(|path| path.exists()) {
                    paths.retain(|path| path.exists());
                }
                paths
            }
            (None, None) => vec!["crdlite.kubeconfig".into()],
        }
    }
}

/// The server's refusal. A command that needs its code downcasts the failure to this.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub(super) struct Refusal(pub Status);

pub(super) struct Client {
    http: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    token: Option<String>,
    impersonation: HeaderMap,
    pub context: Context,
}

impl Client {
    pub(super) fn new(target: &Target) -> Result<Self, Failure> {
        let context = Context::load(&target.files())?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let mut tls = HttpsConnectorBuilder::new()
            .with_tls_config(context.tls()?)
            .https_or_http();
        if let Some(name) = context.server_name() {
            let name = name.to_owned().try_into()?;
            tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let connector = tls.enable_http1().wrap_connector(tcp);
        Ok(Self {
            http: legacy::Client::builder(TokioExecutor::new()).build(connector),
            // As with kubectl, a token travels over TLS only.
            token: context
                .token()?
                .filter(|_| context.server().starts_with("https://")),
            impersonation: context.impersonation()?,
            context,
        })
    }

    pub(super) fn kubeconfig(&self) -> &Path {
        self.context.file()
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value, Failure> {
        read_json(self.send(Method::GET, path, None).await?).await
    }

    pub(super) async fn post(&self, path: &str, body: &Value) -> Result<Value, Failure> {
        read_json(self.send(Method::POST, path, Some((JSON, body))).await?).await
    }

    /// Sends a body with its media type, and returns a successful answer unread. `path` is escaped
    /// already and may have a query.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Response<Incoming>, Failure> {
        let server = self.context.server();
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{server}{path}"))
            .header(ACCEPT, JSON)
            .header(USER_AGENT, concat!("crdlite/", env!("CARGO_PKG_VERSION")));
        for (name, value) in &self.impersonation {
            request = request.header(name, value);
        }
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = match body {
            Some((media, body)) => request
                .header(CONTENT_TYPE, media)
                .body(body.to_string().into()),
            None => request.body(Full::default()),
        };
        let response = self.http.request(request?).await;
        let response =
            response.map_err(|e| format!("cannot reach {server}: {}", root_cause(&e)))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let code = response.status();
        let status = read_json(response).await.ok();
        let mut status: Status = status
            .and_then(|s| serde_json::from_value(s).ok())
            .unwrap_or_default();
        status.code = code.as_u16();
        if status.message.is_empty() {
            status.message = format!("{server} answered {code}");
        }
        Err(Refusal(status).into())
    }
}

pub(super) async fn read_json(response: Response<Incoming>) -> Result<Value, Failure> {
    let bytes = response.into_body().collect().await?.to_bytes();
    serde_json::from_slice(&bytes)
        .map_err(|cause| format!("the answer is not JSON: {cause}").into())
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .unwrap_or(error)
}
