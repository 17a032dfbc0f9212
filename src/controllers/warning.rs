//! Telling users of a problem that no request can be answered with.

use serde_json::json;

use crate::meta::{Object, format_time};
use crate::registry::Registry;
use crate::store::Stored;

/// Says it in the log and in an Event, of which an object has one for each reason.
pub(super) async fn warn_about(registry: &Registry, about: &Stored, reason: &str, message: &str) {
    tracing::warn!(object = ?about.key.to_string(), reason, "{}", message.escape_debug());
    let (object, now) = (
        about.document.to_value().unwrap_or_default(),
        format_time(registry.clock.now()),
    );
    let (uid, namespace) = (object.meta_str("uid"), &*about.key.namespace);
    let event = json!({
        "apiVersion": "v1", "kind": "Event",
        "metadata": {"name": format!("{}.{uid}", reason.to_lowercase()), "namespace": namespace},
        "involvedObject": {
            "apiVersion": object["apiVersion"], "kind": object["kind"],
            "namespace": namespace, "name": about.key.name, "uid": uid,
        },
        "type": "Warning", "reason": reason, "message": message,
        "source": {"component": "crdlite"},
        "count": 1, "firstTimestamp": now, "lastTimestamp": now,
    });
    // A terminating namespace takes none.
    if let Err(error) = Box::pin(registry.apply_manifest(event, "crdlite")).await {
        tracing::debug!(%error, "an Event was not recorded");
    }
}
