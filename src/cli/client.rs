//! A small client for the commands that talk to a running server.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::BoxError;
use axum::http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use axum::http::{HeaderMap, Method, Request, Response, StatusCode, Uri};
use bytes::Bytes;
use clap::Args;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo};
use jiff::Timestamp;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, OnceCell};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::Failure;
use super::kubeconfig::Context;
use crate::admin::text::printable;
use crate::meta::{Lookup, Status};

pub(super) const JSON: &str = "application/json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const VERSION_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REFUSAL_BYTES: usize = 4 << 20;
const LOCAL_KUBECONFIG: &str = "crdlite.kubeconfig";

/// The flags that say which server a command talks to.
#[derive(Args)]
pub(super) struct Target {
    /// The server's kubeconfig [default: $KUBECONFIG, else ./crdlite.kubeconfig, else ~/.kube/config]
    #[arg(long, value_name = "FILE", global = true)]
    pub kubeconfig: Option<PathBuf>,
    /// The context to use [default: the kubeconfig's current one]
    #[arg(long, value_name = "NAME", global = true)]
    context: Option<String>,
    /// The server's address, in place of the kubeconfig's
    #[arg(long = "server", value_name = "URL", global = true)]
    address: Option<String>,
}

impl Target {
    pub(super) fn is_named(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some() || self.address.is_some()
    }

    /// A command that changes something must not reach a cluster by accident, so it takes `~/.kube/config`
    /// only if the user has named a context or a server, or has come through kubectl.
    fn files(&self, only_reads: bool) -> Vec<PathBuf> {
        if let Some(path) = &self.kubeconfig {
            return vec![path.clone()];
        }
        if let Some(list) = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            let mut paths: Vec<_> = std::env::split_paths(&list).collect();
            if paths.iter().any(|path| path.exists()) {
                paths.retain(|path| path.exists());
            }
            return paths;
        }
        let local = PathBuf::from(LOCAL_KUBECONFIG);
        let home = std::env::var_os("HOME").or_else(|| std::env::var_os("USERPROFILE"));
        let usual = home.map(|home| Path::new(&home).join(".kube").join("config"));
        let may_be_usual = only_reads || self.is_named();
        match usual {
            Some(usual) if super::is_kubectl_plugin() => vec![usual],
            _ if local.exists() => vec![local],
            Some(usual) if may_be_usual && usual.exists() => vec![usual],
            _ if self.address.is_some() => Vec::new(),
            _ => vec![local],
        }
    }
}

/// The server's refusal. A command that needs its code downcasts the failure to this.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub(super) struct Refusal(pub Status);

type Connector = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;

/// Connections and a token, for as long as the credentials last.
struct Session {
    http: legacy::Client<HttpsConnector<Connector>, Full<Bytes>>,
    token: Option<String>,
    until: Option<Timestamp>,
}

impl Session {
    fn open(context: &Context) -> Result<Self, Failure> {
        let credentials = context.credentials()?;
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let tcp = match context.proxy()? {
            Some(proxy) => Connector::new(Tunnel::new(proxy, tcp).map_err(BoxError::from)),
            None => Connector::new(tcp.map_err(BoxError::from)),
        };
        let mut tls = HttpsConnectorBuilder::new()
            .with_tls_config(context.tls(credentials.certificate)?)
            .https_or_http();
        if let Some(name) = context.server_name() {
            let name = name.to_owned().try_into()?;
            tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let connector = tls.enable_http1().wrap_connector(tcp);
        Ok(Self {
            http: legacy::Client::builder(TokioExecutor::new()).build(connector),
            token: credentials.token,
            until: credentials.until,
        })
    }
}

pub(super) struct Client {
    session: Mutex<Arc<Session>>,
    impersonation: HeaderMap,
    /// The server's `gitVersion`.
    version: OnceCell<String>,
    pub context: Context,
}

impl Client {
    pub(super) fn new(target: &Target) -> Result<Self, Failure> {
        Self::with_files(target, &target.files(false))
    }

    /// For a command that changes nothing, and so may fall back on kubectl's own kubeconfig.
    pub(super) fn for_reading(target: &Target) -> Result<Self, Failure> {
        Self::with_files(target, &target.files(true))
    }

    fn with_files(target: &Target, files: &[PathBuf]) -> Result<Self, Failure> {
        let context = Context::load(files, target.context.as_deref(), target.address.as_deref())?;
        Ok(Self {
            session: Mutex::new(Arc::new(Session::open(&context)?)),
            impersonation: context.impersonation()?,
            version: OnceCell::new(),
            context,
        })
    }

