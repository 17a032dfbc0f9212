//! The garbage collector's rules: what becomes of a dependent, and when an owner stops waiting.

use std::sync::Arc;

use jiff::Timestamp;

use super::ownership::Owner;
use super::{
    Action, Change, Decision, DeleteOptions, Edit, Graph, Identity, Links, MOST_OBJECTS, Node,
    OwnerState, Premise, Propagation, Rules, awaited_dependents, delete, dependents, find_owners,
};
use crate::meta::ApiError;

pub(crate) struct Judgement {
    pub dependent: Arc<Node>,
    /// One for each of its references.
    pub owners: Vec<Owner>,
    pub verdict: Verdict,
}

pub(crate) enum Verdict {
    Keep,
    /// It has no owner left, but may not be deleted. That can end without any change to it or to an owner.
    Protected,
    Act(Action),
}

/// Judges each object by the state of its owners. No judgement sees the outcome of another.
pub(crate) async fn judge(
    graph: &mut impl Graph,
    objects: &[Arc<Node>],
    now: Timestamp,
) -> Result<Vec<Judgement>, ApiError> {
    let references: Vec<_> = objects.iter().flat_map(|node| node.references()).collect();
    let mut found = find_owners(graph, &references).await?.into_iter();
    let mut judgements = Vec::with_capacity(objects.len());
    let mut awaited = Vec::new();
    for dependent in objects {
        let count = dependent.metadata.owner_references.len();
        let owners: Vec<_> = found.by_ref().take(count).collect();
        if is_awaited(&owners) {
            awaited.push(dependent.identity());
        }
        judgements.push(Judgement {
            dependent: dependent.clone(),
            owners,
            verdict: Verdict::Keep,
        });
    }
    let mut below = dependents(graph, &awaited, Links::All, 1)
        .await?
        .into_iter();
    for judgement in &mut judgements {
        // A foreground deletion goes on in the foreground for as long as there is more below.
        let goes_on =
            is_awaited(&judgement.owners) && below.next().is_some_and(|some| some.may_exist());
        let propagation = goes_on.then_some(Propagation::Foreground);
        judgement.verdict = verdict(graph, judgement, propagation, now).await?;
    }
    Ok(judgements)
}

fn is_awaited(owners: &[Owner]) -> bool {
    owners
        .iter()
        .any(|owner| owner.state == OwnerState::Waiting)
}

/// The states of the owners that an object with these owners loses. If that is all of them, it is deleted.
fn lost_among(states: &[OwnerState]) -> &'static [OwnerState] {
    use OwnerState::*;
    let cannot_be_shown_gone = states.contains(&UnknownKind) || states.contains(&OutOfScope);
    if cannot_be_shown_gone && !states.contains(&Alive) {
        // It may never be collected, so an owner must not wait for it.
        &[Waiting]
    } else {
        &[Gone, Waiting]
    }
}

async fn verdict(
    graph: &mut impl Graph,
    judgement: &Judgement,
    propagation: Option<Propagation>,
    now: Timestamp,
) -> Result<Verdict, ApiError> {
    let target = &judgement.dependent;
    let states: Vec<_> = judgement.owners.iter().map(|owner| owner.state).collect();
    let is_kubernetes = graph.rules() == Rules::Kubernetes;
    let is_unknown =
        |state: &OwnerState| matches!(state, OwnerState::UnknownKind | OwnerState::OutOfScope);
    // Kubernetes gives up on an object at the first owner that it cannot look up.
    if is_kubernetes && states.iter().any(is_unknown) {
        return Ok(Verdict::Keep);
    }
    let lost = lost_among(&states);
    let mut kept = Vec::new();
    let mut premises = Vec::new();
    let mut cause = None;
    for (reference, owner) in target
        .metadata
        .owner_references
        .iter()
        .zip(&judgement.owners)
    {
        let Some(key) = owner.key.clone().filter(|_| lost.contains(&owner.state)) else {
            kept.push(reference.clone());
            continue;
        };
        let uid = reference.uid.clone();
        let identity = Identity { key, uid };
        premises.push(match &owner.node {
            Some(waiting) => Premise::Unchanged(waiting.key.clone(), waiting.revision),
            None => Premise::Gone(identity.clone()),
        });
        cause = Some(identity);
    }
    let Some(cause) = cause.filter(|_| !target.metadata.is_terminating()) else {
        return Ok(Verdict::Keep);
    };
    let change = if is_kubernetes
        && kept.is_empty()
        && propagation.is_some()
        && let Some(edit) = unblock_as_kubernetes(graph, target).await?
    {
        Change::Edit(edit)
    } else if kept.is_empty() {
        // No grace period is asked for: each dependent gets its own, never its owner's.
        let options = DeleteOptions {
            propagation,
            ..DeleteOptions::default()
        };
        match delete(graph, target, &options, now).await? {
            Decision::Allowed(deletion) => Change::Delete(deletion),
            Decision::Protected(_) => return Ok(Verdict::Protected),
        }
    } else {
        Change::Edit(Edit::SetOwners(kept))
    };
    Ok(Verdict::Act(Action {
        target: target.clone(),
        change,
        premises,
        cause,
    }))
}

