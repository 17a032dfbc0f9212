//! The cells that sum up the state of a Pod.

use jiff::Timestamp;
use serde_json::Value;

use super::format::{age, holds};
use crate::meta::Lookup;

/// An init container that goes on running beside the others.
fn is_sidecar(pod: &Value, status: &Value) -> bool {
    let mut containers = pod.list("spec.initContainers").iter();
    containers.any(|spec| spec["name"] == status["name"] && spec["restartPolicy"] == "Always")
}

/// The first init container that the Pod still waits for, with its position.
fn unfinished_init(pod: &Value) -> Option<(usize, &Value)> {
    let statuses = pod.list("status.initContainerStatuses").iter();
    statuses.enumerate().find(|(_, status)| {
        let succeeded = status.at("state.terminated.exitCode") == 0;
        !(succeeded || status.flag("started") && is_sidecar(pod, status))
    })
}

fn is_initializing(pod: &Value) -> bool {
    unfinished_init(pod).is_some() && !holds(pod, "Initialized")
}

fn sidecars(pod: &Value) -> impl Iterator<Item = &Value> {
    let statuses = pod.list("status.initContainerStatuses").iter();
    statuses.filter(|status| is_sidecar(pod, status))
}

fn is_serving(status: &Value) -> bool {
    status.flag("ready") && status.has("state.running")
}

/// Why a container is not running, if its status says so.
fn trouble(status: &Value) -> Option<String> {
    let (waiting, ended) = (status.at("state.waiting"), status.at("state.terminated"));
    match (waiting.text("reason"), ended.text("reason")) {
        ("", _) if ended.is_null() => None,
        ("", "") if ended.int("signal") != 0 => Some(format!("Signal:{}", ended.int("signal"))),
        ("", "") => Some(format!("ExitCode:{}", ended.int("exitCode"))),
        ("", reason) | (reason, _) => Some(reason.to_owned()),
    }
}

pub(super) fn ready(pod: &Value) -> String {
    let declared_sidecars = pod.list("spec.initContainers").iter();
    let total = declared_sidecars.filter(|spec| spec["restartPolicy"] == "Always");
    let total = total.count() + pod.list("spec.containers").len();
    let mut ready = sidecars(pod)
        .filter(|status| status.flag("started") && status.flag("ready"))
        .count();
    if !is_initializing(pod) {
        let statuses = pod.list("status.containerStatuses").iter();
        ready += statuses.filter(|status| is_serving(status)).count();
    }
    format!("{ready}/{total}")
}

pub(super) fn status(pod: &Value) -> String {
    let (phase, reason) = (pod.text("status.phase"), pod.text("status.reason"));
    if pod.has("metadata.deletionTimestamp") {
        if reason == "NodeLost" {
            return "Unknown".to_owned();
        }
        if !matches!(phase, "Succeeded" | "Failed") {
            return "Terminating".to_owned();
        }
    }
    let statuses = pod.list("status.containerStatuses");
    let of_containers = || match statuses.iter().find_map(trouble)? {
        done if done == "Completed" && statuses.iter().any(is_serving) => Some(
            if holds(pod, "Ready") {
                "Running"
            } else {
                "NotReady"
            }
            .to_owned(),
        ),
        trouble => Some(trouble),
    };
    let of_init = || {
        let (position, status) = unfinished_init(pod)?;
        let progress = || format!("{position}/{}", pod.list("spec.initContainers").len());
        let trouble = trouble(status).filter(|reason| reason != "PodInitializing");
        Some(format!("Init:{}", trouble.unwrap_or_else(progress)))
    };
    let of_pod = || {
        let mut conditions = pod.list("status.conditions").iter();
        match reason {
            _ if conditions.any(|found| found["reason"] == "SchedulingGated") => "SchedulingGated",
            "" => phase,
            reason => reason,
        }
    };
    let running = (!is_initializing(pod)).then(of_containers).flatten();
    running
        .or_else(of_init)
        .unwrap_or_else(|| of_pod().to_owned())
}

pub(super) fn restarts(pod: &Value, now: Timestamp) -> Value {
    let statuses: Vec<&Value> = if is_initializing(pod) {
        pod.list("status.initContainerStatuses").iter().collect()
    } else {
        let containers = pod.list("status.containerStatuses");
        sidecars(pod).chain(containers).collect()
    };
    let count: i64 = statuses
        .iter()
        .map(|status| status.int("restartCount"))
        .sum();
    let ended = |status: &&Value| status.time("lastState.terminated.finishedAt");
    match statuses.iter().filter_map(ended).max() {
        Some(last) if count != 0 => format!("{count} ({} ago)", age(last, now)).into(),
        _ => count.to_string().into(),
    }
}

pub(super) fn readiness_gates(pod: &Value) -> String {
    let gates = pod.list("spec.readinessGates");
    let is_open = |gate: &&Value| holds(pod, gate.text("conditionType"));
    match gates.len() {
        0 => "<none>".to_owned(),
        total => format!("{}/{total}", gates.iter().filter(is_open).count()),
    }
}
