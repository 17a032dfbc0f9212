//! Nobody brings back what they could not write today.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use super::survey::Survey;
use super::walk::{BATCH, Walk};
use crate::access::RBAC_GROUP;
use crate::admin::Caller;
use crate::meta::{ApiError, GroupResource, ObjectKey};
use crate::registry::admission::Attempt;
use crate::registry::{Definition, Endpoint, Part, Request};
use crate::store::{DeletionId, Stage, Stored, Trashed};

/// Admission is told of this many bytes of namespaces and roles. It refuses what needs a later one.
const MOST_COMPANION_BYTES: i64 = 8 << 20;

impl Caller {
    /// Each object needs the right to create it, and must pass validating admission as the dry run of a create.
    /// A survivor needs the right to update it. Someone who may do anything is not asked, so a webhook that went
    /// with the deletion cannot keep them from undoing it.
    pub(super) async fn require_rights(
        &self,
        ids: &[DeletionId],
        survey: &Survey,
    ) -> Result<(), ApiError> {
        if self.may("*", &GroupResource::new("*", "*").key("", "")) {
            return Ok(());
        }
        let comes_back = |one: &&Trashed| !survey.skipped.contains(&(&one.item.uid).into());
        let store = &self.registry.store;
        let mut endpoints = HashMap::new();
        let mut companions = HashMap::new();
        let mut room = MOST_COMPANION_BYTES;
        let mut allowed = HashSet::new();
        let mut walk = Walk::new(ids, &[Stage::Container, Stage::Object, Stage::LostOwner]);
        while let batch @ [_, ..] = &walk.next(store, BATCH).await?[..] {
            for Trashed { item, stored } in batch.iter().filter(comes_back) {
                // A refusal names no object, since the caller may not know of it.
                let collection = item.key.resource.key(&item.key.namespace, "");
                if item.stage == Stage::LostOwner {
                    self.require_write(&item.key, Part::Whole)
                        .or_else(|_| self.require_write(&collection, Part::Whole))?;
                } else if allowed.insert(collection.clone()) {
                    self.require_create(collection)?;
                }
                if item.stage == Stage::LostOwner {
                    continue;
                }
                if item.key.resource.is_definitions() {
                    let kubernetes = self.registry.catalog.features().version;
                    let endpoint = Definition::unstored(&stored.document.to_value()?, kubernetes)?;
                    endpoints.insert(GroupResource::from(&*item.key.name), endpoint);
                } else if is_companion(&item.key) && room > 0 {
                    room -= item.bytes;
                    companions.insert(item.key.clone(), stored.document.to_value()?);
                }
            }
        }
        let mut request = Request::by(self.user.clone());
        request.dry_run = true;
        request.companions = Some(Arc::new(companions));
        let mut walk = Walk::new(ids, &Stage::DELETED);
        while let batch @ [_, ..] = &walk.next(store, BATCH).await?[..] {
            for Trashed { item, stored } in batch.iter().filter(comes_back) {
                // The deletion may have taken more since the first walk.
                self.require_create(item.key.resource.key(&item.key.namespace, ""))?;
                let coming = endpoints.get(&item.key.resource);
                let admitted = self.admit(stored, coming, &request).await;
                admitted.map_err(|error| self.without_hidden_name(&item.key, error))?;
            }
        }
        Ok(())
    }

    fn require_create(&self, collection: ObjectKey) -> Result<(), ApiError> {
        if self.may("create", &collection) {
            return Ok(());
        }
        let place = match &*collection.namespace {
            "" => String::new(),
            namespace => format!(" in the namespace {namespace:?}"),
        };
        let user = &self.user.name;
        Err(ApiError::Forbidden {
            why: format!(
                "the undelete brings some back, and User {user:?} cannot create them{place}"
            ),
            key: collection,
        })
    }

    /// `coming` is the object's type if its CRD comes back with it.
    async fn admit(
        &self,
        stored: &Stored,
        coming: Option<&Endpoint>,
        request: &Request,
    ) -> Result<(), ApiError> {
        let registry = &self.registry;
        let resource = &stored.key.resource;
        let storage = match (registry.catalog.builtin(resource), coming) {
            (Some(kind), _) => registry.catalog.endpoint(resource, &kind.version).await?,
            (None, Some(coming)) => Some(coming.clone()),
            (None, None) => registry.converter.storage_endpoint(resource).await?,
        };
        let storage = storage.ok_or(ApiError::NoRoute)?;
        // In the version that it is stored in, so that no conversion webhook is needed.
        let mut versions = storage.versions.all.iter();
        let own = versions.position(|version| version.api_version == stored.document.api_version());
        let endpoint = Endpoint {
            served: own.unwrap_or(storage.served),
            ..storage
        };
        let attempt = Attempt {
            endpoint: &endpoint,
            part: Part::Whole,
            old: None,
            request,
        };
        let object: Value = stored.document.to_value()?;
        // That is where the right to run a migration's patch is checked.
        if resource.is_migrations() {
            registry.admission.provision(attempt, &object).await?;
        }
        registry.admission.admit(attempt, &object).await
    }

    fn without_hidden_name(&self, key: &ObjectKey, error: ApiError) -> ApiError {
        if self.may_find(key) || matches!(error, ApiError::Unavailable(_) | ApiError::Overloaded) {
            return error;
        }
        ApiError::Forbidden {
            key: key.resource.key(&key.namespace, ""),
            why: "admission refuses one that the undelete brings back".to_owned(),
        }
    }
}

/// Whether the admission of other objects may read it.
fn is_companion(key: &ObjectKey) -> bool {
    let resource = &key.resource;
    resource.is_namespaces()
        || resource.group() == RBAC_GROUP && resource.plural().ends_with("roles")
}
