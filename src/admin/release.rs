//! Taking one named finalizer off terminating objects, with a record of who, when and why.
//!
//! Invariant: a caller gets no further than with `kubectl patch`. Only an administrator, who could remove any
//! webhook, edits objects as they are stored, so that a dead webhook cannot stand in the way.

use std::sync::Arc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::names::{Type, find_type};
use super::overview::{Page, bad_token};
use super::{Caller, Name, blockers};
use crate::lifecycle::{Container, remove_finalizer};
use crate::meta::{
    ApiError, FieldPath, GroupResource, LabelSelector, Lookup, ObjectKey, Uid, format_time,
    split_api_version,
};
use crate::patch::{Patch, PatchType};
use crate::registry::{Endpoint, Input, Part, Request, Retries};
use crate::store::{Actor, Cursor, Range, Release, Revision, Stored, Terminating};

/// Objects to a commit, so that other writers get their turn.
const BATCH: usize = 256;
/// How many patches one release has under way, and so how many calls to each webhook.
const CONCURRENT_PATCHES: usize = 16;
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
    /// For `Reach::All`: a label selector.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub selector: String,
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
    /// The terminating objects of a type. `object` has no name, and without a namespace stands for all.
    All,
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
    /// Why the release stopped after it had changed some objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Only for another cluster: what the release leaves behind there, or could not record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Record {
    pub time: String,
    pub user: String,
    pub object: Name,
    pub uid: Uid,
    pub finalizer: String,
    pub reason: String,
}

impl ReleaseRequest {
    /// The key of `object`. For `Reach::All` it has no name, and a namespace only if one was asked for.
    pub(crate) fn key_among(&self, types: Vec<Type>) -> Result<ObjectKey, ApiError> {
        if self.from != Reach::All {
            return self.object.key_among(types);
        }
        let known = find_type(types, &self.object.resource)?;
        let namespace = if known.namespaced {
            &*self.object.namespace
        } else {
            ""
        };
        Ok(known.resource.key(namespace, ""))
    }

    pub(crate) fn check(&self, key: &ObjectKey) -> Result<(), ApiError> {
        let mut errors = Vec::new();
        let reason = FieldPath::from("reason");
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
        if self.from == Reach::All && !self.object.name.is_empty() {
            errors
                .push(FieldPath::from("object.name").forbidden("all takes a type, not an object"));
        }
        if self.from != Reach::All && !self.selector.is_empty() {
            errors.push(FieldPath::from("selector").forbidden("only all takes a selector"));
        }
        if key.namespace.contains('\0') {
            errors.push(FieldPath::from("object.namespace").forbidden("is not a name"));
        }
        if errors.is_empty() {
            return Ok(());
        }
        Err(ApiError::invalid("", "Release", &key.name, errors))
    }
}

/// One release under way.
struct Releasing<'a> {
    caller: &'a Caller,
    request: &'a ReleaseRequest,
    selector: LabelSelector,
    released: usize,
    incomplete: bool,
}

