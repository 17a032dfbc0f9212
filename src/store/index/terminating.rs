//! The index of terminating objects: the work that is left for cleanup, grace expiry and the collector.

use std::collections::BTreeSet;

use crate::lifecycle::{Holds, Propagation};
use crate::meta::{GroupResource, ObjectKey};
use crate::store::db::sql::{Param, Row, params};
use crate::store::{Cursor, Range, Revision, Store, StoreError, Transaction};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Terminating {
    pub key: ObjectKey,
    pub uid: String,
    pub revision: Revision,
    /// When the deletion was asked for, in Unix seconds.
    pub since: i64,
    pub grace: i64,
    finalizers: String,
    hook_error: String,
}

impl Terminating {
    /// Reads a key and then `uid, revision, since, grace, finalizers, hook_error`.
    pub(crate) fn read(row: &Row) -> Result<Self, StoreError> {
        Ok(Self {
            key: row.key()?,
            uid: row.text(3)?.to_owned(),
            revision: row.int(4)?,
            since: row.int(5)?,
            grace: row.int(6)?,
            finalizers: row.text(7)?.to_owned(),
            hook_error: row.text(8)?.to_owned(),
        })
    }

    /// When the grace period ends, in Unix seconds.
    pub(crate) fn deadline(&self) -> i64 {
        self.since.saturating_add(self.grace)
    }

    /// Why the pre-stop hook failed, while the grace period is still running.
    pub(crate) fn hook_failure(&self) -> Option<&str> {
        Some(&*self.hook_error).filter(|why| self.grace > 0 && !why.is_empty())
    }

    pub(crate) fn finalizers(&self) -> BTreeSet<&str> {
        self.finalizers.split_whitespace().collect()
    }
}

pub(crate) fn waits_code(awaits: Option<Propagation>) -> i64 {
    match awaits {
        None | Some(Propagation::Background) => 0,
        Some(Propagation::Foreground) => 1,
        Some(Propagation::Orphan) => 2,
    }
}

