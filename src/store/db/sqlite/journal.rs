//! Applying migrations to a SQLite database, and recording them in a table of the shape that sqlx gives it.

use sqlx::migrate::{AppliedMigration, Migration};

use super::Session;
use crate::store::StoreError;
use crate::store::db::format::JOURNAL;
use crate::store::db::sql::{Row, params};

pub(crate) async fn applied(session: &Session) -> Result<Vec<AppliedMigration>, StoreError> {
    let create = format!(
        "CREATE TABLE IF NOT EXISTS {JOURNAL} (
            version BIGINT PRIMARY KEY, description TEXT NOT NULL,
            installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
            success BOOLEAN NOT NULL, checksum BLOB NOT NULL, execution_time BIGINT NOT NULL)"
    );
    session.script(&create).await?;
    let select = format!("SELECT version, checksum FROM {JOURNAL}");
    let mut applied = Vec::new();
    for row in session.rows(&select, &[]).await? {
        if let Row::Sqlite(cells) = &row {
            let checksum = cells.bytes(1)?.unwrap_or_default().to_vec().into();
            let version = row.int(0)?;
            applied.push(AppliedMigration { version, checksum });
        }
    }
    Ok(applied)
}

/// Commits each migration that is not `applied` yet together with its record.
pub(crate) async fn apply(
    session: &Session,
    migrations: &[Migration],
    applied: &[AppliedMigration],
) -> Result<(), StoreError> {
    let record = format!(
        "INSERT INTO {JOURNAL} (version, description, success, checksum, execution_time)
         VALUES (?, ?, TRUE, unhex(?), 0)"
    );
    for migration in migrations {
        let version = migration.version;
        match applied.iter().find(|step| step.version == version) {
            Some(step) if step.checksum == migration.checksum => continue,
            Some(_) => {
                let cause = format!("migration {version} has been modified since it was applied");
                return Err(StoreError::Damaged(cause));
            }
            None => {}
        }
        let checksum = migration.checksum.iter().map(|byte| format!("{byte:02x}"));
        let values = params![
            version,
            &*migration.description,
            checksum.collect::<String>()
        ];
        session.script("BEGIN").await?;
        session.script(migration.sql.as_str()).await?;
        session.execute(&record, &values).await?;
        session.script("COMMIT").await?;
    }
    Ok(())
}
