//! Whether an object's name, CRD and namespace allow it back. The survey and the commits ask the same questions.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use crate::lifecycle::Container;
use crate::meta::{ApiError, Lookup, ObjectKey, OwnerReference, split_api_version};
use crate::registry::admission::{Attempt, Provision};
use crate::registry::{Definition, Part, Registry, Request};
use crate::store::{DeletionId, Guard, Occupant, Stored, TrashItem};

/// Why an object cannot come back.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Obstacle {
    NameTaken,
    /// Another CRD has taken its kind or one of its names.
    KindTaken(ObjectKey),
    /// Its CRD or namespace is gone, or is terminating under this deletion.
    Container(ObjectKey, Option<DeletionId>),
    /// Its CRD no longer has its version or its scope.
    Version(String),
    /// All its owners are gone. This is one of them, with the deletion that it is terminating under.
    Owner(OwnerReference, Option<DeletionId>),
}

/// What has an object's name now.
#[derive(PartialEq)]
pub(super) enum Tenancy {
    Free,
    /// The object is terminating, or a successor is that the same deletion has marked. It makes way.
    Terminating,
    /// The object itself is alive, as after an import.
    Back,
    Taken,
}

impl Tenancy {
    pub(super) fn of(item: &TrashItem, occupant: Option<&Occupant>, ids: &[DeletionId]) -> Self {
        match occupant {
            None => Self::Free,
            Some(Occupant {
                deletion: Some(id), ..
            }) if ids.contains(id) => Self::Terminating,
            Some(Occupant {
                deletion: None,
                uid,
                ..
            }) if *uid == item.uid => Self::Back,
            Some(_) => Self::Taken,
        }
    }
}

#[derive(Clone)]
enum Place {
    /// It has a definition if it is a CRD. It has no guard if it comes back before the object, in the same commit.
    Open(Option<Arc<Definition>>, Option<Guard>),
    Closed(Option<DeletionId>),
}

/// The CRDs and namespaces that have been asked about, or that come back.
pub(super) struct Places<'a> {
    registry: &'a Registry,
    known: HashMap<ObjectKey, Place>,
}

impl<'a> Places<'a> {
    pub(super) fn new(registry: &'a Registry) -> Self {
        let known = HashMap::new();
        Self { registry, known }
    }

    /// Notes that an object comes back, in case it is a container.
    pub(super) fn admit(&mut self, stored: &Stored) -> Result<(), ApiError> {
        let definition = match Container::of(&stored.key.resource) {
            None => return Ok(()),
            Some(Container::Namespace) => None,
            Some(Container::Definition) => Some(Arc::new(self.read(stored)?)),
        };
        let place = Place::Open(definition, None);
        self.known.insert(stored.key.clone(), place);
        Ok(())
    }

    fn read(&self, crd: &Stored) -> Result<Definition, ApiError> {
        let kubernetes = self.registry.catalog.features().version;
        Ok(Definition::read(crd, None, kubernetes)?)
    }

    /// What must hold in a commit for the answers so far to be true.
    pub(super) fn guards(&self) -> impl Iterator<Item = Guard> {
        self.known.values().filter_map(|place| match place {
            Place::Open(_, guard) => guard.clone(),
            Place::Closed(_) => None,
        })
    }

    /// The CRD of an object that has no obstacle, if that is stored already.
    pub(super) fn stored_definition(&self, key: &ObjectKey) -> Option<&Definition> {
        match self.known.get(&Container::around(key).next()?) {
            Some(Place::Open(definition, Some(_))) => definition.as_deref(),
            _ => None,
        }
    }

