//! The kinds that keep a number of Pods: Deployments, ReplicaSets, StatefulSets, DaemonSets and their kin.

use serde::Deserialize;
use serde_json::{Value, json};

use super::check::{Field, equal_except};
use super::defaults::Fill::{Int, Object, Text, With, Within};
use super::defaults::{default_from, default_to};
use super::kind::{EMPTY_STATUS, GENERATIONAL, Kind, PLAIN};
use super::pod::{POD_SPEC, check_template, spec_warnings};
use super::storage::check_claim_spec;
use crate::meta::{Fault, LabelSelector, Lookup, NameRule, Object as _, names};
use crate::registry::write::strategy::Generation;

const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";
const MISMATCH: &str = "`selector` does not match template `labels`";

pub(super) const REPLICA_SET: Kind = Kind {
    defaults: &[
        ("spec.replicas", Int(1)),
        ("spec.template.spec", Within(POD_SPEC)),
    ],
    initial_status: Some(|| json!({ "replicas": 0 })),
    check: |set| check_keeper(&set.get("spec"), "deployment", "ReplicaSet"),
    immutable: &["spec.selector"],
    check_status: |set| check_counts(set, "readyReplicas"),
    warnings: workload_warnings,
    selectable: &[("status.replicas", "status.replicas", "0")],
    ..GENERATIONAL
};

pub(super) const REPLICATION_CONTROLLER: Kind = Kind {
    returns_deleted: true,
    derive: |controller| {
        default_from(controller, "spec.selector", "spec.template.metadata.labels");
        default_from(
            controller,
            "metadata.labels",
            "spec.template.metadata.labels",
        );
    },
    check: check_replication_controller,
    immutable: &[],
    ..REPLICA_SET
};

pub(super) const DEPLOYMENT: Kind = Kind {
    status_spares: &["labels"],
    generation: Generation::ContentAndAnnotations,
    defaults: &[
        ("spec.replicas", Int(1)),
        ("spec.revisionHistoryLimit", Int(10)),
        ("spec.progressDeadlineSeconds", Int(600)),
        (
            "spec.strategy",
            With(|strategy| roll_by(strategy, json!("25%"), json!("25%"))),
        ),
        ("spec.template.spec", Within(POD_SPEC)),
    ],
    initial_status: EMPTY_STATUS,
    check: check_deployment,
    selectable: &[],
    ..REPLICA_SET
};

pub(super) const STATEFUL_SET: Kind = Kind {
    name_rule: NameRule::Label,
    defaults: &[
        ("spec.replicas", Int(1)),
        ("spec.revisionHistoryLimit", Int(10)),
        ("spec.podManagementPolicy", Text("OrderedReady")),
        ("spec.persistentVolumeClaimRetentionPolicy", Object),
        (
            "spec.persistentVolumeClaimRetentionPolicy.whenDeleted",
            Text("Retain"),
        ),
        (
            "spec.persistentVolumeClaimRetentionPolicy.whenScaled",
            Text("Retain"),
        ),
        ("spec.updateStrategy", With(roll_in_order)),
        ("spec.volumeClaimTemplates.*.apiVersion", Text("v1")),
        (
            "spec.volumeClaimTemplates.*.kind",
            Text("PersistentVolumeClaim"),
        ),
        (
            "spec.volumeClaimTemplates.*.spec.volumeMode",
            Text("Filesystem"),
        ),
        ("spec.volumeClaimTemplates.*.status.phase", Text("Pending")),
        ("spec.template.spec", Within(POD_SPEC)),
    ],
    initial_status: Some(|| json!({ "replicas": 0, "availableReplicas": 0 })),
    check: check_stateful_set,
    check_update: check_stateful_set_update,
    check_status: |set| check_counts(set, "status.readyReplicas"),
    warnings: workload_warnings,
    ..GENERATIONAL
};

pub(super) const DAEMON_SET: Kind = Kind {
    defaults: &[
        ("spec.revisionHistoryLimit", Int(10)),
        (
            "spec.updateStrategy",
            With(|strategy| roll_by(strategy, json!(1), json!(0))),
        ),
        ("spec.template.spec", Within(POD_SPEC)),
    ],
    initial_status: Some(
        || json!({"currentNumberScheduled": 0, "numberMisscheduled": 0, "desiredNumberScheduled": 0, "numberReady": 0}),
    ),
    on_create: |set, _| set_template_generation(set, template_generation(set).max(1)),
    on_update: |set, old| {
        let has_changed = set.at("spec.template") != old.at("spec.template");
        set_template_generation(
            set,
            template_generation(old).saturating_add(has_changed.into()),
        );
    },
    check: check_daemon_set,
    immutable: &["spec.selector"],
    check_status: check_status_signs,
    warnings: |set| spec_warnings(set, "spec.template.spec"),
    ..GENERATIONAL
};

