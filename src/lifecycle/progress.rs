//! How far the emptying of a CRD or a namespace has come, as conditions with Kubernetes' reasons.

use std::collections::BTreeMap;

use super::{Container, Contents, Hold};
use crate::meta::Condition;

/// A message names no more finalizers than this.
const NAMED_FINALIZERS: usize = 20;

/// The holds of many objects, counted.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    /// How many objects have each finalizer.
    finalizers: BTreeMap<String, i64>,
    in_grace: i64,
}

impl Tally {
    pub(crate) fn add(&mut self, hold: Hold<'_>, objects: i64) {
        match hold.finalizer() {
            Some(name) => *self.finalizers.entry(name.to_owned()).or_default() += objects,
            None => self.in_grace += objects,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    pub remaining: Contents,
    pub holds: Tally,
    /// Why the last attempt failed.
    pub failure: Option<String>,
}

impl Progress {
    pub(crate) fn conditions(&self, container: Container) -> Vec<Condition> {
        match container {
            Container::Definition => vec![self.terminating_condition()],
            Container::Namespace => self.namespace_conditions(),
        }
    }

    fn terminating_condition(&self) -> Condition {
        let condition =
            |holds, reason, message| Condition::new("Terminating", holds, reason, message);
        if let Some(failure) = &self.failure {
            let message = format!("could not delete all instances, and will try again: {failure}");
            return condition(true, "InstanceDeletionFailed", message);
        }
        let mut parts = match self.remaining.iter().map(|(_, count)| count).sum::<i64>() {
            0 => {
                return condition(
                    false,
                    "InstanceDeletionCompleted",
                    "removed all instances".to_owned(),
                );
            }
            1 => vec!["1 instance remains".to_owned()],
            count => vec![format!("{count} instances remain")],
        };
        parts.extend(self.finalizers(|name, count| format!("{count} held by {name}")));
        if self.holds.in_grace > 0 {
            parts.push(format!("{} in a grace period", self.holds.in_grace));
        }
        condition(true, "InstanceDeletionInProgress", parts.join("; "))
    }

    fn finalizers(&self, describe: impl Fn(&str, i64) -> String) -> Vec<String> {
        let all = self.holds.finalizers.iter();
        let mut named: Vec<_> = all
            .take(NAMED_FINALIZERS)
            .map(|(name, count)| describe(name, *count))
            .collect();
        if self.holds.finalizers.len() > NAMED_FINALIZERS {
            named.push(format!(
                "{} more finalizers",
                self.holds.finalizers.len() - NAMED_FINALIZERS
            ));
        }
        named
    }

    fn namespace_conditions(&self) -> Vec<Condition> {
        let resources: Vec<_> = self
            .remaining
            .iter()
            .map(|(resource, count)| {
                format!(
                    "{}.{} has {count} resource instances",
                    resource.plural(),
                    resource.group()
                )
            })
            .collect();
        let finalizers =
            self.finalizers(|name, count| format!("{name} in {count} resource instances"));
        let either = |kind, faults: &[String], bad: (&str, &str), good: (&str, &str)| match faults {
            [] => Condition::new(kind, false, good.0, good.1),
            _ => Condition::new(
                kind,
                true,
                bad.0,
                format!("{}: {}", bad.1, faults.join(", ")),
            ),
        };
        vec![
            Condition::new(
                "NamespaceDeletionDiscoveryFailure",
                false,
                "ResourcesDiscovered",
                "All resources successfully discovered",
            ),
            Condition::new(
                "NamespaceDeletionGroupVersionParsingFailure",
                false,
                "ParsedGroupVersions",
                "All legacy kube types successfully parsed",
            ),
            either(
                "NamespaceDeletionContentFailure",
                self.failure.as_slice(),
                (
                    "ContentDeletionFailed",
                    "Failed to delete all resource types",
                ),
                (
                    "ContentDeleted",
                    "All content successfully deleted, may be waiting on finalization",
                ),
            ),
            either(
                "NamespaceContentRemaining",
                &resources,
                ("SomeResourcesRemain", "Some resources are remaining"),
                ("ContentRemoved", "All content successfully removed"),
            ),
            either(
                "NamespaceFinalizersRemaining",
                &finalizers,
                (
                    "SomeFinalizersRemain",
                    "Some content in the namespace has finalizers remaining",
                ),
                (
                    "ContentHasNoFinalizers",
                    "All content-preserving finalizers finished",
                ),
            ),
        ]
    }
}
