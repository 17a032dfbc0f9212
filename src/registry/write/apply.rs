//! Server-side apply.

use serde_json::Value;

use super::intake::{Source, report_fields};
use super::strategy::Part;
use super::update::Update;
use crate::codec::Decoded;
use crate::meta::{
    ApiError, Lookup, Object, dedup_owner_references, same_except, split_api_version,
};
use crate::patch::managed::Manager;
use crate::registry::{Input, Request, Writer};

impl Writer {
    /// The object that results from an applied configuration.
    pub(crate) async fn merge_applied(
        &self,
        update: Update<'_>,
        old: Option<&Value>,
        config: &Decoded,
        manager: &Manager,
        force: bool,
    ) -> Result<Value, ApiError> {
        let Update {
            endpoint,
            key,
            request,
            ..
        } = update;
        check_config(config, &endpoint.api_version, &endpoint.kind, request)?;
        let mut object = self
            .converter
            .merge_config(endpoint, old, &config.value, manager, force)
            .await?;
        // A converted object may lack this version's defaults. An apply that changes nothing does not add them.
        if endpoint.is_custom()
            && endpoint.versions.all.len() > 1
            && old.is_some_and(|old| differs_only_in_owners(&object, old))
        {
            return Ok(object);
        }
        // A null status says nothing new about an object without one.
        if object.get("status") == Some(&Value::Null) && old.is_none_or(|old| !old.has("status")) {
            object.unset("status");
        }
        endpoint.prune_and_default(&mut object, &[], Source::Apply, request)?;
        if old.is_none() && object.meta_str("name").is_empty() {
            object.set_meta("name", &*key.name);
        }
        endpoint.check_name(&mut object, key)?;
        request.warn(dedup_owner_references(&mut object["metadata"]));
        Ok(object)
    }

    /// Applies one document of a manifest, taking over fields from other managers. A namespaced object
    /// without a namespace goes to `default`. Gives the warnings.
    pub(crate) async fn apply_manifest(
        &self,
        object: Value,
        manager: &str,
    ) -> Result<Vec<String>, ApiError> {
        let text = |field: &str| object[field].as_str().unwrap_or_default();
        let (api_version, kind) = (text("apiVersion"), text("kind"));
        let endpoint = self.catalog.endpoint_of_kind(api_version, kind).await?;
        let endpoint = endpoint.ok_or_else(|| {
            ApiError::BadRequest(format!(
                "no kind {kind:?} is served in version {api_version:?}"
            ))
        })?;
        let namespace = Some(object.meta_str("namespace"))
            .filter(|name| !name.is_empty())
            .unwrap_or("default");
        let key = endpoint.key(namespace, object.meta_str("name"));
        if key.name.is_empty() {
            return Err(ApiError::BadRequest("metadata.name is required".to_owned()));
        }
        let request = Request::internal(manager);
        let config = Decoded {
            value: object,
            duplicates: Vec::new(),
        };
        self.update(
            &endpoint,
            &key,
            Part::Whole,
            Input::Apply {
                config,
                force: true,
            },
            &request,
        )
        .await?;
        Ok(request.take_warnings())
    }
}

fn differs_only_in_owners(object: &Value, old: &Value) -> bool {
    same_except(object, old, &["metadata"])
        && same_except(&object["metadata"], &old["metadata"], &["managedFields"])
}

/// Unlike other bodies, a configuration has to name its type in full.
pub(crate) fn check_config(
    config: &Decoded,
    api_version: &str,
    kind: &str,
    request: &Request,
) -> Result<(), ApiError> {
    let given = (config.value.text("apiVersion"), config.value.text("kind"));
    if given != (api_version, kind) {
        let ((group, version), kind) = (split_api_version(given.0), given.1);
        let why = format!("invalid object type: {group}/{version}, Kind={kind}");
        return Err(ApiError::BadRequest(why));
    }
    report_fields(&config.duplicates, &[], request).map_err(ApiError::BadRequest)
}
