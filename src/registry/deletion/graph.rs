//! The store, as the deletion engine reads it. It reads objects as they are stored, so no schema and no
//! conversion webhook is involved.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::lifecycle::{
    Container, Contents, Graph, Identity, KnownKind, Links, Node, Protection, find_kind,
};
use crate::meta::{ApiError, GroupResource, Metadata, ObjectKey};
use crate::registry::Editor;
use crate::registry::catalog::resource::builtin_strategy;
use crate::schema::builtin;
use crate::store::{Cursor, Range, Stored};

/// How many objects are in memory whole while they are turned into nodes.
const READ_AT_ONCE: usize = 512;

/// It remembers what kinds mean, so it serves one step or one question.
pub(crate) struct StoreGraph<'a> {
    editor: &'a Editor,
    /// By group and spelling.
    kinds: HashMap<String, HashMap<String, Option<KnownKind>>>,
}

impl<'a> StoreGraph<'a> {
    pub(crate) fn new(editor: &'a Editor) -> Self {
        let kinds = HashMap::new();
        Self { editor, kinds }
    }

    pub(crate) fn node(&self, stored: &Stored) -> Result<Arc<Node>, ApiError> {
        let metadata = stored.document.metadata()?;
        self.node_for_delete(stored, metadata, None).map(Arc::new)
    }

    /// The node for a DELETE that may ask for a grace period.
    pub(super) fn node_for_delete(
        &self,
        stored: &Stored,
        metadata: Metadata,
        requested: Option<i64>,
    ) -> Result<Node, ApiError> {
        let catalog = &self.editor.catalog;
        let mut node = Node::new(stored.key.clone(), stored.revision, metadata);
        node.protection = stored.document.is_protected().then_some(Protection::Always);
        let resource = &stored.key.resource;
        match catalog.builtin(resource) {
            Some(kind) if node.needs_body() => {
                let object = stored.document.to_value()?;
                node.read_body(&object);
                node.grace_period =
                    builtin_strategy(kind, catalog.features()).grace_period(&object, requested);
            }
            // Of the built-in kinds only Pods are graceful, and their bodies are always read.
            Some(_) => {}
            None => {
                if let Some(definition) = catalog.definition(resource) {
                    let body = || stored.document.to_value();
                    node.grace_period = definition.policy.effective_period(requested, body)?;
                }
            }
        }
        Ok(node)
    }

    fn served_kinds(&self, group: &str) -> Vec<(String, KnownKind)> {
        let catalog = &self.editor.catalog;
        let mut kinds = Vec::new();
        for kind in builtin::kinds().iter().filter(|kind| kind.group == group) {
            // The two Event APIs are stored as one type.
            let named = GroupResource::new(group, &kind.plural);
            let storage = catalog.builtin(&named).unwrap_or(kind);
            let known = KnownKind {
                resource: GroupResource::new(&storage.group, &storage.plural),
                namespaced: kind.namespaced,
            };
            kinds.push((kind.kind.clone(), known));
        }
        for definition in catalog.definitions() {
            if definition.resource.group() == group && definition.is_established() {
                let known = KnownKind {
                    resource: definition.resource.clone(),
                    namespaced: definition.namespaced,
                };
                kinds.push((definition.accepted.kind.clone(), known));
            }
        }
        kinds
    }
}

impl Graph for StoreGraph<'_> {
    async fn kind(&mut self, group: &str, spelling: &str) -> Result<Option<KnownKind>, ApiError> {
        if let Some(known) = self.kinds.get(group).and_then(|kinds| kinds.get(spelling)) {
            return Ok(known.clone());
        }
        let known = match find_kind(&self.served_kinds(group), spelling) {
            None => find_kind(&self.editor.store.known_kinds(group).await?, spelling),
            served => served,
        };
        let kinds = self.kinds.entry(group.to_owned()).or_default();
        kinds.insert(spelling.to_owned(), known.clone());
        Ok(known)
    }

    async fn objects(&mut self, keys: &[ObjectKey]) -> Result<Vec<Arc<Node>>, ApiError> {
        let mut nodes = Vec::with_capacity(keys.len());
        for some in keys.chunks(READ_AT_ONCE) {
            let mut missing = some.to_vec();
            // A reference may hold any name, and PostgreSQL cannot be asked for one with a NUL.
            missing.retain(|key| !key.name.contains('\0'));
            // A read of large objects is cut short, so only an empty one shows that the rest do not exist.
            while let found @ [_, ..] = &self.editor.store.get_many(&missing).await?[..] {
                let mut read = HashSet::new();
                for stored in found {
                    nodes.push(self.node(stored)?);
                    read.insert(&stored.key);
                }
                missing.retain(|key| !read.contains(key));
            }
        }
        nodes.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        Ok(nodes)
    }

    async fn candidates(
        &mut self,
        owners: &[Identity],
        links: Links,
        limit: usize,
    ) -> Result<Vec<Vec<ObjectKey>>, ApiError> {
        Ok(self.editor.store.links_to(owners, links, limit).await?)
    }

    async fn contents(&mut self, key: &ObjectKey) -> Result<Contents, ApiError> {
        match Container::of(&key.resource) {
            Some(container) => self.editor.contents(container, key).await,
            None => Ok(Contents::new()),
        }
    }

    async fn protected_within(&mut self, key: &ObjectKey) -> Result<Option<ObjectKey>, ApiError> {
        match self.editor.scope(key) {
            Some(scope) => Ok(self.editor.store.protected_in(&scope).await?),
            None => Ok(None),
        }
    }

    async fn page(
        &mut self,
        resource: &GroupResource,
        namespace: Option<&str>,
        after: Option<&ObjectKey>,
    ) -> Result<Vec<Arc<Node>>, ApiError> {
        let store = &self.editor.store;
        let mut cursor = Cursor::new(Range::within(resource, namespace), store.revision());
        if let Some(key) = after {
            cursor.pass(key);
        }
        let page = store.page(&mut cursor, READ_AT_ONCE).await?;
        page.iter().map(|stored| self.node(stored)).collect()
    }
}
