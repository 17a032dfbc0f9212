//! Gives a new Pod the overhead and the scheduling constraints of its RuntimeClass.

use serde_json::Value;

use super::{Converter, Outcome, Phase, Plugin, Reinvocation, Review};
use crate::meta::{ApiError, GroupResource, Lookup, Object, Quantity};
use crate::store::Store;

const OTHER_OVERHEAD: &str =
    "pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead";

pub(super) struct RuntimeClass(pub Store);

impl Plugin for RuntimeClass {
    fn name(&self) -> &'static str {
        "RuntimeClass"
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        phase != Phase::Provision && review.creates("pods")
    }

    fn mutate<'a>(
        &'a self,
        review: &'a Review,
        pod: &'a mut Value,
        _: &'a mut Reinvocation,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            let class = self.class_of(review, pod).await?;
            if class.has("overhead.podFixed") {
                if pod.entries("spec.overhead").next().is_some() && !has_overhead_of(pod, &class) {
                    return Err(review.forbid(pod, OTHER_OVERHEAD));
                }
                pod.put("spec.overhead", class.at("overhead.podFixed").clone());
            }
            for (key, wanted) in class.entries("scheduling.nodeSelector") {
                let given = &pod.at("spec.nodeSelector")[key];
                if !given.is_null() && given != wanted {
                    let (wanted, given) = (wanted.text(""), given.text(""));
                    return Err(review.forbid(pod, format!(
                        "conflict: runtimeClass.scheduling.nodeSelector[{key}] = {wanted}; pod.spec.nodeSelector[{key}] = {given}"
                    )));
                }
                pod["spec"]
                    .child_mut("nodeSelector")
                    .insert(key.clone(), wanted.clone());
            }
            if let added @ [_, ..] = class.list("scheduling.tolerations") {
                let mut tolerations = pod.list("spec.tolerations").to_vec();
                for toleration in added {
                    if !tolerations.iter().any(|held| covers(held, toleration)) {
                        tolerations.retain(|held| !covers(toleration, held));
                        tolerations.push(toleration.clone());
                    }
                }
                pod.put("spec.tolerations", tolerations);
            }
            Ok(())
        })
    }

    fn validate<'a>(
        &'a self,
        review: &'a Review,
        pod: &'a Value,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            let class = self.class_of(review, pod).await?;
            if has_overhead_of(pod, &class) {
                Ok(())
            } else if class.has("overhead") {
                Err(review.forbid(pod, OTHER_OVERHEAD))
            } else {
                let why = "pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead";
                Err(review.forbid(pod, why))
            }
        })
    }
}

impl RuntimeClass {
    /// Null if the Pod names none.
    async fn class_of(&self, review: &Review<'_>, pod: &Value) -> Result<Value, ApiError> {
        let Some(name) = pod["spec"]["runtimeClassName"].as_str() else {
            return Ok(Value::Null);
        };
        let key = GroupResource::new("node.k8s.io", "runtimeclasses").key("", name);
        match self.0.get(&key).await? {
            Some(class) => Ok(class.document.to_value()?),
            None => Err(review.forbid(
                pod,
                format!("pod rejected: RuntimeClass {name:?} not found"),
            )),
        }
    }
}

fn has_overhead_of(pod: &Value, class: &Value) -> bool {
    fn amounts<'a>(
        holder: &'a Value,
        path: &'a str,
    ) -> impl Iterator<Item = (&'a String, Option<Quantity>)> {
        holder
            .entries(path)
            .map(|(name, amount)| (name, Quantity::parse(amount.text("")).ok()))
    }
    amounts(pod, "spec.overhead").eq(amounts(class, "overhead.podFixed"))
}

/// Whether `wide` tolerates every taint that `narrow` does, for at least as long.
fn covers(wide: &Value, narrow: &Value) -> bool {
    let takes_any_value = wide["operator"] == "Exists";
    let seconds = |toleration: &Value| toleration["tolerationSeconds"].as_i64().unwrap_or(i64::MAX);
    let has_key =
        wide.text("key") == narrow.text("key") || takes_any_value && wide.text("key").is_empty();
    let has_value = takes_any_value
        || narrow["operator"] != "Exists" && wide.text("value") == narrow.text("value");
    has_key
        && has_value
        && ["", narrow.text("effect")].contains(&wide.text("effect"))
        && seconds(wide) >= seconds(narrow)
}
