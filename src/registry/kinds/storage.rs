//! When a volume's phase changed, the two fields for a claim's source, and a driver's generation.

use serde_json::Value;

use super::default_to;
use super::kind::{Kind, PLAIN};
use crate::meta::{Lookup, format_time};

/// The finalizer that admission gives each type, and that stays while an object is in use.
pub(crate) const PROTECTION_FINALIZERS: [(&str, &str); 3] = [
    ("persistentvolumeclaims", "kubernetes.io/pvc-protection"),
    ("persistentvolumes", "kubernetes.io/pv-protection"),
    (
        "volumeattributesclasses.storage.k8s.io",
        "kubernetes.io/vac-protection",
    ),
];

const PHASE_TIME: &str = "status.lastPhaseTransitionTime";

pub(super) const VOLUME: Kind = Kind {
    returns_deleted: true,
    on_create: |volume, now| volume.put(PHASE_TIME, format_time(now)),
    on_status: |volume, old, change| {
        if volume.at("status.phase") == old.at("status.phase") {
            default_to(volume, PHASE_TIME, old.at(PHASE_TIME).clone());
        } else if !volume.has(PHASE_TIME) || volume.at(PHASE_TIME) == old.at(PHASE_TIME) {
            volume.put(PHASE_TIME, format_time(change.now));
        }
    },
    ..PLAIN
};

pub(super) const CLAIM: Kind = Kind {
    returns_deleted: true,
    on_create: |claim, _| align_sources(claim),
    on_update: |claim, old| {
        if claim["spec"] != old["spec"] {
            align_sources(claim);
        }
    },
    ..PLAIN
};

/// It has no generation until its spec first changes.
pub(super) const DRIVER: Kind = Kind {
    returns_deleted: true,
    put_needs_version: true,
    on_update: |driver, old| {
        if driver["spec"] != old["spec"] {
            driver.put(
                "metadata.generation",
                old.int("metadata.generation").saturating_add(1),
            );
        }
    },
    ..PLAIN
};

/// `dataSource` is the older field. Alone, it counts only if it names a claim or a snapshot.
fn align_sources(claim: &mut Value) {
    let spec = &mut claim["spec"];
    // Sources in other namespaces are behind a feature gate.
    if !spec.text("dataSourceRef.namespace").is_empty() {
        spec.unset("dataSourceRef");
    }
    let source = (
        spec.text("dataSource.apiGroup"),
        spec.text("dataSource.kind"),
    );
    let is_known = matches!(
        source,
        ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot")
    );
    if !is_known && !spec.has("dataSourceRef") {
        spec.unset("dataSource");
    }
    default_to(spec, "dataSourceRef", spec["dataSource"].clone());
    default_to(spec, "dataSource", spec["dataSourceRef"].clone());
    spec.unset("dataSource.namespace");
}
