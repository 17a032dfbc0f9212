//! The collector's queue of work, which is kept in the index of owner references and so survives a restart.
//!
//! The writer and the collector run side by side, and agree through four columns that hold revisions.
//!
//! | Column | Set by | Meaning |
//! |---|---|---|
//! | `owners.written` | The writer | The write that stored this reference |
//! | `owners.checked` | The collector | The world as of which the reference was last judged; 0 if never. The writer sets it beyond every revision when the dependent becomes terminating |
//! | `changed_owners.revision` | The writer | The write by which an owner went, or began to wait |
//! | `terminating.due` | The writer | The last write to a waiting owner, or by which a dependent let go of it |
//!
//! A dependent needs judging while `checked` is 0 or below its owner's `changed_owners.revision`. An owner
//! needs looking at while `due` is above 0.
//!
//! The collector takes the latest revision, `seen`, before it reads anything. If it then changes an object, the
//! writer replaces that object's rows, and so settles or renews the work. If it finds nothing to do, it sets
//! `checked` to `seen`, but only where `written <= seen`, and `due` to 0, but only where `due <= seen`. A write
//! that came while it was thinking has a higher revision, so its work stays in the queue. A refused commit or a
//! crash leaves the queue as it was.
//!
//! A reference to a kind that was never served is also marked `unresolved`, and is judged again once the kind
//! appears in `kinds`.
//!
//! An undelete may bring a dependent back before its owner. While one runs, the collector takes only the work
//! that other deletions have made, and the rest stays in the queue.

use std::collections::BTreeSet;

pub(crate) use crate::lifecycle::KnownKind;
use crate::meta::{GroupResource, ObjectKey, OwnerReference, split_api_version};
use crate::store::commit::flush::indexable;
use crate::store::db::sql::{Param, Row, params};
use crate::store::{Revision, Store, StoreError, Transaction};

