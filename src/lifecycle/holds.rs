//! What keeps a terminating object from going.

use super::container::CLEANUP_FINALIZER;
use super::{Container, NAMESPACE_FINALIZER, Node, Propagation, USAGE_FINALIZERS};
use crate::meta::GroupResource;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Hold<'a> {
    /// A finalizer that a controller outside this server must remove.
    Finalizer(&'a str),
    GracePeriod,
    /// The collector's finalizer for a policy. It goes with the last link that the policy waits for.
    Dependents(Propagation),
    /// Cleanup's finalizer. It goes when the container is empty.
    Contents(Container),
    /// A finalizer of one of Kubernetes' own controllers. It goes when nothing uses the object.
    InUse(&'a str),
}

impl<'a> Hold<'a> {
    /// The holds of a terminating object with these `metadata.finalizers` and `deletionGracePeriodSeconds`.
    pub(crate) fn list(
        resource: &GroupResource,
        finalizers: impl IntoIterator<Item = &'a str>,
        grace: i64,
    ) -> Vec<Self> {
        let finalizers = finalizers.into_iter();
        finalizers
            .map(|name| Self::of_finalizer(resource, name))
            .chain((grace > 0).then_some(Self::GracePeriod))
            .collect()
    }

    fn of_finalizer(resource: &GroupResource, name: &'a str) -> Self {
        let mut policies = [Propagation::Foreground, Propagation::Orphan].into_iter();
        if let Some(policy) = policies.find(|policy| policy.finalizer() == Some(name)) {
            Self::Dependents(policy)
        } else if resource.is_definitions() && name == CLEANUP_FINALIZER {
            Self::Contents(Container::Definition)
        } else if USAGE_FINALIZERS.contains(&(resource.as_str(), name)) {
            Self::InUse(name)
        } else {
            Self::Finalizer(name)
        }
    }

    /// Whether it is a root cause: the object is not waiting for its dependents or its contents to go.
    pub(crate) fn is_own(self) -> bool {
        !matches!(self, Self::Dependents(_) | Self::Contents(_))
    }

    /// The finalizer that stands for the hold. A grace period has none.
    pub(crate) fn finalizer(self) -> Option<&'a str> {
        match self {
            Self::Finalizer(name) | Self::InUse(name) => Some(name),
            Self::GracePeriod => None,
            Self::Dependents(policy) => policy.finalizer(),
            Self::Contents(Container::Definition) => Some(CLEANUP_FINALIZER),
            Self::Contents(Container::Namespace) => Some(NAMESPACE_FINALIZER),
        }
    }
}

impl Node {
    /// Empty if the object is not terminating, or if nothing holds it any more.
    pub(crate) fn holds(&self) -> Vec<Hold<'_>> {
        if !self.metadata.is_terminating() {
            return Vec::new();
        }
        let finalizers = self.metadata.finalizers.iter().map(String::as_str);
        let grace = self.metadata.deletion_grace_period_seconds.unwrap_or(0);
        let mut holds = Hold::list(&self.key.resource, finalizers, grace);
        holds.extend(self.spec_finalizers.iter().map(|name| match name.as_str() {
            NAMESPACE_FINALIZER => Hold::Contents(Container::Namespace),
            other => Hold::Finalizer(other),
        }));
        holds
    }

    /// The object as it will be when its grace period is over and other controllers have removed their finalizers.
    pub(crate) fn after_waiting(&self) -> Self {
        let mut later = self.clone();
        let is_foreign = |name: &str| {
            matches!(
                Hold::of_finalizer(&self.key.resource, name),
                Hold::Finalizer(_)
            )
        };
        later.metadata.finalizers.retain(|name| !is_foreign(name));
        later.metadata.deletion_grace_period_seconds = None;
        later
            .spec_finalizers
            .retain(|name| name == NAMESPACE_FINALIZER);
        later
    }
}
