//! In place of the scheduler and the kubelet: a Pod is put on the Node, and gets the status that is wanted.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::plan::{Item, Plan, set_condition};
use super::{Outcome, node};
use crate::meta::{Lookup, Object, format_time};

const CRASH_LOOP: &str = "CrashLoopBackOff";
/// How long after its deletion a Pod that has ended can still be seen.
const LINGER_SECONDS: i64 = 2;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Starting,
    Unready,
    Ready,
    Crashing,
    Succeeded,
    Failed,
}

/// Whether a Pod counts as one of its workload's replicas.
pub(super) fn is_active(pod: &Item) -> bool {
    !pod.is_terminating() && !has_ended(pod)
}

pub(super) fn has_ended(pod: &Item) -> bool {
    matches!(pod.text("status.phase"), "Succeeded" | "Failed")
}

pub(super) fn is_ready(pod: &Item) -> bool {
    is_active(pod) && pod.has_condition("Ready")
}

/// A new Pod from a workload's template.
pub(super) fn from_template(workload: &Item) -> Value {
    let template = workload.at("spec.template");
    let mut pod = workload.dependent("v1", "Pod");
    pod.set_meta("generateName", format!("{}-", workload.name()));
    for field in ["labels", "annotations", "finalizers"] {
        pod.set_meta(field, template["metadata"][field].clone());
    }
    pod["spec"] = template["spec"].clone();
    pod
}

pub(super) fn keep(plan: &mut Plan, pod: &Item, outcome: Outcome) {
    let is_ours = match pod.text("spec.nodeName") {
        "" => pod.list("spec.schedulingGates").is_empty(),
        name => name == node::NAME,
    };
    if !is_ours {
        return;
    }
    if pod.is_terminating() {
        // One that is held takes its whole grace period.
        if outcome != Outcome::Hold && pod.int("metadata.deletionGracePeriodSeconds") > 0 {
            stop(plan, pod);
        }
        return;
    }
    if has_ended(pod) {
        return;
    }
    let is_of_job = pod.controller().is_some_and(|owner| owner["kind"] == "Job");
    let wanted = match outcome {
        Outcome::Run if is_of_job => State::Succeeded,
        Outcome::Run => State::Ready,
        Outcome::Hold if is_of_job => State::Ready,
        Outcome::Hold if pod.text("status.phase") == "Running" => State::Unready,
        Outcome::Hold => State::Starting,
        Outcome::Fail if pod.text("spec.restartPolicy") == "Always" => State::Crashing,
        Outcome::Fail => State::Failed,
    };
    let is_observed = pod.int("status.observedGeneration") == pod.int("metadata.generation");
    if state_of(pod) != Some(wanted) || !is_observed {
        let now = plan.now;
        let address = address_of(pod);
        plan.edit(pod, |pod| put_in_state(pod, wanted, &address, now));
    }
}

/// As with a kubelet, a deleted Pod ends before it goes.
fn stop(plan: &mut Plan, pod: &Item) {
    if !has_ended(pod) {
        let now = plan.now;
        let address = address_of(pod);
        return plan.edit(pod, |pod| {
            put_in_state(pod, State::Succeeded, &address, now)
        });
    }
    // Whoever made a bare Pod may poll for its end. A workload would only be slowed down.
    let lingers = plan.time_passes && pod.controller().is_none();
    let grace = pod.int("metadata.deletionGracePeriodSeconds");
    let deadline = pod.time("metadata.deletionTimestamp").unwrap_or(plan.now);
    if !lingers || plan.has_passed(LINGER_SECONDS.saturating_sub(grace), deadline) {
        plan.finish_deleting(pod);
    }
}

/// Revisions are unique, and so then are the addresses of four million Pods.
fn address_of(pod: &Item) -> String {
    let [.., high, middle, low] = pod.stored.revision.0.to_be_bytes();
    format!("10.{}.{middle}.{low}", 128 + high % 64)
}

fn state_of(pod: &Item) -> Option<State> {
    let container = pod.list("status.containerStatuses").first()?;
    Some(match container.text("state.waiting.reason") {
        CRASH_LOOP => State::Crashing,
        "" if pod.has_condition("Ready") => State::Ready,
        "" => State::Unready,
        _ => State::Starting,
    })
}

fn put_in_state(pod: &mut Value, state: State, address: &str, now: Timestamp) {
    pod.put("spec.nodeName", node::NAME);
    if !pod.has("status.startTime") {
        pod.put("status.startTime", format_time(now));
        pod.put("status.hostIP", node::ADDRESS);
        pod.put("status.hostIPs", json!([{"ip": node::ADDRESS}]));
    }
    if state != State::Starting && !pod.has("status.podIP") {
        pod.put("status.podIP", address);
        pod.put("status.podIPs", json!([{"ip": address}]));
    }
    let started = pod.text("status.startTime").to_owned();
    let status_of = |container: &Value, state| container_status(container, state, &started);
    let main = pod
        .list("spec.containers")
        .iter()
        .map(|one| status_of(one, state));
    let main = Vec::from_iter(main);
    let init = pod.list("spec.initContainers").iter().map(|one| {
        let is_sidecar = one["restartPolicy"] == "Always";
        status_of(one, if is_sidecar { state } else { State::Succeeded })
    });
    let init = Vec::from_iter(init);
    let (phase, why_not_ready) = match state {
        State::Ready => ("Running", ""),
        State::Starting => ("Pending", "ContainersNotReady"),
        State::Unready | State::Crashing => ("Running", "ContainersNotReady"),
        State::Succeeded => ("Succeeded", "PodCompleted"),
        State::Failed => ("Failed", "PodFailed"),
    };
    pod.put("status.containerStatuses", main);
    pod.put("status.initContainerStatuses", init);
    pod.put("status.phase", phase);
    pod.put("status.observedGeneration", pod.int("metadata.generation"));
    set_condition(
        pod,
        now,
        "PodReadyToStartContainers",
        phase == "Running",
        "",
    );
    set_condition(pod, now, "Initialized", true, "");
    set_condition(pod, now, "Ready", state == State::Ready, why_not_ready);
    set_condition(
        pod,
        now,
        "ContainersReady",
        state == State::Ready,
        why_not_ready,
    );
    set_condition(pod, now, "PodScheduled", true, "");
}

fn container_status(container: &Value, state: State, started: &str) -> Value {
    let ended = |code: i64, reason: &str| json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": started}});
    let present = match state {
        State::Starting => json!({"waiting": {"reason": "ContainerCreating"}}),
        State::Ready | State::Unready => json!({"running": {"startedAt": started}}),
        State::Crashing => json!({"waiting": {"reason": CRASH_LOOP}}),
        State::Succeeded => ended(0, "Completed"),
        State::Failed => ended(1, "Error"),
    };
    let is_crashing = state == State::Crashing;
    let last = if is_crashing {
        ended(1, "Error")
    } else {
        json!({})
    };
    json!({
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "ready": state == State::Ready,
        "started": matches!(state, State::Ready | State::Unready),
        "restartCount": i64::from(is_crashing),
        "state": present,
        "lastState": last,
    })
}
