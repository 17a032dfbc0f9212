//! Another cluster as the engine and the tools read it. The server itself hides what the user may not see.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::Cluster;
use super::api::Extent;
use super::discovery::Served;
use crate::admin::names::Type;
use crate::admin::source::{Count, Search, Source, Unread};
use crate::admin::why::Obstacle;
use crate::lifecycle::{
    Container, Contents, Graph, Identity, KnownKind, Links, Node, Rules, find_kind,
};
use crate::meta::{ApiError, GroupResource, Lookup, ObjectKey};
use crate::store::Terminating;

const PAGE_OBJECTS: usize = 512;

impl Graph for Cluster {
    fn rules(&self) -> Rules {
        Rules::Kubernetes
    }

    fn knows_version(&self, resource: &GroupResource, version: &str) -> bool {
        let served = self.api.served(resource);
        served.is_ok_and(|served| served.known.versions.iter().any(|own| own == version))
    }

    async fn kind(&mut self, group: &str, spelling: &str) -> Result<Option<KnownKind>, ApiError> {
        let mut kinds = Vec::new();
        for Served { known, .. } in self.api.discovery.types.values() {
            if known.kind.eq_ignore_ascii_case(spelling) && known.resource.group() == group {
                let resource = known.resource.clone();
                let namespaced = known.namespaced;
                kinds.push((
                    known.kind.clone(),
                    KnownKind {
                        resource,
                        namespaced,
                    },
                ));
            }
        }
        Ok(find_kind(&kinds, spelling))
    }

    async fn objects(&mut self, keys: &[ObjectKey]) -> Result<Vec<Arc<Node>>, ApiError> {
        self.read_objects(keys).await?;
        let mut nodes = Vec::from_iter(keys.iter().filter_map(|key| self.nodes.get(key).cloned()));
        nodes.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Ok(nodes)
    }

    /// The API has no index of owners, so this lists every type in the owners' namespaces.
    async fn candidates(
        &mut self,
        owners: &[Identity],
        links: Links,
        limit: usize,
    ) -> Result<Vec<Vec<ObjectKey>>, ApiError> {
        let namespaces =
            BTreeSet::from_iter(owners.iter().map(|owner| owner.key.namespace.clone()));
        for namespace in &namespaces {
            self.list_all(&self.places(namespace, Served::is_collected))
                .await?;
        }
        if !owners.is_empty() {
            // A cluster-scoped dependent of a namespaced owner is invalid, and so rare that a user who may not
            // look for one is not warned. But it does block.
            let outside = self.places("", |served| {
                served.is_collected() && !served.known.namespaced
            });
            self.try_to_list(&outside).await?;
        }
        let candidates_of = |owner: &Identity| {
            let all = self.dependents.get(&owner.uid).into_iter().flatten();
            all.filter(|(_, blocks)| links == Links::All || **blocks)
                .map(|(key, _)| key.clone())
                .take(limit)
                .collect()
        };
        Ok(owners.iter().map(candidates_of).collect())
    }

    async fn contents(&mut self, key: &ObjectKey) -> Result<Contents, ApiError> {
        let places = match Container::of(&key.resource) {
            None => return Ok(Contents::new()),
            Some(Container::Definition) => vec![GroupResource::from(&*key.name).key("", "")],
            Some(Container::Namespace) => self.places_in_namespace(key).await?,
        };
        self.list(&places).await?;
        let counts = places.iter().map(|place| {
            let count = self.within(place, None).count();
            (place.resource.clone(), count as i64)
        });
        Ok(counts.filter(|(_, count)| *count > 0).collect())
    }

    async fn protected_within(&mut self, _: &ObjectKey) -> Result<Option<ObjectKey>, ApiError> {
        Ok(None)
    }

    async fn page(
        &mut self,
        resource: &GroupResource,
        namespace: Option<&str>,
        after: Option<&ObjectKey>,
    ) -> Result<Vec<Arc<Node>>, ApiError> {
        let place = resource.key(namespace.unwrap_or_default(), "");
        self.list(std::slice::from_ref(&place)).await?;
        loop {
            let keys = self.within(&place, after).map(|node| node.key.clone());
            let keys = Vec::from_iter(keys.filter(|key| Some(key) != after).take(PAGE_OBJECTS));
            // Objects that have gone since the list are dropped from it, so this ends.
            let page = self.objects(&keys).await?;
            if keys.is_empty() || !page.is_empty() {
                return Ok(page);
            }
        }
    }
}

impl Cluster {
    /// The types that a namespace may hold, listed.
    async fn places_in_namespace(&mut self, key: &ObjectKey) -> Result<Vec<ObjectKey>, ApiError> {
        if let Some(named) = self.described.get(key).and_then(types_left_in) {
            let places = Vec::from_iter(named.iter().map(|resource| resource.key(&key.name, "")));
            self.list(&places).await?;
            if places
                .iter()
                .any(|place| self.within(place, None).next().is_some())
            {
                return Ok(places);
            }
        }
        let places = self.places(&key.name, Served::is_stored);
        self.list_all(&places).await?;
        Ok(places)
    }

    /// Lists every type that can be terminating, in one namespace or in all.
    async fn list_everything(
        &mut self,
        namespace: Option<&str>,
    ) -> Result<Vec<ObjectKey>, ApiError> {
        let places = self.places(namespace.unwrap_or_default(), Served::is_collected);
        self.list_all(&places).await?;
        Ok(places)
    }
}

