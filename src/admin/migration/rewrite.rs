//! What a migration makes of stored objects: converted, patched, and with their owners carried over.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::batch::Outcome;
use super::patch::MigrationPatch;
use crate::meta::{self, ApiError, FieldPath, Lookup, Object, same_except};
use crate::patch::managed::{self, Manager};
use crate::registry::conversion::hook::ConversionError;
use crate::registry::write::check_size;
use crate::registry::write::strategy::{Change, Part};
use crate::registry::{Endpoint, Registry};
use crate::store::{Draft, Stored};

const MANAGER: &str = "crdlite-migration";

/// What to store; nothing for an object that is right already. The error is the object's own fault.
pub(super) type Rewrite = Result<Option<Draft>, String>;

/// How the objects of one type are rewritten.
pub(super) struct Plan {
    /// The storage version.
    pub endpoint: Endpoint,
    pub patch: Option<MigrationPatch>,
}

impl Registry {
    /// One outcome for each object, unless the conversion hook is out of reach.
    pub(super) async fn rewrite(
        &self,
        plan: &Arc<Plan>,
        stored: &[Stored],
    ) -> Result<Result<Vec<Rewrite>, ConversionError>, ApiError> {
        let read = |stored| {
            plan.endpoint
                .as_read(stored)
                .map_err(|error| error.to_string())
        };
        let converted = match self
            .to_storage(&plan.endpoint, stored.iter().map(read).collect())
            .await
        {
            Ok(converted) => converted,
            Err(outage) => return Ok(Err(outage)),
        };
        let (plan, stored, now) = (plan.clone(), stored.to_vec(), self.clock.now());
        let finish = move || {
            let pairs = stored.iter().zip(converted);
            pairs
                .map(|(stored, object)| plan.finish(stored, object?, now))
                .collect()
        };
        let finished = tokio::task::spawn_blocking(finish).await;
        finished
            .map(Ok)
            .map_err(|error| ApiError::Internal(error.to_string()))
    }

    /// A hook may move fields, so it is also asked what each entry of another version owns in this one.
    async fn to_storage(
        &self,
        storage: &Endpoint,
        originals: Vec<Outcome>,
    ) -> Result<Vec<Outcome>, ConversionError> {
        if storage.conversion_hook().is_none() {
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
    fn finish(&self, stored: &Stored, mut object: Value, now: Timestamp) -> Rewrite {
        let storage = &self.endpoint;
        if stored.document.api_version() != storage.api_version {
            storage.strategy.normalize(&storage.schema, &mut object)?;
            storage.strategy.apply_defaults(&mut object);
        }
        managed::restate(&storage.schema, &mut object);
        if let Some(patch) = &self.patch {
            object = self.patched(patch, object, now)?;
        }
        let draft = Draft::new(&object, storage.form);
        if draft.size() > stored.document.bytes().len() {
            check_size(&draft).map_err(|error| error.to_string())?;
        }
        Ok((draft.at(stored.revision) != stored.document).then_some(draft))
    }

    /// The patch is judged as any update is, but it may change the spec and the status at once.
    fn patched(&self, patch: &MigrationPatch, before: Value, now: Timestamp) -> Outcome {
        let storage = &self.endpoint;
        let mut object = patch.apply(before.clone(), &storage.schema)?;
        if let Some(unknown) = storage.shape(&mut object)?.first() {
            return Err(format!("the storage schema would prune {unknown}"));
        }
        storage.strategy.apply_defaults(&mut object);
        if object == before {
            return Ok(object);
        }
        let (rule, at) = (storage.strategy.name_rule(), FieldPath::from("metadata"));
        let mut errors =
            meta::validate_metadata(&object["metadata"], storage.namespaced, rule, &at);
        let change = Change {
            old: Some(&before),
            part: Part::Whole,
            now,
        };
        errors.extend(storage.strategy.validate(&object, change));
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
        if !same_except(&object, &before, ignored) {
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
        managed::record_patch(
            &storage.schema,
            &before,
            &mut object,
            patch.moves(),
            &manager,
        );
        Ok(object)
    }
}
