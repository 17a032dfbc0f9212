//! Jobs and CronJobs.

use serde_json::{Value, json};

use super::apps::{check_selects_template, check_status_signs, workload_warnings};
use super::check::{Field, equal_except};
use super::defaults::Fill::{Flag, Int, Text, Within};
use super::defaults::{default_from, default_to};
use super::kind::{EMPTY_STATUS, GENERATIONAL, Kind};
use super::pod::{PLACEMENT, POD_SPEC, check_template, spec_warnings};
use super::schedule;
use crate::meta::{Fault, Lookup, Object};

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";
const LABELS: &str = "spec.template.metadata.labels";

pub(super) const JOB: Kind = Kind {
    returns_deleted: true,
    defaults: &[
        ("spec.completionMode", Text("NonIndexed")),
        ("spec.suspend", Flag(false)),
        ("spec.manualSelector", Flag(false)),
        (
            "spec.podFailurePolicy.rules.*.onPodConditions.*.status",
            Text("True"),
        ),
        ("spec.template.spec", Within(POD_SPEC)),
    ],
    derive: derive_job,
    initial_status: EMPTY_STATUS,
    on_create: |job, _| generate_selector(job),
    check: check_job,
    check_create: check_generated_selector,
    check_update: check_job_update,
    immutable: &[
        "spec.selector",
        "spec.completionMode",
        "spec.podFailurePolicy",
        "spec.backoffLimitPerIndex",
        "spec.managedBy",
        "spec.successPolicy",
    ],
    check_status: check_status_signs,
    warnings: workload_warnings,
    selectable: &[("status.successful", "status.succeeded", "0")],
    ..GENERATIONAL
};

pub(super) const CRON_JOB: Kind = Kind {
    defaults: &[
        ("spec.concurrencyPolicy", Text("Allow")),
        ("spec.suspend", Flag(false)),
        ("spec.successfulJobsHistoryLimit", Int(3)),
        ("spec.failedJobsHistoryLimit", Int(1)),
        (
            "spec.jobTemplate.spec.podFailurePolicy.rules.*.onPodConditions.*.status",
            Text("True"),
        ),
        ("spec.jobTemplate.spec.template.spec", Within(POD_SPEC)),
    ],
    initial_status: EMPTY_STATUS,
    check: check_cron_job,
    check_create: |cron_job| {
        // The names of its Jobs are eleven characters longer, and have to fit in a label.
        let name = cron_job.get("metadata.name");
        if name.text().len() > 52 {
            name.invalid("must be no more than 52 characters");
        }
    },
    warnings: |cron_job| spec_warnings(cron_job, "spec.jobTemplate.spec.template.spec"),
    ..GENERATIONAL
};

fn derive_job(job: &mut Value) {
    if !job.has("spec.parallelism") {
        job.put("spec.parallelism", 1);
        default_to(job, "spec.completions", 1);
    }
    let retries = if job.has("spec.backoffLimitPerIndex") {
        i32::MAX
    } else {
        6
    };
    default_to(job, "spec.backoffLimit", retries);
    let replaced = if job.has("spec.podFailurePolicy") {
        "Failed"
    } else {
        "TerminatingOrFailed"
    };
    default_to(job, "spec.podReplacementPolicy", replaced);
    default_from(job, "metadata.labels", LABELS);
}

fn generate_selector(job: &mut Value) {
    if job.flag("spec.manualSelector") {
        return;
    }
    let (name, uid) = (
        job["metadata"]["name"].clone(),
        job["metadata"]["uid"].clone(),
    );
    let shares_labels = job.at("metadata.labels") == job.at(LABELS);
    let generated = [
        ("job-name", &name),
        ("batch.kubernetes.io/job-name", &name),
        ("controller-uid", &uid),
        (UID_LABEL, &uid),
    ];
    for (key, value) in generated {
        add_label(job, LABELS, key, value);
    }
    add_label(job, "spec.selector.matchLabels", UID_LABEL, &uid);
    if shares_labels {
        job.put("metadata.labels", job.at(LABELS).clone());
    }
}

fn add_label(job: &mut Value, path: &str, key: &str, value: &Value) {
    default_to(job, path, json!({}));
    if let Some(Value::Object(labels)) = job.at_mut(path) {
        labels.entry(key).or_insert_with(|| value.clone());
    }
}

