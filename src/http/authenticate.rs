//! Who is calling: a client certificate, a bearer token, or anyone on plain loopback HTTP.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use jiff::Timestamp;
use parking_lot::RwLock;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

use crate::access::oidc::{self, Issuers};
use crate::access::{ADMINISTRATORS, AUTHENTICATED, User};
use crate::meta::{ApiError, Metrics, Reason, ResultLabels, Status};

/// Tokens are compared by their hash, so the time that a comparison takes says nothing of them.
pub(super) type Hash = [u8; 32];

pub(super) fn hash(token: &str) -> Hash {
    let digest = digest(&SHA256, token.as_bytes());
    digest.as_ref().try_into().unwrap_or([0; 32])
}

/// The hash of a token that can be replaced while the server runs.
#[derive(Clone)]
pub(crate) struct TokenDigest(Arc<RwLock<Hash>>);

impl TokenDigest {
    pub(crate) fn new(token: &str) -> Self {
        Self(Arc::new(RwLock::new(hash(token))))
    }

    pub(crate) fn set(&self, token: &str) {
        *self.0.write() = hash(token);
    }
}

/// What a connection has shown of its client.
pub(crate) enum Peer {
    /// Plain HTTP, which is served on loopback only.
    Plain,
    Unknown,
    Certified {
        user: Arc<User>,
        until: Timestamp,
    },
}

impl Peer {
    /// `chain` was verified in the handshake.
    pub(crate) fn with_tls(chain: Option<&[CertificateDer<'_>]>) -> Self {
        let leaf = chain.and_then(<[_]>::first);
        leaf.and_then(Self::certified).unwrap_or(Self::Unknown)
    }

    fn certified(leaf: &CertificateDer<'_>) -> Option<Self> {
        let (_, leaf) = x509_parser::parse_x509_certificate(leaf).ok()?;
        let name = leaf.subject().iter_common_name().last()?.as_str().ok()?;
        let groups = leaf.subject().iter_organization();
        let groups = groups.filter_map(|group| group.as_str().ok());
        let until = leaf.validity().not_after.timestamp();
        (!name.is_empty()).then(|| Self::Certified {
            user: authenticated(user(name, groups)),
            until: Timestamp::from_second(until).unwrap_or(Timestamp::MAX),
        })
    }
}

/// What a request shows to say who sent it. It has yet to be checked.
#[derive(Clone, Deserialize, Serialize)]
pub(super) enum Credential {
    /// Nothing, on a route that is open to everyone.
    Anonymous,
    /// Nothing, on plain HTTP, where that stands for the administrator.
    Loopback,
    Bearer(String),
    /// A client certificate that the handshake verified.
    Certificate {
        user: Arc<User>,
        until: Timestamp,
    },
}

fn user<'a>(name: &str, groups: impl IntoIterator<Item = &'a str>) -> User {
    User {
        name: name.to_owned(),
        uid: String::new(),
        groups: groups.into_iter().map(String::from).collect(),
        extra: Default::default(),
    }
}

fn authenticated(mut user: User) -> Arc<User> {
    if !user.groups.iter().any(|group| group == AUTHENTICATED) {
        user.groups.push(AUTHENTICATED.to_owned());
    }
    Arc::new(user)
}

pub(crate) struct Authenticator {
    admin_token: TokenDigest,
    admin: Arc<User>,
    anonymous: Arc<User>,
    listed: RwLock<HashMap<Hash, Arc<User>>>,
    issuers: RwLock<Arc<Issuers>>,
    metrics: Metrics,
}

impl Authenticator {
    pub(crate) fn new(admin_token: TokenDigest, metrics: Metrics) -> Self {
        Self {
            admin_token,
            admin: authenticated(user("admin", [ADMINISTRATORS])),
            anonymous: Arc::new(user("system:anonymous", ["system:unauthenticated"])),
            listed: RwLock::default(),
            issuers: RwLock::default(),
            metrics,
        }
    }

    pub(crate) fn set_listed(&self, listed: Vec<(String, User)>) {
        let entry = |(token, user): (String, User)| (hash(&token), authenticated(user));
        *self.listed.write() = listed.into_iter().map(entry).collect();
    }

