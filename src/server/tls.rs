//! Certificates: the generated authority, the one that is served, and those of clients.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;
use x509_parser::extensions::GeneralName;

use super::credentials::Credentials;
use super::kubeconfig::{Trust, reachable};
use super::{Error, ServerBuilder};

const LIFETIME: SignedDuration = SignedDuration::from_hours(24 * 365 * 30);

/// The authority that signs the served certificate, as PEM.
#[derive(Deserialize, Serialize)]
pub(super) struct Authority {
    certificate: String,
    key: String,
}

impl Authority {
    pub(super) fn generate() -> Result<Self, Error> {
        let key = KeyPair::generate().map_err(Error::system)?;
        let certificate = Self::params().self_signed(&key).map_err(Error::system)?;
        Ok(Self {
            certificate: certificate.pem(),
            key: key.serialize_pem(),
        })
    }

    /// The name must never change: it ties new certificates to the authorities in old databases.
    fn params() -> CertificateParams {
        let mut params = named("crdlite authority", CertificateParams::default());
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params
    }

    fn issue(&self, hosts: Vec<String>, provider: &CryptoProvider) -> Result<CertifiedKey, Error> {
        let sign = || {
            let mut params = named("crdlite", CertificateParams::new(hosts)?);
            params.is_ca = IsCa::ExplicitNoCa;
            params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            params.use_authority_key_identifier_extension = true;
            let issuer = Issuer::new(Self::params(), KeyPair::from_pem(&self.key)?);
            let key = KeyPair::generate()?;
            Ok::<_, rcgen::Error>((params.signed_by(&key, &issuer)?, key))
        };
        let (certificate, key) = sign().map_err(Error::system)?;
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        CertifiedKey::from_der(vec![certificate.into()], key, provider).map_err(Error::system)
    }
}

fn named(name: &str, mut params: CertificateParams) -> CertificateParams {
    let day = |offset| {
        let time = Timestamp::now().saturating_add(offset).unwrap_or_default();
        let date = jiff::tz::Offset::UTC.to_datetime(time);
        let (month, day) = (date.month().unsigned_abs(), date.day().unsigned_abs());
        rcgen::date_time_ymd(date.year().into(), month, day)
    };
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    // A day early, for clients whose clock is behind.
    params.not_before = day(SignedDuration::from_hours(-24));
    params.not_after = day(LIFETIME);
    params
}

/// The TLS settings, with their files read and checked.
pub(super) struct TlsSettings {
    provider: Arc<CryptoProvider>,
    /// The user's own certificate and its PEM.
    given: Option<(CertifiedKey, String)>,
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

    /// The server's side of TLS, and what a client must trust.
    pub(super) fn serve(
        self,
        credentials: &Credentials,
        address: SocketAddr,
    ) -> Result<(TlsAcceptor, Trust), Error> {
        let ip = reachable(address).ip();
        let (served, authority) = match self.given {
            Some(given) => given,
            None => {
                let mut hosts = self.hosts;
                hosts.extend(["localhost", "127.0.0.1", "::1", &ip.to_string()].map(String::from));
                hosts.sort();
                hosts.dedup();
                let authority = &credentials.authority;
                (
                    authority.issue(hosts, &self.provider)?,
                    authority.certificate.clone(),
                )
            }
        };
        let leaf = served.cert.first().filter(|leaf| !covers(leaf, &ip.into()));
        let trust = Trust {
            authority,
            server_name: leaf.and_then(first_host_name),
        };
        let mut config = ServerConfig::builder_with_provider(self.provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::system)?
            .with_client_cert_verifier(self.clients)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(served)));
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok((TlsAcceptor::from(Arc::new(config)), trust))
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
) -> Result<(CertifiedKey, String), Error> {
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
    Ok((pair, pem))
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