/// Kubernetes' way round rings: before it deletes an object in the foreground, that object stops blocking all its
/// owners if any of its dependents waits already. None if there is nothing to change.
async fn unblock_as_kubernetes(
    graph: &mut impl Graph,
    target: &Node,
) -> Result<Option<Edit>, ApiError> {
    let mut references = target.metadata.owner_references.clone();
    let below = dependents(graph, &[target.identity()], Links::All, MOST_OBJECTS).await?;
    let mut below = below.iter().flat_map(|some| &some.found);
    let blocks = references.iter().any(|reference| reference.blocks());
    if !blocks || !below.any(|dependent| dependent.waits_in_foreground()) {
        return Ok(None);
    }
    for reference in &mut references {
        reference.block_owner_deletion = Some(false);
    }
    Ok(Some(Edit::SetOwners(references)))
}

#[derive(Default)]
pub(crate) struct Freeing {
    pub actions: Vec<Action>,
    /// The owners for which nothing can be done until a dependent lets go.
    pub blocked: Vec<Arc<Node>>,
}

/// Takes the next step for each owner that waits for its dependents: removes the policy's finalizer if none is
/// left, or else orphans some. It orphans about `batch` in all. Objects that do not wait are passed over.
pub(crate) async fn free_owners(
    graph: &mut impl Graph,
    objects: &[Arc<Node>],
    batch: usize,
) -> Result<Freeing, ApiError> {
    let mut freeing = Freeing::default();
    for policy in [Propagation::Foreground, Propagation::Orphan] {
        let mut owners = objects.to_vec();
        owners.retain(|owner| awaited_dependents(&owner.metadata) == Some(policy));
        let identities: Vec<_> = owners.iter().map(|owner| owner.identity()).collect();
        let orphans = policy == Propagation::Orphan;
        let share = batch.div_ceil(owners.len().max(1));
        let enough = if orphans { share } else { 1 };
        let awaited = dependents(graph, &identities, policy.waits_for(), enough).await?;
        for (owner, awaited) in owners.into_iter().zip(awaited) {
            if !awaited.may_exist() {
                freeing.actions.extend(free(owner, policy));
            } else if orphans && !awaited.found.is_empty() {
                let some = awaited.found.into_iter().take(enough);
                freeing
                    .actions
                    .extend(some.map(|dependent| orphan(dependent, &owner)));
            } else {
                freeing.blocked.push(owner);
            }
        }
    }
    Ok(freeing)
}

fn free(owner: Arc<Node>, policy: Propagation) -> Option<Action> {
    Some(Action {
        change: Change::Edit(Edit::RemoveFinalizer(policy.finalizer()?)),
        premises: vec![Premise::NoNewDependents(policy.waits_for())],
        cause: owner.identity(),
        target: owner,
    })
}

fn orphan(dependent: Arc<Node>, owner: &Node) -> Action {
    let mut kept = dependent.metadata.owner_references.clone();
    kept.retain(|reference| reference.uid != owner.metadata.uid);
    Action {
        target: dependent,
        change: Change::Edit(Edit::SetOwners(kept)),
        // A second DELETE may have changed the policy.
        premises: vec![Premise::Unchanged(owner.key.clone(), owner.revision)],
        cause: owner.identity(),
    }
}

#[cfg(test)]
mod tests {
    use super::OwnerState::*;
    use super::*;

    #[test]
    fn one_owner_that_is_not_gone_keeps_a_dependent() {
        let cases: [(&[OwnerState], &[OwnerState]); 7] = [
            (&[Alive], &[Alive]),
            (&[Gone, Waiting], &[]),
            (&[Gone, Alive, Waiting], &[Alive]),
            (&[Gone, UnknownKind], &[Gone, UnknownKind]),
            (&[Gone, UnknownKind, Alive], &[UnknownKind, Alive]),
            (&[OutOfScope], &[OutOfScope]),
            (&[UnknownKind, Waiting], &[UnknownKind]),
        ];
        for (owners, want) in cases {
            let mut kept = owners.to_vec();
            kept.retain(|state| !lost_among(owners).contains(state));
            assert_eq!(kept, want, "{owners:?}");
        }
    }
}
