//! A JSON client that shows answers as they are: it retries nothing and no code is an error.

use std::sync::Arc;

use axum::http::{HeaderMap, HeaderName, Request, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

use super::{CRDS, soon};

#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub tls: ClientConfig,
    headers: HeaderMap,
    http: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    /// A body that is not JSON is a string.
    pub body: Value,
    pub headers: HeaderMap,
}

impl Answer {
    /// The body of an answer that must be a success.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(
            (200..300).contains(&self.code),
            "{} {}",
            self.code,
            self.body
        );
        self.body
    }
}

impl Client {
    /// The client of a kubeconfig's first cluster and user, whose data must be inline.
    pub fn new(kubeconfig: &str) -> Self {
        let config: Value = serde_saphyr::from_str(kubeconfig).unwrap();
        let (cluster, user) = (
            &config["clusters"][0]["cluster"],
            &config["users"][0]["user"],
        );
        let data = |text: &Value| BASE64_STANDARD.decode(text.as_str().unwrap_or("")).unwrap();
        let certificates = |text| {
            CertificateDer::pem_slice_iter(&data(text))
                .flatten()
                .collect::<Vec<_>>()
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&cluster["certificate-authority-data"]));
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_root_certificates(roots);
        let tls = match PrivateKeyDer::from_pem_slice(&data(&user["client-key-data"])) {
            Ok(key) => tls
                .with_client_auth_cert(certificates(&user["client-certificate-data"]), key)
                .unwrap(),
            Err(_) => tls.with_no_client_auth(),
        };
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls.clone());
        let connector = connector.https_or_http().enable_http1().wrap_connector(tcp);
        let client = Self {
            url: cluster["server"].as_str().unwrap().to_owned(),
            tls,
            headers: HeaderMap::new(),
            http: legacy::Client::builder(TokioExecutor::new()).build(connector),
        };
        match user["token"].as_str() {
            Some(token) => client.with_header("authorization", &format!("Bearer {token}")),
            None => client,
        }
    }

    /// The same client with one header set, or removed if the value is empty.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let (mut client, name) = (self.clone(), HeaderName::try_from(name).unwrap());
        match value {
            "" => client.headers.remove(name),
            _ => client.headers.insert(name, value.parse().unwrap()),
        };
        client
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "", "").await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        self.send("POST", path, "application/json", body.to_string())
            .await
    }

    pub async fn put(&self, path: &str, body: Value) -> Answer {
        self.send("PUT", path, "application/json", body.to_string())
            .await
    }

    /// A merge patch.
    pub async fn patch(&self, path: &str, body: Value) -> Answer {
        self.send(
            "PATCH",
            path,
            "application/merge-patch+json",
            body.to_string(),
        )
        .await
    }

    /// A server-side apply; `path` names the `fieldManager`.
    pub async fn apply(&self, path: &str, body: Value) -> Answer {
        self.send(
            "PATCH",
            path,
            "application/apply-patch+yaml",
            body.to_string(),
        )
        .await
    }

    /// Options go in the query.
    pub async fn delete(&self, path: &str) -> Answer {
        self.send("DELETE", path, "", "").await
    }

    /// Creates a CRD, which must succeed.
    pub async fn define(&self, crd: Value) -> Value {
        self.post(CRDS, crd).await.ok()
    }

    pub async fn send(
        &self,
        method: &str,
        path: &str,
        media: &str,
        body: impl Into<Bytes>,
    ) -> Answer {
        self.try_send(method, path, media, body).await.unwrap()
    }

    /// For a server that may be gone.
    pub async fn try_send(
        &self,
        method: &str,
        path: &str,
        media: &str,
        body: impl Into<Bytes>,
    ) -> Result<Answer, Box<dyn std::error::Error + Send + Sync>> {
        let (head, body) = self
            .open(method, path, media, body.into())
            .await?
            .into_parts();
        let body = soon(body.collect()).await?.to_bytes();
        let body =
            serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
        let (code, headers) = (head.status.as_u16(), head.headers);
        Ok(Answer {
            code,
            body,
            headers,
        })
    }

    /// Opens a watch on a collection; `path` may have a query, and `watch=true` is added.
    pub async fn watch(&self, path: &str) -> Watch {
        self.try_watch(path).await.expect(path)
    }

    /// Gives none if the server or its database is away.
    pub async fn try_watch(&self, path: &str) -> Option<Watch> {
        let path = format!(
            "{path}{}watch=true",
            if path.contains('?') { '&' } else { '?' }
        );
        let response = self.open("GET", &path, "", Bytes::new()).await.ok();
        let response = response.filter(|response| response.status() != 503)?;
        assert_eq!(response.status(), 200, "{path}");
        let (body, unread) = (response.into_body(), Vec::new());
        Some(Watch { body, unread })
    }

    async fn open(
        &self,
        method: &str,
        path: &str,
        media: &str,
        body: Bytes,
    ) -> Result<Response<Incoming>, legacy::Error> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url));
        if !media.is_empty() {
            request = request.header("content-type", media);
        }
        let mut request = request.body(Full::new(body)).unwrap();
        request.headers_mut().extend(self.headers.clone());
        soon(self.http.request(request)).await
    }
}

pub struct Watch {
    body: Incoming,
    unread: Vec<u8>,
}

impl Watch {
    /// The next event, with its `type` and `object`; none once the server has ended the watch.
    pub async fn next(&mut self) -> Option<Value> {
        self.try_next().await.expect("the watch broke off")
    }

    pub async fn try_next(&mut self) -> Result<Option<Value>, hyper::Error> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                return Ok(Some(serde_json::from_slice(&line).unwrap()));
            }
            let Some(frame) = soon(self.body.frame()).await.transpose()? else {
                return Ok(None);
            };
            self.unread.extend(frame.into_data().unwrap_or_default());
        }
    }
}
