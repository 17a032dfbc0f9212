//! The certificate that is served, and those of clients.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use x509_parser::extensions::GeneralName;

use super::credentials::Credentials;
use super::kubeconfig::{Trust, reachable};
use super::{Error, ServerBuilder};

/// The TLS settings, with their files read and checked.
#[derive(Clone)]
pub(super) struct TlsSettings {
    provider: Arc<CryptoProvider>,
    /// The user's own certificate and its PEM.
    given: Option<(Arc<CertifiedKey>, String)>,
    hosts: Vec<String>,
    clients: Arc<dyn ClientCertVerifier>,
}

impl TlsSettings {
    /// None for plain HTTP.
    pub(super) fn read(settings: &ServerBuilder) -> Result<Option<Self>, Error> {
        let (files, hosts) = (&settings.tls_files, &settings.tls_names);
        let refuse = |message: &str| Err(Error::Settings(message.to_owned()));
        if settings.plain_http {
            return match (files, hosts.as_slice(), &settings.client_ca_file) {
                (None, [], None) => Ok(None),
                _ => refuse("plain HTTP takes no certificates and no certificate names"),
            };
        }
        if files.is_some() && !hosts.is_empty() {
            return refuse("names can be added to the generated certificate, not to a given one");
        }
        let is_host =
            |host: &str| ServerName::try_from(host.strip_prefix("*.").unwrap_or(host)).is_ok();
        if let Some(host) = hosts.iter().find(|host| !is_host(host)) {
            return refuse(&format!(
                "{host:?} is neither a host name nor an IP address"
            ));
        }
        let provider = Arc::new(aws_lc_rs::default_provider());
        let given = files
            .as_ref()
            .map(|(chain, key)| read_pair(chain, key, &provider));
        Ok(Some(Self {
            given: given.transpose()?,
            hosts: hosts.clone(),
            clients: match &settings.client_ca_file {
                Some(path) => client_verifier(path, &provider)?,
                None => WebPkiClientVerifier::no_client_auth(),
            },
            provider,
        }))
    }

    pub(super) fn reread_certificate(&mut self, chain: &Path, key: &Path) -> Result<(), Error> {
        self.given = Some(read_pair(chain, key, &self.provider)?);
        Ok(())
    }

    pub(super) fn reread_client_authorities(&mut self, path: &Path) -> Result<(), Error> {
        self.clients = client_verifier(path, &self.provider)?;
        Ok(())
    }

    /// The server's side of TLS, and what a client must trust.
    pub(super) fn serve(
        &self,
        credentials: &Credentials,
        address: SocketAddr,
    ) -> Result<(Handshakes, Trust), Error> {
        let ip = reachable(address).ip();
        let (served, authority) = match self.given.clone() {
            Some(given) => given,
            None => {
                let mut hosts = self.hosts.clone();
                hosts.extend(["localhost", "127.0.0.1", "::1", &ip.to_string()].map(String::from));
                hosts.sort();
                hosts.dedup();
                let issued = credentials.authority.issue(hosts, &self.provider)?;
                (Arc::new(issued), credentials.trusted_authorities())
            }
        };
        let leaf = served.cert.first().filter(|leaf| !covers(leaf, &ip.into()));
        let trust = Trust {
            authority,
            server_name: leaf.and_then(first_host_name),
        };
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(Error::system)?
            .with_client_cert_verifier(self.clients.clone())
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(served)));
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let handshakes = Handshakes {
            acceptor: TlsAcceptor::from(Arc::new(config)),
            clients: self.clients.clone(),
        };
        Ok((handshakes, trust))
    }
}

/// What new connections are served with.
#[derive(Clone)]
pub(super) struct Handshakes {
    pub acceptor: TlsAcceptor,
    clients: Arc<dyn ClientCertVerifier>,
}

/// It is replaced when a certificate or an authority changes.
pub(super) type CurrentTls = Arc<RwLock<Handshakes>>;

