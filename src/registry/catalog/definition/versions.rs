//! Loading the schemas of a CRD's versions, when its type is first used.

use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Definition, Version};
use crate::meta::{ApiError, GroupResource, KubernetesVersion, Object, compare_versions};
use crate::registry::catalog::resource::{Endpoint, ResourceType, Versions, api_version};
use crate::registry::kinds::custom::CustomStrategy;
use crate::schema::{Schema, builtin};
use crate::store::{Document, Revision, SchemaFingerprint, Store, StoreError, Stored};

#[derive(Deserialize)]
struct Manifest<'a> {
    #[serde(borrow)]
    spec: Spec<'a>,
}

#[derive(Deserialize)]
struct Spec<'a> {
    #[serde(borrow)]
    versions: Vec<Detail<'a>>,
}

/// What the summary of a version leaves out.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Detail<'a> {
    #[serde(borrow)]
    schema: Validation<'a>,
    #[serde(default)]
    additional_printer_columns: Value,
}

#[derive(Deserialize)]
struct Validation<'a> {
    #[serde(borrow, rename = "openAPIV3Schema")]
    root: &'a RawValue,
}

impl Definition {
    /// Gives none if the CRD has changed meanwhile, so that the caller looks it up again.
    pub(crate) async fn load_versions(
        &self,
        store: &Store,
    ) -> Result<Option<Arc<Versions>>, ApiError> {
        if let Some(loaded) = self.loaded.versions.get() {
            return Ok(Some(loaded.clone()));
        }
        let load = || async {
            let stored = store.get(&self.key).await.map_err(Some)?;
            let stored = stored
                .filter(|stored| stored.revision == self.revision)
                .ok_or(None)?;
            crate::load::spend(4 * stored.document.bytes().len()).await;
            self.build_versions(&stored).map(Arc::new).map_err(Some)
        };
        match Box::pin(self.loaded.versions.get_or_try_init(load)).await {
            Ok(versions) => Ok(Some(versions.clone())),
            Err(None) => Ok(None),
            Err(Some(error)) => Err(error.into()),
        }
    }

    /// The storage version of a valid CRD that is not installed.
    pub(crate) fn unstored(
        crd: &Value,
        kubernetes: KubernetesVersion,
    ) -> Result<Endpoint, StoreError> {
        let stored = Stored {
            key: GroupResource::definitions().key("", crd.meta_str("name")),
            revision: Revision::ZERO,
            form: SchemaFingerprint::default(),
            document: Document::encode(crd),
        };
        let definition = Self::read(&stored, None, kubernetes)?;
        let versions = Arc::new(definition.build_versions(&stored)?);
        Ok(Endpoint {
            served: versions.storage,
            versions,
            definition: Some(Arc::new(definition)),
        })
    }

    fn build_versions(&self, stored: &Stored) -> Result<Versions, StoreError> {
        let manifest: Manifest<'_> = stored.document.parse()?;
        let pairs = self.versions.iter().zip(manifest.spec.versions);
        let all: Result<_, _> = pairs
            .map(|(version, detail)| self.build_version(version, detail))
            .collect();
        Ok(Versions {
            all: all.map_err(|error| {
                StoreError::Damaged(format!(
                    "a schema of {} cannot be read: {error}",
                    self.resource
                ))
            })?,
            storage: self
                .versions
                .iter()
                .position(|version| version.storage)
                .unwrap_or(0),
            retired: self.loaded.retired.clone(),
        })
    }

    fn build_version(
        &self,
        version: &Version,
        detail: Detail<'_>,
    ) -> Result<ResourceType, serde_json::Error> {
        let raw = detail.schema.root;
        let declared: Arc<Schema> = serde_json::from_str(raw.get())?;
        let mut whole = Schema::clone(&declared);
        whole
            .properties
            .insert("metadata".to_owned(), builtin::metadata_schema());
        let api_version = api_version(self.resource.group(), &version.name);
        let (scale, has_status) = (
            version.subresources.scale.clone(),
            version.subresources.status.is_some(),
        );
        Ok(ResourceType {
            resource: self.resource.clone(),
            version: version.name.clone(),
            form: SchemaFingerprint::of(&[&api_version, &self.accepted.kind, raw.get()]),
            deprecation: self.deprecation(version),
            api_version,
            kind: self.accepted.kind.clone(),
            list_kind: self.accepted.list_kind.clone(),
            namespaced: self.namespaced,
            schema: Arc::new(whole),
            strategy: Arc::new(CustomStrategy::new(
                declared,
                raw,
                &version.selectable_fields,
                scale.clone(),
                self.kubernetes,
            )),
            has_status,
            scale,
            columns: Some(detail.additional_printer_columns),
            printer: OnceLock::new(),
        })
    }

    fn deprecation(&self, version: &Version) -> Option<String> {
        if !version.deprecated {
            return None;
        }
        let describe = |version: &Version| {
            format!(
                "{}/{} {}",
                self.resource.group(),
                version.name,
                self.accepted.kind
            )
        };
        let successors = self
            .versions
            .iter()
            .filter(|other| other.served && !other.deprecated);
        let best = successors
            .filter(|other| compare_versions(&other.name, &version.name).is_lt())
            .min_by(|a, b| compare_versions(&a.name, &b.name));
        let advice = best
            .map(|best| format!("; use {}", describe(best)))
            .unwrap_or_default();
        let default = format!("{} is deprecated{advice}", describe(version));
        Some(version.deprecation_warning.clone().unwrap_or(default))
            .filter(|warning| !warning.is_empty())
    }
}
