//! Which certificates a `caBundle` vouches for: those that it signed, and those that it holds.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

pub(super) fn tls_config(ca_bundle: &[u8]) -> Result<ClientConfig, String> {
    let held: Vec<_> = CertificateDer::pem_slice_iter(ca_bundle)
        .flatten()
        .collect();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca_bundle {
        [] => rustls_native_certs::load_native_certs().certs,
        _ => held.clone(),
    });
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .map_err(|_| match ca_bundle {
            [] => "the hook has no caBundle, and this system has no root certificates",
            _ => "unable to load root certificates: the caBundle holds none",
        })?;
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Bundle { held, chains }))
        .with_no_client_auth())
}

#[derive(Debug)]
struct Bundle {
    held: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Bundle {
    /// As in Go, a certificate of the bundle needs no issuer. Its name and its dates still count.
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.held.iter().any(|held| held == end_entity) {
            let chains = &self.chains;
            return chains.verify_server_cert(end_entity, intermediates, name, ocsp, now);
        }
        verify_server_name(&ParsedCertificate::try_from(end_entity)?, name)?;
        let (_, parsed) = x509_parser::parse_x509_certificate(end_entity)
            .map_err(|_| CertificateError::BadEncoding)?;
        let dates = parsed.validity();
        match i64::try_from(now.as_secs()).unwrap_or(i64::MAX) {
            now if now < dates.not_before.timestamp() => Err(CertificateError::NotValidYet.into()),
            now if now > dates.not_after.timestamp() => Err(CertificateError::Expired.into()),
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains
            .verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains
            .verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
