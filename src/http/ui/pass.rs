//! What lets a browser read the page: a short-lived ticket in a link, and then a cookie.
//!
//! Such a pass holds the `Login` of whoever asked for the link, and so is encrypted. The key comes from the
//! administrator's token, so every replica honours a pass and a rotation ends them all.

use aws_lc_rs::aead::{AES_256_GCM, Aad, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac::{self, HMAC_SHA256, Key};
use axum::http::header::COOKIE;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::HOME;
use crate::http::gate::Login;
use crate::http::query::Query;
use crate::http::questions::QUESTIONS;
use crate::meta::ApiError;

/// Beside its own files and the tools' questions, a cookie opens only these routes under `/crdlite/v1/`.
const READ_BY_THE_PAGE: [&str; 3] = ["about", "history", "trash"];

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq)]
pub(super) enum Purpose {
    Ticket,
    Session,
}

impl Purpose {
    pub(super) fn seconds(self) -> i64 {
        match self {
            Self::Ticket => 5 * 60,
            Self::Session => 8 * 3600,
        }
    }
}

/// How whoever asked for the link runs a command against this server. The page puts it into the remedies.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Commands {
    /// In place of `crdlite`.
    program: Vec<String>,
    flags: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Claims {
    purpose: Purpose,
    login: Login,
    #[serde(default)]
    pub commands: Commands,
    until: i64,
}

pub(in crate::http) struct Passes(Key);

impl Passes {
    pub(in crate::http) fn new(secret: &[u8]) -> Self {
        Self(Key::new(HMAC_SHA256, secret))
    }

    pub(super) fn issue(
        &self,
        purpose: Purpose,
        login: Login,
        commands: Commands,
        now: Timestamp,
    ) -> Result<String, ApiError> {
        let claims = Claims {
            purpose,
            login,
            commands,
            until: now.as_second() + purpose.seconds(),
        };
        let mut sealed = json!(claims).to_string().into_bytes();
        let nonce = self
            .cipher()
            .and_then(|key| key.seal_in_place_append_tag(Aad::empty(), &mut sealed).ok())
            .ok_or_else(|| ApiError::Internal("the pass could not be encrypted".to_owned()))?;
        Ok(URL_SAFE_NO_PAD.encode([&nonce.as_ref()[..], &sealed].concat()))
    }

    fn cipher(&self) -> Option<RandomizedNonceKey> {
        RandomizedNonceKey::new(&AES_256_GCM, hmac::sign(&self.0, b"pass key").as_ref()).ok()
    }

    /// Cookies do not tell ports apart, so the servers on one host each need a name of their own.
    pub(super) fn cookie_name(&self) -> String {
        format!(
            "crdlite-{}",
            URL_SAFE_NO_PAD.encode(&hmac::sign(&self.0, b"cookie name").as_ref()[..6])
        )
    }

    /// The login in the pass that a request shows, if a pass is good for that request.
    pub(in crate::http) fn login_in(&self, head: &Parts) -> Option<Login> {
        let path = head.uri.path();
        let route = path.strip_prefix("/crdlite/v1/").unwrap_or_default();
        let route = route.split_once('/').map_or(route, |(first, _)| first);
        let is_open = path.starts_with(HOME)
            || QUESTIONS.contains(&route)
            || READ_BY_THE_PAGE.contains(&route);
        if head.method != Method::GET || !is_open {
            return None;
        }
        let claims = match (path, Query::parse(head.uri.query()).get("ticket")) {
            (HOME, Some(ticket)) => self.open(Purpose::Ticket, ticket, Timestamp::now()),
            _ => self.session_in(&head.headers),
        };
        Some(claims?.login)
    }

    pub(super) fn session_in(&self, headers: &HeaderMap) -> Option<Claims> {
        let headers = headers.get_all(COOKIE);
        let name = self.cookie_name();
        let mut cookies = headers
            .iter()
            .filter_map(|header| header.to_str().ok())
            .flat_map(|list| list.split(';'));
        let session =
            cookies.find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='))?;
        self.open(Purpose::Session, session, Timestamp::now())
    }

    pub(super) fn open(&self, purpose: Purpose, pass: &str, now: Timestamp) -> Option<Claims> {
        let mut bytes = URL_SAFE_NO_PAD.decode(pass).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let claims = self.cipher()?.open_in_place(nonce, Aad::empty(), sealed);
        let claims: Claims = serde_json::from_slice(claims.ok()?).ok()?;
        (claims.purpose == purpose && now.as_second() < claims.until).then_some(claims)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::authenticate::{Authenticator, Credential, TokenDigest};

    fn ticket(credential: Credential) -> String {
        let login = Login {
            credential,
            impersonating: None,
        };
        let ticket = Passes::new(b"one").issue(
            Purpose::Ticket,
            login,
            Commands::default(),
            Timestamp::UNIX_EPOCH,
        );
        ticket.unwrap()
    }

    #[test]
    fn a_pass_holds_for_its_server_purpose_and_time() {
        let ticket = ticket(Credential::Bearer("secret".to_owned()));
        let bytes = URL_SAFE_NO_PAD.decode(&ticket).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("secret"));
        let cases = [
            (b"one", Purpose::Ticket, 299, true),
            (b"one", Purpose::Ticket, 300, false),
            (b"one", Purpose::Session, 0, false),
            (b"two", Purpose::Ticket, 0, false),
        ];
        for (secret, purpose, second, want) in cases {
            let now = Timestamp::from_second(second).unwrap();
            let login = Passes::new(secret).open(purpose, &ticket, now);
            assert_eq!(login.is_some(), want, "{purpose:?} at {second}");
        }
    }

    #[test]
    fn a_pass_ends_with_its_certificate() {
        let authenticator = Authenticator::new(TokenDigest::new("secret"), Default::default());
        for (until, want) in [(Timestamp::MAX, true), (Timestamp::UNIX_EPOCH, false)] {
            let user = Default::default();
            let ticket = ticket(Credential::Certificate { user, until });
            let login = Passes::new(b"one").open(Purpose::Ticket, &ticket, Timestamp::UNIX_EPOCH);
            let user = authenticator.user_of(&login.unwrap().login.credential);
            assert_eq!(user.is_some(), want, "{until}");
        }
    }
}
