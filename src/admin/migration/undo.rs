//! A migration that takes another one back, from the versions that the trash has kept of it.
//!
//! It is a patch like any other: it has its requester's rights, passes validation and admission, and commits each
//! batch with its progress. A version leaves the trash in the commit that takes it back, so that happens once.

use std::sync::Arc;

use super::batch::{Outcome, off_runtime};
use super::reversal::Reversal;
use super::rewrite::{BatchError, Plan};
use super::selection::Selected;
use super::step::{MAX_FAILURES, Step, plan};
use super::{Failure, Migration, Migrator, Progress};
use crate::admin::text::counted;
use crate::meta::{ApiError, GroupResource, shortened};
use crate::registry::{Definition, Endpoint};
use crate::store::{Guard, Revision, Stage, Stored, Transaction, TrashItem, Trashed, Write};

const MAX_NAMED_FIELDS_BYTES: usize = 300;

/// An object that the migration rewrote, and that still exists.
#[derive(Clone)]
struct Rewritten {
    item: TrashItem,
    former: Stored,
    current: Stored,
}

enum Verdict {
    Reverse(Reversal),
    /// These migrated fields have been written since.
    LeaveAlone(Vec<String>),
}

impl Migrator<'_> {
    /// The migration that `undo` names, as its requester would run it; or why it cannot be undone.
    async fn original_of(
        &self,
        undo: &Migration,
        name: &str,
        storage: &Endpoint,
    ) -> Result<Result<Migration, String>, ApiError> {
        let Some(stored) = self
            .store
            .get(&GroupResource::migrations().key("", name))
            .await?
        else {
            return Ok(Err(format!("there is no StorageVersionMigration {name:?}")));
        };
        let mut original = Migration::read(&stored.document.to_value()?);
        let then = &original.progress.storage_version;
        if original.resource != undo.resource || !original.instructions.has_patch() {
            return Ok(Err(format!(
                "{name} has not edited the objects of {}",
                undo.resource
            )));
        }
        if *then != storage.version {
            let now = &storage.version;
            return Ok(Err(format!(
                "{name} edited the objects in {then}, and the storage version is now {now}"
            )));
        }
        original.requester.clone_from(&undo.requester);
        original.instructions.forget_scope();
        Ok(Ok(original))
    }

    pub(super) async fn undo_step(
        &self,
        undo: &mut Migration,
        name: &str,
        storage: Endpoint,
        definition: &Definition,
        limit: usize,
        is_rehearsal: bool,
    ) -> Result<Step, ApiError> {
        let original = match self.original_of(undo, name, &storage).await? {
            Ok(original) => original,
            Err(why) => return Ok(Step::failure("NothingToUndo", why)),
        };
        let mut progress = undo.progress.clone();
        let is_first_batch = progress.checked_revision == Revision::ZERO;
        let page = match self.store.trash_entry_named(original.uid.as_str()).await? {
            Some(entry) if entry.is_incomplete => {
                let why = format!(
                    "{name} was too large for the trash, which has not kept all that it replaced"
                );
                return Ok(Step::failure("NotInTrash", why));
            }
            Some(entry) => {
                if is_first_batch {
                    progress.total = entry.kept;
                }
                self.store
                    .trashed(entry.id, Stage::Replaced, progress.checked_revision, limit)
                    .await?
            }
            None if progress.seen >= progress.total
                && (!is_first_batch || progress.replaced > 0) =>
            {
                Vec::new()
            }
            None => {
                let why = format!(
                    "the trash does not have what {name} replaced: it has expired or been purged, or the trash is off"
                );
                return Ok(Step::failure("NotInTrash", why));
            }
        };
        let Some(last) = page
            .last()
            .filter(|_| progress.failures.len() < MAX_FAILURES)
        else {
            undo.progress = progress;
            return Ok(match undo.progress.failures.len() {
                0 => Step::success(format!("{name} has been taken back"), None),
                failed => Step::failure(
                    "ObjectsFailed",
                    format!("{} cannot be taken back", counted(failed, "object")),
                ),
            });
        };
        progress.checked_revision = last.item.replaced_at;
        progress.seen += page.len() as i64;
        let plan = match plan(&original, storage, is_rehearsal) {
            Ok(plan) => Arc::new(plan),
            Err(why) => {
                return Ok(Step::failure(
                    "PatchRefused",
                    format!("{name} no longer fits the CRD: {why}"),
                ));
            }
        };
        if let Some(refusal) = self.refusal_of_rights(undo, &plan).await? {
            return Ok(refusal);
        }
        let namespace = undo.instructions.namespace.as_deref();
        let unchanged = Guard::Unchanged(definition.key.clone(), definition.revision);
        match self.take_back(&plan, page, namespace, &mut progress).await {
            Ok(transaction) => {
                undo.progress = progress;
                Ok(Step::Advance(transaction.guard([unchanged])))
            }
            Err(BatchError::HookOutage(outage)) => Ok(Step::Wait(outage.to_string())),
            Err(BatchError::Server(error)) => Err(error),
        }
    }

    async fn take_back(
        &self,
        plan: &Arc<Plan>,
        page: Vec<Trashed>,
        namespace: Option<&str>,
        progress: &mut Progress,
    ) -> Result<Transaction, BatchError> {
        let mut objects: Vec<Rewritten> = Vec::new();
        for Trashed { item, stored } in page {
            let is_within = namespace.is_none_or(|namespace| namespace == &*item.key.namespace);
            // If an object is there twice, its second rewrite only converted it.
            let is_new = objects.iter().all(|other| other.item.key != item.key);
            if is_within
                && is_new
                && let Some(current) = self.editor.current(&item.key, &item.uid).await?
            {
                objects.push(Rewritten {
                    item,
                    former: stored,
                    current,
                });
            }
        }
        let (mut batch, mut items) = (Vec::new(), Vec::new());
        for (object, verdict) in objects.iter().zip(self.judge(plan, &objects).await?) {
            let mut selected = Selected::new(object.current.clone(), true);
            match verdict {
                Ok(Verdict::Reverse(reversal)) => {
                    selected.reversal = Some(Arc::new(reversal));
                    batch.push(selected);
                    items.push(&object.item);
                }
                Ok(Verdict::LeaveAlone(fields)) => progress.leave_alone(&object.item, &fields),
                Err(cause) => progress.record_failure(&selected, cause, false)?,
            }
        }
        let rewrites = self.rewrite(plan, &batch).await?;
        let mut transaction = Transaction::default();
        for ((selected, item), rewrite) in batch.into_iter().zip(items).zip(rewrites) {
            match rewrite {
                Ok(draft) => {
                    transaction = transaction.take_from_trash(item);
                    transaction
                        .writes
                        .extend(draft.map(|draft| Write::Replace(selected.stored, draft)));
                }
                Err(cause) => progress.record_failure(&selected, cause, false)?,
            }
        }
        progress.rewritten += transaction.writes.len() as i64;
        progress.replaced += transaction.writes.len() as i64;
        Ok(transaction)
    }

    async fn judge(
        &self,
        plan: &Arc<Plan>,
        objects: &[Rewritten],
    ) -> Result<Vec<Result<Verdict, String>>, BatchError> {
        let storage = &plan.endpoint;
        let read = |stored| storage.as_read(stored).map_err(|error| error.to_string());
        let formers = objects.iter().map(|object| read(&object.former)).collect();
        let currents = objects.iter().map(|object| read(&object.current)).collect();
        let formers = self.to_storage(storage, formers).await?;
        let currents = self.convert_each(storage, currents, storage).await?;
        let (plan, objects) = (plan.clone(), objects.to_vec());
        let judge_all = move || {
            let states = objects.iter().zip(formers.into_iter().zip(currents));
            states
                .map(|(object, (former, current))| plan.verdict(object, former, current))
                .collect()
        };
        Ok(off_runtime(judge_all).await?)
    }
}

