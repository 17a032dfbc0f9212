//! Committing the deletion engine's actions.
//!
//! Invariant: an action commits only on the version that was judged, and only if its premises hold in that
//! commit. One that is refused changes nothing, and its object is judged again.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use crate::lifecycle::{Action, Change, Container, Edit, Identity, Node, Premise, is_uncommitted};
use crate::meta::{ApiError, ObjectKey, OwnerReference};
use crate::registry::{Registry, StoreGraph};
use crate::store::{Actor, Cause, Dependents, Guard, Revision, Stored, Transaction, Write};

/// Some reads, and the one commit that follows from them.
pub(super) struct Round<'a> {
    registry: &'a Registry,
    actor: Actor,
    pub graph: StoreGraph<'a>,
    /// Every read of the round shows this revision or a later one.
    pub seen: Revision,
    pub now: Timestamp,
    /// What was read whole, so that the commit need not read it again.
    at_hand: HashMap<ObjectKey, Stored>,
}

/// The targets of the actions that were not carried out.
#[derive(Default)]
pub(super) struct Undone {
    /// They met a concurrent change.
    pub conflicts: Vec<ObjectKey>,
    /// They have gone, or were too large to fit in with the others.
    pub unread: Vec<ObjectKey>,
}

impl<'a> Round<'a> {
    pub(super) async fn begin(registry: &'a Registry, actor: Actor) -> Result<Self, ApiError> {
        Ok(Self {
            registry,
            actor,
            graph: StoreGraph::new(&registry.editor),
            seen: registry.catalog.refresh().await?,
            now: registry.clock.now(),
            at_hand: HashMap::new(),
        })
    }

    /// The objects that exist under some keys, ordered by key. If they are large, only some are read.
    pub(super) async fn read(&mut self, keys: &[ObjectKey]) -> Result<Vec<Arc<Node>>, ApiError> {
        let mut found = self.registry.store.get_many(keys).await?;
        found.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        found.into_iter().map(|stored| self.keep(stored)).collect()
    }

    pub(super) fn keep(&mut self, stored: Stored) -> Result<Arc<Node>, ApiError> {
        let node = self.graph.node(&stored)?;
        self.at_hand.insert(stored.key.clone(), stored);
        Ok(node)
    }

    pub(super) fn stored(&self, key: &ObjectKey) -> Option<&Stored> {
        self.at_hand.get(key)
    }

    /// Commits the actions in their order, and after them some bookkeeping.
    pub(super) async fn commit(
        &mut self,
        actions: Vec<Action>,
        bookkeeping: Vec<Transaction>,
    ) -> Result<Undone, ApiError> {
        let store = &self.registry.store;
        let targets = actions.iter().map(|action| action.target.key.clone());
        let missing: Vec<_> = targets
            .filter(|key| !self.at_hand.contains_key(key))
            .collect();
        for stored in store.get_many(&missing).await? {
            self.at_hand.insert(stored.key.clone(), stored);
        }
        let mut undone = Undone::default();
        let mut tried = Vec::with_capacity(actions.len());
        let mut transactions = Vec::with_capacity(actions.len() + bookkeeping.len());
        for action in actions {
            let key = action.target.key.clone();
            match self.at_hand.get(&key) {
                None => undone.unread.push(key),
                Some(stored) if stored.revision != action.target.revision => {
                    undone.conflicts.push(key);
                }
                Some(stored) => {
                    transactions.push(self.transaction(stored, action).await?);
                    tried.push(key);
                }
            }
        }
        transactions.extend(bookkeeping);
        let outcomes = store.commit_each(self.actor.clone(), transactions).await?;
        let refused = tried
            .into_iter()
            .zip(outcomes)
            .filter(|(_, outcome)| outcome.is_err());
        undone.conflicts.extend(refused.map(|(key, _)| key));
        Ok(undone)
    }

    async fn transaction(&self, stored: &Stored, action: Action) -> Result<Transaction, ApiError> {
        let registry = self.registry;
        tracing::trace!(object = %stored.key, cause = %action.cause.key, change = ?action.change);
        let transaction = match &action.change {
            Change::Delete(deletion) => registry.editor.carry_out(stored, deletion).await?,
            Change::Purge => Write::Remove(stored.clone()).into(),
            Change::Edit(edit) => {
                let now = self.now;
                registry
                    .editor
                    .revise(stored, |object| edit.write_to(object, now))
                    .await?
            }
        };
        let is_kept = registry.editor.is_kept_in_trash(&stored.key.resource);
        let transaction = transaction
            .because(cause_of(&action))
            .kept_in_trash(is_kept);
        let uid = &action.target.metadata.uid;
        let guard = |premise| match premise {
            // No object has such a name, and PostgreSQL cannot be asked for it.
            Premise::Gone(owner) if owner.key.name.contains('\0') => None,
            Premise::Gone(Identity { key, uid }) => Some(Guard::Gone { key, uid }),
            // An earlier action of this commit makes the owner wait.
            Premise::Unchanged(key, revision) if is_uncommitted(revision) => {
                Some(Guard::BeganToWait(key))
            }
            Premise::Unchanged(key, revision) => Some(Guard::Unchanged(key, revision)),
            Premise::NoNewDependents(links) => Some(Guard::NoDependents(
                Dependents::written_after(self.seen, uid, links),
            )),
            Premise::Empty(container) => registry.editor.empty_guard(container, &stored.key),
        };
        Ok(transaction.guard(action.premises.into_iter().filter_map(guard)))
    }
}

/// What the store needs to know to record an action under the right deletion.
fn cause_of(action: &Action) -> Cause {
    let target = &action.target;
    let cause = &action.cause.key;
    // Only the collector has premises about the cause.
    if action.premises.is_empty() && Container::around(&target.key).any(|key| key == *cause) {
        return Cause::Container(cause.clone());
    }
    let kept = match &action.change {
        Change::Delete(_) => &[][..],
        Change::Edit(Edit::SetOwners(kept)) => kept,
        Change::Edit(_) | Change::Purge => return Cause::default(),
    };
    let kept: HashSet<_> = kept.iter().map(OwnerReference::target).collect();
    let owners = target.metadata.owner_references.iter();
    let lost = owners.filter(|owner| !kept.contains(&owner.target()));
    let waiting = action.premises.iter().filter_map(|premise| match premise {
        Premise::Unchanged(key, _) => Some(key.clone()),
        _ => None,
    });
    Cause::Owners {
        lost: lost.map(|owner| owner.uid.clone()).collect(),
        waiting: waiting.collect(),
    }
}
