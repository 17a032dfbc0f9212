//! What a caller asks the store to commit, and what it gets back.

use std::fmt;

use crate::meta::{GroupResource, ObjectKey, Uid};
use crate::store::db::sql::Param;
use crate::store::trash::Instructions;
use crate::store::{Author, Dependents, Draft, Revision, Scope, Stored};

/// On whose behalf a commit is made.
#[derive(Clone, Debug)]
pub(crate) enum Actor {
    /// The sender of a request, by name.
    User(String),
    Controller(&'static str),
    /// Start-up, and the store's own bookkeeping.
    Server,
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "user {name:?}"),
            Self::Controller(name) => write!(f, "controller {name}"),
            Self::Server => f.write_str("the server"),
        }
    }
}

/// Writes that commit together, and only if all their guards hold.
#[derive(Debug, Default)]
pub(crate) struct Transaction {
    pub(crate) guards: Vec<Guard>,
    pub(crate) writes: Vec<Write>,
    /// Bookkeeping that has no revision.
    pub(crate) statements: Vec<(&'static str, Vec<Param<'static>>)>,
    /// Objects that may lack terms.
    pub(in crate::store) to_index: Vec<Stored>,
    /// Rows of `terms` to drop, by entry and serial.
    pub(in crate::store) dead_terms: Vec<(String, Revision)>,
    /// It is judged like any other, and then left out of the commit.
    pub(in crate::store) is_dry_run: bool,
    /// Set on the readiness check's write, which must need as much room on the disk as a client's.
    pub(in crate::store) is_trial: bool,
    /// Set when it is submitted.
    pub(in crate::store) author: Author,
    pub(in crate::store) trash: Instructions,
}

impl Transaction {
    pub(crate) fn guard(mut self, guards: impl IntoIterator<Item = Guard>) -> Self {
        self.guards.extend(guards);
        self
    }

    /// The outcome of a dry run shows each object at the revision that it has now; a new one has revision 0.
    pub(crate) fn dry_run(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }

    /// Each write of a transaction must be to a different object, but a create may follow a removal.
    pub(crate) fn write(mut self, write: Write) -> Self {
        self.writes.push(write);
        self
    }

    /// Whether it removes the object under a key, which frees the name for a create of its own.
    pub(super) fn removes(&self, key: &ObjectKey) -> bool {
        let is_removal = |write: &Write| matches!(write, Write::Remove(old) if old.key == *key);
        self.writes.iter().any(is_removal)
    }

    pub(crate) fn statement(
        mut self,
        sql: &'static str,
        params: impl Into<Vec<Param<'static>>>,
    ) -> Self {
        self.statements.push((sql, params.into()));
        self
    }
}

impl From<Write> for Transaction {
    fn from(write: Write) -> Self {
        Self::default().write(write)
    }
}

/// A replacement or a removal happens only if the version that the caller read is still the latest.
#[derive(Debug)]
pub(crate) enum Write {
    Create(ObjectKey, Draft),
    Replace(Stored, Draft),
    Remove(Stored),
}

impl Write {
    pub(crate) fn key(&self) -> &ObjectKey {
        match self {
            Self::Create(key, _) => key,
            Self::Replace(old, _) | Self::Remove(old) => &old.key,
        }
    }

    pub(crate) fn old(&self) -> Option<&Stored> {
        match self {
            Self::Create(..) => None,
            Self::Replace(old, _) | Self::Remove(old) => Some(old),
        }
    }

    pub(crate) fn draft(&self) -> Option<&Draft> {
        match self {
            Self::Create(_, draft) | Self::Replace(_, draft) => Some(draft),
            Self::Remove(_) => None,
        }
    }

    /// The object that the write stores, if it gets this revision.
    pub(crate) fn result(&self, revision: Revision) -> Option<Stored> {
        self.draft().map(|draft| Stored {
            key: self.key().clone(),
            revision,
            form: draft.form(),
            document: draft.at(revision),
        })
    }

    /// As `result`, before there is a new revision.
    pub(crate) fn uncommitted_result(&self) -> Option<Stored> {
        self.result(self.old().map(|old| old.revision).unwrap_or_default())
    }
}

/// A condition that is checked inside the commit.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Guard {
    /// The object exists, with this uid, and is not terminating.
    Open {
        key: ObjectKey,
        uid: Uid,
    },
    /// The object is still at this revision.
    Unchanged(ObjectKey, Revision),
    /// An earlier transaction of the same commit has left the object waiting for its dependents in the foreground.
    BeganToWait(ObjectKey),
    /// No object with this uid is stored under the key.
    Gone {
        key: ObjectKey,
        uid: Uid,
    },
    /// The namespace has fewer objects of the type than this.
    FewerThan {
        resource: GroupResource,
        namespace: std::sync::Arc<str>,
        limit: i64,
    },
    NoInstances(GroupResource),
    EmptyNamespace(String),
    NoDependents(Dependents),
    NoneProtected(Scope),
    /// No object of the type has changed since this revision.
    Quiet(GroupResource, Revision),
}

impl Guard {
    pub(crate) fn key(&self) -> Option<&ObjectKey> {
        match self {
            Self::Open { key, .. } | Self::Unchanged(key, _) | Self::Gone { key, .. } => Some(key),
            Self::BeganToWait(_)
            | Self::FewerThan { .. }
            | Self::NoInstances(_)
            | Self::EmptyNamespace(_)
            | Self::NoDependents(_)
            | Self::NoneProtected(_)
            | Self::Quiet(..) => None,
        }
    }
}

/// Why a transaction changed nothing. Its neighbours in the commit are not affected.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Refusal {
    Guard(Guard),
    /// A create found the name taken.
    Exists {
        terminating: bool,
    },
    /// The object was changed or removed since it was read.
    Stale,
}

/// The objects that a transaction created or replaced, in its order.
pub(crate) type Outcome = Result<Vec<Stored>, Refusal>;
