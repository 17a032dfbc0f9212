//! Calling webhooks and token issuers: with its database, the only outbound connections that the server makes.
//!
//! It speaks HTTPS only, uses no proxy and follows no redirect, so a call reaches the configured address or none.

mod metrics;
pub(crate) mod trust;
pub(crate) mod wire;

use std::collections::HashMap;
use std::error::Error;
use std::num::NonZeroUsize;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::header::{ACCEPT, CONTENT_TYPE, HOST, USER_AGENT};
use hyper::{Method, Request, StatusCode};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::Value;

use crate::codec::replace_lone_surrogates;
use crate::load;
use crate::meta::Lookup;

const MAX_ANSWER_BYTES: usize = 16 << 20;
/// How much of the body of a failure its error quotes.
const MAX_QUOTED_CHARS: usize = 256;
const MAX_POOLS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

type Pool = legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct CallError {
    message: String,
    /// The hook was out of reach, so the failure says nothing about what it was sent.
    pub is_outage: bool,
}

pub(crate) struct Client {
    /// `NAMESPACE/NAME` to `HOST:PORT`.
    services: HashMap<String, String>,
    /// A connection is reused only by calls that demand the same of its server.
    pools: Mutex<LruCache<Identity, Pool>>,
    pub metrics: metrics::WebhookMetrics,
}

/// What a hook's certificate has to prove.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity {
    /// PEM. Without one, the system's authorities count.
    ca_bundle: Vec<u8>,
    /// A Service's name, in place of the URL's host.
    server_name: Option<String>,
}

impl Client {
    pub(crate) fn new(services: HashMap<String, String>) -> Self {
        Self {
            services,
            pools: Mutex::new(LruCache::new(MAX_POOLS)),
            metrics: Default::default(),
        }
    }

    /// Sends a review to the hook of a `clientConfig`, and gives the JSON that it answers.
    pub(crate) async fn review(
        &self,
        client_config: &Value,
        body: &Value,
        timeout: Duration,
    ) -> Result<Value, CallError> {
        let (url, identity) = self.locate(client_config).map_err(CallError::outage)?;
        let url = format!("{url}?timeout={}s", timeout.as_secs());
        let answer = tokio::time::timeout(timeout, self.exchange(&url, identity, Some(body)))
            .await
            .map_err(|_| CallError::outage(format!("Post {url:?}: context deadline exceeded")))??;
        load::spend(answer.len()).await;
        // As in Go, what is no Unicode is read as U+FFFD.
        serde_json::from_str(&replace_lone_surrogates(&String::from_utf8_lossy(&answer)))
            .map_err(|why| CallError::refusal(format!("the answer is not JSON: {why}")))
    }

    /// POSTs JSON and gives the body of a 2xx answer. The caller bounds the time.
    pub(crate) async fn post(
        &self,
        url: &str,
        ca_bundle: &[u8],
        body: &Value,
    ) -> Result<Bytes, String> {
        self.call(url, ca_bundle, Some(body)).await
    }

    /// As `post`, for a GET.
    pub(crate) async fn get(&self, url: &str, ca_bundle: &[u8]) -> Result<Bytes, String> {
        self.call(url, ca_bundle, None).await
    }

    async fn call(
        &self,
        url: &str,
        ca_bundle: &[u8],
        body: Option<&Value>,
    ) -> Result<Bytes, String> {
        let identity = Identity {
            ca_bundle: ca_bundle.to_vec(),
            server_name: None,
        };
        let answer = self.exchange(url, identity, body).await;
        answer.map_err(|error| error.message)
    }

    /// The URL of a `clientConfig`, and what the certificate there has to prove.
    fn locate(&self, config: &Value) -> Result<(String, Identity), String> {
        let ca_bundle = wire::decode_base64(config.text("caBundle"))
            .map_err(|error| format!("the caBundle is not base64: {error}"))?;
        let (url, server_name) = match config["url"].as_str() {
            Some(url) => (url.to_owned(), None),
            None => {
                let namespace = config.text("service.namespace");
                let name = config.text("service.name");
                let address = self.services.get(&format!("{namespace}/{name}")).ok_or_else(|| {
                    format!("service {name:?} not found: say where it listens with --webhook-service {namespace}/{name}=HOST:PORT")
                })?;
                let path = config.text("service.path").trim_start_matches('/');
                (
                    format!("https://{address}/{path}"),
                    Some(format!("{name}.{namespace}.svc")),
                )
            }
        };
        let identity = Identity {
            ca_bundle,
            server_name,
        };
        Ok((normalize_url(&url)?, identity))
    }

