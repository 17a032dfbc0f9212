//! Service account tokens: JWTs that the server signs with a key kept in its database.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::AUTHENTICATED;
use super::policy::ACCOUNT_PREFIX;
use crate::codec::Decoded;
use crate::meta::{ApiError, FieldPath, GroupResource, Lookup, Object, ObjectKey, format_time};
use crate::registry::admission::Review;
use crate::registry::write::payload::take_in_payload;
use crate::registry::{Endpoint, Registry, Request, User};

/// The issuer of every token, and the audience that this server answers to.
pub(super) const AUDIENCE: &str = "https://kubernetes.default.svc";
const KEY_SETTING: &str = "service-account-key";
const HEADER: &str = r#"{"alg":"HS256","typ":"JWT"}"#;
const EXTRA_PREFIX: &str = "authentication.kubernetes.io";

/// How long a token outlives the `deletionTimestamp` of an object that it is bound to.
const LEEWAY: SignedDuration = SignedDuration::from_secs(60);

#[derive(Deserialize, Serialize)]
struct Claims {
    iss: String,
    sub: String,
    aud: Vec<String>,
    iat: i64,
    nbf: i64,
    exp: i64,
    jti: String,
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

impl Bound {
    fn to(object: &Value) -> Self {
        Self {
            name: object.meta_str("name").to_owned(),
            uid: object.meta_str("uid").to_owned(),
        }
    }
}

/// The holder of a good token, and the audiences for which it was found good.
pub(super) struct Holder {
    pub user: User,
    pub audiences: Vec<String>,
}

pub(super) fn account_groups(namespace: &str) -> Vec<String> {
    vec![
        "system:serviceaccounts".to_owned(),
        format!("system:serviceaccounts:{namespace}"),
    ]
}

fn bound_key(kind: &str, namespace: &str, name: &str) -> ObjectKey {
    GroupResource::new("", &format!("{kind}s"))
        .key(if kind == "node" { "" } else { namespace }, name)
}

impl Registry {
    /// Answers a TokenRequest for the account at `key`.
    pub(crate) async fn issue_token(
        &self,
        accounts: &Endpoint,
        key: &ObjectKey,
        body: Decoded,
        request: &Request,
    ) -> Result<Value, ApiError> {
        let mut answer =
            take_in_payload("authentication.k8s.io/v1", "TokenRequest", body, request)?;
        let mut objects = BTreeMap::from([(
            "serviceaccount".to_owned(),
            Bound::to(&self.value_at(key).await?),
        )]);
        self.admit_wholly(
            &Review::of_payload(accounts, key, "token", request),
            &mut answer,
        )
        .await?;
        let seconds = check_request(&answer, key)?;
        if let Some(reference) = answer["spec"]
            .get("boundObjectRef")
            .filter(|reference| !reference.is_null())
        {
            objects.insert(
                reference.text("kind").to_lowercase(),
                self.bind_to(reference, key).await?,
            );
        }
        if !answer.has("spec.audiences") {
            answer.put("spec.audiences", json!([AUDIENCE]));
        }
        let now = self.clock.now();
        let claims = Claims {
            iss: AUDIENCE.to_owned(),
            sub: format!("{ACCOUNT_PREFIX}{}:{}", key.namespace, key.name),
            aud: answer.texts("spec.audiences").map(str::to_owned).collect(),
            iat: now.as_second(),
            nbf: now.as_second(),
            exp: now.as_second() + seconds,
            jti: Uuid::new_v4().to_string(),
            scope: Scope {
                namespace: key.namespace.to_string(),
                objects,
            },
        };
        let expiry = Timestamp::from_second(claims.exp).unwrap_or(Timestamp::MAX);
        let token = if request.dry_run {
            String::new()
        } else {
            self.sign(&claims).await?
        };
        answer.put("spec.expirationSeconds", seconds);
        answer.put(
            "status",
            json!({ "token": token, "expirationTimestamp": format_time(expiry) }),
        );
        answer.set_meta("name", &*key.name);
        answer.set_meta("namespace", &*key.namespace);
        answer.set_meta("uid", claims.jti);
        answer.set_meta("creationTimestamp", format_time(now));
        Ok(answer)
    }

