//! Pods, and the templates of Pods that other kinds hold.

mod container;
mod defaults;
mod spec;

use jiff::Timestamp;
use serde_json::{Value, json};

pub(super) use defaults::POD_SPEC;
pub(super) use spec::{check_template, spec_warnings};

use super::check::{Field, equal_except};
use super::defaults::Fill::{Flag, With, Within};
use super::defaults::{default_from, default_to, extend_from};
use super::kind::{GENERATIONAL, Kind};
use crate::meta::{Lookup, Quantity, format_time};

const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];
const FIXED_SPEC: &str = "pod updates may not change fields other than `spec.containers[*].image`,`spec.initContainers[*].image`,`spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to existing tolerations),`spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was previously negative)";

/// What may change about where a Pod runs, for as long as something keeps it from being placed.
pub(super) const PLACEMENT: [&str; 3] = ["nodeSelector", "affinity", "schedulingGates"];

pub(super) const POD: Kind = Kind {
    status_spares: &["ownerReferences"],
    returns_deleted: true,
    defaults: &[
        ("spec", Within(POD_SPEC)),
        ("spec.enableServiceLinks", Flag(true)),
        ("spec.containers.*.resources", With(request_the_limits)),
        ("spec.initContainers.*.resources", With(request_the_limits)),
    ],
    derive: derive_pod,
    on_create: start_pending,
    on_update: |pod, _| tolerate_node_trouble(pod),
    check: |pod| {
        spec::check_spec(&pod.get("spec"), &[]);
        container::check_images(&pod.get("spec"));
    },
    check_create: |pod| {
        pod.get("spec.ephemeralContainers")
            .absent("cannot be set on create")
    },
    check_update,
    warnings: |pod| spec_warnings(pod, "spec"),
    selectable: &[
        ("spec.nodeName", "spec.nodeName", ""),
        ("spec.restartPolicy", "spec.restartPolicy", ""),
        ("spec.schedulerName", "spec.schedulerName", ""),
        ("spec.serviceAccountName", "spec.serviceAccountName", ""),
        ("spec.hostNetwork", "spec.hostNetwork", "false"),
        ("status.phase", "status.phase", ""),
        ("status.podIP", "status.podIP", ""),
        ("status.nominatedNodeName", "status.nominatedNodeName", ""),
    ],
    grace_period,
    ..GENERATIONAL
};

pub(super) const POD_TEMPLATE: Kind = Kind {
    returns_deleted: true,
    defaults: &[("template.spec", Within(POD_SPEC))],
    check: |object| check_template(&object.get("template"), &[]),
    warnings: |object| spec_warnings(object, "template.spec"),
    ..GENERATIONAL
};

fn request_the_limits(resources: &mut Value) {
    extend_from(resources, "requests", "limits");
}

fn derive_pod(pod: &mut Value) {
    if pod.flag("spec.hostNetwork") {
        for list in CONTAINER_LISTS {
            let containers = pod.list_mut(&format!("spec.{list}")).iter_mut();
            for port in containers.flat_map(|container| container.list_mut("ports")) {
                default_from(port, "hostPort", "containerPort");
            }
        }
    }
    if pod.int("spec.terminationGracePeriodSeconds") < 0 {
        pod.put("spec.terminationGracePeriodSeconds", 1);
    }
    // The single address is the older field, and wins.
    let first = pod.at("status.podIPs")[0]["ip"].clone();
    default_to(pod, "status.podIP", first.clone());
    if *pod.at("status.podIP") != first {
        pod.put("status.podIPs", json!([{ "ip": pod.at("status.podIP") }]));
    }
}

fn start_pending(pod: &mut Value, now: Timestamp) {
    tolerate_node_trouble(pod);
    let mut status = json!({ "phase": "Pending", "qosClass": quality_of_service(&pod["spec"]) });
    if pod.has("spec.schedulingGates") {
        status["conditions"] = json!([{
            "type": "PodScheduled",
            "status": "False",
            "reason": "SchedulingGated",
            "message": "Scheduling is blocked due to non-empty scheduling gates",
            "lastProbeTime": null,
            "lastTransitionTime": format_time(now),
        }]);
    }
    pod.put("status", status);
}

