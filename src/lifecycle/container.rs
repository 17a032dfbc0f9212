//! CRDs and namespaces: objects that hold other objects, and go only when those have gone.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::deletion::{Marks, decide, with_policy};
use super::{
    Action, Change, Contents, DeleteOptions, Deletion, Edit, Hold, Node, Premise, Propagation,
    Rules,
};
use crate::meta::{Condition, GroupResource, Metadata, Object, ObjectKey};

/// These cannot be deleted.
pub(crate) const PERMANENT_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];
pub(super) const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";
/// A namespace keeps this one in `spec.finalizers`.
pub(crate) const NAMESPACE_FINALIZER: &str = "kubernetes";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Container {
    Definition,
    Namespace,
}

impl Container {
    pub(crate) fn of(resource: &GroupResource) -> Option<Self> {
        if resource.is_definitions() {
            Some(Self::Definition)
        } else {
            resource.is_namespaces().then_some(Self::Namespace)
        }
    }

    pub(crate) fn resource(self) -> GroupResource {
        match self {
            Self::Definition => GroupResource::definitions(),
            Self::Namespace => GroupResource::namespaces(),
        }
    }

    /// The keys of the CRD and of the namespace that hold an object, if it has them.
    pub(crate) fn around(key: &ObjectKey) -> impl Iterator<Item = ObjectKey> + use<> {
        let definition = GroupResource::definitions().key("", key.resource.as_str());
        let namespace = GroupResource::namespaces().key("", &key.namespace);
        [definition, namespace]
            .into_iter()
            .filter(|container| !container.name.is_empty())
    }

    /// The namespace that the contents of the container `key` are confined to.
    pub(crate) fn namespace(self, key: &ObjectKey) -> Option<&str> {
        (self == Self::Namespace).then_some(&key.name)
    }

    /// A DELETE never removes a container: cleanup does, once it is empty.
    pub(super) fn decide(
        self,
        metadata: &Metadata,
        options: &DeleteOptions,
        now: Timestamp,
    ) -> Deletion {
        let finalizers = match (self, metadata.is_terminating()) {
            // As in Kubernetes, the first DELETE of a CRD takes no policy.
            (Self::Definition, false) if metadata.has_finalizer(CLEANUP_FINALIZER) => {
                metadata.finalizers.clone()
            }
            (Self::Definition, false) => {
                [&metadata.finalizers[..], &[CLEANUP_FINALIZER.to_owned()]].concat()
            }
            _ => with_policy(&metadata.finalizers, options.propagation),
        };
        if metadata.is_terminating() && finalizers == metadata.finalizers {
            return Deletion::Wait;
        }
        let deadline = metadata.deletion_timestamp.unwrap_or(now);
        Deletion::Mark(Marks {
            deadline,
            grace: None,
            finalizers,
        })
    }

    /// What the first DELETE writes to the status.
    pub(crate) fn begin_terminating(self, object: &mut Value, now: Timestamp) {
        match self {
            Self::Definition => {
                let message = "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon";
                Condition::new("Terminating", true, "InstanceDeletionPending", message)
                    .set_on(object, now);
            }
            Self::Namespace => drop(
                object
                    .child_mut("status")
                    .insert("phase".to_owned(), "Terminating".into()),
            ),
        }
    }

    pub(crate) fn remove_spec_finalizer(namespace: &mut Value, name: &str) {
        let spec = namespace.child_mut("spec");
        if let Some(Value::Array(mut names)) = spec.remove("finalizers") {
            names.retain(|finalizer| finalizer != name);
            if !names.is_empty() {
                spec.insert("finalizers".to_owned(), names.into());
            }
        }
    }
}

/// How a terminating container is emptied.
pub(crate) struct Emptying {
    pub container: Container,
    node: Arc<Node>,
    /// Someone took cleanup's finalizer off, so the contents are removed whatever holds them.
    pub is_forced: bool,
}

impl Emptying {
    /// None unless the object is a terminating container.
    pub(crate) fn of(node: &Arc<Node>) -> Option<Self> {
        let container = Container::of(&node.key.resource)?;
        node.metadata.is_terminating().then(|| Self {
            container,
            node: node.clone(),
            is_forced: !node.holds().contains(&Hold::Contents(container)),
        })
    }

    /// None also if the server leaves the contents alone, as Kubernetes does without cleanup's finalizer.
    pub(crate) fn under(rules: Rules, node: &Arc<Node>) -> Option<Self> {
        Self::of(node).filter(|emptying| rules == Rules::Crdlite || !emptying.is_forced)
    }

    /// The part of the contents that is deleted now. A namespace loses its Pods first, so that none runs on
    /// without its network policies or its configuration.
    pub(crate) fn first_of(&self, mut contents: Contents) -> Contents {
        let is_pods = |(resource, _): &(GroupResource, i64)| resource.as_str() == "pods";
        if !self.is_forced && contents.iter().any(is_pods) {
            contents.retain(is_pods);
        }
        contents
    }

    /// Deletes one object of the contents. None if that would change nothing.
    pub(crate) fn delete(&self, member: &Arc<Node>, now: Timestamp) -> Option<Action> {
        // As in Kubernetes, a namespace overrides the policy that finalizers preset.
        let options = DeleteOptions {
            propagation: (self.container == Container::Namespace)
                .then_some(Propagation::Background),
            ..DeleteOptions::default()
        };
        let change = match decide(&member.metadata, member.grace_period, &options, now) {
            _ if self.is_forced => Change::Purge,
            Deletion::Wait => return None,
            deletion => Change::Delete(deletion),
        };
        Some(Action {
            target: member.clone(),
            change,
            premises: Vec::new(),
            cause: self.node.identity(),
        })
    }

    /// Lets the container go once it holds nothing.
    pub(crate) fn finish(&self) -> Action {
        Action {
            target: self.node.clone(),
            change: Change::Edit(Edit::FinishCleanup(self.container)),
            premises: vec![Premise::Empty(self.container)],
            cause: self.node.identity(),
        }
    }
}