/// A connection's client certificate. A connection can outlive the authority that signed it.
pub(super) struct ClientCertificate {
    chain: Vec<CertificateDer<'static>>,
    current: CurrentTls,
    /// The authorities that it was last checked against, and whether it passed.
    verdict: Mutex<(Arc<dyn ClientCertVerifier>, bool)>,
}

impl ClientCertificate {
    /// `chain` has passed the handshake that `accepted_by` made.
    pub(super) fn new(
        chain: &[CertificateDer<'static>],
        accepted_by: Handshakes,
        current: &CurrentTls,
    ) -> Self {
        Self {
            chain: chain.to_vec(),
            current: current.clone(),
            verdict: Mutex::new((accepted_by.clients, true)),
        }
    }

    pub(super) fn is_trusted(&self) -> bool {
        let clients = self.current.read().clients.clone();
        let mut verdict = self.verdict.lock();
        if !Arc::ptr_eq(&verdict.0, &clients) {
            let verify = |(leaf, rest)| {
                clients
                    .verify_client_cert(leaf, rest, UnixTime::now())
                    .is_ok()
            };
            let passes = self.chain.split_first().is_some_and(verify);
            *verdict = (clients, passes);
        }
        verdict.1
    }
}

/// TLS for HTTP/1.1 with a given certificate, and none asked of clients.
#[cfg(feature = "cli")]
pub(super) fn acceptor(chain: &Path, key: &Path) -> Result<TlsAcceptor, Error> {
    let provider = Arc::new(aws_lc_rs::default_provider());
    let (served, _) = read_pair(chain, key, &provider)?;
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(Error::system)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(served)));
    Ok(TlsAcceptor::from(Arc::new(config)))
}

fn covers(leaf: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    ParsedCertificate::try_from(leaf)
        .and_then(|leaf| rustls::client::verify_server_name(&leaf, name))
        .is_ok()
}

fn first_host_name(leaf: &CertificateDer<'_>) -> Option<String> {
    let (_, leaf) = x509_parser::parse_x509_certificate(leaf).ok()?;
    let names = &leaf.subject_alternative_name().ok()??.value.general_names;
    names.iter().find_map(|name| match name {
        GeneralName::DNSName(name) => Some(name.replace('*', "crdlite")),
        _ => None,
    })
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let text = std::fs::read(path).map_err(|cause| Error::file(path, cause))?;
    match CertificateDer::pem_slice_iter(&text).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(Error::file(path, "holds no valid PEM certificate")),
    }
}

fn read_pair(
    chain_path: &Path,
    key_path: &Path,
    provider: &CryptoProvider,
) -> Result<(Arc<CertifiedKey>, String), Error> {
    let chain = read_certificates(chain_path)?;
    // Encoded anew, because the file may also hold the key, which no kubeconfig may carry.
    let pem = chain.iter().map(to_pem).collect();
    let key = std::fs::read(key_path).map_err(|cause| Error::file(key_path, cause))?;
    let key = PrivateKeyDer::from_pem_slice(&key)
        .map_err(|_| Error::file(key_path, "holds no unencrypted PEM private key"))?;
    let pair = CertifiedKey::from_der(chain, key, provider).map_err(|cause| match cause {
        rustls::Error::InconsistentKeys(_) => Error::file(
            key_path,
            format!("is not the key of {}", chain_path.display()),
        ),
        rustls::Error::InvalidCertificate(_) => Error::file(chain_path, cause),
        _ => Error::file(key_path, cause),
    })?;
    Ok((Arc::new(pair), pem))
}

fn to_pem(certificate: &CertificateDer<'_>) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let lines = certificate
        .chunks(48)
        .map(|line| BASE64_STANDARD.encode(line) + "\n");
    let lines: String = lines.collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

fn client_verifier(
    path: &Path,
    provider: &Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    let mut roots = RootCertStore::empty();
    for certificate in read_certificates(path)? {
        roots
            .add(certificate)
            .map_err(|cause| Error::file(path, cause))?;
    }
    WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone())
        .allow_unauthenticated()
        .build()
        .map_err(|cause| Error::file(path, cause))
}