    pub(crate) fn issuers(&self) -> Arc<Issuers> {
        self.issuers.read().clone()
    }

    pub(crate) fn set_issuers(&self, issuers: Issuers) {
        *self.issuers.write() = Arc::new(issuers);
    }

    /// The user of an issuer's token. None if it is no good, or is no issuer's.
    pub(super) async fn signed_in_with(&self, token: &str) -> Result<Option<Arc<User>>, ApiError> {
        let issuers = self.issuers();
        if issuers.is_empty() {
            return Ok(None);
        }
        let started = std::time::Instant::now();
        let (result, outcome) = match issuers.verify(token).await {
            None => return Ok(None),
            Some(Ok(user)) => ("success", Ok(Some(authenticated(user)))),
            Some(Err(oidc::Refusal::Invalid(cause))) => {
                tracing::debug!(cause, "an issuer's token was refused");
                ("failure", Ok(None))
            }
            Some(Err(oidc::Refusal::IssuerAway { issuer })) => {
                let message = format!(
                    "Unauthorized: the keys of the issuer {issuer} cannot be fetched; try again later"
                );
                (
                    "issuer_away",
                    Err(Status::failure(Reason::Unauthorized, message, None).into()),
                )
            }
        };
        let timings = &self.metrics.sign_in_seconds;
        timings
            .get_or_create(&ResultLabels { result })
            .observe(started.elapsed().as_secs_f64());
        outcome
    }

    /// None if the credential is no good, or is a token that only a service account or an issuer's user could hold.
    pub(super) fn user_of(&self, credential: &Credential) -> Option<Arc<User>> {
        match credential {
            Credential::Anonymous => Some(self.anonymous.clone()),
            Credential::Loopback => Some(self.admin.clone()),
            Credential::Bearer(token) => self.holder_of(token),
            Credential::Certificate { user, until } => {
                (Timestamp::now() <= *until).then(|| user.clone())
            }
        }
    }

    #[cfg(feature = "ui")]
    pub(super) fn passes(&self) -> super::ui::Passes {
        super::ui::Passes::new(&*self.admin_token.0.read())
    }

    pub(crate) fn holder_of(&self, token: &str) -> Option<Arc<User>> {
        let hash = hash(token);
        if hash == *self.admin_token.0.read() {
            return Some(self.admin.clone());
        }
        self.listed.read().get(&hash).cloned()
    }
}

impl Credential {
    /// A certificate goes before a token.
    pub(super) fn shown(peer: &Peer, head: &Parts) -> Result<Option<Self>, ApiError> {
        match peer {
            Peer::Plain => check_host_and_origin(head)?,
            // A connection can outlive its certificate.
            Peer::Certified { user, until } if Timestamp::now() <= *until => {
                let (user, until) = (user.clone(), *until);
                return Ok(Some(Self::Certificate { user, until }));
            }
            Peer::Certified { .. } | Peer::Unknown => {}
        }
        Ok(match (bearer_token(head), peer) {
            (Some(token), _) => Some(Self::Bearer(token.to_owned())),
            (None, Peer::Plain) => Some(Self::Loopback),
            (None, _) => is_public(head.uri.path()).then_some(Self::Anonymous),
        })
    }
}

