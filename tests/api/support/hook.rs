//! An HTTPS webhook on loopback, whose `caBundle` is its own certificate.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// It serves until the test's runtime ends.
pub struct Hook {
    pub address: SocketAddr,
    pub ca_bundle: String,
    seen: Arc<Mutex<Vec<Value>>>,
}

impl Hook {
    /// `answer` gets the JSON of each request, or the `path` of one without a body.
    pub async fn start<R: IntoResponse>(
        answer: impl Fn(Value) -> R + Send + Sync + 'static,
    ) -> Self {
        Self::named("127.0.0.1", answer).await
    }

    /// With a certificate for `host`.
    pub async fn named<R: IntoResponse>(
        host: &str,
        answer: impl Fn(Value) -> R + Send + Sync + 'static,
    ) -> Self {
        let own = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions();
        let key = own.signing_key.serialize_der().try_into().unwrap();
        let tls = tls
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], key);
        let acceptor = TlsAcceptor::from(Arc::new(tls.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let hook = Self {
            address: listener.local_addr().unwrap(),
            ca_bundle: BASE64_STANDARD.encode(own.cert.pem()),
            seen: Arc::default(),
        };
        let shared = Arc::new((answer, hook.seen.clone()));
        let service = service_fn(move |request: hyper::Request<Incoming>| {
            let shared = shared.clone();
            async move {
                let (answer, seen) = &*shared;
                let path = json!({"path": request.uri().path()});
                let review = match &request.into_body().collect().await.unwrap().to_bytes()[..] {
                    [] => path,
                    body => serde_json::from_slice(body).unwrap(),
                };
                seen.lock().push(review.clone());
                Ok::<_, Infallible>(answer(review).into_response())
            }
        });
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (handshake, service) = (acceptor.accept(stream), service.clone());
                tokio::spawn(async move {
                    let stream = TokioIo::new(handshake.await.ok()?);
                    http1::Builder::new()
                        .serve_connection(stream, service)
                        .await
                        .ok()
                });
            }
        });
        hook
    }

    pub fn client_config(&self) -> Value {
        json!({"url": format!("https://{}/", self.address), "caBundle": self.ca_bundle})
    }

    /// The requests since the last call.
    pub fn seen(&self) -> Vec<Value> {
        std::mem::take(&mut self.seen.lock())
    }
}
