//! Giving the objects that survived a deletion the owner references that the collector took from them.
//!
//! It goes from the last change to the first, so that each reference returns to the position that it had.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::restoration::Step;
use super::walk::BATCH;
use crate::lifecycle::find_owners;
use crate::meta::{ApiError, Object, OwnerReference, same_except};
use crate::registry::{Registry, StoreGraph};
use crate::store::{
    Actor, DeletionId, Draft, Guard, Revision, Stage, Stored, Transaction, Trashed, Write,
};

/// The deletions that are left, the newest last, each with the change that the next batch comes before.
pub(super) struct Survivors(Vec<(DeletionId, Revision)>);

impl Survivors {
    pub(super) fn new(ids: &[DeletionId]) -> Self {
        Self(ids.iter().map(|id| (*id, Revision::MAX)).collect())
    }

    pub(super) async fn step(
        &mut self,
        registry: &Registry,
        actor: Actor,
    ) -> Result<Step, ApiError> {
        let store = &registry.store;
        let Some((id, before)) = self.0.last_mut() else {
            return Ok(Step::NoneLeft);
        };
        let mut batch = store
            .trashed_before(*id, Stage::LostOwner, *before, BATCH)
            .await?;
        // An earlier change to the same object is undone on the result of the later one.
        let mut seen = HashSet::new();
        let distinct = batch
            .iter()
            .take_while(|one| seen.insert(one.item.key.clone()));
        batch.truncate(distinct.count());
        let Some(last) = batch.last() else {
            self.0.pop();
            return Ok(Step::Taken);
        };
        let keys: Vec<_> = batch.iter().map(|one| one.item.key.clone()).collect();
        let read = store.get_many(&keys).await?.into_iter();
        let mut current: HashMap<_, _> = read.map(|stored| (stored.key.clone(), stored)).collect();
        let mut graph = StoreGraph::new(&registry.editor);
        let mut transactions = Vec::new();
        for trashed in &batch {
            let survivor = match current.remove(&trashed.item.key) {
                None => store.get(&trashed.item.key).await?,
                found => found,
            };
            transactions.push(relink(registry, &mut graph, trashed, survivor).await?);
        }
        let outcomes = store.commit_each(actor, transactions).await?;
        // Those that were refused are still in the trash, and come again.
        if outcomes.iter().all(Result::is_ok) {
            *before = last.item.replaced_at;
        }
        Ok(Step::Taken)
    }
}

/// The item stays in the trash while one of its owners is not back.
async fn relink(
    registry: &Registry,
    graph: &mut StoreGraph<'_>,
    trashed: &Trashed,
    survivor: Option<Stored>,
) -> Result<Transaction, ApiError> {
    let item = &trashed.item;
    let done = Transaction::default().take_from_trash(item);
    let Some(survivor) = survivor else {
        return Ok(done);
    };
    let metadata = survivor.document.metadata()?;
    if metadata.uid != item.uid {
        return Ok(done);
    }
    let mut references = metadata.owner_references;
    let earlier = trashed.stored.document.metadata()?.owner_references;
    let is_missing = |(_, reference): &(usize, &OwnerReference)| {
        item.lost_owners.contains(&reference.uid)
            && !references
                .iter()
                .any(|own| own.target() == reference.target())
    };
    let missing: Vec<_> = earlier.iter().enumerate().filter(is_missing).collect();
    let asked: Vec<_> = missing
        .iter()
        .map(|(_, reference)| (&item.key, *reference))
        .collect();
    let owners = find_owners(graph, &asked).await?.into_iter();
    let mut back: Vec<_> = owners.filter_map(|owner| owner.node).collect();
    back.retain(|owner| !owner.metadata.is_terminating());
    let uids: HashSet<_> = back.iter().map(|owner| &owner.metadata.uid).collect();
    let is_back = |reference: &OwnerReference| uids.contains(&reference.uid);
    for (position, reference) in missing.iter().filter(|(_, reference)| is_back(reference)) {
        let mut reference = (*reference).clone();
        // Another controller has adopted it, and an object has only one.
        let is_controller = |reference: &OwnerReference| reference.controller == Some(true);
        if is_controller(&reference) && references.iter().any(is_controller) {
            reference.controller = Some(false);
        }
        references.insert(references.len().min(*position), reference);
    }
    let mut transaction = if missing.iter().all(|(_, reference)| is_back(reference)) {
        done
    } else {
        Transaction::default()
    };
    if !back.is_empty() {
        let guards = back.iter().map(|owner| Guard::Open {
            key: owner.key.clone(),
            uid: owner.metadata.uid.clone(),
        });
        let write = with_owners(registry, survivor, &references, &trashed.stored)?;
        transaction = transaction.write(write).guard(guards);
    }
    Ok(transaction)
}

/// If nothing else has changed since the earlier version, its fields also get their managers back.
fn with_owners(
    registry: &Registry,
    survivor: Stored,
    references: &[OwnerReference],
    earlier: &Stored,
) -> Result<Write, ApiError> {
    let set_owners = |object: &mut Value| object.set_meta("ownerReferences", json!(references));
    let mut object = survivor.document.to_value()?;
    set_owners(&mut object);
    let old = earlier.document.to_value()?;
    let bookkeeping = ["resourceVersion", "managedFields"];
    if same_except(&object, &old, &["metadata"])
        && same_except(&object["metadata"], &old["metadata"], &bookkeeping)
    {
        let draft = Draft::new(&old, survivor.form)?;
        return Ok(Write::Replace(survivor, draft));
    }
    registry.editor.revision_of(&survivor, set_owners)
}
