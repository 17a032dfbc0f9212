//! The scale subresource: an object seen as an `autoscaling/v1` Scale.

use serde::Deserialize;
use serde_json::{Value, json};

use super::apply::check_config;
use super::intake::{report_fields, undecodable};
use super::strategy::Part;
use super::update::Update;
use crate::meta::{ApiError, FieldError, FieldPath, Lookup, Object, normalize_metadata};
use crate::patch::managed::{self, Manager, SCALE_VERSION};
use crate::registry::read::table;
use crate::registry::{Endpoint, Input, ResourceType};
use crate::schema::builtin;
use crate::store::Document;

/// The replicas of an object that has none, until a write sets them.
const UNSET: i64 = i32::MIN as i64;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ScalePaths {
    spec_replicas_path: String,
    status_replicas_path: String,
    label_selector_path: Option<String>,
}

impl ScalePaths {
    pub(crate) fn of_workloads() -> Self {
        Self {
            spec_replicas_path: ".spec.replicas".to_owned(),
            status_replicas_path: ".status.replicas".to_owned(),
            label_selector_path: Some(".spec.selector".to_owned()),
        }
    }

    pub(crate) fn validate(&self, object: &Value, part: Part) -> Vec<FieldError> {
        let spec = (part != Part::Status).then_some(&self.spec_replicas_path);
        let counts = spec
            .into_iter()
            .chain([&self.status_replicas_path])
            .filter_map(|path| {
                let at = FieldPath::from(path.as_str());
                match access(object, path, "int64").map(|found| found.and_then(Value::as_i64)) {
                    Err(why) => Some(at.invalid(0, why)),
                    Ok(Some(count @ ..0)) => {
                        Some(at.invalid(count, "should be a non-negative integer"))
                    }
                    Ok(Some(count)) if count > i32::MAX.into() => Some(at.invalid(
                        count,
                        format!("should be less than or equal to {}", i32::MAX),
                    )),
                    Ok(_) => None,
                }
            });
        let selector = self.label_selector_path.iter().filter_map(|path| {
            let why = access(object, path, "string").err()?;
            Some(FieldPath::from(path.as_str()).invalid("", why))
        });
        counts.chain(selector).collect()
    }

    pub(crate) fn scale_of(&self, object: &Value) -> Value {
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

    pub(crate) fn set_replicas(&self, object: &mut Value, replicas: Value) {
        object.put(self.spec_replicas_path.trim_start_matches('.'), replicas);
    }
}

/// The value at a path, which must be of a Go type. The error has the words of Go's accessors.
fn access<'a>(object: &'a Value, path: &str, expected: &str) -> Result<Option<&'a Value>, String> {
    let mismatch = |at: &str, value: &Value, expected: &str| {
        format!(
            "{at} accessor error: {} is of the type {}, expected {expected}",
            go_text(value),
            go_type(value)
        )
    };
    let (mut value, mut walked) = (object, String::new());
    for name in path.split('.').skip(1) {
        walked = format!("{walked}.{name}");
        value = match (value, value.get(name)) {
            (_, Some(field)) => field,
            (Value::Object(_) | Value::Null, None) => return Ok(None),
            (other, None) => return Err(mismatch(&walked, other, "map[string]interface{}")),
        };
    }
    if go_type(value) == expected {
        Ok(Some(value))
    } else {
        Err(mismatch(path, value, expected))
    }
}

fn go_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "<nil>",
        Value::Bool(_) => "bool",
        Value::Number(number) if number.is_i64() => "int64",
        Value::Number(_) => "float64",
        Value::String(_) => "string",
        Value::Array(_) => "[]interface {}",
        Value::Object(_) => "map[string]interface {}",
    }
}

fn go_text(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(" ");
    match value {
        Value::Null => "<nil>".to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) => format!("[{}]", joined(items.iter().map(go_text).collect())),
        Value::Object(fields) => {
            let pairs = fields
                .iter()
                .map(|(name, value)| format!("{name}:{}", go_text(value)));
            format!("map[{}]", joined(pairs.collect()))
        }
        other => other.to_string(),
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
    pub(crate) fn view(&self, part: Part, document: Document) -> Result<Document, ApiError> {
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
}

impl Endpoint {
    /// The object after its Scale is replaced, patched or applied, with its `managedFields`.
    pub(crate) fn rescaled(
        &self,
        update: Update<'_>,
        old: &Value,
        manager: Manager,
    ) -> Result<Value, ApiError> {
        let (paths, schema) = (self.scale_paths()?, builtin::scale_schema());
        let path_in = |api_version: &str| {
            let own = self
                .sibling(api_version)
                .and_then(|version| version.scale.as_ref());
            own.unwrap_or(paths).spec_replicas_path.clone()
        };
        let manager = Manager {
            api_version: SCALE_VERSION.to_owned(),
            ..manager
        };
        let mut live = paths.scale_of(old);
        if lookup(old, &paths.spec_replicas_path).is_null() {
            live["spec"]["replicas"] = UNSET.into();
        }
        managed::lend_to_scale(old, &path_in, &mut live);
        let (mut scale, duplicates) = match update.input {
            Input::Patch(patch) => (patch.apply(live.clone(), &schema)?, patch.duplicates()),
            Input::Replace(body) => (body.value.clone(), &body.duplicates[..]),
            Input::Apply { config, force } => {
                check_config(config, SCALE_VERSION, "Scale", update.request)?;
                (
                    managed::apply(&schema, Some(&live), &config.value, &manager, *force, None)?,
                    &[][..],
                )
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
        self.check_name(&mut scale, update.key)?;
        if !matches!(update.input, Input::Apply { .. }) {
            managed::record_update(&schema, Some(&live), &mut scale, &manager);
        }
        let replicas = scale.int("spec.replicas");
        if replicas == UNSET {
            let why = format!(
                "the spec replicas field {:?} cannot be empty",
                paths.spec_replicas_path
            );
            return Err(ApiError::BadRequest(why));
        }
        let mut object = old.clone();
        paths.set_replicas(&mut object, replicas.into());
        managed::return_from_scale(&mut object, &path_in, &scale);
        for precondition in ["uid", "resourceVersion"] {
            object.set_meta(precondition, scale["metadata"][precondition].take());
        }
        Ok(object)
    }
}
