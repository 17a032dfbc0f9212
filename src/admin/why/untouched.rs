//! The lines for objects whose deletion has not begun.

use std::sync::Arc;

use serde_json::json;

use super::remedies::patch_command;
use super::{Fact, Inquiry, Line, subject};
use crate::admin::Name;
use crate::admin::source::Source;
use crate::lifecycle::{self, Decision, DeleteOptions, Node, OwnerState};
use crate::meta::{ApiError, ObjectKey};

/// How many objects of one line have their owners looked up, and how many of them get a patch of their own.
const MOST_EXAMINED: usize = 100;
const MOST_PATCHES: usize = 5;

impl<S: Source> Inquiry<'_, S> {
    /// The line of some objects of one type. They are `due` if an owner waits for them.
    pub(super) async fn untouched(
        &mut self,
        keys: &[ObjectKey],
        due: bool,
    ) -> Result<Option<Line>, ApiError> {
        let examined = &keys[..keys.len().min(MOST_EXAMINED)];
        let nodes = self.source.objects(examined).await?;
        let Some(node) = nodes.first() else {
            return Ok(None);
        };
        let mut causes = Vec::new();
        causes.extend(self.unknown_owner(&nodes).await?);
        if due && let Some(obstacle) = self.source.obstacle_to_delete(&node.key).await? {
            causes.push(self.obstacle(obstacle));
        }
        let now = self.source.now();
        let decision = lifecycle::delete(self.source, node, &DeleteOptions::default(), now).await?;
        if let Decision::Protected(why) = decision {
            causes.push(Line::new(Fact::Protected, why));
        }
        let message = format!("{}: not being deleted", subject(&node.key, keys.iter()));
        let fact = Fact::NotDeleted {
            object: Name::from(&node.key),
            count: keys.len(),
        };
        Ok(Some(Line::new(fact, message).because(causes)))
    }

    /// The line of the first owner that the collector cannot look up, with remedies for all that have one.
    async fn unknown_owner(&mut self, nodes: &[Arc<Node>]) -> Result<Option<Line>, ApiError> {
        let mut line = None;
        let mut ownerless = Vec::new();
        let mut patches = Vec::new();
        for node in nodes {
            let references = &node.metadata.owner_references;
            let asked: Vec<_> = references.iter().map(|each| (&node.key, each)).collect();
            let owners = lifecycle::find_owners(self.source, &asked).await?;
            let mut states = owners.iter().map(|owner| owner.state).enumerate();
            let Some((position, why)) = states.find_map(|(position, state)| match state {
                OwnerState::UnknownKind => Some((position, "its type is not served")),
                OwnerState::OutOfScope => Some((position, "it is namespaced and this is not")),
                OwnerState::Alive | OwnerState::Waiting | OwnerState::Gone => None,
            }) else {
                continue;
            };
            let owner = &references[position];
            let message = format!(
                "the garbage collector cannot look up the owner {} {} ({}), because {why}",
                owner.kind, owner.name, owner.api_version
            );
            line.get_or_insert(Line::new(Fact::UnknownOwner, message));
            if owners.iter().any(|owner| owner.state == OwnerState::Alive) {
                let path = format!("/metadata/ownerReferences/{position}");
                let patch = json!([
                    {"op": "test", "path": format!("{path}/uid"), "value": owner.uid},
                    {"op": "remove", "path": path},
                ]);
                patches.push(patch_command(&Name::from(&node.key), "json", &patch));
            } else {
                ownerless.push(&node.key);
            }
        }
        for patch in patches.into_iter().take(MOST_PATCHES) {
            self.propose(patch);
        }
        self.propose_delete(ownerless, &[]);
        Ok(line)
    }
}
