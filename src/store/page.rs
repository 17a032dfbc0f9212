//! Pages of a range as it was at one revision.
//!
//! The database says which versions a page holds; their bodies come from the cache where it has them. The
//! versions travel packed into one text, because a row costs more to fetch than so few bytes do.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::db::sql::{Param, Row, params};
use super::index::selection::Plan;
use super::read::{PAGE_BYTES, PAGE_OBJECTS, inline_body};
use super::{Range, Revision, Store, StoreError, Stored};
use crate::meta::{ApiError, GroupResource, ObjectKey};

/// A namespace and a name.
type Position = (Arc<str>, Arc<str>);

/// A walk through a range as it was at one revision, by namespace and name.
#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    pub range: Range,
    pub revision: Revision,
    /// The namespace and name of the last object seen.
    pub after: Position,
    /// With the revision that it was made for.
    plan: Option<(Revision, Plan)>,
    /// Where the range was found to end, and at which revision.
    end: Option<(Revision, Position)>,
}

impl Cursor {
    pub(crate) fn new(range: Range, revision: Revision) -> Self {
        Self {
            range,
            revision,
            after: Default::default(),
            plan: None,
            end: None,
        }
    }

    pub(crate) fn pass(&mut self, key: &ObjectKey) {
        self.after = (key.namespace.clone(), key.name.clone());
    }

    pub(super) fn condition(&self) -> (String, Vec<Param<'_>>) {
        let (range, mut params) = self.range.condition();
        let (namespace, name) = (&*self.after.0, &*self.after.1);
        if self.range.namespace.is_some() {
            params.push(name.into());
            return (format!("{range} AND name > ?"), params);
        }
        params.extend(params![namespace, name]);
        (format!("{range} AND (namespace, name) > (?, ?)"), params)
    }
}

impl Store {
    /// Up to `limit` more objects, fewer if they are large, and none only at the end.
    pub(crate) async fn page(
        &self,
        cursor: &mut Cursor,
        limit: usize,
    ) -> Result<Vec<Stored>, StoreError> {
        let at = cursor.revision;
        if cursor.end.as_ref() == Some(&(at, cursor.after.clone())) {
            return Ok(Vec::new());
        }
        let plan = match cursor.plan.take() {
            Some((made_for, plan)) if made_for == at => plan,
            _ => Box::pin(self.plan(&cursor.range)).await?,
        };
        let limit = limit.clamp(1, PAGE_OBJECTS);
        let versions = self.versions(cursor, &plan, limit as i64).await?;
        cursor.plan = Some((at, plan));
        if let Some((last, _)) = versions.last().filter(|_| versions.len() < limit) {
            cursor.end = Some((at, (last.namespace.clone(), last.name.clone())));
        }
        let cached = self.shared.cache.peek_versions(&versions);
        let missing = versions
            .iter()
            .zip(&cached)
            .filter(|(_, cached)| cached.is_none());
        let missing: Vec<_> = missing
            .map(|((_, revision), _)| Param::from(*revision))
            .collect();
        let bodies = self.small_bodies(&missing).await?;

        let (mut page, mut bytes) = (Vec::with_capacity(versions.len()), 0);
        for ((key, revision), cached) in versions.into_iter().zip(cached) {
            if bytes > PAGE_BYTES {
                break;
            }
            let stored = match (cached, bodies.get(&revision)) {
                (Some((form, document)), _) => Stored {
                    key,
                    revision,
                    form,
                    document,
                },
                (None, Some(row)) => self.version(&key, revision, row, 1)?,
                (None, None) => self.large_version(&key, revision, at).await?,
            };
            bytes += stored.document.bytes().len();
            page.push(stored);
        }
        self.check_history(cursor.revision).await?;
        if let Some(last) = page.last() {
            cursor.pass(&last.key);
        }
        Ok(page)
    }

