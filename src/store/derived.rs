//! Data that is worked out from all objects of a few types, and kept until one of them changes.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Mutex;

use crate::meta::{ApiError, GroupResource};
use crate::store::{Revision, Store};

pub(crate) struct Derived<T> {
    pub sources: Vec<GroupResource>,
    /// With the revision that it was read at.
    kept: RwLock<Option<(Revision, Arc<T>)>>,
    /// Callers that find it outdated together read it once.
    reading: Mutex<()>,
}

impl<T> Derived<T> {
    pub(crate) fn new(group: &str, plurals: &[&str]) -> Self {
        let sources = plurals
            .iter()
            .map(|plural| GroupResource::new(group, plural));
        Self {
            sources: sources.collect(),
            kept: RwLock::default(),
            reading: Mutex::default(),
        }
    }

    /// None if it was never read or is outdated. This reads nothing from the database.
    pub(crate) fn current(&self, store: &Store) -> Option<Arc<T>> {
        let (revision, data) = self.kept.read().clone()?;
        let is_unchanged = |source| store.last_change(source) <= revision;
        self.sources.iter().all(is_unchanged).then_some(data)
    }

    pub(crate) async fn reload<F>(
        &self,
        store: &Store,
        read_at: impl FnOnce(Revision) -> F,
    ) -> Result<Arc<T>, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let _reading = self.reading.lock().await;
        if let Some(data) = self.current(store) {
            return Ok(data);
        }
        let revision = store.revision();
        let data = Arc::new(read_at(revision).await?);
        *self.kept.write() = Some((revision, data.clone()));
        Ok(data)
    }
}
