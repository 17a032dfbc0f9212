//! The garbage collector's part in a rehearsal.
//!
//! As in the real one, dependents are judged a generation at a time, and owners are freed when none is left.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::take;

use super::Rehearsal;
use super::reader::Reader;
use crate::admin::blockers::MOST_OBJECTS;
use crate::admin::preview::Outcome;
use crate::lifecycle::{self, DeleteOptions, OwnerState, Propagation, Verdict, closing_edges};
use crate::meta::{ApiError, Metadata, ObjectKey, OwnerReference};
use crate::store::Links;

impl Rehearsal<'_> {
    /// Finds and copies the dependents of some objects.
    async fn expand(&mut self, keys: &BTreeSet<ObjectKey>) -> Result<(), ApiError> {
        let copies = keys
            .iter()
            .filter_map(|key| Some((key, self.copies.get(key)?)));
        let owners: Vec<_> = copies
            .filter(|(_, copy)| copy.dependents.is_none())
            .map(|(key, copy)| (key, copy.metadata.uid.as_str()))
            .collect();
        let links = self
            .registry
            .store
            .links_to(&owners, Links::All, MOST_OBJECTS)
            .await?;
        self.is_cut |= links.len() == MOST_OBJECTS;
        let mut found: HashMap<String, Vec<ObjectKey>> = HashMap::new();
        let mut new: Vec<_> = links.iter().map(|link| link.dependent.clone()).collect();
        new.retain(|key| !self.copies.contains_key(key));
        let room = MOST_OBJECTS.saturating_sub(self.copies.len());
        self.is_cut |= new.len() > room;
        new.truncate(room);
        let mut objects = Reader::new(self.registry, new);
        while let Some((_, stored)) = objects.next().await? {
            self.copy(&stored).await?;
        }
        for link in links {
            found
                .entry(link.owner_uid)
                .or_default()
                .push(link.dependent);
        }
        for key in keys {
            if let Some(copy) = self.copies.get_mut(key) {
                copy.dependents
                    .get_or_insert_with(|| found.remove(&copy.metadata.uid).unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Those dependents of an expanded object that still have such a reference to it.
    fn dependents(&self, key: &ObjectKey, which: Links) -> Vec<ObjectKey> {
        let Some(owner) = self.copies.get(key) else {
            return Vec::new();
        };
        let names_it = |to: &OwnerReference| {
            to.uid == owner.metadata.uid && (which == Links::All || to.blocks())
        };
        let is_linked = |key: &&ObjectKey| {
            let copy = self.copies.get(*key);
            copy.is_some_and(|copy| {
                !copy.is_gone && copy.metadata.owner_references.iter().any(names_it)
            })
        };
        owner
            .dependents
            .iter()
            .flatten()
            .filter(is_linked)
            .cloned()
            .collect()
    }

    pub(super) async fn wake_owners(&mut self, key: &ObjectKey) -> Result<(), ApiError> {
        let references = self
            .copies
            .get(key)
            .map(|copy| copy.metadata.owner_references.clone());
        for reference in references.unwrap_or_default() {
            if self.owner_state(key, &reference).await? == OwnerState::Waiting
                && let Ok(owner) = self.lookup.locate(key, &reference).await?
                && let Some(stored) = self.registry.store.get(&owner).await?
            {
                self.copy(&stored).await?;
                self.due.insert(owner);
            }
        }
        Ok(())
    }

    async fn owner_state(
        &mut self,
        dependent: &ObjectKey,
        reference: &OwnerReference,
    ) -> Result<OwnerState, ApiError> {
        let place = self.lookup.locate(dependent, reference).await?;
        Ok(match place.ok().and_then(|key| self.copies.get(&key)) {
            Some(copy) => OwnerState::of(reference, Some(&copy.metadata).filter(|_| !copy.is_gone)),
            None => self.lookup.find(dependent, reference).await?.state,
        })
    }

    /// Judges the dependents of the objects that went, or began to wait, in the last generation.
    pub(super) async fn judge_generation(&mut self) -> Result<(), ApiError> {
        let owners = take(&mut self.unjudged);
        self.expand(&owners).await?;
        let generation: BTreeSet<_> = owners
            .iter()
            .flat_map(|owner| self.dependents(owner, Links::All))
            .collect();
        self.expand(&generation).await?;
        let mut verdicts = Vec::with_capacity(generation.len());
        for key in generation {
            let Some(metadata) = self.copies.get(&key).map(|copy| copy.metadata.clone()) else {
                continue;
            };
            let states = self.owner_states(&key, &metadata).await?;
            let has_dependents = states.contains(&OwnerState::Waiting)
                && !self.dependents(&key, Links::All).is_empty();
            verdicts.push((lifecycle::judge(&metadata, &states, has_dependents), key));
        }
        let keys = verdicts.iter().map(|(_, key)| key.clone()).collect();
        let mut objects = Reader::new(self.registry, keys);
        while let Some((position, stored)) = objects.next().await? {
            match &verdicts[position].0 {
                Verdict::Keep => {}
                Verdict::Disown(positions) => self.disown(&stored.key, positions).await?,
                &Verdict::Delete(propagation) => {
                    let options = DeleteOptions {
                        propagation,
                        ..DeleteOptions::default()
                    };
                    match self.delete(&stored, &options).await {
                        Err(ApiError::Forbidden { .. }) => {
                            self.record(&stored.key, Outcome::Protected)
                        }
                        other => other?,
                    }
                }
            }
        }
        Ok(())
    }

    async fn owner_states(
        &mut self,
        key: &ObjectKey,
        metadata: &Metadata,
    ) -> Result<Vec<OwnerState>, ApiError> {
        let mut states = Vec::with_capacity(metadata.owner_references.len());
        for reference in &metadata.owner_references {
            states.push(self.owner_state(key, reference).await?);
        }
        Ok(states)
    }

    async fn disown(&mut self, key: &ObjectKey, positions: &[usize]) -> Result<(), ApiError> {
        self.wake_owners(key).await?;
        let mut outcome = None;
        self.edit(key, |copy| {
            let (references, mut position) = (&mut copy.metadata.owner_references, 0..);
            references.retain(|_| position.next().is_some_and(|at| !positions.contains(&at)));
            let kept = if references.is_empty() {
                Outcome::Orphaned
            } else {
                Outcome::Kept
            };
            outcome = (!copy.metadata.is_terminating()).then_some(kept);
        });
        if let Some(outcome) = outcome {
            self.record(key, outcome);
        }
        Ok(())
    }

    pub(super) async fn free_owners(&mut self) -> Result<(), ApiError> {
        let due = take(&mut self.due);
        self.expand(&due).await?;
        let mut free = Vec::new();
        for key in due {
            let Some((policy, uid)) = self
                .copies
                .get(&key)
                .and_then(|copy| Some((copy.awaits()?, copy.metadata.uid.clone())))
            else {
                continue;
            };
            let which = if policy == Propagation::Orphan {
                Links::All
            } else {
                Links::Blocking
            };
            let awaited = self.dependents(&key, which);
            if awaited.is_empty() {
                free.push((key, policy));
                continue;
            }
            for dependent in awaited {
                let Some(copy) = self.copies.get(&dependent) else {
                    continue;
                };
                if policy == Propagation::Orphan {
                    let references = copy.metadata.owner_references.iter().enumerate();
                    let positions: Vec<_> = references
                        .filter(|(_, to)| to.uid == uid)
                        .map(|(at, _)| at)
                        .collect();
                    self.disown(&dependent, &positions).await?;
                    self.due.insert(key.clone());
                } else if copy.fate.is_none()
                    && self.held.contains(&key)
                    && !self.held.contains(&dependent)
                {
                    self.hold(&dependent);
                }
            }
        }
        for (key, policy) in free {
            self.edit(&key, |copy| {
                copy.metadata
                    .finalizers
                    .retain(|name| Some(name.as_str()) != policy.finalizer())
            });
            self.hold(&key);
            self.remove_if_free(&key).await?;
        }
        Ok(())
    }

    /// Gives whether there was a ring.
    pub(super) async fn break_cycles(&mut self) -> Result<bool, ApiError> {
        let waits = |key: &ObjectKey| {
            self.copies
                .get(key)
                .filter(|copy| copy.awaits() == Some(Propagation::Foreground))
        };
        let mut links = Vec::new();
        for (key, owner) in self.held.iter().filter_map(|key| Some((key, waits(key)?))) {
            for dependent in self.dependents(key, Links::Blocking) {
                if let Some(copy) = waits(&dependent) {
                    links.push((
                        owner.revision,
                        copy.revision,
                        &owner.metadata.uid,
                        &copy.metadata.uid,
                        dependent,
                    ));
                }
            }
        }
        links.sort_unstable();
        let edges: Vec<_> = links
            .iter()
            .map(|link| (link.2.as_str(), link.3.as_str()))
            .collect();
        let closing: HashSet<_> = closing_edges(&edges)
            .into_iter()
            .map(|at| (links[at].4.clone(), links[at].2.clone()))
            .collect();
        for (dependent, owner_uid) in &closing {
            self.wake_owners(dependent).await?;
            self.edit(dependent, |copy| {
                let references = copy.metadata.owner_references.iter_mut();
                references
                    .filter(|to| to.uid == *owner_uid)
                    .for_each(|to| to.block_owner_deletion = None);
            });
        }
        Ok(!closing.is_empty())
    }
}
