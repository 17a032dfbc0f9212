//! An object's owners and dependents, for a drawing.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Serialize;

use super::Name;
use super::source::Source;
use crate::lifecycle::{self, Container, Emptying, Graph, Hold, Links, Node, Propagation};
use crate::meta::{ApiError, ObjectKey};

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
    /// Its own holds, as against the dependents or the contents that it waits for.
    held_by: Vec<String>,
    role: Role,
}

/// What an object has to do with the deletion of the one that was asked about.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
enum Role {
    /// That deletion waits for it, and it is a root cause.
    Blocks,
    /// That deletion waits for it, but it only waits for others in turn.
    Waits,
    /// That deletion does not wait for it, whatever holds it.
    Aside,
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

pub(crate) async fn relatives(
    source: &mut impl Source,
    key: &ObjectKey,
) -> Result<Relatives, ApiError> {
    let root = source.objects(std::slice::from_ref(key)).await?.pop();
    let root = root.ok_or_else(|| ApiError::NotFound(key.clone()))?;
    let mut family = vec![root.clone()];
    let mut generations = vec![0];
    let mut incomplete = false;
    let mut seen = HashSet::from([key.clone()]);
    for direction in [-1, 1] {
        let mut members = vec![root.clone()];
        for distance in 1..=GENERATIONS + 1 {
            let mut keys = match direction {
                -1 => owners_of(source, &members).await?,
                _ => dependents_of(source, &members).await?,
            };
            keys.retain(|key| source.may_read(key) && seen.insert(key.clone()));
            let room = if distance > GENERATIONS { 0 } else { WIDTH };
            incomplete |= keys.len() > room;
            keys.truncate(room);
            members = source.objects(&keys).await?;
            generations.extend(members.iter().map(|_| direction * distance));
            family.extend(members.iter().cloned());
        }
    }
    let links = relations(source, &family).await?;
    let awaited = awaited(&root, &links);
    let members = family.iter().zip(generations).enumerate();
    let objects = members.map(|(position, (node, generation))| {
        describe(node, generation, awaited.contains(&position))
    });
    Ok(Relatives {
        objects: objects.collect(),
        links,
        incomplete,
    })
}

/// A CRD or a namespace counts as an owner while it is terminating.
async fn owners_of(
    source: &mut impl Source,
    members: &[Arc<Node>],
) -> Result<Vec<ObjectKey>, ApiError> {
    let mut keys = Vec::new();
    for member in members {
        for reference in member.metadata.owner_references.iter().take(WIDTH + 1) {
            keys.extend(lifecycle::locate(source, &member.key, reference).await?.key);
        }
        let containers = Vec::from_iter(Container::around(&member.key));
        let terminating = source.terminating_among(&containers).await?;
        keys.extend(terminating.into_iter().map(|container| container.key));
    }
    Ok(keys)
}

/// Those that block come first.
async fn dependents_of(
    source: &mut impl Source,
    members: &[Arc<Node>],
) -> Result<Vec<ObjectKey>, ApiError> {
    let mut keys = Vec::new();
    for member in members {
        let Some(emptying) = Emptying::under(source.rules(), member) else {
            continue;
        };
        let namespace = emptying.container.namespace(&member.key);
        for (resource, _) in source.contents(&member.key).await? {
            let page = source.terminating_in(&resource, namespace, WIDTH + 1);
            keys.extend(page.await?.into_iter().map(|held| held.key));
        }
    }
    let mut members = members.to_vec();
    members.sort_by_key(|member| !member.waits_in_foreground());
    let owners: Vec<_> = members.iter().map(|member| member.identity()).collect();
    for links in [Links::Blocking, Links::All] {
        for some in lifecycle::dependents(source, &owners, links, WIDTH * WIDTH).await? {
            keys.extend(some.found.iter().map(|dependent| dependent.key.clone()));
        }
    }
    Ok(keys)
}

/// The positions of the objects that the root's deletion waits for, its own included.
fn awaited(root: &Node, links: &[Relation]) -> Vec<usize> {
    let mut awaited = Vec::from_iter(root.metadata.is_terminating().then_some(0));
    let mut next = 0;
    while let Some(&owner) = awaited.get(next) {
        for link in links {
            if link.owner == owner && link.blocks && !awaited.contains(&link.dependent) {
                awaited.push(link.dependent);
            }
        }
        next += 1;
    }
    awaited
}

fn describe(node: &Node, generation: i32, is_awaited: bool) -> Relative {
    let holds = node.holds();
    let own = holds.iter().filter(|hold| hold.is_own());
    let held_by: Vec<_> = own
        .map(|hold| hold.finalizer().unwrap_or("grace period").to_owned())
        .collect();
    let terminating = node.metadata.is_terminating();
    let role = if !is_awaited {
        Role::Aside
    } else if terminating && held_by.is_empty() {
        Role::Waits
    } else {
        Role::Blocks
    };
    Relative {
        object: Name::from(&node.key),
        generation,
        terminating,
        finalizers: node.metadata.finalizers.clone(),
        in_grace_period: holds.contains(&Hold::GracePeriod),
        held_by,
        role,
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
