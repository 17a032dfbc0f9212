//! The trash: what each deletion took, so that it can be brought back.
//!
//! It copies no object. An item names a version in the log, and compaction passes over that version for as long
//! as an item names it. Keeping an object therefore costs a deletion one small row.
//!
//! Invariant: an item is stored in the commit that marks or removes its object, and leaves in the commit that
//! brings the object back. So a crash loses nothing and restores nothing twice.
//!
//! | File | Job |
//! |---|---|
//! | `cause.rs` | What a transaction tells the trash |
//! | `ledger.rs` | Which deletion each change of a commit belongs to, and what is kept of it |
//! | `rows.rs` | Adding and removing the rows of items |
//! | `read.rs` | Listing and searching |
//! | `undeleting.rs` | The beginning and the end of an undelete |
//! | `expiry.rs` | Dropping entries by age, by size and for a purge |

mod cause;
mod expiry;
mod ledger;
mod read;
mod rows;
mod undeleting;

use std::collections::hash_map::DefaultHasher;
use std::fmt;
use std::hash::Hasher;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use self::cause::Instructions;
pub(crate) use self::cause::{Cause, Rewrite};
pub(crate) use self::expiry::Expiry;
pub(super) use self::ledger::{Ledger, Origin};
pub(crate) use self::read::Occupant;
use super::db::sql::{Param, Row, params};
use super::{Author, Revision, StoreError, Stored};
use crate::meta::{ObjectKey, Uid};

/// What an item counts for beside its document.
const ITEM_OVERHEAD: i64 = 128;

/// Either of them turns the trash off if it is zero.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TrashLimits {
    /// Counted from the end of a deletion.
    pub age: Duration,
    pub bytes: u64,
}

impl Default for TrashLimits {
    fn default() -> Self {
        Self {
            age: Duration::from_secs(86_400),
            bytes: 1 << 30,
        }
    }
}

impl TrashLimits {
    /// In bytes; 0 if the trash is off.
    pub(crate) fn capacity(self) -> i64 {
        if self.age.is_zero() {
            return 0;
        }
        i64::try_from(self.bytes).unwrap_or(i64::MAX)
    }
}

/// The revision of a deletion's first change.
#[derive(
    Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord, Hash,
)]
pub(crate) struct DeletionId(pub i64);

impl fmt::Display for DeletionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<DeletionId> for Param<'_> {
    fn from(id: DeletionId) -> Self {
        Self::Int(id.0)
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq)]
pub(crate) enum EntryKind {
    Deletion = 0,
    /// It holds the versions that a data migration replaced.
    Migration = 1,
}

/// SQL spells these by their numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EntryState {
    Kept = 0,
    Undeleting = 1,
    /// As `Undeleting`, and some of its objects are known to stay in the trash.
    UndeletingSome = 2,
    /// It has left the trash, although some of its rows are still there.
    Dropping = 3,
}

/// One deletion, or one data migration.
#[derive(Clone, Debug)]
pub(crate) struct TrashEntry {
    pub id: DeletionId,
    pub kind: EntryKind,
    /// A collection has no name.
    pub target: ObjectKey,
    /// The name under which several transactions add to it, or "".
    token: String,
    /// What was asked, such as `delete --cascade=orphan`.
    pub request: String,
    pub asked_by: Author,
    /// In Unix seconds.
    pub asked_at: i64,
    /// The time and the revision of the last thing that it did.
    changed_at: i64,
    last_change: Revision,
    pub state: EntryState,
    /// How many objects it took that have not been brought back, and how many of those the trash has.
    pub objects: i64,
    pub kept: i64,
    /// How many objects it has marked that are not gone yet.
    pub terminating: i64,
    pub bytes: i64,
    /// It was too large for the trash, or its beginning was not kept.
    pub is_incomplete: bool,
}

impl TrashEntry {
    const COLUMNS: &str = "resource, namespace, name, id, kind, token, request, asked_by, asked_at,
        changed_at, last_change, state, objects, kept, terminating, bytes, incomplete";