    pub(super) async fn obstacle(&mut self, stored: &Stored) -> Result<Option<Obstacle>, ApiError> {
        let key = &stored.key;
        if key.resource.is_definitions() {
            return Ok(self.rival(stored)?.map(Obstacle::KindTaken));
        }
        let is_builtin = self.registry.catalog.builtin(&key.resource).is_some();
        for container in Container::around(key).skip(usize::from(is_builtin)) {
            if !self.known.contains_key(&container) {
                let place = self.look_up(&container).await?;
                self.known.insert(container.clone(), place);
            }
            match &self.known[&container] {
                Place::Closed(id) => return Ok(Some(Obstacle::Container(container, *id))),
                Place::Open(Some(definition), _) => {
                    let (_, version) = split_api_version(stored.document.api_version());
                    if !definition.versions.iter().any(|own| own.name == version)
                        || definition.namespaced == key.namespace.is_empty()
                    {
                        return Ok(Some(Obstacle::Version(version.to_owned())));
                    }
                }
                Place::Open(None, _) => {}
            }
        }
        Ok(None)
    }

    async fn look_up(&self, container: &ObjectKey) -> Result<Place, ApiError> {
        let Registry { store, catalog, .. } = self.registry;
        let Some(occupant) = store.occupants(&[container]).await?.remove(container) else {
            return Ok(Place::Closed(None));
        };
        if occupant.deletion.is_some() {
            return Ok(Place::Closed(occupant.deletion));
        }
        let key = container.clone();
        if key.resource.is_namespaces() {
            let uid = occupant.uid;
            return Ok(Place::Open(None, Some(Guard::Open { key, uid })));
        }
        catalog.refresh().await?;
        let definition = catalog.definition(&(*key.name).into());
        Ok(match definition.filter(|found| !found.terminating) {
            Some(definition) => {
                let guard = Guard::Unchanged(key, definition.revision);
                Place::Open(Some(definition), Some(guard))
            }
            None => Place::Closed(None),
        })
    }

    /// Another CRD of the group that is served under a name which this one had.
    fn rival(&self, stored: &Stored) -> Result<Option<ObjectKey>, ApiError> {
        let own = self.read(stored)?;
        let names = |of: &Definition| {
            let names = &of.accepted;
            let kinds = [&names.kind, &names.list_kind].map(|kind| (true, kind.clone()));
            let words = [&names.plural, &names.singular].into_iter();
            let words = words
                .chain(&names.short_names)
                .map(|word| (false, word.clone()));
            Vec::from_iter(words.chain(kinds).filter(|(_, name)| !name.is_empty()))
        };
        let wanted = names(&own);
        let mut others = self.registry.catalog.definitions().into_iter();
        let rival = others.find(|other| {
            other.key != own.key
                && other.resource.group() == own.resource.group()
                && names(other).iter().any(|name| wanted.contains(name))
        });
        Ok(rival.map(|rival| rival.key.clone()))
    }
}

pub(super) fn is_service(key: &ObjectKey) -> bool {
    key.resource.as_str() == "services"
}

/// Claims a Service's address and node ports. If one of them has been given away it gets new ones, and only
/// then does the provision have an object.
pub(super) async fn claim_addresses(
    registry: &Registry,
    stored: &Stored,
) -> Result<Provision, ApiError> {
    let endpoint = registry
        .catalog
        .endpoint(&stored.key.resource, "v1")
        .await?;
    let attempt = Attempt {
        endpoint: &endpoint.ok_or(ApiError::NoRoute)?,
        part: Part::Whole,
        old: None,
        request: &Request::internal("crdlite"),
    };
    let mut service = stored.document.to_value()?;
    match registry.admission.provision(attempt, &service).await {
        Err(ApiError::Invalid { .. }) => {}
        claimed => {
            return claimed.map(|provision| Provision {
                object: None,
                ..provision
            });
        }
    }
    let forget = |value: &mut Value, field: &str| {
        value.as_object_mut().map(|fields| fields.remove(field));
    };
    if service.text("spec.clusterIP") != "None" {
        forget(&mut service["spec"], "clusterIP");
        forget(&mut service["spec"], "clusterIPs");
    }
    forget(&mut service["spec"], "healthCheckNodePort");
    for port in service.list_mut("spec.ports") {
        forget(port, "nodePort");
    }
    registry.admission.provision(attempt, &service).await
}
