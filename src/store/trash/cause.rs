//! What a transaction tells the trash.

use std::sync::Arc;

use uuid::Uuid;

use super::{EntryKind, TrashItem};
use crate::meta::{GroupResource, ObjectKey, Uid};
use crate::store::{Actor, Author, Transaction};

#[derive(Debug, Default)]
pub(in crate::store) struct Instructions {
    pub cause: Cause,
    /// Its objects are of a type that the trash does not keep.
    pub is_exempt: bool,
    pub taken: Vec<TrashItem>,
}

/// Why a transaction marks, removes or rewrites objects. What happens to an object that is terminating already
/// belongs to the deletion that marked it, whatever the cause.
#[derive(Clone, Debug, Default)]
pub(crate) enum Cause {
    /// A plain DELETE: each object opens a deletion.
    #[default]
    Delete,
    /// As `Delete`, with the words for what was asked.
    Request(&'static str),
    /// All transactions with this token make one entry.
    Named(Arc<Named>),
    /// Cleanup of this container. It is refused unless the container is terminating.
    Container(ObjectKey),
    /// The collector takes these owners from the one object that is written. Those that are not gone yet are
    /// under the keys in `waiting`. While an undelete runs, which may bring a dependent back before its
    /// owner, it is refused unless each of them went with another deletion.
    Owners {
        lost: Vec<Uid>,
        waiting: Vec<ObjectKey>,
    },
}

#[derive(Debug)]
pub(crate) struct Named {
    pub(super) kind: EntryKind,
    pub(super) token: String,
    pub(super) target: ObjectKey,
    pub(super) request: String,
    pub(super) asked_by: Author,
}

impl Cause {
    /// One deletion for all the commits of a deletecollection.
    pub(crate) fn collection(target: ObjectKey, request: String, actor: &Actor) -> Self {
        Self::Named(Arc::new(Named {
            kind: EntryKind::Deletion,
            token: Uuid::new_v4().to_string(),
            target,
            request,
            asked_by: actor.into(),
        }))
    }
}

/// A data migration whose replaced versions the trash keeps.
pub(crate) struct Rewrite {
    /// The same for all of its transactions, across restarts.
    pub token: String,
    pub resource: GroupResource,
    /// Who asked for it.
    pub user: String,
}

impl Transaction {
    pub(crate) fn because(mut self, cause: Cause) -> Self {
        self.trash.cause = cause;
        self
    }

    /// Whether the trash keeps the objects that it marks or removes.
    pub(crate) fn kept_in_trash(mut self, is_kept: bool) -> Self {
        self.trash.is_exempt = !is_kept;
        self
    }

    /// Keeps the old version of each object of the migration's type that it replaces.
    pub(crate) fn keep_replaced(self, rewrite: &Rewrite) -> Self {
        self.because(Cause::Named(Arc::new(Named {
            kind: EntryKind::Migration,
            token: rewrite.token.clone(),
            target: rewrite.resource.key("", ""),
            request: "migrate".to_owned(),
            asked_by: Author::from(&Actor::User(rewrite.user.clone())),
        })))
    }

    /// The item leaves the trash if, and only if, the transaction commits.
    pub(crate) fn take_from_trash(mut self, item: &TrashItem) -> Self {
        self.trash.taken.push(item.clone());
        self
    }
}