fn bearer_token(head: &Parts) -> Option<&str> {
    let header = head.headers.get(AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = header.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub(crate) fn is_public(path: &str) -> bool {
    matches!(
        path,
        "/healthz" | "/livez" | "/readyz" | "/version" | "/version/"
    )
}

/// For routes that no role can grant.
pub(crate) fn require_administrator(user: &User) -> Result<(), ApiError> {
    if user.is_administrator() {
        return Ok(());
    }
    let why = format!("User {:?} is not in {ADMINISTRATORS}", user.name);
    Err(forbidden(why))
}

/// Keeps web pages out: one can send requests to loopback, or point its own name there.
fn check_host_and_origin(head: &Parts) -> Result<(), ApiError> {
    let text = |name| Some(head.headers.get(name)?.to_str().unwrap_or_default());
    let authority = head.uri.authority().map(Authority::as_str);
    let mut hosts = [authority, text(HOST)].into_iter().flatten();
    if let Some(host) = hosts.find(|host| !is_loopback(host)) {
        return Err(forbidden(format!("the Host {host:?} is not loopback")));
    }
    let host = authority.or_else(|| text(HOST));
    match text(ORIGIN) {
        Some(origin) if host.is_none() || origin.strip_prefix("http://") != host => Err(forbidden(
            format!("the Origin {origin:?} is not this server"),
        )),
        _ => Ok(()),
    }
}

fn is_loopback(authority: &str) -> bool {
    authority.parse::<Authority>().is_ok_and(|parsed| {
        let host = parsed.host().trim_matches(['[', ']']);
        let local = host.eq_ignore_ascii_case("localhost")
            || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        local && !authority.contains('@')
    })
}

fn forbidden(why: String) -> ApiError {
    Status::failure(Reason::Forbidden, format!("forbidden: {why}"), None).into()
}

#[cfg(test)]
mod tests {
    use axum::http::Request;

    use super::*;

    /// The caller's name, or the code of the refusal.
    fn outcome(peer: &Peer, path: &str, headers: &[(&str, &str)]) -> String {
        let listed = vec![("listed".to_owned(), user("ann", []))];
        let authenticator = Authenticator::new(TokenDigest::new("secret"), Metrics::default());
        authenticator.set_listed(listed);
        let request = Request::get(path);
        let request = headers
            .iter()
            .fold(request, |r, (name, value)| r.header(*name, *value));
        let (head, ()) = request.body(()).unwrap().into_parts();
        match Credential::shown(peer, &head) {
            Ok(shown) => shown
                .and_then(|credential| authenticator.user_of(&credential))
                .map_or("401".to_owned(), |user| user.name.clone()),
            Err(refusal) => refusal.to_status().code.to_string(),
        }
    }

    #[test]
    fn over_tls_only_health_and_version_need_no_credentials() {
        let certified = |until| Peer::Certified {
            user: Arc::new(user("bob", [])),
            until,
        };
        let cases = [
            (Peer::Unknown, "/api", "Bearer secret", "admin"),
            (Peer::Unknown, "/api", "bearer listed", "ann"),
            (Peer::Unknown, "/api", "Bearer secre", "401"),
            (Peer::Unknown, "/api", "Basic secret", "401"),
            (Peer::Unknown, "/api", "", "401"),
            (Peer::Unknown, "/metrics", "", "401"),
            (Peer::Unknown, "/healthz/../api", "", "401"),
            (Peer::Unknown, "/readyz?verbose", "", "system:anonymous"),
            (Peer::Unknown, "/version", "", "system:anonymous"),
            (Peer::Unknown, "/healthz", "Bearer wrong", "401"),
            (certified(Timestamp::MAX), "/api", "", "bob"),
            (certified(Timestamp::UNIX_EPOCH), "/api", "", "401"),
        ];
        for (peer, path, header, want) in cases {
            let got = outcome(&peer, path, &[("authorization", header)]);
            assert_eq!(got, want, "{path} with {header:?}");
        }
    }

    #[test]
    fn plain_http_refuses_foreign_hosts_and_origins() {
        let cases = [
            ("127.0.0.1:80", None, "admin"),
            ("LOCALHOST", None, "admin"),
            ("[::1]:80", None, "admin"),
            ("localhost:80", Some("http://localhost:80"), "admin"),
            ("example.com", None, "403"),
            ("localhost.example.com", None, "403"),
            ("example.com@localhost", None, "403"),
            ("localhost:80", Some("http://example.com"), "403"),
            ("localhost:80", Some("http://localhost:3000"), "403"),
            ("localhost:80", Some("null"), "403"),
        ];
        for (host, origin, want) in cases {
            let mut headers = vec![("host", host)];
            headers.extend(origin.map(|origin| ("origin", origin)));
            assert_eq!(outcome(&Peer::Plain, "/api", &headers), want, "{headers:?}");
        }
    }
}
