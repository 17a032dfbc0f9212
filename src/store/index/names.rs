//! Finding objects by a part of their name.

use crate::meta::ObjectKey;
use crate::store::db::sql::Row;
use crate::store::{Cursor, Store, StoreError};

impl Store {
    /// The next keys of a range, as it is now, whose name has `text` in it. `text` is in lower case.
    pub(crate) async fn keys_with(
        &self,
        cursor: &Cursor,
        text: &str,
        limit: usize,
    ) -> Result<Vec<ObjectKey>, StoreError> {
        let escaped = text.replace('!', "!!").replace('%', "!%");
        let pattern = format!("%{}%", escaped.replace('_', "!_"));
        let (within, mut params) = cursor.condition();
        params.extend([pattern.as_str().into(), (limit as i64).into()]);
        let sql = format!(
            "SELECT resource, namespace, name FROM objects WHERE {within} AND lower(name) LIKE ? ESCAPE '!'
            ORDER BY namespace, name LIMIT ?"
        );
        let rows = self.rows(&sql, &params).await?;
        rows.iter().map(Row::key).collect()
    }
}
