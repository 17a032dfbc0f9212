//! Services. Their addresses and node ports are handed out later, by the registry.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::default_to;
use super::kind::{Kind, PLAIN};
use crate::meta::{Lookup, NameRule};

pub(super) const SERVICE: Kind = Kind {
    name_rule: NameRule::Label1035,
    gated_name_rule: Some(("RelaxedServiceNameValidation", NameRule::Label)),
    put_creates: true,
    returns_deleted: true,
    on_create: |service, _| settle_addresses(&mut service["spec"], &Value::Null),
    on_update: carry_over,
    selectable: &["spec.clusterIP", "spec.type"],
    ..PLAIN
};

fn has_address(spec: &Value) -> bool {
    spec["type"] != "ExternalName"
}

fn is_balanced(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer"
}

fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || is_balanced(spec)
}

fn is_reached_from_outside(spec: &Value) -> bool {
    has_node_ports(spec) || has_address(spec) && spec.has("externalIPs")
}

/// Whether every port gets a node port unasked.
pub(crate) fn wants_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || is_balanced(spec) && spec.flag("allocateLoadBalancerNodePorts")
}

pub(crate) fn wants_health_port(spec: &Value) -> bool {
    is_balanced(spec) && spec["externalTrafficPolicy"] == "Local"
}

/// The server has IPv4 addresses only, but a headless Service without a selector needs none.
fn settle_addresses(spec: &mut Value, old: &Value) {
    if let Some(address) = spec.get("clusterIP").cloned() {
        default_to(spec, "clusterIPs", json!([address]));
    }
    if !has_address(spec) {
        return;
    }
    let is_unbound = spec["clusterIP"] == "None" && !spec.has("selector");
    if !spec.has("ipFamilyPolicy") {
        spec.put(
            "ipFamilyPolicy",
            if is_unbound {
                "RequireDualStack"
            } else {
                "SingleStack"
            },
        );
    }
    // Validation refuses a dual-stack Service that gives up a family.
    let gives_up_family = spec.has("ipFamilies") && old.list("ipFamilies").len() > 1;
    default_to(spec, "ipFamilies", json!(["IPv4"]));
    if is_unbound && spec["ipFamilyPolicy"] != "SingleStack" && !gives_up_family {
        match spec.list("ipFamilies") {
            [only] if only == "IPv4" => spec.put("ipFamilies", json!(["IPv4", "IPv6"])),
            [only] if only == "IPv6" => spec.put("ipFamilies", json!(["IPv6", "IPv4"])),
            _ => {}
        }
    }
}

/// An update keeps what was allocated if it leaves it out, and loses what its new type has no use for.
fn carry_over(service: &mut Value, old: &Value) {
    type Needs = fn(&Value) -> bool;
    const ALLOCATED: [(&str, Needs); 5] = [
        ("clusterIP", has_address),
        ("clusterIPs", has_address),
        ("ipFamilies", has_address),
        ("ipFamilyPolicy", has_address),
        ("healthCheckNodePort", wants_health_port),
    ];
    const CHOSEN: [(&str, Needs); 4] = [
        ("internalTrafficPolicy", has_address),
        ("externalTrafficPolicy", is_reached_from_outside),
        ("allocateLoadBalancerNodePorts", is_balanced),
        ("loadBalancerClass", is_balanced),
    ];
    if !is_balanced(&service["spec"]) {
        service.put("status.loadBalancer", json!({}));
    }
    let (Some(spec), old) = (service.at_mut("spec"), &old["spec"]) else {
        return;
    };
    for (field, needs) in ALLOCATED {
        if needs(old) && needs(spec) && !spec.has(field) {
            default_to(spec, field, old[field].clone());
        }
    }
    for (field, needs) in ALLOCATED.into_iter().chain(CHOSEN) {
        if needs(old) && !needs(spec) && spec[field] == old[field] {
            spec.unset(field);
        }
    }
    // A client that knows only the single address changes or clears the list with it.
    if spec["clusterIP"] != old["clusterIP"] && spec["clusterIPs"] == old["clusterIPs"] {
        spec.unset("clusterIPs");
    }
    carry_over_node_ports(spec, old);
    settle_addresses(spec, old);
}

fn node_ports(spec: &Value) -> HashSet<i64> {
    let ports = spec.list("ports").iter();
    ports.filter_map(|port| port["nodePort"].as_i64()).collect()
}

fn carry_over_node_ports(spec: &mut Value, old: &Value) {
    let named = node_ports(spec);
    if !has_node_ports(spec) && named.is_subset(&node_ports(old)) {
        for port in spec.list_mut("ports") {
            port.unset("nodePort");
        }
    } else if wants_node_ports(spec) {
        for port in spec.list_mut("ports") {
            let before = old
                .list("ports")
                .iter()
                .find(|old| old["name"] == port["name"]);
            let number = before.and_then(|old| old["nodePort"].as_i64());
            default_to(
                port,
                "nodePort",
                number.filter(|number| !named.contains(number)),
            );
        }
    }
}
