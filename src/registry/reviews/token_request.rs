//! The `token` subresource of a service account.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::access::tokens::{AUDIENCE, Claims, bound_key};
use crate::codec::Decoded;
use crate::meta::{ApiError, FieldPath, GroupResource, Lookup, Object, ObjectKey, format_time};
use crate::registry::admission::Review;
use crate::registry::write::payload::decode_payload;
use crate::registry::{Endpoint, Request, Reviewer};

impl Reviewer {
    /// Answers a TokenRequest for the account at `key`.
    pub(crate) async fn issue_token(
        &self,
        accounts: &Endpoint,
        key: &ObjectKey,
        body: Decoded,
        request: &Request,
    ) -> Result<Value, ApiError> {
        let mut answer = decode_payload("authentication.k8s.io/v1", "TokenRequest", body, request)?;
        let account = self.store.value_at(key).await?;
        let review = Review::of_payload(accounts, key, "token", request);
        self.admission.admit_wholly(&review, &mut answer).await?;
        let seconds = check_request(&answer, key)?;
        if !answer.has("spec.audiences") {
            answer.put("spec.audiences", json!([AUDIENCE]));
        }
        let mut bound = vec![("ServiceAccount", account)];
        let reference = answer.at("spec.boundObjectRef");
        if !reference.is_null() {
            bound.push((
                reference.text("kind"),
                self.bound_object(reference, key).await?,
            ));
        }
        let audiences = answer.texts("spec.audiences").map(str::to_owned).collect();
        let now = self.clock.now();
        let claims = Claims::new(key, &bound, audiences, now, seconds);
        let expiry = Timestamp::from_second(claims.exp).unwrap_or(Timestamp::MAX);
        let token = if request.dry_run {
            String::new()
        } else {
            self.tokens.sign(&claims).await?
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

    /// The object that a `boundObjectRef` names, if a token of this account may be bound to it.
    async fn bound_object(
        &self,
        reference: &Value,
        account: &ObjectKey,
    ) -> Result<Value, ApiError> {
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
            .store
            .value_at(&bound_key(&kind.to_lowercase(), &account.namespace, name))
            .await?;
        if kind == "Pod" && object.text("spec.serviceAccountName") != &*account.name {
            return Err(ApiError::BadRequest(format!(
                "cannot bind token for serviceaccount {:?} to pod running with different serviceaccount name.",
                account.name
            )));
        }
        match reference.text("uid") {
            uid if uid.is_empty() || uid == object.meta_str("uid") => Ok(object),
            uid => Err(ApiError::Conflict {
                key: GroupResource::new("", kind).key("", name),
                why: format!(
                    "the UID in the bound object reference ({uid}) does not match the UID in record. The object might have been deleted and then recreated"
                ),
            }),
        }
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
