//! Reading objects, now or at a past revision. Every read is one statement, so none holds a snapshot open.

use std::sync::Arc;

use super::body::SMALL_BYTES;
use super::db::sql::{Connection, Param, Row, key_params, params};
use super::{Clause, Event, Revision, SchemaFingerprint, Store, StoreError, Stored};
use crate::meta::{GroupResource, ObjectKey};

/// The most objects and, roughly, the most bytes that one read returns.
pub(super) const PAGE_OBJECTS: usize = 512;
pub(super) const PAGE_BYTES: usize = 2 << 20;
/// How many revisions of the log one read of changes looks through.
const CHANGES_SPAN: i64 = 8192;
pub(super) const TYPES_AT: &str =
    "SELECT resource FROM counts UNION SELECT resource FROM log WHERE revision > ? ORDER BY 1";

/// The objects of one type, in one namespace or in all.
#[derive(Clone, Debug)]
pub(crate) struct Range {
    pub resource: GroupResource,
    pub namespace: Option<Arc<str>>,
    /// Narrows it to one object in each namespace.
    pub name: Option<Arc<str>>,
    /// Pages and subscriptions may leave out the objects that fail one of these. Counts ignore them.
    pub clauses: Arc<[Clause]>,
}

impl Range {
    pub(crate) fn all(resource: &GroupResource) -> Self {
        Self::within(resource, None)
    }

    pub(crate) fn within(resource: &GroupResource, namespace: Option<&str>) -> Self {
        Self {
            resource: resource.clone(),
            namespace: namespace.map(Arc::from),
            name: None,
            clauses: Arc::default(),
        }
    }

    pub(super) fn condition(&self) -> (&'static str, Vec<Param<'_>>) {
        let resource = self.resource.as_str();
        match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => (
                "resource = ? AND namespace = ? AND name = ?",
                params![resource, &**namespace, &**name].to_vec(),
            ),
            (Some(namespace), None) => (
                "resource = ? AND namespace = ?",
                params![resource, &**namespace].to_vec(),
            ),
            (None, Some(name)) => (
                "resource = ? AND name = ?",
                params![resource, &**name].to_vec(),
            ),
            (None, None) => ("resource = ?", params![resource].to_vec()),
        }
    }
}

/// The latest revision, and the oldest that history can show.
pub(super) async fn history_span(
    connection: &mut Connection,
) -> Result<(Revision, Revision), StoreError> {
    let sql = "SELECT (SELECT max(revision) FROM log), compacted FROM history";
    let row = connection.row(sql, &[]).await?;
    let row = row.ok_or_else(|| StoreError::Damaged("the history table is empty".to_owned()))?;
    Ok((row.revision(0)?.max(row.revision(1)?), row.revision(1)?))
}

