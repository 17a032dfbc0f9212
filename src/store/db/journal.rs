//! The record of the migrations that a database has had, in a table of the shape that sqlx gives it.

use sqlx::migrate::{Migrate, Migration};

use super::format::JOURNAL;
use super::sql::{Connection, Row, params};
use crate::store::StoreError;

pub(super) struct Applied {
    pub version: i64,
    pub checksum: Vec<u8>,
}

/// Reads the record, which it creates if need be. Other servers wait here until `close`.
pub(super) async fn open(connection: &mut Connection) -> Result<Vec<Applied>, StoreError> {
    match connection {
        Connection::Sqlite(session) => {
            let create = format!(
                "CREATE TABLE IF NOT EXISTS {JOURNAL} (
                    version BIGINT PRIMARY KEY, description TEXT NOT NULL,
                    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
                    success BOOLEAN NOT NULL, checksum BLOB NOT NULL, execution_time BIGINT NOT NULL)"
            );
            session.script(&create).await?;
        }
        Connection::Postgres(session) => {
            session.raw().lock().await?;
            session.raw().ensure_migrations_table(JOURNAL).await?;
        }
    }
    let select = format!("SELECT version, checksum FROM {JOURNAL}");
    let read = |row: &Row| {
        Ok(Applied {
            version: row.int(0)?,
            checksum: row.bytes(1)?.unwrap_or_default().to_vec(),
        })
    };
    let rows = connection.rows(&select, &[]).await?;
    rows.iter().map(read).collect()
}

/// Within the migration's own transaction.
pub(super) async fn record(
    connection: &mut Connection,
    migration: &Migration,
) -> Result<(), StoreError> {
    let sql = format!(
        "INSERT INTO {JOURNAL} (version, description, success, checksum, execution_time) VALUES (?, ?, TRUE, ?, 0)"
    );
    let checksum = Some(migration.checksum.to_vec());
    let values = params![migration.version, &*migration.description, checksum];
    connection.execute(&sql, &values).await.map(drop)
}

pub(super) async fn close(connection: &mut Connection) -> Result<(), StoreError> {
    if let Connection::Postgres(session) = connection {
        session.raw().unlock().await?;
    }
    Ok(())
}
