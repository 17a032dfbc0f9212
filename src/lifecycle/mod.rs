//! The deletion engine: every rule of deletion, written once.
//!
//! Invariant: nothing here does I/O or reads a clock. The engine reads through a [`Graph`], and answers with
//! [`Hold`]s (what keeps an object) and [`Action`]s (what must happen next). The controllers commit the actions,
//! a preview applies them to an [`Overlay`], and `why` and the conditions print the holds.
//!
//! | Question | Function | File |
//! |---|---|---|
//! | What does a DELETE do? | [`delete`] | `deletion.rs` |
//! | What keeps a terminating object? | [`Node::holds`] | `holds.rs` |
//! | Who owns whom? | [`find_owners`], [`dependents`] | `ownership.rs` |
//! | What does the collector do? | [`judge`], [`free_owners`], [`break_rings`] | `collector.rs`, `rings.rs` |
//! | How is a CRD or a namespace emptied? | [`Emptying`] | `container.rs` |
//! | When does a finalizer of Kubernetes' own go? | [`release_unused`] | `usage.rs` |

mod action;
mod collector;
mod container;
mod deletion;
mod graph;
mod holds;
mod options;
mod overlay;
mod ownership;
mod policy;
mod progress;
mod rings;
mod rules;
mod usage;

pub(crate) use action::{Action, Change, Edit, Premise};
pub(crate) use collector::{Judgement, Verdict, free_owners, judge};
pub(crate) use container::{Container, Emptying, NAMESPACE_FINALIZER, PERMANENT_NAMESPACES};
pub(crate) use deletion::{
    Decision, Deletion, awaited_dependents, delete, is_released, only_removes_finalizers,
    orphans_by_default, remove_finalizer,
};
pub(crate) use graph::{
    Contents, Graph, Identity, KnownKind, Links, MOST_OBJECTS, Node, find_kind,
};
pub(crate) use holds::Hold;
pub(crate) use options::{DeleteOptions, Preconditions, Propagation};
pub(crate) use overlay::{Overlay, is_uncommitted};
pub(crate) use ownership::{OwnerState, dependents, find_owners, locate};
pub(crate) use policy::{Hook, PROTECT, Policy, Protection};
pub(crate) use progress::{Progress, Tally};
pub(crate) use rings::break_rings;
#[cfg(feature = "cli")]
pub(crate) use rings::is_in_ring;
pub(crate) use rules::Rules;
pub(crate) use usage::{USAGE_FINALIZERS, release_unused, users};
