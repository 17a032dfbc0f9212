//! The workloads that keep a number of Pods: ReplicaSets, StatefulSets and DaemonSets.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::plan::{Item, Plan, mark};
use super::pod::{from_template, has_ended, is_active, is_ready};
use crate::meta::{Lookup, Object};

/// The most Pods that one workload gets, and one pass makes for it.
const MAX_PODS: usize = 5000;
const MAX_NEW_PODS: usize = 512;
const HASH: &str = "controller-revision-hash";

pub(super) fn pod_count(wanted: i64) -> usize {
    usize::try_from(wanted).unwrap_or(0).min(MAX_PODS)
}

/// How many Pods a pass may add to so many. It starts slowly, because admission may refuse them all.
pub(super) fn burst(existing: usize) -> usize {
    (4 * existing).clamp(8, MAX_NEW_PODS)
}

fn active<'a>(pods: &[&'a Item]) -> Vec<&'a Item> {
    pods.iter().copied().filter(|pod| is_active(pod)).collect()
}

fn count(pods: &[&Item], counts: impl Fn(&Item) -> bool) -> usize {
    pods.iter().filter(|pod| counts(pod)).count()
}

fn put_status(plan: &mut Plan, set: &Item, fields: Value) {
    plan.edit(set, |edited| {
        edited.put("status.observedGeneration", set.int("metadata.generation"));
        for (name, value) in fields.entries("") {
            edited["status"][name] = value.clone();
        }
    });
}

/// A ReplicationController has the same fields.
pub(super) fn keep_replica_set(plan: &mut Plan, set: &Item, pods: &[&Item]) {
    let mut pods = active(pods);
    let wanted = pod_count(set.int("spec.replicas"));
    for _ in 0..wanted.saturating_sub(pods.len()).min(burst(pods.len())) {
        plan.create(Some(set), from_template(set));
    }
    // Those that are not ready go first.
    pods.sort_by_key(|pod| Reverse(is_ready(pod)));
    for pod in pods.iter().skip(wanted) {
        plan.delete(pod);
    }
    let ready = count(&pods, is_ready);
    let status = json!({
        "replicas": pods.len(),
        "fullyLabeledReplicas": pods.len(),
        "readyReplicas": ready,
        "availableReplicas": ready,
    });
    put_status(plan, set, status);
}

pub(super) fn keep_daemon_set(plan: &mut Plan, set: &Item, pods: &[&Item], node: Option<&Item>) {
    let mut selector = set.entries("spec.template.spec.nodeSelector");
    let is_wanted =
        node.is_some_and(|node| selector.all(|(name, value)| value == node.label(name)));
    let hash = set.template_hash();
    let is_updated = |pod: &Item| pod.label(HASH) == hash;
    let is_rolling = set.text("spec.updateStrategy.type") != "OnDelete";
    for pod in pods {
        if !is_wanted || has_ended(pod) || is_rolling && !is_updated(pod) {
            plan.delete(pod);
        }
    }
    if is_wanted && pods.is_empty() {
        let mut pod = from_template(set);
        mark(&mut pod, "labels", HASH, hash.as_str());
        plan.create(Some(set), pod);
    }
    let pods = active(pods);
    let wanted = usize::from(is_wanted);
    let ready = count(&pods, is_ready);
    let status = json!({
        "desiredNumberScheduled": wanted,
        "currentNumberScheduled": pods.len(),
        "updatedNumberScheduled": count(&pods, is_updated),
        "numberMisscheduled": 0,
        "numberReady": ready,
        "numberAvailable": ready,
        "numberUnavailable": wanted.saturating_sub(ready),
    });
    put_status(plan, set, status);
}

