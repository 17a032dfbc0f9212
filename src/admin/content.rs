//! One object as the page shows it.

use serde::Serialize;
use serde_json::Value;

use super::Name;
use super::source::Source;
use crate::codec::to_yaml;
use crate::meta::{ApiError, Lookup, ObjectKey};

const HIDDEN: &str = "(hidden)";

#[derive(Debug, Serialize)]
pub(crate) struct Content {
    object: Name,
    terminating: bool,
    /// Those of a namespace's spec too.
    finalizers: Vec<String>,
    /// Without `managedFields`, and without a Secret's values.
    yaml: String,
}

pub(crate) async fn content(
    source: &mut impl Source,
    key: &ObjectKey,
) -> Result<Content, ApiError> {
    let object = source.whole(key).await?;
    let mut object = object.ok_or_else(|| ApiError::NotFound(key.clone()))?;
    object.unset("metadata.managedFields");
    if key.resource.as_str() == "secrets" {
        hide_values(&mut object);
    }
    let in_spec = object.texts("spec.finalizers");
    let in_spec = in_spec.filter(|_| key.resource.is_namespaces());
    let finalizers = object.texts("metadata.finalizers").chain(in_spec);
    Ok(Content {
        object: key.into(),
        terminating: object.has("metadata.deletionTimestamp"),
        finalizers: finalizers.map(str::to_owned).collect(),
        yaml: to_yaml(&object),
    })
}

/// The annotations too: kubectl and other tools keep a copy of the whole Secret in one.
fn hide_values(secret: &mut Value) {
    for path in ["data", "stringData", "metadata.annotations"] {
        let entries = secret.at_mut(path).and_then(Value::as_object_mut);
        for value in entries.into_iter().flat_map(|map| map.values_mut()) {
            *value = HIDDEN.into();
        }
    }
}
