//! Server-side apply.

use serde_json::Value;

use super::intake::{Source, report_fields};
use super::strategy::Part;
use super::update::Update;
use super::{Input, Registry, Request};
use crate::meta::decode::Decoded;
use crate::meta::{ApiError, Object, dedup_owner_references};
use crate::patch::managed;

impl Registry {
    /// The object that results from an applied configuration.
    pub(super) fn merge_applied(
        &self,
        update: Update<'_>,
        old: Option<&Value>,
        config: &Decoded,
        force: bool,
    ) -> Result<Value, ApiError> {
        let Update {
            endpoint,
            key,
            part,
            request,
            ..
        } = update;
        report_fields(&config.duplicates, &[], request).map_err(ApiError::BadRequest)?;
        let scaled = (part == Part::Scale)
            .then(|| endpoint.scale_config(&config.value))
            .transpose()?;
        let config = scaled.as_ref().unwrap_or(&config.value);
        let mut object = managed::apply(
            &endpoint.schema,
            old,
            config,
            &self.manager(endpoint, part, request),
            force,
        )?;
        endpoint.take_in(&mut object, &[], Source::Patch, request)?;
        if old.is_none() && object.meta_str("name").is_empty() {
            object.set_meta("name", &*key.name);
        }
        endpoint.place_at(&mut object, key)?;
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
