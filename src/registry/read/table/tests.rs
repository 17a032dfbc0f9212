//! Rows as `kubectl get` shows them.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::format::age;
use super::{Printer, selector_text};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

#[test]
fn an_age_keeps_two_or_three_digits() {
    let (hour, day) = (3600, 86400);
    let cases = [
        (-2, "<invalid>"),
        (-1, "0s"),
        (119, "119s"),
        (120, "2m"),
        (599, "9m59s"),
        (3 * hour - 1, "179m"),
        (3 * hour + 60, "3h1m"),
        (47 * hour, "47h"),
        (2 * day + hour, "2d1h"),
        (729 * day, "729d"),
        (731 * day, "2y1d"),
        (9 * 365 * day + day, "9y"),
    ];
    for (seconds, want) in cases {
        assert_eq!(age(at(0), at(seconds)), want);
    }
}

#[test]
fn a_declared_column_shows_only_values_of_its_type() {
    let cases = [
        ("integer", json!(3), json!(3)),
        ("integer", json!(3.7), json!(3)),
        ("integer", json!("3"), Value::Null),
        ("number", json!(0.5), json!(0.5)),
        ("boolean", json!("yes"), Value::Null),
        ("string", json!(7), json!("7")),
        ("string", json!(["a"]), json!("[\"a\"]")),
        ("date", json!("1970-01-01T00:00:00Z"), json!("60s")),
        ("date", json!("soon"), json!("<invalid>")),
    ];
    for (value_type, value, want) in cases {
        let printer =
            Printer::for_custom(&json!([{"name": "X", "type": value_type, "jsonPath": ".x"}]));
        let object = json!({"metadata": {"name": "a"}, "x": value});
        assert_eq!(
            printer.cells(&object, at(60)),
            [json!("a"), want],
            "{value_type} {value}"
        );
    }
}

#[test]
fn a_pod_shows_what_holds_it_up() {
    let running = json!({"ready": true, "state": {"running": {}}});
    let crashing = json!({"restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"finishedAt": "1970-01-01T00:00:50Z"}}});
    let cases = [
        (json!({"phase": "Pending"}), ["0/1", "Pending", "0"]),
        (
            json!({"phase": "Running", "containerStatuses": [running]}),
            ["1/1", "Running", "0"],
        ),
        (
            json!({"containerStatuses": [crashing]}),
            ["0/1", "CrashLoopBackOff", "3 (10s ago)"],
        ),
        (
            json!({"initContainerStatuses": [running]}),
            ["0/1", "Init:0/1", "0"],
        ),
        (
            json!({"initContainerStatuses": [crashing]}),
            ["0/1", "Init:CrashLoopBackOff", "3 (10s ago)"],
        ),
    ];
    for (status, want) in cases {
        let pod = json!({"spec": {"initContainers": [{}], "containers": [{}]}, "status": status});
        let cells = Printer::for_builtin("", "Pod", Default::default()).cells(&pod, at(60));
        assert_eq!(cells[1..4], want, "{status}");
    }
}

#[test]
fn a_selector_is_printed_in_the_order_of_its_keys() {
    let selector = json!({"matchLabels": {"b": "1"}, "matchExpressions": [
        {"key": "c", "operator": "DoesNotExist"},
        {"key": "a", "operator": "In", "values": ["y", "x"]},
    ]});
    assert_eq!(selector_text(&selector), "a in (x,y),b=1,!c");
}
