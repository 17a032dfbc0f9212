//! What a migration makes of stored objects: converted, patched, and with their owners carried over.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;

use super::Migrator;
use super::batch::{Outcome, off_runtime};
use super::instructions::Scope;
use super::owners;
use super::patch::MigrationPatch;
use super::reversal::Reversal;
use super::selection::Selected;
use crate::meta::{self, ApiError, FieldPath, Lookup, Object, same_except};
use crate::patch::managed::{self, Manager};
use crate::registry::admission::Attempt;
use crate::registry::conversion::hook::ConversionError;
use crate::registry::write::check_size;
use crate::registry::write::strategy::{Change, Part};
use crate::registry::{Endpoint, Request, ResourceType};
use crate::schema::conversion::Kept;
use crate::store::{Draft, Stored};

const MANAGER: &str = "crdlite-migration";
/// How many objects of a batch admission webhooks are asked about at once.
const CONCURRENT_REVIEWS: usize = 16;

/// What to store; nothing for an object that is right already. The error is the object's own fault.
pub(super) type Rewrite = Result<Option<Draft>, String>;

/// A failure for which no object is to blame.
#[derive(Debug, thiserror::Error)]
pub(super) enum BatchError {
    #[error(transparent)]
    HookOutage(#[from] ConversionError),
    #[error(transparent)]
    Server(#[from] ApiError),
}

/// How the objects of one type are rewritten.
pub(super) struct Plan {
    /// The storage version.
    pub endpoint: Endpoint,
    pub scope: Scope,
    pub patching: Option<Patching>,
}

pub(super) struct Patching {
    pub patch: MigrationPatch,
    /// The requester's, as admission sees it.
    pub request: Request,
}

/// An object in the storage version, on its way through a batch.
struct Edit {
    object: Value,
    /// What it was before the patch, if the patch changed it.
    unpatched: Option<Value>,
    /// The migration is not for this object, which stays as it is.
    is_left_out: bool,
    reversal: Option<Arc<Reversal>>,
}

type Edits = Vec<Result<Edit, String>>;

impl Migrator<'_> {
    /// One outcome for each object. A patch takes the steps of any update: mutate, validate, admit.
    pub(super) async fn rewrite(
        &self,
        plan: &Arc<Plan>,
        batch: &[Selected],
    ) -> Result<Vec<Rewrite>, BatchError> {
        let read = |selected: &Selected| {
            plan.endpoint
                .as_read(&selected.stored)
                .map_err(|error| error.to_string())
        };
        let originals = batch.iter().map(read).collect();
        let converted = self.to_storage(&plan.endpoint, originals).await?;
        let (own_plan, own_batch) = (plan.clone(), batch.to_vec());
        let mut edits: Edits = off_runtime(move || {
            let pairs = own_batch.iter().zip(converted);
            pairs
                .map(|(selected, object)| own_plan.edit(selected, object?))
                .collect()
        })
        .await?;
        if let Some(patching) = &plan.patching {
            let mutations: Vec<_> = edits
                .into_iter()
                .map(|edit| self.mutate_edit(plan, patching, edit))
                .collect();
            let mutated: Edits = stream::iter(mutations)
                .buffered(CONCURRENT_REVIEWS)
                .collect()
                .await;
            let (own_plan, now) = (plan.clone(), self.clock.now());
            edits = off_runtime(move || {
                mutated
                    .into_iter()
                    .map(|edit| own_plan.validate(edit?, now))
                    .collect()
            })
            .await?;
            self.check_round_trips(plan, &patching.patch, &mut edits)
                .await?;
            let reviews: Vec<_> = edits
                .into_iter()
                .map(|edit| self.admit_edit(plan, patching, edit))
                .collect();
            edits = stream::iter(reviews)
                .buffered(CONCURRENT_REVIEWS)
                .collect()
                .await;
        }
        let (plan, batch) = (plan.clone(), batch.to_vec());
        let encode = move || {
            let pairs = batch.iter().zip(edits);
            pairs
                .map(|(selected, edit)| plan.draft(&selected.stored, &edit?))
                .collect()
        };
        Ok(off_runtime(encode).await?)
    }

    /// Lets the mutating webhooks change what the patch could have changed itself.
    async fn mutate_edit(
        &self,
        plan: &Plan,
        patching: &Patching,
        edit: Result<Edit, String>,
    ) -> Result<Edit, String> {
        let mut edit = edit?;
        let Some(unpatched) = &edit.unpatched else {
            return Ok(edit);
        };
        let mut current = unpatched.clone();
        for part in plan.patched_parts() {
            let mut wanted = plan.with_part(&current, part, &edit.object);
            if wanted != current {
                let attempt = Attempt {
                    endpoint: &plan.endpoint,
                    part,
                    old: Some(&current),
                    request: &patching.request,
                };
                self.admission
                    .mutate(attempt, &mut wanted)
                    .await
                    .map_err(|error| error.to_string())?;
                current = plan.with_part(&current, part, &wanted);
            }
        }
        edit.object = current;
        Ok(edit)
    }

    /// Asks the validating webhooks about each request that the patch would take through the plain API.
    async fn admit_edit(
        &self,
        plan: &Plan,
        patching: &Patching,
        edit: Result<Edit, String>,
    ) -> Result<Edit, String> {
        let mut edit = edit?;
        let Some(mut current) = edit.unpatched.take() else {
            return Ok(edit);
        };
        for part in plan.patched_parts() {
            let mut wanted = plan.with_part(&current, part, &edit.object);
            if wanted != current {
                wanted["metadata"] = edit.object["metadata"].clone();
                let attempt = Attempt {
                    endpoint: &plan.endpoint,
                    part,
                    old: Some(&current),
                    request: &patching.request,
                };
                self.admission
                    .admit(attempt, &wanted)
                    .await
                    .map_err(|error| error.to_string())?;
                current = wanted;
            }
        }
        Ok(edit)
    }

    /// Fails each object that would lose what the patch wrote if a client read and wrote it in another version.
    async fn check_round_trips(
        &self,
        plan: &Plan,
        patch: &MigrationPatch,
        edits: &mut Edits,
    ) -> Result<(), ConversionError> {
        let storage = &plan.endpoint;
        if storage.has_conversion_rules() {
            return Ok(());
        }
        let versions: Vec<_> = plan.other_served_versions().collect();
        for version in versions {
            let (mut places, mut sent) = (Vec::new(), Vec::new());
            for (place, edit) in edits.iter().enumerate() {
                if let Ok(Edit {
                    object,
                    unpatched: Some(_),
                    ..
                }) = edit
                {
                    places.push(place);
                    sent.push(Ok(object.clone()));
                }
            }
            let mut seen = self.convert_each(storage, sent, version).await?;
            for outcome in &mut seen {
                if let Ok(object) = outcome
                    && let Err(why) = version.strategy.normalize(&version.schema, object)
                {
                    *outcome = Err(why);
                }
            }
            let returned = self.convert_each(storage, seen, storage).await?;
            for (place, returned) in places.into_iter().zip(returned) {
                // An object that cannot be converted cannot be written in that version either.
                if let (Ok(edit), Ok(returned)) = (&edits[place], returned)
                    && let Err(why) =
                        patch.check_round_trip(&edit.object, &returned, &version.version)
                {
                    edits[place] = Err(why);
                }
            }
        }
        Ok(())
    }

    /// Conversion may move fields, so it is also asked what each entry of another version owns in this one.
    pub(super) async fn to_storage(
        &self,
        storage: &Endpoint,
        originals: Vec<Outcome>,
    ) -> Result<Vec<Outcome>, ConversionError> {
        if !storage.moves_fields() {
            return self.convert_each(storage, originals, storage).await;
        }
        if storage.has_conversion_rules() {
            let originals = owners::widen_by_rules(storage, originals).await?;
            return self.convert_each(storage, originals, storage).await;
        }
        let mut converted = self
            .convert_each(storage, originals.clone(), storage)
            .await?;
        for version in storage
            .versions
            .all
            .iter()
            .filter(|version| version.version != storage.version)
        {
            let has_entry = |object: &Value| {
                let mut entries = object.list("metadata.managedFields").iter();
                entries.any(|entry| entry["apiVersion"] == version.api_version)
            };
            let (concerned, objects): (Vec<usize>, Vec<Outcome>) = (originals.iter().enumerate())
                .filter(|(index, object)| {
                    converted[*index].is_ok() && object.as_ref().is_ok_and(has_entry)
                })
                .map(|(index, object)| (index, object.clone()))
                .unzip();
            let (mut places, mut rests) = (Vec::new(), Vec::new());
            for (index, whole) in concerned
                .into_iter()
                .zip(self.convert_each(storage, objects, version).await?)
            {
                for (entry, rest) in whole
                    .iter()
                    .flat_map(|whole| managed::without_each_owner(&version.schema, whole))
                {
                    places.push((index, entry));
                    rests.push(Ok(rest));
                }
            }
            // Where the hook refuses a partial object, the entry keeps the paths that both versions have.
            for ((index, entry), rest) in places
                .into_iter()
                .zip(self.convert_each(storage, rests, storage).await?)
            {
                if let (Ok(object), Ok(rest)) = (&mut converted[index], rest) {
                    managed::grant_difference(&storage.schema, object, entry, &rest);
                }
            }
        }
        Ok(converted)
    }
}

impl Plan {
    pub(super) fn other_served_versions(&self) -> impl Iterator<Item = &ResourceType> {
        let defined = self
            .endpoint
            .definition
            .iter()
            .flat_map(|definition| &definition.versions);
        let served =
            defined.filter(|version| version.served && version.name != self.endpoint.version);
        served.filter_map(|served| {
            self.endpoint
                .versions
                .all
                .iter()
                .find(|version| version.version == served.name)
        })
    }

