//! The rules for writing a custom resource, which come from one version of its CRD.

use std::sync::{Arc, OnceLock};

use serde_json::Value;
use serde_json::value::RawValue;

use crate::codec::approximate_size;
use crate::load::COSTLY;
use crate::meta::{Fault, FieldError, FieldPath, KubernetesVersion};
use crate::registry::write::scale::ScalePaths;
use crate::registry::write::strategy::{Change, Generation, Part, Strategy};
use crate::schema::{self, JsonPath, Schema, Validator, Verdict};

pub(crate) struct CustomStrategy {
    schema: Arc<Schema>,
    raw: Box<RawValue>,
    /// Compiled at the first write: readers do not pay for it.
    validator: OnceLock<Result<Validator, String>>,
    selectable: Vec<(String, JsonPath)>,
    scale: Option<ScalePaths>,
    kubernetes: KubernetesVersion,
}

impl CustomStrategy {
    pub(crate) fn new(
        schema: Arc<Schema>,
        raw: &RawValue,
        selectable_fields: &Value,
        scale: Option<ScalePaths>,
        kubernetes: KubernetesVersion,
    ) -> Self {
        let paths = selectable_fields
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|field| field["jsonPath"].as_str());
        let selectable = paths.filter_map(|path| {
            Some((
                path.trim_start_matches('.').to_owned(),
                JsonPath::parse(path).ok()?,
            ))
        });
        Self {
            schema,
            raw: raw.to_owned(),
            validator: OnceLock::new(),
            selectable: selectable.collect(),
            scale,
            kubernetes,
        }
    }

    fn validator(&self) -> &Result<Validator, String> {
        self.validator.get_or_init(|| {
            let raw: Value =
                serde_json::from_str(self.raw.get()).map_err(|error| error.to_string())?;
            Validator::compile(&raw, &self.schema, self.kubernetes)
        })
    }

    fn selectable_path(&self, field: &str) -> Option<&JsonPath> {
        self.selectable
            .iter()
            .find(|(name, _)| name == field)
            .map(|(_, path)| path)
    }
}

impl Strategy for CustomStrategy {
    fn generation(&self) -> Generation {
        Generation::Content
    }

    fn allows_unconditional_update(&self) -> bool {
        false
    }

    fn status_writes_metadata(&self) -> bool {
        false
    }

    fn normalize(&self, _whole: &Schema, object: &mut Value) -> Result<Vec<String>, String> {
        schema::prune(&self.schema, object)
    }

    fn apply_defaults(&self, object: &mut Value) {
        schema::apply_defaults(&self.schema, object);
    }

    fn validate(&self, object: &Value, change: Change<'_>) -> Vec<FieldError> {
        self.judge(object, change).errors
    }

    fn judge(&self, object: &Value, change: Change<'_>) -> Verdict {
        let mut verdict = match (self.validator(), change.part) {
            (Ok(validator), Part::Status) => validator.validate_status(object, change.old),
            (Ok(validator), _) => validator.validate(object, change.old),
            (Err(why), _) => vec![FieldPath::default().error(
                Fault::Internal,
                None,
                format!("the schema cannot be used: {why}"),
            )]
            .into(),
        };
        if let Some(scale) = &self.scale {
            verdict.errors.extend(scale.validate(object, change.part));
        }
        verdict
    }

    fn validation_cost(&self, object: &Value, part: Part) -> usize {
        let known = match (self.validator.get(), part) {
            (Some(Ok(validator)), Part::Status) => validator.status_cost(object),
            (Some(Ok(validator)), _) => validator.cost(object),
            (Some(Err(_)), _) => Some(0),
            (None, _) => None,
        };
        // Until the schema is compiled, nothing says how costly its patterns and rules are.
        known.unwrap_or_else(|| COSTLY + 16 * self.raw.get().len() + 64 * approximate_size(object))
    }

    fn is_selectable(&self, field: &str) -> bool {
        self.selectable_path(field).is_some()
    }

    fn selected_value(&self, object: &Value, field: &str) -> String {
        match self
            .selectable_path(field)
            .and_then(|path| path.first(object))
        {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
        }
    }
}
