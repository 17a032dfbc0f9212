//! The course of a migration, one step at a time. A step writes nothing: its caller commits it, or, in a
//! rehearsal, does not.

use std::sync::Arc;

use serde_json::Value;

use super::patch::MigrationPatch;
use super::rewrite::Plan;
use super::{BATCH_OBJECTS, Failure, Migration, Observer, PATCH_ANNOTATION, Progress};
use crate::meta::{ApiError, FieldPath, Lookup, Object};
use crate::registry::{Attributes, Definition, Endpoint, Registry, Request};
use crate::store::{Cursor, Guard, Range, Stored, Write};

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

impl Registry {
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
        observer: Observer<'_>,
    ) -> Result<Ending, ApiError> {
        loop {
            match self.decide_step(migration, BATCH_OBJECTS, true).await? {
                Step::Advance(..) => observer(migration.progress.seen, migration.progress.total),
                Step::Wait(why) => return Err(ApiError::Unavailable(why)),
                Step::End(ending, _) => return Ok(ending),
            }
        }
    }

    /// A patch writes to every object of a type, so only someone who may do that can ask for one.
    pub(crate) async fn check_migration(
        &self,
        migrations: &Endpoint,
        object: &Value,
        is_new: bool,
        request: &Request,
    ) -> Result<(), ApiError> {
        let migration = Migration::read(object);
        if migration.patch.is_none() {
            return Ok(());
        }
        let every_object = migration.resource.key("", "");
        self.authorize(&request.user, &Attributes::on("patch", &every_object))
            .await?;
        if !is_new {
            return Ok(());
        }
        let checked = match self.storage_endpoint(&migration.resource).await? {
            Some(endpoint) => plan(&migration, endpoint).map(drop),
            None => Err(format!("there is no CRD {:?}", migration.resource.as_str())),
        };
        checked.map_err(|why| {
            let at = FieldPath::from("metadata.annotations").index(PATCH_ANNOTATION);
            migrations.invalid(object.meta_str("name"), vec![at.forbidden(why)])
        })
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
        let endpoint = self.storage_endpoint(&resource).await?;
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
            progress.retries.append(&mut progress.failures);
            if progress.walked && progress.retries.is_empty() {
                progress.rewritten = 0;
                progress.walk_again(self.count_objects(&resource).await?);
            }
        }
        let (failed, version) = (progress.failures.len(), &endpoint.version);
        let is_through = progress.walked && progress.retries.is_empty();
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
        let unchanged = Guard::Unchanged(definition.key.clone(), definition.revision);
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
                Some(_) => progress.walk_again(counts.values().sum()),
                None => {}
            }
            return Ok(Step::Advance(Vec::new(), unchanged));
        }
        match plan(migration, endpoint) {
            Ok(plan) => {
                let writes = self
                    .next_batch(&Arc::new(plan), &definition, &mut migration.progress, limit)
                    .await?;
                Ok(writes.map_or_else(Step::Wait, |writes| Step::Advance(writes, unchanged)))
            }
            Err(why) => Ok(Step::failure("PatchRefused", why)),
        }
    }

    /// The inner error is an outage of the hook, which leaves the progress as it was.
    async fn next_batch(
        &self,
        plan: &Arc<Plan>,
        definition: &Definition,
        progress: &mut Progress,
        limit: usize,
    ) -> Result<Result<Vec<Write>, String>, ApiError> {
        let resource = &definition.resource;
        let mut cursor = Cursor::new(Range::all(resource), 0);
        let (namespace, name) = progress.after.split_once('/').unwrap_or_default();
        cursor.after = (namespace.into(), name.into());
        let (retried, stored) = match progress.retries.is_empty() {
            true => (0, self.walk(&mut cursor, limit).await?),
            false => {
                self.failed_before(
                    definition,
                    &progress.retries[..limit.min(progress.retries.len())],
                )
                .await?
            }
        };
        let rewrites = match self.rewrite(plan, &stored).await? {
            Ok(rewrites) => rewrites,
            Err(outage) => return Ok(Err(outage.to_string())),
        };
        progress.retries.drain(..retried);
        if retried == 0 {
            progress.after = format!("{}/{}", cursor.after.0, cursor.after.1);
            progress.seen = progress.seen.saturating_add(stored.len() as i64);
            progress.total = progress.total.max(progress.seen);
            progress.walked = stored.is_empty();
        }
        let mut writes = Vec::with_capacity(stored.len());
        for (stored, rewrite) in stored.into_iter().zip(rewrites) {
            match rewrite {
                Ok(draft) => writes.extend(draft.map(|draft| Write::Replace(stored, draft))),
                Err(mut cause) => {
                    cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
                    progress.failures.push(Failure {
                        namespace: stored.key.namespace.to_string(),
                        name: stored.key.name.to_string(),
                        uid: stored.document.metadata()?.uid,
                        cause,
                    });
                }
            }
        }
        progress.rewritten = progress.rewritten.saturating_add(writes.len() as i64);
        Ok(Ok(writes))
    }

    /// How many of the failures were looked up, and those of their objects that still exist.
    async fn failed_before(
        &self,
        definition: &Definition,
        failures: &[Failure],
    ) -> Result<(usize, Vec<Stored>), ApiError> {
        const MAX_BYTES: usize = 2 << 20;
        let (mut looked_up, mut bytes, mut found) = (0, 0, Vec::<Stored>::new());
        for failure in failures {
            let key = definition.resource.key(&failure.namespace, &failure.name);
            if bytes > MAX_BYTES {
                break;
            }
            looked_up += 1;
            if let Some(stored) = self.store.get(&key).await?
                && stored.document.metadata()?.uid == failure.uid
                && found.iter().all(|other| other.key != key)
            {
                bytes += stored.document.bytes().len();
                found.push(stored);
            }
        }
        Ok((looked_up, found))
    }

    fn trim(&self, crd: &Stored, version: &str) -> Result<Option<Write>, ApiError> {
        if crd.document.to_value()?.list("status.storedVersions") == [version] {
            return Ok(None);
        }
        self.revision_of(crd, |crd| crd.put("status.storedVersions", [version]))
            .map(Some)
    }
}

impl Progress {
    /// The first walk is the only one that patches.
    fn walk_again(&mut self, total: i64) {
        (self.total, self.seen, self.after) = (total, 0, String::new());
        (self.walked, self.patched) = (false, true);
    }
}

fn plan(migration: &Migration, endpoint: Endpoint) -> Result<Plan, String> {
    let read = |text: &String| {
        let patch = MigrationPatch::parse(text, migration.skips_missing)?;
        patch
            .check(&endpoint.schema, &endpoint.version)
            .map(|()| patch)
    };
    let patch = migration
        .patch
        .as_ref()
        .filter(|_| !migration.progress.patched)
        .map(read);
    let patch = patch
        .transpose()
        .map_err(|why| format!("the patch is refused: {why}"))?;
    Ok(Plan { endpoint, patch })
}
