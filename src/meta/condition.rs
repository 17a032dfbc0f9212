//! The entries of `status.conditions` that the server writes.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Object, format_time};

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

impl Condition {
    pub(crate) fn new(kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self {
            kind: kind.to_owned(),
            status: if holds { "True" } else { "False" }.to_owned(),
            reason: reason.to_owned(),
            message: message.into(),
        }
    }

    pub(crate) fn holds(&self) -> bool {
        self.status == "True"
    }

    /// Adds the condition, or replaces the one of its type. Its time moves only if its status does.
    pub(crate) fn set_on(&self, object: &mut Value, now: Timestamp) {
        let status = object.child_mut("status");
        let mut conditions = match status.remove("conditions") {
            Some(Value::Array(conditions)) => conditions,
            _ => Vec::new(),
        };
        let mut entry = json!({
            "type": self.kind, "status": self.status, "reason": self.reason, "message": self.message,
            "lastTransitionTime": format_time(now),
        });
        match conditions.iter_mut().find(|old| old["type"] == self.kind) {
            Some(old) => {
                if old["status"] == self.status {
                    entry["lastTransitionTime"] = old["lastTransitionTime"].clone();
                }
                *old = entry;
            }
            None => conditions.push(entry),
        }
        status.insert("conditions".to_owned(), conditions.into());
    }
}
