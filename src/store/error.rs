//! What can go wrong in the store.

use std::path::PathBuf;
use std::sync::Arc;

use super::Revision;
use crate::meta::ApiError;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("{} is in use by another crdlite", .0.display())]
    InUse(PathBuf),
    #[error("{} is not a crdlite database", .0.display())]
    Foreign(PathBuf),
    #[error(
        "{database} was written by a newer crdlite (format {found}; this one reads up to {known})"
    )]
    Newer {
        database: String,
        found: i64,
        known: i64,
    },
    #[error("cannot open {}: {cause}", .path.display())]
    Unopenable { path: PathBuf, cause: String },
    #[error("too old resource version: {wanted} ({horizon})")]
    Expired { wanted: Revision, horizon: Revision },
    #[error("the database is damaged: {0}")]
    Damaged(String),
    #[error("the database's disk is full")]
    Full,
    #[error("the server is shutting down")]
    Closed,
    #[error(transparent)]
    Sql(Arc<sqlx::Error>),
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        if matches!(error, sqlx::Error::PoolClosed) {
            return Self::Closed;
        }
        super::sqlite::classify(&error).unwrap_or_else(|| Self::Sql(Arc::new(error)))
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Expired { .. } => Self::Expired(error.to_string()),
            StoreError::Closed => Self::Unavailable(error.to_string()),
            StoreError::Full | StoreError::Damaged(_) => {
                tracing::error!(%error, "storage failed");
                Self::Internal(error.to_string())
            }
            StoreError::InUse(_)
            | StoreError::Foreign(_)
            | StoreError::Newer { .. }
            | StoreError::Unopenable { .. }
            | StoreError::Sql(_) => {
                tracing::error!(%error, "storage failed");
                Self::Internal("storage failed; the server's log has the cause".to_owned())
            }
        }
    }
}
