//! The columns of Services and the other networking kinds.

use serde_json::Value;

use super::column::Cell::{Computed, Each, Labels, Selector, Text, TextOr};
use super::column::{AGE, Column, NAME, col};
use super::format::{abridged, join, or, or_none, qualified};
use crate::meta::Lookup;

#[rustfmt::skip]
pub(super) fn columns(group: &str, kind: &str) -> Option<&'static [Column]> {
    Some(match (group, kind) {
        ("", "Service") => const { &[
            NAME,
            col("Type", Text("spec.type"), "How it is exposed."),
            col("Cluster-IP", TextOr("spec.clusterIP", "<none>"), "Its address in the cluster."),
            col("External-IP", Computed(external_addresses), "Its addresses outside."),
            col("Port(s)", Computed(service_ports), "Its ports, with their node ports."),
            AGE,
            col("Selector", Labels("spec.selector"), "Which Pods serve it.").wide(),
        ] },
        ("", "Endpoints") => const { &[
            NAME, col("Endpoints", Computed(endpoints), "Its ready addresses."), AGE,
        ] },
        ("discovery.k8s.io", "EndpointSlice") => const { &[
            NAME,
            col("AddressType", Text("addressType"), "The family of its addresses."),
            col("Ports", Computed(slice_ports), "Its ports."),
            col("Endpoints", Computed(slice_addresses), "Its addresses."),
            AGE,
        ] },
        ("networking.k8s.io", "Ingress") => const { &[
            NAME,
            col("Class", TextOr("spec.ingressClassName", "<none>"), "Its IngressClass."),
            col("Hosts", Computed(ingress_hosts), "The hosts it routes."),
            col("Address", Computed(|ingress| join(balancers(ingress), ",")), "Its load balancers."),
            col("Ports", Computed(ingress_ports), "The ports it listens on."),
            AGE,
        ] },
        ("networking.k8s.io", "IngressClass") => const { &[
            NAME,
            col("Controller", Text("spec.controller"), "Who implements it."),
            col("Parameters", Computed(class_parameters), "The object that configures it."),
            AGE,
        ] },
        ("networking.k8s.io", "NetworkPolicy") => const { &[
            NAME, col("Pod-Selector", Selector("spec.podSelector"), "Which Pods it covers."), AGE,
        ] },
        ("networking.k8s.io", "IPAddress") => const { &[
            NAME, col("ParentRef", Computed(address_holder), "Who holds the address."),
        ] },
        ("networking.k8s.io", "ServiceCIDR") => const { &[
            NAME, col("CIDRs", Each("spec.cidrs", ""), "Its address ranges."), AGE,
        ] },
        _ => return None,
    })
}

fn balancers(object: &Value) -> Vec<String> {
    let points = object.list("status.loadBalancer.ingress").iter();
    let mut addresses: Vec<_> = points
        .map(|point| or(point.text("ip"), point.text("hostname")))
        .collect();
    addresses.sort();
    addresses.dedup();
    addresses
}

fn external_addresses(service: &Value) -> String {
    let declared = service.texts("spec.externalIPs").map(str::to_owned);
    match service.text("spec.type") {
        "ExternalName" => service.text("spec.externalName").to_owned(),
        "LoadBalancer" => {
            let all = balancers(service).into_iter().chain(declared);
            or(join(all, ","), "<pending>")
        }
        _ => or_none(join(declared, ",")),
    }
}

fn service_ports(service: &Value) -> String {
    let ports = service.list("spec.ports").iter().map(|port| {
        let (number, protocol) = (port.int("port"), port.text("protocol"));
        match port.int("nodePort") {
            0 => format!("{number}/{protocol}"),
            node_port => format!("{number}:{node_port}/{protocol}"),
        }
    });
    or_none(join(ports, ","))
}

fn endpoints(object: &Value) -> String {
    if object.list("subsets").is_empty() {
        return "<none>".to_owned();
    }
    abridged(object.list("subsets").iter().flat_map(|subset| {
        let ports = subset
            .list("ports")
            .iter()
            .map(|port| Some(port.int("port")));
        let portless = subset.list("ports").is_empty().then_some(None);
        ports.chain(portless).flat_map(|port| {
            let addresses = subset.list("addresses").iter();
            addresses.map(move |address| match (address.text("ip"), port) {
                (ip, None) => ip.to_owned(),
                (ip, Some(port)) if ip.contains(':') => format!("[{ip}]:{port}"),
                (ip, Some(port)) => format!("{ip}:{port}"),
            })
        })
    }))
}

fn slice_ports(slice: &Value) -> String {
    let ports = slice
        .list("ports")
        .iter()
        .map(|port| match port["port"].as_i64() {
            Some(number) => number.to_string(),
            None => port.text("name").to_owned(),
        });
    or(abridged(ports), "<unset>")
}

fn slice_addresses(slice: &Value) -> String {
    let endpoints = slice.list("endpoints").iter();
    let addresses = endpoints.flat_map(|endpoint| endpoint.texts("addresses"));
    or(abridged(addresses.map(str::to_owned)), "<unset>")
}

fn ingress_hosts(ingress: &Value) -> String {
    let hosts = ingress
        .list("spec.rules")
        .iter()
        .map(|rule| rule.text("host"));
    let named = hosts.filter(|host| !host.is_empty()).map(str::to_owned);
    or(abridged(named), "*")
}

fn ingress_ports(ingress: &Value) -> String {
    if ingress.has("spec.tls") {
        "80, 443"
    } else {
        "80"
    }
    .to_owned()
}

fn class_parameters(class: &Value) -> String {
    match class.at("spec.parameters") {
        Value::Null => "<none>".to_owned(),
        object => {
            let kind = qualified(object.text("kind"), object.text("apiGroup"));
            format!("{kind}/{}", object.text("name"))
        }
    }
}

fn address_holder(address: &Value) -> String {
    let parent = address.at("spec.parentRef");
    let resource = qualified(parent.text("resource"), parent.text("group"));
    let parts = [&resource, parent.text("namespace"), parent.text("name")];
    join(parts.into_iter().filter(|part| !part.is_empty()), "/")
}
