//! Ages, labels and lists as Kubernetes prints them.

use jiff::Timestamp;
use serde_json::Value;

use crate::meta::Lookup;

type Unit = (i64, char);

const SECOND: Unit = (1, 's');
const MINUTE: Unit = (60, 'm');
const HOUR: Unit = (3600, 'h');
const DAY: Unit = (24 * HOUR.0, 'd');
const YEAR: Unit = (365 * DAY.0, 'y');

/// Below each limit, the unit of an age and the unit of its remainder, if that is shown.
const PRECISIONS: [(i64, Unit, Option<Unit>); 8] = [
    (2 * MINUTE.0, SECOND, None),
    (10 * MINUTE.0, MINUTE, Some(SECOND)),
    (3 * HOUR.0, MINUTE, None),
    (8 * HOUR.0, HOUR, Some(MINUTE)),
    (2 * DAY.0, HOUR, None),
    (8 * DAY.0, DAY, Some(HOUR)),
    (2 * YEAR.0, DAY, None),
    (8 * YEAR.0, YEAR, Some(DAY)),
];

/// The time from `since` to `now`, to two or three digits: `90s`, `5m30s`, `47h`.
pub(super) fn age(since: Timestamp, now: Timestamp) -> String {
    let seconds = match now.as_second() - since.as_second() {
        ..-1 => return "<invalid>".to_owned(),
        seconds => seconds.max(0),
    };
    let precision = PRECISIONS.iter().find(|(limit, ..)| seconds < *limit);
    let (major, minor) = precision.map_or((YEAR, None), |&(_, major, minor)| (major, minor));
    let whole = format!("{}{}", seconds / major.0, major.1);
    match minor.map(|(size, letter)| (seconds % major.0 / size, letter)) {
        Some((count @ 1.., letter)) => format!("{whole}{count}{letter}"),
        _ => whole,
    }
}

/// A string without its quotes, anything else as JSON.
pub(super) fn plain(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

pub(super) fn or(text: impl Into<String>, placeholder: &str) -> String {
    match text.into() {
        text if text.is_empty() => placeholder.to_owned(),
        text => text,
    }
}

pub(super) fn or_none(text: String) -> String {
    or(text, "<none>")
}

pub(super) fn join(items: impl IntoIterator<Item = impl Into<String>>, separator: &str) -> String {
    let items: Vec<String> = items.into_iter().map(Into::into).collect();
    items.join(separator)
}

/// The first three items, and how many were left out.
pub(super) fn abridged(mut items: impl Iterator<Item = String>) -> String {
    let shown = join(items.by_ref().take(3), ",");
    match items.count() {
        0 => shown,
        more => format!("{shown} + {more} more..."),
    }
}

/// A map of labels as `a=1,b=2`.
pub(crate) fn label_text(labels: &Value) -> String {
    let pair = |(key, value): (&String, &Value)| format!("{key}={}", value.text(""));
    join(labels.entries("").map(pair), ",")
}

/// A `LabelSelector` in the syntax of a query.
pub(crate) fn selector_text(selector: &Value) -> String {
    let equalities = selector
        .entries("matchLabels")
        .map(|(key, value)| (key.as_str(), format!("{key}={}", value.text(""))));
    let expressions = selector.list("matchExpressions").iter().map(|expression| {
        let key = expression.text("key");
        let mut values: Vec<_> = expression.texts("values").collect();
        values.sort_unstable();
        let text = match expression.text("operator") {
            "In" => format!("{key} in ({})", values.join(",")),
            "NotIn" => format!("{key} notin ({})", values.join(",")),
            "DoesNotExist" => format!("!{key}"),
            _ => key.to_owned(),
        };
        (key, text)
    });
    let mut terms: Vec<_> = equalities.chain(expressions).collect();
    terms.sort_by_key(|(key, _)| *key);
    join(terms.into_iter().map(|(_, text)| text), ",")
}

/// Whether the status has this condition, and it holds.
pub(super) fn holds(object: &Value, condition: &str) -> bool {
    let mut conditions = object.list("status.conditions").iter();
    conditions.any(|found| found["type"] == condition && found["status"] == "True")
}

/// `name.group`, or the name alone in the core group.
pub(super) fn qualified(name: &str, group: &str) -> String {
    match group {
        "" => name.to_owned(),
        _ => format!("{name}.{group}"),
    }
}
