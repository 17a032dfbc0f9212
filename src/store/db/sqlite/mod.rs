//! Opening a SQLite database: recognising it and locking it.

pub(crate) mod checkpoint;
pub(crate) mod copy;
mod handle;
mod pool;
mod scrub;

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use rusqlite::{ErrorCode, OpenFlags};

use self::copy::beside;
pub(crate) use self::handle::Cells;
pub(crate) use self::pool::{Pool, Session};
use super::format::Upgrade;
use super::sql::{Connection, Pools};
use crate::store::{Database, StoreError};

/// "crdl", in the file's header.
const APPLICATION_ID: i64 = 0x6372_646c;
const READERS: u32 = 4;
const USUAL_PATIENCE: &str = "PRAGMA busy_timeout = 30000";
/// For every connection. Without `fullfsync`, a sync on macOS leaves the data in the drive's cache.
const PRAGMAS: &str =
    "PRAGMA journal_size_limit = 16777216; PRAGMA temp_store = MEMORY; PRAGMA fullfsync = ON";
const WRITER_PRAGMAS: &str =
    "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 0; PRAGMA secure_delete = FAST";
/// The system's page cache serves all readers, and the object cache comes before both.
const READER_PRAGMAS: &str = "PRAGMA query_only = ON; PRAGMA cache_size = -512";

pub(crate) async fn open_memory(upgrade: Upgrade) -> Result<Pools, StoreError> {
    // The data lives as long as its one connection, which readers and the writer share.
    let pool = Pool::new(":memory:", 1, "");
    let mut connection = pool.acquire().await?;
    // A copy in a file must be recognised too.
    identify(&mut connection).await?;
    upgrade.run(&mut connection, &Database::Memory).await?;
    Ok(Pools::Sqlite {
        readers: pool.clone(),
        writers: pool,
        lock: None.into(),
    })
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

    // One connection commits, and one copies what compaction has written to the log.
    let writers = Pool::new(&real, 2, WRITER_PRAGMAS);
    let prepared = prepare(writers.acquire().await?, is_new, path, upgrade).await;
    if prepared.is_err() {
        writers.close().await;
    }
    prepared?;
    // Only a hint for `recognise`, so a full disk may refuse it.
    let _ = lock.write_all(b"The database beside this file has been set up.\n");
    Ok(Pools::Sqlite {
        readers: Pool::new(&real, READERS, READER_PRAGMAS),
        writers,
        lock: Some(lock).into(),
    })
}

/// A connection to a file that exists, beside its server if it has one.
#[cfg(feature = "cli")]
pub(crate) async fn attach(path: &Path) -> Result<Connection, StoreError> {
    recognise(path).await?;
    // As an absolute path, which SQLite never takes for a URI.
    let real = path
        .canonicalize()
        .map_err(|error| StoreError::file(path, error))?;
    Pool::new(real, 1, "PRAGMA temp_store = FILE")
        .acquire()
        .await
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
    mut connection: Connection,
    is_new: bool,
    path: &Path,
    upgrade: Upgrade,
) -> Result<(), StoreError> {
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
        .run(&mut connection, &Database::File(path.into()))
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
    // During a checkpoint the header counts more pages than the file has. `writable_schema` lets that pass.
    let uri = format!("{}?immutable=1", file_uri(path)?);
    let read_id = move || {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = rusqlite::Connection::open_with_flags(uri, flags)?;
        connection.pragma_update(None, "writable_schema", "ON")?;
        connection.pragma_query_value(None, "application_id", |row| row.get::<_, i64>(0))
    };
    match pool::off_runtime(read_id).await? {
        Ok(id) => Ok(id == APPLICATION_ID),
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

fn file_uri(file: &Path) -> Result<url::Url, StoreError> {
    let absolute = std::path::absolute(file).map_err(|error| StoreError::file(file, error))?;
    url::Url::from_file_path(absolute).map_err(|()| StoreError::file(file, "not a file path"))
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
