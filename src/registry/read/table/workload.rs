//! The columns of Pods and of the kinds that make, scale and protect them.

use jiff::Timestamp;
use serde_json::Value;

use super::column::Cell::{
    Computed, Count, Each, Labels, Number, Selector, Since, Text, TextOr, Timed,
};
use super::column::{AGE, Column, NAME, col, int};
use super::format::{age, holds, or_none, plain, qualified};
use super::pod;
use crate::meta::Lookup;
use crate::registry::kinds::autoscaler_as_v2;

const fn containers(list: &'static str) -> Column {
    col("Containers", Each(list, "name"), "Its containers.").wide()
}

const fn images(list: &'static str) -> Column {
    col("Images", Each(list, "image"), "Their images.").wide()
}

const fn selector(path: &'static str) -> Column {
    col("Selector", Selector(path), "Which Pods are its own.").wide()
}

const CONTAINERS: Column = containers("spec.template.spec.containers");
const IMAGES: Column = images("spec.template.spec.containers");
const SELECTOR: Column = selector("spec.selector");
const READY_OF_DESIRED: Column = col("Ready", Computed(ready_replicas), "Ready and wanted Pods.");
const DESIRED: Column = int("Desired", "spec.replicas", "Pods wanted.");
const CURRENT: Column = int("Current", "status.replicas", "Pods that exist.");
const READY: Column = int("Ready", "status.readyReplicas", "Ready Pods.");

#[rustfmt::skip]
pub(super) fn columns(group: &str, kind: &str) -> Option<&'static [Column]> {
    Some(match (group, kind) {
        ("", "Pod") => const { &[
            NAME,
            col("Ready", Computed(pod::ready), "Ready and declared containers."),
            col("Status", Computed(pod::status), "Its phase, or what holds it up."),
            col("Restarts", Timed(pod::restarts), "How often containers restarted, and when last."),
            AGE,
            col("IP", TextOr("status.podIP", "<none>"), "Its address.").wide(),
            col("Node", TextOr("spec.nodeName", "<none>"), "Where it is placed.").wide(),
            col("Nominated Node", TextOr("status.nominatedNodeName", "<none>"), "Where it may be placed.").wide(),
            col("Readiness Gates", Computed(pod::readiness_gates), "Open and declared gates.").wide(),
        ] },
        ("", "PodTemplate") => const { &[
            NAME,
            col("Containers", Each("template.spec.containers", "name"), "Its containers."),
            col("Images", Each("template.spec.containers", "image"), "Their images."),
            col("Pod Labels", Labels("template.metadata.labels"), "The labels of its Pods."),
        ] },
        ("", "ReplicationController") => const { &[
            NAME, DESIRED, CURRENT, READY, AGE, CONTAINERS, IMAGES,
            col("Selector", Labels("spec.selector"), "Which Pods are its own.").wide(),
        ] },
        ("apps", "ReplicaSet") => &[NAME, DESIRED, CURRENT, READY, AGE, CONTAINERS, IMAGES, SELECTOR],
        ("apps", "StatefulSet") => &[NAME, READY_OF_DESIRED, AGE, CONTAINERS, IMAGES],
        ("apps", "Deployment") => const { &[
            NAME, READY_OF_DESIRED,
            col("Up-to-date", Number("status.updatedReplicas"), "Pods of the current template."),
            col("Available", Number("status.availableReplicas"), "Pods ready for long enough."),
            AGE, CONTAINERS, IMAGES, SELECTOR,
        ] },
        ("apps", "DaemonSet") => const { &[
            NAME,
            int("Desired", "status.desiredNumberScheduled", "Nodes that should have a Pod."),
            int("Current", "status.currentNumberScheduled", "Those that have one."),
            int("Ready", "status.numberReady", "Those whose Pod is ready."),
            int("Up-to-date", "status.updatedNumberScheduled", "Those on the current template."),
            int("Available", "status.numberAvailable", "Those ready for long enough."),
            col("Node Selector", Labels("spec.template.spec.nodeSelector"), "Which nodes count."),
            AGE, CONTAINERS, IMAGES, SELECTOR,
        ] },
        ("apps", "ControllerRevision") => const { &[
            NAME,
            col("Controller", Computed(controller), "Whose history it is."),
            col("Revision", Number("revision"), "Its place in that history."),
            AGE,
        ] },
        ("batch", "Job") => const { &[
            NAME,
            col("Status", Computed(job_status), "How far it has come."),
            col("Completions", Computed(job_completions), "Successful and wanted Pods."),
            col("Duration", Timed(job_duration), "How long it has run."),
            AGE, CONTAINERS, IMAGES, SELECTOR,
        ] },
        ("batch", "CronJob") => const { &[
            NAME,
            col("Schedule", Text("spec.schedule"), "When it runs."),
            col("Timezone", TextOr("spec.timeZone", "<none>"), "The zone of the schedule."),
            col("Suspend", Computed(suspended), "Whether it is paused.").typed("boolean"),
            col("Active", Count(&["status.active"]), "Running Jobs.").typed("integer"),
            col("Last Schedule", Since("status.lastScheduleTime", "<none>"), "The time since its last Job."),
            AGE,
            containers("spec.jobTemplate.spec.template.spec.containers"),
            images("spec.jobTemplate.spec.template.spec.containers"),
            selector("spec.jobTemplate.spec.selector"),
        ] },
        ("autoscaling", "HorizontalPodAutoscaler") => const { &[
            NAME,
            col("Reference", Computed(scale_target), "What it scales."),
            col("Targets", Computed(metrics), "Each metric's current and wanted value."),
            col("MinPods", TextOr("spec.minReplicas", "<unset>"), "The fewest Pods."),
            col("MaxPods", Number("spec.maxReplicas"), "The most Pods."),
            col("Replicas", Number("status.currentReplicas"), "Pods that exist."),
            AGE,
        ] },
        ("policy", "PodDisruptionBudget") => const { &[
            NAME,
            col("Min Available", TextOr("spec.minAvailable", "N/A"), "Pods that must stay."),
            col("Max Unavailable", TextOr("spec.maxUnavailable", "N/A"), "Pods that may be missing."),
            int("Allowed Disruptions", "status.disruptionsAllowed", "Evictions allowed now."),
            AGE,
        ] },
        _ => return None,
    })
}

