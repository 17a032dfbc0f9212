//! Gives a new Pod the priority of its PriorityClass, or of the default one.

use std::sync::Arc;

use serde_json::Value;

use super::{Outcome, Phase, Plugin, Provision, Review};
use crate::meta::{ApiError, GroupResource, Lookup, Object, ObjectKey};
use crate::registry::write::seed::Seeder;
use crate::store::Store;

pub(super) struct Priority(pub Store, pub Arc<Seeder>);

impl Plugin for Priority {
    fn name(&self) -> &'static str {
        "Priority"
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        let is_create = review.writes_builtin() && review.old.is_none();
        phase == Phase::Provision && is_create && review.endpoint.kind == "Pod"
    }

    fn provision<'a>(&'a self, review: &'a Review, pod: &'a Value) -> Outcome<'a, Provision> {
        Box::pin(async move {
            let object = Some(self.with_priority(&review.key(pod), pod.clone()).await?);
            Ok(Provision {
                object,
                ..Provision::default()
            })
        })
    }
}

impl Priority {
    async fn with_priority(&self, key: &ObjectKey, mut pod: Value) -> Result<Value, ApiError> {
        let Self(store, seeder) = self;
        let forbid = |why: String| ApiError::Forbidden {
            key: key.clone(),
            why,
        };
        let classes = GroupResource::new("scheduling.k8s.io", "priorityclasses");
        let mut class = Value::Null;
        match pod.text("spec.priorityClassName") {
            "" => {
                let keep_lowest_default = |_: &_, other: Value| {
                    if other.flag("globalDefault")
                        && (class.is_null() || other.int("value") < class.int("value"))
                    {
                        class = other;
                    }
                };
                store
                    .scan(&classes, None, store.revision(), keep_lowest_default)
                    .await?;
            }
            name => {
                seeder.seed(&classes).await?;
                let stored = store.get(&classes.key("", name)).await?;
                class = stored
                    .ok_or_else(|| forbid(format!("no PriorityClass with name {name} was found")))?
                    .document
                    .to_value()?;
            }
        }
        let priority = class.int("value");
        if let Some(given) = pod["spec"]["priority"]
            .as_i64()
            .filter(|given| *given != priority)
        {
            return Err(forbid(format!(
                "the integer value of priority ({given}) must not be provided in pod spec; priority admission controller computed {priority} from the given PriorityClass name"
            )));
        }
        pod.put("spec.priority", priority);
        pod.put(
            "spec.preemptionPolicy",
            class["preemptionPolicy"]
                .as_str()
                .unwrap_or("PreemptLowerPriority"),
        );
        if !class.is_null() {
            pod.put("spec.priorityClassName", class.meta_str("name"));
        }
        Ok(pod)
    }
}