impl Store {
    async fn keys(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<ObjectKey>, StoreError> {
        self.rows(sql, params).await?.iter().map(Row::key).collect()
    }

    /// The objects of a type that have owners.
    pub(crate) async fn owned(
        &self,
        resource: &GroupResource,
    ) -> Result<Vec<ObjectKey>, StoreError> {
        let sql = "SELECT DISTINCT resource, namespace, name FROM owners WHERE resource = ?";
        self.keys(sql, &params![resource.as_str()]).await
    }

    /// Dependents with a reference that is new, whose kind became known, or whose owner went or began to wait.
    /// There are about `limit` of each sort at most.
    pub(crate) async fn unchecked_dependents(
        &self,
        limit: usize,
    ) -> Result<Vec<ObjectKey>, StoreError> {
        // A row without a resource has the uid of a changed owner in place of a name.
        let sql = "SELECT * FROM (SELECT resource, namespace, name FROM owners WHERE checked = 0 LIMIT ?) fresh
            UNION ALL SELECT * FROM (
                SELECT o.resource, o.namespace, o.name FROM kinds k CROSS JOIN owners o
                WHERE EXISTS (SELECT 1 FROM owners WHERE unresolved = 1) AND o.unresolved = 1
                    AND o.owner_group = k.api_group AND o.owner_kind IN (k.kind, lower(k.kind))
                LIMIT ?) resolved
            UNION ALL SELECT '', '', uid FROM (
                SELECT uid FROM changed_owners c WHERE revision > (
                    SELECT checked FROM owners WHERE owner_uid = c.uid AND checked > 0 ORDER BY checked LIMIT 1)
                ORDER BY uid LIMIT ?) changed";
        let outdated = "AND checked > 0 AND checked < (SELECT revision FROM changed_owners c WHERE c.uid = w.uid)";
        let most = limit as i64;
        let mut keys = BTreeSet::new();
        let mut uids = Vec::new();
        for key in self.keys(sql, &params![most, most, most]).await? {
            match key.resource.as_str() {
                "" => uids.push(key.name.to_string()),
                _ => drop(keys.insert(key)),
            }
        }
        let share = limit.div_ceil(uids.len().max(1));
        let found = self.probe_owners(&uids, outdated, "checked", share).await?;
        keys.extend(found.into_values().flatten());
        Ok(keys.into_iter().collect())
    }

    /// Dependents whose owner went, or began to wait, under a deletion that is not being undeleted.
    pub(crate) async fn unchecked_dependents_beside_undelete(
        &self,
        limit: usize,
    ) -> Result<Vec<ObjectKey>, StoreError> {
        let sql = "SELECT uid FROM changed_owners c
            WHERE coalesce((SELECT state FROM deletions WHERE id = c.deletion), 0) NOT IN (1, 2)
                AND revision > (SELECT checked FROM owners WHERE owner_uid = c.uid ORDER BY checked LIMIT 1)
            ORDER BY uid LIMIT ?";
        let outdated = "AND checked < (SELECT revision FROM changed_owners c WHERE c.uid = w.uid)";
        let rows = self.rows(sql, &params![limit as i64]).await?;
        let uids = rows.iter().map(|row| row.text(0).map(str::to_owned));
        let uids = uids.collect::<Result<Vec<_>, _>>()?;
        let share = limit.div_ceil(uids.len().max(1));
        let found = self.probe_owners(&uids, outdated, "checked", share).await?;
        let keys: BTreeSet<_> = found.into_values().flatten().collect();
        Ok(keys.into_iter().collect())
    }

    /// As `due_owners`, of the deletions that are not being undeleted. Those that orphan are left out: a
    /// dependent that came back after such an owner had gone would be collected.
    pub(crate) async fn due_owners_beside_undelete(
        &self,
        seen: Revision,
        limit: usize,
    ) -> Result<Vec<ObjectKey>, StoreError> {
        let sql =
            "SELECT resource, namespace, name FROM terminating t WHERE due > 0 AND due <= ? AND waits + 0 = 1
                AND coalesce((SELECT state FROM deletions WHERE id = t.deletion), 0) NOT IN (1, 2)
            ORDER BY due LIMIT ?";
        self.keys(sql, &params![seen, limit as i64]).await
    }

    /// Owners that wait for their dependents, and about which something has changed, last at `seen` or before.
    pub(crate) async fn due_owners(
        &self,
        seen: Revision,
        limit: usize,
    ) -> Result<Vec<ObjectKey>, StoreError> {
        let sql = "SELECT resource, namespace, name FROM terminating WHERE due > 0 AND due <= ? ORDER BY due LIMIT ?";
        self.keys(sql, &params![seen, limit as i64]).await
    }

    /// The transaction that forgets some changes to owners whose dependents have all been judged since, once
    /// they have piled up: every query for work looks through them, in the same order.
    pub(crate) async fn forget_checked_owners(&self) -> Result<Option<Transaction>, StoreError> {
        let count = "SELECT count(*) FROM (SELECT 1 FROM changed_owners LIMIT 32) few";
        let sql = "DELETE FROM changed_owners
            WHERE uid <= (SELECT max(uid) FROM (SELECT uid FROM changed_owners ORDER BY uid LIMIT 1024) few)
            AND revision <= coalesce(
                (SELECT checked FROM owners WHERE owner_uid = changed_owners.uid ORDER BY checked LIMIT 1), revision)";
        Ok((self.int(count, &[]).await? == 32).then(|| Transaction::default().statement(sql, [])))
    }

    /// The transaction that queues every waiting owner and every unresolved reference again, if there are any.
    pub(crate) async fn requeue_waiting(&self) -> Result<Option<Transaction>, StoreError> {
        let any = "SELECT 1 FROM terminating WHERE waits > 0
            UNION ALL SELECT 1 FROM owners WHERE unresolved = 1 LIMIT 1";
        let requeue = Transaction::default()
            .statement(
                "UPDATE terminating SET due = revision WHERE waits > 0 AND due = 0",
                [],
            )
            .statement("UPDATE owners SET checked = 0 WHERE unresolved = 1", []);
        Ok((self.int(any, &[]).await? == 1).then_some(requeue))
    }

    /// The custom kinds of a group that are or once were served.
    pub(crate) async fn known_kinds(
        &self,
        group: &str,
    ) -> Result<Vec<(String, KnownKind)>, StoreError> {
        let sql = "SELECT kind, resource, namespaced FROM kinds WHERE api_group = ?";
        let rows = self.rows(sql, &params![indexable(group)]).await?;
        let read = |row: &Row| {
            let known = KnownKind {
                resource: row.text(1)?.into(),
                namespaced: row.int(2)? != 0,
            };
            Ok((row.text(0)?.to_owned(), known))
        };
        rows.iter().map(read).collect()
    }

    /// Every custom kind that is or once was served, with its type.
    pub(crate) async fn kinds_ever_served(
        &self,
    ) -> Result<Vec<(String, GroupResource)>, StoreError> {
        let rows = self.rows("SELECT kind, resource FROM kinds", &[]).await?;
        let read = |row: &Row| Ok((row.text(0)?.into(), row.text(1)?.into()));
        rows.iter().map(read).collect()
    }
}

/// The parameters of a statement that ends in a condition on an object's key.
fn then_key(first: &[Param<'static>], key: &ObjectKey) -> Vec<Param<'static>> {
    let key = params![
        key.resource.to_string(),
        key.namespace.to_string(),
        key.name.to_string()
    ];
    [first, &key].concat()
}

impl Transaction {
    /// Records that a dependent's references were judged by what was true at a revision.
    pub(crate) fn mark_checked(self, dependent: &ObjectKey, seen: Revision) -> Self {
        self.statement(
            "UPDATE owners SET checked = ?, unresolved = 0
             WHERE written <= ? AND resource = ? AND namespace = ? AND name = ?",
            then_key(&params![seen, seen], dependent),
        )
    }

    /// Records that a reference names an unknown kind. References with one uid share a row, which may so far
    /// have the kind of another, so the row is told which kind it waits for.
    pub(crate) fn mark_unresolved(self, dependent: &ObjectKey, reference: &OwnerReference) -> Self {
        let (group, _) = split_api_version(&reference.api_version);
        let owner = [group, &reference.kind, &reference.uid].map(|text| indexable(text).into());
        self.statement(
            "UPDATE owners SET unresolved = 1, owner_group = ?, owner_kind = ?
             WHERE owner_uid = ? AND resource = ? AND namespace = ? AND name = ?",
            then_key(&owner, dependent),
        )
    }

    /// Records that an owner still had to wait at a revision.
    pub(crate) fn postpone_owner(self, key: &ObjectKey, seen: Revision) -> Self {
        self.statement(
            "UPDATE terminating SET due = 0 WHERE due <= ? AND resource = ? AND namespace = ? AND name = ?",
            then_key(&params![seen], key),
        )
    }

    pub(crate) fn remember_kind(self, kind: &str, known: &KnownKind) -> Self {
        let resource = &known.resource;
        self.statement(
            "INSERT INTO kinds (api_group, kind, resource, namespaced) VALUES (?, ?, ?, ?)
             ON CONFLICT (api_group, kind) DO UPDATE SET resource = excluded.resource, namespaced = excluded.namespaced",
            params![resource.group().to_owned(), kind.to_owned(), resource.to_string(), known.namespaced],
        )
    }
}
