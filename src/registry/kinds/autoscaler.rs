//! HorizontalPodAutoscalers, in autoscaling/v2 and in v1, which knows one metric only.

use serde_json::{Value, json};

use super::default_to;
use super::kind::{Kind, PLAIN};
use crate::meta::{Lookup, Object};
use crate::schema::builtin::{Record, constraints};

const V1: &str = "autoscaling/v1";
const V2: &str = "autoscaling/v2";
const V2_TYPE: &str = "autoscaling.v2.HorizontalPodAutoscaler";

/// Holds in v1 what only v2 has fields for, so that a write through v1 loses nothing.
const KEPT_ANNOTATION: &str = "autoscaling.crdlite/v2-fields";
const V2_ONLY: [&str; 4] = [
    "spec.metrics",
    "spec.behavior",
    "status.currentMetrics",
    "status.conditions",
];

/// v2's list of metrics, the part of a metric that has the number, and v1's field for CPU.
const CPU_FIELDS: [(&str, &str, &str); 2] = [
    (
        "spec.metrics",
        "target",
        "spec.targetCPUUtilizationPercentage",
    ),
    (
        "status.currentMetrics",
        "current",
        "status.currentCPUUtilizationPercentage",
    ),
];

pub(super) const AUTOSCALER_V1: Kind = Kind {
    derive: |autoscaler| {
        if autoscaler["metadata"]["annotations"][KEPT_ANNOTATION].is_null() {
            default_to(autoscaler, "spec.targetCPUUtilizationPercentage", 80);
        }
    },
    checked_as: Some((V2_TYPE, autoscaler_as_v2)),
    ..PLAIN
};

fn cpu_metric(part: &str, percent: &Value) -> Value {
    let mut metric = json!({"type": "Resource", "resource": {"name": "cpu", part: {"averageUtilization": percent}}});
    if part == "target" {
        metric.put("resource.target.type", "Utilization");
    }
    metric
}

fn cpu_percent<'a>(metric: &'a Value, part: &str) -> Option<&'a Value> {
    let resource = Some(&metric["resource"]).filter(|resource| resource["name"] == "cpu");
    resource?[part].get("averageUtilization")
}

/// An object in any other version is returned as it is.
pub(crate) fn autoscaler_as_v1(mut autoscaler: Value) -> Value {
    if autoscaler["apiVersion"] != V2 {
        return autoscaler;
    }
    for (list, part, field) in CPU_FIELDS {
        let metrics = autoscaler.list(list);
        let Some(percent) = metrics
            .iter()
            .find_map(|metric| cpu_percent(metric, part))
            .cloned()
        else {
            continue;
        };
        if metrics == [cpu_metric(part, &percent)] {
            autoscaler.unset(list);
        }
        autoscaler.put(field, percent);
    }
    let mut kept = Value::Null;
    for path in V2_ONLY {
        default_to(&mut kept, path, autoscaler.unset(path));
    }
    if let Some(metadata) = autoscaler.at_mut("metadata").filter(|_| !kept.is_null()) {
        metadata
            .child_mut("annotations")
            .insert(KEPT_ANNOTATION.to_owned(), kept.to_string().into());
    }
    default_to(&mut autoscaler, "status.currentReplicas", 0);
    autoscaler.put("apiVersion", V1);
    autoscaler
}

/// An object in any other version is returned as it is.
pub(crate) fn autoscaler_as_v2(mut autoscaler: Value) -> Value {
    if autoscaler["apiVersion"] != V1 {
        return autoscaler;
    }
    let kept = take_kept(&mut autoscaler);
    for path in V2_ONLY {
        default_to(&mut autoscaler, path, kept.at(path).clone());
    }
    for (list, part, field) in CPU_FIELDS {
        let mut metrics = autoscaler.list(list).to_vec();
        let is_cpu = |metric: &Value| cpu_percent(metric, part).is_some();
        match (
            autoscaler.unset(field),
            metrics.iter_mut().find(|metric| is_cpu(metric)),
        ) {
            (Some(percent), Some(metric)) => {
                metric.put(&format!("resource.{part}.averageUtilization"), percent)
            }
            (Some(percent), None) => metrics.push(cpu_metric(part, &percent)),
            (None, _) => metrics.retain(|metric| !is_cpu(metric)),
        }
        autoscaler.put(list, Some(metrics).filter(|metrics| !metrics.is_empty()));
    }
    if autoscaler["status"]["currentReplicas"] == 0 {
        autoscaler.unset("status.currentReplicas");
    }
    autoscaler.put("apiVersion", V2);
    constraints::apply_defaults(Record::known(V2_TYPE), &mut autoscaler);
    autoscaler
}

fn take_kept(autoscaler: &mut Value) -> Value {
    let Some(Value::Object(annotations)) = autoscaler.at_mut("metadata.annotations") else {
        return Value::Null;
    };
    let text = annotations.remove(KEPT_ANNOTATION).unwrap_or_default();
    if annotations.is_empty() {
        autoscaler.unset("metadata.annotations");
    }
    serde_json::from_str(text.text("")).unwrap_or_default()
}
