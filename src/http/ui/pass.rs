//! The signed passes that let a browser read the page: a short-lived ticket in a link, and then a cookie.
//!
//! They are signed with the administrator's token, so every replica honours them and a rotation ends them all.

use aws_lc_rs::hmac::{self, HMAC_SHA256, Key};
use axum::http::Method;
use axum::http::header::COOKIE;
use axum::http::request::Parts;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::HOME;
use crate::http::query::Query;
use crate::registry::User;

/// Beside its own files, a cookie opens only the routes that the page reads.
const READ_BY_THE_PAGE: [&str; 4] = [
    "/crdlite/v1/types",
    "/crdlite/v1/objects",
    "/crdlite/v1/why",
    "/crdlite/v1/relatives",
];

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

#[derive(Deserialize, Serialize)]
struct Claims {
    purpose: Purpose,
    name: String,
    groups: Vec<String>,
    until: i64,
}

pub(in crate::http) struct Passes(Key);

impl Passes {
    pub(in crate::http) fn new(secret: &[u8]) -> Self {
        Self(Key::new(HMAC_SHA256, secret))
    }

    pub(super) fn issue(&self, purpose: Purpose, user: &User, now: Timestamp) -> String {
        let (name, groups) = (user.name.clone(), user.groups.clone());
        let claims = Claims {
            purpose,
            name,
            groups,
            until: now.as_second() + purpose.seconds(),
        };
        let claims = URL_SAFE_NO_PAD.encode(json!(claims).to_string());
        format!(
            "{claims}.{}",
            URL_SAFE_NO_PAD.encode(hmac::sign(&self.0, claims.as_bytes()))
        )
    }

    /// Cookies do not tell ports apart, so the servers on one host each need a name of their own.
    pub(super) fn cookie_name(&self) -> String {
        format!(
            "crdlite-{}",
            URL_SAFE_NO_PAD.encode(&hmac::sign(&self.0, b"cookie name").as_ref()[..6])
        )
    }

    /// The user whose pass a request shows, if a pass is good for that request.
    pub(in crate::http) fn visitor(&self, head: &Parts) -> Option<User> {
        let (path, now) = (head.uri.path(), Timestamp::now());
        if head.method != Method::GET
            || !(path.starts_with(HOME) || READ_BY_THE_PAGE.contains(&path))
        {
            return None;
        }
        if let (HOME, Some(ticket)) = (path, Query::parse(head.uri.query()).get("ticket")) {
            return self.holder(Purpose::Ticket, ticket, now);
        }
        let (headers, name) = (head.headers.get_all(COOKIE), self.cookie_name());
        let mut cookies = headers
            .iter()
            .filter_map(|header| header.to_str().ok())
            .flat_map(|list| list.split(';'));
        let session =
            cookies.find_map(|cookie| cookie.trim().strip_prefix(&name)?.strip_prefix('='))?;
        self.holder(Purpose::Session, session, now)
    }

    fn holder(&self, purpose: Purpose, pass: &str, now: Timestamp) -> Option<User> {
        let (claims, signature) = pass.split_once('.')?;
        hmac::verify(
            &self.0,
            claims.as_bytes(),
            &URL_SAFE_NO_PAD.decode(signature).ok()?,
        )
        .ok()?;
        let claims: Claims = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
        let user = User {
            name: claims.name,
            groups: claims.groups,
            ..User::default()
        };
        (claims.purpose == purpose && now.as_second() < claims.until).then_some(user)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_holds_for_its_server_purpose_and_time() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let user = User {
            name: "ann".to_owned(),
            groups: vec!["ops".to_owned()],
            ..User::default()
        };
        let ticket = Passes::new(b"one").issue(Purpose::Ticket, &user, at(0));
        let cases = [
            (b"one", Purpose::Ticket, 299, Some(user.clone())),
            (b"one", Purpose::Ticket, 300, None),
            (b"one", Purpose::Session, 0, None),
            (b"two", Purpose::Ticket, 0, None),
        ];
        for (secret, purpose, second, want) in cases {
            assert_eq!(
                Passes::new(secret).holder(purpose, &ticket, at(second)),
                want,
                "{purpose:?} at {second}"
            );
        }
    }
}
