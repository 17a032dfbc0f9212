//! The kinds that ask a question and are never stored: access reviews, token reviews and "who am I".

mod token_request;

use serde::Deserialize;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::access::Attributes;
use crate::access::Authorizer;
use crate::access::tokens::TokenIssuer;
use crate::access::tokens::{AUDIENCE, Holder};
use crate::codec::Decoded;
use crate::meta::Clock;
use crate::meta::{ApiError, FieldError, FieldPath, Lookup, Object, format_time};
use crate::registry::Admission;
use crate::registry::write::payload::decode_payload;
use crate::registry::{Request, User};
use crate::schema::builtin::BuiltinKind;
use crate::store::Store;

/// Answers the kinds that are never stored.
pub(crate) struct Reviewer {
    pub(super) store: Store,
    pub(super) clock: Clock,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) tokens: Arc<TokenIssuer>,
    pub(super) admission: Arc<Admission>,
}

impl Reviewer {
    /// `holder` is the user of a TokenReview's token, if that is good and no service account's.
    pub(crate) async fn review(
        &self,
        kind: &BuiltinKind,
        namespace: &str,
        body: Decoded,
        request: &Request,
        holder: Option<Arc<User>>,
    ) -> Result<Value, ApiError> {
        let api_version = format!("{}/{}", kind.group, kind.version);
        let mut review = decode_payload(&api_version, &kind.kind, body, request)?;
        let caller = &*request.user;
        let spec = &review["spec"];
        let namespace = kind.namespaced.then_some(namespace);
        let status = match kind.kind.as_str() {
            "TokenReview" => self.review_token(spec, holder).await?,
            "SelfSubjectRulesReview" => {
                self.authorizer
                    .review_rules(caller, spec.text("namespace"))
                    .await?
            }
            "SelfSubjectAccessReview" => self.review_access(caller, spec, None).await?,
            "SelfSubjectReview" => {
                review.set_meta("creationTimestamp", format_time(self.clock.now()));
                json!({ "userInfo": caller.info() })
            }
            _ => self.review_access(&subject(spec), spec, namespace).await?,
        };
        review.set_meta("namespace", namespace);
        review.put("status", status);
        Ok(review)
    }

    async fn review_token(
        &self,
        spec: &Value,
        listed: Option<Arc<User>>,
    ) -> Result<Value, ApiError> {
        if spec.text("token").is_empty() {
            return Err(ApiError::BadRequest(
                "token is required for TokenReview in authentication".to_owned(),
            ));
        }
        let mut audiences: Vec<_> = spec.texts("audiences").collect();
        if audiences.is_empty() {
            audiences.push(AUDIENCE);
        }
        let outcome = match listed.filter(|_| audiences.contains(&AUDIENCE)) {
            Some(user) => Ok(Holder {
                user: (*user).clone(),
                audiences: vec![AUDIENCE.to_owned()],
            }),
            None => self.tokens.verify(spec.text("token"), &audiences).await?,
        };
        Ok(match outcome {
            Ok(holder) => {
                json!({"authenticated": true, "user": holder.user.info(), "audiences": holder.audiences})
            }
            Err(why) => json!({"user": {}, "error": why}),
        })
    }

    /// A local review is confined to its namespace.
    async fn review_access(
        &self,
        user: &User,
        spec: &Value,
        local: Option<&str>,
    ) -> Result<Value, ApiError> {
        let errors = check_question(user, spec, local);
        if !errors.is_empty() {
            return Err(ApiError::invalid("authorization.k8s.io", "", "", errors));
        }
        self.authorizer.review_access(user, &question(spec)).await
    }
}

fn subject(spec: &Value) -> User {
    User {
        name: spec.text("user").to_owned(),
        groups: Deserialize::deserialize(&spec["groups"]).unwrap_or_default(),
        ..User::default()
    }
}

fn question(spec: &Value) -> Attributes<'_> {
    match spec.get("resourceAttributes") {
        Some(asked) => Attributes {
            verb: asked.text("verb"),
            group: asked.text("group"),
            resource: asked.text("resource"),
            subresource: asked.text("subresource"),
            namespace: asked.text("namespace"),
            name: asked.text("name"),
            path: None,
        },
        None => {
            let asked = &spec["nonResourceAttributes"];
            Attributes::on_path(asked.text("verb"), asked.text("path"))
        }
    }
}

fn check_question(user: &User, spec: &Value, local: Option<&str>) -> Vec<FieldError> {
    let is_resource = spec.has("resourceAttributes");
    let is_path = spec.has("nonResourceAttributes");
    let is_elsewhere =
        local.is_some_and(|namespace| namespace != spec.text("resourceAttributes.namespace"));
    let faults = [
        (
            is_resource && is_path,
            "nonResourceAttributes",
            "cannot be specified in combination with resourceAttributes",
        ),
        (
            !is_resource && !is_path,
            "resourceAttributes",
            "exactly one of nonResourceAttributes or resourceAttributes must be specified",
        ),
        (
            user.name.is_empty() && user.groups.is_empty(),
            "user",
            "at least one of user or group must be specified",
        ),
        (
            is_resource && is_elsewhere,
            "resourceAttributes.namespace",
            "must match metadata.namespace",
        ),
        (
            is_path && local.is_some(),
            "nonResourceAttributes",
            "disallowed on this kind of request",
        ),
    ];
    let present = faults.into_iter().filter(|(is_present, ..)| *is_present);
    let shown = |field| {
        if field == "user" {
            "".into()
        } else {
            spec.at(field).clone()
        }
    };
    present
        .map(|(_, field, why)| {
            FieldPath::from("spec")
                .child(field)
                .invalid(shown(field), why)
        })
        .collect()
}
