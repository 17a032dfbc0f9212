//! CRDs and namespaces: objects that hold other objects, and go only when those have gone.

use jiff::Timestamp;
use serde_json::Value;

use super::deletion::{Marks, with_policy};
use super::{DeleteOptions, Deletion, Propagation, remove_finalizer};
use crate::meta::{Condition, GroupResource, Metadata, Object, ObjectKey};

pub(crate) const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";
/// A namespace keeps this one in `spec.finalizers`.
pub(crate) const NAMESPACE_FINALIZER: &str = "kubernetes";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Container {
    Definition,
    Namespace,
}

impl Container {
    pub(crate) fn of(resource: &GroupResource) -> Option<Self> {
        match (resource.is_definitions(), resource.is_namespaces()) {
            (true, _) => Some(Self::Definition),
            (_, true) => Some(Self::Namespace),
            _ => None,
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

    /// How the contents are deleted. As in Kubernetes, a namespace overrides the policy that finalizers preset.
    pub(crate) fn sweep_options(self) -> DeleteOptions {
        DeleteOptions {
            propagation: (self == Self::Namespace).then_some(Propagation::Background),
            ..DeleteOptions::default()
        }
    }

    /// A DELETE never removes a container: cleanup does, once it is empty.
    pub(crate) fn decide(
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

    /// Whether cleanup's own finalizer is there. Without it, contents are removed whatever holds them.
    pub(crate) fn awaits_cleanup(self, object: &Value) -> bool {
        let (list, name) = match self {
            Self::Definition => (&object["metadata"]["finalizers"], CLEANUP_FINALIZER),
            Self::Namespace => (&object["spec"]["finalizers"], NAMESPACE_FINALIZER),
        };
        list.as_array()
            .is_some_and(|names| names.iter().any(|finalizer| finalizer == name))
    }

    pub(crate) fn remove_cleanup_finalizer(self, object: &mut Value) {
        match self {
            Self::Definition => remove_finalizer(object, CLEANUP_FINALIZER),
            Self::Namespace => Self::remove_spec_finalizer(object, NAMESPACE_FINALIZER),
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
