//! Freeing owners that wait, with the `foregroundDeletion` or the `orphan` finalizer, for their dependents.

use serde_json::Value;

use super::dependents::retain_owners;
use super::{BATCH, Collector};
use crate::lifecycle::{Propagation, awaited_dependents, closing_edges, remove_finalizer};
use crate::meta::ApiError;
use crate::store::{Dependents, Guard, Transaction};

impl Collector {
    /// Gives whether any owner was due.
    pub(super) async fn free_owners(&mut self) -> Result<bool, ApiError> {
        let (registry, store) = (&self.registry, &self.registry.store);
        let seen = store.sync().await?;
        let due = store.due_owners(BATCH).await?;
        let mut transactions = Vec::new();
        for key in &due {
            let Some(owner) = store.get(key).await? else {
                continue;
            };
            let metadata = owner.document.metadata()?;
            let all = Dependents::of(key, &metadata.uid);
            let (policy, awaited, wanted) = match awaited_dependents(&metadata) {
                Some(policy @ Propagation::Foreground) => (policy, all.blocking(), 1),
                Some(policy) => (policy, all, BATCH),
                None => continue,
            };
            let found = store.dependents(&awaited, wanted).await?;
            if found.is_empty() {
                let free = registry.revise(&owner, |object| {
                    remove_finalizer(object, policy.finalizer().unwrap_or_default())
                });
                transactions.push(free.await?.guard([Guard::NoDependents(awaited)]));
            } else if policy == Propagation::Foreground {
                self.may_be_deadlocked = true;
                transactions.push(Transaction::default().postpone_owner(key, seen));
            } else {
                for dependent in store.get_many(&found).await? {
                    let orphan = |object: &mut Value| {
                        retain_owners(object, |_, owner| owner["uid"] != metadata.uid)
                    };
                    // A second DELETE may have changed the policy.
                    let still_orphaning = Guard::Unchanged(key.clone(), owner.revision);
                    transactions.push(
                        registry
                            .revise(&dependent, orphan)
                            .await?
                            .guard([still_orphaning]),
                    );
                }
            }
            if transactions.len() >= BATCH {
                break;
            }
        }
        self.commit(transactions).await?;
        Ok(!due.is_empty())
    }

    /// Where foreground deletions wait for one another in a ring, one link stops blocking.
    /// Gives whether there was a ring.
    pub(super) async fn break_cycles(&self) -> Result<bool, ApiError> {
        let links = self.registry.store.waiting_links().await?;
        let edges: Vec<_> = links
            .iter()
            .map(|link| (&*link.dependent_uid, &*link.owner_uid))
            .collect();
        let closing = closing_edges(&edges);
        let mut transactions = Vec::new();
        for link in closing
            .iter()
            .take(BATCH)
            .filter_map(|position| links.get(*position))
        {
            let Some(dependent) = self.registry.store.get(&link.dependent).await? else {
                continue;
            };
            let unblock = |object: &mut Value| {
                let references = object
                    .pointer_mut("/metadata/ownerReferences")
                    .and_then(Value::as_array_mut);
                for reference in references
                    .into_iter()
                    .flatten()
                    .filter(|owner| owner["uid"] == link.owner_uid)
                {
                    reference["blockOwnerDeletion"] = false.into();
                }
            };
            transactions.push(self.registry.revise(&dependent, unblock).await?);
        }
        self.commit(transactions).await?;
        Ok(!closing.is_empty())
    }
}