impl Store {
    pub(super) async fn rows(
        &self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Row>, StoreError> {
        self.shared.pools.reader().await?.rows(sql, params).await
    }

    pub(super) async fn int(&self, sql: &str, params: &[Param<'_>]) -> Result<i64, StoreError> {
        self.shared.pools.reader().await?.int(sql, params).await
    }

    pub(crate) async fn get(&self, key: &ObjectKey) -> Result<Option<Stored>, StoreError> {
        match self.shared.cache.get(key) {
            // The cache is written a moment before the head moves, and a later list must not seem older.
            Some(cached) if cached.revision <= self.revision() => Ok(Some(cached)),
            _ => Box::pin(self.load(key)).await,
        }
    }

    async fn load(&self, key: &ObjectKey) -> Result<Option<Stored>, StoreError> {
        let sql = "SELECT (SELECT max(revision) FROM log), o.revision, l.form, l.body FROM history
            LEFT JOIN objects o ON o.resource = ? AND o.namespace = ? AND o.name = ?
            LEFT JOIN log l ON l.revision = o.revision";
        let Some(row) = self.rows(sql, &key_params(key)).await?.pop() else {
            return Err(StoreError::Damaged("the history table is empty".to_owned()));
        };
        let (as_of, revision) = (row.revision(0)?, row.revision(1)?);
        let stored = (revision > Revision::ZERO)
            .then(|| self.version(key, revision, &row, 2))
            .transpose()?;
        // The read may have overtaken the publication of a commit; a later list must not seem older.
        if as_of > self.revision() {
            self.sync().await?;
            self.reach(as_of).await;
        }
        if let Some(stored) = &stored {
            self.shared.cache.fill(stored, as_of);
        }
        Ok(stored)
    }

    /// The current objects under some keys, in no order. Those that do not exist are left out.
    /// The result is cut short where it would take too much memory.
    pub(crate) async fn get_many(&self, keys: &[ObjectKey]) -> Result<Vec<Stored>, StoreError> {
        let (mut found, mut missing) = (Vec::new(), Vec::new());
        for key in keys {
            match self.shared.cache.get(key) {
                Some(cached) => found.push(cached),
                None => missing.extend(key_params(key)),
            }
        }
        if missing.is_empty() {
            return Ok(found);
        }
        let sql = format!(
            "WITH wanted (resource, namespace, name) AS ({{values}})
             SELECT o.resource, o.namespace, o.name, o.revision, l.form, {}
             FROM wanted w CROSS JOIN objects o CROSS JOIN log l
             WHERE o.resource = w.resource AND o.namespace = w.namespace AND o.name = w.name
                AND l.revision = o.revision",
            inline_body("l")
        );
        let rows = self
            .shared
            .pools
            .reader()
            .await?
            .rows_for(&sql, 3, &missing)
            .await?;
        let mut bytes = 0;
        for row in rows {
            if bytes > PAGE_BYTES {
                break;
            }
            let stored = match row.bytes(5)? {
                None => self.load(&row.key()?).await?,
                Some(_) => Some(self.version(&row.key()?, row.revision(3)?, &row, 4)?),
            };
            bytes += stored
                .as_ref()
                .map_or(0, |stored| stored.document.bytes().len());
            found.extend(stored);
        }
        Ok(found)
    }

    pub(super) async fn large_version(
        &self,
        key: &ObjectKey,
        revision: Revision,
        at: Revision,
    ) -> Result<Stored, StoreError> {
        let rows = self
            .rows(
                "SELECT form, body FROM log WHERE revision = ?",
                &params![revision],
            )
            .await?;
        self.check_history(at).await?;
        let row = rows
            .first()
            .ok_or_else(|| StoreError::Damaged(format!("{key} has no body")))?;
        self.version(key, revision, row, 0)
    }

    /// How many objects the range held at a revision.
    pub(crate) async fn count(&self, range: &Range, revision: Revision) -> Result<i64, StoreError> {
        let (within, params) = range.condition();
        let sql = format!(
            "SELECT CAST((SELECT coalesce(sum(objects), 0) FROM counts WHERE {within})
                - (SELECT coalesce(sum(CASE WHEN previous = 0 THEN 1 WHEN body IS NULL THEN -1 ELSE 0 END), 0)
                   FROM log WHERE {within} AND revision > ?) AS BIGINT)"
        );
        self.int(&sql, &[&params[..], &params, &params![revision]].concat())
            .await
    }

    /// The number of objects of each type that has any, in one namespace or in all.
    pub(crate) async fn counts(
        &self,
        namespace: Option<&str>,
    ) -> Result<Vec<(GroupResource, i64)>, StoreError> {
        let within = namespace.map_or("", |_| "WHERE namespace = ?");
        let sql = format!(
            "SELECT resource, CAST(sum(objects) AS BIGINT) FROM counts {within} GROUP BY resource ORDER BY resource"
        );
        let rows = self
            .rows(&sql, &Vec::from_iter(namespace.map(Param::from)))
            .await?;
        rows.iter()
            .map(|row| Ok((row.text(0)?.into(), row.int(1)?)))
            .collect()
    }

    /// Every type that had objects at a revision, and perhaps a few more.
    pub(crate) async fn types_at(
        &self,
        revision: Revision,
    ) -> Result<Vec<GroupResource>, StoreError> {
        let rows = self.rows(TYPES_AT, &params![revision]).await?;
        self.check_history(revision).await?;
        rows.iter().map(|row| Ok(row.text(0)?.into())).collect()
    }

    /// Some of the changes to a type after one revision and up to another, and the revision they reach.
    pub(super) async fn changes(
        &self,
        resource: &GroupResource,
        after: Revision,
        up_to: Revision,
    ) -> Result<(Vec<Event>, Revision), StoreError> {
        self.check_horizon(after)?;
        let changes = self.logged_changes(Some(resource), after, up_to).await?;
        self.check_history(after).await.map(|()| changes)
    }

    /// As `changes`, for one type or all. Those that history has dropped are left out.
    pub(crate) async fn logged_changes(
        &self,
        resource: Option<&GroupResource>,
        after: Revision,
        up_to: Revision,
    ) -> Result<(Vec<Event>, Revision), StoreError> {
        let mut reached = up_to.min(after + CHANGES_SPAN);
        let sql = format!(
            "SELECT l.resource, l.namespace, l.name, l.revision, l.form, {}, l.previous, p.form, {},
                CAST(CASE WHEN l.body IS NULL THEN 0 ELSE l.revision END AS BIGINT)
             FROM log l LEFT JOIN log p ON p.revision = l.previous
             WHERE l.revision > ? AND l.revision <= ? AND ? IN (l.resource, '') ORDER BY l.revision LIMIT ?",
            inline_body("l"),
            inline_body("p")
        );
        let rows = self
            .rows(
                &sql,
                &params![
                    after,
                    reached,
                    resource.map_or("", GroupResource::as_str),
                    PAGE_OBJECTS as i64 / 2
                ],
            )
            .await?;
        let (mut events, mut bytes) = (Vec::new(), 0);
        for row in &rows {
            let key = row.key()?;
            let old = self
                .logged_version(&key, row.revision(6)?, row, 7, after)
                .await?;
            let new = self
                .logged_version(&key, row.revision(9)?, row, 4, after)
                .await?;
            let event = Event::new(key, row.revision(3)?, old, new);
            bytes += event.size();
            let is_last = bytes > PAGE_BYTES || events.len() + 1 == PAGE_OBJECTS / 2;
            if is_last {
                reached = event.revision;
            }
            events.push(event);
            if is_last {
                break;
            }
        }
        Ok((events, reached))
    }

    async fn logged_version(
        &self,
        key: &ObjectKey,
        revision: Revision,
        row: &Row,
        form_column: usize,
        at: Revision,
    ) -> Result<Option<Stored>, StoreError> {
        Ok(match (revision, row.bytes(form_column + 1)?) {
            (Revision::ZERO, _) => None,
            (_, None) => Some(self.large_version(key, revision, at).await?),
            _ => Some(self.version(key, revision, row, form_column)?),
        })
    }

    /// Fails if history no longer reaches back to a revision. Call it after a read at that revision: the horizon
    /// moves before rows are dropped, so if it passes then, the read missed nothing.
    pub(crate) async fn check_history(&self, wanted: Revision) -> Result<(), StoreError> {
        // Another server may have dropped it.
        if self.shared.replica.is_some() {
            let horizon = Box::pin(self.int("SELECT compacted FROM history", &[])).await?;
            self.shared.horizon.raise_to(Revision(horizon));
        }
        self.check_horizon(wanted)
    }

    fn check_horizon(&self, wanted: Revision) -> Result<(), StoreError> {
        match self.shared.horizon.get() {
            horizon if wanted < horizon => Err(StoreError::Expired { wanted, horizon }),
            _ => Ok(()),
        }
    }
}

/// NULL for a large body. Those are fetched one by one, which keeps a page within bounds whatever it holds.
pub(super) fn inline_body(table: &str) -> String {
    format!("CASE WHEN {table}.size <= {SMALL_BYTES} THEN {table}.body END")
}

impl Store {
    /// Reads a form and, from the next column, a body, which it verifies and decrypts.
    pub(super) fn version(
        &self,
        key: &ObjectKey,
        revision: Revision,
        row: &Row,
        form_column: usize,
    ) -> Result<Stored, StoreError> {
        let body = row.bytes(form_column + 1)?;
        let body = body.ok_or_else(|| StoreError::Damaged(format!("{key} has no body")))?;
        Ok(Stored {
            key: key.clone(),
            revision,
            form: SchemaFingerprint(row.int(form_column)?),
            document: self.shared.keyring.open(key, body)?,
        })
    }
}
