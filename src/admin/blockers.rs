//! What terminating objects wait for. It is read from the indexes, so no schema or webhook is involved.

use std::collections::HashSet;

use crate::lifecycle::{Container, Propagation};
use crate::meta::{ApiError, ObjectKey};
use crate::registry::Registry;
use crate::store::{Cursor, Links, Range, Terminating};

/// One question is answered from no more objects than this.
pub(super) const MOST_OBJECTS: usize = 100_000;

#[derive(Default)]
pub(super) struct Blockers {
    pub terminating: Vec<Terminating>,
    /// Those whose deletion has not begun. The contents of a container are only counted.
    pub untouched: Vec<ObjectKey>,
    pub total: usize,
    /// There are more than were read.
    pub is_cut: bool,
}

pub(super) fn awaits(object: &Terminating, policy: Propagation) -> bool {
    policy
        .finalizer()
        .is_some_and(|name| object.finalizers().contains(name))
}

/// The objects in a CRD or a namespace.
pub(super) async fn contents(
    registry: &Registry,
    container: Container,
    key: &ObjectKey,
    limit: usize,
) -> Result<Blockers, ApiError> {
    let mut found = Blockers::default();
    for (resource, count) in registry.contents(container, key).await? {
        let range = Range::within(&resource, container.namespace(key));
        let room = limit - found.terminating.len();
        let page = registry
            .store
            .terminating_page(&mut Cursor::new(range, 0), room)
            .await?;
        found.is_cut |= page.len() == room && count as usize > room;
        found.total += count as usize;
        found.terminating.extend(page);
    }
    Ok(found)
}

/// The dependents that block any of some owners.
pub(super) async fn dependents(
    registry: &Registry,
    owners: &[Terminating],
) -> Result<Blockers, ApiError> {
    let waiting = owners
        .iter()
        .filter(|owner| awaits(owner, Propagation::Foreground));
    let waiting: Vec<_> = waiting
        .map(|owner| (&owner.key, owner.uid.as_str()))
        .collect();
    let links = registry
        .store
        .links_to(&waiting, Links::Blocking, MOST_OBJECTS)
        .await?;
    let mut found = Blockers {
        is_cut: links.len() == MOST_OBJECTS,
        ..Blockers::default()
    };
    let mut seen = HashSet::new();
    for link in links
        .into_iter()
        .filter(|link| seen.insert(link.dependent.clone()))
    {
        found.total += 1;
        match link.terminating {
            Some(dependent) => found.terminating.push(dependent),
            None => found.untouched.push(link.dependent),
        }
    }
    Ok(found)
}

/// Every terminating object that one waits for, however indirectly, and whether there are more.
pub(super) async fn all(
    registry: &Registry,
    root: Terminating,
) -> Result<(Vec<Terminating>, bool), ApiError> {
    let mut seen = HashSet::from([root.uid.clone()]);
    let (mut found, mut level, mut is_cut) = (Vec::new(), vec![root], false);
    while !level.is_empty() {
        if found.len() >= MOST_OBJECTS {
            return Ok((found, true));
        }
        let mut next = dependents(registry, &level).await?;
        for object in &level {
            if let Some(container) = Container::of(&object.key.resource) {
                let room = MOST_OBJECTS.saturating_sub(next.terminating.len());
                let inside = contents(registry, container, &object.key, room).await?;
                next.is_cut |= inside.is_cut;
                next.terminating.extend(inside.terminating);
            }
        }
        is_cut |= next.is_cut;
        level = next.terminating;
        level.retain(|object| seen.insert(object.uid.clone()));
        found.extend(level.iter().cloned());
    }
    Ok((found, is_cut))
}
