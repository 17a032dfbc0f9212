//! The changes that the engine asks for.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::container::CLEANUP_FINALIZER;
use super::{
    Container, Deletion, Identity, Links, NAMESPACE_FINALIZER, Node, Progress, remove_finalizer,
};
use crate::meta::{Object, ObjectKey, OwnerReference, Revision};

/// One change to one object. It is void if the object has changed since it was read, or if a premise fails.
#[derive(Debug)]
pub(crate) struct Action {
    pub target: Arc<Node>,
    pub change: Change,
    pub premises: Vec<Premise>,
    /// The object whose deletion calls for the change: an owner, a container or the target itself.
    pub cause: Identity,
}

#[derive(Debug)]
pub(crate) enum Change {
    Delete(Deletion),
    /// Removes the object whatever holds it.
    Purge,
    /// An edit that lifts the last hold removes the object.
    Edit(Edit),
}

#[derive(Debug)]
pub(crate) enum Edit {
    SetOwners(Vec<OwnerReference>),
    RemoveFinalizer(&'static str),
    /// Removes cleanup's finalizer, and says in the conditions that the container is empty.
    FinishCleanup(Container),
}

/// Something that the engine read about another object, and that must still be true at the commit.
#[derive(Debug)]
pub(crate) enum Premise {
    Gone(Identity),
    /// The object is still at this revision.
    Unchanged(ObjectKey, Revision),
    /// No such reference to the target has been written since the graph was read.
    NoNewDependents(Links),
    /// The target holds nothing.
    Empty(Container),
}

impl Edit {
    pub(crate) fn write_to(&self, object: &mut Value, now: Timestamp) {
        match self {
            Self::SetOwners(references) => object.set_meta("ownerReferences", json!(references)),
            Self::RemoveFinalizer(name) => remove_finalizer(object, name),
            Self::FinishCleanup(container) => {
                for condition in Progress::default().conditions(*container) {
                    condition.set_on(object, now);
                }
                match container {
                    Container::Definition => remove_finalizer(object, CLEANUP_FINALIZER),
                    Container::Namespace => {
                        Container::remove_spec_finalizer(object, NAMESPACE_FINALIZER);
                    }
                }
            }
        }
    }
}

impl Action {
    /// The target with the change made. None if the change itself removes it.
    pub(super) fn result(&self) -> Option<Node> {
        let mut node = match self.change {
            Change::Delete(Deletion::Remove(_)) | Change::Purge => return None,
            _ => Node::clone(&self.target),
        };
        let metadata = &mut node.metadata;
        match &self.change {
            Change::Delete(Deletion::Mark(marks)) => {
                metadata.deletion_timestamp = Some(marks.deadline);
                metadata.deletion_grace_period_seconds = marks.grace;
                metadata.finalizers = marks.finalizers.clone();
            }
            Change::Edit(Edit::SetOwners(kept)) => metadata.owner_references = kept.clone(),
            Change::Edit(Edit::RemoveFinalizer(own)) => {
                metadata.finalizers.retain(|name| name != own)
            }
            Change::Edit(Edit::FinishCleanup(_)) => {
                metadata.finalizers.retain(|name| {
                    name != CLEANUP_FINALIZER || !node.key.resource.is_definitions()
                });
                node.spec_finalizers
                    .retain(|name| name != NAMESPACE_FINALIZER);
            }
            Change::Delete(_) | Change::Purge => {}
        }
        Some(node)
    }
}
