//! The record of finalizers that an administrator released.

use serde_json::Value;

use super::db::sql::{Row, params};
use super::{Store, StoreError, Transaction};
use crate::meta::{Lookup, ObjectKey, Uid};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Release {
    pub key: ObjectKey,
    pub uid: Uid,
    pub finalizer: String,
    /// In Unix seconds.
    pub at: i64,
    pub by: String,
    pub reason: String,
}

impl Release {
    /// Whether the object still has the finalizer.
    pub(crate) fn is_pending_on(&self, object: &Value) -> bool {
        let lists = |path| object.texts(path).any(|name| name == self.finalizer);
        lists("metadata.finalizers")
            || self.key.resource.is_namespaces() && lists("spec.finalizers")
    }
}

impl Store {
    /// The records after a position, oldest first, each with its own position.
    pub(crate) async fn releases(
        &self,
        after: i64,
        limit: usize,
    ) -> Result<Vec<(i64, Release)>, StoreError> {
        let sql =
            "SELECT resource, namespace, name, uid, finalizer, released_at, released_by, reason, id
            FROM releases WHERE id > ? ORDER BY id LIMIT ?";
        let read = |row: &Row| {
            let release = Release {
                key: row.key()?,
                uid: row.text(3)?.into(),
                finalizer: row.text(4)?.to_owned(),
                at: row.int(5)?,
                by: row.text(6)?.to_owned(),
                reason: row.text(7)?.to_owned(),
            };
            Ok((row.int(8)?, release))
        };
        self.rows(sql, &params![after, limit as i64])
            .await?
            .iter()
            .map(read)
            .collect()
    }
}

impl Transaction {
    /// The record is stored if, and only if, the transaction's writes are.
    pub(crate) fn record_release(self, release: Release) -> Self {
        let Release {
            key,
            uid,
            finalizer,
            at,
            by,
            reason,
        } = release;
        self.statement(
            "INSERT INTO releases (resource, namespace, name, uid, finalizer, released_at, released_by, reason)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            params![key.resource.to_string(), key.namespace.to_string(), key.name.to_string(), uid, finalizer, at, by, reason],
        )
    }
}
