//! The commits that bring objects back.
//!
//! Invariant: an object is stored in the commit that takes it out of the trash. What is kept here only saves
//! work, so a restoration that is made anew goes on where the last one stopped.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::places::{Places, Tenancy, claim_addresses, is_service};
use super::survey::Survey;
use super::survivors::Survivors;
use super::walk::{BATCH, Walk};
use crate::meta::{ApiError, GroupResource, Lookup, Metadata, Revision, Uid, split_api_version};
use crate::registry::admission::Provision;
use crate::registry::{Definition, Registry};
use crate::store::{
    Actor, DeletionId, Draft, EntryState, Stage, Stored, Transaction, TrashEntry, Trashed,
    UidDigest, Write,
};

#[derive(PartialEq)]
pub(crate) enum Step {
    Taken,
    /// All that can come back is back.
    NoneLeft,
}

pub(crate) struct Restoration {
    registry: Arc<Registry>,
    pub ids: Vec<DeletionId>,
    walk: Walk,
    survivors: Survivors,
    /// The objects that stay in the trash.
    skipped: HashSet<UidDigest>,
    /// The CRDs that have come back. Their instances come back in the versions that they had.
    definitions: HashSet<Uid>,
    /// `status.storedVersions`, by the revision of the CRD.
    stored_versions: HashMap<Revision, Vec<String>>,
    /// The types whose conversion has failed. It is not tried again for each object.
    unconvertible: HashSet<GroupResource>,
    /// It shrinks while commits are refused, so that one busy object cannot hold the others up.
    batch: usize,
}

/// One commit in the making.
#[derive(Default)]
struct Plan {
    transaction: Transaction,
    removals: Vec<Stored>,
    skipped: HashSet<UidDigest>,
    /// Holds the turn at the Services' addresses until the commit.
    provision: Option<Provision>,
}

impl Restoration {
    pub(crate) async fn new(
        registry: &Arc<Registry>,
        entries: &[TrashEntry],
    ) -> Result<Self, ApiError> {
        let ids: Vec<_> = entries.iter().map(|entry| entry.id).collect();
        let mut skipped = HashSet::new();
        if entries
            .iter()
            .any(|entry| entry.state == EntryState::UndeletingSome)
        {
            skipped = Survey::make(registry, &ids).await?.skipped;
        }
        Ok(Self {
            registry: registry.clone(),
            walk: Walk::new(&ids, &Stage::DELETED),
            survivors: Survivors::new(&ids),
            ids,
            skipped,
            definitions: HashSet::new(),
            stored_versions: HashMap::new(),
            unconvertible: HashSet::new(),
            batch: BATCH,
        })
    }

    pub(crate) async fn step(&mut self, actor: Actor) -> Result<Step, ApiError> {
        let registry = self.registry.clone();
        let store = &registry.store;
        registry.catalog.refresh().await?;
        let mut walk = self.walk.clone();
        let mut batch = walk.next(store, self.batch).await?;
        if batch.is_empty() {
            return self.survivors.step(&registry, actor).await;
        }
        let length = one_commit(&batch);
        if length < batch.len() {
            walk = self.walk.clone();
            batch = walk.next(store, length).await?;
            // The deletion may have added to an earlier stage between the two reads.
            if one_commit(&batch) < batch.len() {
                return Ok(Step::Taken);
            }
        }
        let Some(mut plan) = self.plan(&batch).await? else {
            self.batch = self.batch.div_ceil(2);
            return Ok(Step::Taken);
        };
        // Contents go before their containers, and all go before anything returns.
        let removals = plan.removals.into_iter().rev().map(Write::Remove);
        plan.transaction.writes.splice(..0, removals);
        if store.commit(actor, plan.transaction).await?.is_ok() {
            self.walk = walk;
            self.skipped.extend(plan.skipped);
            self.batch = BATCH.min(self.batch * 2);
        } else {
            self.batch = self.batch.div_ceil(2);
        }
        Ok(Step::Taken)
    }

