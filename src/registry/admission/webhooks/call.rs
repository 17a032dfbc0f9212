//! Asking one webhook: whether it wants the request, what it answers, and what its patch does.

use std::rc::Rc;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::hook::Hook;
use super::{Converter, Review, Webhooks};
use crate::cel::Authorizer;
use crate::load;
use crate::meta::{ApiError, Lookup, Status};
use crate::patch::{Patch, PatchType};
use crate::registry::admission::matching::{adopt_patched, as_requested, in_version};
use crate::registry::{FieldValidation, ResourceType};
use crate::schema::Condition;
use crate::webhook::wire;

/// The answer of a hook that has let a request pass.
pub(super) struct Allowed<'a> {
    /// A JSON patch, or nothing.
    patch: Vec<u8>,
    /// The new object as the hook saw it, and in which version.
    shown: Value,
    version: &'a ResourceType,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response {
    uid: String,
    allowed: bool,
    status: Status,
    #[serde(deserialize_with = "wire::bytes")]
    patch: Vec<u8>,
    patch_type: String,
    warnings: Vec<String>,
}

impl Webhooks {
    /// None if the hook does not want the request. A hook whose failure is ignored allows it as it is.
    pub(super) async fn consult<'a>(
        &self,
        hook: &Arc<Hook>,
        review: &Review<'a>,
        object: &Value,
        converter: &dyn Converter,
    ) -> Result<Option<Allowed<'a>>, ApiError> {
        let Some(version) = hook.matcher.version_for(review, None) else {
            return Ok(None);
        };
        let key = review.key(object);
        let [new, old] = as_requested(review, object);
        if !hook
            .matcher
            .selects(&self.store, review, &key, [&new, &old])
            .await?
        {
            return Ok(None);
        }
        let shown = [
            in_version(version, review, new, converter).await?,
            in_version(version, review, old, converter).await?,
        ];
        let (asked, verdict) = self
            .check_conditions(hook, review, review.describe(&key, version, shown))
            .await?;
        match verdict {
            Ok(true) => {}
            Err(why) if !hook.ignores_failure => return Err(ApiError::Forbidden { key, why }),
            Ok(false) | Err(_) => return Ok(None),
        }
        let api_version = format!("admission.k8s.io/{}", hook.review_version);
        let mut sent = json!({"apiVersion": api_version, "kind": "AdmissionReview"});
        sent.put("request", asked);
        let bytes = crate::codec::approximate_size(&sent);
        let patch = match load::wait_for(&hook.name, bytes, self.call(hook, &sent)).await? {
            Ok(response) => {
                review.request.warn(response.warnings);
                if !response.allowed {
                    return Err(denial(&hook.name, response.status));
                }
                response.patch
            }
            Err(_) if hook.ignores_failure => {
                // The cause may quote the hook's answer, and that the object, which may be a Secret.
                tracing::warn!(
                    webhook = hook.name,
                    "an admission webhook failed, which its policy ignores"
                );
                Vec::new()
            }
            Err(why) => {
                return Err(ApiError::Internal(format!(
                    "failed calling webhook {:?}: {why}",
                    hook.name
                )));
            }
        };
        let shown = sent["request"]["object"].take();
        Ok(Some(Allowed {
            patch,
            shown,
            version,
        }))
    }

    /// Takes the request and gives it back, because expressions may run long and so move to another thread.
    async fn check_conditions(
        &self,
        hook: &Arc<Hook>,
        review: &Review<'_>,
        asked: Value,
    ) -> Result<(Value, Result<bool, String>), ApiError> {
        if hook.conditions.is_empty() {
            return Ok((asked, Ok(true)));
        }
        let mut authorizer = None;
        if hook.conditions.iter().any(Condition::asks_authorizer) {
            authorizer = Some(self.authorizer.for_cel(review.request.user.clone()).await?);
        }
        let hook = hook.clone();
        let check = move || {
            let authorizer = authorizer.map(|answer| Rc::new(answer) as Authorizer);
            let verdict = Condition::all_hold(&hook.conditions, &asked, authorizer);
            (asked, verdict)
        };
        load::compute(load::COSTLY, check).await
    }

    async fn call(&self, hook: &Hook, sent: &Value) -> Result<Response, String> {
        let started = std::time::Instant::now();
        let answer = self
            .client
            .review(&hook.client_config, sent, hook.timeout)
            .await;
        let answer = answer.map_err(|why| format!("failed to call webhook: {why}"));
        let response = answer.and_then(|answer| {
            read_response(hook, sent, &answer)
                .map_err(|why| format!("received invalid webhook response: {why}"))
        });
        let is_rejected = response
            .as_ref()
            .map_or(!hook.ignores_failure, |response| !response.allowed);
        let labels = [
            ("name", hook.name.as_str()),
            (
                "operation",
                sent["request"]["operation"].as_str().unwrap_or_default(),
            ),
            (
                "type",
                if hook.is_mutating {
                    "admit"
                } else {
                    "validating"
                },
            ),
            ("rejected", &is_rejected.to_string()),
        ];
        self.client.metrics.admission.observe(&labels, started);
        response
    }
}

