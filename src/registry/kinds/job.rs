//! The selector that a Job is given, and its lists of indexes.

use serde_json::{Value, json};

use super::default_to;
use super::kind::{GENERATIONAL, Kind};
use crate::meta::{FieldError, FieldPath, Lookup};
use crate::registry::write::strategy::Change;

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";
const LABELS: &str = "spec.template.metadata.labels";

pub(super) const JOB: Kind = Kind {
    returns_deleted: true,
    on_create: |job, _| generate_selector(job),
    check: check_indexes,
    selectable: &["status.successful=status.succeeded?0"],
    ..GENERATIONAL
};

fn generate_selector(job: &mut Value) {
    if job.flag("spec.manualSelector") {
        return;
    }
    let name = job.text("metadata.name").into();
    let uid = job["metadata"]["uid"].clone();
    let shares_labels = job.has(LABELS) && job.at("metadata.labels") == job.at(LABELS);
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
    if shares_labels || !job.has("metadata.labels") {
        job.put("metadata.labels", job.at(LABELS).clone());
    }
}

fn add_label(job: &mut Value, path: &str, key: &str, value: &Value) {
    default_to(job, path, json!({}));
    if let Some(Value::Object(labels)) = job.at_mut(path) {
        labels.entry(key).or_insert_with(|| value.clone());
    }
}

fn check_indexes(job: &Value, change: Change<'_>) -> Vec<FieldError> {
    let mut causes = Vec::new();
    let Some(completions) = job.at("spec.completions").as_i64() else {
        return causes;
    };
    let mut parse = |holder: &Value, at: &FieldPath, field: &str| {
        let text = holder[field].as_str()?;
        let refuse = |why| {
            causes.push(
                at.child(field)
                    .invalid(text, format!("error parsing {field}: {why}")),
            )
        };
        Some(
            parse_indexes(text, completions)
                .map_err(refuse)
                .unwrap_or_default(),
        )
    };
    let mut more = Vec::new();
    if change.part.writes_status() {
        let (status, at) = (&job["status"], FieldPath::from("status"));
        let completed = parse(status, &at, "completedIndexes").unwrap_or_default();
        let counts_failures = job.has("spec.backoffLimitPerIndex");
        let failed = counts_failures.then(|| parse(status, &at, "failedIndexes"));
        let failed = failed.flatten().unwrap_or_default();
        let shared = failed.iter().find_map(|(from, to)| {
            let (start, _) = completed.get(completed.partition_point(|(_, end)| end < from))?;
            (start <= to).then_some(start.max(from))
        });
        more.extend(shared.map(|index| {
            let why = format!("failedIndexes and completedIndexes overlap at index: {index}");
            at.child("failedIndexes")
                .invalid(status["failedIndexes"].clone(), why)
        }));
    } else if job.at("spec.completionMode") == "Indexed" {
        for (position, rule) in job.list("spec.successPolicy.rules").iter().enumerate() {
            let at = FieldPath::from("spec.successPolicy.rules").index(position);
            let Some(ranges) = parse(rule, &at, "succeededIndexes") else {
                continue;
            };
            let total: i64 = ranges.iter().map(|(from, to)| to - from + 1).sum();
            if rule.int("succeededCount") > total {
                let why = format!(
                    "must be less than or equal to {total} (the number of indexes in the specified succeededIndexes field)"
                );
                more.push(
                    at.child("succeededCount")
                        .invalid(rule.int("succeededCount"), why),
                );
            }
        }
    }
    causes.extend(more);
    causes
}

/// A rising list such as `1,3-5`, as ranges with both ends included.
fn parse_indexes(text: &str, completions: i64) -> Result<Vec<(i64, i64)>, String> {
    let mut last = None;
    let mut next = |number: &str| {
        let index: i64 = number
            .parse()
            .map_err(|_| format!("cannot convert string to integer for index: {number:?}"))?;
        if index >= completions {
            return Err(format!("too large index: {number:?}"));
        }
        match last.replace(index) {
            Some(last) if last >= index => Err(format!(
                "non-increasing order, previous: {last}, current: {index}"
            )),
            _ => Ok(index),
        }
    };
    let range = |part: &str| match part.split_once('-') {
        None => next(part).map(|index| (index, index)),
        Some((_, to)) if to.contains('-') => Err(format!(
            "the fragment {part:?} violates the requirement that an index interval can have at most two parts separated by '-'"
        )),
        Some((from, to)) => Ok((next(from)?, next(to)?)),
    };
    text.split(',')
        .filter(|_| !text.is_empty())
        .map(range)
        .collect()
}