pub(super) const CONTROLLER_REVISION: Kind = Kind {
    check: |revision| {
        revision.get("data").required_because("data is mandatory");
        revision.not_negative(&["revision"]);
    },
    immutable: &["data"],
    ..PLAIN
};

fn roll_by(strategy: &mut Value, unavailable: Value, surge: Value) {
    default_to(strategy, "type", "RollingUpdate");
    if strategy["type"] == "RollingUpdate" {
        default_to(strategy, "rollingUpdate.maxUnavailable", unavailable);
        default_to(strategy, "rollingUpdate.maxSurge", surge);
    }
}

fn roll_in_order(strategy: &mut Value) {
    if !strategy.has("type") || strategy["type"] == "RollingUpdate" && strategy.has("rollingUpdate")
    {
        strategy.put("type", "RollingUpdate");
        default_to(strategy, "rollingUpdate.partition", 0);
    }
}

fn template_generation(set: &Value) -> i64 {
    set["metadata"]["annotations"][TEMPLATE_GENERATION]
        .text("")
        .parse()
        .unwrap_or(0)
}

fn set_template_generation(set: &mut Value, generation: i64) {
    if let Some(metadata) = set.at_mut("metadata") {
        let annotations = metadata.child_mut("annotations");
        annotations.insert(
            TEMPLATE_GENERATION.to_owned(),
            generation.to_string().into(),
        );
    }
}

/// The name of a workload becomes part of its Pods' names.
pub(super) fn workload_warnings(workload: &Value) -> Vec<String> {
    let mut warnings = spec_warnings(workload, "spec.template.spec");
    let complaints = names::dns_label(workload.meta_str("name"));
    if !complaints.is_empty() {
        let advice = "this is used in Pod names and hostnames, which can result in surprising behavior; a DNS label is recommended";
        warnings.insert(
            0,
            format!("metadata.name: {advice}: [{}]", complaints.join(" ")),
        );
    }
    warnings
}

/// No selector selects nothing.
pub(super) fn check_selects_template(spec: &Field, selector: Option<&LabelSelector>) {
    let labels = spec.get("template.metadata.labels");
    let given = Deserialize::deserialize(labels.value).unwrap_or_default();
    if !selector.is_some_and(|selector| selector.matches(&given)) {
        labels.invalid(MISMATCH);
    }
}

/// `selector_noun` and `deadline_noun` are what the two messages call the kind.
fn check_keeper(spec: &Field, selector_noun: &str, deadline_noun: &str) {
    spec.not_negative(&["replicas", "minReadySeconds", "revisionHistoryLimit"]);
    let field = spec.get("selector");
    let selector = match field.selector() {
        None => return field.invalid("invalid label selector"),
        Some(_) if field.value.is_null() => None,
        selector => selector,
    };
    match &selector {
        None if deadline_noun != "DaemonSet" => field.missing(""),
        Some(selector) if selector.is_empty() => {
            field.invalid(format!("empty selector is invalid for {selector_noun}"))
        }
        _ => {}
    }
    check_selects_template(spec, selector.as_ref());
    check_endless_template(spec, deadline_noun);
}

fn check_endless_template(spec: &Field, noun: &str) {
    let claims = spec.value.list("volumeClaimTemplates").iter();
    let claims: Vec<_> = claims.map(|claim| claim.text("metadata.name")).collect();
    check_template(&spec.get("template"), &claims);
    spec.get("template.spec.restartPolicy").one_of(&["Always"]);
    let deadline = spec.get("template.spec.activeDeadlineSeconds");
    deadline.absent(&format!("activeDeadlineSeconds in {noun} is not Supported"));
}

fn check_replication_controller(controller: &Field) {
    let spec = controller.get("spec");
    spec.not_negative(&["replicas", "minReadySeconds"]);
    let selector = json!({ "matchLabels": spec.get("selector").required().value });
    if spec.get("template").required().is_set() {
        check_selects_template(&spec, LabelSelector::from_json(&selector).ok().as_ref());
        check_endless_template(&spec, "ReplicationController");
    }
}

