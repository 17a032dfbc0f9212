//! Events. The two APIs show the same objects, with other names for some fields.

use serde_json::Value;

use super::check::Field;
use super::kind::{Kind, PLAIN};
use crate::meta::{Fault, Lookup, NameRule, names};

/// A field's name in core/v1 and in events.k8s.io.
const RENAMED: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("reportingComponent", "reportingController"),
    ("source", "deprecatedSource"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("count", "deprecatedCount"),
];

pub(super) const CORE_EVENT: Kind = Kind {
    name_rule: NameRule::PathSegment,
    put_creates: true,
    check: |event| check_report(event, "reportingComponent"),
    selectable: &[
        ("involvedObject.kind", "involvedObject.kind", ""),
        ("involvedObject.namespace", "involvedObject.namespace", ""),
        ("involvedObject.name", "involvedObject.name", ""),
        ("involvedObject.uid", "involvedObject.uid", ""),
        ("involvedObject.apiVersion", "involvedObject.apiVersion", ""),
        (
            "involvedObject.resourceVersion",
            "involvedObject.resourceVersion",
            "",
        ),
        ("involvedObject.fieldPath", "involvedObject.fieldPath", ""),
        ("reason", "reason", ""),
        ("reportingComponent", "reportingComponent", ""),
        ("source", "source.component", ""),
        ("source", "reportingComponent", ""),
        ("type", "type", ""),
    ],
    ..PLAIN
};

/// Its faults are reported under the names of core/v1, as Kubernetes does.
pub(super) const NEW_EVENT: Kind = Kind {
    put_creates: true,
    check_create: |event| {
        let core = event_as_core(event.value.clone());
        check_new(&event.showing(&core, event.path.clone()));
    },
    check_update: |event, old| {
        let core = event_as_core(event.value.clone());
        check_new_update(
            &event.showing(&core, event.path.clone()),
            &event_as_core(old.clone()),
        );
    },
    selectable: &[
        ("regarding.kind", "regarding.kind", ""),
        ("regarding.namespace", "regarding.namespace", ""),
        ("regarding.name", "regarding.name", ""),
        ("regarding.uid", "regarding.uid", ""),
        ("regarding.apiVersion", "regarding.apiVersion", ""),
        ("regarding.resourceVersion", "regarding.resourceVersion", ""),
        ("regarding.fieldPath", "regarding.fieldPath", ""),
        ("reason", "reason", ""),
        ("reportingController", "reportingController", ""),
        ("type", "type", ""),
    ],
    ..PLAIN
};

pub(crate) fn event_as_core(mut event: Value) -> Value {
    for (core, new) in RENAMED {
        rename(&mut event, new, core);
    }
    for always_written in ["reportingComponent", "reportingInstance"] {
        if !event.has(always_written) {
            event.put(always_written, "");
        }
    }
    event.put("apiVersion", "v1");
    event
}

pub(crate) fn event_as_new(mut event: Value) -> Value {
    for (core, new) in RENAMED {
        rename(&mut event, core, new);
    }
    for omitted_if_empty in ["reportingController", "reportingInstance"] {
        if event[omitted_if_empty] == "" {
            event.unset(omitted_if_empty);
        }
    }
    event.put("apiVersion", "events.k8s.io/v1");
    event
}

fn rename(event: &mut Value, from: &str, to: &str) {
    if let Some(value) = event.unset(from) {
        event.put(to, value);
    }
}

/// An Event with an `eventTime` is of the newer style, and has to say more.
fn check_report(event: &Field, reporter_name: &str) {
    let is_new_style = event.value.has("eventTime");
    let about = event.get("involvedObject.namespace");
    let is_misplaced = match (about.text(), event.value.text("metadata.namespace")) {
        ("", "default") => false,
        ("", own) => !(is_new_style && own == "kube-system"),
        (other, own) => !is_new_style && other != own,
    };
    if is_misplaced {
        about.invalid_as(about.text(), "does not match event.namespace");
    }
    if !is_new_style {
        return;
    }
    let reporter = event.get_as("reportingComponent", reporter_name);
    reporter
        .required()
        .complain(reporter.text(), names::qualified_name);
    for (name, limit) in [
        ("reportingInstance", 128),
        ("action", 128),
        ("reason", 128),
        ("message", 1024),
    ] {
        let field = event.get(name);
        if name != "message" {
            field.required();
        }
        if field.text().len() > limit {
            field.invalid_as("", format!("can have at most {limit} characters"));
        }
    }
}

fn check_series(event: &Field) {
    if let Some(series) = event.find("series") {
        if series.value.int("count") < 2 {
            series.get("count").invalid_as("", "should be at least 2");
        }
        series.get("lastObservedTime").required();
    }
}

fn check_new(event: &Field) {
    check_report(event, "reportingController");
    check_series(event);
    event.get("eventTime").required();
    let severity = event.get("type");
    if !matches!(severity.text(), "Normal" | "Warning") {
        severity.invalid_as("", format!("has invalid value: {}", severity.text()));
    }
    for name in ["firstTimestamp", "lastTimestamp", "count", "source"] {
        let field = event.get(name);
        if field.is_set()
            && field
                .value
                .as_object()
                .is_none_or(|fields| !fields.is_empty())
        {
            field.invalid_as("", "needs to be unset");
        }
    }
}

fn check_new_update(event: &Field, old: &Value) {
    check_report(event, "reportingController");
    if event.value["series"] != old["series"] {
        check_series(event);
    }
    for name in ["involvedObject", "related"] {
        if event.value[name] != old[name] {
            event.get(name).fault_in_struct(
                Fault::Invalid,
                "ObjectReference",
                "field is immutable",
            );
        }
    }
    let fixed = "reason message source firstTimestamp lastTimestamp count type eventTime action reportingInstance";
    for name in fixed.split(' ') {
        event.get(name).immutable(&old[name]);
    }
    event
        .get_as("reportingComponent", "reportingController")
        .immutable(&old["reportingComponent"]);
}
