//! Reading lists and objects into nodes, each once and a few at a time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::Value;

use super::Cluster;
use super::api::{Api, CONCURRENCY, Extent, Freshness, Pages, unreachable};
use super::discovery::Served;
use crate::cli::report::Bar;
use crate::lifecycle::Node;
use crate::meta::{ApiError, GroupResource, Metadata, Object, ObjectKey, Revision, Status};
use crate::registry::catalog::resource::builtin_strategy;
use crate::schema::builtin;

/// The most objects that are kept in memory.
const MOST_NODES: usize = 1_000_000;
/// For more objects of a type in a namespace than this, one list is cheaper than a request for each.
const MOST_SINGLE_READS: usize = 16;

#[derive(Deserialize)]
pub(super) struct Partial {
    pub metadata: Metadata,
}

impl Cluster {
    /// The places of some types in one namespace, or in all if it is empty.
    pub(super) fn places(&self, namespace: &str, wanted: fn(&Served) -> bool) -> Vec<ObjectKey> {
        let types = self.api.discovery.types.values();
        types
            .filter(|served| wanted(served) && (served.known.namespaced || namespace.is_empty()))
            .map(|served| served.known.resource.key(namespace, ""))
            .collect()
    }

    /// Lists some places, and notes those that cannot be read. A user who may not list a type in all
    /// namespaces gets that of the kubeconfig's context.
    pub(super) async fn list(&mut self, places: &[ObjectKey]) -> Result<(), ApiError> {
        self.try_to_list(places).await?;
        let own = self.api.client.context.namespace().to_owned();
        let mut narrower = Vec::new();
        for place in places {
            let served = self.api.served(&place.resource);
            if place.namespace.is_empty()
                && served.is_ok_and(|served| served.known.namespaced)
                && self.failure(place).is_some_and(|status| status.code == 403)
            {
                narrower.push(place.resource.key(&own, ""));
            }
        }
        self.try_to_list(&narrower).await?;
        for place in places {
            let Some(status) = self.failure(place) else {
                continue;
            };
            let why = if status.code != 403 {
                status.message.clone()
            } else if place.namespace.is_empty() && self.is_listed(&place.resource.key(&own, "")) {
                format!("you may not list them outside {own}")
            } else {
                "you may not list them".to_owned()
            };
            self.note_unread(why, &place.resource);
        }
        Ok(())
    }

    /// As `list`, for a question that any type may matter to, and so also one of an unavailable API.
    pub(super) async fn list_all(&mut self, places: &[ObjectKey]) -> Result<(), ApiError> {
        self.note_unavailable_apis();
        self.list(places).await
    }

    pub(super) fn failure(&self, place: &ObjectKey) -> Option<&Status> {
        let failure = self.listed.get(place)?.as_ref().err().map(Box::as_ref);
        failure.filter(|_| !self.is_listed(place))
    }

    /// Whether a list has been read that would have had the object, or all of the place.
    pub(super) fn is_listed(&self, key: &ObjectKey) -> bool {
        let places = ["", &key.namespace].map(|namespace| key.resource.key(namespace, ""));
        let mut outcomes = places.iter().filter_map(|place| self.listed.get(place));
        outcomes.any(Result::is_ok)
    }

    /// Fails only if the user's credentials do.
    pub(super) async fn try_to_list(&mut self, places: &[ObjectKey]) -> Result<(), ApiError> {
        let mut places = places.to_vec();
        places.retain(|place| !self.listed.contains_key(place) && !self.is_listed(place));
        self.read_lists(places, Extent::Metadata).await
    }

