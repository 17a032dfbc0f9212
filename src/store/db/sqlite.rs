//! Opening a SQLite database: recognising it and locking it.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{ConnectOptions, Connection as _, SqlitePool};

use super::format::Upgrade;
use super::sql::{Connection, Pools};
use crate::store::copy::beside;
use crate::store::{Database, StoreError};

/// "crdl", in the file's header.
const APPLICATION_ID: i64 = 0x6372_646c;
const READERS: u32 = 4;
pub(crate) const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
pub(crate) const PRAGMAS: [(&str, &str); 3] = [
    ("journal_size_limit", "16777216"),
    ("temp_store", "MEMORY"),
    // On macOS a plain sync leaves the data in the drive's cache. This covers checkpoints too.
    ("fullfsync", "ON"),
];

const IO_ERROR: i32 = 10;
const WRITE_ERROR: i32 = IO_ERROR | 3 << 8;
const CORRUPT: i32 = 11;
const FULL: i32 = 13;
const NOT_A_DATABASE: i32 = 26;

pub(crate) async fn open_memory(upgrade: Upgrade) -> Result<Pools, StoreError> {
    // The data lives as long as its one connection, which readers and the writer share.
    let pool = pool(1, options().filename(":memory:"));
    let mut connection = Connection::Sqlite(pool.acquire().await?);
    // A copy in a file must be recognised too.
    identify(&mut connection).await?;
    upgrade.run(&mut connection, &Database::Memory).await?;
    drop(connection);
    Ok(Pools::sqlite(pool.clone(), pool, None))
}

pub(crate) async fn open_file(path: &Path, upgrade: Upgrade) -> Result<Pools, StoreError> {
    let failed = |error| StoreError::file(path, error);
    refuse_dash(path)?;
    if !path.exists() {
        // Whoever deleted the database wants a new one.
        let lock = private_file().open(lock_path(path));
        let _ = lock.and_then(|lock| lock.set_len(0));
    }
    match private_file().create_new(true).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(failed(error)),
        _ => {}
    }
    // Links to one file must lead to one lock.
    let real = path.canonicalize().map_err(failed)?;
    let is_new = recognise(path).await?;
    let mut lock = lock(path, &real)?;

    let writers = pool(1, options().filename(&real).pragma("synchronous", "FULL"));
    let prepared = prepare(&writers, is_new, path, upgrade).await;
    if prepared.is_err() {
        writers.close().await;
    }
    prepared?;
    // Only a hint for `recognise`, so a full disk may refuse it.
    let _ = lock.write_all(b"The database beside this file has been set up.\n");
    let readers = pool(
        READERS,
        // The system's page cache serves all of them, and the object cache comes before both.
        options()
            .filename(&real)
            .pragma("query_only", "ON")
            .pragma("cache_size", "-512"),
    );
    Ok(Pools::sqlite(writers, readers, Some(lock)))
}

/// A connection to a file that exists, beside its server if it has one.
#[cfg(feature = "cli")]
pub(crate) async fn attach(path: &Path) -> Result<Connection, StoreError> {
    recognise(path).await?;
    // As an absolute path, which SQLite never takes for a URI.
    let real = path
        .canonicalize()
        .map_err(|error| StoreError::file(path, error))?;
    let options = options().filename(real).pragma("temp_store", "FILE");
    Ok(Connection::Sqlite(pool(1, options).acquire().await?))
}

pub(crate) async fn identify(connection: &mut Connection) -> Result<(), StoreError> {
    let identify = format!("PRAGMA application_id = {APPLICATION_ID}");
    connection.script(&identify).await
}

/// Keeps other servers off a file for as long as the result is open.
pub(crate) fn lock(path: &Path, real: &Path) -> Result<File, StoreError> {
    let created = private_file().create_new(true).open(lock_path(real));
    if let (Ok(lock), Ok(database)) = (&created, real.metadata()) {
        // A lock that root made must not keep the database's owner out. Nobody else can give a file away.
        let _ = take_owner(lock, &database);
    }
    let lock = match created {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            private_file().open(lock_path(real))
        }
        created => created,
    };
    let lock = lock.map_err(|error| StoreError::file(path, error))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => StoreError::InUse(path.display().to_string()),
        TryLockError::Error(error) => StoreError::file(path, error),
    })?;
    Ok(lock)
}

