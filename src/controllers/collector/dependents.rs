//! Judging dependents by the state of their owners.

use serde_json::{Value, json};

use super::{BATCH, Collector};
use crate::lifecycle::{self, DeleteOptions, OwnerState, Verdict};
use crate::meta::{ApiError, Metadata, Object, OwnerReference, format_time};
use crate::registry::OwnerLookup;
use crate::store::{Dependents, Revision, Stored, Transaction};

impl Collector {
    /// Gives whether there was any to judge.
    pub(super) async fn judge_dependents(&self) -> Result<bool, ApiError> {
        let seen = self.registry.catalog.refresh().await?;
        let keys = self.registry.store.unchecked_dependents(BATCH).await?;
        let mut lookup = OwnerLookup::new(&self.registry);
        let mut transactions = Vec::with_capacity(keys.len());
        for dependent in self.registry.store.get_many(&keys).await? {
            transactions.push(self.judge(&dependent, &mut lookup, seen).await?);
        }
        self.commit(transactions).await?;
        Ok(!keys.is_empty())
    }

    async fn judge(
        &self,
        dependent: &Stored,
        lookup: &mut OwnerLookup<'_>,
        seen: Revision,
    ) -> Result<Transaction, ApiError> {
        let (registry, key, metadata) = (
            &self.registry,
            &dependent.key,
            dependent.document.metadata()?,
        );
        let (mut states, mut guards, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
        for reference in &metadata.owner_references {
            let owner = lookup.find(key, reference).await?;
            match owner.state {
                OwnerState::UnknownKind => unknown.push(reference.uid.clone()),
                OwnerState::OutOfScope if !metadata.is_terminating() => {
                    self.warn_of_scope(dependent, &metadata, reference).await
                }
                _ => {}
            }
            states.push(owner.state);
            guards.extend(owner.guard);
        }
        let has_dependents = states.contains(&OwnerState::Waiting)
            && !registry
                .store
                .dependents(&Dependents::of(key, &metadata.uid), 1)
                .await?
                .is_empty();
        let keep = || Transaction::default().mark_checked(key, seen, &unknown);
        let transaction = match lifecycle::judge(&metadata, &states, has_dependents) {
            Verdict::Keep => return Ok(keep()),
            Verdict::Disown(positions) => {
                let disown = |object: &mut Value| {
                    retain_owners(object, |position, _| !positions.contains(&position))
                };
                registry.revise(dependent, disown).await?
            }
            // Each dependent gets its own grace period, never its owner's.
            Verdict::Delete(propagation) => {
                let options = DeleteOptions {
                    propagation,
                    ..DeleteOptions::default()
                };
                match registry
                    .decide_deletion(dependent, &metadata, &options)
                    .await
                {
                    Err(error @ ApiError::Forbidden { .. }) => {
                        tracing::warn!(%error, "an object without owners is protected, and is not collected");
                        return Ok(keep());
                    }
                    decision => registry.carry_out(dependent, &decision?).await?,
                }
            }
        };
        Ok(transaction.guard(guards))
    }

    /// Says so in the log and, as Kubernetes does, in an Event.
    async fn warn_of_scope(&self, dependent: &Stored, metadata: &Metadata, owner: &OwnerReference) {
        let message = format!(
            "{} {:?} is namespaced and cannot own a cluster-scoped object, which will never be collected",
            owner.kind, owner.name
        );
        tracing::warn!(dependent = ?dependent.key.to_string(), "{}", message.escape_debug());
        let (object, now) = (
            dependent.document.to_value().unwrap_or_default(),
            format_time(self.registry.clock.now()),
        );
        let event = json!({
            "apiVersion": "v1", "kind": "Event",
            "metadata": {"name": format!("owner-scope.{}", metadata.uid), "namespace": "default"},
            "involvedObject": {
                "apiVersion": object["apiVersion"], "kind": object["kind"], "name": metadata.name, "uid": metadata.uid,
            },
            "type": "Warning", "reason": "OwnerRefInvalidNamespace", "message": message,
            "source": {"component": "garbage-collector-controller"},
            "count": 1, "firstTimestamp": now, "lastTimestamp": now,
        });
        if let Err(error) = Box::pin(self.registry.apply_manifest(event, "crdlite")).await {
            tracing::warn!(%error, "an Event was not recorded");
        }
    }
}

/// Keeps the owner references for which `keep`, given each one's position, says so.
pub(super) fn retain_owners(object: &mut Value, keep: impl Fn(usize, &Value) -> bool) {
    let references = object["metadata"]["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate();
    let kept: Vec<_> = references
        .filter(|(position, owner)| keep(*position, owner))
        .map(|(_, owner)| owner.clone())
        .collect();
    object.set_meta("ownerReferences", kept);
}
