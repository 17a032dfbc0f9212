//! What a test server offers the author of an operator: controls, stand-ins for workloads, and exploration.

mod controls;
mod explore;
#[path = "../../../examples/explore/queues.rs"]
mod queues;
mod workloads;

use std::time::Duration;

const LONG: Duration = Duration::from_secs(60);

#[track_caller]
fn assert_has(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