pub(super) fn keep_stateful_set(plan: &mut Plan, set: &Item, pods: &[&Item], claims: &[Item]) {
    let revision = revision_name(set);
    let wanted = pod_count(set.int("spec.replicas"));
    let is_ordered = set.text("spec.podManagementPolicy") != "Parallel";
    let claims: HashSet<_> = claims.iter().map(Item::name).collect();
    let mut by_name: HashMap<_, _> = pods.iter().map(|pod| (pod.name(), *pod)).collect();
    let mut members = Vec::new();
    let mut may_add = burst(pods.len());
    for ordinal in (set.int("spec.ordinals.start")..).take(wanted) {
        let pod = by_name.remove(format!("{}-{ordinal}", set.name()).as_str());
        match pod {
            Some(pod) if has_ended(pod) => plan.delete(pod),
            None if may_add > 0 => {
                may_add -= 1;
                add_member(plan, set, ordinal, &revision, &claims);
            }
            _ => {}
        }
        if is_ordered && !pod.is_some_and(is_ready) {
            may_add = 0;
        }
        members.push(pod);
    }
    for surplus in by_name.values() {
        plan.delete(surplus);
    }

    // One Pod at a time is replaced, from the last one down to the partition.
    let is_updated = |pod: &Item| pod.label(HASH) == revision;
    let partition = pod_count(set.int("spec.updateStrategy.rollingUpdate.partition"));
    let mut rolling = members.iter().skip(partition).rev();
    let next = rolling.find(|pod| !pod.is_some_and(|pod| is_updated(pod) && is_ready(pod)));
    if let Some(Some(pod)) = next
        && !is_updated(pod)
        && set.text("spec.updateStrategy.type") != "OnDelete"
    {
        plan.delete(pod);
    }

    let pods = active(pods);
    let ready = count(&pods, is_ready);
    let updated = count(&pods, is_updated);
    let current = match set.text("status.currentRevision") {
        current if current.is_empty() || updated == pods.len() && ready == wanted => {
            revision.as_str()
        }
        current => current,
    };
    let status = json!({
        "replicas": pods.len(),
        "readyReplicas": ready,
        "availableReplicas": ready,
        "updatedReplicas": updated,
        "currentReplicas": count(&pods, |pod| pod.label(HASH) == current),
        "currentRevision": current,
        "updateRevision": revision,
        "collisionCount": 0,
    });
    put_status(plan, set, status);
}

/// It has to fit in a label.
fn revision_name(set: &Item) -> String {
    let name: String = set.name().chars().take(52).collect();
    format!("{name}-{}", set.template_hash())
}

fn add_member(plan: &mut Plan, set: &Item, ordinal: i64, revision: &str, claims: &HashSet<&str>) {
    let name = format!("{}-{ordinal}", set.name());
    let mut pod = from_template(set);
    pod.set_meta("name", name.as_str());
    mark(&mut pod, "labels", HASH, revision);
    mark(
        &mut pod,
        "labels",
        "statefulset.kubernetes.io/pod-name",
        name.as_str(),
    );
    mark(
        &mut pod,
        "labels",
        "apps.kubernetes.io/pod-index",
        ordinal.to_string(),
    );
    pod.put("spec.hostname", name.as_str());
    pod.put("spec.subdomain", set.text("spec.serviceName"));
    let mut volumes = pod.list("spec.volumes").to_vec();
    for template in set.list("spec.volumeClaimTemplates") {
        let volume = template.meta_str("name");
        let claim_name = format!("{volume}-{name}");
        volumes.retain(|other| other["name"] != volume);
        volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": claim_name}}));
        if !claims.contains(claim_name.as_str()) {
            plan.create(Some(set), new_claim(set, template, &claim_name));
        }
    }
    pod.put("spec.volumes", volumes);
    plan.create(Some(set), pod);
}

fn new_claim(set: &Item, template: &Value, name: &str) -> Value {
    let mut claim = set.dependent("v1", "PersistentVolumeClaim");
    if set.text("spec.persistentVolumeClaimRetentionPolicy.whenDeleted") != "Delete" {
        claim.set_meta("ownerReferences", Value::Null);
    }
    claim.set_meta("name", name);
    for field in ["labels", "annotations"] {
        claim.set_meta(field, template["metadata"][field].clone());
    }
    for (label, value) in set.entries("spec.selector.matchLabels") {
        mark(&mut claim, "labels", label, value.clone());
    }
    claim["spec"] = template["spec"].clone();
    claim
}