    /// The routes of the plain API that the patch would go through.
    pub(super) fn patched_parts(&self) -> Vec<Part> {
        let changes_status = self
            .patching
            .as_ref()
            .is_some_and(|patching| patching.patch.changes_status());
        if changes_status && self.has_status_subresource() {
            vec![Part::Whole, Part::Status]
        } else {
            vec![Part::Whole]
        }
    }

    /// The storage version need not be served, so the others count too.
    fn has_status_subresource(&self) -> bool {
        self.endpoint.has_status
            || self
                .other_served_versions()
                .any(|version| version.has_status)
    }

    /// `base` after a write of `source` to one part. Of the metadata, only labels and annotations are written.
    fn with_part(&self, base: &Value, part: Part, source: &Value) -> Value {
        let (mut object, status) = match part {
            Part::Status => (base.clone(), source.get("status")),
            _ => {
                let mut object = source.clone();
                object["metadata"] = base["metadata"].clone();
                for field in ["labels", "annotations"] {
                    object.set_meta(field, source["metadata"][field].clone());
                }
                let status_from = if self.has_status_subresource() {
                    base
                } else {
                    source
                };
                (object, status_from.get("status"))
            }
        };
        match status {
            Some(status) => object["status"] = status.clone(),
            None => _ = object.unset("status"),
        }
        object
    }

