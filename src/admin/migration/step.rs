//! The course of a migration, one step at a time. A step writes nothing: its caller commits it, or, in a
//! rehearsal, does not.

use std::sync::Arc;

use serde::Serialize;

use super::Migrator;
use super::patch::MigrationPatch;
use super::requester::authorize_patch;
use super::rewrite::{BatchError, Patching, Plan};
use super::selection::Selected;
use super::{BATCH_OBJECTS, Failure, Migration, Observer, Progress, label};
use crate::meta::{ApiError, Lookup};
use crate::patch::difference::{self, Difference};
use crate::registry::{Definition, Endpoint, Request, User};
use crate::store::{Guard, Rewrite, Stored, Transaction, Write};

/// A migration stops after the batch that reaches this many failures, because its status has to list them all.
pub(super) const MAX_FAILURES: usize = 1000;
const MAX_CAUSE_BYTES: usize = 400;

const MAX_SAMPLES: usize = 5;
const MAX_SAMPLE_DIFFERENCES: usize = 50;

/// What a rewrite changes in one object.
#[derive(Serialize)]
pub(crate) struct Sample {
    object: String,
    differences: Vec<Difference>,
    /// How many further differences there are.
    omitted: usize,
}

impl Sample {
    fn of(write: &Write) -> Option<Self> {
        let old = write.old()?.document.to_value().ok()?;
        let new = write.uncommitted_result()?.document.to_value().ok()?;
        let mut differences = difference::between(&old, &new);
        let omitted = differences.len().saturating_sub(MAX_SAMPLE_DIFFERENCES);
        differences.truncate(MAX_SAMPLE_DIFFERENCES);
        (!differences.is_empty()).then(|| Self {
            object: label(write.key()),
            differences,
            omitted,
        })
    }
}

pub(crate) enum Step {
    /// To commit together with the new progress.
    Advance(Transaction),
    /// Why the conversion hook cannot be reached.
    Wait(String),
    /// The write, if any, trims `storedVersions`.
    End(Ending, Option<Write>),
}

#[derive(Clone, Debug)]
pub(crate) struct Ending {
    pub succeeded: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Step {
    pub(super) fn failure(reason: &'static str, message: String) -> Self {
        Self::End(
            Ending {
                succeeded: false,
                reason,
                message,
            },
            None,
        )
    }

    pub(super) fn success(message: String, write: Option<Write>) -> Self {
        let reason = "StorageVersionMigrationSucceeded";
        Self::End(
            Ending {
                succeeded: true,
                reason,
                message,
            },
            write,
        )
    }
}

impl Migrator<'_> {
    /// Decides the next step, of at most `limit` objects, and moves the migration's progress past it.
    pub(crate) async fn migration_step(
        &self,
        migration: &mut Migration,
        limit: usize,
    ) -> Result<Step, ApiError> {
        self.decide_step(migration, limit, false).await
    }

    /// How a migration would end, and what it would make of the first few objects. It changes nothing.
    pub(crate) async fn rehearse(
        &self,
        migration: &mut Migration,
        requester: &User,
        observer: Observer<'_>,
    ) -> Result<(Ending, Vec<Sample>), ApiError> {
        migration.requester = Some(requester.clone());
        let mut samples = Vec::new();
        loop {
            match self.decide_step(migration, BATCH_OBJECTS, true).await? {
                Step::Advance(transaction) => {
                    let room = MAX_SAMPLES - samples.len();
                    samples.extend(transaction.writes.iter().filter_map(Sample::of).take(room));
                    observer(migration.progress.seen, migration.progress.total);
                }
                Step::Wait(why) => return Err(ApiError::Unavailable(why)),
                Step::End(ending, _) => return Ok((ending, samples)),
            }
        }
    }

