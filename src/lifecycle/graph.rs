//! All that the engine knows of the world.

use std::sync::Arc;

use serde_json::Value;

use super::{Policy, Protection, Rules, usage};
use crate::meta::{ApiError, GroupResource, Lookup, Metadata, ObjectKey, Revision, Uid};

/// One question is answered from about this many objects at most.
pub(crate) const MOST_OBJECTS: usize = 100_000;

/// Objects, their owner references and their containers.
///
/// A graph only finds things, and decides nothing. Each method can be answered from discovery and paged lists,
/// so a graph need not be this server's store.
pub(crate) trait Graph: Send {
    fn rules(&self) -> Rules {
        Rules::Crdlite
    }

    /// Whether an owner reference may name this version of a type. Kubernetes needs one that is served.
    fn knows_version(&self, _resource: &GroupResource, _version: &str) -> bool {
        true
    }

    /// The kind of an API group that [`find_kind`] chooses, among those that are served or else once were.
    fn kind(
        &mut self,
        group: &str,
        spelling: &str,
    ) -> impl Future<Output = Result<Option<KnownKind>, ApiError>> + Send;

    /// The objects that exist under some keys, ordered by key.
    fn objects(
        &mut self,
        keys: &[ObjectKey],
    ) -> impl Future<Output = Result<Vec<Arc<Node>>, ApiError>> + Send;

    /// For each owner, up to `limit` objects that may have such a reference to its uid. A shorter list misses
    /// none. It may name too many, because the engine reads each one.
    fn candidates(
        &mut self,
        owners: &[Identity],
        links: Links,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<Vec<ObjectKey>>, ApiError>> + Send;

    /// What a CRD or a namespace holds. Any other object holds nothing.
    fn contents(
        &mut self,
        key: &ObjectKey,
    ) -> impl Future<Output = Result<Contents, ApiError>> + Send;

    /// One of the objects in a CRD or a namespace that refuse every DELETE. Only crdlite has such objects.
    fn protected_within(
        &mut self,
        container: &ObjectKey,
    ) -> impl Future<Output = Result<Option<ObjectKey>, ApiError>> + Send;

    /// The next objects of a type, in one namespace or in all, ordered by key. It is empty only at the end.
    fn page(
        &mut self,
        resource: &GroupResource,
        namespace: Option<&str>,
        after: Option<&ObjectKey>,
    ) -> impl Future<Output = Result<Vec<Arc<Node>>, ApiError>> + Send;
}

/// So that an overlay can borrow its base.
impl<G: Graph> Graph for &mut G {
    fn rules(&self) -> Rules {
        G::rules(self)
    }

    fn knows_version(&self, resource: &GroupResource, version: &str) -> bool {
        G::knows_version(self, resource, version)
    }

    async fn kind(&mut self, group: &str, spelling: &str) -> Result<Option<KnownKind>, ApiError> {
        G::kind(self, group, spelling).await
    }

    async fn objects(&mut self, keys: &[ObjectKey]) -> Result<Vec<Arc<Node>>, ApiError> {
        G::objects(self, keys).await
    }

    async fn candidates(
        &mut self,
        owners: &[Identity],
        links: Links,
        limit: usize,
    ) -> Result<Vec<Vec<ObjectKey>>, ApiError> {
        G::candidates(self, owners, links, limit).await
    }

    async fn contents(&mut self, key: &ObjectKey) -> Result<Contents, ApiError> {
        G::contents(self, key).await
    }

    async fn protected_within(
        &mut self,
        container: &ObjectKey,
    ) -> Result<Option<ObjectKey>, ApiError> {
        G::protected_within(self, container).await
    }

    async fn page(
        &mut self,
        resource: &GroupResource,
        namespace: Option<&str>,
        after: Option<&ObjectKey>,
    ) -> Result<Vec<Arc<Node>>, ApiError> {
        G::page(self, resource, namespace, after).await
    }
}

/// The number of objects of each type that has any.
pub(crate) type Contents = Vec<(GroupResource, i64)>;

/// Where the objects of a kind are, or were, stored.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KnownKind {
    pub resource: GroupResource,
    pub namespaced: bool,
}

/// As in Kubernetes, a reference may write a kind as it was defined or all in lower case.
pub(crate) fn find_kind(kinds: &[(String, KnownKind)], spelling: &str) -> Option<KnownKind> {
    let exact = kinds.iter().find(|(kind, _)| kind == spelling);
    let lower = || {
        kinds
            .iter()
            .find(|(kind, _)| kind.to_ascii_lowercase() == spelling)
    };
    exact.or_else(lower).map(|(_, known)| known.clone())
}

/// A choice among owner references.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Links {
    All,
    /// Those with `blockOwnerDeletion`.
    Blocking,
}

/// One object, as opposed to a later one of the same name.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identity {
    pub key: ObjectKey,
    pub uid: Uid,
}

/// One version of an object, reduced to what deletion depends on.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub key: ObjectKey,
    /// A later write has a higher one.
    pub revision: Revision,
    /// Without the labels.
    pub metadata: Metadata,
    /// The period that a first DELETE gives it. None if its type is not graceful.
    pub grace_period: Option<i64>,
    /// Only a namespace has these.
    pub spec_finalizers: Vec<String>,
    pub protection: Option<Protection>,
    /// The objects that it keeps in use, as a Pod does its claims.
    pub uses: Vec<ObjectKey>,
}

impl Node {
    /// If `needs_body` then says so, the node is complete only after `read_body`.
    pub(crate) fn new(key: ObjectKey, revision: Revision, mut metadata: Metadata) -> Self {
        metadata.labels.clear();
        Self {
            key,
            revision,
            metadata,
            grace_period: None,
            spec_finalizers: Vec::new(),
            protection: None,
            uses: Vec::new(),
        }
    }

    /// For most types the metadata is enough, and the rest of an object is never parsed.
    pub(crate) fn needs_body(&self) -> bool {
        let resource = &self.key.resource;
        resource.is_namespaces()
            || (resource.is_definitions() && !self.metadata.is_terminating())
            || usage::is_user(resource)
    }

    pub(crate) fn read_body(&mut self, object: &Value) {
        if self.key.resource.is_namespaces() {
            self.spec_finalizers = object.texts("spec.finalizers").map(str::to_owned).collect();
        } else if self.key.resource.is_definitions() {
            self.protection = Policy::read(object.at("metadata.annotations")).0.protection;
        }
        self.uses = usage::used_by(self, object);
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity {
            key: self.key.clone(),
            uid: self.metadata.uid.clone(),
        }
    }
}
