//! Which deletion each change of a commit belongs to, and what the trash keeps of it.
//!
//! A deletion is handed on through two indexes. A marked object has it in `terminating`, where its removal and
//! the cleanup of its contents find it. A removed owner has it in `changed_owners`, where the collector's
//! changes to its dependents find it. A plain DELETE looks nothing up.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::cause::Named;
use super::rows::{self, NewItem};
use super::{
    Cause, DeletionId, EntryKind, EntryState, ITEM_OVERHEAD, Stage, TrashEntry, TrashItem,
};
use crate::lifecycle::Container;
use crate::meta::{ObjectKey, Uid};
use crate::store::commit::batch::ObjectRow;
use crate::store::commit::flush::indexable;
use crate::store::db::sql::{Connection, Param, key_params};
use crate::store::{Author, Revision, Shared, StoreError, Stored, Transaction, Write};

/// A deletion, and who asked for it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origin {
    pub id: DeletionId,
    pub asked_by: Author,
}

/// One change, as the ledger sees it.
#[derive(Clone, Copy)]
struct Subject<'a> {
    transaction: &'a Transaction,
    old: &'a Stored,
    revision: Revision,
}

pub(in crate::store) struct Ledger<'a> {
    /// In bytes; 0 if the trash is off.
    capacity: i64,
    /// In Unix seconds.
    now: i64,
    /// The terminating objects that the commit removes or names as a cause.
    terminating: HashMap<ObjectKey, Origin>,
    /// The owners that the commit names as a cause, with when and by which deletion each was taken.
    owners: HashMap<&'a str, Option<(Revision, Origin)>>,
    tokens: HashMap<&'a str, Origin>,
    entries: HashMap<DeletionId, TrashEntry>,
    changed: HashSet<DeletionId>,
    is_undeleting: bool,
    added: Vec<NewItem<'a>>,
    taken: Vec<&'a TrashItem>,
    /// The uids of the objects that come back.
    revived: Vec<Param<'a>>,
    /// The CRDs and namespaces that the commit marks.
    pub marked_containers: Vec<(ObjectKey, Origin)>,
}

