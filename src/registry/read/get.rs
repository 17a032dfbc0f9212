//! Reading one object.

use crate::meta::{ApiError, ObjectKey};
use crate::registry::{Endpoint, Part, Reader};
use crate::store::Document;

impl Reader {
    pub(crate) async fn get(
        &self,
        endpoint: &Endpoint,
        key: &ObjectKey,
        part: Part,
    ) -> Result<Document, ApiError> {
        let stored = self.store.get(key).await?;
        let stored = stored.ok_or_else(|| ApiError::NotFound(key.clone()))?;
        endpoint.view(part, self.converter.serve_one(endpoint, &stored).await?)
    }
}
