//! Judging the transactions of one commit, in order, against the database and against each other.
//!
//! Guards read the database inside the write transaction, never a cache, so they hold whoever else
//! writes to it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::flush::{self, Change, owners_digest};
use super::terms::{self, TermChanges};
use crate::meta::{GroupResource, ObjectKey, Uid};
use crate::store::db::sql::{Connection, Param, Row, key_params, params};
use crate::store::index::terms::Terms;
use crate::store::trash::{Ledger, Origin};
use crate::store::{
    Draft, Event, Guard, Keyring, Outcome, Refusal, Revision, Shared, StoreError, Stored,
    Transaction, Write, read,
};

/// An object's row in the table `objects`, which is all that guards need to know of it.
#[derive(Clone, Debug)]
pub(crate) struct ObjectRow {
    pub revision: Revision,
    pub uid: Uid,
    pub terminating: bool,
    /// See `owners_digest`.
    pub owners: i64,
    /// Tells its rows in `terms` from those of earlier objects of its name.
    pub serial: Revision,
    pub terms: Terms,
}

impl ObjectRow {
    /// Reads the columns of `params`, after a key. None if they are NULL.
    pub(in crate::store) fn read(row: &Row) -> Result<Option<Self>, StoreError> {
        let object = Self {
            revision: row.revision(3)?,
            uid: row.text(4)?.into(),
            terminating: row.int(5)? != 0,
            owners: row.int(6)?,
            serial: row.revision(7)?,
            terms: Terms::from_column(row.text(8)?),
        };
        Ok((object.revision > Revision::ZERO).then_some(object))
    }

    /// The columns `revision, uid, terminating, owners, serial, terms`.
    pub(super) fn params(&self) -> [Param<'_>; 6] {
        params![
            self.revision,
            self.uid.as_str(),
            self.terminating,
            self.owners,
            self.serial,
            self.terms.as_str()
        ]
    }

    pub(in crate::store) fn with_terms(mut self, terms: Terms) -> Self {
        if self.serial == Revision::ZERO && !terms.is_empty() {
            self.serial = self.revision;
        }
        Self { terms, ..self }
    }
}

/// What a batch reads of the database before it judges anything.
#[derive(Default)]
struct Loaded {
    objects: HashMap<ObjectKey, ObjectRow>,
    indexed_paths: HashMap<GroupResource, String>,
}

/// What a commit has to publish.
#[derive(Default)]
pub(crate) struct Effects {
    pub revision: Revision,
    pub events: Vec<Event>,
    pub terminating_changed: bool,
    pub ownership_changed: bool,
    pub trash_changed: bool,
    pub marked_containers: Vec<(ObjectKey, Origin)>,
}

impl Effects {
    /// The revision that the events follow.
    pub(crate) fn base(&self) -> Revision {
        self.revision - self.events.len() as i64
    }
}

pub(crate) struct Batch<'a> {
    connection: &'a mut Connection,
    /// The objects that the batch names, as the transactions so far have left them.
    objects: HashMap<ObjectKey, ObjectRow>,
    /// The indexed fields of those types that have any, separated by spaces.
    indexed_paths: HashMap<GroupResource, String>,
    /// Accepted changes that are not in the database yet: at most one for each object.
    pending: Vec<Change<'a>>,
    pending_keys: HashSet<&'a ObjectKey>,
    /// The objects whose latest write in this batch leaves them waiting in the foreground.
    waiting: HashSet<&'a ObjectKey>,
    effects: Effects,
    /// The time of the commit, in Unix milliseconds.
    now: i64,
    ledger: Ledger<'a>,
    keyring: Arc<Keyring>,
    /// Counts that guards have asked for, by type and namespace, as the database has them without `pending`.
    counts: HashMap<(GroupResource, Arc<str>), i64>,
}

