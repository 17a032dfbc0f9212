//! Each claim is bound: to the volume that it names, or to one that is made for it and goes with it.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::plan::{Item, Plan, mark};
use crate::meta::{Lookup, Object};

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const PROVISIONER: &str = "crdlite/simulated";
const SIZE: &str = "spec.resources.requests.storage";

pub(super) fn bind(plan: &mut Plan, claims: &[Item], volumes: &[Item]) {
    let mut unclaimed: HashMap<_, _> = volumes
        .iter()
        .map(|volume| (volume.name(), volume))
        .collect();
    for claim in claims {
        let own_name = format!("pvc-{}", claim.meta_str("uid"));
        let name = match claim.text("spec.volumeName") {
            "" => own_name.as_str(),
            name => name,
        };
        match unclaimed.get(name).copied() {
            Some(volume) if is_free_for(volume, claim) => {
                unclaimed.remove(name);
                join(plan, claim, volume);
            }
            None if name == own_name => plan.create(Some(claim), new_volume(claim, name)),
            _ => {}
        }
    }
    let living: HashSet<_> = claims.iter().map(|claim| claim.meta_str("uid")).collect();
    for volume in unclaimed.into_values() {
        let phase = match volume.text("spec.claimRef.uid") {
            "" => "Available",
            uid if living.contains(uid) => continue,
            _ if is_ours(volume)
                && volume.text("spec.persistentVolumeReclaimPolicy") == "Delete" =>
            {
                plan.delete(volume);
                continue;
            }
            _ => "Released",
        };
        plan.edit(volume, |volume| volume.put("status.phase", phase));
    }
}

fn is_ours(volume: &Item) -> bool {
    volume.annotation(PROVISIONED_BY) == PROVISIONER
}

fn is_free_for(volume: &Item, claim: &Item) -> bool {
    let reserved = volume.at("spec.claimRef");
    let fits = |field: &str| ["", claim.meta_str(field)].contains(&reserved.text(field));
    ["namespace", "name", "uid"].into_iter().all(fits)
}

fn reference(claim: &Item) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "namespace": claim.meta_str("namespace"),
        "name": claim.name(),
        "uid": claim.meta_str("uid"),
    })
}

fn join(plan: &mut Plan, claim: &Item, volume: &Item) {
    // A volume that was made for the claim grows with it.
    let size = if is_ours(volume) {
        claim.at(SIZE)
    } else {
        volume.at("spec.capacity.storage")
    };
    plan.edit(volume, |volume| {
        volume.put("spec.claimRef", reference(claim));
        volume.put("spec.capacity.storage", size.clone());
        volume.put("status.phase", "Bound");
    });
    plan.edit(claim, |claim| {
        mark(
            claim,
            "annotations",
            "pv.kubernetes.io/bind-completed",
            "yes",
        );
        claim.put("spec.volumeName", volume.name());
        claim.put("status.phase", "Bound");
        claim.put("status.accessModes", volume.at("spec.accessModes").clone());
        claim.put("status.capacity.storage", size.clone());
    });
}

fn new_volume(claim: &Item, name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {PROVISIONED_BY: PROVISIONER}},
        "spec": {
            "claimRef": reference(claim),
            "capacity": {"storage": claim.at(SIZE)},
            "accessModes": claim.at("spec.accessModes"),
            "volumeMode": claim.at("spec.volumeMode"),
            "storageClassName": claim.text("spec.storageClassName"),
            "persistentVolumeReclaimPolicy": "Delete",
            "csi": {"driver": "simulated.crdlite", "volumeHandle": name},
        },
    })
}