    fn read(row: &Row) -> Result<Self, StoreError> {
        Ok(Self {
            target: row.key()?,
            id: DeletionId(row.int(3)?),
            kind: match row.int(4)? {
                0 => EntryKind::Deletion,
                _ => EntryKind::Migration,
            },
            token: row.text(5)?.to_owned(),
            request: row.text(6)?.to_owned(),
            asked_by: Author::from_stored(row.text(7)?),
            asked_at: row.int(8)?,
            changed_at: row.int(9)?,
            last_change: row.revision(10)?,
            state: match row.int(11)? {
                0 => EntryState::Kept,
                1 => EntryState::Undeleting,
                2 => EntryState::UndeletingSome,
                _ => EntryState::Dropping,
            },
            objects: row.int(12)?,
            kept: row.int(13)?,
            terminating: row.int(14)?,
            bytes: row.int(15)?,
            is_incomplete: row.int(16)? != 0,
        })
    }

    fn params(&self) -> [Param<'_>; 17] {
        params![
            self.target.resource.as_str(),
            &*self.target.namespace,
            &*self.target.name,
            self.id,
            self.kind as i64,
            self.token.as_str(),
            self.request.as_str(),
            self.asked_by.as_stored(),
            self.asked_at,
            self.changed_at,
            self.last_change,
            self.state as i64,
            self.objects,
            self.kept,
            self.terminating,
            self.bytes,
            self.is_incomplete
        ]
    }

    pub(crate) fn is_undeleting(&self) -> bool {
        matches!(
            self.state,
            EntryState::Undeleting | EntryState::UndeletingSome
        )
    }
}

/// What happened to an item's object. An undelete takes the stages in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// A CRD or a namespace was marked.
    Container = 0,
    /// Any other object was marked or removed.
    Object = 1,
    /// The collector took references to the deletion's objects from it.
    LostOwner = 2,
    /// A data migration rewrote it.
    Replaced = 3,
}

impl Stage {
    pub(crate) const ALL: [Self; 4] = [
        Self::Container,
        Self::Object,
        Self::LostOwner,
        Self::Replaced,
    ];
    /// The stages of the objects that went with a deletion.
    pub(crate) const DELETED: [Self; 2] = [Self::Container, Self::Object];

    fn from_stored(number: i64) -> Self {
        Self::ALL[number.clamp(0, 3) as usize]
    }
}

/// One version that an entry holds.
#[derive(Clone, Debug)]
pub(crate) struct TrashItem {
    pub deletion: DeletionId,
    pub stage: Stage,
    /// The change that marked, removed or rewrote the version.
    pub replaced_at: Revision,
    revision: Revision,
    pub key: ObjectKey,
    pub uid: Uid,
    pub bytes: i64,
    /// Empty but in the stage `LostOwner`.
    pub lost_owners: Vec<Uid>,
}

impl TrashItem {
    const COLUMNS: &str =
        "resource, namespace, name, deletion, stage, replaced, revision, uid, bytes, lost_owners";

    fn read(row: &Row) -> Result<Self, StoreError> {
        let damaged = |cause| StoreError::Damaged(format!("the trash cannot be read: {cause}"));
        Ok(Self {
            key: row.key()?,
            deletion: DeletionId(row.int(3)?),
            stage: Stage::from_stored(row.int(4)?),
            replaced_at: row.revision(5)?,
            revision: row.revision(6)?,
            uid: row.text(7)?.into(),
            bytes: row.int(8)?,
            lost_owners: match row.text(9)? {
                "" => Vec::new(),
                list => serde_json::from_str(list).map_err(damaged)?,
            },
        })
    }
}

/// An item with its version.
pub(crate) struct Trashed {
    pub item: TrashItem,
    pub stored: Stored,
}

/// Stands for a uid in a set of millions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct UidDigest(u64);

impl From<&Uid> for UidDigest {
    fn from(uid: &Uid) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(uid.as_bytes());
        Self(hasher.finish())
    }
}

/// The objects that went with some deletions, in eight bytes each.
pub(crate) struct Members(Vec<UidDigest>);

impl Members {
    pub(crate) fn contains(&self, uid: &Uid) -> bool {
        self.0.binary_search(&uid.into()).is_ok()
    }
}
