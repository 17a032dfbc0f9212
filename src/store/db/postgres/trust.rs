//! Checking a database server's certificate against the given authorities, and no others.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::tunnel::Route;

/// The value of `sslrootcert`.
pub(super) enum Roots {
    File(PathBuf),
    System,
}

pub(super) fn client_config(route: &Route<'_>) -> Result<ClientConfig, String> {
    let trusted = match route.roots {
        Roots::File(file) => {
            read_certificates(file).map_err(|error| format!("sslrootcert: {error}"))?
        }
        Roots::System => rustls_native_certs::load_native_certs().certs,
    };
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = Verifier::new(
        trusted,
        route.checks_name,
        provider.signature_verification_algorithms,
    );
    if verifier.roots.is_empty() {
        return Err("sslrootcert holds no certificate".to_owned());
    }
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    match (route.certificate, route.key) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(certificate), Some(key)) => {
            let chain =
                read_certificates(certificate).map_err(|error| format!("sslcert: {error}"))?;
            let key =
                PrivateKeyDer::from_pem_file(key).map_err(|error| format!("sslkey: {error}"))?;
            builder
                .with_client_auth_cert(chain, key)
                .map_err(|error| format!("sslcert and sslkey: {error}"))
        }
        _ => Err("sslcert and sslkey must be given together".to_owned()),
    }
}

fn read_certificates(
    file: impl AsRef<std::path::Path>,
) -> Result<Vec<CertificateDer<'static>>, rustls::pki_types::pem::Error> {
    CertificateDer::pem_file_iter(file)?.collect()
}

#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(
        trusted: Vec<CertificateDer<'static>>,
        checks_name: bool,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        Self {
            trusted,
            roots,
            checks_name,
            algorithms,
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        // `openssl req -x509` marks a self-signed certificate as an authority. libpq accepts that of a
        // server, and the library's check of a chain does not.
        if self
            .trusted
            .iter()
            .any(|trusted| **trusted == **certificate)
        {
            check_dates(certificate, now)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_dates(certificate: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let parsed = x509_parser::parse_x509_certificate(certificate);
    let (_, parsed) = parsed.map_err(|_| CertificateError::BadEncoding)?;
    let now = now.as_secs() as i64;
    if now < parsed.validity().not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > parsed.validity().not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

    use super::*;

    fn authority(last_year: i32) -> CertifiedIssuer<'static, KeyPair> {
        let mut params = CertificateParams::new(["db".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn only_the_given_root_is_trusted() {
        let [ours, stranger, expired] = [4000, 4000, 2000].map(authority);
        let params = CertificateParams::new(["db".to_owned()]).unwrap();
        let issued = params
            .signed_by(&KeyPair::generate().unwrap(), &ours)
            .unwrap();
        let algorithms =
            rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
        // The host's name is given where the mode is `verify-full`.
        let cases = [
            ("issued by the root", &ours, issued.der(), Some("db"), true),
            (
                "for another name",
                &ours,
                issued.der(),
                Some("other"),
                false,
            ),
            ("the name is not checked", &ours, issued.der(), None, true),
            (
                "issued by another root",
                &stranger,
                issued.der(),
                None,
                false,
            ),
            ("the root itself", &ours, ours.der(), Some("db"), true),
            (
                "the root, for another name",
                &ours,
                ours.der(),
                Some("other"),
                false,
            ),
            ("the root, expired", &expired, expired.der(), None, false),
        ];
        for (case, root, presented, name, is_accepted) in cases {
            let verifier = Verifier::new(vec![root.der().clone()], name.is_some(), algorithms);
            let name = ServerName::try_from(name.unwrap_or("other")).unwrap();
            let verdict = verifier.verify_server_cert(presented, &[], &name, &[], UnixTime::now());
            assert_eq!(verdict.is_ok(), is_accepted, "{case}: {verdict:?}");
        }
    }
}
