//! Which objects come next in a migration, and which of them still need the patch.
//!
//! A walk goes by namespace and name, so an object can be created behind it, during a run or between two.
//! The log names those objects, and they are queued like the failures of an earlier run. If history has
//! been compacted since, the walk begins again and tells them by their `creationTimestamp`. That has whole
//! seconds only, and in doubt an object is left alone, because no object may get the patch twice.

use std::collections::HashSet;
use std::sync::Arc;

use super::Migrator;
use super::reversal::Reversal;
use super::{BATCH_OBJECTS, EarlierWalk, Failure, Progress};
use crate::meta::{ApiError, ObjectKey};
use crate::store::{Cursor, Range, Revision, Stored};

/// The most bytes of queued objects that one batch takes.
const MAX_RETRIED_BYTES: usize = 2 << 20;

#[derive(Clone)]
pub(super) struct Selected {
    pub stored: Stored,
    pub needs_patch: bool,
    /// In an undo, it takes the place of the patch.
    pub reversal: Option<Arc<Reversal>>,
}

impl Selected {
    pub(super) fn new(stored: Stored, needs_patch: bool) -> Self {
        Self {
            stored,
            needs_patch,
            reversal: None,
        }
    }
}

impl Migrator<'_> {
    /// Up to `limit` objects, and the progress is moved past them. There may be none although more follow.
    pub(super) async fn select_batch(
        &self,
        range: &Range,
        progress: &mut Progress,
        has_patch: bool,
        limit: usize,
    ) -> Result<Vec<Selected>, ApiError> {
        let mut batch = if progress.retries.is_empty() {
            self.select_by_walking(range, progress, has_patch, limit)
                .await?
        } else {
            self.select_retries(range, progress, limit).await?
        };
        for selected in &mut batch {
            selected.needs_patch &= has_patch;
            if selected.needs_patch {
                // The replica that created it may have a clock that is ahead of this one.
                progress.checked_at = progress.checked_at.max(created_at(&selected.stored)?);
            }
        }
        Ok(batch)
    }

    async fn select_by_walking(
        &self,
        range: &Range,
        progress: &mut Progress,
        has_patch: bool,
        limit: usize,
    ) -> Result<Vec<Selected>, ApiError> {
        let revision = self.store.sync().await?;
        if has_patch {
            self.queue_late_creates(range, progress, revision).await?;
            // Until all creates are known, moving on would make some of those ahead look late.
            if progress.checked_revision < revision {
                return Ok(Vec::new());
            }
        }
        let mut cursor = Cursor::new(range.clone(), revision);
        let (namespace, name) = position(&progress.after);
        cursor.after = (namespace.into(), name.into());
        let mut page = self.store.page(&mut cursor, limit).await?;
        progress.after = format!("{}/{}", cursor.after.0, cursor.after.1);
        progress.seen = progress.seen.saturating_add(page.len() as i64);
        progress.total = progress.total.max(progress.seen);
        progress.walked = page.is_empty();
        if progress.walked {
            progress.earlier_walks.clear();
        }
        // An object that is queued is rewritten then, in one write.
        let queued: HashSet<_> = progress
            .retries
            .iter()
            .map(|retry| (&*retry.namespace, &*retry.name))
            .collect();
        page.retain(|stored| !queued.contains(&(&*stored.key.namespace, &*stored.key.name)));
        let select = |stored| {
            let needs_patch = !progress.has_patched(&stored)?;
            Ok(Selected::new(stored, needs_patch))
        };
        page.into_iter().map(select).collect()
    }

    /// Queues the objects that were created behind the walk, up to a revision or until the queue is full.
    async fn queue_late_creates(
        &self,
        range: &Range,
        progress: &mut Progress,
        up_to: Revision,
    ) -> Result<(), ApiError> {
        let mut checked = up_to;
        if progress.checked_revision > Revision::ZERO {
            match self
                .store
                .creates(
                    &range.resource,
                    progress.checked_revision,
                    up_to,
                    BATCH_OBJECTS,
                )
                .await?
            {
                Some(creates) => {
                    if let Some((_, revision)) = creates.get(BATCH_OBJECTS - 1) {
                        checked = *revision;
                    }
                    for (key, revision) in creates {
                        let is_behind = progress.patched || is_at_or_before(&key, &progress.after);
                        if is_behind && is_within(range, &key) {
                            progress.retries.push(Failure {
                                namespace: key.namespace.to_string(),
                                name: key.name.to_string(),
                                uid: self.store.uid_at(&key, revision).await?,
                                ..Failure::default()
                            });
                        }
                    }
                }
                None => progress.restart_walk(),
            }
        }
        progress.checked_revision = checked;
        progress.checked_at = progress.checked_at.max(self.clock.now().as_second());
        Ok(())
    }

    /// Takes objects off the queue. Those that have gone since are dropped.
    async fn select_retries(
        &self,
        range: &Range,
        progress: &mut Progress,
        limit: usize,
    ) -> Result<Vec<Selected>, ApiError> {
        let (mut taken, mut bytes, mut batch) = (0, 0, Vec::<Selected>::new());
        for retry in progress.retries.iter().take(limit) {
            if bytes > MAX_RETRIED_BYTES {
                break;
            }
            taken += 1;
            let key = range.resource.key(&retry.namespace, &retry.name);
            // The requester may have rights in one namespace only, and can edit the queue.
            if is_within(range, &key)
                && let Some(stored) = self.editor.current(&key, &retry.uid).await?
                && batch.iter().all(|other| other.stored.key != key)
            {
                bytes += stored.document.bytes().len();
                batch.push(Selected::new(stored, !retry.is_patched));
            }
        }
        progress.retries.drain(..taken);
        Ok(batch)
    }
}