impl<'a> Batch<'a> {
    /// Begins a database transaction and does everything but commit it.
    pub(crate) async fn run(
        connection: &'a mut Connection,
        transactions: &[&'a Transaction],
        shared: &Shared,
    ) -> Result<(Vec<Outcome>, Effects), StoreError> {
        connection.begin().await?;
        let (revision, _) = read::history_span(connection).await?;
        let loaded = load_rows(connection, transactions).await?;
        let mut batch = Self {
            ledger: Ledger::open(connection, shared, transactions, &loaded.objects).await?,
            objects: loaded.objects,
            indexed_paths: loaded.indexed_paths,
            connection,
            now: shared.clock.wall_time().as_millisecond(),
            pending: Vec::new(),
            pending_keys: HashSet::new(),
            waiting: HashSet::new(),
            keyring: shared.keyring.get(),
            counts: HashMap::new(),
            effects: Effects {
                revision,
                ..Effects::default()
            },
        };
        let mut outcomes = Vec::with_capacity(transactions.len());
        for transaction in transactions {
            outcomes.push(match batch.refusal(transaction).await? {
                Some(refusal) => Err(refusal),
                None if transaction.is_dry_run => Ok(transaction
                    .writes
                    .iter()
                    .filter_map(Write::uncommitted_result)
                    .collect()),
                None => Ok(batch.accept(transaction).await?),
            });
        }
        batch.flush().await?;
        batch.effects.trash_changed = batch.ledger.close(batch.connection).await?;
        batch.effects.marked_containers = batch.ledger.marked_containers;
        Ok((outcomes, batch.effects))
    }

    async fn refusal(&mut self, transaction: &Transaction) -> Result<Option<Refusal>, StoreError> {
        if !self.ledger.allows(transaction) {
            return Ok(Some(Refusal::Stale));
        }
        for guard in &transaction.guards {
            if !self.holds(guard).await? {
                return Ok(Some(Refusal::Guard(guard.clone())));
            }
        }
        Ok(transaction.writes.iter().find_map(|write| {
            match (write.old(), self.objects.get(write.key())) {
                (None, None) => None,
                (None, Some(_)) if transaction.removes(write.key()) => None,
                (None, Some(object)) => Some(Refusal::Exists {
                    terminating: object.terminating,
                }),
                (Some(old), Some(object)) if old.revision == object.revision => None,
                (Some(_), _) => Some(Refusal::Stale),
            }
        }))
    }

    async fn holds(&mut self, guard: &Guard) -> Result<bool, StoreError> {
        let object = guard.key().and_then(|key| self.objects.get(key));
        let (sql, params) = match guard {
            Guard::Open { uid, .. } => {
                return Ok(object.is_some_and(|object| object.uid == *uid && !object.terminating));
            }
            Guard::Unchanged(_, revision) => {
                return Ok(object.is_some_and(|object| object.revision == *revision));
            }
            Guard::Gone { uid, .. } => return Ok(object.is_none_or(|object| object.uid != *uid)),
            Guard::BeganToWait(key) => return Ok(self.waiting.contains(key)),
            Guard::FewerThan {
                resource,
                namespace,
                limit,
            } => {
                return Ok(self.count(resource, namespace).await? < *limit);
            }
            Guard::NoInstances(resource) => (
                "SELECT 1 FROM counts WHERE resource = ? LIMIT 1".to_owned(),
                params![resource.as_str()].to_vec(),
            ),
            Guard::EmptyNamespace(namespace) => (
                "SELECT 1 FROM counts WHERE namespace = ? LIMIT 1".to_owned(),
                params![namespace.as_str()].to_vec(),
            ),
            Guard::NoDependents(dependents) => dependents.select("1", "LIMIT 1"),
            Guard::NoneProtected(scope) => scope.select_protected(),
            Guard::Quiet(resource, since) => (
                "SELECT 1 FROM history WHERE compacted > ?
                 UNION ALL SELECT 1 FROM log WHERE revision > ? AND resource = ? LIMIT 1"
                    .to_owned(),
                params![*since, *since, resource.as_str()].to_vec(),
            ),
        };
        // A commit may remove many owners, and a flush for each would be slow. It is needed only if a pending
        // change names this owner, or may have removed a dependent that the database still has.
        if let Guard::NoDependents(dependents) = guard
            && !self
                .pending
                .iter()
                .filter_map(|change| change.write.draft())
                .flat_map(|draft| &draft.owners)
                .any(|owner| dependents.are_named_by(&owner.uid))
            && self.connection.row(&sql, &params).await?.is_none()
        {
            return Ok(true);
        }
        self.flush().await?;
        Ok(self.connection.row(&sql, &params).await?.is_none())
    }

    /// As the transactions so far have left it.
    async fn count(
        &mut self,
        resource: &GroupResource,
        namespace: &Arc<str>,
    ) -> Result<i64, StoreError> {
        let place = (resource.clone(), namespace.clone());
        if !self.counts.contains_key(&place) {
            let sql = "SELECT coalesce((SELECT objects FROM counts WHERE resource = ? AND namespace = ?), 0)";
            let stored = self
                .connection
                .int(sql, &params![resource.as_str(), &**namespace])
                .await?;
            self.counts.insert(place.clone(), stored);
        }
        let is_there = |change: &&Change| {
            let key = change.write.key();
            key.resource == *resource && key.namespace == *namespace
        };
        let growth = |change: &Change| {
            i64::from(change.after.is_some()) - i64::from(change.before.is_some())
        };
        Ok(self.counts[&place]
            + self
                .pending
                .iter()
                .filter(is_there)
                .map(growth)
                .sum::<i64>())
    }

    async fn accept(&mut self, transaction: &'a Transaction) -> Result<Vec<Stored>, StoreError> {
        let mut written = Vec::new();
        self.ledger.take(transaction);
        for write in &transaction.writes {
            if self.pending_keys.contains(write.key()) {
                self.flush().await?;
            }
            written.extend(self.stage(transaction, write));
        }
        for (sql, params) in &transaction.statements {
            self.connection.execute(sql, params).await?;
        }
        if !transaction.dead_terms.is_empty() {
            let dead = transaction.dead_terms.iter();
            let dead = dead.flat_map(|(entry, serial)| params![entry.as_str(), *serial]);
            terms::drop_rows(self.connection, &Vec::from_iter(dead)).await?;
        }
        if !transaction.to_index.is_empty() {
            self.index(&transaction.to_index).await?;
        }
        Ok(written)
    }

    fn terms_of(&self, stored: &Stored) -> Terms {
        let resource = &stored.key.resource;
        let paths = self.indexed_paths.get(resource).map_or("", String::as_str);
        Terms::of(resource, &stored.document, paths.split_whitespace())
    }

    /// It only adds terms, because a list under way may rely on those of a field that has since been dropped.
    async fn index(&mut self, objects: &[Stored]) -> Result<(), StoreError> {
        let mut changes = TermChanges::default();
        let mut rows = Vec::new();
        for stored in objects {
            let current = self.objects.get(&stored.key);
            let Some(old) = current.filter(|row| row.revision == stored.revision) else {
                continue;
            };
            let terms = old.terms.union(&self.terms_of(stored));
            if terms != old.terms {
                let new = old.clone().with_terms(terms);
                changes.replace(&stored.key, &old.terms, &new);
                self.objects.insert(stored.key.clone(), new.clone());
                rows.push((stored.key.clone(), new));
            }
        }
        terms::write_columns(self.connection, &rows).await?;
        changes.write(self.connection).await
    }

    fn stage(&mut self, transaction: &'a Transaction, write: &'a Write) -> Option<Stored> {
        // Not `+`, which saturates, and would hand the last revision out twice.
        self.effects.revision.0 += 1;
        let (key, revision) = (write.key(), self.effects.revision);
        let new = write.result(revision);
        let after = write.draft().zip(new.as_ref()).map(|(draft, new)| {
            let row = ObjectRow {
                revision,
                uid: draft.uid.clone(),
                terminating: draft.termination.is_some(),
                owners: owners_digest(&draft.owners),
                serial: self
                    .objects
                    .get(key)
                    .map_or(Revision::ZERO, |old| old.serial),
                terms: Terms::default(),
            };
            row.with_terms(self.terms_of(new))
        });
        let before = match &after {
            Some(object) => self.objects.insert(key.clone(), object.clone()),
            None => self.objects.remove(key),
        };
        self.pending_keys.insert(key);
        if write.draft().is_some_and(Draft::waits_in_foreground) {
            self.waiting.insert(key);
        } else {
            self.waiting.remove(key);
        }
        self.pending.push(Change {
            write,
            revision,
            time: self.now,
            author: &transaction.author,
            origin: self
                .ledger
                .record(transaction, write, revision, before.as_ref()),
            before,
            after,
            document: new.as_ref().map(|new| new.document.clone()),
        });
        self.effects.events.push(Event::new(
            key.clone(),
            revision,
            write.old().cloned(),
            new.clone(),
        ));
        new
    }

    async fn flush(&mut self) -> Result<(), StoreError> {
        flush::write(
            self.connection,
            &self.pending,
            &self.keyring,
            &mut self.effects,
        )
        .await?;
        self.counts.clear();
        self.pending.clear();
        self.pending_keys.clear();
        Ok(())
    }
}

async fn load_rows(
    connection: &mut Connection,
    transactions: &[&Transaction],
) -> Result<Loaded, StoreError> {
    let mut seen = HashSet::new();
    let keys = transactions.iter().flat_map(|transaction| {
        let guarded = transaction.guards.iter().filter_map(Guard::key);
        let written = transaction.writes.iter().map(Write::key);
        let indexed = transaction.to_index.iter().map(|stored| &stored.key);
        guarded.chain(written).chain(indexed)
    });
    let wanted: Vec<_> = keys
        .filter(|key| seen.insert(*key))
        .flat_map(key_params)
        .collect();
    let sql = "WITH wanted (resource, namespace, name) AS ({values})
        SELECT w.resource, w.namespace, w.name, o.revision, o.uid, o.terminating, o.owners, o.serial, o.terms,
            (SELECT string_agg(path, ' ') FROM indexed_fields f WHERE f.resource = w.resource)
        FROM wanted w LEFT JOIN objects o ON o.resource = w.resource AND o.namespace = w.namespace AND o.name = w.name";
    let mut loaded = Loaded::default();
    for row in connection.rows_for(sql, 3, &wanted).await? {
        if let Some(paths) = row.nullable_text(9)? {
            let resource = GroupResource::from(row.text(0)?);
            loaded.indexed_paths.insert(resource, paths.to_owned());
        }
        if let Some(object) = ObjectRow::read(&row)? {
            loaded.objects.insert(row.key()?, object);
        }
    }
    Ok(loaded)
}
