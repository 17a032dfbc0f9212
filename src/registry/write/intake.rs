//! Making what a client sent into an object of its type: checked, pruned and defaulted.

use serde_json::Value;

use crate::meta::{ApiError, FieldPath, KubernetesVersion, Object, ObjectKey, normalize_metadata};
use crate::registry::{FieldValidation, Request, ResourceType};
use crate::schema::builtin::Record;

/// Where an object came from, which decides how a fault in it is reported.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    Body,
    Patch,
    Apply,
}

impl ResourceType {
    /// `duplicates` are the fields that the decoder saw twice.
    pub(crate) fn prune_and_default(
        &self,
        object: &mut Value,
        duplicates: &[String],
        source: Source,
        request: &Request,
    ) -> Result<(), ApiError> {
        self.check_type(object, source)?;
        let unknown = match source {
            Source::Apply => self.shape_applied(object),
            Source::Body | Source::Patch => self.shape(object),
        };
        let faults = unknown.and_then(|unknown| {
            let describe = |path: &String| self.describe_unknown(path);
            report_faults(duplicates, unknown.iter().map(describe), request)
        });
        faults.map_err(|why| match source {
            Source::Body => undecodable(&self.kind, &self.version, &why),
            Source::Patch | Source::Apply => bad_patch(object, why),
        })?;
        self.strategy.apply_defaults(object);
        Ok(())
    }

    /// A field that is unknown although its kind lists it belongs to a later version.
    fn describe_unknown(&self, path: &str) -> String {
        let record = self
            .schema
            .record
            .and_then(|any| any.downcast_ref::<Record>());
        match record
            .and_then(|record| record.field_at(path))
            .map(|field| field.since)
        {
            Some(since) if since > KubernetesVersion::default() => {
                format!("{} {}", unknown_field(path), since.advice())
            }
            _ => unknown_field(path),
        }
    }

    /// Drops what the schema does not know, and gives the paths of those fields.
    pub(crate) fn shape(&self, object: &mut Value) -> Result<Vec<String>, String> {
        if object["metadata"].is_null() {
            object.child_mut("metadata");
        }
        let mut unknown = normalize_metadata(&mut object["metadata"])?;
        unknown.extend(self.strategy.normalize(&self.schema, object)?);
        Ok(unknown)
    }

    /// An apply's result keeps the nulls that its schema forbids, so that validation refuses them.
    fn shape_applied(&self, object: &mut Value) -> Result<Vec<String>, String> {
        if !self.is_custom() {
            return self.shape(object);
        }
        object.child_mut("metadata");
        normalize_metadata(&mut object["metadata"])?;
        crate::schema::prune_applied(&self.schema, object).map(|()| Vec::new())
    }

    fn check_type(&self, object: &mut Value, source: Source) -> Result<(), ApiError> {
        let unrecognized = |object: &Value, why: String| match source {
            Source::Body => ApiError::BadRequest(format!(
                "the object provided is unrecognized (must be of type {}): {why}",
                self.kind
            )),
            Source::Patch | Source::Apply => bad_patch(object, why),
        };
        if !object.is_object() {
            return Err(unrecognized(object, "it is not a JSON object".to_owned()));
        }
        for (field, name, expected) in [
            ("kind", "Kind", &self.kind),
            ("apiVersion", "apiVersion", &self.api_version),
        ] {
            match object[field].as_str() {
                Some(given) if !given.is_empty() => {}
                // A typed client leaves them out, since the URL says the same.
                _ if !self.is_custom() => object[field] = expected.as_str().into(),
                _ => return Err(unrecognized(object, format!("Object '{name}' is missing"))),
            }
        }
        let (given, expected) = (
            object["apiVersion"].as_str().unwrap_or_default(),
            &self.api_version,
        );
        if given != expected {
            return Err(ApiError::BadRequest(format!(
                "the API version in the data ({given}) does not match the expected API version ({expected})"
            )));
        }
        match object["kind"].as_str().unwrap_or_default() {
            kind if kind == self.kind => Ok(()),
            kind if self.is_custom() => {
                let cause = FieldPath::from("kind").invalid(kind, format!("must be {}", self.kind));
                Err(ApiError::invalid(
                    self.group(),
                    kind,
                    object.meta_str("name"),
                    vec![cause],
                ))
            }
            kind => Err(ApiError::BadRequest(format!(
                "{kind} in version {:?} cannot be handled as a {}",
                self.version, self.kind
            ))),
        }
    }

    /// Makes the object's namespace that of the request, which it may leave out but not contradict.
    pub(crate) fn check_namespace(
        &self,
        object: &mut Value,
        namespace: &str,
    ) -> Result<(), ApiError> {
        match object.meta_str("namespace") {
            _ if !self.namespaced => object.set_meta("namespace", Value::Null),
            "" => object.set_meta("namespace", namespace),
            own if own == namespace => {}
            _ => {
                let why = "the namespace of the provided object does not match the namespace sent on the request";
                return Err(ApiError::BadRequest(why.to_owned()));
            }
        }
        Ok(())
    }

    /// As `place`, for a request that names the object too.
    pub(crate) fn check_name(&self, object: &mut Value, key: &ObjectKey) -> Result<(), ApiError> {
        self.check_namespace(object, &key.namespace)?;
        match object.meta_str("name") {
            name if name == &*key.name => Ok(()),
            "" => Err(ApiError::BadRequest(format!(
                "the name of the object ({} based on URL) was undeterminable: name must be provided",
                key.name
            ))),
            name => Err(ApiError::BadRequest(format!(
                "the name of the object ({name}) does not match the name on the URL ({})",
                key.name
            ))),
        }
    }
}

pub(crate) fn undecodable(kind: &str, version: &str, why: &str) -> ApiError {
    ApiError::BadRequest(format!(
        "{kind} in version {version:?} cannot be handled as a {kind}: {why}"
    ))
}

fn bad_patch(patched: &Value, why: String) -> ApiError {
    ApiError::invalid(
        "",
        "",
        "",
        vec![FieldPath::from("patch").invalid(patched.to_string(), why)],
    )
}

pub(crate) fn report_fields(
    duplicates: &[String],
    unknown: &[String],
    request: &Request,
) -> Result<(), String> {
    report_faults(
        duplicates,
        unknown.iter().map(|path| unknown_field(path)),
        request,
    )
}

fn unknown_field(path: &str) -> String {
    format!("unknown field {path:?}")
}

fn report_faults(
    duplicates: &[String],
    unknown: impl Iterator<Item = String>,
    request: &Request,
) -> Result<(), String> {
    let duplicates = duplicates
        .iter()
        .map(|path| format!("duplicate field {path:?}"));
    let faults: Vec<_> = duplicates.chain(unknown).collect();
    match request.validation {
        FieldValidation::Strict if !faults.is_empty() => {
            return Err(format!("strict decoding error: {}", faults.join(", ")));
        }
        FieldValidation::Warn => request.warn(faults),
        FieldValidation::Strict | FieldValidation::Ignore => {}
    }
    Ok(())
}
