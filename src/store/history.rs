//! Questions to the log about creates and removals. It answers as far back as history reaches.

use super::db::sql::{key_params, params};
use super::{Cursor, Range, Revision, Store, StoreError, Stored};
use crate::meta::{GroupResource, ObjectKey, Uid};

impl Store {
    /// The revision of the latest removal under a key, if that came after a revision.
    pub(crate) async fn last_removal(
        &self,
        key: &ObjectKey,
        after: Revision,
    ) -> Result<Option<Revision>, StoreError> {
        let sql = "SELECT revision FROM log
            WHERE resource = ? AND namespace = ? AND name = ? AND revision > ? AND previous > 0 AND body IS NULL
            ORDER BY revision DESC LIMIT 1";
        let rows = self
            .rows(sql, &[&key_params(key)[..], &params![after]].concat())
            .await?;
        rows.first().map(|row| row.revision(0)).transpose()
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

    /// The first `limit` creates of a type after one revision and up to another. None if history does not
    /// reach back that far.
    pub(crate) async fn creates(
        &self,
        resource: &GroupResource,
        after: Revision,
        up_to: Revision,
        limit: usize,
    ) -> Result<Option<Vec<(ObjectKey, Revision)>>, StoreError> {
        let sql = "SELECT resource, namespace, name, revision FROM log
            WHERE revision > ? AND revision <= ? AND resource = ? AND previous = 0 ORDER BY revision LIMIT ?";
        let rows = self
            .rows(sql, &params![after, up_to, resource.as_str(), limit as i64])
            .await?;
        match self.check_history(after).await {
            Err(StoreError::Expired { .. }) => return Ok(None),
            checked => checked?,
        }
        let creates = rows.iter().map(|row| Ok((row.key()?, row.revision(3)?)));
        creates.collect::<Result<_, _>>().map(Some)
    }

    /// The uid of the object that was written at a revision.
    pub(crate) async fn uid_at(
        &self,
        key: &ObjectKey,
        revision: Revision,
    ) -> Result<Uid, StoreError> {
        let written = self.large_version(key, revision, revision).await?;
        Ok(written.document.metadata()?.uid)
    }
}
