//! Having dependents judged by the state of their owners.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{BATCH, Collector, NARROW, Work};
use crate::controllers::round::Round;
use crate::controllers::runner::Controller;
use crate::controllers::warning::warning;
use crate::lifecycle::{
    self, Change, Container, Deletion, Graph, Identity, Judgement, Links, Overlay, OwnerState,
    Verdict,
};
use crate::meta::ApiError;
use crate::registry::StoreGraph;
use crate::store::{Revision, Transaction};

impl Collector {
    pub(super) async fn judge_dependents(&mut self) -> Result<Work, ApiError> {
        let store = &self.registry.store;
        let mut round = Round::begin(&self.registry, Self::ACTOR).await?;
        self.judged = round.seen;
        let keys = if self.is_beside_undelete {
            store.unchecked_dependents_beside_undelete(BATCH).await?
        } else {
            store.unchecked_dependents(BATCH).await?
        };
        // What is left in the queue then cannot be forgotten either.
        if self.is_beside_undelete && keys.is_empty() {
            return Ok(Work::NoneLeft);
        }
        let mut generation = round.read(&keys).await?;
        // Each generation is judged as if those before it were gone, or waiting. The commit confirms that they are.
        let mut graph = Overlay::new(StoreGraph::new(&self.registry.editor));
        let mut actions = Vec::new();
        let mut deleted = HashSet::new();
        let mut bookkeeping = Vec::new();
        while !generation.is_empty() {
            let judgements = lifecycle::judge(&mut graph, &generation, round.now).await?;
            let earlier = actions.len();
            if earlier == 0 {
                self.warn_of_invalid_owners(&round, &judgements).await?;
            }
            for judgement in judgements {
                if let Verdict::Act(action) = judgement.verdict {
                    actions.push(action);
                    continue;
                }
                if matches!(judgement.verdict, Verdict::Protected)
                    && Container::of(&judgement.dependent.key.resource).is_some()
                {
                    self.protected.insert(judgement.dependent.key.clone());
                }
                bookkeeping.push(mark_checked(&judgement, round.seen));
            }
            let latest = &actions[earlier..];
            let only_deletes = latest.iter().all(|action| {
                matches!(
                    action.change,
                    Change::Delete(Deletion::Remove(_) | Deletion::Mark(_))
                )
            });
            if !only_deletes || generation.len() > NARROW || actions.len() >= BATCH {
                break;
            }
            let mut lost = Vec::new();
            for action in latest {
                graph.apply(action).await?;
                deleted.insert(action.target.key.clone());
                let left = graph.current(&action.target);
                if left.is_none_or(|node| node.waits_in_foreground()) {
                    lost.push(action.target.identity());
                }
            }
            let share = BATCH.div_ceil(lost.len().max(1));
            let below = lifecycle::dependents(&mut graph, &lost, Links::All, share).await?;
            let below = below
                .into_iter()
                .flat_map(|some| some.found.into_iter().take(share))
                // Its deletion may yet be refused, so it must not be recorded as judged.
                .filter(|node| !deleted.contains(&node.key));
            let by_key: BTreeMap<_, _> = below.map(|node| (node.key.clone(), node)).collect();
            generation = by_key.into_values().collect();
        }
        bookkeeping.extend(store.forget_checked_owners().await?);
        self.commit(round, actions, bookkeeping).await
    }

    /// Judges again what was protected from deletion.
    pub(super) async fn judge_protected(&mut self) -> Result<Work, ApiError> {
        if self.protected.is_empty() {
            return Ok(Work::NoneLeft);
        }
        let mut round = Round::begin(&self.registry, Self::ACTOR).await?;
        let keys = Vec::from_iter(self.protected.iter().cloned());
        let objects = round.graph.objects(&keys).await?;
        let mut protected = BTreeSet::new();
        let mut actions = Vec::new();
        for judgement in lifecycle::judge(&mut round.graph, &objects, round.now).await? {
            match judgement.verdict {
                Verdict::Keep => continue,
                Verdict::Protected => {}
                Verdict::Act(action) => actions.push(action),
            }
            // One that is acted on stays listed, because the commit may be refused.
            protected.insert(judgement.dependent.key.clone());
        }
        self.protected = protected;
        self.commit(round, actions, Vec::new()).await
    }

    /// Records an Event for each reference that reaches out of its object's namespace or scope.
    async fn warn_of_invalid_owners(
        &self,
        round: &Round<'_>,
        judgements: &[Judgement],
    ) -> Result<(), ApiError> {
        let store = &self.registry.store;
        let mut suspects = Vec::new();
        let mut missing = Vec::new();
        let mut asked = HashSet::new();
        for Judgement {
            dependent, owners, ..
        } in judgements
        {
            for (reference, owner) in dependent.metadata.owner_references.iter().zip(owners) {
                match (owner.state, &owner.key) {
                    _ if dependent.metadata.is_terminating() => continue,
                    (OwnerState::OutOfScope, _) => {}
                    (OwnerState::Gone, Some(key)) if !key.namespace.is_empty() => {
                        if asked.insert(&reference.uid) {
                            let uid = reference.uid.clone();
                            missing.push(Identity {
                                key: key.clone(),
                                uid,
                            });
                        }
                    }
                    _ => continue,
                }
                suspects.push((&dependent.key, reference, owner.state));
            }
        }
        let elsewhere = store.owners_elsewhere(&missing).await?;
        let mut events = Vec::new();
        let mut warned = HashSet::new();
        for (key, reference, state) in suspects {
            let fault = if state == OwnerState::OutOfScope {
                "is namespaced and cannot own a cluster-scoped object, which will never be collected"
            } else if elsewhere.contains(reference.uid.as_str()) {
                "is in another namespace, and so counts as gone"
            } else {
                continue;
            };
            if let Some(stored) = round.stored(key).filter(|_| warned.insert(key)) {
                let message = format!("{} {:?} {fault}", reference.kind, reference.name);
                events.extend(
                    warning(&self.registry, stored, "OwnerRefInvalidNamespace", &message).await?,
                );
            }
        }
        store.commit_each(Self::ACTOR, events).await?;
        Ok(())
    }
}

fn mark_checked(judgement: &Judgement, seen: Revision) -> Transaction {
    let dependent = &judgement.dependent;
    let mut transaction = Transaction::default().mark_checked(&dependent.key, seen);
    for (reference, owner) in dependent
        .metadata
        .owner_references
        .iter()
        .zip(&judgement.owners)
    {
        if owner.state == OwnerState::UnknownKind {
            transaction = transaction.mark_unresolved(&dependent.key, reference);
        }
    }
    transaction
}
