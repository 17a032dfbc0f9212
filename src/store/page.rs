//! Pages of a range as it was at one revision.
//!
//! The database says which versions a page holds; their bodies come from the cache where it has them. Rows
//! travel packed into one text, because a row costs more to fetch than its bytes do.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;

use super::db::sql::{Param, params};
use super::read::{PAGE_BYTES, PAGE_OBJECTS, inline_body};
use super::{Document, Range, Revision, SchemaFingerprint, Store, StoreError, Stored};
use crate::meta::{ApiError, GroupResource, ObjectKey};

/// A walk through a range as it was at one revision, by namespace and name.
#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    pub range: Range,
    pub revision: Revision,
    /// The namespace and name of the last object seen.
    pub after: (Arc<str>, Arc<str>),
}

impl Cursor {
    pub(crate) fn new(range: Range, revision: Revision) -> Self {
        Self {
            range,
            revision,
            after: Default::default(),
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
        let versions = self
            .versions(cursor, limit.clamp(1, PAGE_OBJECTS) as i64)
            .await?;
        let cached = self.shared.cache.peek_versions(&versions);
        let missing = versions
            .iter()
            .zip(&cached)
            .filter(|(_, cached)| cached.is_none());
        let missing: Vec<_> = missing
            .map(|((_, revision), _)| Param::from(*revision))
            .collect();
        let mut bodies = self.small_bodies(&missing).await?;

        let (mut page, mut bytes) = (Vec::with_capacity(versions.len()), 0);
        for ((key, revision), cached) in versions.into_iter().zip(cached) {
            if bytes > PAGE_BYTES {
                break;
            }
            let stored = match cached.or_else(|| bodies.remove(&revision)) {
                Some((form, document)) => Stored {
                    key,
                    revision,
                    form,
                    document,
                },
                None => self.large_version(&key, revision, cursor.revision).await?,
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
        limit: i64,
    ) -> Result<Vec<(ObjectKey, Revision)>, StoreError> {
        let (within, within_params) = cursor.condition();
        let sql = format!(
            "SELECT string_agg(namespace || '/' || name || '/' || revision, '/') FROM (
                SELECT namespace, name, revision FROM (
                    SELECT namespace, name, revision FROM objects WHERE {within} AND revision <= ?
                    ORDER BY namespace, name LIMIT ?) unchanged
                UNION ALL
                SELECT namespace, name, previous FROM log
                WHERE {within} AND revision > ? AND previous BETWEEN 1 AND ?
                ORDER BY namespace, name LIMIT ?) page"
        );
        let at = cursor.revision;
        let params = [
            &within_params[..],
            &params![at, limit],
            &within_params,
            &params![at, at, limit],
        ]
        .concat();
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

    /// The bodies at some revisions, but for large ones.
    async fn small_bodies(
        &self,
        revisions: &[Param<'_>],
    ) -> Result<HashMap<Revision, (SchemaFingerprint, Document)>, StoreError> {
        let mut bodies = HashMap::with_capacity(revisions.len());
        if revisions.is_empty() {
            return Ok(bodies);
        }
        let sql = format!(
            "WITH wanted (revision) AS ({{values}})
             SELECT string_agg(l.revision || '/' || l.form || '/' || {} || '\n', '')
             FROM wanted w CROSS JOIN log l WHERE l.revision = w.revision",
            inline_body("l")
        );
        for row in self
            .shared
            .pools
            .reader()
            .await?
            .rows_for(&sql, 1, revisions)
            .await?
        {
            unpack_bodies(row.text(0)?, &mut bodies).ok_or_else(unreadable)?;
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

/// No document holds a line break.
fn unpack_bodies(
    packed: &str,
    bodies: &mut HashMap<Revision, (SchemaFingerprint, Document)>,
) -> Option<()> {
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', packed.as_bytes()) {
        let (revision, rest) = packed.get(start..end)?.split_once('/')?;
        let (form, body) = rest.split_once('/')?;
        if !body.is_empty() {
            let document = Document(Bytes::copy_from_slice(body.as_bytes()));
            bodies.insert(
                revision.parse().ok()?,
                (SchemaFingerprint(form.parse().ok()?), document),
            );
        }
        start = end + 1;
    }
    Some(())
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