impl Allowed<'_> {
    /// The object after the hook's patch, pruned and defaulted again. None if there is no patch.
    pub(super) async fn apply_patch(
        self,
        hook: &Hook,
        review: &Review<'_>,
        object: &Value,
        converter: &dyn Converter,
    ) -> Result<Option<Value>, ApiError> {
        let Self {
            patch,
            shown,
            version,
        } = self;
        if matches!(patch.trim_ascii(), b"" | b"[]" | b"null") {
            return Ok(None);
        }
        let fault = |why: &dyn std::fmt::Display| {
            ApiError::Internal(format!("admission webhook {:?} {why}", hook.name))
        };
        if object.is_null() {
            return Err(fault(
                &"attempted to modify the object, which is not supported for this operation",
            ));
        }
        let unusable =
            |error: ApiError| fault(&format_args!("gave a patch that cannot be used: {error}"));
        let patched = Patch::parse(PatchType::Json, &patch)
            .and_then(|patch| patch.apply(shown, &version.schema));
        let patched = patched.map_err(unusable)?;
        let validation = FieldValidation::Ignore;
        let adopted =
            adopt_patched(version, review, object, patched, validation, converter).await?;
        adopted.map(Some).map_err(unusable)
    }
}

/// The older version of the review is checked less strictly, as in Kubernetes.
fn read_response(hook: &Hook, sent: &Value, answer: &Value) -> Result<Response, String> {
    if !answer.has("response") {
        return Err("webhook response was absent".to_owned());
    }
    let mut response = answer["response"].clone();
    wire::drop_nulls(&mut response);
    // Go takes any 32-bit number here. One that means nothing must not turn a denial into a failure.
    for path in ["status.code", "status.details.retryAfterSeconds"] {
        if u16::try_from(response.int(path)).is_err() {
            response.unset(path);
        }
    }
    let response = Response::deserialize(response).map_err(|error| error.to_string())?;
    if hook.review_version != "v1" {
        return Ok(response);
    }
    let uid = sent.text("request.uid");
    if response.uid != uid {
        return Err(format!(
            "expected response.uid={uid:?}, got {:?}",
            response.uid
        ));
    }
    let type_of = |of: &Value| format!("{}, Kind={}", of.text("apiVersion"), of.text("kind"));
    if type_of(answer) != type_of(sent) {
        return Err(format!(
            "expected webhook response of {}, got {}",
            type_of(sent),
            type_of(answer)
        ));
    }
    let fault = match (
        hook.is_mutating,
        response.patch.is_empty(),
        &*response.patch_type,
    ) {
        (_, true, "") | (true, false, "JSONPatch") => return Ok(response),
        (false, false, _) => "validating webhook may not return response.patch",
        (false, true, _) => "validating webhook may not return response.patchType",
        (true, false, "") => "webhook returned response.patch but not response.patchType",
        (true, true, _) => "webhook returned response.patchType but not response.patch",
        (true, false, _) => "response.patchType is not JSONPatch",
    };
    Err(fault.to_owned())
}

fn denial(hook: &str, status: Status) -> ApiError {
    let message = match [&status.message, &status.reason]
        .into_iter()
        .find(|text| !text.is_empty())
    {
        Some(why) => format!("admission webhook {hook:?} denied the request: {why}"),
        None => format!("admission webhook {hook:?} denied the request without explanation"),
    };
    let code = if (400..600).contains(&status.code) {
        status.code
    } else {
        400
    };
    Status {
        message,
        code,
        ..status
    }
    .into()
}
