//! Service account tokens: JWTs that the server signs with a key kept in its database.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::policy::ACCOUNT_PREFIX;
use super::signing_keys::SigningKeys;
use super::{AUTHENTICATED, User};
use crate::meta::{ApiError, Clock, GroupResource, Object, ObjectKey};
use crate::store::Store;

/// The issuer of every token, and the audience that this server answers to.
pub(crate) const AUDIENCE: &str = "https://kubernetes.default.svc";
const HEADER: &str = r#"{"alg":"HS256","typ":"JWT"}"#;
const EXTRA_PREFIX: &str = "authentication.kubernetes.io";

/// How long a token outlives the `deletionTimestamp` of an object that it is bound to.
const LEEWAY: SignedDuration = SignedDuration::from_secs(60);

#[derive(Deserialize, Serialize)]
pub(crate) struct Claims {
    iss: String,
    sub: String,
    aud: Vec<String>,
    iat: i64,
    nbf: i64,
    pub exp: i64,
    pub jti: String,
    #[serde(rename = "kubernetes.io")]
    scope: Scope,
}

#[derive(Deserialize, Serialize)]
struct Scope {
    namespace: String,
    /// The account, and perhaps a Pod, a Secret or a Node, by lower-case kind. The token ends with any of them.
    #[serde(flatten)]
    objects: BTreeMap<String, Bound>,
}

#[derive(Deserialize, Serialize)]
struct Bound {
    name: String,
    uid: String,
}

impl Claims {
    /// `bound` holds the objects that the token ends with, by kind: the account, and perhaps one more.
    pub(crate) fn new(
        account: &ObjectKey,
        bound: &[(&str, Value)],
        audiences: Vec<String>,
        now: Timestamp,
        seconds: i64,
    ) -> Self {
        let objects = bound.iter().map(|(kind, object)| {
            let [name, uid] = ["name", "uid"].map(|field| object.meta_str(field).to_owned());
            (kind.to_lowercase(), Bound { name, uid })
        });
        Self {
            iss: AUDIENCE.to_owned(),
            sub: format!("{ACCOUNT_PREFIX}{}:{}", account.namespace, account.name),
            aud: audiences,
            iat: now.as_second(),
            nbf: now.as_second(),
            exp: now.as_second() + seconds,
            jti: Uuid::new_v4().to_string(),
            scope: Scope {
                namespace: account.namespace.to_string(),
                objects: objects.collect(),
            },
        }
    }
}

/// The holder of a good token, and the audiences for which it was found good.
pub(crate) struct Holder {
    pub user: User,
    pub audiences: Vec<String>,
}

pub(super) fn account_groups(namespace: &str) -> Vec<String> {
    vec![
        "system:serviceaccounts".to_owned(),
        format!("system:serviceaccounts:{namespace}"),
    ]
}

/// Where the object is that a token is bound to. `kind` is in lower case.
pub(crate) fn bound_key(kind: &str, namespace: &str, name: &str) -> ObjectKey {
    GroupResource::new("", &format!("{kind}s"))
        .key(if kind == "node" { "" } else { namespace }, name)
}

/// Signs tokens and verifies them.
pub(crate) struct TokenIssuer {
    store: Store,
    clock: Clock,
    pub keys: SigningKeys,
}

impl TokenIssuer {
    pub(crate) fn new(store: Store, clock: Clock) -> Self {
        Self {
            keys: SigningKeys::new(store.clone(), clock.clone()),
            store,
            clock,
        }
    }

    pub(crate) async fn sign(&self, claims: &Claims) -> Result<String, ApiError> {
        let signed = [HEADER.to_owned(), json!(claims).to_string()]
            .map(|part| URL_SAFE_NO_PAD.encode(part))
            .join(".");
        let signature = self.keys.sign(&signed).await?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }

    /// The header is signed too, and is never asked which algorithm to use.
    async fn verified_claims(&self, token: &str) -> Result<Option<Claims>, ApiError> {
        let parts = token.rsplit_once('.').and_then(|(signed, signature)| {
            let (_, claims) = signed.split_once('.')?;
            Some((
                signed,
                URL_SAFE_NO_PAD.decode(claims).ok()?,
                URL_SAFE_NO_PAD.decode(signature).ok()?,
            ))
        });
        let Some((signed, claims, signature)) = parts else {
            return Ok(None);
        };
        let is_ours = self.keys.have_signed(signed, &signature).await?;
        Ok(is_ours
            .then(|| serde_json::from_slice(&claims).ok())
            .flatten())
    }

    /// The inner error says why the token is no good.
    pub(crate) async fn verify(
        &self,
        token: &str,
        audiences: &[&str],
    ) -> Result<Result<Holder, String>, ApiError> {
        let Some(claims) = self.verified_claims(token).await? else {
            return Ok(Err("invalid bearer token".to_owned()));
        };
        let refuse = |why: &str| Ok(Err(format!("[invalid bearer token, {why}]")));
        let now = self.clock.now();
        if now.as_second() > claims.exp {
            return refuse("service account token has expired");
        }
        let shared: Vec<_> = claims
            .aud
            .iter()
            .filter(|audience| audiences.contains(&audience.as_str()))
            .cloned()
            .collect();
        if shared.is_empty() {
            return refuse(&format!(
                "token audiences {:?} is invalid for the target audiences {audiences:?}",
                claims.aud
            ));
        }
        self.store.sync().await?;
        for (kind, bound) in &claims.scope.objects {
            let stored = self
                .store
                .get(&bound_key(kind, &claims.scope.namespace, &bound.name))
                .await?;
            let metadata = stored
                .map(|stored| stored.document.metadata())
                .transpose()?;
            let is_alive = metadata.is_some_and(|found| {
                found.uid.as_str() == bound.uid
                    && found
                        .deletion_timestamp
                        .is_none_or(|end| now.duration_since(end) <= LEEWAY)
            });
            if !is_alive {
                return refuse("service account token has been invalidated");
            }
        }
        Ok(Ok(Holder {
            user: user_of(claims),
            audiences: shared,
        }))
    }
}

fn user_of(claims: Claims) -> User {
    let mut user = User {
        name: claims.sub,
        groups: account_groups(&claims.scope.namespace),
        ..User::default()
    };
    user.groups.push(AUTHENTICATED.to_owned());
    user.extra.insert(
        format!("{EXTRA_PREFIX}/credential-id"),
        vec![format!("JTI={}", claims.jti)],
    );
    for (kind, bound) in claims.scope.objects {
        match kind.as_str() {
            "serviceaccount" => user.uid = bound.uid,
            "pod" | "node" => user.extra.extend([
                (format!("{EXTRA_PREFIX}/{kind}-name"), vec![bound.name]),
                (format!("{EXTRA_PREFIX}/{kind}-uid"), vec![bound.uid]),
            ]),
            _ => {}
        }
    }
    user
}
