//! The index of owner references. The collector asks it, and holds no graph of its own.

use crate::meta::{GroupResource, ObjectKey};
use crate::store::db::sql::{Param, Row, params};
use crate::store::{Revision, Store, StoreError, Transaction};

/// The dependents of one owner.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Dependents {
    uid: String,
    /// The owner's. A namespaced owner owns nothing outside it.
    namespace: String,
    blocking_only: bool,
}

impl Dependents {
    pub(crate) fn of(owner: &ObjectKey, uid: &str) -> Self {
        Self {
            uid: uid.to_owned(),
            namespace: owner.namespace.to_string(),
            blocking_only: false,
        }
    }

    /// Only those with `blockOwnerDeletion`.
    pub(crate) fn blocking(self) -> Self {
        Self {
            blocking_only: true,
            ..self
        }
    }

    /// Whether a reference with this uid could make an object one of them.
    pub(crate) fn are_named_by(&self, uid: &str) -> bool {
        self.uid == uid
    }

    pub(crate) fn select(&self, columns: &str, ending: &str) -> (String, Vec<Param<'_>>) {
        let mut sql = format!("SELECT {columns} FROM owners WHERE owner_uid = ?");
        let mut params = params![self.uid.as_str()].to_vec();
        if self.blocking_only {
            sql.push_str(" AND blocks = 1");
        }
        if !self.namespace.is_empty() {
            sql.push_str(" AND namespace = ?");
            params.push(self.namespace.as_str().into());
        }
        (format!("{sql} {ending}"), params)
    }
}

/// Where the objects of a kind are, or were, stored.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KnownKind {
    pub resource: GroupResource,
    pub namespaced: bool,
}

/// A terminating object that waits for its dependents, and blocks an owner that does the same.
pub(crate) struct WaitingLink {
    pub dependent: ObjectKey,
    pub dependent_uid: String,
    pub owner_uid: String,
}

impl Store {
    /// The objects of a type that have owners.
    pub(crate) async fn owned(
        &self,
        resource: &GroupResource,
    ) -> Result<Vec<ObjectKey>, StoreError> {
        let sql = "SELECT DISTINCT resource, namespace, name FROM owners WHERE resource = ?";
        self.rows(sql, &params![resource.as_str()])
            .await?
            .iter()
            .map(Row::key)
            .collect()
    }

    /// Dependents with a reference that is new, whose owner went or began to wait, or whose kind became known.
    pub(crate) async fn unchecked_dependents(
        &self,
        limit: usize,
    ) -> Result<Vec<ObjectKey>, StoreError> {
        let sql = "SELECT * FROM (
                SELECT o.resource, o.namespace, o.name FROM changed_owners c CROSS JOIN owners o
                WHERE o.owner_uid = c.uid AND o.checked > 0 AND o.checked < c.revision LIMIT ?) outdated
            UNION SELECT * FROM (SELECT resource, namespace, name FROM owners WHERE checked = 0 LIMIT ?) fresh
            UNION SELECT * FROM (
                SELECT o.resource, o.namespace, o.name FROM kinds k CROSS JOIN owners o
                WHERE EXISTS (SELECT 1 FROM owners WHERE unresolved = 1)
                    AND o.unresolved = 1 AND o.owner_group = k.api_group AND o.owner_kind = k.kind
                LIMIT ?) resolved";
        let limit = limit as i64;
        self.rows(sql, &params![limit, limit, limit])
            .await?
            .iter()
            .map(Row::key)
            .collect()
    }

    /// The transaction that forgets some changes to owners whose dependents have all been judged since, once
    /// they have piled up: every query for work looks through them, in the same order.
    pub(crate) async fn forget_checked_owners(&self) -> Result<Option<Transaction>, StoreError> {
        let count = "SELECT count(*) FROM (SELECT 1 FROM changed_owners LIMIT 32) few";
        let sql = "DELETE FROM changed_owners WHERE uid IN (SELECT uid FROM changed_owners ORDER BY uid LIMIT 1024)
            AND NOT EXISTS (
                SELECT 1 FROM owners WHERE owner_uid = changed_owners.uid AND checked < changed_owners.revision)";
        Ok((self.int(count, &[]).await? == 32).then(|| Transaction::default().statement(sql, [])))
    }

    /// The links along which foreground deletions wait for one another, from the owner that was written first.
    /// Only these can form a deadlock.
    pub(crate) async fn waiting_links(&self) -> Result<Vec<WaitingLink>, StoreError> {
        let sql = "SELECT t.resource, t.namespace, t.name, t.uid, o.owner_uid
            FROM terminating t CROSS JOIN owners o CROSS JOIN terminating w
            WHERE t.waits > 0 AND t.waits = 1 AND o.blocks = 1
                AND o.resource = t.resource AND o.namespace = t.namespace AND o.name = t.name
                AND w.waits > 0 AND w.waits = 1 AND w.uid = o.owner_uid
                AND (w.namespace = '' OR w.namespace = o.namespace)
            ORDER BY w.revision, t.revision";
        let read = |row: &Row| {
            Ok(WaitingLink {
                dependent: row.key()?,
                dependent_uid: row.text(3)?.to_owned(),
                owner_uid: row.text(4)?.to_owned(),
            })
        };
        self.rows(sql, &[]).await?.iter().map(read).collect()
    }

    /// A custom kind that is or once was served.
    pub(crate) async fn known_kind(
        &self,
        group: &str,
        kind: &str,
    ) -> Result<Option<KnownKind>, StoreError> {
        let sql = "SELECT resource, namespaced FROM kinds WHERE api_group = ? AND kind = ?";
        let rows = self.rows(sql, &params![group, kind]).await?;
        let read = |row: &Row| {
            Ok(KnownKind {
                resource: row.text(0)?.into(),
                namespaced: row.int(1)? != 0,
            })
        };
        rows.first().map(read).transpose()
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

impl Transaction {
    /// Records that a dependent's references were judged by what was true at a revision.
    /// `unknown` has the uids of the owners whose kind was not known.
    pub(crate) fn mark_checked(
        self,
        dependent: &ObjectKey,
        seen: Revision,
        unknown: &[String],
    ) -> Self {
        let key = || {
            params![
                dependent.resource.to_string(),
                dependent.namespace.to_string(),
                dependent.name.to_string()
            ]
        };
        let checked = self.statement(
            "UPDATE owners SET checked = ?, unresolved = 0
             WHERE written <= ? AND resource = ? AND namespace = ? AND name = ?",
            [&params![seen, seen][..], &key()].concat(),
        );
        unknown.iter().fold(checked, |transaction, uid| {
            transaction.statement(
                "UPDATE owners SET unresolved = 1 WHERE owner_uid = ? AND resource = ? AND namespace = ? AND name = ?",
                [&params![crate::store::commit::flush::indexable(uid)][..], &key()].concat(),
            )
        })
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
