//! Which certificates a bundle of authorities vouches for: those that it signed, and those that it holds.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore,
    SignatureScheme,
};

/// The settings for calling a hook with this `caBundle`.
pub(crate) fn tls_config(ca_bundle: &[u8]) -> Result<ClientConfig, String> {
    let held = CertificateDer::pem_slice_iter(ca_bundle).flatten();
    let bundle = Bundle::new((!ca_bundle.is_empty()).then(|| held.collect()));
    if bundle.roots.is_empty() {
        return Err(match ca_bundle {
            [] => "the hook has no caBundle, and this system has no root certificates".into(),
            _ => "unable to load root certificates: the caBundle holds none".into(),
        });
    }
    let config = bundle.into_config().map_err(|error| error.to_string())?;
    Ok(config.with_no_client_auth())
}

#[derive(Debug)]
pub(crate) struct Bundle {
    held: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Bundle {
    /// Without certificates, the system's authorities count.
    pub(crate) fn new(certificates: Option<Vec<CertificateDer<'static>>>) -> Self {
        let held = certificates.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(held.iter().cloned());
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        Self {
            held,
            roots,
            algorithms: provider.signature_verification_algorithms,
        }
    }

    pub(crate) fn into_config(self) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, Error> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        Ok(ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(self)))
    }
}

impl ServerCertVerifier for Bundle {
    /// As in Go, a certificate of the bundle needs no issuer. Its name and its dates still count.
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = ParsedCertificate::try_from(end_entity)?;
        if !self.held.iter().any(|held| held == end_entity) {
            let (roots, algorithms) = (&self.roots, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &leaf,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        verify_server_name(&leaf, name)?;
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
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
