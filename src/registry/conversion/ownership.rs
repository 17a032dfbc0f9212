//! Field ownership where conversion moves fields between versions: it supplies the conversions that the pure
//! functions of `patch::managed` ask for.

use serde_json::Value;

use crate::codec::approximate_size;
use crate::load;
use crate::meta::{ApiError, KEPT_ANNOTATION, Lookup, Object};
use crate::patch::managed::{self, Manager, Versions};
use crate::registry::{Converter, Endpoint};
use crate::schema::conversion::{Kept, OnFailure};

impl Converter {
    /// Sets the `managedFields` of what an update or a patch made of `old`.
    pub(crate) async fn record_update(
        &self,
        endpoint: &Endpoint,
        old: Option<&Value>,
        object: &mut Value,
        manager: &Manager,
    ) {
        if spans_versions(endpoint, old) {
            let record = |versions: &Versions| {
                let mut object = object.clone();
                managed::record_update_across(
                    &endpoint.schema,
                    old,
                    &mut object,
                    manager,
                    Some(versions),
                );
                object
            };
            // The write itself needs no conversion, so a failing hook must not fail it.
            if let Ok(recorded) = Box::pin(self.across_versions(endpoint, record)).await {
                return *object = recorded;
            }
        }
        let blank = old.is_none().then(|| endpoint.blank()).flatten();
        managed::record_update(&endpoint.schema, old.or(blank.as_ref()), object, manager);
    }

    /// Merges an applied configuration. Without the hook it could miss a conflict, so then it fails.
    pub(crate) async fn merge_config(
        &self,
        endpoint: &Endpoint,
        old: Option<&Value>,
        config: &Value,
        manager: &Manager,
        force: bool,
    ) -> Result<Value, ApiError> {
        let apply = |versions: Option<&Versions>| {
            managed::apply(&endpoint.schema, old, config, manager, force, versions)
        };
        let mut merged = if spans_versions(endpoint, old) {
            Box::pin(self.across_versions(endpoint, |versions| apply(Some(versions)))).await??
        } else {
            apply(None)?
        };
        if let Some(old) = old.filter(|_| endpoint.has_conversion_rules()) {
            rescue_kept(&mut merged, old, manager);
        }
        Ok(merged)
    }

    /// Repeats `work`, each time with one more conversion, until it asks for none that it lacks.
    async fn across_versions<T>(
        &self,
        endpoint: &Endpoint,
        work: impl Fn(&Versions) -> T,
    ) -> Result<T, ApiError> {
        let hook = endpoint.conversion_hook().unwrap_or(&Value::Null);
        let rules = endpoint.conversion_rules().and_then(Result::ok);
        // A version that is no longer served need not have rules, and then counts as removed.
        let all = endpoint.versions.all.iter().filter(|other| {
            let (own, other) = (&endpoint.version, &other.version);
            rules.is_none_or(|rules| rules.connects(own, other) && rules.connects(other, own))
        });
        let schemas = all.map(|version| (version.api_version.clone(), version.schema.clone()));
        let mut versions = Versions::new(schemas.collect());
        loop {
            let outcome = work(&versions);
            let Some(wanted) = versions.take_wanted() else {
                return Ok(outcome);
            };
            let to = endpoint.sibling(&wanted.api_version).unwrap_or(endpoint);
            if endpoint.has_conversion_rules() {
                load::spend(endpoint.rules_cost(approximate_size(&wanted.object))).await;
                // These objects are partial, or the very ones that a write is about to mend.
                let converted =
                    endpoint.convert_by_rules(wanted.object.clone(), to, OnFailure::Skip)?;
                versions.supply(wanted, converted);
                continue;
            }
            // Not pruned: an apply's result has to reach validation as it is.
            let converted = self
                .convert_by_hook(hook, vec![wanted.object.clone()], to)
                .await?
                .pop();
            versions.supply(wanted, converted.unwrap_or_default());
        }
    }
}

fn spans_versions(endpoint: &Endpoint, old: Option<&Value>) -> bool {
    let mut entries = old
        .into_iter()
        .flat_map(|old| old.list("metadata.managedFields"));
    endpoint.moves_fields() && entries.any(|entry| entry["apiVersion"] != endpoint.api_version)
}

/// An applier that gives up its last annotation takes the whole map along, with the entries that nobody owns.
/// The values of other versions must not go that way.
fn rescue_kept(merged: &mut Value, old: &Value, manager: &Manager) {
    let Some(kept) = Kept::text(old).filter(|_| !merged.has("metadata.annotations")) else {
        return;
    };
    let owned_others = |entry: &Value| {
        let owned = entry.at("fieldsV1.f:metadata.f:annotations");
        entry["manager"] == manager.name
            && entry["operation"] == "Apply"
            && owned.is_object()
            && owned.get(format!("f:{KEPT_ANNOTATION}")).is_none()
    };
    if old.list("metadata.managedFields").iter().any(owned_others) {
        merged.set_meta("annotations", serde_json::json!({KEPT_ANNOTATION: kept}));
    }
}
