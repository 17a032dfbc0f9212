//! Freeing the owners that wait for their dependents.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::{BATCH, Collector, NARROW, Work};
use crate::controllers::round::Round;
use crate::controllers::runner::Controller;
use crate::lifecycle::{
    self, Action, Change, Edit, Graph, Identity, Links, Node, Overlay, Premise,
};
use crate::meta::ApiError;
use crate::registry::StoreGraph;
use crate::store::Transaction;

impl Collector {
    pub(super) async fn free_owners(&mut self) -> Result<Work, ApiError> {
        let mut round = Round::begin(&self.registry, Self::ACTOR).await?;
        let store = &self.registry.store;
        let due = if self.is_beside_undelete {
            store.due_owners_beside_undelete(self.judged, BATCH).await?
        } else {
            store.due_owners(self.judged, BATCH).await?
        };
        let owners = round.read(&due).await?;
        let freeing = lifecycle::free_owners(&mut round.graph, &owners, BATCH).await?;
        let mut postponements = Vec::new();
        for owner in freeing.blocked {
            postponements.push(Transaction::default().postpone_owner(&owner.key, round.seen));
            if !owner.metadata.owner_references.is_empty() {
                self.blocked.insert(owner.key.clone());
            }
        }
        let graph = Overlay::new(StoreGraph::new(&self.registry.editor));
        let actions = free_those_above(graph, freeing.actions).await?;
        self.commit(round, actions, postponements).await
    }
}

/// Adds the actions that free the owners which waited only for those that these actions remove, and so on
/// upwards. Each holds only if the commit has removed the dependents that it took for gone.
async fn free_those_above(
    mut graph: Overlay<impl Graph>,
    mut actions: Vec<Action>,
) -> Result<Vec<Action>, ApiError> {
    let mut targets: HashSet<_> = actions
        .iter()
        .map(|action| action.target.key.clone())
        .collect();
    // By the uid of each of their owners.
    let mut removed: HashMap<_, Vec<Identity>> = HashMap::new();
    let mut earlier = 0;
    while (1..=NARROW).contains(&(actions.len() - earlier)) && actions.len() < BATCH {
        let mut gone = Vec::new();
        for action in &actions[earlier..] {
            // Orphaning is left out, because no premise could confirm it.
            if matches!(action.change, Change::Edit(Edit::RemoveFinalizer(_))) {
                graph.apply(action).await?;
                if graph.current(&action.target).is_none() {
                    gone.push(action.target.clone());
                }
            }
        }
        earlier = actions.len();
        for node in &gone {
            for reference in &node.metadata.owner_references {
                let dependents = removed.entry(reference.uid.clone()).or_default();
                dependents.push(node.identity());
            }
        }
        let mut above = waiting_owners(&mut graph, &gone).await?;
        above.retain(|owner| !targets.contains(&owner.key));
        // The overlay remembers a short list, and so answers the engine's several questions with one query.
        let identities: Vec<_> = above.iter().map(|owner| owner.identity()).collect();
        graph.candidates(&identities, Links::All, 3).await?;
        for mut action in lifecycle::free_owners(&mut graph, &above, BATCH)
            .await?
            .actions
        {
            let dependents = removed.remove(&action.target.metadata.uid);
            let premises = dependents.into_iter().flatten().map(Premise::Gone);
            action.premises.extend(premises);
            targets.insert(action.target.key.clone());
            actions.push(action);
        }
    }
    Ok(actions)
}

async fn waiting_owners(
    graph: &mut impl Graph,
    dependents: &[Arc<Node>],
) -> Result<Vec<Arc<Node>>, ApiError> {
    let references: Vec<_> = dependents
        .iter()
        .flat_map(|node| node.references())
        .collect();
    let owners = lifecycle::find_owners(graph, &references).await?;
    let owners = owners.into_iter().filter_map(|owner| owner.node);
    let waiting = owners.filter(|owner| owner.waits_in_foreground());
    let by_key: BTreeMap<_, _> = waiting.map(|owner| (owner.key.clone(), owner)).collect();
    Ok(by_key.into_values().collect())
}