impl Plan {
    /// The trash has only the version that was replaced. For an object that has been written since, what the
    /// migration made of that version is worked out again.
    fn verdict(
        &self,
        object: &Rewritten,
        former: Outcome,
        current: Outcome,
    ) -> Result<Verdict, String> {
        let state = |stored: &Stored, object, is_patched| {
            self.edited(&Selected::new(stored.clone(), is_patched), object)
        };
        let before = state(&object.former, former.clone()?, false)?;
        let current = state(&object.current, current?, false)?;
        let migrated = if object.current.revision == object.item.replaced_at {
            current.clone()
        } else {
            state(&object.former, former?, true)?
        };
        Ok(Reversal::of(&before, &migrated, &current)
            .map_or_else(Verdict::LeaveAlone, Verdict::Reverse))
    }
}

impl Progress {
    /// Another attempt looks at all that is still in the trash.
    pub(super) fn begin_undo(&mut self) {
        *self = Self {
            attempt: std::mem::take(&mut self.attempt),
            definition_uid: std::mem::take(&mut self.definition_uid),
            storage_version: std::mem::take(&mut self.storage_version),
            replaced: self.replaced,
            ..Self::default()
        };
    }

    fn leave_alone(&mut self, item: &TrashItem, fields: &[String]) {
        self.skipped += 1;
        if self.left_alone.len() < MAX_FAILURES {
            let fields = shortened(fields.join(", "), MAX_NAMED_FIELDS_BYTES);
            self.left_alone.push(Failure {
                namespace: item.key.namespace.to_string(),
                name: item.key.name.to_string(),
                uid: item.uid.clone(),
                cause: format!("written since: {fields}"),
                is_patched: false,
            });
        }
    }
}
