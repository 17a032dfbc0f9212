//! A pre-stop hook on loopback whose calls a test answers, or leaves hanging.

use std::convert::Infallible;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio_rustls::TlsAcceptor;

use crate::support::certificates::{authority, issue};
use crate::support::{Api, soon};

pub struct Call {
    pub body: Value,
    /// Takes the status code. It closes when the caller hangs up.
    pub answer: oneshot::Sender<u16>,
}

pub struct Hook {
    pub url: String,
    pub calls: mpsc::UnboundedReceiver<Call>,
}

impl Hook {
    /// Starts a hook and makes it the Gadgets'.
    pub async fn install(api: &Api) -> Self {
        let authority = authority();
        let (certificate, key) = issue(&authority, "127.0.0.1", "hooks");
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_no_client_auth();
        let tls = tls.with_single_cert(
            chain,
            PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap(),
        );
        let acceptor = TlsAcceptor::from(Arc::new(tls.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/pre-stop", listener.local_addr().unwrap());
        let (sender, calls) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (opening, sender) = (acceptor.accept(stream), sender.clone());
                tokio::spawn(async move {
                    let (stream, service) = (
                        TokioIo::new(opening.await.ok()?),
                        service_fn(|call| serve(call, &sender)),
                    );
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(stream, service)
                        .await
                        .ok()
                });
            }
        });
        let annotations = json!({
            "lifecycle.crdlite/pre-stop-url": url,
            "lifecycle.crdlite/pre-stop-ca-bundle": BASE64_STANDARD.encode(authority.pem()),
        });
        api.annotate("gadgets.example.com", annotations).await.ok();
        Self { url, calls }
    }

    pub async fn call(&mut self) -> Call {
        soon(self.calls.recv()).await.unwrap()
    }
}

async fn serve(
    request: Request<Incoming>,
    calls: &mpsc::UnboundedSender<Call>,
) -> Result<Response<String>, Infallible> {
    assert_eq!(
        (request.method().as_str(), request.uri().path()),
        ("POST", "/pre-stop")
    );
    let body = serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap();
    let (answer, code) = oneshot::channel();
    let _ = calls.send(Call { body, answer });
    Ok(Response::builder()
        .status(code.await.unwrap_or(200))
        .body(String::new())
        .unwrap())
}