fn ready_replicas(object: &Value) -> String {
    let ready = object.int("status.readyReplicas");
    format!("{ready}/{}", object.int("spec.replicas"))
}

fn controller(object: &Value) -> String {
    let mut owners = object.list("metadata.ownerReferences").iter();
    let owner = owners.find(|owner| owner.flag("controller")).map(|owner| {
        let (group, _) = crate::meta::split_api_version(owner.text("apiVersion"));
        let kind = qualified(&owner.text("kind").to_lowercase(), group);
        format!("{kind}/{}", owner.text("name"))
    });
    or_none(owner.unwrap_or_default())
}

fn job_status(job: &Value) -> String {
    let first = |conditions: &[&'static str]| conditions.iter().copied().find(|c| holds(job, c));
    first(&["Complete", "Failed"])
        .or(job
            .has("metadata.deletionTimestamp")
            .then_some("Terminating"))
        .or_else(|| first(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]))
        .unwrap_or("Running")
        .to_owned()
}

fn job_completions(job: &Value) -> String {
    let succeeded = job.int("status.succeeded");
    match (
        job.at("spec.completions").as_i64(),
        job.int("spec.parallelism"),
    ) {
        (Some(wanted), _) => format!("{succeeded}/{wanted}"),
        (None, parallelism @ 2..) => format!("{succeeded}/1 of {parallelism}"),
        (None, _) => format!("{succeeded}/1"),
    }
}

fn job_duration(job: &Value, now: Timestamp) -> Value {
    let end = job.time("status.completionTime").unwrap_or(now);
    let duration = job.time("status.startTime").map(|start| age(start, end));
    duration.unwrap_or_default().into()
}

fn suspended(cron_job: &Value) -> String {
    if cron_job.flag("spec.suspend") {
        "True"
    } else {
        "False"
    }
    .to_owned()
}

fn scale_target(autoscaler: &Value) -> String {
    let target = autoscaler.at("spec.scaleTargetRef");
    format!("{}/{}", target.text("kind"), target.text("name"))
}

fn metrics(autoscaler: &Value) -> String {
    let autoscaler = autoscaler_as_v2(autoscaler.clone());
    let (wanted, current) = (
        autoscaler.list("spec.metrics"),
        autoscaler.at("status.currentMetrics"),
    );
    let shown = wanted.iter().take(2).enumerate();
    let shown: Vec<_> = shown
        .map(|(index, spec)| metric(spec, &current[index]))
        .collect();
    match wanted.len() - shown.len() {
        0 => or_none(shown.join(", ")),
        more => format!("{} + {more} more...", shown.join(", ")),
    }
}

fn metric(spec: &Value, status: &Value) -> String {
    let sources = [
        "resource",
        "containerResource",
        "pods",
        "object",
        "external",
    ];
    let Some(source) = sources.into_iter().find(|source| spec.has(source)) else {
        return "<unknown type>".to_owned();
    };
    let (target, current) = (&spec[source]["target"], &status[source]["current"]);
    let (field, unit) = match () {
        () if target.has("averageValue") => ("averageValue", ""),
        () if target.has("averageUtilization") => ("averageUtilization", "%"),
        () => ("value", ""),
    };
    let show = |of: &Value| match &of[field] {
        Value::Null => "<unknown>".to_owned(),
        value => format!("{}{unit}", plain(value)),
    };
    let ratio = format!("{}/{}", show(current), show(target));
    match source {
        "resource" | "containerResource" => format!("{}: {ratio}", spec[source].text("name")),
        "object" | "external" if field == "averageValue" => format!("{ratio} (avg)"),
        _ => ratio,
    }
}
