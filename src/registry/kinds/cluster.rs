//! Nodes, API services, priority levels, device claims and webhook configurations.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::default_to;
use super::kind::{GENERATIONAL, Kind, PLAIN, USER_METADATA};
use crate::meta::{FieldError, FieldPath, Lookup, MAX_CAUSES, NameRule, format_time};
use crate::registry::write::strategy::Change;
use crate::schema::definition::validate_client_config;

/// A request's hand of queues is drawn from a hash with this many bits.
const HASH_BITS: f64 = 60.0;

pub(super) const NODE: Kind = Kind {
    keeps_status_on_create: true,
    // The single range is the older field, and wins.
    derive: |node| {
        let first = node.at("spec.podCIDRs")[0].clone();
        default_to(node, "spec.podCIDR", first.clone());
        if *node.at("spec.podCIDR") != first {
            node.put("spec.podCIDRs", json!([node.at("spec.podCIDR")]));
        }
    },
    selectable: &["spec.unschedulable?false"],
    ..PLAIN
};

/// It is stored only: no request is passed on to its service.
pub(super) const API_SERVICE: Kind = Kind {
    name_rule: NameRule::PathSegment,
    put_needs_version: true,
    status_spares: USER_METADATA,
    on_create: |service, now| {
        if !service.has("spec.service") {
            let available = json!({
                "type": "Available",
                "status": "True",
                "reason": "Local",
                "message": "Local APIServices are always available",
                "lastTransitionTime": format_time(now),
            });
            service.put("status.conditions", json!([available]));
        }
    },
    ..PLAIN
};

pub(super) const PRIORITY_LEVEL: Kind = Kind {
    status_spares: USER_METADATA,
    check: check_entropy,
    ..GENERATIONAL
};

fn check_entropy(level: &Value, _: Change<'_>) -> Vec<FieldError> {
    let response = level.at("spec.limited.limitResponse");
    let (queues, hand) = (
        response.int("queuing.queues"),
        response.int("queuing.handSize"),
    );
    let is_queued = level.at("spec.type") == "Limited" && response["type"] == "Queue";
    if !is_queued || hand > queues || (queues as f64).log2() * hand as f64 <= HASH_BITS || hand < 1
    {
        return Vec::new();
    }
    let why = format!(
        "required entropy bits of deckSize {queues} and handSize {hand} should not be greater than {HASH_BITS}"
    );
    vec![FieldPath::from("spec.limited.limitResponse.queuing.handSize").invalid(hand, why)]
}

/// The status of a device goes with its allocation.
pub(super) fn forget_released_devices(claim: &mut Value, old: &Value, _: Change<'_>) {
    let identity =
        |device: &Value| ["driver", "pool", "device"].map(|field| device.text(field).to_owned());
    let allocated = |claim: &Value| -> HashSet<_> {
        claim
            .list("status.allocation.devices.results")
            .iter()
            .map(identity)
            .collect()
    };
    let released = &allocated(old) - &allocated(claim);
    let mut devices = claim.list("status.devices").to_vec();
    devices.retain(|device| !released.contains(&identity(device)));
    claim.unset("status.devices");
    default_to(
        claim,
        "status.devices",
        Some(devices).filter(|kept| !kept.is_empty()),
    );
}

/// A conversion webhook has the same settings, and so the same checks.
pub(super) fn check_client_configs(configuration: &Value, _: Change<'_>) -> Vec<FieldError> {
    let check = |(index, hook): (usize, &Value)| {
        let at = FieldPath::from("webhooks")
            .index(index)
            .child("clientConfig");
        let mut config = hook["clientConfig"].clone();
        // Kubernetes reports each of these two under the other's name.
        if let Some(service) = config.get_mut("service") {
            let name = service["name"].take();
            service["name"] = std::mem::replace(&mut service["namespace"], name);
        }
        validate_client_config(&config, &at)
    };
    let hooks = configuration.list("webhooks").iter().enumerate();
    hooks.flat_map(check).take(MAX_CAUSES + 1).collect()
}
