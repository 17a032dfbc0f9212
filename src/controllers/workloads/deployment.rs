//! A Deployment has a ReplicaSet for each version of its template. The old Pods go once all the new are ready.

use serde_json::{Value, json};

use super::plan::{Item, Plan, mark, set_condition};
use crate::meta::{Lookup, Object};

const HASH: &str = "pod-template-hash";
const REVISION: &str = "deployment.kubernetes.io/revision";

fn revision(set: &Item) -> i64 {
    set.annotation(REVISION).parse().unwrap_or(0)
}

pub(super) fn keep(plan: &mut Plan, deployment: &Item, sets: &[&Item]) {
    let hash = deployment.template_hash();
    let current = sets
        .iter()
        .copied()
        .find(|set| set.label(HASH) == hash || has_template(set, deployment));
    let mut old = sets.to_vec();
    old.retain(|set| Some(set.name()) != current.map(Item::name));
    old.sort_by_key(|set| revision(set));
    let next_revision = old.last().map_or(0, |set| revision(set)).saturating_add(1);
    // A template that comes back, as after a rollback, is the newest again.
    let number = current.map_or(0, revision).max(next_revision);

    let wanted = deployment.int("spec.replicas");
    let total = |field: &str| sets.iter().map(|set| set.int(field)).sum::<i64>();
    let of_current = |field: &str| current.map_or(0, |set| set.int(field));
    let has_old_pods = total("status.replicas") > of_current("status.replicas");
    let is_recreate = deployment.text("spec.strategy.type") == "Recreate";
    let is_available = current.is_some() && of_current("status.availableReplicas") >= wanted;
    let is_paused = deployment.flag("spec.paused");
    if !deployment.is_terminating() {
        let replicas = if is_recreate && has_old_pods {
            0
        } else {
            wanted
        };
        match current {
            Some(set) => plan.edit(set, |set| {
                scale(set, replicas);
                mark(set, "annotations", REVISION, number.to_string());
            }),
            None if is_paused => {}
            None => plan.create(
                Some(deployment),
                new_set(deployment, &hash, number, replicas),
            ),
        }
        if !is_paused && (is_recreate || is_available) {
            retire(plan, &old, deployment.int("spec.revisionHistoryLimit"));
        }
    }

    let now = plan.now;
    let available = total("status.availableReplicas");
    let has_minimum = available >= wanted - tolerated(deployment, wanted);
    let is_complete = is_available && total("status.replicas") == wanted;
    plan.edit(deployment, |edited| {
        if current.is_some() {
            mark(edited, "annotations", REVISION, number.to_string());
        }
        edited.put(
            "status.observedGeneration",
            deployment.int("metadata.generation"),
        );
        edited.put("status.replicas", total("status.replicas"));
        edited.put("status.updatedReplicas", of_current("status.replicas"));
        edited.put("status.readyReplicas", total("status.readyReplicas"));
        edited.put("status.availableReplicas", available);
        edited.put(
            "status.unavailableReplicas",
            (total("spec.replicas").max(wanted) - available).max(0),
        );
        let availability = if has_minimum {
            "MinimumReplicasAvailable"
        } else {
            "MinimumReplicasUnavailable"
        };
        let progress = if is_complete {
            "NewReplicaSetAvailable"
        } else {
            "ReplicaSetUpdated"
        };
        set_condition(edited, now, "Available", has_minimum, availability);
        set_condition(edited, now, "Progressing", true, progress);
        for condition in edited.list_mut("status.conditions") {
            condition["lastUpdateTime"] = condition["lastTransitionTime"].clone();
        }
    });
}

/// For a ReplicaSet that came from a cluster, whose hash is another.
fn has_template(set: &Item, deployment: &Item) -> bool {
    let mut template = deployment.at("spec.template").clone();
    mark(&mut template, "labels", HASH, set.label(HASH));
    template == *set.at("spec.template")
}

fn new_set(deployment: &Item, hash: &str, revision: i64, replicas: i64) -> Value {
    let mut template = deployment.at("spec.template").clone();
    mark(&mut template, "labels", HASH, hash);
    let mut selector = deployment.at("spec.selector").clone();
    selector
        .child_mut("matchLabels")
        .insert(HASH.to_owned(), hash.into());
    let mut set = deployment.dependent("apps/v1", "ReplicaSet");
    set.set_meta("name", format!("{}-{hash}", deployment.name()));
    set.set_meta("labels", template["metadata"]["labels"].clone());
    mark(&mut set, "annotations", REVISION, revision.to_string());
    set["spec"] = json!({"replicas": replicas, "selector": selector, "template": template});
    set
}

fn scale(set: &mut Value, replicas: i64) {
    if set.int("spec.replicas") != replicas {
        set.put("spec.replicas", replicas);
        set.put(
            "metadata.generation",
            set.int("metadata.generation").saturating_add(1),
        );
    }
}

/// Empties the old ReplicaSets, which come oldest first, and keeps only the last few.
fn retire(plan: &mut Plan, old: &[&Item], kept: i64) {
    let surplus = old.len().saturating_sub(usize::try_from(kept).unwrap_or(0));
    for (position, set) in old.iter().enumerate() {
        if set.int("spec.replicas") > 0 {
            plan.edit(set, |set| scale(set, 0));
        } else if position < surplus && set.int("status.replicas") == 0 {
            plan.delete(set);
        }
    }
}

/// How many replicas may be unavailable.
fn tolerated(deployment: &Item, wanted: i64) -> i64 {
    let limit = deployment.at("spec.strategy.rollingUpdate.maxUnavailable");
    let percent = limit
        .text("")
        .strip_suffix('%')
        .and_then(|number| number.parse::<i64>().ok());
    percent.map_or(limit.int(""), |percent| {
        wanted.saturating_mul(percent) / 100
    })
}
