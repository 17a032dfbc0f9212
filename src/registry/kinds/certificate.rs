//! CertificateSigningRequests. Nothing signs them. The decision comes through `approval`, and the certificate
//! through `status`; neither route can write the other's part.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::default_to;
use super::kind::{Kind, PLAIN};
use crate::meta::{Lookup, NameRule, format_time};
use crate::registry::admission::{Outcome, Phase, Plugin, Provision, Review};
use crate::registry::write::strategy::{Change, Part};

pub(crate) const SIGNING_REQUESTS: &str = "certificatesigningrequests.certificates.k8s.io";

pub(super) const SIGNING_REQUEST: Kind = Kind {
    name_rule: NameRule::PathSegment,
    on_update: |request, old| request.put("spec", old["spec"].clone()),
    on_status: confine_and_date,
    selectable: &["spec.signerName"],
    ..PLAIN
};

/// Writes into a new request who sent it, whatever it says of that itself.
pub(crate) struct Requester;

impl Plugin for Requester {
    fn name(&self) -> &'static str {
        "CertificateRequester"
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        let is_create = review.writes_builtin() && review.old.is_none();
        phase == Phase::Provision
            && is_create
            && review.endpoint.resource.as_str() == SIGNING_REQUESTS
    }

    fn provision<'a>(&'a self, review: &'a Review, request: &'a Value) -> Outcome<'a, Provision> {
        let user = &review.request.user;
        let identity = json!({"username": user.name, "uid": user.uid, "groups": user.groups, "extra": user.extra});
        let mut request = request.clone();
        for (field, value) in identity.entries("") {
            request["spec"].unset(field);
            if ![json!(""), json!([]), json!({})].contains(value) {
                request["spec"].put(field, value.clone());
            }
        }
        let provision = Provision {
            object: Some(request),
            ..Provision::default()
        };
        Box::pin(async { Ok(provision) })
    }
}

fn confine_and_date(request: &mut Value, old: &Value, change: Change<'_>) {
    let before = old.list("status.conditions");
    let mut conditions = request.list("status.conditions").to_vec();
    if change.part == Part::Approval {
        request.put("status", old["status"].clone());
    } else {
        for decision in ["Approved", "Denied"] {
            let is_it = |condition: &&Value| condition["type"] == decision;
            let stored: Vec<_> = before.iter().filter(is_it).collect();
            // Where their number differs, validation refuses the write.
            if conditions.iter().filter(is_it).count() == stored.len() {
                let written = conditions
                    .iter_mut()
                    .filter(|condition| condition["type"] == decision);
                written
                    .zip(stored)
                    .for_each(|(written, stored)| written.clone_from(stored));
            }
        }
    }
    let since: HashMap<_, _> = before
        .iter()
        .map(|old| {
            (
                (old.text("type"), old.text("status")),
                &old["lastTransitionTime"],
            )
        })
        .collect();
    for condition in &mut conditions {
        let stored = since
            .get(&(condition.text("type"), condition.text("status")))
            .map(|time| (*time).clone());
        default_to(condition, "lastTransitionTime", stored);
        for time in ["lastUpdateTime", "lastTransitionTime"] {
            default_to(condition, time, format_time(change.now));
        }
    }
    request.unset("status.conditions");
    default_to(
        request,
        "status.conditions",
        Some(conditions).filter(|all| !all.is_empty()),
    );
}
