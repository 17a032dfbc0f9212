//! What the server decides about a Pod: its requests, its first status, and how long it gets to stop.

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::default_to;
use super::kind::{GENERATIONAL, Kind};
use crate::meta::{FieldError, FieldPath, Lookup, Object, Quantity, format_time};
use crate::registry::write::strategy::{Change, Part};

const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];
const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";

pub(super) const POD: Kind = Kind {
    status_spares: &["ownerReferences"],
    returns_deleted: true,
    derive: derive_pod,
    on_create: start_pending,
    on_status: |pod, old, _| default_to(pod, "status.qosClass", old.at("status.qosClass").clone()),
    keep_to_part,
    check: check_class,
    selectable: &[
        "spec.nodeName",
        "spec.restartPolicy",
        "spec.schedulerName",
        "spec.serviceAccountName",
        "spec.hostNetwork?false",
        "status.phase",
        "status.podIP",
        "status.nominatedNodeName",
    ],
    grace_period,
    ..GENERATIONAL
};

/// The defaults that a Pod gets and a template does not.
fn derive_pod(pod: &mut Value) {
    let Some(spec) = pod.get_mut("spec") else {
        return;
    };
    let uses_host_ports = spec.flag("hostNetwork");
    for list in CONTAINER_LISTS {
        for container in spec.list_mut(list) {
            request_the_limits(container);
            for port in container
                .list_mut("ports")
                .iter_mut()
                .filter(|port| uses_host_ports && port["containerPort"] != 0)
            {
                default_to(port, "hostPort", port["containerPort"].clone());
            }
        }
    }
    if spec.has("resources.limits") || spec.has("resources.requests") {
        sum_up_containers(spec);
    }
    if spec.int("terminationGracePeriodSeconds") < 0 {
        spec.put("terminationGracePeriodSeconds", 1);
    }
    // The single address is the older field, and wins.
    let first = pod.at("status.podIPs")[0]["ip"].clone();
    default_to(pod, "status.podIP", first.clone());
    if *pod.at("status.podIP") != first {
        pod.put("status.podIPs", json!([{ "ip": pod.at("status.podIP") }]));
    }
}

fn request_the_limits(holder: &mut Value) {
    if let Some(Value::Object(limits)) = holder["resources"].get("limits").cloned() {
        let requests = holder["resources"].child_mut("requests");
        for (name, limit) in limits {
            requests.entry(name).or_insert(limit);
        }
    }
}

/// A Pod with limits of its own requests what its containers do together, or else those limits.
fn sum_up_containers(spec: &mut Value) {
    let limits: Vec<_> = spec
        .entries("resources.limits")
        .map(|(name, limit)| (name.clone(), limit.clone()))
        .collect();
    let mut requests = Vec::new();
    if !limits.is_empty() {
        let total = |name: &str| {
            Some((
                name.to_owned(),
                total_of_containers(spec, "requests", name)?
                    .to_string()
                    .into(),
            ))
        };
        requests.extend(["cpu", "memory"].into_iter().filter_map(total));
    }
    let is_pod_level =
        |name: &str| matches!(name, "cpu" | "memory") || name.starts_with("hugepages-");
    requests.extend(limits.into_iter().filter(|(name, _)| is_pod_level(name)));
    for (name, amount) in requests {
        spec["resources"]
            .child_mut("requests")
            .entry(name)
            .or_insert(amount);
    }
}

/// The `requests` or `limits` of a Pod's containers together.
/// Init containers run one at a time, beside the sidecars that have started before them.
pub(crate) fn total_of_containers(spec: &Value, bound: &str, resource: &str) -> Option<Quantity> {
    let amount =
        |container: &Value| Quantity::parse(container["resources"][bound][resource].as_str()?).ok();
    let add = |sum: Option<Quantity>, more: Quantity| Some(sum.map_or(more, |sum| sum + more));
    let (mut running, mut peak) = (None, None);
    for container in spec.list("initContainers") {
        let Some(own) = amount(container) else {
            continue;
        };
        if container["restartPolicy"] == "Always" {
            running = add(running, own);
        } else {
            peak = peak.max(add(running, own));
        }
    }
    peak.max(
        spec.list("containers")
            .iter()
            .filter_map(amount)
            .fold(running, add),
    )
}