fn check_deployment(deployment: &Field) {
    let spec = deployment.get("spec");
    check_keeper(&spec, "deployment", "ReplicaSet");
    spec.not_negative(&["progressDeadlineSeconds"]);
    if spec.value.int("progressDeadlineSeconds") <= spec.value.int("minReadySeconds") {
        spec.get("progressDeadlineSeconds")
            .invalid("must be greater than minReadySeconds");
    }
    let (strategy, rolling) = (spec.get("strategy"), spec.get("strategy.rollingUpdate"));
    match strategy.value.text("type") {
        "Recreate" => rolling.absent("may not be specified when strategy `type` is 'Recreate'"),
        "RollingUpdate" => {
            let unavailable = rolling.get("maxUnavailable");
            if (unavailable.share(), rolling.get("maxSurge").amount()) == (0, 0) {
                unavailable.invalid("may not be 0 when `maxSurge` is 0");
            }
        }
        _ => strategy.fault_in_struct(
            Fault::NotSupported,
            "UpdateStrategy",
            r#"supported values: "Recreate", "RollingUpdate""#,
        ),
    }
}

fn check_daemon_set(set: &Field) {
    let spec = set.get("spec");
    check_keeper(&spec, "daemonset", "DaemonSet");
    let (strategy, rolling) = (
        spec.get("updateStrategy"),
        spec.get("updateStrategy.rollingUpdate"),
    );
    let (unavailable, surge) = (rolling.get("maxUnavailable"), rolling.get("maxSurge"));
    match strategy.value.text("type") {
        "OnDelete" => {}
        "RollingUpdate" => match (unavailable.share(), surge.share()) {
            (0, 0) => unavailable.missing("cannot be 0 when maxSurge is 0"),
            (0, _) | (_, 0) => {}
            _ => surge.invalid("may not be set when maxUnavailable is non-zero"),
        },
        _ => strategy.fault_in_struct(
            Fault::NotSupported,
            "UpdateStrategy",
            r#"supported values: "RollingUpdate", "OnDelete""#,
        ),
    }
}

fn check_stateful_set(set: &Field) {
    let spec = set.get("spec");
    check_keeper(&spec, "statefulset", "StatefulSet");
    spec.not_negative(&["ordinals.start", "updateStrategy.rollingUpdate.partition"]);
    spec.get("serviceName").named(names::dns_label);
    let policy = spec.get("podManagementPolicy");
    if !matches!(policy.text(), "OrderedReady" | "Parallel") {
        policy.invalid("must be 'OrderedReady' or 'Parallel'");
    }
    for moment in ["whenDeleted", "whenScaled"] {
        spec.get("persistentVolumeClaimRetentionPolicy")
            .get(moment)
            .one_of(&["Retain", "Delete"]);
    }
    let strategy = spec.get("updateStrategy");
    match (strategy.value.text("type"), strategy.find("rollingUpdate")) {
        ("RollingUpdate", _) | ("OnDelete", None) => {}
        ("OnDelete", Some(rolling)) => {
            rolling.fault_in_struct(
                Fault::Invalid,
                "RollingUpdate",
                "only allowed for updateStrategy 'RollingUpdate'",
            );
        }
        _ => strategy.fault_in_struct(
            Fault::Invalid,
            "UpdateStrategy",
            "must be 'RollingUpdate' or 'OnDelete'",
        ),
    }
    for claim in spec.items("volumeClaimTemplates") {
        check_claim_spec(&claim.get("spec"));
    }
}

fn check_stateful_set_update(set: &Field, old: &Value) {
    const FREE: [&str; 7] = [
        "replicas",
        "ordinals",
        "template",
        "updateStrategy",
        "revisionHistoryLimit",
        "persistentVolumeClaimRetentionPolicy",
        "minReadySeconds",
    ];
    if !equal_except(&set.value["spec"], &old["spec"], &FREE) {
        let [others @ .., last] = FREE;
        let others = others.join("', '");
        set.get("spec").forbidden(format!("updates to statefulset spec for fields other than '{others}' and '{last}' are forbidden"));
    }
}

/// Every number in the status of a workload is a count.
pub(super) fn check_status_signs(workload: &Field) {
    let status = workload.get("status");
    let fields: Vec<_> = status
        .value
        .entries("")
        .map(|(name, _)| name.as_str())
        .collect();
    status.not_negative(&fields);
}

/// `ready_name` is what the message calls the count of ready Pods.
fn check_counts(workload: &Field, ready_name: &str) {
    check_status_signs(workload);
    let status = workload.get("status");
    let count = |name| status.value.int(name);
    for part in [
        "updatedReplicas",
        "currentReplicas",
        "fullyLabeledReplicas",
        "readyReplicas",
        "availableReplicas",
    ] {
        if status.value.has(part) && count(part) > count("replicas") {
            status
                .get(part)
                .invalid("cannot be greater than status.replicas");
        }
    }
    if count("availableReplicas") > count("readyReplicas") {
        status.get("availableReplicas").invalid_as(
            count("availableReplicas"),
            format!("cannot be greater than {ready_name}"),
        );
    }
}
