//! Single sign-on: the tokens of the OpenID Connect issuers that `--authentication-config` names.
//!
//! Invariant: before its signature is verified, a token's claims only choose the issuer whose keys are tried.

mod configuration;
mod keys;
mod mapping;

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use self::keys::Keys;
use self::mapping::Mapping;
use super::User;
use crate::meta::Lookup;

/// As in Kubernetes, for an issuer whose clock is ahead. Expiry has no such leeway.
const NOT_BEFORE_LEEWAY_SECONDS: f64 = 60.0;

#[derive(Default)]
pub(crate) struct Issuers(HashMap<String, (Arc<Keys>, Mapping)>);

/// Why a token of one of the issuers is not taken.
pub(crate) enum Refusal {
    Invalid(String),
    /// The token may be good. The caller is told so, and the cause is in the log.
    IssuerAway {
        issuer: String,
    },
}

impl Issuers {
    /// An issuer that is the same as in `previous` keeps its keys, so a reload does not depend on reaching it.
    pub(crate) fn parse(text: &str, previous: &Self) -> Result<Self, String> {
        let mut issuers = HashMap::new();
        for (index, jwt) in configuration::parse(text)?.into_iter().enumerate() {
            let mapping = Mapping::compile(&jwt).map_err(|why| format!("jwt[{index}].{why}"))?;
            let url = jwt.issuer.url.clone();
            let keys = match previous.0.get(&url) {
                Some((keys, _)) if keys.issuer == jwt.issuer => keys.clone(),
                _ => Keys::new(jwt.issuer),
            };
            issuers.insert(url, (keys, mapping));
        }
        Ok(Self(issuers))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// None if the token names none of these issuers.
    pub(crate) async fn verify(&self, token: &str) -> Option<Result<User, Refusal>> {
        let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
        let (keys, mapping) = self.0.get(claims["iss"].as_str()?)?;
        let verdict = async {
            let header = jsonwebtoken::decode_header(token).map_err(|cause| {
                Refusal::Invalid(format!("its header is not understood: {cause}"))
            })?;
            // First, so that a token that is no good anyway costs the issuer no request.
            check_use(&claims, &keys.issuer.audiences)
                .map_err(|why| Refusal::Invalid(why.to_owned()))?;
            match keys.have_signed(token, &header).await {
                Ok(true) => mapping.user(&claims).map_err(Refusal::Invalid),
                Ok(false) => Err(Refusal::Invalid(
                    "no key of its issuer has signed it".to_owned(),
                )),
                Err(_) => Err(Refusal::IssuerAway {
                    issuer: keys.issuer.url.clone(),
                }),
            }
        };
        Some(verdict.await)
    }
}

/// Whether the token is meant for this server, now.
fn check_use(claims: &Value, audiences: &[String]) -> Result<(), &'static str> {
    let mut named = claims.texts("aud").chain(claims["aud"].as_str());
    if !named.any(|audience| audiences.iter().any(|ours| ours == audience)) {
        return Err("it is for another audience");
    }
    let now = Timestamp::now().as_duration().as_secs_f64();
    if claims["exp"].as_f64().is_none_or(|expiry| expiry < now) {
        return Err("it has expired");
    }
    let is_early = |start: &Value| {
        start
            .as_f64()
            .is_none_or(|start| start > now + NOT_BEFORE_LEEWAY_SECONDS)
    };
    if claims
        .get("nbf")
        .filter(|start| !start.is_null())
        .is_some_and(is_early)
    {
        return Err("it is not valid yet");
    }
    Ok(())
}
