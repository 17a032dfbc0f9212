//! Calling webhooks: the only outbound connections that the server makes.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::CONTENT_TYPE;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

const MAX_ANSWER_BYTES: usize = 16 << 20;

pub(crate) struct Client {
    _services: HashMap<String, String>,
}

impl Client {
    pub(super) fn new(_services: HashMap<String, String>) -> Self {
        Self { _services }
    }

    /// POSTs JSON over HTTPS and gives the body of a 2xx answer. The caller bounds the time.
    pub(crate) async fn post(
        &self,
        url: &str,
        ca_bundle: &[u8],
        body: &Value,
    ) -> Result<Bytes, String> {
        let call = async {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca_bundle).flatten());
            let tls = ClientConfig::builder_with_provider(Arc::new(
                rustls::crypto::aws_lc_rs::default_provider(),
            ))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
            let connector = HttpsConnectorBuilder::new()
                .with_tls_config(tls)
                .https_only()
                .enable_http1()
                .build();
            let client =
                hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector);
            let request = hyper::Request::post(url).header(CONTENT_TYPE, "application/json");
            let answer = client
                .request(request.body(Full::<Bytes>::from(body.to_string()))?)
                .await?;
            if !answer.status().is_success() {
                return Err(format!("it answered {}", answer.status()).into());
            }
            Ok(Limited::new(answer.into_body(), MAX_ANSWER_BYTES)
                .collect()
                .await?
                .to_bytes())
        };
        call.await
            .map_err(|error: Box<dyn Error + Send + Sync>| error.to_string())
    }
}
