//! Conversion by the rules in a CRD's annotation, and what a client may do to the values that they keep.

use serde_json::Value;

use super::hook::ConversionError;
use crate::codec::approximate_size;
use crate::meta::{FieldError, FieldPath, KEPT_ANNOTATION, Lookup};
use crate::registry::write::strategy::{Change, Part};
use crate::registry::{Endpoint, ResourceType};
use crate::schema::conversion::{Kept, OnFailure};

impl Endpoint {
    /// Whether the versions may have the same value at different paths.
    pub(crate) fn moves_fields(&self) -> bool {
        self.has_conversion_rules() || self.conversion_hook().is_some()
    }

    /// What it may cost to convert so many bytes by the rules, for `load::spend`.
    pub(crate) fn rules_cost(&self, bytes: usize) -> usize {
        let rules = self.conversion_rules().and_then(Result::ok);
        rules.map_or(0, |rules| bytes.saturating_mul(rules.weight()))
    }

    /// Converts and prunes. An object of a version that the CRD no longer has is only pruned, as without rules.
    pub(crate) fn convert_by_rules(
        &self,
        mut object: Value,
        to: &ResourceType,
        on_failure: OnFailure,
    ) -> Result<Value, ConversionError> {
        let is_defined = self.sibling(object.text("apiVersion")).is_some();
        let converted = match self.conversion_rules().filter(|_| is_defined) {
            Some(Ok(rules)) => rules.convert(object, &to.version, on_failure),
            Some(Err(why)) if on_failure == OnFailure::Refuse && !is_terminating(&object) => {
                Err(why.to_owned())
            }
            _ => {
                object["apiVersion"] = to.api_version.as_str().into();
                let pruned = to.strategy.normalize(&to.schema, &mut object);
                pruned.map(|_| object)
            }
        };
        let mut converted = converted.map_err(ConversionError::of_object)?;
        converted["kind"] = to.kind.as_str().into();
        Ok(converted)
    }

    /// What `check_kept` may cost, for `load::spend`.
    pub(crate) fn kept_cost(&self, object: &Value, old: Option<&Value>) -> usize {
        if !self.has_conversion_rules() || Kept::text(object) == old.and_then(Kept::text) {
            return 0;
        }
        crate::load::COSTLY + 16 * self.rules_cost(approximate_size(object))
    }

    /// The annotation writes fields of other versions. So a client that changes it is held to their schemas, and
    /// cannot reach the status through it.
    pub(crate) fn check_kept(&self, object: &mut Value, change: Change<'_>) -> Vec<FieldError> {
        if !self.has_conversion_rules() || Kept::text(object) == change.old.and_then(Kept::text) {
            return Vec::new();
        }
        let at = FieldPath::from("metadata.annotations").index(KEPT_ANNOTATION);
        let Some(mut kept) = Kept::read(object) else {
            return vec![at.forbidden(
                "it is not as the server wrote it; send it back unchanged, or remove it",
            )];
        };
        if self.has_status {
            kept.adopt_status(&change.old.and_then(Kept::read).unwrap_or_default());
        }
        let mut without = object.clone();
        Kept::default().write(&mut without);
        kept.clone().write(object);
        let mut errors = Vec::new();
        for version in &self.versions.all {
            if version.version == self.version || kept.versions().all(|own| own != version.version)
            {
                continue;
            }
            let seen = |object: &Value| {
                let converted = self.convert_by_rules(object.clone(), version, OnFailure::Skip);
                let mut converted = converted.ok()?;
                version.strategy.apply_defaults(&mut converted);
                Some(converted)
            };
            let old = change.old.and_then(seen);
            let change = Change {
                old: old.as_ref(),
                part: Part::Whole,
                now: change.now,
            };
            let faults = |object: &Value| -> Vec<String> {
                let errors = seen(object).map(|seen| version.strategy.validate(&seen, change));
                errors.iter().flatten().map(ToString::to_string).collect()
            };
            let unrelated = faults(&without);
            let own = faults(object)
                .into_iter()
                .filter(|fault| !unrelated.contains(fault));
            errors
                .extend(own.map(|fault| at.forbidden(format!("in {}, {fault}", version.version))));
        }
        errors
    }
}

fn is_terminating(object: &Value) -> bool {
    object.has("metadata.deletionTimestamp")
}
