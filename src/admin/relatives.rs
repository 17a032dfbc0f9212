//! An object's owners and dependents, for a drawing.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::{Caller, Name};
use crate::lifecycle::{Container, Propagation, awaited_dependents};
use crate::meta::{ApiError, Metadata, ObjectKey};
use crate::registry::OwnerLookup;
use crate::store::{Cursor, Links, Range};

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

type Member = (ObjectKey, Metadata, i32);

impl Caller {
    pub(crate) async fn relatives(&self, key: &ObjectKey) -> Result<Relatives, ApiError> {
        let store = &self.registry.store;
        let stored = store
            .get(key)
            .await?
            .ok_or_else(|| ApiError::NotFound(key.clone()))?;
        let mut family: Vec<Member> = vec![(key.clone(), stored.document.metadata()?, 0)];
        let (mut seen, mut incomplete) = (HashSet::from([key.clone()]), false);
        for (direction, distance) in [-1, 1]
            .into_iter()
            .flat_map(|way| (0..GENERATIONS).map(move |n| (way, n)))
        {
            let from: Vec<_> = family
                .iter()
                .filter(|member| member.2 == direction * distance)
                .collect();
            let mut keys = match direction {
                -1 => self.owners_of(&from).await?,
                _ => self.dependents_of(&from).await?,
            };
            keys.retain(|key| self.may_read(key) && seen.insert(key.clone()));
            incomplete |= keys.len() > WIDTH;
            for key in keys.into_iter().take(WIDTH) {
                if let Some(stored) = store.get(&key).await? {
                    family.push((key, stored.document.metadata()?, direction * (distance + 1)));
                }
            }
        }
        let links = relations(&family);
        let describe = |(key, metadata, generation): Member| Relative {
            object: Name::from(&key),
            generation,
            terminating: metadata.is_terminating(),
            in_grace_period: metadata.deletion_grace_period_seconds > Some(0),
            finalizers: metadata.finalizers,
        };
        let objects = family.into_iter().map(describe).collect();
        Ok(Relatives {
            objects,
            links,
            incomplete,
        })
    }

    /// A CRD or a namespace counts as an owner while it is terminating.
    async fn owners_of(&self, members: &[&Member]) -> Result<Vec<ObjectKey>, ApiError> {
        let (mut lookup, mut keys) = (OwnerLookup::new(&self.registry), Vec::new());
        for (key, metadata, _) in members {
            for reference in metadata.owner_references.iter().take(WIDTH + 1) {
                keys.extend(lookup.locate(key, reference).await?);
            }
            for container in Container::around(key) {
                keys.extend(
                    self.registry
                        .store
                        .terminating(&container)
                        .await?
                        .map(|found| found.key),
                );
            }
        }
        Ok(keys)
    }

    /// Those that block come first.
    async fn dependents_of(&self, members: &[&Member]) -> Result<Vec<ObjectKey>, ApiError> {
        let (store, mut keys) = (&self.registry.store, Vec::new());
        for (key, _, _) in members.iter().filter(|member| member.1.is_terminating()) {
            let Some(container) = Container::of(&key.resource) else {
                continue;
            };
            for (resource, _) in self.registry.contents(container, key).await? {
                let mut cursor = Cursor::new(Range::within(&resource, container.namespace(key)), 0);
                keys.extend(
                    store
                        .terminating_page(&mut cursor, WIDTH + 1)
                        .await?
                        .into_iter()
                        .map(|held| held.key),
                );
            }
        }
        let owners: Vec<_> = members
            .iter()
            .map(|(key, metadata, _)| (key, metadata.uid.as_str()))
            .collect();
        for which in [Links::Blocking, Links::All] {
            keys.extend(
                store
                    .links_to(&owners, which, WIDTH * WIDTH)
                    .await?
                    .into_iter()
                    .map(|link| link.dependent),
            );
        }
        Ok(keys)
    }
}

fn relations(family: &[Member]) -> Vec<Relation> {
    let by_uid: HashMap<_, _> = family
        .iter()
        .enumerate()
        .map(|(at, member)| (&member.1.uid, at))
        .collect();
    let mut links = Vec::new();
    for (dependent, (key, metadata, _)) in family.iter().enumerate() {
        for reference in &metadata.owner_references {
            if let Some(&owner) = by_uid.get(&reference.uid) {
                let waits = awaited_dependents(&family[owner].1) == Some(Propagation::Foreground);
                links.push(Relation {
                    owner,
                    dependent,
                    contains: false,
                    blocks: waits && reference.blocks(),
                });
            }
        }
        for container in Container::around(key) {
            if let Some(owner) = family
                .iter()
                .position(|member| member.0 == container && member.1.is_terminating())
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
    links
}
