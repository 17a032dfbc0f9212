//! Field ownership where a webhook moves fields between versions: it supplies the conversions that the pure
//! functions of `patch::managed` ask for.

use serde_json::Value;

use crate::meta::{ApiError, Lookup};
use crate::patch::managed::{self, Manager, Versions};
use crate::registry::{Converter, Endpoint};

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
        match spans_versions(endpoint, old) {
            true => {
                Box::pin(self.across_versions(endpoint, |versions| apply(Some(versions)))).await?
            }
            false => apply(None),
        }
    }

    /// Repeats `work`, each time with one more conversion, until it asks for none that it lacks.
    async fn across_versions<T>(
        &self,
        endpoint: &Endpoint,
        work: impl Fn(&Versions) -> T,
    ) -> Result<T, ApiError> {
        let hook = endpoint.conversion_hook().unwrap_or(&Value::Null);
        let all = endpoint.versions.all.iter();
        let schemas = all.map(|version| (version.api_version.clone(), version.schema.clone()));
        let mut versions = Versions::new(schemas.collect());
        loop {
            let outcome = work(&versions);
            let Some(wanted) = versions.take_wanted() else {
                return Ok(outcome);
            };
            let to = endpoint.sibling(&wanted.api_version).unwrap_or(endpoint);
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
    endpoint.conversion_hook().is_some()
        && entries.any(|entry| entry["apiVersion"] != endpoint.api_version)
}
