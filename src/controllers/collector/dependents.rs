//! Judging dependents by the state of their owners.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::{BATCH, Collector};
use crate::controllers::warning::warn_about;
use crate::lifecycle::{self, DeleteOptions, Deletion, OwnerState, Verdict};
use crate::meta::{ApiError, GroupResource, Metadata, Object, ObjectKey};
use crate::registry::{OwnerLookup, Registry};
use crate::store::{Guard, Links, Revision, Stored, Transaction};

/// A generation of no more objects than this shares its commit with the next, so a deep chain takes few commits.
const NARROW: usize = 64;

impl Collector {
    /// Gives whether there was any to judge.
    pub(super) async fn judge_dependents(&mut self) -> Result<bool, ApiError> {
        let store = &self.registry.store;
        let mut round = Round::begin(&self.registry).await?;
        let mut keys = store.unchecked_dependents(BATCH).await?;
        let mut gone = HashSet::new();
        while !keys.is_empty() {
            let (is_narrow, edits) = (keys.len() <= NARROW, round.edits);
            let removed = round.judge(&keys).await?;
            // The next generation can be told ahead of the commit only if this one was simply removed.
            if !is_narrow || round.edits > edits || round.changes.len() >= BATCH {
                break;
            }
            let owners: Vec<_> = removed
                .iter()
                .map(|(key, uid)| (key, uid.as_str()))
                .collect();
            let links = store.links_to(&owners, Links::All, BATCH).await?;
            for (key, _) in removed {
                round.lookup.suppose_gone(&key);
                gone.insert(key);
            }
            let next = links
                .into_iter()
                .map(|link| link.dependent)
                .filter(|key| !gone.contains(key));
            keys = next.collect::<BTreeSet<_>>().into_iter().collect();
        }
        let Round {
            mut changes,
            checks,
            spared,
            ..
        } = round;
        changes.extend(checks);
        changes.extend(store.forget_checked_owners().await?);
        if let Some(known) = &mut self.spared {
            known.extend(spared);
        }
        self.commit(changes).await
    }

    /// Judges again what was protected from deletion. Gives whether that changed anything.
    pub(super) async fn judge_spared(&mut self) -> Result<bool, ApiError> {
        let keys = match &self.spared {
            Some(keys) => keys.iter().cloned().collect(),
            None => {
                self.registry
                    .store
                    .owned(&GroupResource::definitions())
                    .await?
            }
        };
        let mut round = Round::begin(&self.registry).await?;
        for key in keys {
            round.judge(&[key]).await?;
        }
        let Round {
            changes, spared, ..
        } = round;
        let has_worked = self.commit(changes).await?;
        // A refused change must be tried again.
        if !has_worked {
            self.spared = Some(spared.into_iter().collect());
        }
        Ok(has_worked)
    }
}

/// The verdicts that go into one commit.
struct Round<'a> {
    registry: &'a Registry,
    lookup: OwnerLookup<'a>,
    seen: Revision,
    changes: Vec<Transaction>,
    /// How many of the changes are no removals.
    edits: usize,
    /// Notes that an object was judged and stays as it is.
    checks: Vec<Transaction>,
    spared: Vec<ObjectKey>,
}

/// A dependent, and what was found of its owners.
struct Case {
    stored: Stored,
    metadata: Metadata,
    states: Vec<OwnerState>,
    guards: Vec<Guard>,
}

impl<'a> Round<'a> {
    async fn begin(registry: &'a Registry) -> Result<Self, ApiError> {
        Ok(Self {
            registry,
            lookup: OwnerLookup::new(registry),
            seen: registry.catalog.refresh().await?,
            changes: Vec::new(),
            edits: 0,
            checks: Vec::new(),
            spared: Vec::new(),
        })
    }

    /// Gives the key and the uid of each object that is to be removed.
    async fn judge(&mut self, keys: &[ObjectKey]) -> Result<Vec<(ObjectKey, String)>, ApiError> {
        let store = &self.registry.store;
        let mut cases = Vec::with_capacity(keys.len());
        for stored in store.get_many(keys).await? {
            cases.push(self.look_into(stored).await?);
        }
        cases.sort_unstable_by(|a, b| a.stored.key.cmp(&b.stored.key));
        let awaited = cases
            .iter()
            .filter(|case| case.states.contains(&OwnerState::Waiting));
        let awaited: Vec<_> = awaited
            .map(|case| (&case.stored.key, case.metadata.uid.as_str()))
            .collect();
        let owners = store.linked_among(&awaited, Links::All).await?;
        let mut removed = Vec::new();
        for case in cases {
            let verdict = lifecycle::judge(
                &case.metadata,
                &case.states,
                owners.contains(&case.metadata.uid),
            );
            removed.extend(self.carry_out(case, verdict).await?);
        }
        Ok(removed)
    }

    async fn look_into(&mut self, stored: Stored) -> Result<Case, ApiError> {
        let (metadata, mut states, mut guards) =
            (stored.document.metadata()?, Vec::new(), Vec::new());
        for reference in &metadata.owner_references {
            let owner = self.lookup.find(&stored.key, reference).await?;
            if owner.state == OwnerState::OutOfScope && !metadata.is_terminating() {
                let message = format!(
                    "{} {:?} is namespaced and cannot own a cluster-scoped object, which will never be collected",
                    reference.kind, reference.name
                );
                warn_about(self.registry, &stored, "OwnerRefInvalidNamespace", &message).await;
            }
            states.push(owner.state);
            guards.extend(owner.guard);
        }
        Ok(Case {
            stored,
            metadata,
            states,
            guards,
        })
    }

    async fn carry_out(
        &mut self,
        case: Case,
        verdict: Verdict,
    ) -> Result<Option<(ObjectKey, String)>, ApiError> {
        let (registry, stored) = (self.registry, &case.stored);
        let (change, is_removal) = match verdict {
            Verdict::Keep => (None, false),
            Verdict::Disown(positions) => {
                let disown = |object: &mut Value| {
                    retain_owners(object, |position, _| !positions.contains(&position))
                };
                (Some(registry.revise(stored, disown).await?), false)
            }
            // Each dependent gets its own grace period, never its owner's.
            Verdict::Delete(propagation) => {
                let options = DeleteOptions {
                    propagation,
                    ..DeleteOptions::default()
                };
                match registry
                    .decide_deletion(stored, &case.metadata, &options)
                    .await
                {
                    Ok(decision) => (
                        Some(registry.carry_out(stored, &decision).await?),
                        matches!(decision, Deletion::Remove(_)),
                    ),
                    Err(ApiError::Forbidden { .. }) => {
                        self.spared.push(stored.key.clone());
                        (None, false)
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        let Some(change) = change else {
            let owners = case.metadata.owner_references.iter().zip(&case.states);
            let unknown = owners.filter(|(_, state)| **state == OwnerState::UnknownKind);
            let unknown: Vec<_> = unknown
                .map(|(reference, _)| reference.uid.clone())
                .collect();
            self.checks
                .push(Transaction::default().mark_checked(&stored.key, self.seen, &unknown));
            return Ok(None);
        };
        self.changes.push(change.guard(case.guards));
        self.edits += usize::from(!is_removal);
        Ok(is_removal.then_some((case.stored.key, case.metadata.uid)))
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
