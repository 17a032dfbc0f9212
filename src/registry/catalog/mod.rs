//! The types that are served: the built-in kinds, and a summary of every CRD.
//!
//! It follows the change feed, and catches up before every look-up, so a request sees each CRD write that
//! was acknowledged before it. Schemas are loaded when their type is first used.

pub(crate) mod definition;
pub(crate) mod resource;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use tokio::sync::Mutex;

use super::catalog::resource::Versions;
use super::{Definition, Endpoint, ResourceType};
use crate::meta::{ApiError, AtomicRevision, Features, GroupResource};
use crate::schema::builtin::{self, BuiltinKind};
use crate::store::{Cursor, KnownKind, Range, Revision, Store, StoreError, Stored, Subscription};

/// How often a request reads a CRD that changes each time before its schemas are loaded.
const LOAD_ATTEMPTS: usize = 64;

pub(crate) struct Catalog {
    store: Store,
    features: Features,
    definitions_resource: GroupResource,
    builtins: HashMap<GroupResource, Builtin>,
    definitions: RwLock<BTreeMap<GroupResource, Arc<Definition>>>,
    /// `definitions` reflects every change up to this revision.
    revision: AtomicRevision,
    changes: Mutex<Subscription>,
}

#[derive(Default)]
struct Builtin {
    /// One for each version, the storage version first.
    kinds: Vec<&'static BuiltinKind>,
    loaded: OnceLock<Arc<Versions>>,
}

impl Catalog {
    pub(crate) async fn load(store: &Store, features: Features) -> Result<Self, ApiError> {
        let mut builtins: HashMap<GroupResource, Builtin> = HashMap::new();
        for kind in builtin::kinds() {
            let storage = storage_of(kind);
            builtins.entry(storage).or_default().kinds.push(kind);
        }
        let kinds = builtins[&GroupResource::from("events")].kinds.clone();
        builtins
            .entry("events.events.k8s.io".into())
            .or_default()
            .kinds = kinds;
        let definitions_resource = GroupResource::definitions();
        let catalog = Self {
            changes: Mutex::new(store.subscribe(&definitions_resource, Revision::ZERO)),
            store: store.clone(),
            features,
            definitions_resource,
            builtins,
            definitions: RwLock::default(),
            revision: AtomicRevision::default(),
        };
        catalog.reload(&mut *catalog.changes.lock().await).await?;
        Ok(catalog)
    }

    /// Catches up with the store, and gives the revision that the catalog then reflects.
    pub(crate) async fn refresh(&self) -> Result<Revision, StoreError> {
        let head = self.store.sync().await?;
        if self.store.last_change(&self.definitions_resource) > self.revision.get() {
            Box::pin(self.catch_up()).await?;
        }
        Ok(head)
    }

    async fn catch_up(&self) -> Result<(), StoreError> {
        let mut changes = self.changes.lock().await;
        loop {
            match changes.poll().await {
                Ok(events) if events.is_empty() => break,
                Ok(events) => events
                    .iter()
                    .for_each(|event| self.replace(&event.key.name, event.new.as_ref())),
                Err(StoreError::Expired { .. }) => self.reload(&mut changes).await?,
                Err(error) => return Err(error),
            }
        }
        self.revision.raise_to(changes.seen());
        Ok(())
    }

    async fn reload(&self, changes: &mut Subscription) -> Result<(), StoreError> {
        let revision = self.store.revision();
        let mut cursor = Cursor::new(Range::all(&self.definitions_resource), revision);
        let mut gone = self.definitions.read().clone();
        // After a failover that lost writes, a CRD may have the same generation and another schema.
        gone.values().for_each(|definition| definition.retire());
        while let page @ [_, ..] = &self.store.page(&mut cursor, usize::MAX).await?[..] {
            for stored in page {
                gone.remove(&GroupResource::from(&*stored.key.name));
                self.replace(&stored.key.name, Some(stored));
            }
        }
        gone.keys()
            .for_each(|resource| self.replace(resource.as_str(), None));
        *changes = self.store.subscribe(&self.definitions_resource, revision);
        self.revision.raise_to(revision);
        Ok(())
    }

