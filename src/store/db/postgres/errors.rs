//! What PostgreSQL's errors mean to the store.

use sqlx::postgres::PgDatabaseError;

use crate::store::StoreError;

pub(super) const SILENT: &str = "it does not answer";
/// The code of a write that a standby or a read-only database refuses.
const READ_ONLY: &str = "25006";
/// The functions of PostgreSQL that refuse an index entry for its size.
const INDEX_WRITERS: [&str; 3] = [
    "_bt_check_third_page",
    "index_form_tuple",
    "index_form_tuple_context",
];

/// The cause, without the driver's prefix.
pub(super) fn describe(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::Io(error) => error.to_string(),
        sqlx::Error::PoolTimedOut => "no connection could be had in time".to_owned(),
        other => other.to_string(),
    }
}

pub(super) fn is_read_only(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.is_some_and(|code| code == READ_ONLY)
}

/// The errors that pass by themselves, or that someone can act on. None for any other.
pub(crate) fn classify(error: &sqlx::Error) -> Option<StoreError> {
    use sqlx::Error::{Io, PoolTimedOut, Tls};
    let unavailable = || Some(StoreError::Unavailable(describe(error)));
    if matches!(error, Io(_) | Tls(_) | PoolTimedOut) {
        return unavailable();
    }
    let refusal: &PgDatabaseError = error.as_database_error()?.try_downcast_ref()?;
    match refusal.code() {
        // Other limits share the code, and the message depends on the server's language.
        "54000"
            if refusal
                .routine()
                .is_some_and(|name| INDEX_WRITERS.contains(&name)) =>
        {
            Some(StoreError::NameTooLong)
        }
        "53100" => Some(StoreError::Full),
        "XX001" | "XX002" => Some(StoreError::Damaged(describe(error))),
        // Also a transaction that idled too long, a database that is closed, and a lock that was not granted.
        READ_ONLY | "25P03" | "55000" | "55P03" => unavailable(),
        // The connection, the login, the server's resources, and a timeout or an operator's intervention.
        code if matches!(code.get(..2), Some("08" | "28" | "53" | "57")) => unavailable(),
        _ => None,
    }
}
