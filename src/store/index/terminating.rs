//! The index of terminating objects: the work that is left for cleanup, grace expiry and the collector.

use std::collections::BTreeSet;

use crate::lifecycle::{Hold, Identity, Propagation, Tally};
use crate::meta::{GroupResource, ObjectKey, Uid};
use crate::store::db::sql::{Param, Row, key_params, params};
use crate::store::{Author, Cursor, DeletionId, Range, Revision, Store, StoreError, Transaction};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Terminating {
    pub key: ObjectKey,
    pub uid: Uid,
    pub revision: Revision,
    /// When the deletion was asked for, in Unix seconds.
    pub since: i64,
    pub grace: i64,
    /// The deletion that marked it, and who asked for that.
    pub deletion: DeletionId,
    pub asked_by: Author,
    finalizers: String,
    hook_error: String,
}

impl Terminating {
    /// Reads a key and then `uid, revision, since, grace, finalizers, hook_error, deletion, asked_by`.
    pub(crate) fn read(row: &Row) -> Result<Self, StoreError> {
        Ok(Self {
            key: row.key()?,
            uid: row.text(3)?.into(),
            revision: row.revision(4)?,
            since: row.int(5)?,
            grace: row.int(6)?,
            finalizers: row.text(7)?.to_owned(),
            hook_error: row.text(8)?.to_owned(),
            deletion: DeletionId(row.int(9)?),
            asked_by: Author::from_stored(row.text(10)?),
        })
    }

    /// The row that an object of another cluster would have. None if it is not terminating.
    #[cfg(feature = "cli")]
    pub(crate) fn of(node: &crate::lifecycle::Node) -> Option<Self> {
        let metadata = &node.metadata;
        let grace = metadata.deletion_grace_period_seconds.unwrap_or(0);
        Some(Self {
            since: metadata
                .deletion_timestamp?
                .as_second()
                .saturating_sub(grace),
            key: node.key.clone(),
            uid: metadata.uid.clone(),
            revision: node.revision,
            grace,
            finalizers: metadata.finalizers.join(" "),
            hook_error: String::new(),
            deletion: DeletionId::default(),
            asked_by: Author::default(),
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

    /// The index does not have the finalizers in a namespace's spec.
    pub(crate) fn holds(&self) -> Vec<Hold<'_>> {
        Hold::list(&self.key.resource, self.finalizers(), self.grace)
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity {
            key: self.key.clone(),
            uid: self.uid.clone(),
        }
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
            "SELECT resource, namespace, name, uid, revision, since, grace, finalizers, hook_error, deletion, asked_by
             FROM terminating {clauses}"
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
            .terminating_where(clauses, &key_params(key))
            .await?
            .pop())
    }

    /// Those of some objects that are terminating, in no order.
    pub(crate) async fn terminating_among(
        &self,
        keys: &[ObjectKey],
    ) -> Result<Vec<Terminating>, StoreError> {
        let sql = "WITH wanted (resource, namespace, name) AS ({values})
            SELECT t.resource, t.namespace, t.name, uid, revision, since, grace, finalizers, hook_error, deletion, asked_by
            FROM wanted w CROSS JOIN terminating t
            WHERE t.resource = w.resource AND t.namespace = w.namespace AND t.name = w.name";
        let wanted: Vec<_> = keys.iter().flat_map(key_params).collect();
        let mut reader = self.shared.pools.reader().await?;
        let rows = reader.rows_for(sql, 3, &wanted).await?;
        rows.iter().map(Terminating::read).collect()
    }

    /// Where objects changed after one revision and up to another. Only the keys of CRDs and namespaces have
    /// names; the others stand for a type in a namespace. None if history no longer reaches back so far.
    pub(crate) async fn changed_places(
        &self,
        after: Revision,
        up_to: Revision,
    ) -> Result<Option<Vec<ObjectKey>>, StoreError> {
        let sql = "SELECT DISTINCT resource, namespace, CASE WHEN resource IN (?, ?) THEN name ELSE '' END
            FROM log WHERE revision > ? AND revision <= ?";
        let definitions = GroupResource::definitions();
        let namespaces = GroupResource::namespaces();
        let params = params![definitions.as_str(), namespaces.as_str(), after, up_to];
        let rows = self.rows(sql, &params).await?;
        let keys = rows.iter().map(Row::key).collect::<Result<_, _>>()?;
        match self.check_history(after).await {
            Err(StoreError::Expired { .. }) => Ok(None),
            checked => checked.map(|()| Some(keys)),
        }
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

    /// Adds what holds the terminating objects of a range to a tally.
    pub(crate) async fn tally_holds(
        &self,
        range: &Range,
        tally: &mut Tally,
    ) -> Result<(), StoreError> {
        let (within, params) = range.condition();
        let sql = format!(
            "SELECT finalizers, max(grace), count(*) FROM terminating WHERE {within} GROUP BY finalizers, grace > 0"
        );
        for row in self.rows(&sql, &params).await? {
            let finalizers = BTreeSet::from_iter(row.text(0)?.split_whitespace());
            for hold in Hold::list(&range.resource, finalizers, row.int(1)?) {
                tally.add(hold, row.int(2)?);
            }
        }
        Ok(())
    }

    /// Adds the holds of one object of a range that has finalizers. That shows whether any has, without counting.
    pub(crate) async fn sample_holds(
        &self,
        range: &Range,
        tally: &mut Tally,
    ) -> Result<(), StoreError> {
        let (within, params) = range.condition();
        let clauses = format!("WHERE {within} AND finalizers <> '' LIMIT 1");
        for held in self.terminating_where(&clauses, &params).await? {
            held.holds().into_iter().for_each(|hold| tally.add(hold, 1));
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
}

impl Transaction {
    /// Kept in the database, so that every replica can tell of it.
    pub(crate) fn record_hook_failure(self, key: &ObjectKey, uid: &Uid, why: &str) -> Self {
        self.statement(
            "UPDATE terminating SET hook_error = ? WHERE resource = ? AND namespace = ? AND name = ? AND uid = ?",
            [why, key.resource.as_str(), &key.namespace, &key.name, uid].map(|text| text.to_owned().into()),
        )
    }
}