    async fn exchange(
        &self,
        url: &str,
        identity: Identity,
        body: Option<&Value>,
    ) -> Result<Bytes, CallError> {
        let (method, verb) = if body.is_some() {
            (Method::POST, "Post")
        } else {
            (Method::GET, "Get")
        };
        let describe =
            |error: &(dyn Error + 'static)| format!("{verb} {url:?}: {}", root_cause(error));
        let pool = self.pool(&identity).map_err(CallError::outage)?;
        let body = Bytes::from(body.map(Value::to_string).unwrap_or_default());
        let send = async || {
            let mut request = Request::builder()
                .method(&method)
                .uri(url)
                .header(CONTENT_TYPE, "application/json")
                .header(ACCEPT, "application/json")
                .header(USER_AGENT, concat!("crdlite/", env!("CARGO_PKG_VERSION")));
            if let Some(name) = &identity.server_name {
                request = request.header(HOST, name);
            }
            let request = request.body(Full::new(body.clone()));
            let request = request.map_err(|error| CallError::outage(describe(&error)))?;
            Ok(pool.request(request).await)
        };
        let mut sent = send().await?;
        // The hook may have closed an idle connection just as it was taken. Every call is safe to repeat.
        if sent.as_ref().is_err_and(|error| !error.is_connect()) {
            sent = send().await?;
        }
        let (head, answer) = sent
            .map_err(|error| CallError {
                message: describe(&error),
                is_outage: error.is_connect(),
            })?
            .into_parts();
        let answer = match Limited::new(answer, MAX_ANSWER_BYTES).collect().await {
            Ok(answer) => answer.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                let why = format!("the answer is larger than {MAX_ANSWER_BYTES} bytes");
                return Err(CallError::refusal(why));
            }
            Err(error) => return Err(CallError::refusal(describe(&*error))),
        };
        if !head.status.is_success() {
            return Err(CallError::of_status(head.status, &answer));
        }
        Ok(answer)
    }

    fn pool(&self, identity: &Identity) -> Result<Pool, String> {
        if let Some(pool) = self.pools.lock().get(identity) {
            return Ok(pool.clone());
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let mut tls = HttpsConnectorBuilder::new()
            .with_tls_config(trust::tls_config(&identity.ca_bundle)?)
            .https_only();
        if let Some(name) = identity.server_name.clone() {
            let name = name
                .try_into()
                .map_err(|_| "the service has no valid DNS name")?;
            tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
        }
        let pool = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(tls.enable_http1().wrap_connector(tcp));
        self.pools.lock().put(identity.clone(), pool.clone());
        Ok(pool)
    }
}

impl CallError {
    fn outage(message: String) -> Self {
        let is_outage = true;
        Self { message, is_outage }
    }

    fn refusal(message: String) -> Self {
        let is_outage = false;
        Self { message, is_outage }
    }

    fn of_status(status: StatusCode, body: &[u8]) -> Self {
        let body = String::from_utf8_lossy(body);
        let quoted: String = body.trim().chars().take(MAX_QUOTED_CHARS).collect();
        // Test suites look for these words of Kubernetes.
        let meaning = match status.as_u16() {
            400 | 422 => "the server rejected our request: ",
            404 => "the server could not find the requested resource: ",
            _ => "",
        };
        Self {
            message: match quoted.as_str() {
                "" => format!("{meaning}it answered {status}"),
                _ => format!("{meaning}it answered {status}: {quoted:?}"),
            },
            is_outage: matches!(status.as_u16(), 429 | 502..=504),
        }
    }
}

/// Drops the empty segments of the path, as Kubernetes does: envtest writes URLs with `//`, which a Go server
/// would answer with a redirect.
fn normalize_url(url: &str) -> Result<String, String> {
    let mut url = url::Url::parse(url).map_err(|error| format!("{url:?} is no URL: {error}"))?;
    let mut path = url.path().to_owned();
    while path.contains("//") {
        path = path.replace("//", "/");
    }
    url.set_path(&path);
    url.set_query(None);
    url.set_fragment(None);
    Ok(url.into())
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.last().unwrap_or(error)
}