async fn prepare(
    writers: &SqlitePool,
    is_new: bool,
    path: &Path,
    upgrade: Upgrade,
) -> Result<(), StoreError> {
    let connection = &mut Connection::Sqlite(writers.acquire().await?);
    if is_new {
        // The id goes into the main file before WAL mode does, so that `is_ours` sees it. Setting both up
        // without a journal is safe: there is nothing to lose yet.
        let set_up = format!(
            "PRAGMA journal_mode = OFF; PRAGMA application_id = {APPLICATION_ID}; PRAGMA journal_mode = WAL"
        );
        connection.script(&set_up).await?;
    }
    // A copy made by `VACUUM INTO` is not in WAL mode. The first real commit syncs the migrations too.
    let relax = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL";
    connection.script(relax).await?;
    upgrade
        .run(connection, &Database::File(path.into()))
        .await?;
    connection.script("PRAGMA synchronous = FULL").await
}

/// Gives whether an existing file is blank, and fails unless it is that or ours.
pub(crate) async fn recognise(path: &Path) -> Result<bool, StoreError> {
    let failed = |error| StoreError::file(path, error);
    refuse_dash(path)?;
    let real = path.canonicalize().map_err(failed)?;
    let metadata = real.metadata().map_err(failed)?;
    let was_set_up = lock_path(&real).metadata().is_ok_and(|lock| lock.len() > 0);
    let damaged = |how: &str| {
        Err(StoreError::Damaged(format!(
            "{} {how}; restore a backup, or delete the file to start afresh",
            path.display()
        )))
    };
    match (metadata.is_file(), metadata.len(), was_set_up) {
        (true, 0, false) => Ok(true),
        (true, 0, true) => damaged("has been emptied"),
        (true, ..) if is_ours(&real).await? => Ok(false),
        (true, _, true) => damaged("has lost its header"),
        _ => Err(StoreError::Foreign(path.display().to_string())),
    }
}

/// Whoever writes `-` means standard input or output, which a database cannot be.
pub(crate) fn refuse_dash(path: &Path) -> Result<(), StoreError> {
    if path.as_os_str() == "-" {
        let cause = "a database or a backup must be a file, not standard input or output; write ./- for a file of that name";
        return Err(StoreError::file(path, cause));
    }
    Ok(())
}

/// Reads the header without creating, locking or recovering anything.
async fn is_ours(path: &Path) -> Result<bool, StoreError> {
    let read_id = async {
        // During a checkpoint the header counts more pages than the file has. The pragma lets that pass.
        let mut connection = options()
            .filename(path)
            .read_only(true)
            .immutable(true)
            .pragma("writable_schema", "ON")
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
        Err(error) if extended_code(&error) == Some(NOT_A_DATABASE) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

fn options() -> SqliteConnectOptions {
    let options = SqliteConnectOptions::new().busy_timeout(BUSY_TIMEOUT);
    let set = |options: SqliteConnectOptions, (name, value)| options.pragma(name, value);
    PRAGMAS
        .into_iter()
        .fold(options, set)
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
pub(crate) fn lock_path(database: &Path) -> PathBuf {
    beside(database, "-lock")
}

/// Gives a file the owner and the group of another.
pub(crate) fn take_owner(file: &File, of: &std::fs::Metadata) -> std::io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        let own = file.metadata()?;
        if (own.uid(), own.gid()) != (of.uid(), of.gid()) {
            fchown(file, Some(of.uid()), Some(of.gid()))?;
        }
    }
    Ok(())
}

pub(crate) fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.write(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}

fn extended_code(error: &sqlx::Error) -> Option<i32> {
    let error = error.as_database_error()?;
    error.try_downcast_ref::<sqlx::sqlite::SqliteError>()?;
    error.code()?.parse().ok()
}

/// The errors of SQLite that an administrator can act on.
pub(crate) fn classify(error: &sqlx::Error) -> Option<StoreError> {
    classify_code(extended_code(error)?, error.as_database_error()?.message())
}

pub(crate) fn classify_code(code: i32, message: &str) -> Option<StoreError> {
    match code & 0xff {
        FULL => Some(StoreError::Full),
        IO_ERROR if code == WRITE_ERROR => Some(StoreError::Disk),
        // After a failed sync, for one, what was written may or may not be on the disk.
        IO_ERROR => Some(StoreError::Unavailable(format!("{message} (code {code})"))),
        CORRUPT | NOT_A_DATABASE => Some(StoreError::Damaged(message.to_owned())),
        _ => None,
    }
}
