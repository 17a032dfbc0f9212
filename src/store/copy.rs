//! A consistent copy of a SQLite database that is in use.

use std::path::Path;

use super::sql::params;
use super::{Store, StoreError};

impl Store {
    /// The file must not exist, or be empty.
    pub(crate) async fn copy_to(&self, file: &Path) -> Result<(), StoreError> {
        // As a URI with a mode, because the copy of a database in memory would stay in memory too.
        let unopenable = |cause: String| StoreError::Unopenable {
            path: file.to_owned(),
            cause,
        };
        let absolute = std::path::absolute(file).map_err(|error| unopenable(error.to_string()))?;
        let uri = url::Url::from_file_path(absolute)
            .map_err(|()| unopenable("not a file path".to_owned()))?;
        let mut connection = self.shared.pools.reader().await?;
        let was_read_only = connection.int("PRAGMA query_only", &[]).await? != 0;
        connection.execute("PRAGMA query_only = OFF", &[]).await?;
        let copied = connection
            .execute("VACUUM INTO ?", &params![format!("{uri}?mode=rwc")])
            .await;
        if was_read_only {
            connection.execute("PRAGMA query_only = ON", &[]).await?;
        }
        copied.map(drop)
    }
}
