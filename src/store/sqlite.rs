//! Opening a SQLite database: recognising it, locking it and migrating it.

use std::fs::{File, OpenOptions, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{ConnectOptions, Connection, SqlSafeStr, SqliteConnection, SqlitePool};

use super::StoreError;
use super::sql::Pools;

/// "crdl", in the file's header.
const APPLICATION_ID: i64 = 0x6372_646c;
const READERS: u32 = 4;
const MIGRATIONS: &[(&str, &str)] = &[(
    "initial",
    include_str!("../../migrations/sqlite/0001_initial.sql"),
)];

const FULL: i32 = 13;
const CORRUPT: i32 = 11;
const NOT_A_DATABASE: i32 = 26;

pub(super) async fn open_memory() -> Result<Pools, StoreError> {
    // The data lives as long as its one connection, which readers and the writer share.
    let pool = pool(1, options().filename(":memory:"));
    let mut connection = pool.acquire().await?;
    // A copy in a file must be recognised too.
    let identify = format!("PRAGMA application_id = {APPLICATION_ID}");
    sqlx::raw_sql(sqlx::AssertSqlSafe(identify))
        .execute(&mut *connection)
        .await?;
    migrate(&mut connection, ":memory:").await?;
    drop(connection);
    Ok(Pools::sqlite(pool.clone(), pool, None))
}

pub(super) async fn open_file(path: &Path) -> Result<Pools, StoreError> {
    let unopenable = |cause: std::io::Error| StoreError::Unopenable {
        path: path.to_owned(),
        cause: cause.to_string(),
    };
    match private_file().create_new(true).open(path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
            return Err(unopenable(error));
        }
        _ => {}
    }
    // Links to one file must lead to one lock.
    let real = path.canonicalize().map_err(unopenable)?;
    let metadata = real.metadata().map_err(unopenable)?;
    let is_new = metadata.len() == 0;
    if !metadata.is_file() || !(is_new || is_ours(&real).await?) {
        return Err(StoreError::Foreign(path.to_owned()));
    }
    let lock = private_file()
        .create(true)
        .truncate(false)
        .open(lock_path(&real))
        .map_err(unopenable)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => StoreError::InUse(path.to_owned()),
        TryLockError::Error(error) => unopenable(error),
    })?;

    let writers = pool(1, options().filename(&real).pragma("synchronous", "FULL"));
    let prepared = prepare(&writers, is_new, &path.display().to_string()).await;
    if prepared.is_err() {
        writers.close().await;
    }
    prepared?;
    let readers = pool(
        READERS,
        options().filename(&real).pragma("query_only", "ON"),
    );
    Ok(Pools::sqlite(writers, readers, Some(lock)))
}

async fn prepare(writers: &SqlitePool, is_new: bool, name: &str) -> Result<(), StoreError> {
    let connection = &mut *writers.acquire().await?;
    if is_new {
        // The id goes into the main file before WAL mode does, so that `is_ours` sees it. Setting both up
        // without a journal is safe: there is nothing to lose yet.
        let set_up = format!(
            "PRAGMA journal_mode = OFF; PRAGMA application_id = {APPLICATION_ID}; PRAGMA journal_mode = WAL"
        );
        sqlx::raw_sql(sqlx::AssertSqlSafe(set_up))
            .execute(&mut *connection)
            .await?;
    }
    // A copy made by `VACUUM INTO` is not in WAL mode. The first real commit syncs the migrations too.
    sqlx::raw_sql("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        .execute(&mut *connection)
        .await?;
    migrate(connection, name).await?;
    sqlx::raw_sql("PRAGMA synchronous = FULL")
        .execute(connection)
        .await?;
    Ok(())
}

/// Reads the header without creating, locking or recovering anything.
async fn is_ours(path: &Path) -> Result<bool, StoreError> {
    let read_id = async {
        let mut connection = options()
            .filename(path)
            .read_only(true)
            .immutable(true)
            .connect()
            .await?;
        let id = sqlx::query_scalar::<_, i64>("PRAGMA application_id")
            .fetch_one(&mut connection)
            .await;
        connection.close().await?;
        id
    };
    match read_id.await {
        Ok(id) => Ok(id == APPLICATION_ID),
        Err(error) if primary_code(&error) == Some(NOT_A_DATABASE) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

async fn migrate(connection: &mut SqliteConnection, name: &str) -> Result<(), StoreError> {
    use sqlx::migrate::MigrateError;
    let migrations = (1..).zip(MIGRATIONS).map(|(version, (description, sql))| {
        Migration::new(
            version,
            (*description).into(),
            MigrationType::Simple,
            (*sql).into_sql_str(),
            false,
        )
    });
    let migrator = Migrator::with_migrations(migrations.collect());
    match migrator.run_direct(None, connection, false).await {
        Ok(()) => Ok(()),
        Err(MigrateError::VersionMissing(found)) => Err(StoreError::Newer {
            database: name.to_owned(),
            found,
            known: MIGRATIONS.len() as i64,
        }),
        Err(MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _)) => {
            Err(error.into())
        }
        Err(other) => Err(StoreError::Damaged(other.to_string())),
    }
}

fn options() -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .busy_timeout(Duration::from_secs(30))
        .pragma("journal_size_limit", "16777216")
        .pragma("temp_store", "MEMORY")
        .disable_statement_logging()
}

fn pool(connections: u32, options: SqliteConnectOptions) -> SqlitePool {
    SqlitePoolOptions::new()
        .max_connections(connections)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
        .connect_lazy_with(options)
}

/// The lock has a file of its own: closing any handle on the database would drop SQLite's POSIX locks.
fn lock_path(database: &Path) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push("-lock");
    path.into()
}

fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.write(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

fn primary_code(error: &sqlx::Error) -> Option<i32> {
    let error = error.as_database_error()?;
    error.try_downcast_ref::<sqlx::sqlite::SqliteError>()?;
    Some(error.code()?.parse::<i32>().ok()? & 0xff)
}

/// The errors of SQLite that an administrator can act on.
pub(super) fn classify(error: &sqlx::Error) -> Option<StoreError> {
    match primary_code(error)? {
        FULL => Some(StoreError::Full),
        CORRUPT | NOT_A_DATABASE => Some(StoreError::Damaged(
            error.as_database_error()?.message().to_owned(),
        )),
        _ => None,
    }
}
