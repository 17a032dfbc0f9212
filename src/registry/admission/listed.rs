//! All objects of a small built-in type, kept in memory from their first use until one changes.

use std::sync::Arc;

use serde_json::Value;

use crate::meta::{ApiError, Lookup, Object};
use crate::store::Store;
use crate::store::derived::Derived;

pub(super) struct Listed {
    store: Store,
    objects: Derived<Vec<Value>>,
}

impl Listed {
    pub(super) fn new(store: &Store, group: &str, plural: &str) -> Self {
        Self {
            store: store.clone(),
            objects: Derived::new(group, &[plural]),
        }
    }

    /// By namespace, then by name.
    pub(super) async fn all(&self) -> Result<Arc<Vec<Value>>, ApiError> {
        if let Some(objects) = self.objects.current(&self.store) {
            return Ok(objects);
        }
        let read = |revision| async move {
            let mut objects = Vec::new();
            let add = |_: &_, mut object: Value| {
                object.unset("metadata.managedFields");
                objects.push(object);
            };
            self.store
                .scan(&self.objects.sources[0], None, revision, add)
                .await?;
            // The database's collation need not be that of Rust's strings.
            objects.sort_by(|a, b| a.meta_str("namespace").cmp(b.meta_str("namespace")));
            Ok(objects)
        };
        self.objects.reload(&self.store, read).await
    }
}
