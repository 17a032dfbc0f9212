//! The rules of several CRDs at work outside a server: on files, and on the ConversionReviews of a cluster.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::{OnFailure, RULES_ANNOTATION, Rules, describe};
use crate::meta::{Lookup, Object, split_api_version};
use crate::schema::prune;

const REVIEW_VERSIONS: [&str; 2] = ["apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"];

/// Rules by the group and the kind of their type.
#[derive(Default)]
pub(crate) struct Converters(HashMap<(String, String), Rules>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    api_version: String,
    kind: String,
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
struct Request<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    /// They are parsed one at a time, because a review may hold a whole list.
    #[serde(borrow, default)]
    objects: Option<Vec<&'a RawValue>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    api_version: String,
    kind: String,
    response: Response,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: String,
    result: Value,
    converted_objects: Vec<Box<RawValue>>,
}

impl Converters {
    /// Adds a CRD's rules, if it has any.
    pub(crate) fn add(&mut self, crd: &Value) -> Result<(), String> {
        let name = crd.meta_str("name");
        let rules = Rules::of_definition(crd)
            .map_err(|faults| format!("{name}: {RULES_ANNOTATION}: {}", faults.join("\n")))?;
        let key = ["spec.group", "spec.names.kind"].map(|path| crd.text(path).to_owned());
        match rules.and_then(|rules| self.0.insert(key.into(), rules)) {
            Some(_) => Err(format!("{name} is given twice")),
            None => Ok(()),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn rules_for(&self, object: &Value) -> Option<&Rules> {
        let (group, _) = split_api_version(object.text("apiVersion"));
        self.0
            .get(&(group.to_owned(), object.text("kind").to_owned()))
    }

    /// Answers a ConversionReview. The error is for a body that is none.
    pub(crate) fn review(&self, body: &[u8]) -> Result<Vec<u8>, String> {
        let review: Review<'_> = serde_json::from_slice(body)
            .map_err(|why| format!("the body is not a ConversionReview: {why}"))?;
        if review.kind != "ConversionReview" || !REVIEW_VERSIONS.contains(&&*review.api_version) {
            let known = REVIEW_VERSIONS.join(" or ");
            return Err(format!("the body is not a ConversionReview of {known}"));
        }
        let request = review.request;
        let objects = request.objects.into_iter().flatten();
        let converted = objects.map(|object| self.convert_raw(object, &request.desired));
        let (result, converted_objects) = match converted.collect() {
            Ok(converted) => (json!({"status": "Success"}), converted),
            Err(message) => {
                tracing::warn!(cause = ?message, "a review failed");
                (json!({"status": "Failure", "message": message}), Vec::new())
            }
        };
        let answer = Answer {
            api_version: review.api_version,
            kind: review.kind,
            response: Response {
                uid: request.uid,
                result,
                converted_objects,
            },
        };
        serde_json::to_vec(&answer).map_err(|why| why.to_string())
    }

    fn convert_raw(&self, object: &RawValue, desired: &str) -> Result<Box<RawValue>, String> {
        let object: Value = serde_json::from_str(object.get())
            .map_err(|why| format!("an object cannot be read: {why}"))?;
        let (group, version) = split_api_version(desired);
        let is_same_group = split_api_version(object.text("apiVersion")).0 == group;
        let Some(rules) = self.rules_for(&object).filter(|_| is_same_group) else {
            let (name, from) = (describe(&object), object.text("apiVersion"));
            return Err(format!(
                "there are no rules to convert {name} from {from} to {desired}"
            ));
        };
        let converted = rules.convert(object, version, OnFailure::Refuse)?;
        to_raw_value(&converted).map_err(|why| why.to_string())
    }
}

impl Rules {
    /// As `convert`, for an object that no server has pruned. It refuses one that would lose a field.
    pub(crate) fn convert_manifest(&self, object: Value, to: &str) -> Result<Value, String> {
        let from = split_api_version(object.text("apiVersion")).1;
        if let Some(at) = self.position(from).filter(|_| from != to) {
            let unknown = prune(&self.versions[at].schema, &mut object.clone())?;
            if let Some(field) = unknown.first() {
                let name = describe(&object);
                return Err(format!(
                    "{name} has the field {field}, which {from} does not have"
                ));
            }
        }
        self.convert(object, to, OnFailure::Refuse)
    }
}