    async fn decide_step(
        &self,
        migration: &mut Migration,
        limit: usize,
        is_rehearsal: bool,
    ) -> Result<Step, ApiError> {
        let resource = migration.resource.clone();
        let range = migration.instructions.range(&resource);
        let is_partial = migration.instructions.is_partial();
        let is_new_attempt = !migration.has_begun();
        migration.progress.attempt.clone_from(&migration.attempt);
        let endpoint = self.converter.storage_endpoint(&resource).await?;
        let Some((definition, endpoint)) =
            endpoint.and_then(|own| own.definition.clone().map(|crd| (crd, own)))
        else {
            return Ok(match self.catalog.builtin(&resource) {
                Some(_) => Step::success(
                    format!("{resource} is built in, and only ever stored in one version"),
                    None,
                ),
                None => Step::failure(
                    "ResourceNotFound",
                    format!("there is no CRD {:?}", resource.as_str()),
                ),
            });
        };
        let progress = &mut migration.progress;
        if progress.definition_uid.is_empty() {
            progress.definition_uid.clone_from(&definition.uid);
            progress.total = self.count_range(&range).await?;
        } else if progress.definition_uid != definition.uid {
            let why =
                format!("the CRD {resource} was deleted and made anew since this migration began");
            return Ok(Step::failure("ResourceReplaced", why));
        }
        progress.storage_version.clone_from(&endpoint.version);
        if let Some(name) = migration.instructions.undo.clone() {
            if is_new_attempt {
                progress.begin_undo();
            }
            let step = self.undo_step(migration, &name, endpoint, &definition, limit, is_rehearsal);
            return Box::pin(step).await;
        }
        if is_new_attempt {
            progress.begin_attempt();
            progress.total = self.count_range(&range).await?;
            if migration.has_ended {
                progress.rewritten = 0;
            }
        }
        let (failed, version) = (progress.failures.len(), &endpoint.version);
        let is_through = progress.walked && progress.retries.is_empty();
        if is_through {
            // Objects have come and gone behind the walk.
            progress.total = self.count_range(&range).await?;
            progress.seen = progress.total;
        }
        if failed >= MAX_FAILURES || is_through && failed > 0 {
            let stop = if is_through {
                ""
            } else {
                ", and the migration stopped there"
            };
            let noun = if failed == 1 { "object" } else { "objects" };
            let why =
                format!("{failed} {noun} cannot be migrated{stop}; storedVersions is unchanged");
            return Ok(Step::failure("ObjectsFailed", why));
        }
        let done = format!("every object of {resource} is stored in {version}");
        let partly_done = format!("the selected objects of {resource} are stored in {version}");
        if is_through && is_rehearsal {
            return Ok(Step::success(
                if is_partial { partly_done } else { done },
                None,
            ));
        }
        if is_through {
            // No write in another version commits under this revision of the CRD, so the count stays true.
            let counts = self.count_by_version(&resource, &|_, _| {}).await?;
            let crd = self.store.get(&definition.key).await?;
            match crd.filter(|crd| crd.revision == definition.revision) {
                Some(crd) if counts.keys().all(|stored| stored == version) => {
                    progress.patched = true;
                    return Ok(Step::success(done, self.trim(&crd, version)?));
                }
                Some(_) if is_partial => {
                    progress.patched = true;
                    let message =
                        format!("{partly_done}; others are not, so storedVersions is unchanged");
                    return Ok(Step::success(message, None));
                }
                // The storage version changed on the way.
                Some(_) => progress.walk_again_to_convert(),
                None => {}
            }
            let unchanged = Guard::Unchanged(definition.key.clone(), definition.revision);
            return Ok(Step::Advance(Transaction::default().guard([unchanged])));
        }
        self.next_batch(migration, endpoint, &definition, limit, is_rehearsal)
            .await
    }

    /// Moves the progress only if it gives `Step::Advance`.
    async fn next_batch(
        &self,
        migration: &mut Migration,
        endpoint: Endpoint,
        definition: &Definition,
        limit: usize,
        is_rehearsal: bool,
    ) -> Result<Step, ApiError> {
        let mut progress = migration.progress.clone();
        let has_patch = migration.instructions.has_patch();
        let range = migration.instructions.range(&definition.resource);
        let mut batch = self
            .select_batch(&range, &mut progress, has_patch, limit)
            .await?;
        // Once every object has the patch, the schema need not have room for it any more.
        let planned = if batch.iter().any(|selected| selected.needs_patch) {
            plan(migration, endpoint, is_rehearsal)
        } else {
            plan_conversion(migration, endpoint)
        };
        let plan = match planned {
            Ok(plan) => plan,
            Err(why) => return Ok(Step::failure("PatchRefused", why)),
        };
        batch.retain(|selected| plan.scope.may_include(&selected.stored));
        if let Some(refusal) = self.refusal_of_rights(migration, &plan).await? {
            return Ok(refusal);
        }
        let kept = plan.patching.as_ref().map(|patching| Rewrite {
            token: migration.uid.to_string(),
            resource: definition.resource.clone(),
            user: patching.request.user.name.clone(),
        });
        let rewrites = match self.rewrite(&Arc::new(plan), &batch).await {
            Ok(rewrites) => rewrites,
            Err(BatchError::HookOutage(outage)) => return Ok(Step::Wait(outage.to_string())),
            Err(BatchError::Server(error)) => return Err(error),
        };
        let mut writes = Vec::with_capacity(batch.len());
        for (selected, rewrite) in batch.into_iter().zip(rewrites) {
            match rewrite {
                Ok(draft) => {
                    writes.extend(draft.map(|draft| Write::Replace(selected.stored, draft)))
                }
                Err(cause) => progress.record_failure(&selected, cause, has_patch)?,
            }
        }
        progress.rewritten = progress.rewritten.saturating_add(writes.len() as i64);
        let unchanged = Guard::Unchanged(definition.key.clone(), definition.revision);
        let mut transaction = Transaction::default().guard([unchanged]);
        if let Some(kept) = kept {
            progress.replaced = progress.replaced.saturating_add(writes.len() as i64);
            transaction = transaction.keep_replaced(&kept);
        }
        transaction.writes = writes;
        migration.progress = progress;
        Ok(Step::Advance(transaction))
    }