/// The types that the namespace controller says are left, if its last pass went through all of them. Nothing can
/// be created in a terminating namespace, so no other type needs a look.
fn types_left_in(namespace: &Value) -> Option<Vec<GroupResource>> {
    let conditions = namespace.list("status.conditions");
    let condition = |kind: &str| {
        conditions
            .iter()
            .find(|condition| condition["type"] == kind)
    };
    for failure in ["Discovery", "GroupVersionParsing", "Content"] {
        condition(&format!("NamespaceDeletion{failure}Failure"))
            .filter(|found| found["status"] == "False")?;
    }
    let message = condition("NamespaceContentRemaining")?.text("message");
    let entries = message
        .strip_prefix("Some resources are remaining: ")?
        .split(", ");
    let names = entries.map(|entry| Some(entry.split_once(" has ")?.0.trim_end_matches('.')));
    let names: Vec<_> = names.collect::<Option<_>>()?;
    // While there are Pods, a pass stops at them.
    (!names.contains(&"pods")).then(|| names.into_iter().map(GroupResource::from).collect())
}

impl Source for Cluster {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn has_collector(&self) -> bool {
        true
    }

    fn types(&self) -> Vec<Type> {
        let types = self.api.discovery.types.values();
        types.map(|served| served.known.clone()).collect()
    }

    fn may_read(&self, _: &ObjectKey) -> bool {
        true
    }

    fn may_find(&self, _: &ObjectKey) -> bool {
        true
    }

    async fn require_readable(&mut self, key: &ObjectKey) -> Result<(), ApiError> {
        Ok(self.read_described(key).await?)
    }

    async fn describe(&mut self, key: &ObjectKey) -> Result<Option<(Arc<Node>, Value)>, ApiError> {
        if let Err(status) = self.read_described(key).await {
            self.note_failed_read(key, status)?;
        }
        let object = self.described.get(key).cloned().unwrap_or_default();
        Ok(self.nodes.get(key).map(|node| (node.clone(), object)))
    }

    async fn whole(&mut self, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
        Ok(self.api.get(key, Extent::Whole).await?)
    }

    async fn terminating_among(
        &mut self,
        keys: &[ObjectKey],
    ) -> Result<Vec<Terminating>, ApiError> {
        let nodes = self.objects(keys).await?;
        Ok(nodes
            .iter()
            .filter_map(|node| Terminating::of(node))
            .collect())
    }

    async fn terminating_in(
        &mut self,
        resource: &GroupResource,
        namespace: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Terminating>, ApiError> {
        let place = resource.key(namespace.unwrap_or_default(), "");
        self.list(std::slice::from_ref(&place)).await?;
        let found = self
            .within(&place, None)
            .filter_map(|node| Terminating::of(node));
        Ok(found.take(limit).collect())
    }

    async fn oldest_terminating(
        &mut self,
        namespace: Option<&str>,
        after: (i64, &str),
        limit: usize,
    ) -> Result<Vec<Terminating>, ApiError> {
        let places = self.list_everything(namespace).await?;
        let nodes = places.iter().flat_map(|place| self.within(place, None));
        let mut found = Vec::from_iter(nodes.filter_map(|node| Terminating::of(node)));
        found.retain(|object| (object.since, object.uid.as_str()) > after);
        found.sort_unstable_by(|a, b| (a.since, &a.uid).cmp(&(b.since, &b.uid)));
        found.truncate(limit);
        Ok(found)
    }

    async fn search(&mut self, search: &Search<'_>) -> Result<Vec<ObjectKey>, ApiError> {
        let places = match search.resource {
            None => self.list_everything(search.namespace).await?,
            Some(resource) => {
                let places = vec![resource.key(search.namespace.unwrap_or_default(), "")];
                self.list(&places).await?;
                places
            }
        };
        let nodes = places
            .iter()
            .flat_map(|place| self.within(place, search.after));
        let keys = nodes.map(|node| &node.key).filter(|key| {
            Some(*key) != search.after && key.name.to_lowercase().contains(search.text)
        });
        Ok(keys.take(search.limit).cloned().collect())
    }

    async fn counts(&mut self) -> Result<Vec<Count>, ApiError> {
        let mut counts = Vec::new();
        for place in self.list_everything(None).await? {
            let nodes = || self.within(&place, None);
            let objects = nodes().count() as i64;
            if objects > 0 || self.is_listed(&place) {
                counts.push(Count {
                    resource: place.resource.clone(),
                    objects,
                    terminating: nodes()
                        .filter(|node| node.metadata.is_terminating())
                        .count() as i64,
                });
            }
        }
        Ok(counts)
    }

    async fn obstacles(
        &mut self,
        node: &Arc<Node>,
        object: &Value,
    ) -> Result<Vec<Obstacle>, ApiError> {
        Box::pin(self.find_obstacles(node, object)).await
    }

    async fn obstacle_to_delete(&mut self, key: &ObjectKey) -> Result<Option<Obstacle>, ApiError> {
        Ok(Box::pin(self.try_to_delete(key)).await)
    }

    fn take_unread(&mut self) -> Vec<Unread> {
        let all = std::mem::take(&mut self.unread).into_iter();
        all.map(|(why, resources)| Unread {
            why,
            resources: Vec::from_iter(resources),
        })
        .collect()
    }
}
