//! Reading stored objects as they are, for the server's own decisions.

use serde_json::Value;

use crate::load;
use crate::meta::{ApiError, GroupResource, ObjectKey};
use crate::registry::Registry;
use crate::store::{Cursor, Range, Revision, Stored};

impl Registry {
    pub(crate) async fn value_at(&self, key: &ObjectKey) -> Result<Value, ApiError> {
        let stored = self.store.get(key).await?;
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
        while let page @ [_, ..] = &self.store.page(&mut cursor, usize::MAX).await?[..] {
            load::spend(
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
