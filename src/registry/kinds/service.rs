//! Services. Their addresses and node ports are handed out later, by the registry.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::check::{Field, PROTOCOLS, complaints};
use super::defaults::Fill::{Text, With};
use super::defaults::default_to;
use super::kind::{Kind, PLAIN};
use crate::meta::{Fault, Lookup, NameRule, names};

pub(super) const SERVICE: Kind = Kind {
    name_rule: NameRule::Label1035,
    put_creates: true,
    returns_deleted: true,
    defaults: &[
        ("spec.type", Text("ClusterIP")),
        ("spec.sessionAffinity", Text("None")),
        ("spec.ports.*.protocol", Text("TCP")),
        ("spec.ports.*", With(target_the_same_port)),
        ("spec", With(derive_spec)),
        ("status.loadBalancer.ingress.*", With(default_ip_mode)),
    ],
    initial_status: Some(|| json!({ "loadBalancer": {} })),
    on_create: |service, _| {
        if let Some(spec) = service.at_mut("spec") {
            settle_addresses(spec);
        }
    },
    on_update: carry_over,
    check: |service| check_spec(&service.get("spec")),
    check_update,
    check_status: |service| {
        if service.value["spec"]["type"] != "LoadBalancer" {
            service
                .get("status.loadBalancer.ingress")
                .absent("may only be used when `spec.type` is 'LoadBalancer'");
        }
    },
    warnings: |service| {
        let is_ignored = service.has("spec.externalName") && has_address(&service["spec"]);
        complaints([(
            is_ignored,
            "spec.externalName is ignored when spec.type is not \"ExternalName\"",
        )])
    },
    selectable: &[
        ("spec.clusterIP", "spec.clusterIP", ""),
        ("spec.type", "spec.type", ""),
    ],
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

fn target_the_same_port(port: &mut Value) {
    if port["targetPort"] == 0 || port["targetPort"] == "" || !port.has("targetPort") {
        port.put("targetPort", port.int("port"));
    }
}

fn default_ip_mode(ingress: &mut Value) {
    if ingress.has("ip") {
        default_to(ingress, "ipMode", "VIP");
    }
}

fn derive_spec(spec: &mut Value) {
    match spec.text("sessionAffinity") {
        "ClientIP" => default_to(spec, "sessionAffinityConfig.clientIP.timeoutSeconds", 10800),
        _ => drop(spec.unset("sessionAffinityConfig")),
    }
    if is_reached_from_outside(spec) {
        default_to(spec, "externalTrafficPolicy", "Cluster");
    }
    if is_balanced(spec) {
        default_to(spec, "allocateLoadBalancerNodePorts", true);
    }
    if has_address(spec) {
        default_to(spec, "internalTrafficPolicy", "Cluster");
    }
}

/// The server has IPv4 addresses only, but a headless Service without a selector needs none.
fn settle_addresses(spec: &mut Value) {
    if let Some(address) = spec.get("clusterIP").cloned() {
        default_to(spec, "clusterIPs", json!([address]));
    }
    if !has_address(spec) {
        return;
    }
    let is_unbound = is_unbound(spec);
    default_to(
        spec,
        "ipFamilyPolicy",
        if is_unbound {
            "RequireDualStack"
        } else {
            "SingleStack"
        },
    );
    let is_dual = is_unbound && spec["ipFamilyPolicy"] != "SingleStack";
    default_to(
        spec,
        "ipFamilies",
        if is_dual {
            json!(["IPv4", "IPv6"])
        } else {
            json!(["IPv4"])
        },
    );
}

fn is_unbound(spec: &Value) -> bool {
    spec["clusterIP"] == "None" && !spec.has("selector")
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
        if needs(old) && needs(spec) {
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
    settle_addresses(spec);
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

fn check_spec(spec: &Field) {
    spec.get("type")
        .one_of(&["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    spec.get("sessionAffinity").one_of(&["ClientIP", "None"]);
    spec.get("selector").labels();
    for address in spec.items("externalIPs") {
        address.ip_address();
    }
    if has_address(spec.value) {
        check_addresses(spec);
    } else {
        spec.get("externalName")
            .required()
            .named(|name| names::dns_subdomain(name.strip_suffix('.').unwrap_or(name)));
        for field in ["clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
            spec.get(field)
                .absent("may not be set for ExternalName services");
        }
    }
    check_ports(spec);
    check_exposure(spec);
}

fn check_addresses(spec: &Field) {
    let (single, list) = (spec.value.text("clusterIP"), spec.get("clusterIPs"));
    if single.is_empty() && list.is_set() {
        list.invalid("must be empty when `clusterIP` is not specified");
    } else if list.is_set() && list.value[0] != single {
        list.invalid("first value must match `clusterIP`");
    }
    for address in list.items("") {
        match address.text() {
            "None" if has_node_ports(spec.value) => {
                address.invalid(format!(
                    "may not be set to 'None' for {} services",
                    spec.value.text("type")
                ));
            }
            "None" => {}
            _ => address.ip_address(),
        }
    }
    let policy = spec.get("ipFamilyPolicy");
    policy.one_of(&["PreferDualStack", "RequireDualStack", "SingleStack"]);
    if is_unbound(spec.value) {
        return;
    }
    if policy.text() == "RequireDualStack" || list.value.list("").len() > 1 {
        policy.invalid("this cluster is not configured for dual-stack services");
    }
    for family in spec.items("ipFamilies") {
        match family.text() {
            "IPv6" => family.invalid("not configured on this cluster"),
            _ => family.one_of(&["IPv4", "IPv6"]),
        }
    }
}

fn check_ports(spec: &Field) {
    if has_address(spec.value) && spec.value["clusterIP"] != "None" {
        spec.get("ports").required();
    }
    let (mut names_seen, mut numbers_seen) = (HashSet::new(), HashSet::new());
    for port in spec.items("ports") {
        let name = port.get("name");
        if spec.value.list("ports").len() > 1 {
            name.required();
        }
        name.named(names::dns_label).unique(&mut names_seen);
        port.get("port").port();
        port.get("targetPort").port();
        port.get("protocol").one_of(PROTOCOLS);
        if spec.value["type"] == "ClusterIP" {
            port.get("nodePort")
                .absent("may not be used when `type` is 'ClusterIP'");
        }
        let (number, protocol) = (port.value.int("port"), port.value.text("protocol"));
        if !numbers_seen.insert((number, protocol)) {
            let key = json!({ "port": number, "protocol": protocol });
            port.showing(&key, port.path.clone()).fault_in_struct(
                Fault::Duplicate,
                "ServicePort",
                "",
            );
        }
    }
}

fn check_exposure(spec: &Field) {
    spec.get("internalTrafficPolicy")
        .one_of(&["Cluster", "Local"]);
    match spec.find("externalTrafficPolicy") {
        Some(policy) if is_reached_from_outside(spec.value) => policy.one_of(&["Cluster", "Local"]),
        Some(policy) => policy.invalid("may only be set for externally-accessible services"),
        None => {}
    }
    if let Some(port) = spec
        .find("healthCheckNodePort")
        .filter(|_| !wants_health_port(spec.value))
    {
        port.invalid(
            "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'",
        );
    }
    if !is_balanced(spec.value) {
        let ranges = spec.get_as("loadBalancerSourceRanges", "LoadBalancerSourceRanges");
        for field in [
            ranges,
            spec.get("allocateLoadBalancerNodePorts"),
            spec.get("loadBalancerClass"),
        ] {
            field.absent("may only be used when `type` is 'LoadBalancer'");
        }
    }
}

fn check_update(service: &Field, old: &Value) {
    let (spec, old) = (service.get("spec"), &old["spec"]);
    let addresses = spec.get("clusterIPs");
    if has_address(old) && has_address(spec.value) && addresses.value[0] != old["clusterIPs"][0] {
        addresses.report(
            addresses
                .path
                .index(0)
                .invalid(addresses.value.clone(), "may not change once set"),
        );
    }
    if is_balanced(old)
        && is_balanced(spec.value)
        && spec.value["loadBalancerClass"] != old["loadBalancerClass"]
    {
        spec.get("loadBalancerClass")
            .invalid("may not change once set");
    }
    if wants_health_port(old)
        && wants_health_port(spec.value)
        && spec.value["healthCheckNodePort"] != old["healthCheckNodePort"]
    {
        spec.get("healthCheckNodePort")
            .forbidden("field is immutable");
    }
}
