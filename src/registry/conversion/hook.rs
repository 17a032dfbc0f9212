//! Conversion by webhook: the review, and the checks on what a hook may change.

use std::time::Duration;

use serde_json::{Value, json};
use uuid::Uuid;

use super::Converter;
use crate::codec;
use crate::load;
use crate::meta::{
    ApiError, FieldPath, Lookup, NameRule, Object, Status, normalize_metadata, validate_metadata,
};
use crate::registry::{Endpoint, ResourceType};
use crate::store::Stored;

const TIMEOUT: Duration = Duration::from_secs(30);
/// An explanation does not wait long for a hook that hangs.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ConversionError {
    message: String,
    /// The hook was out of reach, so no object is to blame.
    pub is_outage: bool,
    /// The hook was not called, because too many requests wait for it already.
    is_overload: bool,
}

impl ConversionError {
    /// A failure that one object is to blame for.
    pub(crate) fn of_object(message: String) -> Self {
        Self {
            message,
            is_outage: false,
            is_overload: false,
        }
    }
}

impl From<ConversionError> for ApiError {
    /// Kubernetes gives this failure no reason and no details.
    fn from(error: ConversionError) -> Self {
        if error.is_overload {
            return Self::Overloaded;
        }
        let (code, message) = (500, error.message);
        Status {
            code,
            message,
            ..Status::default()
        }
        .into()
    }
}

impl Endpoint {
    /// `spec.conversion.webhook`, if the type is converted by one. Rules take its place, so that one manifest
    /// serves here and on a cluster, where the webhook runs the same rules.
    pub(crate) fn conversion_hook(&self) -> Option<&Value> {
        let conversion = &self.definition.as_ref()?.conversion;
        (conversion["strategy"] == "Webhook" && !self.has_conversion_rules())
            .then(|| &conversion["webhook"])
    }
}

impl Converter {
    /// Converts objects in one call, and does not prune them. None of them may be in the wanted version already.
    pub(crate) async fn convert_by_hook(
        &self,
        hook: &Value,
        objects: Vec<Value>,
        to: &ResourceType,
    ) -> Result<Vec<Value>, ConversionError> {
        self.review_conversion(hook, objects, to, TIMEOUT).await
    }

    /// Why an object cannot be read in every served version of its type, if it cannot. This asks the hook.
    pub(crate) async fn conversion_fault(&self, stored: &Stored) -> Option<String> {
        let definition = self.catalog.definition(&stored.key.resource)?;
        let served = definition.versions.iter().filter(|version| version.served);
        for version in served {
            let endpoint = self.catalog.endpoint(&definition.resource, &version.name);
            let endpoint = endpoint.await.ok()??;
            let hook = endpoint.conversion_hook()?;
            if endpoint.api_version != stored.document.api_version() {
                let objects = vec![stored.document.to_value().ok()?];
                let review = self.review_conversion(hook, objects, &endpoint, PROBE_TIMEOUT);
                if let Err(error) = review.await {
                    return Some(format!("{error} (the hook is {})", address_of(hook)));
                }
            }
        }
        None
    }

    async fn review_conversion(
        &self,
        hook: &Value,
        objects: Vec<Value>,
        to: &ResourceType,
        timeout: Duration,
    ) -> Result<Vec<Value>, ConversionError> {
        let from = objects.first().map_or("", |first| first.text("apiVersion"));
        let subject = format!("conversion webhook for {from}, Kind={}", to.kind);
        let version = hook
            .texts("conversionReviewVersions")
            .find(|version| matches!(*version, "v1" | "v1beta1"));
        let mut review = json!({
            "apiVersion": format!("apiextensions.k8s.io/{}", version.unwrap_or("v1")),
            "kind": "ConversionReview",
            "request": {"uid": Uuid::new_v4().to_string(), "desiredAPIVersion": to.api_version},
        });
        review["request"]["objects"] = objects.into();
        let answer = self
            .webhooks
            .review(&hook["clientConfig"], &review, timeout);
        let bytes = codec::approximate_size(&review);
        let started = std::time::Instant::now();
        let answer = load::wait_for(&address_of(hook), bytes, answer).await;
        let answer = answer.map_err(|error| ConversionError {
            message: format!("{subject} was not called: {error}"),
            is_outage: true,
            is_overload: true,
        })?;
        let answer = answer.map_err(|error| ConversionError {
            message: format!("{subject} failed: {error}"),
            is_outage: error.is_outage,
            is_overload: false,
        });
        let converted = answer.and_then(|answer| {
            accept_answer(&review, answer, to).map_err(|why| ConversionError {
                message: format!("{subject} {why}"),
                is_outage: false,
                is_overload: false,
            })
        });
        let labels = [
            ("crd_name", to.resource.as_str()),
            (
                "to_version",
                crate::meta::split_api_version(&to.api_version).1,
            ),
            ("succeeded", &converted.is_ok().to_string()),
        ];
        self.webhooks.metrics.conversion.observe(&labels, started);
        converted
    }
}