    /// None if an object changed while it was read.
    async fn plan(&mut self, batch: &[Trashed]) -> Result<Option<Plan>, ApiError> {
        let registry = self.registry.clone();
        let store = &registry.store;
        let keys: Vec<_> = batch.iter().map(|one| &one.item.key).collect();
        let occupants = store.occupants(&keys).await?;
        let mut places = Places::new(&registry);
        let mut plan = Plan::default();
        for Trashed { item, stored } in batch {
            let occupant = occupants.get(&item.key);
            let tenancy = Tenancy::of(item, occupant, &self.ids);
            if tenancy == Tenancy::Back {
                plan.transaction = plan.transaction.take_from_trash(item);
                continue;
            }
            let metadata = stored.document.metadata()?;
            let mut draft = None;
            if tenancy != Tenancy::Taken
                && !self.stays_behind(&metadata, &plan)
                && places.obstacle(stored).await?.is_none()
            {
                let definition = places.stored_definition(&item.key);
                draft = self.draft(stored, metadata, definition, &mut plan).await?;
            }
            let Some(draft) = draft else {
                plan.skipped.insert((&item.uid).into());
                continue;
            };
            if let Some(occupant) = occupant {
                let current = registry.editor.current(&item.key, &occupant.uid).await?;
                let Some(current) = current else {
                    return Ok(None);
                };
                if !current.document.metadata()?.is_terminating() {
                    return Ok(None);
                }
                plan.removals.push(current);
            }
            places.admit(stored)?;
            if item.key.resource.is_definitions() {
                self.definitions.insert(item.uid.clone());
            }
            let create = Write::Create(item.key.clone(), draft);
            plan.transaction = plan.transaction.write(create).take_from_trash(item);
        }
        let addresses = plan.provision.as_mut().and_then(|claim| claim.guard.take());
        plan.transaction = plan.transaction.guard(places.guards()).guard(addresses);
        Ok(Some(plan))
    }

    /// Whether the object, or each of its owners, is known to stay in the trash.
    fn stays_behind(&self, metadata: &Metadata, plan: &Plan) -> bool {
        if self.skipped.is_empty() && plan.skipped.is_empty() {
            return false;
        }
        let is_skipped = |uid| self.skipped.contains(&uid) || plan.skipped.contains(&uid);
        let owners = &metadata.owner_references;
        is_skipped((&metadata.uid).into())
            || self.registry.garbage_collector
                && !owners.is_empty()
                && owners.iter().all(|owner| is_skipped((&owner.uid).into()))
    }

    /// The object as it is to be stored. None if it cannot be.
    async fn draft(
        &mut self,
        stored: &Stored,
        metadata: Metadata,
        definition: Option<&Definition>,
        plan: &mut Plan,
    ) -> Result<Option<Draft>, ApiError> {
        let (_, version) = split_api_version(stored.document.api_version());
        if is_service(&stored.key) {
            let provision = match claim_addresses(&self.registry, stored).await {
                Err(ApiError::Invalid { .. }) => return Ok(None),
                claimed => plan.provision.insert(claimed?),
            };
            if let Some(readdressed) = &provision.object {
                return Ok(Some(Draft::new(readdressed, stored.form)?));
            }
        } else if let Some(definition) = definition
            && definition.storage_version() != version
        {
            let is_listed = self.lists_as_stored(definition, version).await?;
            // A webhook may have gone with the deletion. Otherwise the object is converted if it can be, since a
            // migration under way may have passed its place.
            let is_left = is_listed
                && (definition.conversion["strategy"] == "Webhook"
                    || self.definitions.contains(&definition.uid));
            if !is_left {
                let converted = self.convert(stored).await;
                if converted.is_some() || !is_listed {
                    return Ok(converted);
                }
            }
        }
        Ok(Some(Draft::of_live(stored, metadata)?))
    }

    async fn lists_as_stored(
        &mut self,
        definition: &Definition,
        version: &str,
    ) -> Result<bool, ApiError> {
        if !self.stored_versions.contains_key(&definition.revision) {
            let crd = self.registry.store.value_at(&definition.key).await?;
            let versions = crd
                .texts("status.storedVersions")
                .map(str::to_owned)
                .collect();
            self.stored_versions.insert(definition.revision, versions);
        }
        let versions = &self.stored_versions[&definition.revision];
        Ok(versions.iter().any(|own| own == version))
    }

    async fn convert(&mut self, stored: &Stored) -> Option<Draft> {
        let resource = &stored.key.resource;
        if self.unconvertible.contains(resource) {
            return None;
        }
        let converter = &self.registry.converter;
        let converted = async {
            let storage = converter.storage_endpoint(resource).await?;
            let storage = storage.ok_or(ApiError::NoRoute)?;
            let object = converter.read_value(&storage, stored).await?;
            Ok::<_, ApiError>(Draft::new(&object, storage.form)?)
        };
        match Box::pin(converted).await {
            Ok(draft) => Some(draft),
            Err(error) => {
                tracing::warn!(%resource, %error, "an undelete could not convert objects to the storage version");
                self.unconvertible.insert(resource.clone());
                None
            }
        }
    }
}

/// How many of the first objects can share a commit: it writes each name once, and claims the addresses of
/// one Service.
fn one_commit(batch: &[Trashed]) -> usize {
    let mut keys = HashSet::with_capacity(batch.len());
    let mut has_service = false;
    let fits = |one: &&Trashed| {
        let key = &one.item.key;
        let is_second_service = is_service(key) && std::mem::replace(&mut has_service, true);
        !is_second_service && keys.insert(key.clone())
    };
    batch.iter().take_while(fits).count()
}
