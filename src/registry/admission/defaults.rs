//! The plugins that add to an object without looking at any other.

use serde_json::{Value, json};

use super::{Converter, Outcome, Phase, Plugin, Reinvocation, Review};
use crate::meta::Lookup;
use crate::registry::kinds::PROTECTION_FINALIZERS;

const NOT_READY: &str = "node.kubernetes.io/not-ready";

pub(super) struct Defaulter {
    name: &'static str,
    applies: fn(&Review) -> bool,
    apply: fn(&Review, &mut Value),
}

pub(super) const NODE_TAINT: Defaulter = Defaulter {
    name: "TaintNodesByCondition",
    applies: |review| review.creates("nodes"),
    apply: |_, node| {
        let is_it = |taint: &Value| taint["key"] == NOT_READY && taint["effect"] == "NoSchedule";
        if !node.list("spec.taints").iter().any(is_it) {
            append(
                node,
                "spec.taints",
                json!({"key": NOT_READY, "effect": "NoSchedule"}),
            );
        }
    },
};

pub(super) const TOLERATION_SECONDS: Defaulter = Defaulter {
    name: "DefaultTolerationSeconds",
    applies: |review| review.writes("pods"),
    apply: |_, pod| {
        for key in [NOT_READY, "node.kubernetes.io/unreachable"] {
            let covers = |given: &Value| {
                ["", key].contains(&given.text("key"))
                    && ["", "NoExecute"].contains(&given.text("effect"))
            };
            if !pod.list("spec.tolerations").iter().any(covers) {
                let toleration = json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
                append(pod, "spec.tolerations", toleration);
            }
        }
    },
};

pub(super) const STORAGE_PROTECTION: Defaulter = Defaulter {
    name: "StorageObjectInUseProtection",
    applies: |review| {
        PROTECTION_FINALIZERS
            .iter()
            .any(|(resource, _)| review.creates(resource))
    },
    apply: |review, object| {
        for (resource, finalizer) in PROTECTION_FINALIZERS {
            if review.creates(resource)
                && !object
                    .texts("metadata.finalizers")
                    .any(|held| held == finalizer)
            {
                append(object, "metadata.finalizers", finalizer.into());
            }
        }
    },
};

fn append(object: &mut Value, path: &str, item: Value) {
    match object.at_mut(path) {
        Some(Value::Array(items)) => items.push(item),
        _ => object.put(path, vec![item]),
    }
}

impl Plugin for Defaulter {
    fn name(&self) -> &'static str {
        self.name
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        phase == Phase::Mutate && (self.applies)(review)
    }

    fn mutate<'a>(
        &'a self,
        review: &'a Review,
        object: &'a mut Value,
        _: &'a mut Reinvocation,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        (self.apply)(review, object);
        Box::pin(async { Ok(()) })
    }
}
