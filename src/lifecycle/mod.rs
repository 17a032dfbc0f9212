//! The decisions of deletion, as pure functions with the time passed in.

mod container;
mod cycles;
mod deletion;
mod options;
mod ownership;
mod policy;
mod progress;

pub(crate) use container::{CLEANUP_FINALIZER, Container, NAMESPACE_FINALIZER};
pub(crate) use cycles::closing_edges;
pub(crate) use deletion::{
    Deletion, awaited_dependents, decide, is_released, only_removes_finalizers, remove_finalizer,
};
pub(crate) use options::{DeleteOptions, Preconditions, Propagation};
pub(crate) use ownership::{OwnerState, Verdict, judge};
pub(crate) use policy::{Hook, Policy, Protection};
pub(crate) use progress::{Holds, Progress};
