//! Finding the owner that a reference names.

use std::collections::HashMap;

use crate::lifecycle::OwnerState;
use crate::meta::{ApiError, Metadata, ObjectKey, OwnerReference, split_api_version};
use crate::registry::Registry;
use crate::store::{Guard, KnownKind, Revision};

pub(crate) struct Owner {
    pub state: OwnerState,
    /// Confirms, in the commit that acts on it, that the owner is gone or still waits.
    pub guard: Option<Guard>,
}

/// Remembers what it has read, since the dependents of one batch mostly share their owners.
pub(crate) struct OwnerLookup<'a> {
    registry: &'a Registry,
    kinds: HashMap<(String, String), Option<KnownKind>>,
    objects: HashMap<ObjectKey, Option<(Revision, Metadata)>>,
}

impl<'a> OwnerLookup<'a> {
    pub(crate) fn new(registry: &'a Registry) -> Self {
        Self {
            registry,
            kinds: HashMap::new(),
            objects: HashMap::new(),
        }
    }

    pub(crate) async fn find(
        &mut self,
        dependent: &ObjectKey,
        reference: &OwnerReference,
    ) -> Result<Owner, ApiError> {
        let key = match self.locate(dependent, reference).await? {
            Ok(key) => key,
            Err(state) => return Ok(Owner { state, guard: None }),
        };
        if !self.objects.contains_key(&key) {
            let stored = self.registry.store.get(&key).await?;
            let found = stored.map(|stored| {
                stored
                    .document
                    .metadata()
                    .map(|metadata| (stored.revision, metadata))
            });
            self.objects.insert(key.clone(), found.transpose()?);
        }
        let found = self.objects.get(&key).and_then(Option::as_ref);
        let state = OwnerState::of(reference, found.map(|(_, metadata)| metadata));
        let guard = match (state, found) {
            (OwnerState::Gone, _) => Some(Guard::Gone {
                key,
                uid: reference.uid.clone(),
            }),
            (OwnerState::Waiting, Some((revision, _))) => Some(Guard::Unchanged(key, *revision)),
            _ => None,
        };
        Ok(Owner { state, guard })
    }

    /// For an object whose removal goes before, in the same commit. The guard still confirms it.
    pub(crate) fn suppose_gone(&mut self, key: &ObjectKey) {
        self.objects.insert(key.clone(), None);
    }

    /// Where the owner would be stored, whatever version the reference names; or why it cannot be looked for.
    pub(crate) async fn locate(
        &mut self,
        dependent: &ObjectKey,
        reference: &OwnerReference,
    ) -> Result<Result<ObjectKey, OwnerState>, ApiError> {
        let kind = (
            split_api_version(&reference.api_version).0.to_owned(),
            reference.kind.clone(),
        );
        if !self.kinds.contains_key(&kind) {
            let known = self.registry.catalog.known_kind(&kind.0, &kind.1).await?;
            self.kinds.insert(kind.clone(), known);
        }
        Ok(match self.kinds.get(&kind).and_then(Option::as_ref) {
            None => Err(OwnerState::UnknownKind),
            Some(known) if !known.namespaced => Ok(known.resource.key("", &reference.name)),
            Some(_) if dependent.namespace.is_empty() => Err(OwnerState::OutOfScope),
            Some(known) => Ok(known.resource.key(&dependent.namespace, &reference.name)),
        })
    }
}