    async fn read_lists(&mut self, places: Vec<ObjectKey>, extent: Extent) -> Result<(), ApiError> {
        if places.is_empty() {
            return Ok(());
        }
        let total = places.len() as u64;
        let bar = self.shows_progress.then(|| Bar::new("reading types"));
        let held = Arc::new(AtomicUsize::new(self.nodes.len()));
        let mut lists = Vec::new();
        for place in places {
            let api = self.api.clone();
            lists.push(read_list(api, place, extent, self.freshness, held.clone()));
        }
        let mut lists = stream::iter(lists).buffer_unordered(CONCURRENCY);
        let mut done = 0;
        while let Some((place, nodes, outcome)) = lists.next().await {
            if let Err(status) = &outcome
                && status.code == 401
            {
                return Err(status.clone().into());
            }
            nodes.into_iter().for_each(|node| self.insert(node, extent));
            if !self.is_listed(&place) {
                self.listed.insert(place, outcome);
            }
            done += 1;
            bar.iter()
                .for_each(|bar| bar.show("reading types", done, total));
        }
        Ok(())
    }

    /// Makes sure that `nodes` has those of some objects that exist, with their bodies if the engine needs them.
    pub(super) async fn read_objects(&mut self, keys: &[ObjectKey]) -> Result<(), ApiError> {
        let wanted =
            BTreeSet::from_iter(keys.iter().filter(|key| self.needs_reading(key)).cloned());
        let wanted = Vec::from_iter(wanted);
        let mut places = Vec::new();
        for some in
            wanted.chunk_by(|a, b| (&a.resource, &a.namespace) == (&b.resource, &b.namespace))
        {
            if some.len() > MOST_SINGLE_READS {
                places.push(some[0].resource.key(&some[0].namespace, ""));
            }
        }
        let (whole, partial): (_, Vec<_>) = places
            .into_iter()
            .partition(|place| extent_of(&place.resource) == Extent::Whole);
        self.try_to_list(&partial).await?;
        self.read_lists(whole, Extent::Whole).await?;
        let mut reads = Vec::new();
        for key in wanted {
            if self.needs_reading(&key) {
                reads.push(read_object(self.api.clone(), key));
            }
        }
        let mut reads = stream::iter(reads).buffer_unordered(CONCURRENCY);
        while let Some((key, answer)) = reads.next().await {
            match answer {
                Ok(object) => self.keep(&key, object)?,
                Err(status) => self.note_failed_read(&key, status)?,
            }
        }
        Ok(())
    }

    fn needs_reading(&self, key: &ObjectKey) -> bool {
        // Every object is asked for its CRD, and a built-in one without a group has none.
        let cannot_exist = key.resource.is_definitions() && !key.name.contains('.');
        if cannot_exist || self.settled.contains(key) {
            return false;
        }
        if self.nodes.contains_key(key) {
            return extent_of(&key.resource) == Extent::Whole;
        }
        !self.is_listed(key)
    }

    /// Reads one object for an explanation. A CRD comes whole, for its conditions.
    pub(super) async fn read_described(&mut self, key: &ObjectKey) -> Result<(), Box<Status>> {
        if self.described.contains_key(key) {
            return Ok(());
        }
        let mut extent = extent_of(&key.resource);
        if key.resource.is_definitions() {
            extent = Extent::Whole;
        }
        let object = self.api.get(key, extent).await?;
        self.keep(key, object.clone())?;
        self.described
            .insert(key.clone(), object.unwrap_or_default());
        Ok(())
    }

    pub(super) fn note_failed_read(
        &mut self,
        key: &ObjectKey,
        status: Box<Status>,
    ) -> Result<(), ApiError> {
        match status.code {
            401 => return Err(status.into()),
            403 => self.note_unread("you may not get them", &key.resource),
            _ => self.note_unread(status.message, &key.resource),
        }
        self.settled.insert(key.clone());
        Ok(())
    }

    fn keep(&mut self, key: &ObjectKey, object: Option<Value>) -> Result<(), Box<Status>> {
        match object {
            Some(object) => self.insert(node_of(&key.resource, &object)?, Extent::Whole),
            None => drop(self.nodes.remove(key)),
        }
        self.settled.insert(key.clone());
        Ok(())
    }

    /// A list of metadata does not replace what a read of its own has given.
    fn insert(&mut self, node: Node, extent: Extent) {
        if extent == Extent::Whole {
            self.settled.insert(node.key.clone());
        } else if self.nodes.contains_key(&node.key) {
            return;
        }
        for reference in &node.metadata.owner_references {
            let dependents = self.dependents.entry(reference.uid.clone()).or_default();
            *dependents.entry(node.key.clone()).or_default() |= reference.blocks();
        }
        self.nodes.insert(node.key.clone(), Arc::new(node));
    }