impl Releasing<'_> {
    async fn run(&mut self, key: &ObjectKey) -> Result<(), ApiError> {
        if self.request.from == Reach::All {
            return self.release_all(key).await;
        }
        let store = &self.caller.registry.store;
        let conflict = |why: String| ApiError::Conflict {
            key: key.clone(),
            why,
        };
        let stored = store.get(key).await?;
        let stored = stored.ok_or_else(|| ApiError::NotFound(key.clone()))?;
        let root = store.terminating(key).await?;
        let root = root.ok_or_else(|| conflict("it is not being deleted".to_owned()))?;
        match self.request.from {
            Reach::Instances => self.release_instances(&root).await,
            Reach::Blockers => self.release_blockers(root).await,
            Reach::Object | Reach::All => {
                self.release_current(&[root]).await?;
                if self.released > 0 {
                    return Ok(());
                }
                let lists = finalizer_lists(&stored)?.into_iter();
                let has: Vec<_> = lists.flat_map(|(_, names)| names).collect();
                Err(conflict(format!(
                    "it has no finalizer {:?}; it has [{}]",
                    self.request.finalizer,
                    has.join(", ")
                )))
            }
        }
    }

    /// `key` has no name.
    async fn release_all(&mut self, key: &ObjectKey) -> Result<(), ApiError> {
        let caller = self.caller;
        caller.require("list", key)?;
        caller.require_write(key, Part::Whole)?;
        let store = &caller.registry.store;
        let namespace = Some(&*key.namespace).filter(|name| !name.is_empty());
        let mut cursor = Cursor::new(Range::within(&key.resource, namespace), Revision::ZERO);
        loop {
            let mut page = store.terminating_page(&mut cursor, BATCH).await?;
            if page.is_empty() {
                return Ok(());
            }
            // The finalizers in a namespace's spec are not in the index.
            page.retain(|object| {
                key.resource.is_namespaces()
                    || object.finalizers().contains(&*self.request.finalizer)
            });
            self.release_current(&page).await?;
        }
    }

    /// Instances that cleanup has yet to reach count too: it would leave them held.
    async fn release_instances(&mut self, definition: &Terminating) -> Result<(), ApiError> {
        let (caller, key) = (self.caller, &definition.key);
        let store = &caller.registry.store;
        let resource = GroupResource::from(&*key.name);
        caller.require_write(&resource.key("", ""), Part::Whole)?;
        let contents = caller.registry.editor.contents(Container::Definition, key);
        if contents.await?.is_empty() {
            return Ok(());
        }
        let mut cursor = Cursor::new(Range::all(&resource), store.revision());
        loop {
            let page = store.page(&mut cursor, BATCH).await?;
            // Once this CRD has gone, the instances are those of its successor.
            let current = store.terminating(key).await?;
            if page.is_empty() || current.is_none_or(|current| current.uid != definition.uid) {
                return Ok(());
            }
            self.release_batch(page.to_vec()).await?;
            cursor.revision = store.revision();
        }
    }

    /// Releases nothing unless the caller may release them all.
    async fn release_blockers(&mut self, root: Terminating) -> Result<(), ApiError> {
        let (caller, key) = (self.caller, root.key.clone());
        let (blockers, incomplete) = blockers::all(&mut caller.source(), root).await?;
        self.incomplete = incomplete;
        let mut targets = Vec::new();
        for blocker in blockers {
            let mut parts = Vec::new();
            // The finalizers in a namespace's spec are not in the index.
            if blocker.key.resource.is_namespaces() {
                if let Some(stored) = caller
                    .registry
                    .editor
                    .current(&blocker.key, &blocker.uid)
                    .await?
                {
                    parts = self.parts_to_write(&stored)?;
                }
            } else if blocker.finalizers().contains(&*self.request.finalizer) {
                parts.push(Part::Whole);
            }
            let may_write = |part: &Part| caller.require_write(&blocker.key, *part).is_ok();
            if !parts.iter().all(may_write) {
                let user = &caller.user.name;
                let why = format!("User {user:?} cannot update all that it waits for");
                return Err(ApiError::Forbidden { key, why });
            }
            if !parts.is_empty() {
                targets.push(blocker);
            }
        }
        self.release_current(&targets).await
    }

    async fn release_current(&mut self, targets: &[Terminating]) -> Result<(), ApiError> {
        let registry = &self.caller.registry;
        for batch in targets.chunks(BATCH) {
            let mut objects = Vec::with_capacity(batch.len());
            for target in batch {
                objects.extend(registry.editor.current(&target.key, &target.uid).await?);
            }
            self.release_batch(objects).await?;
        }
        Ok(())
    }

    async fn release_batch(&mut self, objects: Vec<Stored>) -> Result<(), ApiError> {
        if self.caller.user.is_administrator() {
            return self.edit_as_stored(objects).await;
        }
        for some in objects.chunks(CONCURRENT_PATCHES) {
            let patches: Vec<_> = some.iter().map(|stored| self.patch(stored)).collect();
            let outcomes = join_all(patches).await;
            let released = outcomes
                .iter()
                .filter(|outcome| matches!(outcome, Ok(true)));
            self.released += released.count();
            outcomes
                .into_iter()
                .try_for_each(|outcome| outcome.map(drop))?;
        }
        Ok(())
    }

    /// Edits all objects in one commit. One that changes meanwhile is read again.
    async fn edit_as_stored(&mut self, mut objects: Vec<Stored>) -> Result<(), ApiError> {
        let (registry, finalizer) = (&self.caller.registry, &self.request.finalizer);
        let mut retries = Retries::default();
        while !objects.is_empty() {
            retries.begin_round()?;
            let (mut tried, mut transactions) = (Vec::new(), Vec::new());
            for stored in objects.drain(..) {
                if self.parts_to_write(&stored)?.is_empty() {
                    continue;
                }
                let edit = |object: &mut Value| {
                    remove_finalizer(object, finalizer);
                    if stored.key.resource.is_namespaces() {
                        Container::remove_spec_finalizer(object, finalizer);
                    }
                };
                let record = self.record(&stored)?;
                tried.push((record.key.clone(), record.uid.clone()));
                transactions.push(
                    registry
                        .editor
                        .revise(&stored, edit)
                        .await?
                        .record_release(record)
                        .dry_run(self.request.dry_run),
                );
            }
            let actor = Actor::User(self.caller.user.name.clone());
            let outcomes = registry.store.commit_each(actor, transactions).await?;
            for ((key, uid), outcome) in tried.iter().zip(outcomes) {
                match outcome {
                    Ok(_) => self.released += 1,
                    Err(_) => objects.extend(registry.editor.current(key, uid).await?),
                }
            }
        }
        Ok(())
    }

    /// Patches one object as the caller, admission included. Says whether it had the finalizer.
    async fn patch(&self, stored: &Stored) -> Result<bool, ApiError> {
        let parts = self.parts_to_write(stored)?;
        if parts.is_empty() {
            return Ok(false);
        }
        for part in &parts {
            self.caller.require_write(&stored.key, *part)?;
        }
        let (registry, key) = (&self.caller.registry, &stored.key);
        let endpoint = self.served_version(stored).await?;
        let record = Arc::new(self.record(stored)?);
        let mut request = Request::by(self.caller.user.clone());
        request.manager = "crdlite".to_owned();
        request.dry_run = self.request.dry_run;
        request.release = Some(record.clone());
        let mut answer = Value::Null;
        for part in parts {
            // A conflict means that another write has won, so each round has a newer object.
            while let Some(current) = registry.editor.current(key, &record.uid).await? {
                let input = Input::Patch(self.patch_of(&current, part)?);
                match Box::pin(
                    registry
                        .writer
                        .update(&endpoint, key, part, input, &request),
                )
                .await
                {
                    Ok(written) => answer = written.document.to_value()?,
                    Err(ApiError::Conflict { .. }) => continue,
                    Err(ApiError::NotFound(gone)) if gone == *key => {}
                    Err(error) => return Err(error),
                }
                break;
            }
        }
        if !request.dry_run && record.is_pending_on(&answer) {
            let why = "a mutating webhook put the finalizer back".to_owned();
            let key = key.clone();
            return Err(ApiError::Forbidden { key, why });
        }
        Ok(!answer.is_null())
    }

    /// A merge patch that takes the finalizer from one list of this very revision.
    fn patch_of(&self, stored: &Stored, part: Part) -> Result<Patch, ApiError> {
        let lists = finalizer_lists(stored)?.into_iter();
        let names = lists
            .filter(|(of, _)| *of == part)
            .flat_map(|(_, names)| names);
        let kept: Value = names
            .filter(|name| *name != self.request.finalizer)
            .collect();
        let mut patch = json!({"metadata": {"resourceVersion": stored.revision.to_string()}});
        match part {
            Part::Finalize => patch.put("spec.finalizers", kept),
            _ => patch.put("metadata.finalizers", kept),
        }
        Patch::parse(PatchType::Merge, patch.to_string().as_bytes())
    }

    /// The version that the object is stored in, which needs no conversion, or else any that is served.
    async fn served_version(&self, stored: &Stored) -> Result<Endpoint, ApiError> {
        let (catalog, resource) = (&self.caller.registry.catalog, &stored.key.resource);
        let mut version = split_api_version(stored.document.api_version())
            .1
            .to_owned();
        if let Some(definition) = catalog.definition(resource)
            && !definition.serves(&version)
            && let Some(served) = definition.versions.iter().find(|version| version.served)
        {
            version = served.name.clone();
        }
        let endpoint = catalog.endpoint(resource, &version).await?;
        endpoint.ok_or(ApiError::NoRoute)
    }

    /// Where the object has the finalizer. Nowhere, if the selector leaves it out.
    fn parts_to_write(&self, stored: &Stored) -> Result<Vec<Part>, ApiError> {
        let selector = &self.selector;
        if !selector.is_empty() && !selector.matches(&stored.document.metadata()?.labels) {
            return Ok(Vec::new());
        }
        let lists = finalizer_lists(stored)?.into_iter();
        let holding = lists.filter(|(_, names)| names.contains(&self.request.finalizer));
        Ok(holding.map(|(part, _)| part).collect())
    }

    fn record(&self, stored: &Stored) -> Result<Release, ApiError> {
        Ok(Release {
            key: stored.key.clone(),
            uid: stored.document.metadata()?.uid,
            finalizer: self.request.finalizer.clone(),
            at: self.caller.registry.clock.now().as_second(),
            by: self.caller.user.name.clone(),
            reason: self.request.reason.clone(),
        })
    }
}

