//! The objects that terminating ones wait for, as the index of terminating objects describes them.

use std::collections::{BTreeSet, HashSet};

use super::source::Source;
use crate::lifecycle::{self, Container, Hold, MOST_OBJECTS, Propagation};
use crate::meta::{ApiError, ObjectKey};
use crate::store::Terminating;

#[derive(Default)]
pub(super) struct Blockers {
    pub terminating: Vec<Terminating>,
    /// Those whose deletion has not begun. The contents of a container are only counted.
    pub untouched: Vec<ObjectKey>,
    pub total: usize,
    /// There are more than were read.
    pub is_cut: bool,
}

/// The objects in a CRD or a namespace.
pub(super) async fn contents(
    source: &mut impl Source,
    container: Container,
    key: &ObjectKey,
    limit: usize,
) -> Result<Blockers, ApiError> {
    let mut found = Blockers::default();
    for (resource, count) in source.contents(key).await? {
        let room = limit - found.terminating.len();
        let namespace = container.namespace(key);
        let page = source.terminating_in(&resource, namespace, room).await?;
        found.is_cut |= page.len() == room && count as usize > room;
        found.total += count as usize;
        found.terminating.extend(page);
    }
    Ok(found)
}

/// The dependents that any of some objects waits for in the foreground.
pub(super) async fn dependents(
    source: &mut impl Source,
    objects: &[Terminating],
) -> Result<Blockers, ApiError> {
    let policy = Propagation::Foreground;
    let owners: Vec<_> = objects
        .iter()
        .filter(|owner| owner.holds().contains(&Hold::Dependents(policy)))
        .map(Terminating::identity)
        .collect();
    let mut found = Blockers::default();
    let mut keys = BTreeSet::new();
    for some in lifecycle::dependents(source, &owners, policy.waits_for(), MOST_OBJECTS).await? {
        found.is_cut |= some.may_be_more;
        for dependent in some.found {
            if keys.insert(dependent.key.clone()) && !dependent.metadata.is_terminating() {
                found.untouched.push(dependent.key.clone());
            }
        }
    }
    found.terminating = source.terminating_among(&Vec::from_iter(keys)).await?;
    let terminating: HashSet<_> = found.terminating.iter().map(|object| &object.key).collect();
    // One may have been marked between the two reads.
    found.untouched.retain(|key| !terminating.contains(key));
    found.total = found.terminating.len() + found.untouched.len();
    Ok(found)
}

/// Every terminating object that one waits for, however indirectly, and whether there are more.
pub(crate) async fn all(
    source: &mut impl Source,
    root: Terminating,
) -> Result<(Vec<Terminating>, bool), ApiError> {
    let mut seen = HashSet::from([root.uid.clone()]);
    let mut found = Vec::new();
    let mut level = vec![root];
    let mut is_cut = false;
    while !level.is_empty() {
        if found.len() >= MOST_OBJECTS {
            return Ok((found, true));
        }
        let mut next = dependents(source, &level).await?;
        for object in &level {
            if let Some(container) = Container::of(&object.key.resource) {
                let room = MOST_OBJECTS.saturating_sub(next.terminating.len());
                let inside = contents(source, container, &object.key, room).await?;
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
