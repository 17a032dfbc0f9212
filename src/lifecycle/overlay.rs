//! A graph as it would be after some actions, which changes nothing in the graph beneath.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Action, Container, Contents, Graph, Identity, KnownKind, Links, Node, Rules};
use crate::meta::{ApiError, GroupResource, ObjectKey, Revision, Uid};

/// Above any real revision, so that what the overlay changes counts as written last.
const FIRST_REVISION: Revision = Revision(i64::MAX / 2);

/// Whether a revision was made up by an overlay, for a change that is not committed yet.
pub(crate) fn is_uncommitted(revision: Revision) -> bool {
    revision >= FIRST_REVISION
}

pub(crate) struct Overlay<G> {
    pub base: G,
    /// None for an object that has been removed.
    changed: HashMap<ObjectKey, Option<Arc<Node>>>,
    /// How many objects of a type have been removed from a container.
    removed: HashMap<(ObjectKey, GroupResource), i64>,
    /// All the candidates of some owners, by uid. A cascade asks about each owner several times.
    candidates: HashMap<Uid, Vec<ObjectKey>>,
    revision: Revision,
}

impl<G: Graph> Overlay<G> {
    pub(crate) fn new(base: G) -> Self {
        Self {
            base,
            changed: HashMap::new(),
            removed: HashMap::new(),
            candidates: HashMap::new(),
            revision: FIRST_REVISION,
        }
    }

    pub(crate) fn changed_objects(&self) -> usize {
        self.changed.len()
    }

    /// An object that was read earlier, as it is now. None if it has been removed.
    pub(crate) fn current(&self, node: &Arc<Node>) -> Option<Arc<Node>> {
        match self.changed.get(&node.key) {
            Some(changed) => changed.clone(),
            None => Some(node.clone()),
        }
    }

    /// Does what a commit of the action would. Its target must be current.
    pub(crate) async fn apply(&mut self, action: &Action) -> Result<(), ApiError> {
        match action.result() {
            Some(node) => self.write(node).await?,
            None => self.remove(&action.target.key),
        }
        Ok(())
    }

    /// Stores a new version, or removes the object if it is terminating and nothing keeps it.
    pub(crate) async fn write(&mut self, mut node: Node) -> Result<(), ApiError> {
        let is_released = node.metadata.is_terminating() && node.holds().is_empty();
        // Kubernetes lets a container go with its last finalizer, and strands what is in it.
        let strands = self.rules() == Rules::Kubernetes;
        if is_released && (strands || self.contents(&node.key).await?.is_empty()) {
            self.remove(&node.key);
        } else {
            self.revision = self.revision + 1;
            node.revision = self.revision;
            self.changed.insert(node.key.clone(), Some(Arc::new(node)));
        }
        Ok(())
    }

    fn remove(&mut self, key: &ObjectKey) {
        self.changed.insert(key.clone(), None);
        for container in Container::around(key) {
            let place = (container, key.resource.clone());
            *self.removed.entry(place).or_default() += 1;
        }
    }
}

impl<G: Graph> Graph for Overlay<G> {
    fn rules(&self) -> Rules {
        self.base.rules()
    }

    fn knows_version(&self, resource: &GroupResource, version: &str) -> bool {
        self.base.knows_version(resource, version)
    }

    async fn kind(&mut self, group: &str, spelling: &str) -> Result<Option<KnownKind>, ApiError> {
        self.base.kind(group, spelling).await
    }

    async fn objects(&mut self, keys: &[ObjectKey]) -> Result<Vec<Arc<Node>>, ApiError> {
        let mut nodes = Vec::new();
        let mut unchanged = Vec::new();
        for key in keys {
            match self.changed.get(key) {
                Some(changed) => nodes.extend(changed.clone()),
                None => unchanged.push(key.clone()),
            }
        }
        nodes.extend(self.base.objects(&unchanged).await?);
        nodes.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(nodes)
    }

    /// No action adds a reference, so the candidates of the base miss none.
    async fn candidates(
        &mut self,
        owners: &[Identity],
        links: Links,
        limit: usize,
    ) -> Result<Vec<Vec<ObjectKey>>, ApiError> {
        let mut unknown = owners.to_vec();
        unknown.retain(|owner| !self.candidates.contains_key(&owner.uid));
        // With room for one more, a list that fills the limit can still be seen to be whole.
        let fetched = self.base.candidates(&unknown, links, limit + 1).await?;
        let mut partial = HashMap::new();
        for (owner, keys) in unknown.into_iter().zip(fetched) {
            if links == Links::All && keys.len() <= limit {
                self.candidates.insert(owner.uid, keys);
            } else {
                partial.insert(owner.uid, keys);
            }
        }
        let first_of = |owner: &Identity| {
            let keys = self
                .candidates
                .get(&owner.uid)
                .or_else(|| partial.get(&owner.uid));
            keys.into_iter().flatten().take(limit).cloned().collect()
        };
        Ok(owners.iter().map(first_of).collect())
    }

    async fn contents(&mut self, key: &ObjectKey) -> Result<Contents, ApiError> {
        let mut contents = self.base.contents(key).await?;
        contents.retain_mut(|(resource, count)| {
            let place = (key.clone(), resource.clone());
            *count -= self.removed.get(&place).unwrap_or(&0);
            *count > 0
        });
        Ok(contents)
    }

    /// No action changes a protected object.
    async fn protected_within(&mut self, key: &ObjectKey) -> Result<Option<ObjectKey>, ApiError> {
        self.base.protected_within(key).await
    }

    async fn page(
        &mut self,
        resource: &GroupResource,
        namespace: Option<&str>,
        after: Option<&ObjectKey>,
    ) -> Result<Vec<Arc<Node>>, ApiError> {
        let mut after = after.cloned();
        loop {
            let page = self.base.page(resource, namespace, after.as_ref()).await?;
            let left: Vec<_> = page.iter().filter_map(|node| self.current(node)).collect();
            match page.last() {
                Some(last) if left.is_empty() => after = Some(last.key.clone()),
                _ => return Ok(left),
            }
        }
    }
}
