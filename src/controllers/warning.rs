//! Telling users of a problem that no request can be answered with.
//!
//! The Events go straight to the store. Like the controllers' other writes they skip admission, so no webhook
//! can hold a controller up.

use serde_json::json;

use crate::meta::{ApiError, GroupResource, Object, digest, format_time};
use crate::registry::Registry;
use crate::registry::catalog::resource::builtin_form;
use crate::registry::write::create::stamp_new;
use crate::store::{Actor, Draft, Guard, Stored, Transaction, Write};

const MAX_MESSAGE_CHARS: usize = 1024;

/// Says it in the log and in an Event.
pub(super) async fn warn_about(
    registry: &Registry,
    actor: Actor,
    about: &Stored,
    reason: &str,
    message: &str,
) {
    let record = async {
        let event = warning(registry, about, reason, message).await?;
        Ok::<_, ApiError>(
            registry
                .store
                .commit_each(actor, Vec::from_iter(event))
                .await?,
        )
    };
    if let Err(error) = record.await {
        tracing::debug!(%error, "an Event was not recorded");
    }
}

/// Says it in the log, and gives the transaction that creates the Event. The store refuses a second Event for
/// one object and reason, and any in a terminating namespace.
pub(super) async fn warning(
    registry: &Registry,
    about: &Stored,
    reason: &str,
    message: &str,
) -> Result<Option<Transaction>, ApiError> {
    let message: String = message.chars().take(MAX_MESSAGE_CHARS).collect();
    tracing::warn!(object = ?about.key.to_string(), reason, "{}", message.escape_debug());
    let place = match &*about.key.namespace {
        "" => "default",
        namespace => namespace,
    };
    let namespace_key = GroupResource::namespaces().key("", place);
    let Some(namespace) = registry.store.get(&namespace_key).await? else {
        return Ok(None);
    };
    let object = about.document.to_value()?;
    let uid = object.meta_str("uid");
    let mut involved = json!({
        "apiVersion": object["apiVersion"], "kind": object["kind"], "name": about.key.name, "uid": uid,
    });
    if !about.key.namespace.is_empty() {
        involved["namespace"] = place.into();
    }
    // An imported uid may be any text.
    let name = format!("{}.{:x}", reason.to_lowercase(), digest(uid.as_bytes()));
    let now = registry.clock.now();
    let mut event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": name, "namespace": place},
        "involvedObject": involved, "type": "Warning", "reason": reason, "message": message,
        "source": {"component": "crdlite"}, "reportingComponent": "crdlite", "reportingInstance": "",
        "count": 1, "firstTimestamp": format_time(now), "lastTimestamp": format_time(now), "eventTime": null,
    });
    stamp_new(&mut event, now);
    let key = GroupResource::from("events").key(place, &name);
    let create = Write::Create(key, Draft::new(&event, builtin_form("v1"))?);
    let open = Guard::Open {
        key: namespace_key,
        uid: namespace.document.metadata()?.uid,
    };
    Ok(Some(Transaction::from(create).guard([open])))
}
