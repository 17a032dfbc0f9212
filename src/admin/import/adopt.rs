//! Checking one imported object. Unlike a create, this keeps all that a server once decided.

use serde_json::Value;
use uuid::Uuid;

use super::Import;
use crate::codec::check_depth;
use crate::meta::{self, ApiError, FieldPath, Object, ObjectKey, format_time};
use crate::registry::admission::no_effect_warning;
use crate::registry::write::check_size;
use crate::registry::write::intake::Source;
use crate::registry::write::strategy::{Change, Generation, Part};
use crate::registry::{Endpoint, Request};
use crate::store::Draft;

pub(super) struct Adopted {
    pub key: ObjectKey,
    pub object: Value,
    pub draft: Draft,
    /// False for a manifest that no server has seen.
    pub had_uid: bool,
    pub warnings: Vec<String>,
}

impl Import<'_> {
    pub(super) async fn adopt(&mut self, mut object: Value) -> Result<Adopted, ApiError> {
        check_depth(&object).map_err(ApiError::BadRequest)?;
        let (registry, request) = (self.registry, Request::internal(""));
        let (endpoint, may_stay) = self.types.find(registry, &object).await?;
        endpoint.prune_and_default(&mut object, &[], Source::Body, &request)?;
        let dropped = request.take_warnings().into_iter();
        let mut warnings: Vec<_> = dropped.map(|field| format!("{field} is dropped")).collect();
        warnings.extend(no_effect_warning(&endpoint.resource, &object).map(str::to_owned));
        let namespace = match object.meta_str("namespace") {
            "" => "default".to_owned(),
            own => own.to_owned(),
        };
        endpoint.check_namespace(&mut object, &namespace)?;
        let had_uid = !object.meta_str("uid").is_empty();
        self.complete(&endpoint, &mut object, had_uid);

        if self.options.skip_validation && !endpoint.resource.is_definitions() {
            let (rule, at) = (endpoint.strategy.name_rule(), FieldPath::from("metadata"));
            let errors =
                meta::validate_metadata(&object["metadata"], endpoint.namespaced, rule, &at);
            if !errors.is_empty() {
                return Err(endpoint.invalid(object.meta_str("name"), errors));
            }
        } else {
            let valid = registry
                .writer
                .validate(&endpoint, object, None, Part::Whole, &request);
            object = valid.await?;
        }
        let draft = if may_stay {
            Draft::new(&object, endpoint.form)?
        } else {
            registry.converter.draft(&endpoint, &object).await?.0
        };
        check_size(&draft)?;
        Ok(Adopted {
            key: endpoint.key(&namespace, object.meta_str("name")),
            object,
            draft,
            had_uid,
            warnings,
        })
    }

    /// Fills in what a create would have, where the input has nothing.
    fn complete(&self, endpoint: &Endpoint, object: &mut Value, had_uid: bool) {
        let now = self.registry.clock.now();
        object.set_meta("resourceVersion", Value::Null);
        object.set_meta("selfLink", Value::Null);
        let generation = (endpoint.strategy.generation() != Generation::Absent).then_some(1);
        for (field, value) in [
            ("uid", Value::from(Uuid::new_v4().to_string())),
            ("creationTimestamp", format_time(now).into()),
            ("generation", generation.into()),
        ] {
            if object["metadata"][field].is_null() || object["metadata"][field] == "" {
                object.set_meta(field, value);
            }
        }
        let is_definition = endpoint.resource.is_definitions();
        let status = object["status"].clone();
        let has_status = if is_definition {
            status["storedVersions"][0].is_string()
        } else {
            status.as_object().is_some_and(|fields| !fields.is_empty())
        };
        if !had_uid || (is_definition && !has_status) {
            let (old, part) = (None, Part::Whole);
            endpoint.strategy.prepare(object, Change { old, part, now });
            if has_status {
                object["status"] = status;
            }
        }
    }
}
