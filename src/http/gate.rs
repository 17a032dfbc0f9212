//! What every request passes before any route sees it: who calls, as whom, and whether they may.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::{Extension, Router};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::authenticate::{Authenticator, Credential, Peer};
use super::query::Query;
use super::request_info::{RequestInfo, Verb};
use crate::access::tokens::{AUDIENCE, TokenIssuer};
use crate::access::{Authorizer, User};
use crate::meta::{ApiError, FieldSelector};

pub(crate) struct Gate {
    pub authenticator: Arc<Authenticator>,
    pub tokens: Arc<TokenIssuer>,
    pub authorizer: Arc<Authorizer>,
}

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
        let mut user = self.authenticate(&login.credential).await?;
        if let Some(other) = login.impersonating.clone() {
            head.extensions.insert(Impersonation {
                caller: user.clone(),
                asked: other.clone(),
            });
            user = Arc::new(Box::pin(self.authorizer.impersonate(&user, other)).await?);
        }
        if head.uri.path().starts_with("/crdlite/") {
            head.extensions.insert(login);
        }
        Ok(user)
    }

    async fn authenticate(&self, credential: &Credential) -> Result<Arc<User>, ApiError> {
        let user = match (self.authenticator.user_of(credential), credential) {
            (None, Credential::Bearer(token)) => {
                let account = Box::pin(self.tokens.verify(token, &[AUDIENCE])).await?;
                account.ok().map(|holder| Arc::new(holder.user))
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
        if user.is_administrator() || info.is_public {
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
