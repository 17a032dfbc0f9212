//! CustomResourceDefinitions: their summary in the catalog, their strategy, and their names.

pub(crate) mod naming;
mod rules;
mod strategy;
mod versions;

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

pub(crate) use self::strategy::DefinitionStrategy;
use super::resource::Versions;
use crate::lifecycle::Policy;
use crate::meta::{Condition, GroupResource, KubernetesVersion, ObjectKey, Uid};
use crate::registry::write::scale::ScalePaths;
use crate::schema::conversion::{RULES_ANNOTATION, Rules};
use crate::schema::definition::APPROVAL_ANNOTATION;
use crate::store::{Revision, StoreError, Stored};

/// A CRD without its schemas.
pub(crate) struct Definition {
    /// The CRD's own key.
    pub key: ObjectKey,
    /// The type that it defines.
    pub resource: GroupResource,
    pub uid: Uid,
    pub revision: Revision,
    /// Changes with the spec.
    pub generation: i64,
    pub namespaced: bool,
    pub terminating: bool,
    /// The names that the type is served under.
    pub accepted: Names,
    pub versions: Vec<Version>,
    /// `spec.conversion`.
    pub conversion: Value,
    /// The text of the rules, which take the place of `conversion`.
    conversion_rules: Option<String>,
    pub policy: Policy,
    kubernetes: KubernetesVersion,
    requested: Names,
    conditions: Vec<Condition>,
    approval: Option<String>,
    /// Shared with the revisions of the CRD that serve the same thing.
    loaded: Arc<Loaded>,
}

#[derive(Default)]
struct Loaded {
    versions: OnceCell<Arc<Versions>>,
    rules: OnceLock<Result<Rules, String>>,
    retired: CancellationToken,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Names {
    pub plural: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub singular: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub short_names: Vec<String>,
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub list_kind: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub categories: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Version {
    pub name: String,
    pub served: bool,
    pub storage: bool,
    pub deprecated: bool,
    pub deprecation_warning: Option<String>,
    pub subresources: Subresources,
    pub selectable_fields: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Subresources {
    pub status: Option<Value>,
    pub scale: Option<ScalePaths>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    metadata: ManifestMetadata,
    spec: Spec,
    status: ManifestStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManifestMetadata {
    uid: Uid,
    generation: i64,
    deletion_timestamp: Option<String>,
    annotations: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    scope: String,
    names: Names,
    versions: Vec<Version>,
    conversion: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManifestStatus {
    accepted_names: Names,
    conditions: Option<Vec<Condition>>,
}

impl Definition {
    /// Takes over the loaded schemas of the `previous` revision if they still apply.
    pub(crate) fn read(
        stored: &Stored,
        previous: Option<&Self>,
        kubernetes: KubernetesVersion,
    ) -> Result<Self, StoreError> {
        let Manifest {
            metadata,
            spec,
            status,
        } = stored.document.parse()?;
        let mut definition = Self {
            key: stored.key.clone(),
            resource: GroupResource::from(&*stored.key.name),
            uid: metadata.uid,
            revision: stored.revision,
            generation: metadata.generation,
            namespaced: spec.scope == "Namespaced",
            terminating: metadata.deletion_timestamp.is_some(),
            accepted: status.accepted_names,
            versions: spec.versions,
            conversion: spec.conversion,
            conversion_rules: metadata.annotations[RULES_ANNOTATION]
                .as_str()
                .map(str::to_owned),
            policy: Policy::read(&metadata.annotations).0,
            kubernetes,
            requested: spec.names,
            conditions: status.conditions.unwrap_or_default(),
            approval: metadata.annotations[APPROVAL_ANNOTATION]
                .as_str()
                .map(str::to_owned),
            loaded: Arc::default(),
        };
        if let Some(previous) = previous.filter(|previous| definition.serves_as(previous)) {
            definition.loaded = previous.loaded.clone();
        }
        Ok(definition)
    }

    pub(crate) fn serves_as(&self, other: &Self) -> bool {
        (&self.uid, self.generation, &self.accepted)
            == (&other.uid, other.generation, &other.accepted)
            && self.conversion_rules == other.conversion_rules
    }

    /// Whether a field may have one value in one version and another in the next, beyond pruning and defaults.
    pub(crate) fn conversion_moves_fields(&self) -> bool {
        self.conversion["strategy"] == "Webhook" || self.conversion_rules.is_some()
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.loaded.retired.is_cancelled()
    }

    pub(crate) fn retire(&self) {
        self.loaded.retired.cancel();
    }

    pub(crate) fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.kind == kind)
    }

    pub(crate) fn is_established(&self) -> bool {
        self.condition("Established").is_some_and(Condition::holds)
    }

    pub(crate) fn storage_version(&self) -> &str {
        let storage = self.versions.iter().find(|version| version.storage);
        storage.map_or("", |version| &version.name)
    }

    pub(crate) fn serves(&self, version: &str) -> bool {
        self.is_established()
            && self
                .versions
                .iter()
                .any(|own| own.served && own.name == version)
    }
}
