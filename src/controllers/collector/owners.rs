//! Freeing owners that wait, with the `foregroundDeletion` or the `orphan` finalizer, for their dependents.

use std::collections::HashSet;

use serde_json::Value;

use super::dependents::retain_owners;
use super::{BATCH, Collector};
use crate::lifecycle::{Propagation, awaited_dependents, closing_edges, remove_finalizer};
use crate::meta::{ApiError, Lookup, Metadata, OwnerReference};
use crate::store::{Dependents, Guard, Links, Stored, Transaction};

impl Collector {
    /// Gives whether any owner was due.
    pub(super) async fn free_owners(&mut self) -> Result<bool, ApiError> {
        let (registry, store) = (&self.registry, &self.registry.store);
        let seen = store.sync().await?;
        let due = store.due_owners(BATCH).await?;
        let mut owners = Vec::with_capacity(due.len());
        for owner in store.get_many(&due).await? {
            let metadata = owner.document.metadata()?;
            owners.extend(awaited_dependents(&metadata).map(|policy| (owner, metadata, policy)));
        }
        owners.sort_unstable_by(|a, b| a.0.key.cmp(&b.0.key));
        let mut unfinished = HashSet::new();
        for (policy, which) in [
            (Propagation::Foreground, Links::Blocking),
            (Propagation::Orphan, Links::All),
        ] {
            let asked = owners.iter().filter(|owner| owner.2 == policy);
            let asked: Vec<_> = asked
                .map(|(owner, metadata, _)| (&owner.key, metadata.uid.as_str()))
                .collect();
            unfinished.extend(store.linked_among(&asked, which).await?);
        }
        let mut transactions = Vec::new();
        for (owner, metadata, policy) in &owners {
            let is_foreground = *policy == Propagation::Foreground;
            if !unfinished.contains(&metadata.uid) {
                let all = Dependents::of(&owner.key, &metadata.uid);
                let none_left =
                    Guard::NoDependents(if is_foreground { all.blocking() } else { all });
                let free = |object: &mut Value| {
                    remove_finalizer(object, policy.finalizer().unwrap_or_default())
                };
                transactions.push(registry.revise(owner, free).await?.guard([none_left]));
            } else if is_foreground {
                self.may_be_deadlocked |=
                    metadata.owner_references.iter().any(OwnerReference::blocks);
                transactions.push(Transaction::default().postpone_owner(&owner.key, seen));
            } else if transactions.len() < BATCH {
                transactions.extend(self.orphan_dependents(owner, metadata).await?);
            }
        }
        self.commit(transactions).await
    }

    async fn orphan_dependents(
        &self,
        owner: &Stored,
        metadata: &Metadata,
    ) -> Result<Vec<Transaction>, ApiError> {
        let (store, mut transactions) = (&self.registry.store, Vec::new());
        let links = store
            .links_to(&[(&owner.key, &metadata.uid)], Links::All, BATCH)
            .await?;
        let keys: Vec<_> = links.into_iter().map(|link| link.dependent).collect();
        for dependent in store.get_many(&keys).await? {
            let orphan =
                |object: &mut Value| retain_owners(object, |_, to| to["uid"] != metadata.uid);
            // A second DELETE may have changed the policy.
            let still_orphaning = Guard::Unchanged(owner.key.clone(), owner.revision);
            transactions.push(
                self.registry
                    .revise(&dependent, orphan)
                    .await?
                    .guard([still_orphaning]),
            );
        }
        Ok(transactions)
    }

    /// Where foreground deletions wait for one another in a ring, the member that began to wait first stops
    /// blocking its owner, and so goes last. Gives whether there was a ring.
    pub(super) async fn break_cycles(&self) -> Result<bool, ApiError> {
        let links = self.registry.store.waiting_links().await?;
        let edges: Vec<_> = links
            .iter()
            .map(|link| (&*link.owner_uid, &*link.dependent_uid))
            .collect();
        let mut closing: Vec<_> = closing_edges(&edges)
            .into_iter()
            .filter_map(|at| links.get(at))
            .collect();
        closing.sort_unstable_by_key(|link| &link.dependent);
        let mut transactions = Vec::new();
        for cuts in closing
            .chunk_by(|a, b| a.dependent == b.dependent)
            .take(BATCH)
        {
            let Some(dependent) = self.registry.store.get(&cuts[0].dependent).await? else {
                continue;
            };
            let unblock = |object: &mut Value| {
                for reference in object.list_mut("metadata.ownerReferences") {
                    if cuts.iter().any(|link| reference["uid"] == link.owner_uid) {
                        reference["blockOwnerDeletion"] = false.into();
                    }
                }
            };
            transactions.push(self.registry.revise(&dependent, unblock).await?);
        }
        self.commit(transactions).await
    }
}