/// `matchLabelKeys` and `mismatchLabelKeys` become requirements on the values of the Pod's own labels.
fn select_own_labels(pod: &mut Value) {
    if !pod.has("spec.affinity") && !pod.has("spec.topologySpreadConstraints") {
        return;
    }
    let labels = pod["metadata"]["labels"].clone();
    let extend = |term: &mut Value| {
        let mut requirements = term.list("labelSelector.matchExpressions").to_vec();
        for (keys, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
            let requirement = |key: &str| {
                Some(json!({"key": key, "operator": operator, "values": [labels.get(key)?]}))
            };
            requirements.extend(term.texts(keys).filter_map(requirement));
        }
        if term.has("labelSelector") && !requirements.is_empty() {
            term.put("labelSelector.matchExpressions", requirements);
        }
    };
    for affinity in ["spec.affinity.podAffinity", "spec.affinity.podAntiAffinity"] {
        let Some(affinity) = pod.at_mut(affinity) else {
            continue;
        };
        affinity
            .list_mut("requiredDuringSchedulingIgnoredDuringExecution")
            .iter_mut()
            .for_each(extend);
        let preferred = affinity
            .list_mut("preferredDuringSchedulingIgnoredDuringExecution")
            .iter_mut();
        preferred
            .filter_map(|weighted| weighted.get_mut("podAffinityTerm"))
            .for_each(extend);
    }
    pod.list_mut("spec.topologySpreadConstraints")
        .iter_mut()
        .for_each(extend);
}

/// The annotations are the older form of a container's AppArmor profile.
fn adopt_app_armor_annotations(pod: &mut Value) {
    if pod.at("spec.os.name") == "windows" {
        return;
    }
    let annotations = pod.entries("metadata.annotations");
    let profiles: HashMap<_, _> = annotations
        .filter_map(|(key, value)| {
            let profile = match value.text("") {
                "runtime/default" => json!({"type": "RuntimeDefault"}),
                "unconfined" => json!({"type": "Unconfined"}),
                other => json!({"type": "Localhost", "localhostProfile": other.strip_prefix("localhost/")?}),
            };
            let is_own = profile != *pod.at("spec.securityContext.appArmorProfile");
            Some((key.strip_prefix(APP_ARMOR).filter(|_| is_own)?.to_owned(), profile))
        })
        .collect();
    for list in CONTAINER_LISTS {
        for container in pod["spec"].list_mut(list) {
            if let Some(profile) = profiles.get(container.text("name")) {
                default_to(
                    container,
                    "securityContext.appArmorProfile",
                    profile.clone(),
                );
            }
        }
    }
}

fn keep_to_part(pod: &mut Value, old: &Value, part: Part) {
    let mut asked = std::mem::replace(pod, old.clone());
    pod.set_meta("managedFields", asked["metadata"]["managedFields"].take());
    let (spec, asked) = (&mut pod["spec"], &asked["spec"]);
    if part == Part::EphemeralContainers {
        return copy_field(asked, spec, "ephemeralContainers");
    }
    copy_field(asked, spec, "resources");
    for list in CONTAINER_LISTS {
        let names =
            |spec: &Value| Vec::from_iter(spec.list(list).iter().map(|item| item["name"].clone()));
        if names(asked) != names(spec) {
            // Validation refuses it.
            copy_field(asked, spec, list);
        }
        for (container, asked) in spec.list_mut(list).iter_mut().zip(asked.list(list)) {
            copy_field(asked, container, "resources");
            copy_field(asked, container, "resizePolicy");
        }
    }
}

fn copy_field(from: &Value, to: &mut Value, name: &str) {
    match from.get(name) {
        Some(value) => to.put(name, value.clone()),
        None => drop(to.unset(name)),
    }
}

fn check_class(pod: &Value, change: Change<'_>) -> Vec<FieldError> {
    let Some(old) = change.old.filter(|_| change.part == Part::Resize) else {
        return Vec::new();
    };
    let class = quality_of_service(&old["spec"]);
    let why = "Pod QOS Class may not change as a result of resizing";
    let has_changed = quality_of_service(&pod["spec"]) != class;
    Vec::from_iter(has_changed.then(|| FieldPath::from("spec").invalid(class, why)))
}

fn start_pending(pod: &mut Value, now: Timestamp) {
    select_own_labels(pod);
    adopt_app_armor_annotations(pod);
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

fn quality_of_service(spec: &Value) -> &'static str {
    let containers = CONTAINER_LISTS.iter().flat_map(|list| spec.list(list));
    let holders: Vec<&Value> = if spec.has("resources") {
        vec![spec]
    } else {
        containers.collect()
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

/// A Pod that was never placed, or that has ended, has nothing to stop.
fn grace_period(pod: &Value, requested: Option<i64>) -> Option<i64> {
    let has_ended = matches!(pod.text("status.phase"), "Succeeded" | "Failed");
    if has_ended || pod.text("spec.nodeName").is_empty() {
        return Some(0);
    }
    let period = requested.unwrap_or(pod.int("spec.terminationGracePeriodSeconds"));
    Some(if period < 0 { 1 } else { period })
}
