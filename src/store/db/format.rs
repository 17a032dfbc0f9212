//! The format of a database: how many of the SQL migrations it has had.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sqlx::migrate::{MigrateError, Migration, MigrationType};
use sqlx::{AssertSqlSafe, SqlSafeStr};

use super::sql::Connection;
use super::sqlite::copy;
use super::{journal, postgres, rewrite};
use crate::store::{Database, StoreError};

#[derive(Clone, Copy)]
pub(crate) struct Step {
    pub name: &'static str,
    pub sqlite: &'static str,
    pub postgres: &'static str,
    /// Whether the script leaves the rows of the log for `rewrite` to move.
    pub moves_log: bool,
}

/// A step that has been released never changes.
pub(crate) const STEPS: &[Step] = &[
    Step {
        name: "initial",
        sqlite: include_str!("../../../migrations/sqlite/0001_initial.sql"),
        postgres: include_str!("../../../migrations/postgres/0001_initial.sql"),
        moves_log: false,
    },
    Step {
        name: "indexes and trash",
        sqlite: include_str!("../../../migrations/sqlite/0002_indexes_and_trash.sql"),
        postgres: include_str!("../../../migrations/postgres/0002_indexes_and_trash.sql"),
        moves_log: true,
    },
];

/// The driver's record of the steps that were applied.
pub(crate) const JOURNAL: &str = "_sqlx_migrations";

/// What opening a database may do to it. A blank one is always set up.
#[derive(Clone)]
pub(crate) struct Upgrade {
    pub steps: &'static [Step],
    pub is_allowed: bool,
    pub progress: RowProgress,
}

/// Told how many rows an upgrade has rewritten, and how many there are.
pub(crate) type RowProgress = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// Passes on the first report, and then one for each further tenth of the rows.
pub(crate) fn each_tenth(report: impl Fn(u64, u64) + Send + Sync + 'static) -> RowProgress {
    let reported = AtomicU64::new(u64::MAX);
    Arc::new(move |done, total| {
        let tenths = done * 10 / total.max(1);
        if reported.swap(tenths, Ordering::Relaxed) != tenths {
            report(done, total);
        }
    })
}

impl Upgrade {
    pub(crate) fn new(is_allowed: bool) -> Self {
        Self {
            steps: STEPS,
            is_allowed,
            progress: each_tenth(|done, total| tracing::info!(done, total, "rewriting objects")),
        }
    }

    /// To an earlier format, as a copy of a database in that format needs.
    #[cfg(feature = "cli")]
    pub(crate) fn to(format: i64) -> Self {
        Self {
            steps: &STEPS[..format as usize],
            ..Self::new(true)
        }
    }

    /// Each step commits with its record, so an upgrade that was killed leaves a whole database, and
    /// goes on with the step that it was in.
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
        self.migrate(connection).await
    }

    /// After a failure the connection must be closed or given back, which rolls the step back.
    async fn migrate(&self, connection: &mut Connection) -> Result<(), StoreError> {
        let applied = journal::open(connection).await?;
        for (version, step) in (1..).zip(self.steps) {
            let script = match connection {
                Connection::Sqlite(_) => step.sqlite,
                Connection::Postgres(_) => step.postgres,
            };
            let with_line_ending = |ending| {
                let sql = script.replace("\r\n", "\n").replace('\n', ending);
                let sql = AssertSqlSafe(sql).into_sql_str();
                Migration::new(version, step.name.into(), MigrationType::Simple, sql, false)
            };
            let migration = with_line_ending("\n");
            if let Some(record) = applied.iter().find(|record| record.version == version) {
                // A build whose checkout had CRLF recorded another checksum, which is accepted too.
                if record.checksum != *migration.checksum
                    && record.checksum != *with_line_ending("\r\n").checksum
                {
                    let cause =
                        format!("migration {version} has been modified since it was applied");
                    return Err(StoreError::Damaged(cause));
                }
                continue;
            }
            connection.script("BEGIN").await?;
            connection.script(migration.sql.as_str()).await?;
            if step.moves_log {
                Box::pin(rewrite::move_log(connection, &*self.progress)).await?;
            }
            journal::record(connection, &migration).await?;
            connection.script("COMMIT").await?;
        }
        journal::close(connection).await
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

impl From<MigrateError> for StoreError {
    fn from(error: MigrateError) -> Self {
        match error {
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
            other => Self::Damaged(other.to_string()),
        }
    }
}
