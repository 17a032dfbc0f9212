//! A conversion webhook on loopback: `spec.width` of v1 is `spec.size.x` of v2.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::http::{Request, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustls::ServerConfig;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

use super::{definition, object};
use crate::support::soon;

type Meddling = Box<dyn Fn(&mut Value) -> Option<Response<Body>> + Send>;

pub struct Hook {
    pub address: String,
    /// The hook's own certificate, as envtest configures it.
    pub ca_bundle: String,
    state: Arc<Mutex<State>>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct State {
    /// The path and the number of objects of each call.
    calls: Vec<(String, usize)>,
    meddling: Option<Meddling>,
    /// The name of an object, and whom to give the means to let its call go on.
    hold: Option<(String, oneshot::Sender<oneshot::Sender<()>>)>,
}

impl Hook {
    pub async fn start() -> Self {
        Self::with(CertificateParams::new(["127.0.0.1".to_owned()]).unwrap()).await
    }

    pub async fn with(mut certificate: CertificateParams) -> Self {
        certificate.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().unwrap();
        let certificate = certificate.self_signed(&key).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_no_client_auth();
        let tls = tls.with_single_cert(
            vec![certificate.der().clone()],
            key.serialize_der().try_into().unwrap(),
        );
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, state) = (
            listener.local_addr().unwrap().to_string(),
            Arc::<Mutex<State>>::default(),
        );
        let shared = state.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (acceptor, state) = (acceptor.clone(), shared.clone());
                connections.spawn(async move {
                    let service =
                        hyper::service::service_fn(|request| answer(state.clone(), request));
                    if let Ok(stream) = acceptor.accept(stream).await {
                        let _ = hyper::server::conn::http1::Builder::new()
                            .serve_connection(TokioIo::new(stream), service)
                            .await;
                    }
                });
            }
        });
        Self {
            address,
            ca_bundle: BASE64_STANDARD.encode(certificate.pem()),
            state,
            task,
        }
    }

    /// The CRD that this hook converts.
    pub fn definition(&self, storage: &str) -> Value {
        let (number, marks) = (
            json!({"type": "integer"}),
            json!({"type": "array", "items": {"type": "string"}}),
        );
        let mut versions = [
            (
                "v1",
                json!({"width": number, "colour": {"type": "string"}, "marks": marks}),
            ),
            (
                "v2",
                json!({"size": object(json!({"x": number})), "colour": {"type": "string"}, "marks": marks}),
            ),
        ];
        versions.sort_by_key(|(name, _)| *name != storage);
        let mut crd = definition(&versions);
        let client = json!({"url": format!("https://{}//convert", self.address), "caBundle": self.ca_bundle});
        crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}});
        crd
    }

    pub fn take_calls(&self) -> Vec<(String, usize)> {
        std::mem::take(&mut self.state.lock().unwrap().calls)
    }

    /// From now on `meddling` may change each review's response, or replace the whole answer.
    pub fn meddle(&self, meddling: impl Fn(&mut Value) -> Option<Response<Body>> + Send + 'static) {
        self.state.lock().unwrap().meddling = Some(Box::new(meddling));
    }

    pub fn answer_with(&self, code: u16) {
        self.meddle(move |_| Response::builder().status(code).body(Body::empty()).ok());
    }

    pub fn heal(&self) {
        self.meddle(|_| None);
    }

    /// Holds the next call about an object. The future ends when it has come; dropping its result lets it go on.
    pub fn hold(&self, name: &str) -> impl Future<Output = oneshot::Sender<()>> + use<> {
        let (arrived, arrival) = oneshot::channel();
        self.state.lock().unwrap().hold = Some((name.to_owned(), arrived));
        async move { soon(arrival).await.unwrap() }
    }
}

impl Drop for Hook {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn answer(
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let path = request.uri().path().to_owned();
    let mut review: Value =
        serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap();
    let mut request = review["request"].take();
    let mut objects = std::mem::take(request["objects"].as_array_mut().unwrap());
    let hold = {
        let mut state = state.lock().unwrap();
        state.calls.push((path, objects.len()));
        state.hold.take_if(|(name, _)| {
            objects
                .iter()
                .any(|object| object["metadata"]["name"] == *name)
        })
    };
    if let Some((_, arrived)) = hold {
        let (release, released) = oneshot::channel();
        arrived.send(release).unwrap();
        let _ = released.await;
    }
    for object in &mut objects {
        object["apiVersion"] = request["desiredAPIVersion"].clone();
        if let Some(Value::Object(spec)) = object.get_mut("spec") {
            match (spec.remove("width"), spec.remove("size")) {
                (Some(width), _) => spec.insert("size".to_owned(), json!({"x": width})),
                (_, Some(size)) => spec.insert("width".to_owned(), size["x"].clone()),
                _ => None,
            };
        }
    }
    review["response"] = json!({"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects});
    let replaced = state
        .lock()
        .unwrap()
        .meddling
        .as_ref()
        .and_then(|meddle| meddle(&mut review["response"]));
    Ok(replaced.unwrap_or_else(|| Response::new(review.to_string().into())))
}
