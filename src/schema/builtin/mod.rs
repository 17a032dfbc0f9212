//! The built-in kinds as data: the files of `schemas/`, embedded and parsed on first use.

pub(crate) mod constraints;
mod leaves;
mod normalize;
mod records;

use std::sync::{Arc, LazyLock};

use serde::Deserialize;

use super::Schema;
use crate::meta::KubernetesVersion;

pub(super) use leaves::{Precision, time_text};
pub(crate) use normalize::{normalize, normalize_as};
pub(crate) use records::{Field, Record, Type};

/// The most nested objects in one object. Filling in empty ones would otherwise blow a body up.
pub(super) const MAX_RECORDS: usize = 200_000;

/// One kind in one version.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct BuiltinKind {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub singular: String,
    pub namespaced: bool,
    /// False for a kind that is only ever answered, such as a review.
    pub stored: bool,
    pub short_names: Vec<String>,
    pub categories: Vec<String>,
    /// All but those that need a kubelet.
    pub subresources: Vec<String>,
    pub storage_version_hash: String,
    /// The first version that serves it.
    pub since: KubernetesVersion,
}

impl BuiltinKind {
    pub(crate) fn record(&self) -> &'static Record {
        Record::of_kind(&self.group, &self.version, &self.kind)
            .expect("every kind of the index has a type")
    }

    pub(crate) fn schema(&self) -> Arc<Schema> {
        self.record().schema()
    }
}

/// The stored kinds and the reviews, each in the order of Kubernetes' discovery.
static INDEX: LazyLock<(Vec<BuiltinKind>, Vec<BuiltinKind>)> = LazyLock::new(|| {
    let files = [
        include_str!("../../../schemas/kinds.json"),
        include_str!("../../../schemas/later.kinds.json"),
        include_str!("../../../schemas/storagemigration.kinds.json"),
    ];
    let read = |file| -> Vec<BuiltinKind> {
        serde_json::from_str(file).expect("the embedded index is well formed")
    };
    files
        .into_iter()
        .flat_map(read)
        .partition(|kind| kind.stored)
});

/// The stored kinds. Where a resource has two versions, the preferred one comes first.
pub(crate) fn kinds() -> &'static [BuiltinKind] {
    &INDEX.0
}

/// The kinds that are never stored: the reviews of who a caller is and what it may do, Binding and ComponentStatus.
pub(crate) fn reviews() -> &'static [BuiltinKind] {
    &INDEX.1
}

pub(crate) fn metadata_schema() -> Arc<Schema> {
    Record::known("meta.v1.ObjectMeta").schema()
}

pub(crate) fn scale_schema() -> Arc<Schema> {
    Record::known("autoscaling.v1.Scale").schema()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema::ListType;

    #[test]
    fn every_kind_has_metadata() {
        for kind in kinds().iter().chain(reviews()) {
            let schema = kind.schema();
            let metadata = &schema.properties["metadata"];
            assert!(Arc::ptr_eq(metadata, &metadata_schema()), "{}", kind.kind);
        }
    }

    #[test]
    fn merge_markers_reach_the_schema() {
        let container = Record::known("core.v1.Container").schema();
        let ports = &container.properties["ports"];
        assert_eq!(ports.list_type, Some(ListType::Map));
        assert_eq!(ports.list_map_keys, ["containerPort", "protocol"]);
        assert_eq!(ports.patch_merge_key.as_deref(), Some("containerPort"));
        let port = ports.items.as_ref().unwrap();
        assert_eq!(port.properties["protocol"].default, Some("TCP".into()));

        let spec = Record::known("apps.v1.DeploymentSpec").schema();
        let strategy = spec.properties["strategy"].patch_strategy.as_deref();
        assert_eq!(strategy, Some("retainKeys"));
        let selector = spec.properties["selector"].map_type.as_deref();
        assert_eq!(selector, Some("atomic"));
    }

    #[test]
    fn the_schema_in_a_definition_is_opaque() {
        let validation = Record::known("apiextensions.v1.CustomResourceValidation").schema();
        let inner = &validation.properties["openAPIV3Schema"];
        assert!(inner.preserve_unknown_fields && inner.properties.is_empty());
    }
}