    /// Finishes an object's conversion, and applies the patch if it needs it.
    fn edit(&self, selected: &Selected, mut object: Value) -> Result<Edit, String> {
        let (storage, document) = (&self.endpoint, &selected.stored.document);
        if document.api_version() != storage.api_version {
            storage.strategy.normalize(&storage.schema, &mut object)?;
            storage.strategy.apply_defaults(&mut object);
        }
        let is_left_out = !self.scope.includes(&object)?;
        managed::restate(&storage.schema, &mut object);
        self.forget_removed_versions(&mut object);
        let Some(Patching { patch, .. }) = self
            .patching
            .as_ref()
            .filter(|_| selected.needs_patch && !is_left_out)
        else {
            return Ok(Edit {
                object,
                unpatched: None,
                is_left_out,
                reversal: None,
            });
        };
        let is_stored = |path: &str| {
            document
                .to_value()
                .is_ok_and(|stored| stored.pointer(path).is_some())
        };
        let mut patched = match &selected.reversal {
            Some(reversal) => reversal.apply(object.clone()),
            None => {
                let patched = patch.apply(object.clone(), &storage.schema)?;
                patch.check_nothing_overwritten(&object, &patched, &storage.schema, is_stored)?;
                patched
            }
        };
        if let Some(unknown) = storage.shape(&mut patched)?.first() {
            return Err(format!("the storage schema would prune {unknown}"));
        }
        storage.strategy.apply_defaults(&mut patched);
        Ok(Edit {
            unpatched: (patched != object).then_some(object),
            object: patched,
            is_left_out,
            reversal: selected.reversal.clone(),
        })
    }

