//! Binding a Pod to a node, as a scheduler does.

use serde_json::{Value, json};

use super::check_size;
use super::payload::decode_payload;
use crate::codec::Decoded;
use crate::meta::{ApiError, Gate, GroupResource, Lookup, Object, ObjectKey, format_time};
use crate::registry::admission::Review;
use crate::registry::{Endpoint, Request, Retries, Writer};
use crate::schema::builtin::{Record, constraints};

impl Writer {
    pub(crate) async fn bind(
        &self,
        pods: &Endpoint,
        key: &ObjectKey,
        body: Decoded,
        request: &Request,
    ) -> Result<(), ApiError> {
        let mut binding = decode_payload("v1", "Binding", body, request)?;
        pods.check_namespace(&mut binding, &key.namespace)?;
        let review = Review::of_payload(pods, key, "binding", request);
        self.admission.admit_wholly(&review, &mut binding).await?;
        if binding.meta_str("name") != &*key.name {
            let why = "name in URL does not match name in Binding object";
            return Err(ApiError::BadRequest(why.to_owned()));
        }
        let features = self.catalog.features();
        let record = Record::known("core.v1.Binding");
        let causes = constraints::validate(record, "", &binding, None, features);
        if !causes.is_empty() {
            return Err(ApiError::invalid("", "Binding", &key.name, causes));
        }
        let mut retries = Retries::default();
        loop {
            retries.begin_round()?;
            let stored = self.store.get(key).await?;
            let stored = stored.ok_or_else(|| ApiError::NotFound(key.clone()))?;
            if let Some(why) = obstacle(&stored.document.to_value()?, &binding) {
                let key = GroupResource::new("", "pods/binding").key(&key.namespace, &key.name);
                return Err(ApiError::Conflict { key, why });
            }
            let now = format_time(self.clock.now());
            let write = self.editor.revision_of(&stored, |pod| {
                assign(pod, &binding, &now);
                if features.has(Gate::known("ClearingNominatedNodeNameAfterBinding")) {
                    pod.unset("status.nominatedNodeName");
                }
            })?;
            write.draft().map_or(Ok(()), check_size)?;
            if request.commit(&self.store, write.into()).await?.is_ok() {
                return Ok(());
            }
        }
    }
}

fn obstacle(pod: &Value, binding: &Value) -> Option<String> {
    for (field, label) in [("uid", "UID"), ("resourceVersion", "ResourceVersion")] {
        let (wanted, found) = (binding.meta_str(field), pod.meta_str(field));
        if !wanted.is_empty() && wanted != found {
            return Some(format!(
                "Precondition failed: {label} in precondition: {wanted}, {label} in object meta: {found}"
            ));
        }
    }
    let state = if pod.has("metadata.deletionTimestamp") {
        "is being deleted, cannot be assigned to a host".to_owned()
    } else if pod.has("spec.nodeName") {
        format!("is already assigned to node {}", pod.at("spec.nodeName"))
    } else if pod.has("spec.schedulingGates") {
        "has non-empty .spec.schedulingGates".to_owned()
    } else {
        return None;
    };
    Some(format!("pod {} {state}", pod.meta_str("name")))
}

fn assign(pod: &mut Value, binding: &Value, now: &str) {
    pod.put("spec.nodeName", binding.text("target.name"));
    for (name, text) in binding.entries("metadata.annotations") {
        let annotations = pod["metadata"].child_mut("annotations");
        annotations.insert(name.clone(), text.clone());
    }
    let scheduled = json!({"type": "PodScheduled", "status": "True", "lastProbeTime": null, "lastTransitionTime": now});
    let mut conditions = pod.list("status.conditions").to_vec();
    match conditions
        .iter_mut()
        .find(|old| old["type"] == "PodScheduled")
    {
        Some(old) => *old = scheduled,
        None => conditions.push(scheduled),
    }
    pod.put("status.conditions", conditions);
}
