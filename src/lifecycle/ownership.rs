//! Who owns whom.
//!
//! Invariant: `locate` alone says which object a reference names. An object is collected for an owner, blocks
//! it and is orphaned from it by that one answer, so no owner waits for an object that will not be collected.
//! Under Kubernetes' rules a uid is enough to block, and an owner can wait for ever.

use std::sync::Arc;

use super::{Graph, Identity, Links, MOST_OBJECTS, Node, Propagation, Rules, awaited_dependents};
use crate::meta::{ApiError, ObjectKey, OwnerReference, split_api_version};

/// When candidates turn out not to be dependents, the next search asks for this many times more.
const WIDENING: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OwnerState {
    Alive,
    /// It is being deleted in the foreground, and waits for its dependents.
    Waiting,
    Gone,
    /// Its kind was never served, so it cannot be shown to be gone.
    UnknownKind,
    /// A namespaced kind cannot own a cluster-scoped object.
    OutOfScope,
}

/// What was found of the owner that one reference names.
#[derive(Debug)]
pub(crate) struct Owner {
    pub state: OwnerState,
    /// Where it would be stored, if it can be looked for.
    pub key: Option<ObjectKey>,
    pub node: Option<Arc<Node>>,
}

/// Where a reference leads. This reads no object, so the owner is given as gone.
pub(crate) async fn locate(
    graph: &mut impl Graph,
    dependent: &ObjectKey,
    reference: &OwnerReference,
) -> Result<Owner, ApiError> {
    let (group, version) = split_api_version(&reference.api_version);
    let kind = graph.kind(group, &reference.kind).await?;
    let (state, key) = match kind.filter(|kind| graph.knows_version(&kind.resource, version)) {
        None => (OwnerState::UnknownKind, None),
        Some(kind) if kind.namespaced && dependent.namespace.is_empty() => {
            (OwnerState::OutOfScope, None)
        }
        Some(kind) => {
            let namespace = if kind.namespaced {
                &dependent.namespace
            } else {
                ""
            };
            (
                OwnerState::Gone,
                Some(kind.resource.key(namespace, &reference.name)),
            )
        }
    };
    Ok(Owner {
        state,
        key,
        node: None,
    })
}

/// The owner for each of some references, each given with its dependent. An owner is matched by uid.
pub(crate) async fn find_owners(
    graph: &mut impl Graph,
    references: &[(&ObjectKey, &OwnerReference)],
) -> Result<Vec<Owner>, ApiError> {
    let mut owners = Vec::with_capacity(references.len());
    for (dependent, reference) in references {
        owners.push(locate(graph, dependent, reference).await?);
    }
    let keys = owners
        .iter()
        .filter_map(|owner| owner.key.clone())
        .collect();
    let nodes = read_each_once(graph, keys).await?;
    for (owner, (_, reference)) in owners.iter_mut().zip(references) {
        let found = owner.key.as_ref().and_then(|key| find(&nodes, key));
        if let Some(node) = found.filter(|node| node.metadata.uid == reference.uid) {
            let waits = node.waits_in_foreground();
            owner.state = if waits {
                OwnerState::Waiting
            } else {
                OwnerState::Alive
            };
            owner.node = Some(node.clone());
        }
    }
    Ok(owners)
}

async fn read_each_once(
    graph: &mut impl Graph,
    mut keys: Vec<ObjectKey>,
) -> Result<Vec<Arc<Node>>, ApiError> {
    keys.sort_unstable();
    keys.dedup();
    graph.objects(&keys).await
}

fn find<'a>(sorted: &'a [Arc<Node>], key: &ObjectKey) -> Option<&'a Arc<Node>> {
    let position = sorted.binary_search_by(|node| node.key.cmp(key));
    position.ok().map(|position| &sorted[position])
}

impl Node {
    pub(crate) fn references(&self) -> impl Iterator<Item = (&ObjectKey, &OwnerReference)> {
        let references = self.metadata.owner_references.iter();
        references.map(|reference| (&self.key, reference))
    }

    pub(crate) fn waits_in_foreground(&self) -> bool {
        awaited_dependents(&self.metadata) == Some(Propagation::Foreground)
    }

    /// Whether one of its references, of those that `links` chooses, names the owner.
    pub(crate) async fn depends_on(
        &self,
        graph: &mut impl Graph,
        owner: &Identity,
        links: Links,
    ) -> Result<bool, ApiError> {
        for reference in &self.metadata.owner_references {
            if reference.uid == owner.uid
                && links.include(reference)
                && (graph.rules() == Rules::Kubernetes
                    || locate(graph, &self.key, reference).await?.key.as_ref() == Some(&owner.key))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Links {
    pub(super) fn include(self, reference: &OwnerReference) -> bool {
        self == Self::All || reference.blocks()
    }
}

impl Propagation {
    /// The references that must all be gone before the policy's finalizer is removed.
    pub(crate) fn waits_for(self) -> Links {
        match self {
            Self::Foreground => Links::Blocking,
            Self::Orphan | Self::Background => Links::All,
        }
    }
}

/// Some dependents of one owner.
#[derive(Clone, Default)]
pub(crate) struct Dependents {
    pub found: Vec<Arc<Node>>,
    /// The search ended before the candidates did.
    pub may_be_more: bool,
}

impl Dependents {
    pub(super) fn may_exist(&self) -> bool {
        self.may_be_more || !self.found.is_empty()
    }
}

/// The dependents of each owner, until `enough` have been found for it or the search has grown too large.
pub(crate) async fn dependents(
    graph: &mut impl Graph,
    owners: &[Identity],
    links: Links,
    enough: usize,
) -> Result<Vec<Dependents>, ApiError> {
    let mut all = vec![Dependents::default(); owners.len()];
    let mut unfinished: Vec<usize> = (0..owners.len()).collect();
    let mut limit = 0;
    while !unfinished.is_empty() {
        let room = (2 * MOST_OBJECTS / unfinished.len()).max(2);
        let wider = enough.max(limit * WIDENING).min(room);
        let found: usize = all.iter().map(|some| some.found.len()).sum();
        if wider <= limit || found >= MOST_OBJECTS {
            break;
        }
        limit = wider;
        let asked: Vec<_> = unfinished.iter().map(|&at| owners[at].clone()).collect();
        let candidates = graph.candidates(&asked, links, limit).await?;
        let nodes = read_each_once(graph, candidates.concat()).await?;
        for (position, keys) in candidates.iter().enumerate() {
            let at = unfinished[position];
            let mut found = Vec::new();
            for key in keys {
                if let Some(node) = find(&nodes, key)
                    && node.depends_on(graph, &owners[at], links).await?
                {
                    found.push(node.clone());
                }
            }
            found.sort_unstable_by(|a, b| a.key.cmp(&b.key));
            let may_be_more = keys.len() == limit;
            all[at] = Dependents { found, may_be_more };
        }
        unfinished.retain(|&at| all[at].may_be_more && all[at].found.len() < enough);
    }
    Ok(all)
}
