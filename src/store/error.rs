//! What can go wrong in the store.

use std::path::Path;
use std::sync::Arc;

use super::Revision;
use crate::meta::ApiError;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("{0} is in use by another crdlite")]
    InUse(String),
    #[error("{0} is not a crdlite database")]
    Foreign(String),
    #[error(
        "{database} was written by a newer crdlite (format {found}; this one reads up to {known})"
    )]
    Newer {
        database: String,
        found: i64,
        known: i64,
    },
    #[error(
        "{database} has format {found} and this crdlite needs {known}; run `crdlite db upgrade`"
    )]
    Older {
        database: String,
        found: i64,
        known: i64,
    },
    #[error("cannot open {database}: {cause}")]
    Unopenable { database: String, cause: String },
    #[error("too old resource version: {wanted} ({horizon})")]
    Expired { wanted: Revision, horizon: Revision },
    #[error("metadata.name: Too long: PostgreSQL indexes about 2,500 bytes of a name")]
    NameTooLong,
    #[error("the database is damaged: {0}")]
    Damaged(String),
    #[error(
        "data is encrypted with the key {0:?}, and --encryption-provider-config has no key with that secret"
    )]
    MissingKey(String),
    #[error("the database's disk is full")]
    Full,
    #[error("the database's disk is over its quota, full or failing")]
    Disk,
    /// A write that fails so may have been committed all the same.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    #[error("the purged objects may still be in the database's files: {0}")]
    Unscrubbed(&'static str),
    #[error("the writer panicked, and its transaction was rolled back")]
    Panicked,
    #[error("the server is shutting down")]
    Closed,
    #[error(transparent)]
    Sql(Arc<dyn std::error::Error + Send + Sync>),
}

impl StoreError {
    pub(super) fn file(path: &Path, cause: impl ToString) -> Self {
        Self::Unopenable {
            database: path.display().to_string(),
            cause: cause.to_string(),
        }
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        if matches!(error, sqlx::Error::PoolClosed) {
            return Self::Closed;
        }
        super::db::postgres::classify(&error).unwrap_or_else(|| Self::Sql(Arc::new(error)))
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Expired { .. } => Self::Expired(error.to_string()),
            StoreError::NameTooLong => Self::BadRequest(error.to_string()),
            StoreError::Closed | StoreError::Unscrubbed(_) => Self::Unavailable(error.to_string()),
            // An outage is logged once, with its cause, and not for every request.
            StoreError::Unavailable(cause) => {
                tracing::debug!(cause, "the database did not serve a request");
                Self::Unavailable("the database is unavailable".to_owned())
            }
            StoreError::Full
            | StoreError::Disk
            | StoreError::Damaged(_)
            | StoreError::MissingKey(_) => {
                tracing::error!(%error, "storage failed");
                Self::Internal(error.to_string())
            }
            StoreError::InUse(_)
            | StoreError::Foreign(_)
            | StoreError::Newer { .. }
            | StoreError::Older { .. }
            | StoreError::Unopenable { .. }
            | StoreError::Panicked
            | StoreError::Sql(_) => {
                tracing::error!(%error, "storage failed");
                Self::Internal("storage failed; the server's log has the cause".to_owned())
            }
        }
    }
}
