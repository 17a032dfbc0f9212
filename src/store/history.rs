//! Questions to the log about creates and removals. It answers as far back as history reaches.

use super::db::sql::{key_params, params};
use super::{Cursor, Range, Revision, Store, StoreError, Stored};
use crate::meta::ObjectKey;

impl Store {
    /// The revision of the latest removal under a key, if that came after a revision.
    pub(crate) async fn last_removal(
        &self,
        key: &ObjectKey,
        after: Revision,
    ) -> Result<Option<Revision>, StoreError> {
        let sql = "SELECT revision FROM log
            WHERE resource = ? AND namespace = ? AND name = ? AND revision > ? AND body IS NULL
            ORDER BY revision DESC LIMIT 1";
        let rows = self
            .rows(sql, &[&key_params(key)[..], &params![after]].concat())
            .await?;
        rows.first().map(|row| row.int(0)).transpose()
    }

    /// An object as it was at a revision. None also if history does not reach back that far.
    pub(crate) async fn get_at(
        &self,
        key: &ObjectKey,
        revision: Revision,
    ) -> Result<Option<Stored>, StoreError> {
        let range = Range {
            name: Some(key.name.clone()),
            ..Range::within(&key.resource, Some(&key.namespace))
        };
        match self.page(&mut Cursor::new(range, revision), 1).await {
            Err(StoreError::Expired { .. }) => Ok(None),
            page => Ok(page?.pop()),
        }
    }
}