impl Store {
    async fn terminating_where(
        &self,
        clauses: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Terminating>, StoreError> {
        let sql = format!(
            "SELECT resource, namespace, name, uid, revision, since, grace, finalizers, hook_error FROM terminating {clauses}"
        );
        self.rows(&sql, params)
            .await?
            .iter()
            .map(Terminating::read)
            .collect()
    }

    pub(crate) async fn terminating_of(
        &self,
        resource: &GroupResource,
    ) -> Result<Vec<Terminating>, StoreError> {
        self.terminating_where("WHERE resource = ?", &params![resource.as_str()])
            .await
    }

    pub(crate) async fn terminating(
        &self,
        key: &ObjectKey,
    ) -> Result<Option<Terminating>, StoreError> {
        let clauses = "WHERE resource = ? AND namespace = ? AND name = ?";
        Ok(self
            .terminating_where(clauses, &crate::store::db::sql::key_params(key))
            .await?
            .pop())
    }

    /// The next terminating objects of a range, as they are now.
    pub(crate) async fn terminating_page(
        &self,
        cursor: &mut Cursor,
        limit: usize,
    ) -> Result<Vec<Terminating>, StoreError> {
        let (within, mut params) = cursor.condition();
        params.push((limit as i64).into());
        let clauses = format!("WHERE {within} ORDER BY namespace, name LIMIT ?");
        let page = self.terminating_where(&clauses, &params).await?;
        if let Some(last) = page.last() {
            cursor.pass(&last.key);
        }
        Ok(page)
    }

    /// Terminating objects in the order in which their deletion was asked for, from after a time and a uid.
    pub(crate) async fn oldest_terminating(
        &self,
        namespace: Option<&str>,
        (since, uid): (i64, &str),
        limit: usize,
    ) -> Result<Vec<Terminating>, StoreError> {
        let within = namespace.map_or("", |_| "namespace = ? AND");
        let clauses = format!("WHERE {within} (since, uid) > (?, ?) ORDER BY since, uid LIMIT ?");
        let mut params = Vec::from_iter(namespace.map(Param::from));
        params.extend(params![since, uid, limit as i64]);
        self.terminating_where(&clauses, &params).await
    }

    /// Objects whose grace period is running and that were written after a revision, in that order.
    pub(crate) async fn in_grace(
        &self,
        after: Revision,
        limit: usize,
    ) -> Result<Vec<Terminating>, StoreError> {
        let clauses = "WHERE grace > 0 AND revision > ? ORDER BY revision LIMIT ?";
        self.terminating_where(clauses, &params![after, limit as i64])
            .await
    }

    /// Adds what holds the terminating objects of a range to `holds`.
    pub(crate) async fn tally_holds(
        &self,
        range: &Range,
        holds: &mut Holds,
    ) -> Result<(), StoreError> {
        let (within, params) = range.condition();
        let sql = format!(
            "SELECT finalizers, count(*), count(nullif(grace, 0)) FROM terminating WHERE {within} GROUP BY finalizers"
        );
        for row in self.rows(&sql, &params).await? {
            for finalizer in row.text(0)?.split_whitespace().collect::<BTreeSet<_>>() {
                *holds.finalizers.entry(finalizer.to_owned()).or_default() += row.int(1)?;
            }
            holds.in_grace += row.int(2)?;
        }
        Ok(())
    }

    /// Adds the finalizers of one terminating object of a range, if any has some. Unlike a tally, it counts nothing.
    pub(crate) async fn sample_holds(
        &self,
        range: &Range,
        holds: &mut Holds,
    ) -> Result<(), StoreError> {
        let (within, params) = range.condition();
        let clauses = format!("WHERE {within} AND finalizers <> '' LIMIT 1");
        for held in self.terminating_where(&clauses, &params).await? {
            holds.finalizers.extend(
                held.finalizers()
                    .into_iter()
                    .map(|name| (name.to_owned(), 1)),
            );
        }
        Ok(())
    }

    /// For each type with terminating objects: how many, and since when the oldest.
    pub(crate) async fn terminating_summary(
        &self,
    ) -> Result<Vec<(GroupResource, i64, i64)>, StoreError> {
        let sql = "SELECT resource, count(*), min(since) FROM terminating GROUP BY resource ORDER BY resource";
        let rows = self.rows(sql, &[]).await?;
        rows.iter()
            .map(|row| Ok((row.text(0)?.into(), row.int(1)?, row.int(2)?)))
            .collect()
    }

    /// Owners that wait for their dependents, and about which something has changed.
    pub(crate) async fn due_owners(&self, limit: usize) -> Result<Vec<ObjectKey>, StoreError> {
        let sql =
            "SELECT resource, namespace, name FROM terminating WHERE due > 0 ORDER BY due LIMIT ?";
        self.rows(sql, &params![limit as i64])
            .await?
            .iter()
            .map(Row::key)
            .collect()
    }
}

impl Transaction {
    /// Kept in the database, so that every replica can tell of it.
    pub(crate) fn record_hook_failure(self, key: &ObjectKey, uid: &str, why: &str) -> Self {
        self.statement(
            "UPDATE terminating SET hook_error = ? WHERE resource = ? AND namespace = ? AND name = ? AND uid = ?",
            [why, key.resource.as_str(), &key.namespace, &key.name, uid].map(|text| text.to_owned().into()),
        )
    }

    /// Records that an owner still had to wait at a revision. It is due again when a dependent lets go.
    pub(crate) fn postpone_owner(self, key: &ObjectKey, seen: Revision) -> Self {
        self.statement(
            "UPDATE terminating SET due = 0 WHERE resource = ? AND namespace = ? AND name = ? AND due <= ?",
            params![key.resource.to_string(), key.namespace.to_string(), key.name.to_string(), seen],
        )
    }
}