/// What a Job and the template of one share.
fn check_job_spec(spec: &Field) {
    spec.not_negative(&[
        "parallelism",
        "completions",
        "activeDeadlineSeconds",
        "backoffLimit",
        "ttlSecondsAfterFinished",
        "backoffLimitPerIndex",
        "maxFailedIndexes",
    ]);
    spec.get("completionMode")
        .one_of(&["NonIndexed", "Indexed"]);
    spec.get("podReplacementPolicy")
        .one_of(&["Failed", "TerminatingOrFailed"]);
    if spec.value["completionMode"] == "Indexed" {
        spec.get("completions")
            .required_because("when completion mode is Indexed");
    } else {
        for field in ["backoffLimitPerIndex", "maxFailedIndexes"]
            .iter()
            .filter_map(|name| spec.find(name))
        {
            field.invalid("requires indexed completion mode");
        }
    }
    check_template(&spec.get("template"), &[]);
    let policy = spec.get("template.spec.restartPolicy");
    match policy.text() {
        // The default of every Pod: most likely it was left out.
        "Always" => policy.missing(r#"valid values: "OnFailure", "Never""#),
        "OnFailure" if spec.value.has("podFailurePolicy") => {
            policy.invalid(r#"only "Never" is supported when podFailurePolicy is specified"#)
        }
        _ => policy.one_of(&["OnFailure", "Never"]),
    }
}

fn check_job(job: &Field) {
    let spec = job.get("spec");
    check_job_spec(&spec);
    let selector = spec.get("selector");
    if !selector.required().is_set() {
        check_selects_template(&spec, None);
    } else if let Some(selector) = selector.selector() {
        check_selects_template(&spec, Some(&selector));
    }
}

fn check_generated_selector(job: &Field) {
    if job.value.flag("spec.manualSelector") {
        return;
    }
    let (selector, uid) = (job.get("spec.selector"), job.value.meta_str("uid"));
    let is_generated =
        |(key, value): (&String, &Value)| match key.trim_start_matches("batch.kubernetes.io/") {
            "controller-uid" => value == uid,
            "job-name" => value == job.value.meta_str("name"),
            _ => false,
        };
    if !selector.value.entries("matchLabels").all(is_generated) {
        selector.invalid("`selector` not auto-generated");
    }
}

fn check_job_update(job: &Field, old: &Value) {
    let (spec, was) = (job.get("spec"), &old["spec"]);
    let completions = spec.get("completions");
    if spec.value["completionMode"] != "Indexed" {
        completions.immutable(&was["completions"]);
    } else if *completions.value != was["completions"]
        && *completions.value != spec.value["parallelism"]
    {
        completions.invalid("can only be modified in tandem with spec.parallelism");
    }
    let mut free = Vec::new();
    if was.flag("suspend") && !old.has("status.startTime") {
        free.extend(PLACEMENT.map(|field| format!("spec.{field}")));
        free.extend(
            [
                "spec.tolerations",
                "metadata.labels",
                "metadata.annotations",
            ]
            .map(str::to_owned),
        );
    }
    let free: Vec<_> = free.iter().map(String::as_str).collect();
    let template = spec.get("template");
    if !equal_except(template.value, &was["template"], &free) {
        template.fault_in_struct(Fault::Invalid, "PodTemplateSpec", "field is immutable");
    }
}

fn check_cron_job(cron_job: &Field) {
    let spec = cron_job.get("spec");
    spec.get("schedule")
        .required()
        .named(|text| schedule::check(text).err().into_iter().collect());
    if spec.value["timeZone"] == "" {
        spec.get("timeZone")
            .invalid("timeZone must be nil or non-empty string");
    }
    spec.get("concurrencyPolicy")
        .one_of(&["Allow", "Forbid", "Replace"]);
    spec.not_negative(&[
        "startingDeadlineSeconds",
        "successfulJobsHistoryLimit",
        "failedJobsHistoryLimit",
    ]);
    let job = spec.get("jobTemplate.spec");
    check_job_spec(&job);
    if let Some(selector) = job.find("selector") {
        selector.invalid("`selector` will be auto-generated");
    }
    if job.value.flag("manualSelector") {
        job.report(
            job.path
                .child("manualSelector")
                .not_supported(true, &["nil", "false"]),
        );
    }
}