    /// The end of a migration whose requester may no longer do what its patch does.
    pub(super) async fn refusal_of_rights(
        &self,
        migration: &Migration,
        plan: &Plan,
    ) -> Result<Option<Step>, ApiError> {
        let Some(patching) = &plan.patching else {
            return Ok(None);
        };
        for part in plan.patched_parts() {
            match authorize_patch(self.authorizer, &patching.request.user, migration, part).await {
                Err(refusal @ ApiError::Forbidden { .. }) => {
                    return Ok(Some(Step::failure("PatchRefused", refusal.to_string())));
                }
                authorized => authorized?,
            }
        }
        Ok(None)
    }

    fn trim(&self, crd: &Stored, version: &str) -> Result<Option<Write>, ApiError> {
        if crd.document.to_value()?.list("status.storedVersions") == [version] {
            return Ok(None);
        }
        self.editor
            .revision_of(crd, |crd| crd.put("status.storedVersions", [version]))
            .map(Some)
    }
}

impl Progress {
    /// An object is listed once, with its first cause.
    pub(super) fn record_failure(
        &mut self,
        selected: &Selected,
        mut cause: String,
        has_patch: bool,
    ) -> Result<(), ApiError> {
        let (key, uid) = (
            &selected.stored.key,
            selected.stored.document.metadata()?.uid,
        );
        if self.failures.iter().all(|failure| failure.uid != uid) {
            cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
            self.failures.push(Failure {
                namespace: key.namespace.to_string(),
                name: key.name.to_string(),
                uid,
                cause,
                is_patched: has_patch && !selected.needs_patch,
            });
        }
        Ok(())
    }
}

fn plan_conversion(migration: &Migration, endpoint: Endpoint) -> Result<Plan, String> {
    Ok(Plan {
        scope: migration.instructions.scope(&endpoint)?,
        endpoint,
        patching: None,
    })
}

/// The plan for the migration's patch, or why the CRD as it is now has no room for it.
pub(super) fn plan(
    migration: &Migration,
    endpoint: Endpoint,
    dry_run: bool,
) -> Result<Plan, String> {
    let mut plan = plan_conversion(migration, endpoint)?;
    let instructions = &migration.instructions;
    if !instructions.has_patch() {
        return Ok(plan);
    }
    let refusal = |why| format!("the patch is refused: {why}");
    let text = instructions.patch.as_deref().unwrap_or("[]");
    let mut patch = MigrationPatch::parse(text, migration.options).map_err(refusal)?;
    if let Some(expressions) = &instructions.set {
        let added = patch.add_expressions(expressions, &plan.endpoint.schema);
        added.map_err(|why| format!("--set is refused: {why}"))?;
    }
    patch
        .check(&plan.endpoint.schema, &plan.endpoint.version)
        .map_err(refusal)?;
    // A webhook may keep a field under another name. What it does is tried on each object. Rules keep all.
    if !plan.endpoint.moves_fields() {
        for version in plan.other_served_versions() {
            patch
                .check_served(&version.schema, &version.version)
                .map_err(refusal)?;
        }
    }
    let requester = migration.requester.clone();
    let requester =
        requester.ok_or("it is not recorded who asked for the patch; run the migration again")?;
    let mut request = Request::by(Arc::new(requester));
    request.dry_run = dry_run;
    plan.patching = Some(Patching { patch, request });
    Ok(plan)
}
