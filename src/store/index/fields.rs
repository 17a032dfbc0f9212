//! Which fields of a type are indexed.
//!
//! Every write reads them inside its transaction, so from the commit that adds a field on, no server stores
//! an object without its term. The objects that were there before get theirs later, and lists use the field
//! only after that.

use crate::meta::GroupResource;
use crate::store::db::sql::{Row, params};
use crate::store::{Store, StoreError, Stored, Transaction};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct IndexedField {
    pub resource: GroupResource,
    pub path: String,
    /// See the column of this name.
    pending: i64,
}

impl IndexedField {
    pub(crate) fn is_complete(&self) -> bool {
        self.pending == 0
    }
}

impl Store {
    /// Ordered by type.
    pub(crate) async fn indexed_fields(&self) -> Result<Vec<IndexedField>, StoreError> {
        let sql = "SELECT resource, path, pending FROM indexed_fields ORDER BY resource, path";
        let read = |row: &Row| {
            Ok(IndexedField {
                resource: row.text(0)?.into(),
                path: row.text(1)?.to_owned(),
                pending: row.int(2)?,
            })
        };
        self.rows(sql, &[]).await?.iter().map(read).collect()
    }

    pub(super) async fn complete_paths(
        &self,
        resource: &GroupResource,
    ) -> Result<Vec<String>, StoreError> {
        let sql = "SELECT path FROM indexed_fields WHERE resource = ? AND pending = 0";
        let rows = self.rows(sql, &params![resource.as_str()]).await?;
        rows.iter().map(|row| Ok(row.text(0)?.to_owned())).collect()
    }
}

impl Transaction {
    pub(crate) fn add_indexed_field(self, resource: &GroupResource, path: &str) -> Self {
        let attempt = uuid::Uuid::new_v4().as_u64_pair().0.cast_signed() | 1;
        self.statement(
            "INSERT INTO indexed_fields (resource, path, pending) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            params![resource.to_string(), path.to_owned(), attempt],
        )
    }

    /// Objects keep their terms for it until they are next written.
    pub(crate) fn drop_indexed_field(self, field: &IndexedField) -> Self {
        self.statement(
            "DELETE FROM indexed_fields WHERE resource = ? AND path = ?",
            params![field.resource.to_string(), field.path.clone()],
        )
    }

    /// Gives objects the terms that they lack, with no new revision. One that has changed since has them already.
    pub(crate) fn index(mut self, objects: Vec<Stored>) -> Self {
        self.to_index.extend(objects);
        self
    }

    /// Records that every object has been indexed since the field was read, unless it was dropped meanwhile.
    pub(crate) fn complete_indexed_field(self, field: &IndexedField) -> Self {
        self.statement(
            "UPDATE indexed_fields SET pending = 0 WHERE resource = ? AND path = ? AND pending = ?",
            params![
                field.resource.to_string(),
                field.path.clone(),
                field.pending
            ],
        )
    }
}
