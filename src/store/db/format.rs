//! The format of a database: how many of the SQL migrations it has had.

use std::path::{Path, PathBuf};

use sqlx::migrate::{AppliedMigration, Migrate, MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, SqlSafeStr};

use super::postgres;
use super::sql::Connection;
use super::sqlite::{copy, journal};
use crate::store::{Database, StoreError};

#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub name: &'static str,
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

/// A step that has been released never changes.
pub(crate) const STEPS: &[Step] = &[
    Step {
        name: "initial",
        sqlite: include_str!("../../../migrations/sqlite/0001_initial.sql"),
        postgres: include_str!("../../../migrations/postgres/0001_initial.sql"),
    },
    Step {
        name: "trash",
        sqlite: include_str!("../../../migrations/sqlite/0003_trash.sql"),
        postgres: include_str!("../../../migrations/postgres/0003_trash.sql"),
    },
];

/// The driver's record of the steps that were applied.
pub(crate) const JOURNAL: &str = "_sqlx_migrations";

/// What opening a database may do to it. A blank one is always set up.
#[derive(Clone, Copy)]
pub(crate) struct Upgrade {
    pub steps: &'static [Step],
    pub is_allowed: bool,
}

impl Upgrade {
    pub(crate) fn new(is_allowed: bool) -> Self {
        Self {
            steps: STEPS,
            is_allowed,
        }
    }

    /// To an earlier format, as a copy of a database in that format needs.
    #[cfg(feature = "cli")]
    pub(crate) fn to(format: i64) -> Self {
        Self {
            steps: &STEPS[..format as usize],
            is_allowed: true,
        }
    }

    /// Each step commits with its record, so an upgrade that was killed goes on where it stopped.
    pub(crate) async fn run(
        self,
        connection: &mut Connection,
        database: &Database,
    ) -> Result<(), StoreError> {
        let known = self.steps.len() as i64;
        let old = read(connection, database, known).await?;
        if let Some(found) = old.filter(|found| *found < known) {
            if !self.is_allowed {
                return Err(StoreError::Older {
                    database: database.to_string(),
                    found,
                    known,
                });
            }
            match database {
                Database::Memory => {}
                Database::File(path) => {
                    let backup = backup_path(path, found);
                    copy::replace_with_copy(connection, &backup).await?;
                    tracing::info!(?backup, "backed the database up");
                }
                // Servers of the old format must be gone. One of the new format has just upgraded it.
                Database::Postgres(_) => {
                    if !postgres::is_alone(connection).await?
                        && read(connection, database, known).await? == old
                    {
                        return Err(StoreError::InUse(database.to_string()));
                    }
                }
            }
            tracing::info!(from = found, to = known, "upgrading the database");
        }
        migrate(connection, self.steps, old.is_some_and(|found| found > 0)).await
    }
}

pub(crate) fn backup_path(database: &Path, format: i64) -> PathBuf {
    copy::beside(database, &format!(".format-{format}.backup"))
}

/// The format of a database; none if it is blank. It fails for one that is newer than `known`, or not ours.
pub(crate) async fn read(
    connection: &mut Connection,
    database: &Database,
    known: i64,
) -> Result<Option<i64>, StoreError> {
    let tables = tables(connection).await?;
    let has = |name: &str| tables.iter().any(|table| table == name);
    if tables.iter().all(|table| table == JOURNAL) {
        return Ok(None);
    }
    // A file says whose it is in its header.
    if matches!(database, Database::Postgres(_)) && !has("changed_owners") {
        return Err(StoreError::Foreign(database.to_string()));
    }
    let latest = format!("SELECT max(version) FROM {JOURNAL}");
    if !has(JOURNAL) {
        return Ok(Some(0));
    }
    let found = connection.int(&latest, &[]).await?;
    if found > known {
        return Err(StoreError::Newer {
            database: database.to_string(),
            found,
            known,
        });
    }
    Ok(Some(found))
}

/// The tables of a database, but for those of the system and its extensions.
pub(crate) async fn tables(connection: &mut Connection) -> Result<Vec<String>, StoreError> {
    let sql = match connection {
        Connection::Sqlite(_) => {
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        }
        Connection::Postgres(_) => {
            "SELECT c.relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE n.nspname = current_schema() AND c.relkind = 'r'
                AND NOT EXISTS (SELECT 1 FROM pg_depend WHERE objid = c.oid AND deptype = 'e')"
        }
    };
    let rows = connection.rows(sql, &[]).await?;
    rows.iter().map(|row| Ok(row.text(0)?.to_owned())).collect()
}

async fn migrate(
    connection: &mut Connection,
    steps: &[Step],
    has_journal: bool,
) -> Result<(), StoreError> {
    match connection {
        Connection::Sqlite(session) => {
            let applied = journal::applied(session).await?;
            let migrations = migrations(steps, |step| step.sqlite, &applied);
            journal::apply(session, &migrations, &applied).await
        }
        Connection::Postgres(session) => {
            let mut applied = Vec::new();
            if has_journal {
                applied = session.raw().list_applied_migrations(JOURNAL).await?;
            }
            let migrations = migrations(steps, |step| step.postgres, &applied);
            let migrator = Migrator::with_migrations(migrations);
            Ok(migrator.run_direct(None, session.raw(), false).await?)
        }
    }
}

/// A script's checksum is that of its text with LF. A database that was set up by a build whose checkout had
/// CRLF recorded another one, which is accepted too.
fn migrations(
    steps: &[Step],
    script: fn(&Step) -> &'static str,
    applied: &[AppliedMigration],
) -> Vec<Migration> {
    let migration = |(version, step): (i64, &Step)| {
        let with_line_ending = |ending| {
            let sql = script(step).replace("\r\n", "\n").replace('\n', ending);
            let sql = AssertSqlSafe(sql).into_sql_str();
            Migration::new(version, step.name.into(), MigrationType::Simple, sql, false)
        };
        let crlf = with_line_ending("\r\n");
        let had_crlf = applied.iter().any(|step| step.checksum == crlf.checksum);
        if had_crlf {
            crlf
        } else {
            with_line_ending("\n")
        }
    };
    (1..).zip(steps).map(migration).collect()
}

impl From<MigrateError> for StoreError {
    fn from(error: MigrateError) -> Self {
        match error {
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
            other => Self::Damaged(other.to_string()),
        }
    }
}
