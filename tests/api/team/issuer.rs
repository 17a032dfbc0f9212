//! An OpenID Connect issuer on loopback.

use std::sync::Arc;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::Hook;

#[derive(Default)]
pub struct State {
    url: String,
    /// The last one signs.
    pub keys: Vec<(String, EcdsaKeyPair)>,
    pub is_away: bool,
}

pub struct Issuer {
    pub hook: Hook,
    pub state: Arc<Mutex<State>>,
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

impl Issuer {
    pub async fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let hook = Hook::start(move |request| {
            let State { url, keys, is_away } = &*shared.lock();
            let public = |(id, key): &(String, EcdsaKeyPair)| {
                let (x, y) = key.public_key().as_ref()[1..].split_at(32);
                json!({"kty": "EC", "crv": "P-256", "kid": id, "x": encode(x), "y": encode(y)})
            };
            let body = match request["path"].as_str().unwrap() {
                "/keys" => json!({"keys": Vec::from_iter(keys.iter().map(public))}),
                _ => json!({"issuer": url, "jwks_uri": format!("{url}/keys")}),
            };
            let code = if *is_away {
                StatusCode::BAD_GATEWAY
            } else {
                StatusCode::OK
            };
            (code, body.to_string())
        })
        .await;
        state.lock().url = format!("https://{}", hook.address);
        let issuer = Self { hook, state };
        issuer.add_key();
        issuer
    }

    pub fn add_key(&self) {
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        self.state
            .lock()
            .keys
            .push((fastrand::u64(..).to_string(), key));
    }

    /// An entry of `jwt` that takes the user from `sub` and the groups from `groups`.
    pub fn entry(&self) -> Value {
        let authority =
            String::from_utf8(BASE64_STANDARD.decode(&self.hook.ca_bundle).unwrap()).unwrap();
        json!({
            "issuer": {"url": self.state.lock().url, "audiences": ["crdlite"], "certificateAuthority": authority},
            "claimMappings": {"username": {"claim": "sub", "prefix": "sso:"}, "groups": {"claim": "groups", "prefix": ""}},
        })
    }

    /// A good token for `ann`, with a merge patch applied to its claims.
    pub fn token(&self, changes: Value) -> String {
        let state = self.state.lock();
        let expiry = jiff::Timestamp::now().as_second() + 3600;
        let mut claims = json!({"iss": state.url, "aud": "crdlite", "sub": "ann", "exp": expiry});
        json_patch::merge(&mut claims, &changes);
        let (id, key) = state.keys.last().unwrap();
        let signed = [json!({"alg": "ES256", "kid": id}), claims]
            .map(|part| encode(part.to_string()))
            .join(".");
        let signature = key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap();
        format!("{signed}.{}", encode(signature))
    }
}

pub fn configuration(entries: &[Value]) -> Value {
    json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": entries})
}
