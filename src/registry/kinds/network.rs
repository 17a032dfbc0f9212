//! Endpoints, Ingresses, network policies and address ranges.

use serde_json::{Value, json};

use super::check::{Field, PROTOCOLS, port_name};
use super::defaults::Fill::{Text, With};
use super::defaults::default_to;
use super::kind::{EMPTY_STATUS, GENERATIONAL, Kind, PLAIN, USER_METADATA};
use crate::meta::{Lookup, NameRule, names};

pub(super) const ENDPOINTS: Kind = Kind {
    put_creates: true,
    defaults: &[("subsets.*.ports.*.protocol", Text("TCP"))],
    check: |endpoints| {
        for subset in endpoints.items("subsets") {
            for address in subset
                .items("addresses")
                .chain(subset.items("notReadyAddresses"))
            {
                address.get("ip").ip_address();
            }
            check_ports(&subset);
        }
    },
    ..PLAIN
};

pub(super) const ENDPOINT_SLICE: Kind = Kind {
    defaults: &[
        ("ports.*.name", Text("")),
        ("ports.*.protocol", Text("TCP")),
    ],
    check: |slice| {
        slice
            .get("addressType")
            .required()
            .one_of(&["FQDN", "IPv4", "IPv6"])
    },
    immutable: &["addressType"],
    ..GENERATIONAL
};

pub(super) const INGRESS: Kind = Kind {
    initial_status: Some(|| json!({ "loadBalancer": {} })),
    check: |ingress| check_ingress(&ingress.get("spec")),
    ..GENERATIONAL
};

pub(super) const INGRESS_CLASS: Kind = Kind {
    defaults: &[("spec.parameters.scope", Text("Cluster"))],
    check: |class| {
        class.get("spec.controller").required();
    },
    immutable: &["spec.controller"],
    ..GENERATIONAL
};

pub(super) const NETWORK_POLICY: Kind = Kind {
    defaults: &[
        ("spec.ingress.*.ports.*.protocol", Text("TCP")),
        ("spec.egress.*.ports.*.protocol", Text("TCP")),
        ("spec", With(infer_policy_types)),
    ],
    check: |policy| {
        policy.get("spec.podSelector").selector();
        for direction in policy.items("spec.policyTypes") {
            direction.one_of(&["Ingress", "Egress"]);
        }
        for rule in policy
            .items("spec.ingress")
            .chain(policy.items("spec.egress"))
        {
            check_ports(&rule);
        }
    },
    ..GENERATIONAL
};

pub(super) const IP_ADDRESS: Kind = Kind {
    name_rule: NameRule::PathSegment,
    check: |address| {
        address.get("metadata.name").ip_address();
        address.get("spec.parentRef").required();
    },
    immutable: &["spec.parentRef"],
    ..PLAIN
};

pub(super) const SERVICE_CIDR: Kind = Kind {
    status_spares: USER_METADATA,
    initial_status: EMPTY_STATUS,
    check: |range| {
        range
            .get("spec.cidrs")
            .required_because("at least one CIDR required");
    },
    ..PLAIN
};

fn check_ports(parent: &Field) {
    for port in parent.items("ports") {
        port.get("port").port();
        port.get("protocol").one_of(PROTOCOLS);
    }
}

fn infer_policy_types(spec: &mut Value) {
    let types = if spec.has("egress") {
        json!(["Ingress", "Egress"])
    } else {
        json!(["Ingress"])
    };
    default_to(spec, "policyTypes", types);
}

fn check_ingress(spec: &Field) {
    match spec.find("defaultBackend") {
        Some(backend) => check_backend(&backend),
        None if spec.value.has("rules") => {}
        None => spec.invalid_as(
            Value::Null,
            "either `defaultBackend` or `rules` must be specified",
        ),
    }
    for rule in spec.items("rules") {
        rule.get("host")
            .named(|host| names::dns_subdomain(host.strip_prefix("*.").unwrap_or(host)));
        for route in rule.items("http.paths") {
            let (path, path_type) = (route.get("path"), route.get("pathType"));
            if !path_type
                .required_because("pathType must be specified")
                .is_set()
            {
                continue;
            }
            path_type.one_of(&["Exact", "ImplementationSpecific", "Prefix"]);
            let may_be_empty = path_type.text() == "ImplementationSpecific";
            if !path.text().starts_with('/') && (path.is_set() || !may_be_empty) {
                path.invalid_as(path.text(), "must be an absolute path");
            }
            check_backend(&route.get("backend"));
        }
    }
}

fn check_backend(backend: &Field) {
    match (backend.find("service"), backend.value.has("resource")) {
        (None, true) => {}
        (None, false) => backend.invalid_as("", "resource or service backend is required"),
        (Some(_), true) => backend.invalid_as("", "cannot set both resource and service backends"),
        (Some(service), false) => {
            service.get("name").required().named(names::dns_1035_label);
            let (name, number) = (service.get("port.name"), service.get("port.number"));
            match (name.named(port_name).is_set(), number.is_set()) {
                (false, false) => backend.missing("port name or number is required"),
                (true, true) => backend.invalid_as("", "cannot set both port name & port number"),
                _ => number.port(),
            }
        }
    }
}
