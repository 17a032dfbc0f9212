//! Plays a deletion through on copies of the objects' metadata.
//!
//! Every decision is made by the function that the server's own work calls, and in that work's order.

mod collector;
mod reader;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::take;

use super::{Fate, Outcome};
use crate::admin::blockers::MOST_OBJECTS;
use crate::lifecycle::{
    CLEANUP_FINALIZER, Container, DeleteOptions, Deletion, NAMESPACE_FINALIZER, Propagation,
    awaited_dependents,
};
use crate::meta::{ApiError, Lookup, Metadata, ObjectKey};
use crate::registry::{OwnerLookup, Registry};
use crate::store::{Cursor, Range, Revision, Stored};

/// Stands in for an object, as the rehearsal has left it.
struct Double {
    metadata: Metadata,
    revision: Revision,
    /// A namespace's, but for cleanup's own.
    spec_finalizers: Vec<String>,
    /// How many objects a CRD or a namespace still holds.
    contents: i64,
    is_gone: bool,
    /// The objects that named it as an owner at the start, once they have been looked for.
    dependents: Option<Vec<ObjectKey>>,
    fate: Option<Fate>,
}

impl Double {
    fn awaits(&self) -> Option<Propagation> {
        awaited_dependents(&self.metadata).filter(|_| !self.is_gone)
    }

    fn is_held(&self) -> bool {
        self.metadata.is_terminating() && !self.is_gone
    }
}

pub(super) struct Rehearsal<'a> {
    registry: &'a Registry,
    lookup: OwnerLookup<'a>,
    copies: HashMap<ObjectKey, Double>,
    revision: Revision,
    unswept: Vec<(Container, ObjectKey)>,
    /// The containers that are, or once were, in `unswept`.
    swept: HashSet<ObjectKey>,
    /// Objects that went or began to wait, and whose dependents have not been judged since.
    unjudged: BTreeSet<ObjectKey>,
    /// Owners that may have nothing more to wait for.
    due: BTreeSet<ObjectKey>,
    /// The objects that were marked, or that something waits for, since holds were last lifted.
    held: BTreeSet<ObjectKey>,
    /// Whether holds have been lifted.
    is_later: bool,
    is_cut: bool,
}

impl<'a> Rehearsal<'a> {
    /// The fate of each affected object, and whether there are more.
    pub(super) async fn run(
        registry: &'a Registry,
        key: &ObjectKey,
        options: &DeleteOptions,
    ) -> Result<(Vec<(ObjectKey, Fate)>, bool), ApiError> {
        let mut play = Self {
            registry,
            lookup: OwnerLookup::new(registry),
            copies: HashMap::new(),
            revision: registry.store.revision(),
            unswept: Vec::new(),
            swept: HashSet::new(),
            unjudged: BTreeSet::new(),
            due: BTreeSet::new(),
            held: BTreeSet::new(),
            is_later: false,
            is_cut: false,
        };
        let stored = registry.store.get(key).await?;
        play.delete(
            &stored.ok_or_else(|| ApiError::NotFound(key.clone()))?,
            options,
        )
        .await?;
        play.settle().await?;
        while !play.held.is_empty() {
            play.lift_holds().await?;
            play.settle().await?;
        }
        let fates = play
            .copies
            .into_iter()
            .filter_map(|(key, copy)| Some((key, copy.fate?)));
        Ok((fates.collect(), play.is_cut))
    }

    async fn settle(&mut self) -> Result<(), ApiError> {
        loop {
            // A large rehearsal may find all it needs in memory.
            tokio::task::yield_now().await;
            if let Some((container, key)) = self.unswept.pop() {
                self.sweep(container, &key).await?;
            } else if !self.registry.garbage_collector {
                return Ok(());
            } else if !self.unjudged.is_empty() {
                self.judge_generation().await?;
            } else if !self.due.is_empty() {
                self.free_owners().await?;
            } else if !self.break_cycles().await? {
                return Ok(());
            }
        }
    }

    async fn copy(&mut self, stored: &Stored) -> Result<(), ApiError> {
        if self.copies.contains_key(&stored.key) {
            return Ok(());
        }
        let mut copy = Double {
            metadata: Metadata {
                labels: Default::default(),
                ..stored.document.metadata()?
            },
            revision: stored.revision,
            spec_finalizers: Vec::new(),
            contents: 0,
            is_gone: false,
            dependents: None,
            fate: None,
        };
        if let Some(container) = Container::of(&stored.key.resource) {
            let counts = self.registry.contents(container, &stored.key).await?;
            copy.contents = counts.iter().map(|(_, count)| count).sum::<i64>();
            let object = stored.document.to_value()?;
            let others = object
                .texts("spec.finalizers")
                .filter(|name| *name != NAMESPACE_FINALIZER);
            copy.spec_finalizers = others.map(str::to_owned).collect();
        }
        self.copies.insert(stored.key.clone(), copy);
        Ok(())
    }

    /// A change that would be a commit.
    fn edit(&mut self, key: &ObjectKey, change: impl FnOnce(&mut Double)) {
        if let Some(copy) = self.copies.get_mut(key) {
            change(copy);
            self.revision += 1;
            copy.revision = self.revision;
        }
    }

