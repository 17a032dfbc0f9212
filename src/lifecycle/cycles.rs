//! Finding the cycles in which foreground deletions would wait for one another for ever.

use std::collections::{HashMap, HashSet};

/// The positions of edges without which a graph has no cycle. Each lies on one.
pub(crate) fn closing_edges(edges: &[(&str, &str)]) -> Vec<usize> {
    let mut unvisited: HashMap<&str, Vec<usize>> = HashMap::new();
    for (position, (from, _)) in edges.iter().enumerate() {
        unvisited.entry(from).or_default().push(position);
    }
    let mut closing = Vec::new();
    // Depth first, with a stack of its own: a chain may be of any length.
    for (start, _) in edges {
        let (mut path, mut on_path) = (vec![*start], HashSet::from([*start]));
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
