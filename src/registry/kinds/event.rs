//! Events. The two APIs show the same objects, with other names for some fields.

use serde_json::Value;

use super::kind::{Kind, PLAIN};
use crate::meta::{Lookup, NameRule};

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
    selectable: &[
        "involvedObject.kind",
        "involvedObject.namespace",
        "involvedObject.name",
        "involvedObject.uid",
        "involvedObject.apiVersion",
        "involvedObject.resourceVersion",
        "involvedObject.fieldPath",
        "reason",
        "reportingComponent",
        "source=source.component",
        "source=reportingComponent",
        "type",
    ],
    ..PLAIN
};

pub(super) const NEW_EVENT: Kind = Kind {
    put_creates: true,
    selectable: &[
        "regarding.kind",
        "regarding.namespace",
        "regarding.name",
        "regarding.uid",
        "regarding.apiVersion",
        "regarding.resourceVersion",
        "regarding.fieldPath",
        "reason",
        "reportingController",
        "type",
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