    /// What `edit` makes of an object, before admission has seen it.
    pub(super) fn edited(&self, selected: &Selected, object: Value) -> Result<Value, String> {
        self.edit(selected, object).map(|edit| edit.object)
    }

    /// Drops what conversions have kept for versions that the CRD no longer has.
    fn forget_removed_versions(&self, object: &mut Value) {
        if let Some(mut kept) = Kept::read(object) {
            let versions = &self.endpoint.versions.all;
            kept.retain(|name| versions.iter().any(|version| version.version == name));
            kept.write(object);
        }
    }

    fn draft(&self, stored: &Stored, edit: &Edit) -> Rewrite {
        if edit.is_left_out {
            return Ok(None);
        }
        let draft =
            Draft::new(&edit.object, self.endpoint.form).map_err(|error| error.to_string())?;
        if draft.size() > stored.document.bytes().len() {
            check_size(&draft).map_err(|error| error.to_string())?;
        }
        Ok((draft.at(stored.revision) != stored.document).then_some(draft))
    }

    /// Validates a patched object as any update is, and sets its `generation` and `managedFields`.
    fn validate(&self, mut edit: Edit, now: Timestamp) -> Result<Edit, String> {
        let (Some(before), Some(Patching { patch, .. })) = (&edit.unpatched, &self.patching) else {
            return Ok(edit);
        };
        let (storage, object) = (&self.endpoint, &mut edit.object);
        let (rule, at) = (storage.strategy.name_rule(), FieldPath::from("metadata"));
        let mut errors =
            meta::validate_metadata(&object["metadata"], storage.namespaced, rule, &at);
        let change = Change {
            old: Some(before),
            part: Part::Whole,
            now,
        };
        errors.extend(storage.check_kept(object, change));
        errors.extend(storage.strategy.validate(object, change));
        if !errors.is_empty() {
            return Err(errors
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(", "));
        }
        let ignored: &[&str] = if storage.has_status {
            &["metadata", "status"]
        } else {
            &["metadata"]
        };
        if !same_except(object, before, ignored) {
            object.set_meta(
                "generation",
                before.int("metadata.generation").saturating_add(1),
            );
        }
        let manager = Manager {
            name: MANAGER.to_owned(),
            api_version: storage.api_version.clone(),
            subresource: String::new(),
            now,
            ignored: &[],
        };
        match &edit.reversal {
            Some(reversal) => {
                managed::record_reversal(&storage.schema, before, object, &reversal.former_owners)
            }
            None => managed::record_patch(&storage.schema, before, object, patch.moves(), &manager),
        }
        Ok(edit)
    }
}