    /// The nodes that have been read of a place, in order, from a key on.
    pub(super) fn within<'a>(
        &'a self,
        place: &'a ObjectKey,
        from: Option<&ObjectKey>,
    ) -> impl Iterator<Item = &'a Arc<Node>> + use<'a> {
        let start = from.filter(|from| *from > place).unwrap_or(place).clone();
        let nodes = self.nodes.range(start..).map(|(_, node)| node);
        nodes.take_while(|node| {
            node.key.resource == place.resource
                && (place.namespace.is_empty() || node.key.namespace == place.namespace)
        })
    }
}

/// A CRD's body matters to the engine only for crdlite's own annotations, which Kubernetes ignores.
fn extent_of(resource: &GroupResource) -> Extent {
    let example = Node::new(resource.key("", ""), Revision::ZERO, Metadata::default());
    if example.needs_body() && !resource.is_definitions() {
        Extent::Whole
    } else {
        Extent::Metadata
    }
}

pub(super) fn node_with(resource: &GroupResource, metadata: Metadata) -> Node {
    let key = resource.key(&metadata.namespace, &metadata.name);
    let revision = metadata.resource_version.parse().unwrap_or_default();
    Node::new(key, revision, metadata)
}

fn node_of(resource: &GroupResource, object: &Value) -> Result<Node, Box<Status>> {
    let malformed = |_| unreachable("an object's metadata is malformed".to_owned());
    let mut node = node_with(resource, object.metadata().map_err(malformed)?);
    if extent_of(resource) == Extent::Whole {
        node.read_body(object);
        // Kubernetes ignores the annotation.
        node.protection = None;
        let mut kinds = builtin::kinds().iter();
        let kind = kinds.find(|kind| kind.group.is_empty() && kind.plural == resource.as_str());
        node.grace_period = kind
            .and_then(|kind| builtin_strategy(kind, Default::default()).grace_period(object, None));
    }
    Ok(node)
}

async fn read_object(
    api: Arc<Api>,
    key: ObjectKey,
) -> (ObjectKey, Result<Option<Value>, Box<Status>>) {
    let answer = api.get(&key, extent_of(&key.resource)).await;
    (key, answer)
}

/// Gives what it has read, even if the rest fails. `held` counts the objects of all lists.
async fn read_list(
    api: Arc<Api>,
    place: ObjectKey,
    extent: Extent,
    freshness: Freshness,
    held: Arc<AtomicUsize>,
) -> (ObjectKey, Vec<Node>, Result<(), Box<Status>>) {
    let mut pages = Pages::new(&api, &place, extent);
    pages.freshness = freshness;
    let mut nodes = Vec::new();
    let outcome = loop {
        if held.load(Ordering::Relaxed) >= MOST_NODES {
            break Err(unreachable(format!(
                "{MOST_NODES} objects are the most that are read"
            )));
        }
        match next_nodes(&mut pages, &place.resource, extent).await {
            Ok(Some(page)) => {
                held.fetch_add(page.len(), Ordering::Relaxed);
                nodes.extend(page);
            }
            Ok(None) => break Ok(()),
            Err(status) => break Err(status),
        }
    };
    (place, nodes, outcome)
}

async fn next_nodes(
    pages: &mut Pages<'_>,
    resource: &GroupResource,
    extent: Extent,
) -> Result<Option<Vec<Node>>, Box<Status>> {
    if extent == Extent::Whole {
        let nodes = |page: Vec<Value>| page.iter().map(|each| node_of(resource, each)).collect();
        return pages.next().await?.map(nodes).transpose();
    }
    let node = |partial: Partial| node_with(resource, partial.metadata);
    let page: Option<Vec<Partial>> = pages.next().await?;
    Ok(page.map(|page| page.into_iter().map(node).collect()))
}
