//! The scale subresource: an object seen as an `autoscaling/v1` Scale.

use serde::Deserialize;
use serde_json::{Value, json};

use super::intake::{report_fields, undecodable};
use super::strategy::Part;
use super::update::Update;
use super::{Input, ResourceType, table};
use crate::meta::{ApiError, FieldError, FieldPath, Lookup, Object, normalize_metadata};
use crate::schema::builtin;
use crate::store::Document;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ScalePaths {
    spec_replicas_path: String,
    status_replicas_path: String,
    label_selector_path: Option<String>,
}

impl ScalePaths {
    pub(super) fn of_workloads() -> Self {
        Self {
            spec_replicas_path: ".spec.replicas".to_owned(),
            status_replicas_path: ".status.replicas".to_owned(),
            label_selector_path: Some(".spec.selector".to_owned()),
        }
    }

    pub(super) fn validate(&self, object: &Value, part: Part) -> Vec<FieldError> {
        let spec = (part != Part::Status).then_some(&self.spec_replicas_path);
        let counts = spec
            .into_iter()
            .chain([&self.status_replicas_path])
            .filter_map(|path| {
                let (value, at) = (lookup(object, path), FieldPath::from(path.as_str()));
                match value.as_i64() {
                    None if value.is_null() => None,
                    None => Some(at.invalid(
                        0,
                        format!("{path} accessor error: {value} is not an integer"),
                    )),
                    Some(count @ ..0) => {
                        Some(at.invalid(count, "should be a non-negative integer"))
                    }
                    Some(count) if count > i32::MAX.into() => Some(at.invalid(
                        count,
                        format!("should be less than or equal to {}", i32::MAX),
                    )),
                    Some(_) => None,
                }
            });
        let selector =
            self.label_selector_path
                .iter()
                .filter_map(|path| match lookup(object, path) {
                    Value::Null | Value::String(_) => None,
                    other => Some(FieldPath::from(path.as_str()).invalid(
                        "",
                        format!("{path} accessor error: {other} is not a string"),
                    )),
                });
        counts.chain(selector).collect()
    }

    fn scale_of(&self, object: &Value) -> Value {
        let mut scale = json!({
            "apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {},
            "status": {"replicas": lookup(object, &self.status_replicas_path).as_i64().unwrap_or(0)},
        });
        for field in [
            "name",
            "namespace",
            "uid",
            "resourceVersion",
            "creationTimestamp",
        ] {
            scale.set_meta(field, object["metadata"][field].clone());
        }
        if let Some(replicas @ 1..) = lookup(object, &self.spec_replicas_path).as_i64() {
            scale["spec"]["replicas"] = replicas.into();
        }
        let selector = match self
            .label_selector_path
            .as_ref()
            .map(|path| lookup(object, path))
        {
            Some(Value::String(text)) => text.clone(),
            // Built-in kinds hold a structure, or just the labels.
            Some(labels @ Value::Object(fields)) if fields.values().all(Value::is_string) => {
                table::label_text(labels)
            }
            Some(selector @ Value::Object(_)) => table::selector_text(selector),
            _ => String::new(),
        };
        if !selector.is_empty() {
            scale["status"]["selector"] = selector.into();
        }
        scale
    }

    fn set_replicas(&self, object: &mut Value, replicas: Value) {
        object.put(self.spec_replicas_path.trim_start_matches('.'), replicas);
    }
}

fn lookup<'a>(object: &'a Value, path: &str) -> &'a Value {
    object.at(path.trim_start_matches('.'))
}

impl ResourceType {
    fn scale_paths(&self) -> Result<&ScalePaths, ApiError> {
        self.scale.as_ref().ok_or(ApiError::NoRoute)
    }

    /// An object as one of its parts shows it.
    pub(super) fn view(&self, part: Part, document: Document) -> Result<Document, ApiError> {
        if part != Part::Scale {
            return Ok(document);
        }
        let (paths, object) = (self.scale_paths()?, document.to_value()?);
        if lookup(&object, &paths.spec_replicas_path).is_null() {
            let path = &paths.spec_replicas_path;
            return Err(ApiError::Internal(format!(
                "the spec replicas field {path:?} does not exist"
            )));
        }
        Ok(Document::encode(&paths.scale_of(&object)))
    }

    /// The object after its Scale is replaced or patched.
    pub(super) fn rescaled(&self, update: Update<'_>, old: &Value) -> Result<Value, ApiError> {
        let (paths, schema) = (self.scale_paths()?, builtin::scale_schema());
        let (mut scale, duplicates) = match update.input {
            Input::Patch(patch) => (
                patch.apply(paths.scale_of(old), &schema)?,
                patch.duplicates(),
            ),
            Input::Replace(body) | Input::Apply { config: body, .. } => {
                (body.value.clone(), &body.duplicates[..])
            }
        };
        let shape = |scale: &mut Value| {
            if !scale.is_object() || scale["kind"].as_str().is_some_and(|kind| kind != "Scale") {
                return Err("it is not a Scale".to_owned());
            }
            scale.child_mut("metadata");
            let unknown = [
                normalize_metadata(&mut scale["metadata"])?,
                builtin::normalize(&schema, scale)?,
            ]
            .concat();
            report_fields(duplicates, &unknown, update.request)
        };
        shape(&mut scale).map_err(|why| undecodable("Scale", "v1", &why))?;
        self.place_at(&mut scale, update.key)?;
        let mut object = old.clone();
        paths.set_replicas(
            &mut object,
            scale["spec"]["replicas"].as_i64().unwrap_or(0).into(),
        );
        for precondition in ["uid", "resourceVersion"] {
            object.set_meta(precondition, scale["metadata"][precondition].take());
        }
        Ok(object)
    }

    /// An applied Scale, as the configuration of the object that says the same.
    pub(super) fn scale_config(&self, scale: &Value) -> Result<Value, ApiError> {
        let mut config = json!({"apiVersion": self.api_version, "kind": self.kind});
        for field in ["name", "namespace", "uid", "resourceVersion"] {
            config.set_meta(field, scale["metadata"][field].clone());
        }
        if let Some(replicas) = scale["spec"].get("replicas") {
            self.scale_paths()?
                .set_replicas(&mut config, replicas.clone());
        }
        Ok(config)
    }
}
