//! Nodes, and the kinds that state a policy: limits, quotas, priorities, budgets and admission policies.

use serde_json::{Value, json};

use super::check::Field;
use super::defaults::Fill::{Object, Text, With, Within};
use super::defaults::{Defaults, default_from, default_to, extend_from};
use super::kind::{EMPTY_STATUS, GENERATIONAL, Kind, PLAIN, USER_METADATA};
use crate::meta::{Fault, Lookup, NameRule};

const HIGHEST_USER_PRIORITY: i64 = 1_000_000_000;
const NOT_ENFORCED: &str =
    "crdlite stores ValidatingAdmissionPolicies and their bindings, but does not enforce them";

pub(super) const NODE: Kind = Kind {
    keeps_status_on_create: true,
    derive: |node| {
        default_from(node, "status.allocatable", "status.capacity");
        default_to(node, "spec.podCIDR", node.at("spec.podCIDRs")[0].clone());
        if let Some(range) = node["spec"].get("podCIDR").cloned() {
            default_to(node, "spec.podCIDRs", json!([range]));
        }
    },
    selectable: &[("spec.unschedulable", "spec.unschedulable", "false")],
    ..PLAIN
};

pub(super) const LIMIT_RANGE: Kind = Kind {
    put_creates: true,
    defaults: &[("spec.limits.*", With(derive_container_limits))],
    ..PLAIN
};

pub(super) const RESOURCE_QUOTA: Kind = Kind {
    returns_deleted: true,
    initial_status: EMPTY_STATUS,
    check: |quota| {
        let hard = quota.get("spec.hard");
        for (resource, _) in hard.value.entries("") {
            hard.key(resource).quantity();
        }
    },
    ..PLAIN
};

pub(super) const PRIORITY_CLASS: Kind = Kind {
    defaults: &[("preemptionPolicy", Text("PreemptLowerPriority"))],
    check: |class| {
        class
            .get("preemptionPolicy")
            .one_of(&["PreemptLowerPriority", "Never"]);
        if class.value.int("value") > HIGHEST_USER_PRIORITY
            && !class.value.text("metadata.name").starts_with("system-")
        {
            class.get("value").forbidden(format!(
                "maximum allowed value of a user defined priority is {HIGHEST_USER_PRIORITY}"
            ));
        }
    },
    check_update: |class, old| {
        if class.value["value"] != old["value"] {
            class
                .get("value")
                .forbidden("may not be changed in an update.");
        }
    },
    immutable: &["preemptionPolicy"],
    ..GENERATIONAL
};

pub(super) const DISRUPTION_BUDGET: Kind = Kind {
    name_rule: NameRule::PathSegment,
    put_needs_version: true,
    initial_status: Some(
        || json!({"disruptionsAllowed": 0, "currentHealthy": 0, "desiredHealthy": 0, "expectedPods": 0}),
    ),
    check: |budget| check_budget(&budget.get("spec")),
    check_status: super::apps::check_status_signs,
    ..GENERATIONAL
};

const MATCH_RESOURCES: Defaults = &[
    ("matchPolicy", Text("Equivalent")),
    ("namespaceSelector", Object),
    ("objectSelector", Object),
    ("resourceRules.*.scope", Text("*")),
    ("excludeResourceRules.*.scope", Text("*")),
];

pub(super) const POLICY_BINDING: Kind = Kind {
    put_needs_version: true,
    defaults: &[("spec.matchResources", Within(MATCH_RESOURCES))],
    warnings: |_| vec![NOT_ENFORCED.to_owned()],
    ..GENERATIONAL
};

pub(super) const POLICY: Kind = Kind {
    status_spares: USER_METADATA,
    defaults: &[
        ("spec.failurePolicy", Text("Fail")),
        ("spec.matchConstraints", Within(MATCH_RESOURCES)),
    ],
    initial_status: EMPTY_STATUS,
    ..POLICY_BINDING
};

fn derive_container_limits(limit: &mut Value) {
    if limit["type"] == "Container" {
        extend_from(limit, "default", "max");
        extend_from(limit, "defaultRequest", "default");
        extend_from(limit, "defaultRequest", "min");
    }
}

fn check_budget(spec: &Field) {
    if spec.value.has("minAvailable") && spec.value.has("maxUnavailable") {
        spec.fault_in_struct(
            Fault::Invalid,
            "BudgetSpec",
            "minAvailable and maxUnavailable cannot be both set",
        );
    }
    spec.get("minAvailable").share();
    spec.get("maxUnavailable").share();
    spec.get("selector").selector();
    spec.get("unhealthyPodEvictionPolicy")
        .one_of(&["AlwaysAllow", "IfHealthyBudget"]);
}