impl Progress {
    /// Queues the failures of the last attempt, and lets the walk go on.
    pub(super) fn begin_attempt(&mut self) {
        self.retries.append(&mut self.failures);
        // A status that an earlier release wrote does not say this of each failure.
        if self.patched && self.checked_revision == Revision::ZERO {
            self.retries
                .iter_mut()
                .for_each(|retry| retry.is_patched = true);
        }
        if self.walked && self.retries.is_empty() {
            self.walk_again_to_convert();
        }
        self.walked = false;
    }

    /// Follows a walk that has passed every object.
    pub(super) fn walk_again_to_convert(&mut self) {
        self.seen = 0;
        self.after.clear();
        self.walked = false;
        self.patched = true;
    }

    /// Goes back to the first object, and remembers how far the walk had come.
    fn restart_walk(&mut self) {
        let after = std::mem::take(&mut self.after);
        self.seen = 0;
        if std::mem::take(&mut self.patched) {
            self.earlier_walks.push(EarlierWalk {
                through: String::new(),
                checked_at: self.checked_at,
            });
        } else if !after.is_empty() {
            // Those that came no further than this one say nothing any more.
            self.earlier_walks.retain(|walk| {
                walk.through.is_empty() || position(&walk.through) > position(&after)
            });
            self.earlier_walks.push(EarlierWalk {
                through: after,
                checked_at: self.checked_at,
            });
        }
    }

    /// Whether an object that the walk comes to has had its turn for the patch.
    fn has_patched(&self, stored: &Stored) -> Result<bool, ApiError> {
        let has_passed = |walk: &&EarlierWalk| {
            walk.through.is_empty() || is_at_or_before(&stored.key, &walk.through)
        };
        match self.earlier_walks.iter().rfind(has_passed) {
            Some(walk) if !self.patched => Ok(created_at(stored)? <= walk.checked_at),
            _ => Ok(self.patched),
        }
    }
}

/// Splits `NAMESPACE/NAME`.
fn position(text: &str) -> (&str, &str) {
    text.split_once('/').unwrap_or_default()
}

fn is_within(range: &Range, key: &ObjectKey) -> bool {
    (range.namespace.as_ref()).is_none_or(|namespace| *namespace == key.namespace)
}

fn is_at_or_before(key: &ObjectKey, limit: &str) -> bool {
    (&*key.namespace, &*key.name) <= position(limit)
}

fn created_at(stored: &Stored) -> Result<i64, ApiError> {
    let created = stored.document.metadata()?.creation_timestamp;
    Ok(created.map_or(0, |time| time.as_second()))
}