/// What Kubernetes' DefaultTolerationSeconds plugin adds.
fn tolerate_node_trouble(pod: &mut Value) {
    let mut tolerations = pod.list("spec.tolerations").to_vec();
    for key in [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
    ] {
        let covers = |given: &Value| {
            ["", key].contains(&given.text("key"))
                && ["", "NoExecute"].contains(&given.text("effect"))
        };
        if !tolerations.iter().any(covers) {
            tolerations.push(json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}));
        }
    }
    pod.put("spec.tolerations", tolerations);
}

fn quality_of_service(spec: &Value) -> &'static str {
    let containers = CONTAINER_LISTS.iter().flat_map(|list| spec.list(list));
    let holders: Vec<&Value> = match spec.at("resources") {
        Value::Null => containers.collect(),
        _ => vec![spec],
    };
    let amount = |holder: &Value, bound: &str, resource: &str| {
        let amount = Quantity::parse(holder["resources"][bound].text(resource));
        amount.ok().filter(|amount| amount.sign() > 0)
    };
    let bounds = holders.iter().flat_map(|holder| {
        ["cpu", "memory"].map(|name| {
            (
                amount(holder, "requests", name),
                amount(holder, "limits", name),
            )
        })
    });
    let bounds: Vec<_> = bounds.collect();
    if bounds
        .iter()
        .all(|(request, limit)| request.is_none() && limit.is_none())
    {
        "BestEffort"
    } else if bounds
        .iter()
        .all(|(request, limit)| limit.is_some() && request == limit)
    {
        "Guaranteed"
    } else {
        "Burstable"
    }
}

fn check_update(pod: &Field, old: &Value) {
    let (spec, old) = (pod.get("spec"), &old["spec"]);
    let mut masked = spec.value.clone();
    for list in CONTAINER_LISTS {
        if masked.list(list).len() != old.list(list).len() {
            return spec
                .get(list)
                .forbidden("pod updates may not add or remove containers");
        }
        for (container, old) in masked.list_mut(list).iter_mut().zip(old.list(list)) {
            container.put("image", old["image"].clone());
        }
    }
    let deadline = spec.get("activeDeadlineSeconds");
    match (
        deadline.value.as_i64(),
        old["activeDeadlineSeconds"].as_i64(),
    ) {
        (Some(new), Some(old)) if new > old => {
            deadline.invalid("must be less than or equal to previous value")
        }
        (None, Some(_)) => deadline.invalid("must not update from a positive integer to nil value"),
        _ => {}
    }
    let is_kept = |old: &Value| {
        let mut tolerations = spec.value.list("tolerations").iter();
        tolerations.any(|new| equal_except(new, old, &["tolerationSeconds"]))
    };
    if !old.list("tolerations").iter().all(is_kept) {
        spec.get("tolerations")
            .forbidden("existing toleration can not be modified except its tolerationSeconds");
    }
    for gate in spec.items("schedulingGates") {
        if !old.list("schedulingGates").contains(gate.value) {
            let name = gate.get("name");
            name.forbidden(format!(
                "only deletion is allowed, but found new scheduling gate '{}'",
                name.text()
            ));
        }
    }
    let mut free = vec!["activeDeadlineSeconds", "tolerations", "schedulingGates"];
    if old.has("schedulingGates") {
        free.extend(PLACEMENT);
    }
    if !equal_except(&masked, old, &free) {
        spec.forbidden(FIXED_SPEC);
    }
}

/// A Pod that was never placed, or that has ended, has nothing to stop.
fn grace_period(pod: &Value, requested: Option<i64>) -> Option<i64> {
    let has_ended = matches!(pod.text("status.phase"), "Succeeded" | "Failed");
    if has_ended || pod.text("spec.nodeName").is_empty() {
        return Some(0);
    }
    let period = requested.unwrap_or(pod.int("spec.terminationGracePeriodSeconds"));
    Some(if period < 0 { 1 } else { period })
}
