//! The computed cells of CRDs, components, signing requests, API services, device claims and flow schemas.

use jiff::Timestamp;
use serde_json::Value;

use super::format::{age, join, or};
use crate::meta::Lookup;

fn condition<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let mut conditions = object.list("status.conditions").iter();
    conditions.find(|condition| condition["type"] == name)
}

/// The words that apply, with commas.
fn states<const N: usize>(states: [(bool, &str); N]) -> String {
    let holding = states.into_iter().filter(|(holds, _)| *holds);
    join(holding.map(|(_, word)| word), ",")
}

pub(super) fn requested_duration(request: &Value) -> String {
    let seconds = request.at("spec.expirationSeconds").as_i64();
    let end = seconds.and_then(|seconds| Timestamp::from_second(seconds).ok());
    end.map_or("<none>".to_owned(), |end| age(Timestamp::UNIX_EPOCH, end))
}

pub(super) fn request_state(request: &Value) -> String {
    let has = |name| condition(request, name).is_some();
    let decision = ["Denied", "Approved"].into_iter().find(|name| has(name));
    states([
        (true, decision.unwrap_or("Pending")),
        (has("Failed"), "Failed"),
        (request.has("status.certificate"), "Issued"),
    ])
}

pub(super) fn backing_service(api: &Value) -> String {
    match api.at("spec.service") {
        Value::Null => "Local".to_owned(),
        service => format!("{}/{}", service.text("namespace"), service.text("name")),
    }
}

pub(super) fn availability(api: &Value) -> String {
    let Some(available) = condition(api, "Available") else {
        return "Unknown".to_owned();
    };
    match (available.text("status"), available.text("reason")) {
        (status @ "True", _) | (status, "") => status.to_owned(),
        (status, reason) => format!("{status} ({reason})"),
    }
}

pub(super) fn claim_state(claim: &Value) -> String {
    let holding = states([
        (claim.has("metadata.deletionTimestamp"), "deleted"),
        (claim.has("status.allocation"), "allocated"),
        (claim.has("status.reservedFor"), "reserved"),
    ]);
    or(holding, "pending")
}

pub(super) fn lacks_level(schema: &Value) -> String {
    let dangling = condition(schema, "Dangling");
    dangling
        .map_or("?", |dangling| dangling.text("status"))
        .to_owned()
}

pub(super) fn served_versions(crd: &Value) -> String {
    let served = crd
        .list("spec.versions")
        .iter()
        .filter(|version| version.flag("served"));
    let label = |version: &Value| {
        let mark = if version.flag("storage") {
            "(storage)"
        } else {
            ""
        };
        format!("{}{mark}", version.text("name"))
    };
    let mut labels: Vec<_> = served.map(label).collect();
    labels.sort();
    labels.join(",")
}

pub(super) fn is_established(crd: &Value) -> bool {
    condition(crd, "Established").is_some_and(|established| established["status"] == "True")
}

pub(super) fn health(component: &Value) -> String {
    let is_healthy = component["conditions"][0]["status"] == "True";
    if is_healthy { "Healthy" } else { "Unhealthy" }.to_owned()
}
