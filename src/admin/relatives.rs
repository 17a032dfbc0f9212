//! An object's owners and dependents, for a drawing.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Serialize;

use super::{Caller, Name};
use crate::lifecycle::{self, Container, Graph, Links, Node, Propagation};
use crate::meta::{ApiError, ObjectKey};
use crate::registry::StoreGraph;
use crate::store::{Cursor, Range, Revision};

/// Generations of owners, and of dependents.
const GENERATIONS: i32 = 3;
/// Objects in one generation.
const WIDTH: usize = 12;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Relatives {
    /// The first is the object that was asked about.
    objects: Vec<Relative>,
    links: Vec<Relation>,
    /// Whether some were left out for lack of room.
    incomplete: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Relative {
    object: Name,
    /// Negative for owners.
    generation: i32,
    terminating: bool,
    finalizers: Vec<String>,
    in_grace_period: bool,
}

/// Between two positions in `objects`.
#[derive(Debug, Serialize)]
struct Relation {
    owner: usize,
    dependent: usize,
    /// The owner is a CRD or a namespace that holds the dependent.
    contains: bool,
    /// The owner is waiting for the dependent now.
    blocks: bool,
}

impl Caller {
    pub(crate) async fn relatives(&self, key: &ObjectKey) -> Result<Relatives, ApiError> {
        let mut graph = StoreGraph::new(&self.registry.editor);
        let root = graph.objects(std::slice::from_ref(key)).await?.pop();
        let root = root.ok_or_else(|| ApiError::NotFound(key.clone()))?;
        let mut family = vec![root.clone()];
        let mut relatives = Relatives::default();
        relatives.objects.push(describe(&root, 0));
        let mut seen = HashSet::from([key.clone()]);
        for direction in [-1, 1] {
            let mut members = vec![root.clone()];
            for distance in 1..=GENERATIONS {
                let mut keys = match direction {
                    -1 => self.owners_of(&mut graph, &members).await?,
                    _ => self.dependents_of(&mut graph, &members).await?,
                };
                keys.retain(|key| self.may_read(key) && seen.insert(key.clone()));
                relatives.incomplete |= keys.len() > WIDTH;
                keys.truncate(WIDTH);
                members = graph.objects(&keys).await?;
                for member in &members {
                    relatives
                        .objects
                        .push(describe(member, direction * distance));
                    family.push(member.clone());
                }
            }
        }
        relatives.links = relations(&mut graph, &family).await?;
        Ok(relatives)
    }

    /// A CRD or a namespace counts as an owner while it is terminating.
    async fn owners_of(
        &self,
        graph: &mut StoreGraph<'_>,
        members: &[Arc<Node>],
    ) -> Result<Vec<ObjectKey>, ApiError> {
        let mut keys = Vec::new();
        for member in members {
            for reference in member.metadata.owner_references.iter().take(WIDTH + 1) {
                keys.extend(lifecycle::locate(graph, &member.key, reference).await?.key);
            }
            let containers = Vec::from_iter(Container::around(&member.key));
            let terminating = self.registry.store.terminating_among(&containers).await?;
            keys.extend(terminating.into_iter().map(|container| container.key));
        }
        Ok(keys)
    }

    /// Those that block come first.
    async fn dependents_of(
        &self,
        graph: &mut StoreGraph<'_>,
        members: &[Arc<Node>],
    ) -> Result<Vec<ObjectKey>, ApiError> {
        let mut keys = Vec::new();
        for member in members {
            let Some(emptying) = lifecycle::Emptying::of(member) else {
                continue;
            };
            for (resource, _) in graph.contents(&member.key).await? {
                let range = Range::within(&resource, emptying.container.namespace(&member.key));
                let mut cursor = Cursor::new(range, Revision::ZERO);
                let page = self
                    .registry
                    .store
                    .terminating_page(&mut cursor, WIDTH + 1)
                    .await?;
                keys.extend(page.into_iter().map(|held| held.key));
            }
        }
        let owners: Vec<_> = members.iter().map(|member| member.identity()).collect();
        for links in [Links::Blocking, Links::All] {
            for some in lifecycle::dependents(graph, &owners, links, WIDTH * WIDTH).await? {
                keys.extend(some.found.iter().map(|dependent| dependent.key.clone()));
            }
        }
        Ok(keys)
    }
}

fn describe(node: &Node, generation: i32) -> Relative {
    Relative {
        object: Name::from(&node.key),
        generation,
        terminating: node.metadata.is_terminating(),
        finalizers: node.metadata.finalizers.clone(),
        in_grace_period: node.holds().contains(&lifecycle::Hold::GracePeriod),
    }
}

async fn relations(
    graph: &mut impl Graph,
    family: &[Arc<Node>],
) -> Result<Vec<Relation>, ApiError> {
    let mut links = Vec::new();
    for (dependent, below) in family.iter().enumerate() {
        for (owner, above) in family.iter().enumerate() {
            let identity = above.identity();
            if below.depends_on(graph, &identity, Links::All).await? {
                let awaited = Propagation::Foreground.waits_for();
                let blocks = above.waits_in_foreground()
                    && below.depends_on(graph, &identity, awaited).await?;
                links.push(Relation {
                    owner,
                    dependent,
                    contains: false,
                    blocks,
                });
            }
            if above.metadata.is_terminating()
                && Container::around(&below.key).any(|key| key == above.key)
            {
                links.push(Relation {
                    owner,
                    dependent,
                    contains: true,
                    blocks: true,
                });
            }
        }
    }
    Ok(links)
}
