//! The version in which a write is stored.
//!
//! Invariant: no write commits in a version that has ceased to be the storage version, however long ago its
//! request began. A migration that has passed an object can therefore rely on it.

use serde_json::Value;

use super::{Converter, lost_in_conversion};
use crate::meta::{ApiError, GroupResource};
use crate::registry::Endpoint;
use crate::store::{Draft, Guard, SchemaFingerprint};

impl Converter {
    /// An object of the endpoint's version as it is to be stored, and the guard that its commit needs. The guard
    /// fails if the CRD has changed; the caller then refreshes the catalog and tries again.
    pub(crate) async fn draft(
        &self,
        endpoint: &Endpoint,
        object: &Value,
    ) -> Result<(Draft, Option<Guard>), ApiError> {
        let current = endpoint
            .definition
            .as_ref()
            .and_then(|resolved| self.catalog.definition(&resolved.resource));
        let guard = current
            .as_ref()
            .map(|current| Guard::Unchanged(current.key.clone(), current.revision));
        let moved = match current
            .filter(|current| current.storage_version() != endpoint.storage().version)
        {
            Some(current) => Box::pin(self.storage_endpoint(&current.resource)).await?,
            None => None,
        };
        let versions = moved.as_ref().unwrap_or(endpoint);
        let storage = versions.storage();
        // A create drops the status after defaulting, and Kubernetes fills its default in again on every read.
        let lacks_default = storage.is_custom()
            && object.get("status").is_none()
            && storage
                .schema
                .field("status")
                .is_some_and(|status| status.default.is_some());
        if storage.form == endpoint.form && !lacks_default {
            return Ok((Draft::new(object, storage.form)?, guard));
        }
        let converted = Box::pin(self.convert(versions, vec![object.clone()], storage))
            .await?
            .pop();
        let mut converted = converted.ok_or_else(lost_in_conversion)?;
        let undefaulted =
            (storage.is_custom() && storage.version != endpoint.version).then(|| converted.clone());
        storage.strategy.apply_defaults(&mut converted);
        // The defaults of another version are not stored, so they follow its schema. Without a form, every read adds them.
        let draft = match undefaulted.filter(|undefaulted| *undefaulted != converted) {
            Some(undefaulted) => Draft::new(&undefaulted, SchemaFingerprint::default())?,
            None => Draft::new(&converted, storage.form)?,
        };
        Ok((draft, guard))
    }

    /// The storage version of a CRD's type, served or not.
    pub(crate) async fn storage_endpoint(
        &self,
        resource: &GroupResource,
    ) -> Result<Option<Endpoint>, ApiError> {
        loop {
            self.catalog.refresh().await?;
            let Some(definition) = self.catalog.definition(resource) else {
                return Ok(None);
            };
            if let Some(versions) = definition.load_versions(&self.store).await? {
                return Ok(Some(Endpoint {
                    served: versions.storage,
                    versions,
                    definition: Some(definition),
                }));
            }
        }
    }
}
