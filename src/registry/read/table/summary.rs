//! The computed cells of Events, Nodes, volumes, quotas, bindings and admission policies.

use jiff::Timestamp;
use serde_json::Value;

use super::format::{age, join, or, or_none, selector_text};
use crate::meta::Lookup;

/// A field of an Event, under its name in core/v1 or in events.k8s.io.
fn either<'a>(event: &'a Value, core: &str, new: &str) -> &'a Value {
    event.get(core).unwrap_or(&event[new])
}

fn first_time(event: &Value) -> Option<Timestamp> {
    let first = either(event, "firstTimestamp", "deprecatedFirstTimestamp");
    first.time("").or_else(|| event.time("eventTime"))
}

fn since(time: Option<Timestamp>, now: Timestamp) -> Value {
    time.map_or("<unknown>".into(), |time| age(time, now).into())
}

pub(super) fn first_seen(event: &Value, now: Timestamp) -> Value {
    since(first_time(event), now)
}

pub(super) fn last_seen(event: &Value, now: Timestamp) -> Value {
    let last = event
        .time("series.lastObservedTime")
        .or_else(|| either(event, "lastTimestamp", "deprecatedLastTimestamp").time(""));
    since(last.or_else(|| first_time(event)), now)
}

pub(super) fn event_count(event: &Value, _now: Timestamp) -> Value {
    let single = either(event, "count", "deprecatedCount").int("").max(1);
    event.at("series.count").as_i64().unwrap_or(single).into()
}

pub(super) fn event_object(event: &Value) -> String {
    let object = either(event, "involvedObject", "regarding");
    match (object.text("kind").to_lowercase(), object.text("name")) {
        (kind, "") => kind,
        (kind, name) => format!("{kind}/{name}"),
    }
}

pub(super) fn event_subobject(event: &Value) -> String {
    let object = either(event, "involvedObject", "regarding");
    object.text("fieldPath").to_owned()
}

pub(super) fn event_source(event: &Value) -> String {
    let source = either(event, "source", "deprecatedSource");
    let reporter = either(event, "reportingComponent", "reportingController");
    let component = or(source.text("component"), reporter.text(""));
    match or(source.text("host"), event.text("reportingInstance")).as_str() {
        "" => component,
        instance => format!("{component}, {instance}"),
    }
}

pub(super) fn event_message(event: &Value) -> String {
    either(event, "message", "note").text("").trim().to_owned()
}

pub(super) fn node_status(node: &Value) -> String {
    let mut conditions = node.list("status.conditions").iter();
    let readiness = match conditions.find(|found| found["type"] == "Ready") {
        Some(ready) if ready["status"] == "True" => "Ready",
        Some(_) => "NotReady",
        None => "Unknown",
    };
    let cordon = node
        .flag("spec.unschedulable")
        .then_some("SchedulingDisabled");
    join([readiness].into_iter().chain(cordon), ",")
}

pub(super) fn node_roles(node: &Value) -> String {
    let roles = node
        .entries("metadata.labels")
        .filter_map(|(key, value)| match key.as_str() {
            "kubernetes.io/role" => value.as_str(),
            _ => key.strip_prefix("node-role.kubernetes.io/"),
        });
    or_none(join(roles.filter(|role| !role.is_empty()), ","))
}

pub(super) fn node_address(node: &Value, address_type: &str) -> String {
    let mut addresses = node.list("status.addresses").iter();
    let found = addresses.find(|address| address["type"] == address_type);
    found
        .map_or("<none>", |found| found.text("address"))
        .to_owned()
}

pub(super) fn quota_use(quota: &Value, limits: bool) -> String {
    let resources = quota.entries("status.hard");
    let chosen = resources.filter(|(name, _)| name.starts_with("limits.") == limits);
    let ratios = chosen.map(|(name, hard)| {
        let used = quota["status"]["used"][name].as_str().unwrap_or("0");
        format!("{name}: {used}/{}", hard.text(""))
    });
    join(ratios, ", ")
}

pub(super) fn bound_role(binding: &Value) -> String {
    format!(
        "{}/{}",
        binding.text("roleRef.kind"),
        binding.text("roleRef.name")
    )
}

pub(super) fn subjects(binding: &Value, kind: &str) -> String {
    let subjects = binding.list("subjects").iter();
    let names = subjects
        .filter(|subject| subject["kind"] == kind)
        .map(|subject| match kind {
            "ServiceAccount" => format!("{}/{}", subject.text("namespace"), subject.text("name")),
            _ => subject.text("name").to_owned(),
        });
    join(names, ", ")
}

pub(super) fn parameter_kind(policy: &Value) -> String {
    match policy.at("spec.paramKind") {
        Value::Null => "<unset>".to_owned(),
        kind => format!("{}/{}", kind.text("apiVersion"), kind.text("kind")),
    }
}

pub(super) fn parameter_reference(binding: &Value) -> String {
    let reference = binding.at("spec.paramRef");
    match reference.text("name") {
        "" => or(selector_text(&reference["selector"]), "<unset>"),
        name => format!("{}/{name}", or(reference.text("namespace"), "*")),
    }
}

pub(super) fn volume_phase(object: &Value) -> String {
    if object.has("metadata.deletionTimestamp") {
        return "Terminating".to_owned();
    }
    object.text("status.phase").to_owned()
}

pub(super) fn access_modes(parent: &Value) -> String {
    const SHORT: [(&str, &str); 4] = [
        ("ReadWriteOnce", "RWO"),
        ("ReadOnlyMany", "ROX"),
        ("ReadWriteMany", "RWX"),
        ("ReadWriteOncePod", "RWOP"),
    ];
    let is_listed = |long: &str| parent.texts("accessModes").any(|mode| mode == long);
    let modes = SHORT.iter().filter(|(long, _)| is_listed(long));
    join(modes.map(|(_, short)| *short), ",")
}

pub(super) fn claim_capacity(claim: &Value) -> String {
    match claim.text("spec.volumeName") {
        "" => String::new(),
        _ => or(claim.text("status.capacity.storage"), "0"),
    }
}

pub(super) fn claim_modes(claim: &Value) -> String {
    match claim.text("spec.volumeName") {
        "" => String::new(),
        _ => access_modes(&claim["status"]),
    }
}

pub(super) fn volume_claim(volume: &Value) -> String {
    match volume.at("spec.claimRef") {
        Value::Null => String::new(),
        claim => format!("{}/{}", claim.text("namespace"), claim.text("name")),
    }
}

pub(super) fn class_name(class: &Value) -> String {
    let name = class.text("metadata.name");
    if class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true" {
        return format!("{name} (default)");
    }
    name.to_owned()
}

pub(super) fn token_audiences(driver: &Value) -> String {
    let requests = driver.list("spec.tokenRequests").iter();
    or(
        join(requests.map(|request| request.text("audience")), ","),
        "<unset>",
    )
}
