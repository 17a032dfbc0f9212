//! What a DELETE does to one object. This is the only place that sets the deletion fields.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{Container, DeleteOptions, Graph, Node, PERMANENT_NAMESPACES, Propagation, Protection};
use crate::meta::{ApiError, Lookup, Metadata, Object, ObjectKey, format_time};

pub(crate) enum Decision {
    Allowed(Deletion),
    /// With the reason, for the user.
    Protected(String),
}

impl Decision {
    /// For a client, who gets protection as a refusal.
    pub(crate) fn or_forbidden(self, key: &ObjectKey) -> Result<Deletion, ApiError> {
        match self {
            Self::Allowed(deletion) => Ok(deletion),
            Self::Protected(why) => Err(ApiError::Forbidden {
                key: key.clone(),
                why,
            }),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Deletion {
    /// The marks are never stored, but the answer for a graceful kind shows them.
    Remove(Marks),
    Mark(Marks),
    /// It is terminating already, and this DELETE changes nothing.
    Wait,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Marks {
    pub deadline: Timestamp,
    /// CRDs and namespaces record none.
    pub grace: Option<i64>,
    pub finalizers: Vec<String>,
}

impl Marks {
    pub(crate) fn set_on(&self, object: &mut Value) {
        let is_first = object["metadata"]["deletionTimestamp"].is_null();
        if let (true, Some(_), Some(generation)) = (
            is_first,
            self.grace,
            object["metadata"]["generation"].as_i64(),
        ) {
            object.set_meta("generation", generation.saturating_add(1));
        }
        object.set_meta("deletionTimestamp", format_time(self.deadline));
        object.set_meta("deletionGracePeriodSeconds", self.grace);
        object.set_meta("finalizers", self.finalizers.clone());
    }
}

/// What a DELETE of the object would do now, whoever asks for it.
pub(crate) async fn delete(
    graph: &mut impl Graph,
    node: &Node,
    options: &DeleteOptions,
    now: Timestamp,
) -> Result<Decision, ApiError> {
    let metadata = &node.metadata;
    if node.protection == Some(Protection::Always) && !metadata.is_terminating() {
        let why = "it is protected from deletion until its lifecycle.crdlite/protect annotation is removed";
        return Ok(Decision::Protected(why.to_owned()));
    }
    let Some(container) = Container::of(&node.key.resource) else {
        let mut options = options.clone();
        if orphans_by_default(&node.key, metadata, &options) {
            options.propagation = Some(Propagation::Orphan);
        }
        return Ok(Decision::Allowed(decide(
            metadata,
            node.grace_period,
            &options,
            now,
        )));
    };
    if !metadata.is_terminating()
        && let Some(why) = Box::pin(protection(graph, node)).await?
    {
        return Ok(Decision::Protected(why));
    }
    Ok(Decision::Allowed(container.decide(metadata, options, now)))
}

/// Why a CRD or a namespace may not be deleted, if it may not.
async fn protection(graph: &mut impl Graph, node: &Node) -> Result<Option<String>, ApiError> {
    if node.key.resource.is_namespaces() && PERMANENT_NAMESPACES.contains(&&*node.key.name) {
        return Ok(Some("this namespace may not be deleted".to_owned()));
    }
    if node.protection == Some(Protection::WhileInstancesExist)
        && let Some((_, count)) = graph.contents(&node.key).await?.pop()
    {
        return Ok(Some(format!(
            "lifecycle.crdlite/protect protects it from deletion while it has instances, and it has {count}"
        )));
    }
    let held = graph.protected_within(&node.key).await?;
    Ok(held.map(|held| {
        format!("it holds {held}, which is protected from deletion until its lifecycle.crdlite/protect annotation is removed")
    }))
}

/// Kubernetes keeps this older default for two kinds, where neither request nor object names a policy.
pub(crate) fn orphans_by_default(
    key: &ObjectKey,
    metadata: &Metadata,
    options: &DeleteOptions,
) -> bool {
    matches!(
        key.resource.as_str(),
        "jobs.batch" | "replicationcontrollers"
    ) && options.by_client
        && options.propagation.is_none()
        && !metadata.is_terminating()
        && !Propagation::Foreground
            .finalizer()
            .is_some_and(|name| metadata.has_finalizer(name))
}

/// `period` is the effective grace period of a first DELETE, or none if the kind is not graceful.
pub(super) fn decide(
    metadata: &Metadata,
    period: Option<i64>,
    options: &DeleteOptions,
    now: Timestamp,
) -> Deletion {
    let recorded = metadata.deletion_grace_period_seconds.unwrap_or(0);
    let (deadline, grace) = match (
        metadata.deletion_timestamp,
        options.grace_period.map(at_least_zero),
    ) {
        (None, _) => {
            let grace = period.map_or(0, at_least_zero);
            (shifted(now, grace), grace)
        }
        // A retried DELETE must not hide how long the object has been stuck.
        (Some(deadline), _) if recorded == 0 => (deadline, 0),
        (Some(deadline), Some(asked)) if asked < recorded => {
            match shifted(deadline, asked - recorded) {
                past if past < now => (now.min(deadline), asked.min(1)),
                // A deadline beyond the end of the calendar was cut there, so it cannot be moved back exactly.
                earlier => (earlier.min(shifted(now, asked)), asked),
            }
        }
        (Some(_), _) => return Deletion::Wait,
    };
    let finalizers = with_policy(&metadata.finalizers, options.propagation);
    let is_same =
        metadata.is_terminating() && grace == recorded && finalizers == metadata.finalizers;
    let marks = Marks {
        deadline,
        grace: Some(grace),
        finalizers,
    };
    if grace == 0 && marks.finalizers.is_empty() {
        Deletion::Remove(marks)
    } else if is_same {
        Deletion::Wait
    } else {
        Deletion::Mark(marks)
    }
}

/// A negative period counts as 1.
fn at_least_zero(seconds: i64) -> i64 {
    if seconds < 0 { 1 } else { seconds }
}

fn shifted(time: Timestamp, seconds: i64) -> Timestamp {
    time.saturating_add(SignedDuration::from_secs(seconds))
        .unwrap_or(time)
}

/// The finalizers after a DELETE with a policy: that policy's, and not the other's.
pub(super) fn with_policy(finalizers: &[String], policy: Option<Propagation>) -> Vec<String> {
    let mut finalizers = finalizers.to_vec();
    let Some(policy) = policy else {
        return finalizers;
    };
    for other in [Propagation::Foreground, Propagation::Orphan]
        .into_iter()
        .filter(|other| *other != policy)
    {
        finalizers.retain(|name| Some(name.as_str()) != other.finalizer());
    }
    if let Some(own) = policy
        .finalizer()
        .filter(|own| !finalizers.iter().any(|name| name == own))
    {
        finalizers.push(own.to_owned());
    }
    finalizers
}

/// What a terminating object waits for the collector to do with its dependents.
pub(crate) fn awaited_dependents(metadata: &Metadata) -> Option<Propagation> {
    let is_awaited = |policy: &Propagation| {
        policy
            .finalizer()
            .is_some_and(|name| metadata.has_finalizer(name))
    };
    let policies = [Propagation::Orphan, Propagation::Foreground];
    policies
        .into_iter()
        .find(is_awaited)
        .filter(|_| metadata.is_terminating())
}

/// Whether an object is terminating and has no [`Hold`](super::Hold) left, so that writing it removes it.
pub(crate) fn is_released(object: &Value, container: Option<Container>) -> bool {
    let is_empty = |list: &Value| list.as_array().is_none_or(Vec::is_empty);
    let metadata = &object["metadata"];
    !metadata["deletionTimestamp"].is_null()
        && metadata["deletionGracePeriodSeconds"].as_i64().unwrap_or(0) == 0
        && is_empty(&metadata["finalizers"])
        && (container != Some(Container::Namespace) || is_empty(&object["spec"]["finalizers"]))
}

/// Such a write skips the schema and size checks, so that nothing can make an object undeletable.
pub(crate) fn only_removes_finalizers(new: &Value, old: &Value) -> bool {
    let [kept, had] = [new, old].map(|object| object.list("metadata.finalizers"));
    let is_subset = || {
        let had: HashSet<_> = had.iter().collect();
        kept.iter().all(|name| had.contains(name))
    };
    kept.len() < had.len()
        && is_subset()
        && crate::meta::same_except(new, old, &["metadata"])
        && crate::meta::same_except(
            &new["metadata"],
            &old["metadata"],
            &["finalizers", "managedFields"],
        )
}

pub(crate) fn remove_finalizer(object: &mut Value, name: &str) {
    let finalizers = object["metadata"]["finalizers"].as_array();
    let mut finalizers = finalizers.cloned().unwrap_or_default();
    finalizers.retain(|finalizer| finalizer != name);
    object.set_meta("finalizers", finalizers);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn metadata(finalizers: &[&str], marked: Option<(i64, i64)>) -> Metadata {
        Metadata {
            finalizers: finalizers.iter().map(|name| name.to_string()).collect(),
            deletion_timestamp: marked.map(|(deadline, _)| at(deadline)),
            deletion_grace_period_seconds: marked.map(|(_, grace)| grace),
            ..Metadata::default()
        }
    }

    fn marks(deadline: i64, grace: i64, finalizers: &[&str]) -> Marks {
        Marks {
            deadline: at(deadline),
            grace: Some(grace),
            finalizers: metadata(finalizers, None).finalizers,
        }
    }

    #[test]
    fn an_object_goes_only_without_finalizers_and_grace() {
        use Deletion::*;
        let held: &[&str] = &["example.com/backup"];
        let cases = [
            (
                "nothing holds it",
                &[][..],
                None,
                None,
                Remove(marks(100, 0, &[])),
            ),
            ("a finalizer", held, None, None, Mark(marks(100, 0, held))),
            ("a second delete", held, Some((10, 0)), None, Wait),
            ("a period", &[], None, Some(30), Mark(marks(130, 30, &[]))),
            (
                "an explicit 0",
                &[],
                None,
                Some(0),
                Remove(marks(100, 0, &[])),
            ),
            (
                "a negative period",
                &[],
                None,
                Some(-5),
                Mark(marks(101, 1, &[])),
            ),
        ];
        for (case, finalizers, marked, period, want) in cases {
            let got = decide(
                &metadata(finalizers, marked),
                period,
                &DeleteOptions::default(),
                at(100),
            );
            assert_eq!(got, want, "{case}");
        }
    }

    #[test]
    fn a_repeated_delete_only_shortens() {
        use Deletion::*;
        let cases = [
            ("absent", None, Wait),
            ("equal", Some(30), Wait),
            ("longer", Some(60), Wait),
            (
                "moved by the difference",
                Some(15),
                Mark(marks(15, 15, &[])),
            ),
            ("a deadline in the past", Some(5), Mark(marks(10, 1, &[]))),
            ("negative", Some(-1), Mark(marks(10, 1, &[]))),
            ("zero", Some(0), Remove(marks(10, 0, &[]))),
        ];
        for (case, grace_period, want) in cases {
            let options = DeleteOptions {
                grace_period,
                ..DeleteOptions::default()
            };
            assert_eq!(
                decide(&metadata(&[], Some((30, 30))), Some(30), &options, at(10)),
                want,
                "{case}"
            );
        }
    }

    #[test]
    fn a_policy_swaps_the_collectors_finalizers() {
        use Propagation::*;
        let cases: [(&[&str], _, &[&str]); 5] = [
            (&["orphan", "a/b"], None, &["orphan", "a/b"]),
            (&["orphan", "a/b"], Some(Orphan), &["orphan", "a/b"]),
            (
                &["orphan", "a/b"],
                Some(Foreground),
                &["a/b", "foregroundDeletion"],
            ),
            (&["foregroundDeletion"], Some(Background), &[]),
            (&[], Some(Orphan), &["orphan"]),
        ];
        for (had, policy, want) in cases {
            assert_eq!(
                with_policy(&metadata(had, None).finalizers, policy),
                want,
                "{had:?} {policy:?}"
            );
        }
    }

    #[test]
    fn only_the_removal_of_finalizers_skips_validation() {
        let old = json!({"metadata": {"finalizers": ["a", "b"]}, "spec": 1});
        let cases = [
            (json!({"metadata": {"finalizers": ["b"]}, "spec": 1}), true),
            (json!({"metadata": {}, "spec": 1}), true),
            (json!({"metadata": {"finalizers": ["c"]}, "spec": 1}), false),
            (json!({"metadata": {}, "spec": 2}), false),
            (
                json!({"metadata": {"labels": {"a": "b"}}, "spec": 1}),
                false,
            ),
            (old.clone(), false),
        ];
        for (new, want) in cases {
            assert_eq!(only_removes_finalizers(&new, &old), want, "{new}");
        }
    }
}