fn address_of(hook: &Value) -> String {
    let text = |path| hook["clientConfig"].text(path);
    match text("url") {
        "" => format!(
            "the service {}/{}",
            text("service.namespace"),
            text("service.name")
        ),
        url => url.to_owned(),
    }
}

fn accept_answer(
    review: &Value,
    mut answer: Value,
    to: &ResourceType,
) -> Result<Vec<Value>, String> {
    check_envelope(review, &answer).map_err(|why| format!("failed: {why}"))?;
    let originals = review.list("request.objects");
    let converted = answer.list_mut("response.convertedObjects");
    if converted.len() != originals.len() {
        let (count, expected) = (converted.len(), originals.len());
        return Err(format!("returned {count} objects, expected {expected}"));
    }
    let pairs = converted.iter_mut().zip(originals).enumerate();
    pairs
        .map(|(index, (object, original))| {
            let at = format!(" at index {index}");
            check_type(object, to).map_err(|why| format!("returned invalid object{at}: {why}"))?;
            let at = if originals.len() > 1 { at.as_str() } else { "" };
            check_identity(object, original)
                .map_err(|why| format!("returned invalid object{at}: {why}"))?;
            restore_metadata(object, original, to)
                .map_err(|why| format!("returned invalid metadata{at}: {why}"))?;
            // A stored object must be readable again, whatever the hook made of it.
            codec::check_depth(object)
                .map_err(|why| format!("returned invalid object{at}: {why}"))?;
            make_numbers_canonical(object);
            Ok(object.take())
        })
        .collect()
}

fn check_envelope(review: &Value, answer: &Value) -> Result<(), String> {
    // The older review never demanded its own type or uid back.
    let is_strict = review["apiVersion"] == "apiextensions.k8s.io/v1";
    let type_of = |review: &Value| {
        format!(
            "{}, Kind={}",
            review.text("apiVersion"),
            review.text("kind")
        )
    };
    if is_strict && type_of(answer) != type_of(review) {
        let (expected, given) = (type_of(review), type_of(answer));
        return Err(format!(
            "expected webhook response of {expected}, got {given}"
        ));
    }
    if !answer.has("response") {
        return Err("no response provided".to_owned());
    }
    let (expected, uid) = (review.text("request.uid"), answer.text("response.uid"));
    if is_strict && uid != expected {
        return Err(format!("expected response.uid={expected:?}, got {uid:?}"));
    }
    let result = answer.at("response.result");
    match (result.text("status"), result.text("message")) {
        ("Success", _) => Ok(()),
        (status, "") => Err(format!(
            "response.result.status was '{status}', not 'Success'"
        )),
        (_, message) => Err(message.to_owned()),
    }
}

fn check_type(object: &Value, to: &ResourceType) -> Result<(), String> {
    for (field, name, expected) in [
        ("apiVersion", "groupVersion", &to.api_version),
        ("kind", "kind", &to.kind),
    ] {
        let given = object.text(field);
        if given != expected {
            return Err(format!(
                "invalid {name} (expected {expected}, received {given})"
            ));
        }
    }
    Ok(())
}

fn check_identity(object: &Value, original: &Value) -> Result<(), String> {
    for (field, name) in [("name", "name"), ("namespace", "namespace"), ("uid", "UID")] {
        let (expected, given) = (original.meta_str(field), object.meta_str(field));
        if given != expected {
            return Err(format!("must have the same {name}: {expected} != {given}"));
        }
    }
    Ok(())
}

/// Of the metadata, a hook may change the labels and the annotations. Its other changes are ignored.
fn restore_metadata(object: &mut Value, original: &Value, to: &ResourceType) -> Result<(), String> {
    let given = std::mem::replace(&mut object["metadata"], original["metadata"].clone());
    for field in ["labels", "annotations"] {
        if given[field] == original["metadata"][field] {
            continue;
        }
        let mut changed = json!({field: given[field]});
        normalize_metadata(&mut changed)?;
        let at = FieldPath::from("metadata");
        let errors = validate_metadata(&changed, to.namespaced, NameRule::Subdomain, &at);
        if let Some(error) = errors.iter().find(|error| error.path == at.child(field)) {
            return Err(error.to_string());
        }
        object.set_meta(field, changed[field].take());
    }
    Ok(())
}

/// `2.0` is `2`, as in a request's body.
fn make_numbers_canonical(value: &mut Value) {
    match value {
        Value::Number(number) if number.as_i64().is_none() => {
            *value = codec::number(number.as_f64().unwrap_or_default());
        }
        Value::Array(items) => items.iter_mut().for_each(make_numbers_canonical),
        Value::Object(fields) => fields.values_mut().for_each(make_numbers_canonical),
        _ => {}
    }
}
