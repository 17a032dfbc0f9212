//! What a test wants of the Pods of some workloads. It can say so before they exist.

use serde::Deserialize;
use tokio::sync::watch;

use super::REPLICA_SETS;
use super::plan::Item;
use crate::meta::{GroupResource, Lookup, ObjectKey, split_api_version};

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outcome {
    /// It gets ready, or succeeds if it is a Job's.
    #[default]
    Run,
    /// It does not get ready, or does not end if it is a Job's.
    Hold,
    Fail,
}

/// Clones share their rules.
#[derive(Clone, Default)]
pub(crate) struct Outcomes(watch::Sender<Rules>);

impl Outcomes {
    /// A name that ends in `*` stands for all that begin so.
    pub(crate) fn set(&self, workload: ObjectKey, outcome: Outcome) {
        self.0.send_modify(|Rules(rules)| {
            rules.retain(|(other, _)| *other != workload);
            rules.push((workload, outcome));
        });
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Rules> {
        self.0.subscribe()
    }
}

#[derive(Clone, Default)]
pub(super) struct Rules(Vec<(ObjectKey, Outcome)>);

impl Rules {
    /// That of the latest rule which names the Pod, its controller, or the Deployment above that.
    pub(super) fn outcome_of(&self, pod: &Item, replica_sets: &[Item]) -> Outcome {
        if self.0.is_empty() {
            return Outcome::Run;
        }
        let controller = controller_key(pod);
        let set = controller
            .as_ref()
            .filter(|key| key.resource.as_str() == REPLICA_SETS);
        let set = set.and_then(|key| replica_sets.iter().find(|set| set.stored.key == *key));
        let keys = [
            Some(pod.stored.key.clone()),
            controller,
            set.and_then(controller_key),
        ];
        let names = |rule: &ObjectKey, key: &ObjectKey| match rule.name.strip_suffix('*') {
            Some(start) => {
                rule.resource == key.resource
                    && rule.namespace == key.namespace
                    && key.name.starts_with(start)
            }
            None => rule == key,
        };
        let mut rules = self.0.iter();
        let rule = rules.rfind(|(rule, _)| keys.iter().flatten().any(|key| names(rule, key)));
        rule.map_or(Outcome::Run, |(_, outcome)| *outcome)
    }
}

/// The plural of each kind of workload is the kind with an `s`.
fn controller_key(item: &Item) -> Option<ObjectKey> {
    let owner = item.controller()?;
    let (group, _) = split_api_version(owner.text("apiVersion"));
    let plural = format!("{}s", owner.text("kind").to_lowercase());
    Some(GroupResource::new(group, &plural).key(&item.stored.key.namespace, owner.text("name")))
}
