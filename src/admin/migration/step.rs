//! The course of a migration, one step at a time. A step writes nothing: its caller commits it, or, in a
//! rehearsal, does not.

use std::sync::Arc;

use super::Migrator;
use super::patch::MigrationPatch;
use super::rewrite::{BatchError, Patching, Plan};
use super::selection::Selected;
use super::{BATCH_OBJECTS, Failure, Migration, Observer, Progress};
use crate::meta::{ApiError, Lookup};
use crate::registry::{Definition, Endpoint, Request, User};
use crate::store::{Guard, Stored, Write};

/// A migration stops after the batch that reaches this many failures, because its status has to list them all.
const MAX_FAILURES: usize = 1000;
const MAX_CAUSE_BYTES: usize = 400;

pub(crate) enum Step {
    /// To commit together with the new progress.
    Advance(Vec<Write>, Guard),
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
    fn failure(reason: &'static str, message: String) -> Self {
        Self::End(
            Ending {
                succeeded: false,
                reason,
                message,
            },
            None,
        )
    }

    fn success(message: String, write: Option<Write>) -> Self {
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

    /// How a migration would end. It changes nothing.
    pub(crate) async fn rehearse(
        &self,
        migration: &mut Migration,
        requester: &User,
        observer: Observer<'_>,
    ) -> Result<Ending, ApiError> {
        migration.requester = Some(requester.clone());
        loop {
            match self.decide_step(migration, BATCH_OBJECTS, true).await? {
                Step::Advance(..) => observer(migration.progress.seen, migration.progress.total),
                Step::Wait(why) => return Err(ApiError::Unavailable(why)),
                Step::End(ending, _) => return Ok(ending),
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
            progress.total = self.count_objects(&resource).await?;
        } else if progress.definition_uid != definition.uid {
            let why =
                format!("the CRD {resource} was deleted and made anew since this migration began");
            return Ok(Step::failure("ResourceReplaced", why));
        }
        progress.storage_version.clone_from(&endpoint.version);
        if is_new_attempt {
            progress.begin_attempt();
            progress.total = self.count_objects(&resource).await?;
            if migration.has_ended {
                progress.rewritten = 0;
            }
        }
        let (failed, version) = (progress.failures.len(), &endpoint.version);
        let is_through = progress.walked && progress.retries.is_empty();
        if is_through {
            // Objects have come and gone behind the walk.
            progress.total = self.count_objects(&resource).await?;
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
        if is_through && is_rehearsal {
            return Ok(Step::success(done, None));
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
                // The storage version changed on the way.
                Some(_) => progress.walk_again_to_convert(),
                None => {}
            }
            let unchanged = Guard::Unchanged(definition.key.clone(), definition.revision);
            return Ok(Step::Advance(Vec::new(), unchanged));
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
        let has_patch = migration.patch.is_some();
        let batch = self
            .select_batch(&definition.resource, &mut progress, has_patch, limit)
            .await?;
        // Once every object has the patch, the schema need not have room for it any more.
        let plan = if batch.iter().any(|selected| selected.needs_patch) {
            match plan(migration, endpoint, is_rehearsal) {
                Ok(plan) => plan,
                Err(why) => return Ok(Step::failure("PatchRefused", why)),
            }
        } else {
            Plan {
                endpoint,
                patching: None,
            }
        };
        if let Some(patching) = &plan.patching {
            for part in plan.patched_parts() {
                match super::requester::authorize_patch(
                    self.authorizer,
                    &patching.request.user,
                    &definition.resource,
                    part,
                )
                .await
                {
                    Err(refusal @ ApiError::Forbidden { .. }) => {
                        return Ok(Step::failure("PatchRefused", refusal.to_string()));
                    }
                    authorized => authorized?,
                }
            }
        }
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
        migration.progress = progress;
        let unchanged = Guard::Unchanged(definition.key.clone(), definition.revision);
        Ok(Step::Advance(writes, unchanged))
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
    fn record_failure(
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

/// The plan for the migration's patch, or why the CRD as it is now has no room for it.
pub(super) fn plan(
    migration: &Migration,
    endpoint: Endpoint,
    dry_run: bool,
) -> Result<Plan, String> {
    let mut plan = Plan {
        endpoint,
        patching: None,
    };
    let Some(text) = &migration.patch else {
        return Ok(plan);
    };
    let refusal = |why| format!("the patch is refused: {why}");
    let patch = MigrationPatch::parse(text, migration.options).map_err(refusal)?;
    patch
        .check(&plan.endpoint.schema, &plan.endpoint.version)
        .map_err(refusal)?;
    // A webhook may keep a field under another name. What it does is tried on each object.
    if plan.endpoint.conversion_hook().is_none() {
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