impl Caller {
    /// An error means that no finalizer was released. A failure after the first is part of the answer.
    pub(crate) async fn release(&self, request: &ReleaseRequest) -> Result<Released, ApiError> {
        let key = request.key_among(self.types())?;
        if request.from != Reach::All {
            self.require_readable(&key)?;
        }
        request.check(&key)?;
        let mut releasing = Releasing {
            caller: self,
            request,
            selector: LabelSelector::parse(&request.selector)?,
            released: 0,
            incomplete: false,
        };
        let failure = match releasing.run(&key).await {
            Err(error) if releasing.released == 0 => return Err(error),
            outcome => outcome.err().map(|error| error.to_status().message),
        };
        let (finalizer, released) = (request.finalizer.clone(), releasing.released);
        if !request.dry_run {
            tracing::info!(object = ?key.to_string(), ?finalizer, released, by = ?self.user.name, reason = ?request.reason, "released a finalizer");
        }
        Ok(Released {
            object: Name::from(&key),
            finalizer,
            released,
            dry_run: request.dry_run,
            incomplete: releasing.incomplete,
            failure,
            warnings: Vec::new(),
        })
    }

    /// The records about objects that the caller may read and list, oldest first.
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
            .filter(|(_, release)| self.may_find(&release.key));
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

/// An object's finalizers, by the part through which they are written. A namespace has two lists.
fn finalizer_lists(stored: &Stored) -> Result<Vec<(Part, Vec<String>)>, ApiError> {
    let mut lists = vec![(Part::Whole, stored.document.metadata()?.finalizers)];
    if stored.key.resource.is_namespaces() {
        let namespace = stored.document.to_value()?;
        let names = namespace.texts("spec.finalizers").map(str::to_owned);
        lists.push((Part::Finalize, names.collect()));
    }
    Ok(lists)
}
