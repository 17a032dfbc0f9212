//! Foreground deletions that would wait for one another for ever.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::{Action, Change, Edit, Graph, Node, OwnerState, Propagation, find_owners};
use crate::meta::{ApiError, ObjectKey};

/// Finds the rings that pass through or above some blocked owners. In each, the member that was written first
/// stops blocking its own owner, and so goes last.
pub(crate) async fn break_rings(
    graph: &mut impl Graph,
    blocked: &[ObjectKey],
) -> Result<Vec<Action>, ApiError> {
    let mut links = waiting_links(graph, blocked).await?;
    links.sort_unstable_by_key(|link| (link.owner.revision, link.dependent.revision));
    let edges: Vec<_> = links
        .iter()
        .map(|link| (&*link.owner.metadata.uid, &*link.dependent.metadata.uid))
        .collect();
    let mut cuts: BTreeMap<&ObjectKey, Vec<&WaitingLink>> = BTreeMap::new();
    for position in closing_edges(&edges) {
        let link = &links[position];
        cuts.entry(&link.dependent.key).or_default().push(link);
    }
    Ok(cuts.values().filter_map(|cuts| unblock(cuts)).collect())
}

/// Whether an object waits in the foreground for itself, by way of its dependents.
#[cfg(feature = "cli")]
pub(crate) async fn is_in_ring(graph: &mut impl Graph, key: &ObjectKey) -> Result<bool, ApiError> {
    let links = waiting_links(graph, std::slice::from_ref(key)).await?;
    Ok(links.iter().any(|link| link.owner.key == *key))
}

/// Two objects that both wait in the foreground, the owner for the dependent.
struct WaitingLink {
    owner: Arc<Node>,
    dependent: Arc<Node>,
}

/// Walks up from some objects. An object has few owners and may have any number of dependents, so that is the
/// short way round a ring.
async fn waiting_links(
    graph: &mut impl Graph,
    start: &[ObjectKey],
) -> Result<Vec<WaitingLink>, ApiError> {
    let mut seen: HashSet<_> = start.iter().cloned().collect();
    let mut level = graph.objects(start).await?;
    level.retain(|node| node.waits_in_foreground());
    let mut links = Vec::new();
    while !level.is_empty() {
        let below = std::mem::take(&mut level);
        let references: Vec<_> = below.iter().flat_map(|node| node.references()).collect();
        let mut owners = find_owners(graph, &references).await?.into_iter();
        for dependent in &below {
            for (reference, found) in dependent.metadata.owner_references.iter().zip(&mut owners) {
                let waits = found.state == OwnerState::Waiting
                    && Propagation::Foreground.waits_for().include(reference);
                if let Some(owner) = found.node.filter(|_| waits) {
                    if seen.insert(owner.key.clone()) {
                        level.push(owner.clone());
                    }
                    let dependent = dependent.clone();
                    links.push(WaitingLink { owner, dependent });
                }
            }
        }
    }
    Ok(links)
}

/// All of `cuts` have the same dependent.
fn unblock(cuts: &[&WaitingLink]) -> Option<Action> {
    let first = cuts.first()?;
    let owners: HashSet<_> = cuts.iter().map(|link| &link.owner.metadata.uid).collect();
    let mut references = first.dependent.metadata.owner_references.clone();
    for reference in &mut references {
        if owners.contains(&reference.uid) {
            reference.block_owner_deletion = Some(false);
        }
    }
    Some(Action {
        target: first.dependent.clone(),
        change: Change::Edit(Edit::SetOwners(references)),
        premises: Vec::new(),
        cause: first.dependent.identity(),
    })
}

/// The positions of edges without which a graph has no cycle. Each lies on one.
fn closing_edges(edges: &[(&str, &str)]) -> Vec<usize> {
    let mut unvisited: HashMap<&str, Vec<usize>> = HashMap::new();
    for (position, (from, _)) in edges.iter().enumerate() {
        unvisited.entry(from).or_default().push(position);
    }
    let mut closing = Vec::new();
    // Depth first, with a stack of its own: a chain may be of any length.
    for (start, _) in edges {
        let mut path = vec![*start];
        let mut on_path = HashSet::from([*start]);
        while let Some(node) = path.last() {
            let Some(position) = unvisited.get_mut(node).and_then(Vec::pop) else {
                on_path.remove(node);
                path.pop();
                continue;
            };
            match edges[position].1 {
                to if on_path.insert(to) => path.push(to),
                _ => closing.push(position),
            }
        }
    }
    closing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_edges_that_close_a_cycle_are_cut() {
        let cases: [(&[_], &[usize]); 4] = [
            (&[("a", "b"), ("a", "c"), ("b", "d"), ("c", "d")], &[]),
            (&[("a", "a")], &[0]),
            (&[("x", "a"), ("a", "b"), ("b", "c"), ("c", "a")], &[3]),
            (&[("a", "b"), ("b", "a"), ("c", "d"), ("d", "c")], &[1, 3]),
        ];
        for (edges, want) in cases {
            assert_eq!(closing_edges(edges), want, "{edges:?}");
        }
    }

    #[test]
    fn a_long_ring_needs_one_cut() {
        let names: Vec<String> = (0..50_000).map(|n| n.to_string()).collect();
        let edges: Vec<_> = (0..names.len())
            .map(|n| (&*names[n], &*names[(n + 1) % names.len()]))
            .collect();
        assert_eq!(closing_edges(&edges), [names.len() - 1]);
    }
}
