//! Taking one named finalizer off terminating objects, with a record of who, when and why.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::overview::{Page, bad_token};
use super::{Caller, Name, blockers};
use crate::lifecycle::{Container, remove_finalizer};
use crate::meta::{ApiError, FieldPath, GroupResource, Lookup, ObjectKey, format_time};
use crate::store::{Cursor, Range, Release, Stored, Terminating};

/// Objects to a commit, so that other writers get their turn.
const BATCH: usize = 256;
const MAX_REASON_BYTES: usize = 1024;

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ReleaseRequest {
    pub object: Name,
    #[serde(default)]
    pub finalizer: String,
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub from: Reach,
    #[serde(default)]
    pub dry_run: bool,
}

/// Which objects lose the finalizer.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Reach {
    #[default]
    Object,
    /// Those of a terminating CRD.
    Instances,
    /// All that the object waits for, however indirectly.
    Blockers,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Released {
    pub object: Name,
    pub finalizer: String,
    pub released: usize,
    pub dry_run: bool,
    /// The object waits for more objects than were looked at.
    pub incomplete: bool,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Record {
    pub time: String,
    pub user: String,
    pub object: Name,
    pub uid: String,
    pub finalizer: String,
    pub reason: String,
}

impl ReleaseRequest {
    fn check(&self, key: &ObjectKey) -> Result<(), ApiError> {
        let (mut errors, reason) = (Vec::new(), FieldPath::from("reason"));
        if self.finalizer.is_empty() {
            errors.push(FieldPath::from("finalizer").required("name the one finalizer to release"));
        }
        if self.reason.trim().is_empty() && !self.dry_run {
            errors.push(reason.required("say why, for the record"));
        }
        if self.reason.len() > MAX_REASON_BYTES || self.reason.contains('\0') {
            errors.push(
                reason.forbidden(format!("must be text of at most {MAX_REASON_BYTES} bytes")),
            );
        }
        if self.from == Reach::Instances && !key.resource.is_definitions() {
            errors.push(FieldPath::from("from").forbidden("only a CRD has instances"));
        }
        match errors.is_empty() {
            true => Ok(()),
            false => Err(ApiError::invalid("", "Release", &key.name, errors)),
        }
    }
}

impl Caller {
    pub(crate) async fn release(&self, request: &ReleaseRequest) -> Result<Released, ApiError> {
        let (store, key) = (&self.registry.store, self.resolve(&request.object)?);
        request.check(&key)?;
        let conflict = |why: String| ApiError::Conflict {
            key: key.clone(),
            why,
        };
        let stored = store
            .get(&key)
            .await?
            .ok_or_else(|| ApiError::NotFound(key.clone()))?;
        let root = store.terminating(&key).await?;
        let root = root.ok_or_else(|| conflict("it is not being deleted".to_owned()))?;
        let (mut released, mut incomplete) = (0, false);
        match request.from {
            Reach::Object => {
                self.require("update", &key)?;
                released = self.release_each(&[root], request).await?;
                if released == 0 {
                    let (wanted, has) = (&request.finalizer, finalizers(&stored)?.join(", "));
                    return Err(conflict(format!(
                        "it has no finalizer {wanted:?}; it has [{has}]"
                    )));
                }
            }
            Reach::Instances => {
                let resource = GroupResource::from(&*key.name);
                self.require("update", &resource.key("", ""))?;
                let has_instances = !self
                    .registry
                    .contents(Container::Definition, &key)
                    .await?
                    .is_empty();
                let mut cursor = Cursor::new(Range::all(&resource), store.revision());
                // Instances that cleanup has yet to reach count too: it would leave them held.
                while has_instances
                    && let page @ [_, ..] = &store.page(&mut cursor, BATCH).await?[..]
                {
                    // Once this CRD has gone, the instances are those of its successor.
                    if store
                        .terminating(&key)
                        .await?
                        .is_none_or(|now| now.uid != root.uid)
                    {
                        break;
                    }
                    released += self.release_stored(page.to_vec(), request).await?;
                    cursor.revision = store.revision();
                }
            }
            Reach::Blockers => {
                let mut targets;
                (targets, incomplete) = blockers::all(&self.registry, root).await?;
                // A namespace's own finalizers are not in the index.
                targets.retain(|object| {
                    object.finalizers().contains(&*request.finalizer)
                        || object.key.resource.is_namespaces()
                });
                if targets
                    .iter()
                    .any(|object| !self.may("update", &object.key))
                {
                    let why = format!(
                        "User {:?} cannot update all that it waits for",
                        self.user.name
                    );
                    return Err(ApiError::Forbidden { key, why });
                }
                released = self.release_each(&targets, request).await?;
            }
        }
        let (object, finalizer, dry_run) =
            (Name::from(&key), request.finalizer.clone(), request.dry_run);
        if !dry_run {
            tracing::info!(object = ?key.to_string(), ?finalizer, released, by = ?self.user.name, reason = ?request.reason, "released a finalizer");
        }
        Ok(Released {
            object,
            finalizer,
            released,
            dry_run,
            incomplete,
        })
    }

    async fn release_each(
        &self,
        targets: &[Terminating],
        request: &ReleaseRequest,
    ) -> Result<usize, ApiError> {
        let mut released = 0;
        for some in targets.chunks(BATCH) {
            let mut objects = Vec::with_capacity(some.len());
            for target in some {
                objects.extend(self.registry.current(&target.key, &target.uid).await?);
            }
            released += self.release_stored(objects, request).await?;
        }
        Ok(released)
    }

    /// Counts the objects that had the finalizer. One that changes meanwhile is read again.
    async fn release_stored(
        &self,
        mut objects: Vec<Stored>,
        request: &ReleaseRequest,
    ) -> Result<usize, ApiError> {
        let (registry, finalizer, mut released) = (&self.registry, &request.finalizer, 0);
        while !objects.is_empty() {
            let (mut tried, mut transactions) = (Vec::new(), Vec::new());
            for stored in objects.drain(..) {
                if !finalizers(&stored)?.contains(finalizer) {
                    continue;
                }
                if request.dry_run {
                    released += 1;
                    continue;
                }
                let (key, uid) = (stored.key.clone(), stored.document.metadata()?.uid);
                let edit = |object: &mut Value| {
                    remove_finalizer(object, finalizer);
                    if key.resource.is_namespaces() {
                        Container::remove_spec_finalizer(object, finalizer);
                    }
                };
                transactions.push(
                    registry
                        .revise(&stored, edit)
                        .await?
                        .record_release(Release {
                            key: key.clone(),
                            uid: uid.clone(),
                            finalizer: finalizer.clone(),
                            at: registry.clock.now().as_second(),
                            by: self.user.name.clone(),
                            reason: request.reason.clone(),
                        }),
                );
                tried.push((key, uid));
            }
            for ((key, uid), outcome) in tried
                .iter()
                .zip(registry.store.commit_each(transactions).await?)
            {
                match outcome {
                    Ok(_) => released += 1,
                    Err(_) => objects.extend(registry.current(key, uid).await?),
                }
            }
        }
        Ok(released)
    }

    /// The records about objects that the caller may read, oldest first.
    pub(crate) async fn releases(
        &self,
        token: Option<&str>,
        limit: usize,
    ) -> Result<Page<Record>, ApiError> {
        let after = token.map_or(Ok(0), str::parse).map_err(|_| bad_token())?;
        let found = self.registry.store.releases(after, limit).await?;
        let next = found
            .last()
            .filter(|_| found.len() == limit)
            .map(|(position, _)| position.to_string());
        let visible = found
            .into_iter()
            .filter(|(_, release)| self.may_read(&release.key));
        let items = visible.map(|(_, release)| Record {
            time: jiff::Timestamp::from_second(release.at)
                .map(format_time)
                .unwrap_or_default(),
            user: release.by,
            object: Name::from(&release.key),
            uid: release.uid,
            finalizer: release.finalizer,
            reason: release.reason,
        });
        Ok(Page {
            items: items.collect(),
            next,
        })
    }
}

/// With those in the spec of a namespace.
fn finalizers(stored: &Stored) -> Result<Vec<String>, ApiError> {
    let mut names = stored.document.metadata()?.finalizers;
    if stored.key.resource.is_namespaces() {
        names.extend(
            stored
                .document
                .to_value()?
                .texts("spec.finalizers")
                .map(str::to_owned),
        );
    }
    Ok(names)
}
