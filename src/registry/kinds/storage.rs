//! Volumes, claims, storage classes and the CSI kinds.

use serde_json::{Value, json};

use super::check::{Field, equal_except};
use super::defaults::Fill::{Flag, Text};
use super::defaults::default_to;
use super::kind::{Kind, PLAIN, USER_METADATA};
use crate::meta::{Lookup, Quantity, format_time};

const ACCESS_MODES: &[&str] = &[
    "ReadOnlyMany",
    "ReadWriteMany",
    "ReadWriteOnce",
    "ReadWriteOncePod",
];

const STORAGE: Kind = Kind {
    returns_deleted: true,
    ..PLAIN
};

pub(super) const CLAIM: Kind = Kind {
    defaults: &[
        ("spec.volumeMode", Text("Filesystem")),
        ("status.phase", Text("Pending")),
    ],
    initial_status: Some(|| json!({ "phase": "Pending" })),
    check: |claim| check_claim_spec(&claim.get("spec")),
    check_update: check_claim_update,
    ..STORAGE
};

pub(super) const VOLUME: Kind = Kind {
    defaults: &[
        ("spec.persistentVolumeReclaimPolicy", Text("Retain")),
        ("spec.volumeMode", Text("Filesystem")),
        ("spec.hostPath.type", Text("")),
        ("spec.iscsi.iscsiInterface", Text("default")),
        ("status.phase", Text("Pending")),
    ],
    on_create: |volume, now| {
        volume.put(
            "status",
            json!({ "phase": "Pending", "lastPhaseTransitionTime": format_time(now) }),
        );
    },
    check: |volume| {
        let spec = volume.get("spec");
        spec.get("accessModes").required();
        spec.get("capacity").required();
        spec.get("persistentVolumeReclaimPolicy")
            .one_of(&["Delete", "Recycle", "Retain"]);
        check_modes(&spec);
    },
    immutable: &["spec.volumeMode"],
    ..STORAGE
};

pub(super) const CLASS: Kind = Kind {
    defaults: &[
        ("reclaimPolicy", Text("Delete")),
        ("volumeBindingMode", Text("Immediate")),
    ],
    check: |class| {
        class.get("provisioner").required();
        class.get("reclaimPolicy").one_of(&["Delete", "Retain"]);
        class
            .get("volumeBindingMode")
            .one_of(&["Immediate", "WaitForFirstConsumer"]);
    },
    check_update: |class, old| {
        forbid_updates(class, old, &["parameters", "provisioner", "reclaimPolicy"])
    },
    immutable: &["volumeBindingMode"],
    ..STORAGE
};

pub(super) const ATTRIBUTES_CLASS: Kind = Kind {
    check: |class| {
        class.get("driverName").required();
    },
    check_update: |class, old| forbid_updates(class, old, &["driverName", "parameters"]),
    ..STORAGE
};

pub(super) const DRIVER: Kind = Kind {
    put_needs_version: true,
    defaults: &[
        ("spec.attachRequired", Flag(true)),
        ("spec.podInfoOnMount", Flag(false)),
        ("spec.storageCapacity", Flag(false)),
        ("spec.requiresRepublish", Flag(false)),
        ("spec.seLinuxMount", Flag(false)),
        ("spec.fsGroupPolicy", Text("ReadWriteOnceWithFSType")),
    ],
    derive: |driver| default_to(driver, "spec.volumeLifecycleModes", json!(["Persistent"])),
    immutable: &["spec.attachRequired", "spec.volumeLifecycleModes"],
    ..STORAGE
};

pub(super) const DRIVER_NODE: Kind = Kind {
    put_needs_version: true,
    ..STORAGE
};

pub(super) const CAPACITY: Kind = Kind {
    put_needs_version: true,
    immutable: &["storageClassName", "nodeTopology"],
    ..PLAIN
};

pub(super) const ATTACHMENT: Kind = Kind {
    status_spares: USER_METADATA,
    put_needs_version: true,
    initial_status: Some(|| json!({ "attached": false })),
    immutable: &["spec"],
    ..STORAGE
};

fn forbid_updates(object: &Field, old: &Value, fields: &[&str]) {
    for field in fields
        .iter()
        .filter(|field| object.value[field] != old[field])
    {
        object
            .get(field)
            .forbidden(format!("updates to {field} are forbidden."));
    }
}

fn check_modes(spec: &Field) {
    for mode in spec.value.list("accessModes") {
        spec.showing(mode, spec.path.child("accessModes"))
            .one_of(ACCESS_MODES);
    }
    spec.get("volumeMode").one_of(&["Block", "Filesystem"]);
}

pub(super) fn check_claim_spec(spec: &Field) {
    spec.get("accessModes")
        .required_because("at least 1 access mode is required");
    check_modes(spec);
    let size = spec.get_as("resources.requests.storage", "resources[storage]");
    if Quantity::parse(size.required().text()).is_ok_and(|size| size.sign() <= 0) {
        size.invalid("must be greater than zero");
    }
}

fn check_claim_update(claim: &Field, old: &Value) {
    let set_once = ["volumeName", "storageClassName"].into_iter();
    let mut free: Vec<_> = set_once.filter(|field| !old["spec"].has(field)).collect();
    if old["status"]["phase"] == "Bound" {
        free.extend(["resources.requests", "volumeAttributesClassName"]);
    }
    if !equal_except(&claim.value["spec"], &old["spec"], &free) {
        claim.get("spec").forbidden("spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims");
    }
}