    fn record(&mut self, key: &ObjectKey, outcome: Outcome) {
        let (Some(copy), later) = (self.copies.get_mut(key), self.is_later) else {
            return;
        };
        let plain = Fate {
            later,
            outcome,
            finalizers: Vec::new(),
            grace_period_seconds: 0,
        };
        copy.fate = Some(match (copy.fate.take(), outcome) {
            (
                Some(
                    waits @ Fate {
                        outcome: Outcome::Waiting,
                        later: false,
                        ..
                    },
                ),
                _,
            ) if later => waits,
            (
                Some(
                    waited @ Fate {
                        outcome: Outcome::Waiting,
                        ..
                    },
                ),
                Outcome::Removed,
            ) => Fate { outcome, ..waited },
            (
                Some(
                    lost @ Fate {
                        outcome: Outcome::Kept,
                        ..
                    },
                ),
                Outcome::Kept,
            ) => lost,
            (_, Outcome::Waiting) => Fate {
                finalizers: [&copy.metadata.finalizers[..], &copy.spec_finalizers].concat(),
                grace_period_seconds: copy.metadata.deletion_grace_period_seconds.unwrap_or(0),
                ..plain
            },
            _ => plain,
        });
    }

    async fn delete(&mut self, stored: &Stored, options: &DeleteOptions) -> Result<(), ApiError> {
        let key = &stored.key;
        self.copy(stored).await?;
        let Some(copy) = self.copies.get(key).filter(|copy| !copy.is_gone) else {
            return Ok(());
        };
        match self
            .registry
            .decide_deletion(stored, &copy.metadata, options)
            .await?
        {
            Deletion::Remove(_) => return self.remove(key).await,
            Deletion::Mark(marks) => self.edit(key, |copy| {
                copy.metadata.deletion_timestamp = Some(marks.deadline);
                copy.metadata.deletion_grace_period_seconds = marks.grace;
                copy.metadata.finalizers = marks.finalizers;
            }),
            Deletion::Wait => {}
        }
        self.hold(key);
        self.remove_if_free(key).await
    }

    fn hold(&mut self, key: &ObjectKey) {
        let Some(copy) = self.copies.get(key).filter(|copy| copy.is_held()) else {
            return;
        };
        if copy.awaits().is_some() {
            self.due.insert(key.clone());
            self.unjudged.insert(key.clone());
        }
        if let Some(container) = Container::of(&key.resource)
            && self.swept.insert(key.clone())
        {
            self.unswept.push((container, key.clone()));
        }
        self.held.insert(key.clone());
    }

    async fn remove_if_free(&mut self, key: &ObjectKey) -> Result<(), ApiError> {
        let Some(copy) = self
            .copies
            .get_mut(key)
            .filter(|copy| copy.is_held() && copy.contents <= 0)
        else {
            return Ok(());
        };
        if key.resource.is_definitions() {
            copy.metadata
                .finalizers
                .retain(|name| name != CLEANUP_FINALIZER);
        }
        let in_grace = copy.metadata.deletion_grace_period_seconds > Some(0);
        if !in_grace && copy.metadata.finalizers.is_empty() && copy.spec_finalizers.is_empty() {
            Box::pin(self.remove(key)).await?;
        }
        Ok(())
    }

    async fn remove(&mut self, key: &ObjectKey) -> Result<(), ApiError> {
        // Its containers are copied before anything in them goes, so that their counts are right.
        let containers: Vec<_> = Container::around(key).collect();
        for container in &containers {
            if !self.copies.contains_key(container)
                && let Some(stored) = self.registry.store.get(container).await?
            {
                self.copy(&stored).await?;
            }
        }
        self.wake_owners(key).await?;
        self.edit(key, |copy| copy.is_gone = true);
        self.record(key, Outcome::Removed);
        self.held.remove(key);
        self.unjudged.insert(key.clone());
        for container in &containers {
            self.copies
                .entry(container.clone())
                .and_modify(|copy| copy.contents -= 1);
        }
        for container in &containers {
            self.remove_if_free(container).await?;
        }
        Ok(())
    }

    async fn sweep(&mut self, container: Container, key: &ObjectKey) -> Result<(), ApiError> {
        let store = &self.registry.store;
        for (resource, _) in self.registry.contents(container, key).await? {
            let mut cursor = Cursor::new(
                Range::within(&resource, container.namespace(key)),
                store.revision(),
            );
            while let page @ [_, ..] = &store.page(&mut cursor, usize::MAX).await?[..] {
                if self.copies.len() >= MOST_OBJECTS {
                    self.is_cut = true;
                    return Ok(());
                }
                for stored in page {
                    self.delete(stored, &container.sweep_options()).await?;
                }
            }
        }
        Ok(())
    }

    /// Notes what holds each waiting object, and then supposes that it has let go.
    async fn lift_holds(&mut self) -> Result<(), ApiError> {
        let held = take(&mut self.held);
        held.iter()
            .for_each(|key| self.record(key, Outcome::Waiting));
        self.is_later = true;
        let own = [
            Propagation::Foreground.finalizer(),
            Propagation::Orphan.finalizer(),
            Some(CLEANUP_FINALIZER),
        ];
        for key in &held {
            self.edit(key, |copy| {
                copy.metadata
                    .finalizers
                    .retain(|name| own.contains(&Some(name)));
                copy.metadata.deletion_grace_period_seconds = None;
                copy.spec_finalizers.clear();
            });
            self.remove_if_free(key).await?;
        }
        Ok(())
    }
}
