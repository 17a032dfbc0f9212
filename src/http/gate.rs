//! What every request passes before any route sees it: who calls, as whom, and whether they may.

use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::http::request::Parts;
use axum::http::{HeaderMap, Method};
use axum::{Extension, Router};
use lru::LruCache;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::authenticate::{Authenticator, Credential, Hash, Peer, hash};
use super::metrics;
use super::query::Query;
use super::request_info::{RequestInfo, Verb};
use crate::access::tokens::{AUDIENCE, TokenIssuer};
use crate::access::{Attributes, Authorizer, User};
use crate::meta::{ApiError, FieldSelector};

pub(crate) struct Gate {
    pub authenticator: Arc<Authenticator>,
    pub tokens: Arc<TokenIssuer>,
    pub authorizer: Arc<Authorizer>,
    pub scrapers: Scrapers,
}

/// Those whose last request for metrics was allowed, by the hash of their `Login`.
pub(crate) struct Scrapers(Mutex<LruCache<Hash, Arc<User>>>);

impl Default for Scrapers {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_SCRAPERS)))
    }
}

const MAX_SCRAPERS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// An extension of a request for metrics that has been authorized already.
#[derive(Clone)]
struct MayScrape;

/// All that decides which user a request is served as. The page's cookie holds one, so that it is checked
/// again on every request and ends with its token, certificate or right to impersonate.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Login {
    pub credential: Credential,
    pub impersonating: Option<User>,
}

/// An extension of a request that asks to be served as someone else, whether or not it may.
#[derive(Clone)]
pub(super) struct Impersonation {
    pub caller: Arc<User>,
    pub asked: User,
}

impl Gate {
    /// The user that the request is served as.
    pub(crate) async fn identify(
        &self,
        peer: &Peer,
        head: &mut Parts,
    ) -> Result<Arc<User>, ApiError> {
        let login = match (Credential::shown(peer, head)?, impersonated(&head.headers)?) {
            (Some(credential), impersonating) => Login {
                credential,
                impersonating,
            },
            #[cfg(feature = "ui")]
            (None, None) if let Some(login) = self.authenticator.passes().login_in(head) => login,
            (None, _) => return Err(ApiError::Unauthorized),
        };
        if head.uri.path() == metrics::PATH && head.method == Method::GET {
            return Box::pin(self.identify_scraper(&login, head)).await;
        }
        let user = self.resolve(&login, head).await?;
        if head.uri.path().starts_with("/crdlite/") {
            head.extensions.insert(login);
        }
        Ok(user)
    }

    async fn resolve(&self, login: &Login, head: &mut Parts) -> Result<Arc<User>, ApiError> {
        let user = self.authenticate(&login.credential).await?;
        let Some(other) = login.impersonating.clone() else {
            return Ok(user);
        };
        head.extensions.insert(Impersonation {
            caller: user.clone(),
            asked: other.clone(),
        });
        Ok(Arc::new(
            Box::pin(self.authorizer.impersonate(&user, other)).await?,
        ))
    }

    /// Metrics matter most while the database is away, when no role can be read. So whoever was allowed the last
    /// time is allowed then.
    async fn identify_scraper(
        &self,
        login: &Login,
        head: &mut Parts,
    ) -> Result<Arc<User>, ApiError> {
        let check = async {
            let user = self.resolve(login, head).await?;
            if user.is_administrator() {
                return Ok((user, true));
            }
            match self
                .authorizer
                .authorize(&user, &Attributes::on_path("get", metrics::PATH))
                .await
            {
                Err(outage @ ApiError::Unavailable(_)) => Err(outage),
                verdict => Ok((user, verdict.is_ok())),
            }
        };
        let outcome = tokio::time::timeout(metrics::DATABASE_TIMEOUT, check).await;
        let outcome = outcome.unwrap_or_else(|_| {
            Err(ApiError::Unavailable(
                "the database does not answer".to_owned(),
            ))
        });
        let digest = hash(&serde_json::json!(login).to_string());
        let mut scrapers = self.scrapers.0.lock();
        let user = match outcome {
            Ok((user, true)) => user,
            Err(outage @ ApiError::Unavailable(_)) => {
                scrapers.get(&digest).cloned().ok_or(outage)?
            }
            refused => {
                scrapers.pop(&digest);
                return refused.map(|(user, _)| user);
            }
        };
        scrapers.put(digest, user.clone());
        head.extensions.insert(MayScrape);
        Ok(user)
    }

    async fn authenticate(&self, credential: &Credential) -> Result<Arc<User>, ApiError> {
        let user = match (self.authenticator.user_of(credential), credential) {
            (None, Credential::Bearer(token)) => {
                match Box::pin(self.authenticator.signed_in_with(token)).await? {
                    None => {
                        let account = Box::pin(self.tokens.verify(token, &[AUDIENCE])).await?;
                        account.ok().map(|holder| Arc::new(holder.user))
                    }
                    signed_in => signed_in,
                }
            }
            (known, _) => known,
        };
        user.ok_or(ApiError::Unauthorized)
    }

    /// An administrator passes without a read.
    pub(crate) async fn authorize(
        &self,
        user: &User,
        info: &RequestInfo,
        head: &Parts,
    ) -> Result<(), ApiError> {
        if user.is_administrator() || info.is_public || head.extensions.get::<MayScrape>().is_some()
        {
            return Ok(());
        }
        Box::pin(self.check_rights(user, info, head)).await
    }

    async fn check_rights(
        &self,
        user: &User,
        info: &RequestInfo,
        head: &Parts,
    ) -> Result<(), ApiError> {
        let method = head.method.as_str().to_ascii_lowercase();
        let mut asked = info.attributes(&method, head.uri.path());
        // A list or a watch that selects one name needs the right to that name only.
        let query = Query::parse(head.uri.query());
        let selector = FieldSelector::parse(query.text("fieldSelector")).unwrap_or_default();
        if asked.name.is_empty() && matches!(info.verb, Verb::List | Verb::Watch) {
            asked.name = selector.required("metadata.name").unwrap_or_default();
        }
        self.authorizer.authorize(user, &asked).await
    }
}

/// Answers with the refusal that a request carries as an extension. A test server wraps this as it does the
/// API, so that its log shows what an operator was denied.
pub(crate) fn refusals() -> Router {
    Router::new().fallback(async |Extension(refusal): Extension<ApiError>| refusal)
}

/// The user that the `Impersonate-` headers describe, if there are any.
fn impersonated(headers: &HeaderMap) -> Result<Option<User>, ApiError> {
    let mut user = User::default();
    for (header, value) in headers {
        let Some(part) = header.as_str().strip_prefix("impersonate-") else {
            continue;
        };
        let value = String::from_utf8(value.as_bytes().to_vec())
            .map_err(|_| ApiError::BadRequest(format!("the header {header} is not UTF-8")))?;
        match (part, part.strip_prefix("extra-")) {
            ("user", _) if user.name.is_empty() => user.name = value,
            ("uid", _) if user.uid.is_empty() => user.uid = value,
            ("group", _) => user.groups.push(value),
            (_, Some(key)) => {
                let key = percent_decode_str(key).decode_utf8_lossy().into_owned();
                user.extra.entry(key).or_default().push(value);
            }
            _ => {}
        }
    }
    Ok((user != User::default()).then_some(user))
}
