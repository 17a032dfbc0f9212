//! An issuer's public keys: found through its discovery document, kept, and fetched again when it rotates them.
//!
//! `jsonwebtoken` reads tokens and keys, but is built without a cryptographic backend. Its backend is chosen for
//! the whole process, and a program that embeds crdlite may have chosen another.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::signature::{
    self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, Header};
use parking_lot::RwLock;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::configuration::IssuerSettings;
use crate::meta::Lookup;
use crate::webhook;

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// Anyone can send a token that names an unknown key, so fetches are at least this far apart.
const FETCH_INTERVAL: Duration = Duration::from_secs(1);
/// Keys are fetched again after this long, so that one which the issuer has withdrawn stops working.
const LIFETIME: Duration = Duration::from_secs(300);

pub(super) struct Keys {
    pub issuer: IssuerSettings,
    client: webhook::Client,
    /// From the last fetch that succeeded. They stay in force while the issuer is away.
    known: RwLock<Arc<[Jwk]>>,
    last_fetch: Arc<tokio::sync::Mutex<Option<Fetch>>>,
}

struct Fetch {
    began: Instant,
    outcome: Result<(), String>,
}

impl Keys {
    pub(super) fn new(issuer: IssuerSettings) -> Arc<Self> {
        Arc::new(Self {
            issuer,
            client: webhook::Client::new(Default::default()),
            known: RwLock::default(),
            last_fetch: Arc::default(),
        })
    }

    /// Whether one of the issuer's keys signed the token. An error says why its keys cannot be had.
    pub(super) async fn have_signed(
        self: &Arc<Self>,
        token: &str,
        header: &Header,
    ) -> Result<bool, String> {
        let known = self.known.read().clone();
        if known.iter().any(|key| is_signer(key, token, header)) {
            self.refresh_if_old();
            return Ok(true);
        }
        self.refresh().await?;
        let known = self.known.read().clone();
        Ok(known.iter().any(|key| is_signer(key, token, header)))
    }

    fn refresh_if_old(self: &Arc<Self>) {
        let Ok(mut last) = self.last_fetch.clone().try_lock_owned() else {
            return;
        };
        if last
            .as_ref()
            .is_some_and(|fetch| fetch.began.elapsed() > LIFETIME)
        {
            let keys = self.clone();
            tokio::spawn(async move { keys.fetch(&mut last).await });
        }
    }

    /// One fetch serves all who asked before it began.
    async fn refresh(self: &Arc<Self>) -> Result<(), String> {
        let asked = Instant::now();
        let mut last = self.last_fetch.clone().lock_owned().await;
        if let Some(fetch) = &*last {
            // While the issuer is away, its failure is given at once.
            let has_just_failed = fetch.outcome.is_err() && fetch.began + FETCH_INTERVAL > asked;
            if fetch.began >= asked || has_just_failed {
                return fetch.outcome.clone();
            }
            tokio::time::sleep_until(fetch.began + FETCH_INTERVAL).await;
        }
        // On a task of its own, so that callers who hang up cannot have it begun again and again.
        let keys = self.clone();
        let fetching = tokio::spawn(async move { keys.fetch(&mut last).await });
        fetching.await.map_err(|cause| cause.to_string())?
    }

    async fn fetch(&self, last: &mut Option<Fetch>) -> Result<(), String> {
        let began = Instant::now();
        let found = tokio::time::timeout(FETCH_TIMEOUT, self.download()).await;
        let found = found.unwrap_or_else(|_| Err(format!("no answer within {FETCH_TIMEOUT:?}")));
        let outcome = found.map(|keys| *self.known.write() = keys);
        let issuer = &self.issuer.url;
        match (&outcome, last.as_ref().map(|fetch| &fetch.outcome)) {
            (Err(cause), None | Some(Ok(()))) => {
                tracing::error!(issuer, cause, "an issuer's keys cannot be fetched")
            }
            (Ok(()), Some(Err(_))) => tracing::info!(issuer, "an issuer is back"),
            _ => {}
        }
        *last = Some(Fetch {
            began,
            outcome: outcome.clone(),
        });
        outcome
    }

    async fn download(&self) -> Result<Arc<[Jwk]>, String> {
        let IssuerSettings {
            url, discovery_url, ..
        } = &self.issuer;
        let usual = format!(
            "{}/.well-known/openid-configuration",
            url.trim_end_matches('/')
        );
        let discovery = self
            .get(if discovery_url.is_empty() {
                &usual
            } else {
                discovery_url
            })
            .await?;
        if discovery.text("issuer") != url {
            return Err(format!(
                "its discovery document names the issuer {:?}",
                discovery.text("issuer")
            ));
        }
        let set = self.get(discovery.text("jwks_uri")).await?;
        // A key of a type that is not known here must not spoil the others.
        let keys = set
            .list("keys")
            .iter()
            .filter_map(|key| Jwk::deserialize(key).ok());
        if !set["keys"].is_array() {
            return Err("its jwks_uri has no list of keys".to_owned());
        }
        Ok(keys.collect())
    }

    async fn get(&self, url: &str) -> Result<Value, String> {
        let body = self
            .client
            .get(url, self.issuer.certificate_authority.as_bytes())
            .await?;
        serde_json::from_slice(&body).map_err(|cause| format!("{url} is not JSON: {cause}"))
    }
}

/// Only the asymmetric algorithms that Kubernetes takes, and each only with a key of its own type.
fn is_signer(key: &Jwk, token: &str, header: &Header) -> bool {
    let is_named = header.kid.is_none() || header.kid == key.common.key_id;
    let may_sign = matches!(
        key.common.public_key_use,
        None | Some(PublicKeyUse::Signature)
    );
    let decode = |text: &str| {
        BASE64_URL_SAFE_NO_PAD
            .decode(text.trim_end_matches('='))
            .ok()
    };
    let verify = || {
        let (signed, signature) = token.rsplit_once('.')?;
        let signature = decode(signature)?;
        match &key.algorithm {
            AlgorithmParameters::RSA(rsa) => {
                let algorithm = match header.alg {
                    Algorithm::RS256 => &signature::RSA_PKCS1_2048_8192_SHA256,
                    Algorithm::RS384 => &signature::RSA_PKCS1_2048_8192_SHA384,
                    Algorithm::RS512 => &signature::RSA_PKCS1_2048_8192_SHA512,
                    Algorithm::PS256 => &signature::RSA_PSS_2048_8192_SHA256,
                    Algorithm::PS384 => &signature::RSA_PSS_2048_8192_SHA384,
                    Algorithm::PS512 => &signature::RSA_PSS_2048_8192_SHA512,
                    _ => return None,
                };
                // Some issuers write the modulus with a leading zero.
                let modulus = decode(&rsa.n)?;
                let public = RsaPublicKeyComponents {
                    n: modulus.strip_prefix(&[0]).unwrap_or(&modulus),
                    e: &decode(&rsa.e)?[..],
                };
                public.verify(algorithm, signed.as_bytes(), &signature).ok()
            }
            AlgorithmParameters::EllipticCurve(curve) => {
                let algorithm: &dyn VerificationAlgorithm = match header.alg {
                    Algorithm::ES256 => &signature::ECDSA_P256_SHA256_FIXED,
                    Algorithm::ES384 => &signature::ECDSA_P384_SHA384_FIXED,
                    _ => return None,
                };
                let point = [vec![4], decode(&curve.x)?, decode(&curve.y)?].concat();
                UnparsedPublicKey::new(algorithm, point)
                    .verify(signed.as_bytes(), &signature)
                    .ok()
            }
            _ => None,
        }
    };
    is_named && may_sign && verify().is_some()
}
