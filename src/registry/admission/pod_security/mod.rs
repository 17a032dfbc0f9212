//! Pod Security admission: holds Pods to the levels that their namespace's labels name.

mod checks;
mod standard;

use std::collections::BTreeMap;

use serde_json::Value;

use self::standard::{Level, Modes, Standard};
use super::{Converter, Outcome, Phase, Plugin, Review};
use crate::meta::{ApiError, GroupResource, Lookup, Object};
use crate::store::Store;

pub(super) struct PodSecurity(pub Store);

/// Where an object of a built-in type has the metadata and the spec of a Pod.
fn template_path(resource: &GroupResource) -> Option<&'static str> {
    Some(match resource.as_str() {
        "pods" => "",
        "podtemplates" => "template",
        "replicationcontrollers"
        | "replicasets.apps"
        | "deployments.apps"
        | "statefulsets.apps"
        | "daemonsets.apps"
        | "jobs.batch" => "spec.template",
        "cronjobs.batch" => "spec.jobTemplate.spec.template",
        _ => return None,
    })
}

impl Plugin for PodSecurity {
    fn name(&self) -> &'static str {
        "PodSecurity"
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        let resource = &review.endpoint.resource;
        let is_judged = resource.is_namespaces() || template_path(resource).is_some();
        phase == Phase::Validate
            && (review.writes_builtin() && is_judged
                || review.updates("pods", "ephemeralcontainers"))
    }

    fn validate<'a>(
        &'a self,
        review: &'a Review,
        object: &'a Value,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        match template_path(&review.endpoint.resource) {
            Some(path) => Box::pin(self.check_pod(review, object, path)),
            None => Box::pin(self.check_namespace(review, object)),
        }
    }
}

impl PodSecurity {
    /// Only a Pod itself is refused. A template gets the warning, since no Pod of it would be admitted.
    async fn check_pod(
        &self,
        review: &Review<'_>,
        object: &Value,
        path: &str,
    ) -> Result<(), ApiError> {
        let is_pod = path.is_empty();
        let pod = object.at(path);
        if pod.is_null() || is_pod && review.old.is_some_and(|old| images(old).eq(images(pod))) {
            return Ok(());
        }
        let namespace = review
            .request
            .namespace(&self.0, object.meta_str("namespace"));
        let modes = Modes::of(&namespace.await?);
        if is_pod && let Some(violations) = describe(modes.enforce, pod) {
            return Err(review.forbid(object, format!("violates {violations}")));
        }
        let warning =
            describe(modes.warn, pod).map(|violations| format!("would violate {violations}"));
        review.request.warn(warning);
        if let Some(violations) = describe(modes.audit, pod) {
            tracing::info!(object = ?review.key(object).to_string(), ?violations, "an audited Pod Security level is violated");
        }
        Ok(())
    }

    async fn check_namespace(
        &self,
        review: &Review<'_>,
        namespace: &Value,
    ) -> Result<(), ApiError> {
        let name = namespace.meta_str("name");
        let new = Modes::of(namespace);
        let old = review.old.map(Modes::of);
        if !new.faults.is_empty() && old.as_ref().is_none_or(|old| old.faults != new.faults) {
            return Err(review.endpoint.invalid(name, new.faults));
        }
        let standard = new.enforce;
        let is_stricter =
            |old: Modes| old.enforce.minor != standard.minor || old.enforce.level < standard.level;
        if standard.level == Level::Privileged || !old.is_some_and(is_stricter) {
            return Ok(());
        }
        // For each list of violations: the first Pod that has it, and how many others do.
        let mut offenders: BTreeMap<String, (String, usize)> = BTreeMap::new();
        let note = |_: &_, pod: Value| {
            let titles = Vec::from_iter(
                checks::violations(standard, &pod)
                    .iter()
                    .map(|violation| violation.title),
            );
            if !titles.is_empty() {
                let entry = offenders.entry(titles.join(", "));
                entry
                    .and_modify(|(_, others)| *others += 1)
                    .or_insert_with(|| (pod.meta_str("name").to_owned(), 0));
            }
        };
        let pods = GroupResource::from("pods");
        self.0
            .scan(&pods, Some(name), self.0.revision(), note)
            .await?;
        let line = |(titles, (pod, others)): (String, (String, usize))| match others {
            0 => format!("{pod}: {titles}"),
            1 => format!("{pod} (and 1 other pod): {titles}"),
            _ => format!("{pod} (and {others} other pods): {titles}"),
        };
        let mut lines = Vec::from_iter(offenders.into_iter().map(line));
        lines.sort();
        if !lines.is_empty() {
            let heading = format!(
                "existing pods in namespace {name:?} violate the new PodSecurity enforce level \"{standard}\""
            );
            review.request.warn([heading].into_iter().chain(lines));
        }
        Ok(())
    }
}

/// An update that leaves these alone is not judged again.
fn images(pod: &Value) -> impl Iterator<Item = &str> {
    checks::containers(pod).map(|container| container.text("image"))
}

fn describe(standard: Standard, pod: &Value) -> Option<String> {
    let violations = checks::violations(standard, pod);
    let texts = Vec::from_iter(
        violations
            .iter()
            .map(|violation| format!("{} ({})", violation.title, violation.detail)),
    );
    (!texts.is_empty()).then(|| format!("PodSecurity \"{standard}\": {}", texts.join(", ")))
}
