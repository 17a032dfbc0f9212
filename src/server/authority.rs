//! The generated authority, and the certificates that it issues to this server.

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};

use super::Error;

const LIFETIME: SignedDuration = SignedDuration::from_hours(24 * 365 * 30);

/// The authority that signs the served certificate, as PEM.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(super) struct Authority {
    pub certificate: String,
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

    pub(super) fn issue(
        &self,
        hosts: Vec<String>,
        provider: &CryptoProvider,
    ) -> Result<CertifiedKey, Error> {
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