impl<'a> Ledger<'a> {
    /// Reads all that the transactions can need. `objects` has the rows of those that they write.
    pub(in crate::store) async fn open(
        db: &mut Connection,
        shared: &Shared,
        transactions: &[&'a Transaction],
        objects: &HashMap<ObjectKey, ObjectRow>,
    ) -> Result<Self, StoreError> {
        let mut ledger = Self {
            capacity: shared.trash_limits.capacity(),
            now: shared.clock.now().as_second(),
            terminating: HashMap::new(),
            owners: HashMap::new(),
            tokens: HashMap::new(),
            entries: HashMap::new(),
            changed: HashSet::new(),
            is_undeleting: false,
            added: Vec::new(),
            taken: Vec::new(),
            revived: Vec::new(),
            marked_containers: Vec::new(),
        };
        let mut keys = HashSet::new();
        let mut tokens = HashSet::new();
        let mut ids = HashSet::new();
        for &transaction in transactions {
            for write in transaction.writes.iter().filter(|write| ends_mark(write)) {
                if objects.get(write.key()).is_some_and(|row| row.terminating) {
                    keys.insert(write.key());
                }
            }
            match &transaction.trash.cause {
                Cause::Delete | Cause::Request(_) => {}
                Cause::Named(named) => drop(tokens.insert(named.token.as_str())),
                Cause::Container(key) => drop(keys.insert(key)),
                Cause::Owners { lost, waiting } => {
                    keys.extend(waiting);
                    let unknown = lost.iter().map(|uid| (uid.as_str(), None));
                    ledger.owners.extend(unknown);
                }
            }
            ids.extend(transaction.trash.taken.iter().map(|item| item.deletion));
        }
        ledger.load_owners(db).await?;
        ledger.load_terminating(db, keys).await?;
        ids.extend(ledger.terminating.values().map(|origin| origin.id));
        let taken_owners = ledger.owners.values().flatten();
        ids.extend(taken_owners.map(|(_, origin)| origin.id));
        ledger.load_entries(db, ids, tokens).await?;
        Ok(ledger)
    }

    async fn load_owners(&mut self, db: &mut Connection) -> Result<(), StoreError> {
        if self.owners.is_empty() {
            return Ok(());
        }
        self.is_undeleting = db.row(super::undeleting::ANY, &[]).await?.is_some();
        let sql = "WITH wanted (uid) AS ({values})
            SELECT c.uid, c.revision, c.deletion, c.asked_by FROM wanted w CROSS JOIN changed_owners c
            WHERE c.uid = w.uid";
        let uids = self.owners.keys().map(|uid| Param::from(indexable(uid)));
        for row in db.rows_for(sql, 1, &Vec::from_iter(uids)).await? {
            let origin = Origin {
                id: DeletionId(row.int(2)?),
                asked_by: Author::from_stored(row.text(3)?),
            };
            self.note_owner(row.text(0)?, row.revision(1)?, &origin);
        }
        Ok(())
    }

    async fn load_terminating(
        &mut self,
        db: &mut Connection,
        keys: HashSet<&ObjectKey>,
    ) -> Result<(), StoreError> {
        let sql = "WITH wanted (resource, namespace, name) AS ({values})
            SELECT t.resource, t.namespace, t.name, t.uid, t.revision, t.deletion, t.asked_by
            FROM wanted w CROSS JOIN terminating t
            WHERE t.resource = w.resource AND t.namespace = w.namespace AND t.name = w.name";
        let wanted: Vec<_> = keys.into_iter().flat_map(key_params).collect();
        for row in db.rows_for(sql, 3, &wanted).await? {
            let origin = Origin {
                id: DeletionId(row.int(5)?),
                asked_by: Author::from_stored(row.text(6)?),
            };
            self.note_owner(row.text(3)?, row.revision(4)?, &origin);
            self.terminating.insert(row.key()?, origin);
        }
        Ok(())
    }

    async fn load_entries(
        &mut self,
        db: &mut Connection,
        ids: HashSet<DeletionId>,
        tokens: HashSet<&'a str>,
    ) -> Result<(), StoreError> {
        for token in tokens {
            if let Some(entry) = rows::entry_named(db, token).await? {
                let origin = Origin {
                    id: entry.id,
                    asked_by: entry.asked_by.clone(),
                };
                self.tokens.insert(token, origin);
                self.entries.insert(entry.id, entry);
            }
        }
        for entry in rows::entries(db, ids).await? {
            self.entries.insert(entry.id, entry);
        }
        Ok(())
    }

    fn note_owner(&mut self, uid: &str, revision: Revision, origin: &Origin) {
        if let Some(known) = self.owners.get_mut(uid) {
            *known = Some((revision, origin.clone()));
        }
    }

    /// False if an undelete has taken the ground from under the transaction.
    pub(in crate::store) fn allows(&self, transaction: &Transaction) -> bool {
        match &transaction.trash.cause {
            Cause::Container(key) => self.terminating.contains_key(key),
            Cause::Owners { lost, .. } => {
                !self.is_undeleting || lost.iter().all(|owner| self.stays_deleted(owner))
            }
            Cause::Delete | Cause::Request(_) | Cause::Named(_) => true,
        }
    }

    /// Whether an owner is known to have gone with a deletion that is not being undeleted.
    fn stays_deleted(&self, owner: &Uid) -> bool {
        let Some(Some((_, origin))) = self.owners.get(owner.as_str()) else {
            return false;
        };
        !self
            .entries
            .get(&origin.id)
            .is_some_and(TrashEntry::is_undeleting)
    }

    pub(in crate::store) fn take(&mut self, transaction: &'a Transaction) {
        let items = &transaction.trash.taken;
        self.taken.extend(items);
        if !transaction.writes.is_empty() {
            let deleted = items.iter().filter(|item| item.stage < Stage::LostOwner);
            self.revived
                .extend(deleted.map(|item| Param::from(item.uid.as_str())));
        }
    }

    /// Notes an accepted write. Gives its deletion if it marks or removes the object.
    pub(in crate::store) fn record(
        &mut self,
        transaction: &'a Transaction,
        write: &'a Write,
        revision: Revision,
        before: Option<&ObjectRow>,
    ) -> Option<Origin> {
        let (Some(old), Some(before)) = (write.old(), before) else {
            // An imported object may be terminating from the start. Nobody here asked for that.
            return (!ends_mark(write)).then(|| Origin {
                id: DeletionId(revision.0),
                asked_by: Author::default(),
            });
        };
        let subject = Subject {
            transaction,
            old,
            revision,
        };
        let is_removal = write.draft().is_none();
        let origin = match (before.terminating, ends_mark(write)) {
            (true, true) => Some(self.finish(subject)),
            (false, false) => Some(self.begin(subject, &before.uid, true)),
            (false, true) if is_removal => Some(self.begin(subject, &before.uid, false)),
            _ => {
                self.keep_edited(subject, &before.uid);
                None
            }
        };
        // A later transaction of the commit may take its dependents.
        if let Some(origin) = &origin {
            self.note_owner(&before.uid, revision, origin);
        }
        origin
    }

    /// A terminating object goes.
    fn finish(&mut self, subject: Subject<'a>) -> Origin {
        let origin = self.terminating.remove(&subject.old.key);
        let origin = origin.unwrap_or_default();
        if let Some(entry) = self.touch(origin.id, subject.revision) {
            entry.terminating = (entry.terminating - 1).max(0);
        }
        origin
    }

    /// A live object is marked or removed.
    fn begin(&mut self, subject: Subject<'a>, uid: &Uid, is_marked: bool) -> Origin {
        let origin = self.origin_of(subject);
        let is_container = Container::of(&subject.old.key.resource).is_some();
        if is_container {
            let marked = (subject.old.key.clone(), origin.clone());
            self.marked_containers.push(marked);
        }
        if !subject.transaction.trash.is_exempt {
            let stage = if is_container {
                Stage::Container
            } else {
                Stage::Object
            };
            self.keep(subject, &origin, stage, uid, &[]);
            self.keep_lost_owners(subject, uid, Some(origin.id));
        }
        if let Some(entry) = self.touch(origin.id, subject.revision) {
            entry.terminating += i64::from(is_marked);
        }
        origin
    }

    /// An object is replaced, and stays as it was in respect of deletion.
    fn keep_edited(&mut self, subject: Subject<'a>, uid: &Uid) {
        match &subject.transaction.trash.cause {
            Cause::Named(named)
                if named.kind == EntryKind::Migration
                    && named.target.resource == subject.old.key.resource =>
            {
                let origin = self.origin_of(subject);
                self.keep(subject, &origin, Stage::Replaced, uid, &[]);
            }
            Cause::Owners { .. } if !subject.transaction.trash.is_exempt => {
                self.keep_lost_owners(subject, uid, None);
            }
            _ => {}
        }
    }

    /// Tells each deletion that took an owner of the object, but for the one that takes the object itself.
    fn keep_lost_owners(&mut self, subject: Subject<'a>, uid: &Uid, except: Option<DeletionId>) {
        let Cause::Owners { lost, .. } = &subject.transaction.trash.cause else {
            return;
        };
        let mut by_deletion: BTreeMap<DeletionId, (Origin, Vec<&Uid>)> = BTreeMap::new();
        for owner in lost {
            if let Some(Some((_, origin))) = self.owners.get(owner.as_str())
                && Some(origin.id) != except
                && self.entries.contains_key(&origin.id)
            {
                let new = || (origin.clone(), Vec::new());
                let (_, owners) = by_deletion.entry(origin.id).or_insert_with(new);
                owners.push(owner);
            }
        }
        for (origin, owners) in by_deletion.into_values() {
            self.keep(subject, &origin, Stage::LostOwner, uid, &owners);
        }
    }

    fn origin_of(&mut self, subject: Subject<'a>) -> Origin {
        let new = |asked_by: &Author| Origin {
            id: DeletionId(subject.revision.0),
            asked_by: asked_by.clone(),
        };
        let inherited = match &subject.transaction.trash.cause {
            Cause::Delete | Cause::Request(_) => None,
            Cause::Named(named) => {
                let known = self.tokens.entry(&named.token);
                Some(&*known.or_insert_with(|| new(&named.asked_by)))
            }
            Cause::Container(key) => self.terminating.get(key),
            Cause::Owners { lost, .. } => {
                let known = lost
                    .iter()
                    .filter_map(|uid| self.owners.get(uid.as_str())?.as_ref());
                let last = known.max_by_key(|(revision, _)| *revision);
                last.map(|(_, origin)| origin)
            }
        };
        let inherited = inherited.filter(|origin| origin.id != DeletionId::default());
        inherited
            .cloned()
            .unwrap_or_else(|| new(&subject.transaction.author))
    }

    fn keep(
        &mut self,
        subject: Subject<'a>,
        origin: &Origin,
        stage: Stage,
        uid: &Uid,
        lost_owners: &[&Uid],
    ) {
        if self.capacity == 0 {
            return;
        }
        if !self.entries.contains_key(&origin.id) {
            let entry = self.new_entry(subject, origin);
            self.entries.insert(origin.id, entry);
        }
        let capacity = self.capacity;
        let Some(entry) = self.touch(origin.id, subject.revision) else {
            return;
        };
        let count = i64::from(stage != Stage::LostOwner);
        let bytes = subject.old.document.bytes().len() as i64 + ITEM_OVERHEAD;
        entry.objects += count;
        if entry.bytes + bytes > capacity {
            entry.is_incomplete = true;
            return;
        }
        entry.kept += count;
        entry.bytes += bytes;
        self.added.push(NewItem {
            deletion: origin.id,
            stage,
            replaced_at: subject.revision,
            old: subject.old,
            uid: uid.clone(),
            bytes,
            lost_owners: match lost_owners {
                [] => String::new(),
                some => serde_json::json!(some).to_string(),
            },
        });
    }

    /// The entry of a deletion that begins here, or that goes on after the trash has let go of its beginning.
    fn new_entry(&self, subject: Subject<'a>, origin: &Origin) -> TrashEntry {
        let own = &subject.old.key;
        let cause = &subject.transaction.trash.cause;
        let (target, request) = match cause {
            Cause::Delete => (own, "delete"),
            Cause::Request(words) => (own, *words),
            Cause::Named(named) => (&named.target, named.request.as_str()),
            Cause::Container(key) => (key, "delete"),
            Cause::Owners { .. } => (own, "collect"),
        };
        let named: Option<&Named> = match cause {
            Cause::Named(named) => Some(named),
            _ => None,
        };
        TrashEntry {
            id: origin.id,
            kind: named.map_or(EntryKind::Deletion, |named| named.kind),
            target: target.clone(),
            token: named.map(|named| named.token.clone()).unwrap_or_default(),
            request: request.to_owned(),
            asked_by: origin.asked_by.clone(),
            asked_at: self.now,
            changed_at: self.now,
            last_change: subject.revision,
            state: EntryState::Kept,
            objects: 0,
            kept: 0,
            terminating: 0,
            bytes: 0,
            is_incomplete: origin.id.0 != subject.revision.0,
        }
    }

    /// The entry, if the trash has it, to be changed and written back.
    fn touch(&mut self, id: DeletionId, revision: Revision) -> Option<&mut TrashEntry> {
        let entry = self.entries.get_mut(&id)?;
        if entry.state == EntryState::Dropping {
            return None;
        }
        self.changed.insert(id);
        entry.changed_at = self.now;
        entry.last_change = entry.last_change.max(revision);
        Some(entry)
    }

    /// Writes what was noted. Gives whether the trash has changed.
    pub(in crate::store) async fn close(
        &mut self,
        db: &mut Connection,
    ) -> Result<bool, StoreError> {
        let mut growth: i64 = self.added.iter().map(|item| item.bytes).sum();
        for removed in rows::remove(db, &self.taken).await? {
            growth -= removed.bytes;
            if let Some(entry) = self.entries.get_mut(&removed.deletion)
                && entry.state != EntryState::Dropping
            {
                let count = i64::from(removed.stage != Stage::LostOwner);
                entry.objects -= count;
                entry.kept -= count;
                entry.bytes -= removed.bytes;
                self.changed.insert(entry.id);
            }
        }
        // Nothing more belongs to the deletion that took them.
        let forget = "WITH wanted (uid) AS ({values})
            DELETE FROM changed_owners WHERE uid IN (SELECT uid FROM wanted)";
        db.execute_for(forget, 1, &self.revived).await?;
        let mut changed: Vec<_> = self.changed.iter().map(|id| &self.entries[id]).collect();
        changed.sort_unstable_by_key(|entry| entry.id);
        rows::write(db, &self.added, &changed, growth).await?;
        Ok(!changed.is_empty())
    }
}

/// Whether the write leaves no terminating object behind.
fn ends_mark(write: &Write) -> bool {
    write
        .draft()
        .is_none_or(|draft| draft.termination.is_none())
}