    pub(super) fn kubeconfig(&self) -> &Path {
        self.context.file()
    }

    async fn version(&self) -> Result<&str, Failure> {
        let ask = async || -> Result<String, Failure> {
            let answer = self.exchange(Method::GET, "/version", JSON, None);
            let answer = tokio::time::timeout(VERSION_TIMEOUT, answer).await;
            let answer =
                answer.map_err(|_| format!("{} does not answer", self.context.server()))?;
            Ok(read_json(answer?).await?.text("gitVersion").to_owned())
        };
        Ok(self.version.get_or_try_init(ask).await?)
    }

    pub(super) async fn is_crdlite(&self) -> Result<bool, Failure> {
        Ok(self.version().await?.contains("+crdlite"))
    }

    pub(super) async fn require_crdlite(&self) -> Result<(), Failure> {
        if self.is_crdlite().await? {
            return Ok(());
        }
        Err(format!(
            "this command needs a crdlite server, and {} is Kubernetes {}; \
            why, preview, release, ui, export and migrate check work there",
            self.context.server(),
            printable(self.version().await?),
        )
        .into())
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value, Failure> {
        read_json(self.send(Method::GET, path, None).await?).await
    }

    pub(super) async fn post(&self, path: &str, body: &Value) -> Result<Value, Failure> {
        read_json(self.send(Method::POST, path, Some((JSON, body))).await?).await
    }

    /// Sends a body with its media type, and returns a successful answer unread. `path` is escaped
    /// already and may have a query. Nothing that is meant for crdlite's own routes goes to another server.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Response<Incoming>, Failure> {
        if path.starts_with("/crdlite/") {
            self.require_crdlite().await?;
        }
        self.exchange(method, path, JSON, body).await
    }

    /// As `send`, for an answer of some media type.
    pub(super) async fn exchange(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Response<Incoming>, Failure> {
        let server = self.context.server();
        let mut refused = None;
        let response = loop {
            let session = self.session(refused.as_ref()).await?;
            let mut request = Request::builder()
                .method(method.clone())
                .uri(format!("{server}{path}"))
                .header(ACCEPT, accept)
                .header(USER_AGENT, concat!("crdlite/", env!("CARGO_PKG_VERSION")));
            for (name, value) in &self.impersonation {
                request = request.header(name, value);
            }
            if let Some(token) = &session.token {
                request = request.header(AUTHORIZATION, format!("Bearer {token}"));
            }
            let request = match body {
                Some((media, body)) => request
                    .header(CONTENT_TYPE, media)
                    .body(body.to_string().into()),
                None => request.body(Full::default()),
            };
            let response = session.http.request(request?).await;
            let response =
                response.map_err(|e| format!("cannot reach {server}: {}", root_cause(&e)))?;
            let may_renew = refused.is_none() && self.context.can_renew_credentials();
            if response.status() != StatusCode::UNAUTHORIZED || !may_renew {
                break response;
            }
            refused = Some(session);
        };
        if response.status().is_success() {
            return Ok(response);
        }
        Err(Refusal(status_of(server, response).await).into())
    }

    /// The current session, or a new one if that has expired or is the one that the server `refused`.
    async fn session(&self, refused: Option<&Arc<Session>>) -> Result<Arc<Session>, Failure> {
        let mut current = self.session.lock().await;
        let has_expired = current.until.is_some_and(|until| until <= Timestamp::now());
        if has_expired || refused.is_some_and(|refused| Arc::ptr_eq(refused, &current)) {
            // A plugin may wait for the user.
            *current = Arc::new(tokio::task::block_in_place(|| {
                Session::open(&self.context)
            })?);
        }
        Ok(current.clone())
    }
}

async fn status_of(server: &str, response: Response<Incoming>) -> Status {
    let (head, body) = response.into_parts();
    let body = Limited::new(body, MAX_REFUSAL_BYTES).collect().await;
    let body = body.map(|body| body.to_bytes()).unwrap_or_default();
    let mut status: Status = serde_json::from_slice(&body).unwrap_or_default();
    status.code = head.status.as_u16();
    if status.message.is_empty() {
        status.message = format!("{server} answered {}", head.status);
    }
    let wait = head.headers.get(RETRY_AFTER);
    if let Some(seconds) = wait.and_then(|text| text.to_str().ok()?.parse().ok()) {
        status.details.get_or_insert_default().retry_after_seconds = Some(seconds);
    }
    status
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
