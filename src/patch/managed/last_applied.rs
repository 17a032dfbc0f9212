//! The move from kubectl's client-side apply, which keeps the last configuration in an annotation.

use serde_json::{Map, Value};

use super::changes::Changes;
use super::config;
use super::fieldset::{FieldSet, go_json};
use super::shape::Shape;
use crate::codec;
use crate::meta::MAX_ANNOTATION_BYTES;

/// The manager of `kubectl apply --server-side`.
pub(super) const KUBECTL: &str = "kubectl";
const ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The fields that still are as client-side apply left them. kubectl may take these over without force.
pub(super) fn untouched_fields(live: &Value, shape: Shape<'_>) -> Option<FieldSet> {
    let last = codec::json(
        live["metadata"]["annotations"][ANNOTATION]
            .as_str()?
            .as_bytes(),
    )
    .ok()?
    .value;
    if last["apiVersion"] != live["apiVersion"] {
        return None;
    }
    let mut fields = config::claims(&last, shape, &[]);
    Changes::between(&last, live, shape, &[]).withdraw_from(&mut fields);
    Some(fields)
}

/// Keeps the annotation current, if there is one, so that the user can go back.
pub(super) fn refresh(object: &mut Value, config: &Value) {
    let is_in_use = |annotations: &&mut Map<_, _>| {
        annotations
            .get(ANNOTATION)
            .is_some_and(|text: &Value| text != "")
    };
    let Some(annotations) = annotations(object).filter(is_in_use) else {
        return;
    };
    let mut config = config.clone();
    if let Some(own) = self::annotations(&mut config) {
        own.remove(ANNOTATION);
    }
    annotations.insert(ANNOTATION.to_owned(), (go_json(&config) + "\n").into());
    let sizes = annotations
        .iter()
        .map(|(key, value)| key.len() + value.as_str().map_or(0, str::len));
    if sizes.sum::<usize>() > MAX_ANNOTATION_BYTES {
        annotations.remove(ANNOTATION);
    }
}

fn annotations(object: &mut Value) -> Option<&mut Map<String, Value>> {
    object.pointer_mut("/metadata/annotations")?.as_object_mut()
}
