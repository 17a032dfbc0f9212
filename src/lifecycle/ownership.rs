//! What becomes of a dependent, given the state of its owners.

use super::{Propagation, awaited_dependents};
use crate::meta::{Metadata, OwnerReference};

pub(super) const FOREGROUND_FINALIZER: &str = "foregroundDeletion";
pub(super) const ORPHAN_FINALIZER: &str = "orphan";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OwnerState {
    Alive,
    /// It is being deleted in the foreground, and waits for its dependents.
    Waiting,
    Gone,
    /// Its kind was never served, so it cannot be shown to be gone.
    UnknownKind,
    /// A namespaced kind cannot own a cluster-scoped object.
    OutOfScope,
}

impl OwnerState {
    /// `found` is the object under the name that the reference gives, if there is one.
    pub(crate) fn of(reference: &OwnerReference, found: Option<&Metadata>) -> Self {
        match found.filter(|owner| owner.uid == reference.uid) {
            None => Self::Gone,
            Some(owner) if awaited_dependents(owner) == Some(Propagation::Foreground) => {
                Self::Waiting
            }
            Some(_) => Self::Alive,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    Keep,
    /// Another owner keeps it: only the references at these positions go.
    Disown(Vec<usize>),
    /// Without a policy, the dependent's own finalizers choose one.
    Delete(Option<Propagation>),
}

/// `owners` has one state for each of the dependent's references. `has_dependents` only matters if one waits.
pub(crate) fn judge(dependent: &Metadata, owners: &[OwnerState], has_dependents: bool) -> Verdict {
    use OwnerState::*;
    let any = |wanted: &[OwnerState]| owners.iter().any(|state| wanted.contains(state));
    let disown = |unwanted: &[OwnerState]| {
        let positions = owners
            .iter()
            .enumerate()
            .filter(|(_, state)| unwanted.contains(state));
        match positions.map(|(position, _)| position).collect::<Vec<_>>() {
            none if none.is_empty() => Verdict::Keep,
            positions => Verdict::Disown(positions),
        }
    };
    if owners.is_empty() || dependent.is_terminating() {
        Verdict::Keep
    } else if any(&[Alive]) {
        disown(&[Gone, Waiting])
    } else if any(&[UnknownKind, OutOfScope]) {
        // It may never be collected, so an owner must not wait for it.
        disown(&[Waiting])
    } else if any(&[Waiting]) && has_dependents {
        Verdict::Delete(Some(Propagation::Foreground))
    } else {
        Verdict::Delete(None)
    }
}

#[cfg(test)]
mod tests {
    use super::OwnerState::*;
    use super::*;

    #[test]
    fn one_owner_that_is_not_gone_keeps_a_dependent() {
        let cases: [(&[OwnerState], bool, Verdict); 9] = [
            (&[], false, Verdict::Keep),
            (&[Alive], false, Verdict::Keep),
            (&[Gone, Gone], true, Verdict::Delete(None)),
            (&[Gone, Alive, Waiting], false, Verdict::Disown(vec![0, 2])),
            (&[Waiting], false, Verdict::Delete(None)),
            (
                &[Waiting, Gone],
                true,
                Verdict::Delete(Some(Propagation::Foreground)),
            ),
            (&[Gone, UnknownKind], false, Verdict::Keep),
            (&[OutOfScope], false, Verdict::Keep),
            (&[UnknownKind, Waiting], false, Verdict::Disown(vec![1])),
        ];
        for (owners, has_dependents, want) in cases {
            assert_eq!(
                judge(&Metadata::default(), owners, has_dependents),
                want,
                "{owners:?}"
            );
        }
    }
}
