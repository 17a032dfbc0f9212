//! A `kube::Client` for a test server.

use std::sync::Arc;

use axum::http::Request;
use axum::http::header::{AUTHORIZATION, HeaderValue};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use kube::client::Body;
use kube::client::middleware::BaseUriLayer;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tower::ServiceBuilder;

use super::{Kubeconfig, TestServer};
use crate::Error;

impl TestServer {
    /// The administrator's client, in the namespace `default`. It retries nothing by itself, so a
    /// test sees each fault. Call this on a tokio runtime. It needs the feature `kube`.
    pub fn client(&self) -> Result<kube::Client, Error> {
        self.administrator.client()
    }
}

impl Kubeconfig {
    /// A client with these credentials, as [`TestServer::client`] makes one. It needs the feature `kube`.
    pub fn client(&self) -> Result<kube::Client, Error> {
        // Not `Client::try_from`, which installs a TLS provider for the whole process.
        let mut roots = RootCertStore::empty();
        let authority = self
            .access
            .trust
            .iter()
            .map(|trust| trust.authority.as_bytes());
        roots.add_parsable_certificates(
            authority.flat_map(CertificateDer::pem_slice_iter).flatten(),
        );
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::system)?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        let bearer = HeaderValue::try_from(format!("Bearer {}", self.access.token));
        let mut bearer = bearer.map_err(Error::system)?;
        bearer.set_sensitive(true);
        let service = ServiceBuilder::new()
            .layer(BaseUriLayer::new(
                self.access.url.parse().map_err(Error::system)?,
            ))
            .map_request(move |mut request: Request<Body>| {
                request
                    .headers_mut()
                    .entry(AUTHORIZATION)
                    .or_insert(bearer.clone());
                request
            })
            .service(Client::builder(TokioExecutor::new()).build(connector));
        Ok(kube::Client::new(service, self.namespace()))
    }
}