    fn replace(&self, name: &str, stored: Option<&Stored>) {
        let resource = GroupResource::from(name);
        let old = self.definition(&resource).filter(|old| !old.is_retired());
        // One unreadable CRD must not take the others down with it.
        let new = stored.and_then(|stored| {
            let read = Definition::read(stored, old.as_deref(), self.features.version);
            read.inspect_err(|error| tracing::error!(crd = name, %error, "a CRD is not served"))
                .ok()
        });
        if let Some(old) = old.filter(|old| !new.as_ref().is_some_and(|new| new.serves_as(old))) {
            old.retire();
        }
        match new {
            Some(new) => self.definitions.write().insert(resource, Arc::new(new)),
            None => self.definitions.write().remove(&resource),
        };
    }

    pub(crate) fn features(&self) -> Features {
        self.features
    }

    /// Every CRD, established or not, by name.
    pub(crate) fn definitions(&self) -> Vec<Arc<Definition>> {
        self.definitions.read().values().cloned().collect()
    }

    pub(crate) fn definition(&self, resource: &GroupResource) -> Option<Arc<Definition>> {
        self.definitions.read().get(resource).cloned()
    }

    /// A built-in kind in its storage version.
    pub(crate) fn builtin(&self, resource: &GroupResource) -> Option<&'static BuiltinKind> {
        self.builtins.get(resource)?.kinds.first().copied()
    }

    /// The served version of a type that a URL names.
    pub(crate) async fn endpoint(
        &self,
        resource: &GroupResource,
        version: &str,
    ) -> Result<Option<Endpoint>, ApiError> {
        let mut attempts = 0;
        let (versions, definition) = loop {
            self.refresh().await?;
            if let Some(builtin) = self.builtins.get(resource) {
                if builtin.kinds[0].since > self.features.version {
                    return Ok(None);
                }
                break (builtin.versions(self.features), None);
            }
            let Some(definition) = self
                .definition(resource)
                .filter(|definition| definition.serves(version))
            else {
                return Ok(None);
            };
            if let Some(versions) = definition.load_versions(&self.store).await? {
                break (versions, Some(definition));
            }
            attempts += 1;
            if attempts == LOAD_ATTEMPTS {
                let cause = format!("the definition of {resource} keeps changing");
                return Err(ApiError::Unavailable(cause));
            }
        };
        let served = versions
            .all
            .iter()
            .position(|candidate| candidate.version == version && candidate.resource == *resource);
        Ok(served.map(|served| Endpoint {
            versions,
            served,
            definition,
        }))
    }

    /// The type that a manifest names.
    pub(crate) async fn endpoint_of_kind(
        &self,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<Endpoint>, ApiError> {
        let (group, version) = crate::meta::split_api_version(api_version);
        self.refresh().await?;
        match self.served_kind(group, kind) {
            Some(known) => {
                self.endpoint(&GroupResource::new(group, known.resource.plural()), version)
                    .await
            }
            None => Ok(None),
        }
    }

    fn served_kind(&self, group: &str, kind: &str) -> Option<KnownKind> {
        if let Some(builtin) = builtin::kinds()
            .iter()
            .find(|builtin| builtin.group == group && builtin.kind == kind)
        {
            return Some(KnownKind {
                resource: storage_of(builtin),
                namespaced: builtin.namespaced,
            });
        }
        let definitions = self.definitions.read();
        let mut established = definitions
            .values()
            .filter(|definition| definition.is_established());
        let found = established.find(|definition| {
            definition.accepted.kind == kind && definition.resource.group() == group
        })?;
        Some(KnownKind {
            resource: found.resource.clone(),
            namespaced: found.namespaced,
        })
    }
}

/// The two Event APIs are versions of one type.
fn storage_of(kind: &BuiltinKind) -> GroupResource {
    match kind.group.as_str() {
        "events.k8s.io" => GroupResource::new("", &kind.plural),
        group => GroupResource::new(group, &kind.plural),
    }
}

impl Builtin {
    fn versions(&self, features: Features) -> Arc<Versions> {
        let load = || Versions {
            all: self
                .kinds
                .iter()
                .map(|kind| ResourceType::builtin(kind, features))
                .collect(),
            storage: 0,
            retired: Default::default(),
        };
        self.loaded.get_or_init(|| Arc::new(load())).clone()
    }
}