    /// The objects that have not changed since the revision, and the versions that later changes replaced.
    async fn versions(
        &self,
        cursor: &Cursor,
        plan: &Plan,
        limit: i64,
    ) -> Result<Vec<(ObjectKey, Revision)>, StoreError> {
        let (unchanged, mut params) = plan.unchanged(cursor, limit);
        let (within, within_params) = cursor.condition();
        let sql = format!(
            "SELECT string_agg(namespace || '/' || name || '/' || revision, '/') FROM (
                SELECT namespace, name, revision FROM ({unchanged}) unchanged
                UNION ALL
                SELECT namespace, name, previous FROM log
                WHERE {within} AND revision > ? AND previous > 0 AND previous <= ?
                ORDER BY namespace, name LIMIT ?) page"
        );
        params.extend(within_params);
        params.extend(params![cursor.revision, cursor.revision, limit]);
        let Some(row) = self.rows(&sql, &params).await?.pop() else {
            return Ok(Vec::new());
        };
        let mut versions =
            unpack_versions(&cursor.range.resource, row.text(0)?).ok_or_else(unreadable)?;
        // An aggregate promises no order.
        versions.sort_unstable_by(|(a, _), (b, _)| {
            (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name))
        });
        Ok(versions)
    }

    /// The revision, form and body of some versions, but for large ones.
    async fn small_bodies(
        &self,
        revisions: &[Param<'_>],
    ) -> Result<HashMap<Revision, Row>, StoreError> {
        let mut bodies = HashMap::with_capacity(revisions.len());
        if revisions.is_empty() {
            return Ok(bodies);
        }
        let sql = format!(
            "WITH wanted (revision) AS ({{values}})
             SELECT l.revision, l.form, {} FROM wanted w CROSS JOIN log l WHERE l.revision = w.revision",
            inline_body("l")
        );
        let mut reader = self.shared.pools.reader().await?;
        for row in reader.rows_for(&sql, 1, revisions).await? {
            if row.bytes(2)?.is_some() {
                bodies.insert(row.revision(0)?, row);
            }
        }
        Ok(bodies)
    }
}

fn unreadable() -> StoreError {
    StoreError::Damaged("a page of objects cannot be read".to_owned())
}

/// No name holds a slash.
fn unpack_versions(resource: &GroupResource, packed: &str) -> Option<Vec<(ObjectKey, Revision)>> {
    let (mut versions, mut namespace) = (Vec::new(), Arc::<str>::default());
    let mut fields = packed.split_terminator('/');
    while let Some(next) = fields.next() {
        if *namespace != *next {
            namespace = next.into();
        }
        let key = ObjectKey {
            resource: resource.clone(),
            namespace: namespace.clone(),
            name: fields.next()?.into(),
        };
        versions.push((key, fields.next()?.parse().ok()?));
    }
    Some(versions)
}

impl Store {
    /// An object as it is stored, for the server's own decisions.
    pub(crate) async fn value_at(&self, key: &ObjectKey) -> Result<Value, ApiError> {
        let stored = self.get(key).await?;
        Ok(stored
            .ok_or_else(|| ApiError::NotFound(key.clone()))?
            .document
            .to_value()?)
    }

    /// Shows `visit` each object of a type as it was at a revision, in one namespace or in all.
    pub(crate) async fn scan(
        &self,
        resource: &GroupResource,
        namespace: Option<&str>,
        revision: Revision,
        mut visit: impl FnMut(&Stored, Value),
    ) -> Result<(), ApiError> {
        let mut cursor = Cursor::new(Range::within(resource, namespace), revision);
        while let page @ [_, ..] = &self.page(&mut cursor, usize::MAX).await?[..] {
            crate::load::spend(
                page.iter()
                    .map(|stored| stored.document.bytes().len())
                    .sum(),
            )
            .await;
            for stored in page {
                visit(stored, stored.document.to_value()?);
            }
        }
        Ok(())
    }
}
