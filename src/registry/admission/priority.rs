//! Gives a new Pod the priority of its PriorityClass, or of the default one, and allows only one default.

use std::sync::Arc;

use serde_json::Value;

use super::listed::Listed;
use super::{Converter, Outcome, Parts, Phase, Plugin, Reinvocation, Review};
use crate::meta::{ApiError, GroupResource, Lookup, Object};
use crate::registry::write::seed::Seeder;

const CLASSES: &str = "priorityclasses.scheduling.k8s.io";

pub(super) struct Priority {
    classes: Listed,
    seeder: Arc<Seeder>,
}

impl Plugin for Priority {
    fn name(&self) -> &'static str {
        "Priority"
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        match phase {
            Phase::Mutate => review.writes("pods"),
            Phase::Provision => false,
            Phase::Validate => review.writes(CLASSES),
        }
    }

    fn mutate<'a>(
        &'a self,
        review: &'a Review,
        pod: &'a mut Value,
        _: &'a mut Reinvocation,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            let Some(old) = review.old else {
                return self.assign(review, pod).await;
            };
            // A client that replaces a Pod with its own manifest never had these.
            for path in ["spec.priority", "spec.preemptionPolicy"] {
                if !pod.has(path) && old.has(path) {
                    pod.put(path, old.at(path).clone());
                }
            }
            Ok(())
        })
    }

    fn validate<'a>(
        &'a self,
        review: &'a Review,
        class: &'a Value,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            if !class.flag("globalDefault") {
                return Ok(());
            }
            let classes = self.classes.all().await?;
            match default_of(&classes).map(|default| default.meta_str("name")) {
                Some(name) if review.old.is_none() || name != class.meta_str("name") => {
                    let why = format!(
                        "PriorityClass {name} is already marked as default. Only one default can exist"
                    );
                    Err(review.forbid(class, why))
                }
                _ => Ok(()),
            }
        })
    }
}

/// Writers that race can leave several defaults. The lowest counts.
fn default_of(classes: &[Value]) -> Option<&Value> {
    let defaults = classes.iter().filter(|class| class.flag("globalDefault"));
    defaults.min_by_key(|class| class.int("value"))
}

impl Priority {
    pub(super) fn new(parts: &Parts) -> Self {
        Self {
            classes: Listed::new(parts.store, "scheduling.k8s.io", "priorityclasses"),
            seeder: parts.seeder.clone(),
        }
    }

    async fn assign(&self, review: &Review<'_>, pod: &mut Value) -> Result<(), ApiError> {
        let name = pod.text("spec.priorityClassName");
        if !name.is_empty() {
            self.seeder.seed(&GroupResource::from(CLASSES)).await?;
        }
        let classes = self.classes.all().await?;
        let class = if name.is_empty() {
            default_of(&classes).unwrap_or(&Value::Null)
        } else {
            let class = classes.iter().find(|class| class.meta_str("name") == name);
            class.ok_or_else(|| {
                review.forbid(pod, format!("no PriorityClass with name {name} was found"))
            })?
        };
        let priority = class.int("value");
        if let Some(given) = pod["spec"]["priority"]
            .as_i64()
            .filter(|given| *given != priority)
        {
            return Err(review.forbid(pod, format!(
                "the integer value of priority ({given}) must not be provided in pod spec; priority admission controller computed {priority} from the given PriorityClass name"
            )));
        }
        let policy = class["preemptionPolicy"]
            .as_str()
            .unwrap_or("PreemptLowerPriority");
        if let Some(given) = pod["spec"]["preemptionPolicy"]
            .as_str()
            .filter(|given| *given != policy)
        {
            return Err(review.forbid(pod, format!(
                "the string value of PreemptionPolicy ({given}) must not be provided in pod spec; priority admission controller computed {policy} from the given PriorityClass name"
            )));
        }
        pod.put("spec.priority", priority);
        pod.put("spec.preemptionPolicy", policy);
        if !class.is_null() {
            pod.put("spec.priorityClassName", class.meta_str("name"));
        }
        Ok(())
    }
}
