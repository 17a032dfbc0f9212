//! Evicting a Pod: a DELETE that respects disruption budgets.

use serde_json::{Value, json};

use super::delete::check_preconditions;
use crate::codec::Decoded;
use crate::lifecycle::DeleteOptions;
use crate::meta::{
    ApiError, Cause, Condition, Details, GroupResource, LabelSelector, Lookup, Metadata, Object,
    ObjectKey, Reason, Status, format_time,
};
use crate::registry::admission::Review;
use crate::registry::write::payload::decode_payload;
use crate::registry::{Deleter, Endpoint, Request, Retries};
use crate::store::Stored;

impl Deleter {
    /// Checks an Eviction and shows it to the webhooks. Gives its `deleteOptions`.
    pub(crate) async fn admit_eviction(
        &self,
        pods: &Endpoint,
        key: &ObjectKey,
        body: Decoded,
        request: &Request,
    ) -> Result<Value, ApiError> {
        let mut eviction = decode_payload("policy/v1", "Eviction", body, request)?;
        pods.check_namespace(&mut eviction, &key.namespace)?;
        self.admission
            .admit_wholly(
                &Review::of_payload(pods, key, "eviction", request),
                &mut eviction,
            )
            .await?;
        if eviction.meta_str("name") != &*key.name {
            return Err(ApiError::BadRequest(
                "name in URL does not match name in Eviction object".to_owned(),
            ));
        }
        Ok(eviction
            .unset("deleteOptions")
            .filter(Value::is_object)
            .unwrap_or_else(|| json!({})))
    }

    /// As in Kubernetes, the webhooks that watch for a DELETE are not asked.
    pub(crate) async fn evict(
        &self,
        pods: &Endpoint,
        key: &ObjectKey,
        options: &DeleteOptions,
        request: &Request,
    ) -> Result<(), ApiError> {
        let mut retries = Retries::default();
        loop {
            retries.begin_round()?;
            let stored = self
                .store
                .get(key)
                .await?
                .ok_or_else(|| ApiError::NotFound(key.clone()))?;
            // What would refuse the DELETE must not cost the budget anything.
            let metadata = stored.document.metadata()?;
            check_preconditions(pods, key, &metadata, options)?;
            self.editor
                .decide_deletion(&stored, &metadata, options)
                .await?;
            let budget = self
                .budget_to_charge(key, &metadata, &stored.document.to_value()?)
                .await?;
            let now = self.clock.now();
            let target = Condition::new(
                "DisruptionTarget",
                true,
                "EvictionByEvictionAPI",
                "Eviction API: evicting",
            );
            let mut transaction = self
                .editor
                .revise(&stored, |pod| {
                    target.set_on(pod, now);
                    for condition in pod.list_mut("status.conditions") {
                        // A Pod's conditions always show this field.
                        condition.put("lastProbeTime", condition["lastProbeTime"].clone());
                    }
                })
                .await?;
            if let Some(budget) = budget {
                transaction = transaction.write(self.editor.revision_of(&budget, |budget| {
                    budget.put(
                        "status.disruptionsAllowed",
                        budget.int("status.disruptionsAllowed") - 1,
                    );
                    budget["status"]
                        .child_mut("disruptedPods")
                        .insert(key.name.to_string(), format_time(now).into());
                })?);
            }
            if let Ok(written) = request.commit(&self.store, transaction).await? {
                // The DELETE would build on a version that a dry run has not stored.
                if request.dry_run {
                    return Ok(());
                }
                let marked = written.into_iter().find(|written| written.key == *key);
                return self
                    .editor
                    .delete_each(request.actor(), &[marked.unwrap_or(stored)], options)
                    .await;
            }
        }
    }

    /// The budget that the Pod's eviction takes one disruption from, if any. It fails if that has none left.
    async fn budget_to_charge(
        &self,
        key: &ObjectKey,
        metadata: &Metadata,
        pod: &Value,
    ) -> Result<Option<Stored>, ApiError> {
        if metadata.is_terminating()
            || matches!(pod.text("status.phase"), "Pending" | "Succeeded" | "Failed")
        {
            return Ok(None);
        }
        let mut covering = Vec::new();
        let keep_covering = |stored: &Stored, budget: Value| {
            let selector = budget["spec"]
                .get("selector")
                .and_then(|selector| LabelSelector::from_json(selector).ok());
            if selector.is_some_and(|selector| selector.matches(&metadata.labels)) {
                covering.push((stored.clone(), budget));
            }
        };
        let budgets = GroupResource::new("policy", "poddisruptionbudgets");
        self.store
            .scan(
                &budgets,
                Some(&key.namespace),
                self.store.revision(),
                keep_covering,
            )
            .await?;
        match covering.as_slice() {
            [] => Ok(None),
            [(_, budget)] if is_free_to_go(pod, budget) => Ok(None),
            [(stored, budget)] => check_allowance(budget).map(|()| Some(stored.clone())),
            _ => {
                let message = "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
                Err(Status {
                    message: message.to_owned(),
                    code: 500,
                    ..Status::default()
                }
                .into())
            }
        }
    }
}

/// A Pod that is not ready serves nobody, so its loss is no disruption.
fn is_free_to_go(pod: &Value, budget: &Value) -> bool {
    let mut conditions = pod.list("status.conditions").iter();
    let is_ready =
        conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
    let is_healthy =
        (1..=budget.int("status.currentHealthy")).contains(&budget.int("status.desiredHealthy"));
    !is_ready && (is_healthy || budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow")
}

fn check_allowance(budget: &Value) -> Result<(), ApiError> {
    let count = |field| budget["status"].int(field);
    let (state, retry_after_seconds) =
        if count("observedGeneration") < budget.int("metadata.generation") {
            (
                "is still being processed by the server.".to_owned(),
                Some(10),
            )
        } else if count("disruptionsAllowed") <= 0 {
            (
                format!(
                    "needs {} healthy pods and has {} currently",
                    count("desiredHealthy"),
                    count("currentHealthy")
                ),
                None,
            )
        } else {
            return Ok(());
        };
    let cause = Cause {
        reason: "DisruptionBudget".to_owned(),
        message: format!("The disruption budget {} {state}", budget.meta_str("name")),
        field: String::new(),
    };
    let details = Details {
        causes: vec![cause],
        retry_after_seconds,
        ..Details::default()
    };
    let message = "Cannot evict pod as it would violate the pod's disruption budget.".to_owned();
    Err(Status::failure(Reason::TooManyRequests, message, Some(details)).into())
}