    async fn bind_to(&self, reference: &Value, account: &ObjectKey) -> Result<Bound, ApiError> {
        let (version, kind, name) = (
            reference.text("apiVersion"),
            reference.text("kind"),
            reference.text("name"),
        );
        if version.contains('/') || !["Pod", "Secret", "Node"].contains(&kind) {
            let slash = if version.contains('/') { "" } else { "/" };
            return Err(ApiError::BadRequest(format!(
                "cannot bind token to object of type {slash}{version}, Kind={kind}"
            )));
        }
        let object = self
            .value_at(&bound_key(&kind.to_lowercase(), &account.namespace, name))
            .await?;
        if kind == "Pod" && object.text("spec.serviceAccountName") != &*account.name {
            return Err(ApiError::BadRequest(format!(
                "cannot bind token for serviceaccount {:?} to pod running with different serviceaccount name.",
                account.name
            )));
        }
        match reference.text("uid") {
            uid if uid.is_empty() || uid == object.meta_str("uid") => Ok(Bound::to(&object)),
            uid => Err(ApiError::Conflict {
                key: GroupResource::new("", kind).key("", name),
                why: format!(
                    "the UID in the bound object reference ({uid}) does not match the UID in record. The object might have been deleted and then recreated"
                ),
            }),
        }
    }

    async fn signing_key(&self) -> Result<&hmac::Key, ApiError> {
        let load = || async {
            let secret = match self.store.setting(KEY_SETTING).await? {
                Some(secret) => secret,
                None => {
                    let mut random = [0; 32];
                    aws_lc_rs::rand::fill(&mut random).map_err(|_| {
                        ApiError::Internal("no random numbers are to be had".to_owned())
                    })?;
                    self.store
                        .setting_or_insert(KEY_SETTING, &URL_SAFE_NO_PAD.encode(random))
                        .await?
                }
            };
            Ok(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
        };
        self.access.signing_key.get_or_try_init(load).await
    }

    async fn sign(&self, claims: &Claims) -> Result<String, ApiError> {
        let signed = [HEADER.to_owned(), json!(claims).to_string()]
            .map(|part| URL_SAFE_NO_PAD.encode(part))
            .join(".");
        let signature = hmac::sign(self.signing_key().await?, signed.as_bytes());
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
        let is_ours =
            hmac::verify(self.signing_key().await?, signed.as_bytes(), &signature).is_ok();
        Ok(is_ours
            .then(|| serde_json::from_slice(&claims).ok())
            .flatten())
    }

    /// The service account that a bearer token stands for, if it is a good one for this server.
    pub(crate) async fn token_holder(&self, token: &str) -> Result<Option<User>, ApiError> {
        Ok(self
            .check_token(token, &[AUDIENCE])
            .await?
            .ok()
            .map(|holder| holder.user))
    }

    /// The inner error says why the token is no good.
    pub(super) async fn check_token(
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
                found.uid == bound.uid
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

/// Gives the token's lifetime in seconds.
fn check_request(request: &Value, account: &ObjectKey) -> Result<i64, ApiError> {
    let invalid = |name: &str, cause| {
        Err(ApiError::invalid(
            "authentication.k8s.io",
            "TokenRequest",
            name,
            vec![cause],
        ))
    };
    for (field, expected) in [("name", &*account.name), ("namespace", &*account.namespace)] {
        let given = request.meta_str(field);
        if !given.is_empty() && given != expected {
            let why = format!("must match the service account {field} if specified");
            return invalid(
                &account.name,
                FieldPath::from("metadata").child(field).invalid(given, why),
            );
        }
    }
    let seconds = request["spec"]["expirationSeconds"]
        .as_i64()
        .unwrap_or(3600);
    let bound = match seconds {
        ..600 => "less than 10 minutes",
        600..=0x1_0000_0000 => return Ok(seconds),
        _ => "larger than 2^32 seconds",
    };
    invalid(
        "",
        FieldPath::from("spec.expirationSeconds")
            .invalid(seconds, format!("may not specify a duration {bound}")),
    )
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
