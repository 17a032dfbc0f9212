//! A Job makes Pods until enough have succeeded or too many have failed, and goes when its time to live is over.

use std::collections::BTreeSet;

use super::plan::{Item, Plan, mark, set_condition};
use super::pod::{from_template, is_active, is_ready};
use super::sets::{burst, pod_count};
use crate::meta::{Lookup, Object, format_time};

const INDEX: &str = "batch.kubernetes.io/job-completion-index";
/// A failure is tried again at once, so a large `backoffLimit` must not make as many Pods.
const MAX_RETRIES: usize = 20;

pub(super) fn keep(plan: &mut Plan, job: &Item, pods: &[&Item]) {
    if !matches!(
        job.text("spec.managedBy"),
        "" | "kubernetes.io/job-controller"
    ) {
        return;
    }
    if job.has_condition("Complete") || job.has_condition("Failed") {
        return expire(plan, job);
    }
    let in_phase = |phase: &'static str| {
        pods.iter()
            .copied()
            .filter(move |pod| pod.text("status.phase") == phase && !pod.is_terminating())
    };
    let index_of = |pod: &Item| pod.annotation(INDEX).parse::<usize>().ok();
    let is_indexed = job.text("spec.completionMode") == "Indexed";
    let done: BTreeSet<_> = in_phase("Succeeded").filter_map(index_of).collect();
    // The counts outlast the Pods.
    let succeeded = in_phase("Succeeded")
        .count()
        .max(pod_count(job.int("status.succeeded")));
    let succeeded = if is_indexed { done.len() } else { succeeded };
    let failed = in_phase("Failed")
        .count()
        .max(pod_count(job.int("status.failed")));
    let active: Vec<_> = pods.iter().copied().filter(|pod| is_active(pod)).collect();

    let parallelism = pod_count(job.int("spec.parallelism"));
    // Without a number of completions, one success ends the Job.
    let completions = job.at("spec.completions").as_i64().map(pod_count);
    let left = match completions {
        Some(completions) => completions.saturating_sub(succeeded),
        None if succeeded > 0 => 0,
        None => parallelism.max(1),
    };
    let is_suspended = job.flag("spec.suspend");
    let started = job.time("status.startTime").unwrap_or(plan.now);
    let deadline = job.at("spec.activeDeadlineSeconds").as_i64();
    let failure = if failed > pod_count(job.int("spec.backoffLimit")).min(MAX_RETRIES) {
        Some("BackoffLimitExceeded")
    } else if !is_suspended && deadline.is_some_and(|seconds| plan.has_passed(seconds, started)) {
        Some("DeadlineExceeded")
    } else {
        None
    };
    let is_complete = failure.is_none() && !is_suspended && left == 0 && active.is_empty();

    let must_stop = is_suspended || failure.is_some();
    if must_stop {
        active.iter().for_each(|pod| plan.delete(pod));
    } else {
        let taken: BTreeSet<_> = active.iter().copied().filter_map(index_of).collect();
        let free = (0..).filter(|index| !done.contains(index) && !taken.contains(index));
        let missing = left.min(parallelism).saturating_sub(active.len());
        for index in free.take(missing.min(burst(pods.len()))) {
            let mut pod = from_template(job);
            if is_indexed {
                pod.set_meta("generateName", format!("{}-{index}-", job.name()));
                mark(&mut pod, "labels", INDEX, index.to_string());
                mark(&mut pod, "annotations", INDEX, index.to_string());
            }
            plan.create(Some(job), pod);
        }
    }

    let now = plan.now;
    let running = if must_stop { &[][..] } else { &active[..] };
    plan.edit(job, |edited| {
        edited.put("status.active", running.len());
        edited.put(
            "status.ready",
            running.iter().filter(|pod| is_ready(pod)).count(),
        );
        edited.put("status.succeeded", succeeded);
        edited.put("status.failed", failed);
        edited.put("status.completedIndexes", ranges(&done));
        if is_suspended {
            edited.unset("status.startTime");
            set_condition(edited, now, "Suspended", true, "JobSuspended");
        } else {
            edited.put("status.startTime", format_time(started));
            if job.has_condition("Suspended") {
                set_condition(edited, now, "Suspended", false, "JobResumed");
            }
        }
        if let Some(reason) = failure {
            set_condition(edited, now, "FailureTarget", true, reason);
            set_condition(edited, now, "Failed", true, reason);
        } else if is_complete {
            edited.put("status.completionTime", format_time(now));
            set_condition(
                edited,
                now,
                "SuccessCriteriaMet",
                true,
                "CompletionsReached",
            );
            set_condition(edited, now, "Complete", true, "CompletionsReached");
        }
    });
}

fn expire(plan: &mut Plan, job: &Item) {
    let conditions = job.list("status.conditions").iter();
    let ended = conditions
        .filter_map(|condition| condition.time("lastTransitionTime"))
        .max();
    let time_to_live = job.at("spec.ttlSecondsAfterFinished").as_i64();
    if let Some((seconds, ended)) = time_to_live.zip(ended)
        && plan.has_passed(seconds, ended)
    {
        plan.delete(job);
    }
}

/// As in `0-2,5`.
fn ranges(indexes: &BTreeSet<usize>) -> String {
    let indexes = Vec::from_iter(indexes.iter().copied());
    let runs = indexes.chunk_by(|before, after| before + 1 == *after);
    let texts = runs.map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    Vec::from_iter(texts).join(",")
}
