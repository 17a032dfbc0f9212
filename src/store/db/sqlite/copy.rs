//! A consistent copy of a SQLite database that is in use, and files that appear whole or not at all.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::store::db::sql::{Connection, params};
use crate::store::db::sqlite::{self, file_uri, private_file};
use crate::store::{Store, StoreError};

impl Store {
    /// The file must not exist, or be empty.
    pub(crate) async fn copy_to(&self, file: &Path) -> Result<(), StoreError> {
        vacuum_into(&mut self.shared.pools.reader().await?, file).await
    }
}

pub(crate) async fn vacuum_into(source: &mut Connection, file: &Path) -> Result<(), StoreError> {
    if matches!(source, Connection::Postgres(_)) {
        return Err(StoreError::file(
            file,
            "use `crdlite backup` for PostgreSQL",
        ));
    }
    // As a URI with a mode, because the copy of a database in memory would stay in memory too.
    let uri = file_uri(file)?;
    let was_read_only = source.int("PRAGMA query_only", &[]).await? != 0;
    source.script("PRAGMA query_only = OFF").await?;
    let copied = source
        .execute("VACUUM INTO ?", &params![format!("{uri}?mode=rwc")])
        .await;
    if was_read_only {
        source.script("PRAGMA query_only = ON").await?;
    }
    copied.map(drop)
}

pub(crate) async fn replace_with_copy(
    source: &mut Connection,
    file: &Path,
) -> Result<(), StoreError> {
    let partial = Partial::beside(file)?;
    vacuum_into(source, &partial.path).await?;
    partial.install()
}

/// A database file in the making. Its name is fixed, so the next attempt clears what a killed one left.
pub(crate) struct Partial {
    pub path: PathBuf,
    file: File,
    target: PathBuf,
    _lock: File,
}

impl Partial {
    pub(crate) fn beside(target: &Path) -> Result<Self, StoreError> {
        let path = beside(target, ".partial");
        let _lock = sqlite::lock(target, &path)?;
        remove(&path, &["", "-journal", "-wal", "-shm"])?;
        let created = private_file().create_new(true).open(&path);
        let file = created.map_err(|error| StoreError::file(target, error))?;
        let target = target.to_owned();
        Ok(Self {
            path,
            file,
            target,
            _lock,
        })
    }

    /// Takes the owner and the mode of the file that it is to replace, so that the same users can open it.
    #[cfg(feature = "cli")]
    pub(crate) fn keep_access(&self) -> Result<(), StoreError> {
        let Ok(replaced) = self.target.metadata() else {
            return Ok(());
        };
        let kept = sqlite::take_owner(&self.file, &replaced)
            .and_then(|()| self.file.set_permissions(replaced.permissions()));
        kept.map_err(|error| {
            let cause = format!("its owner and mode cannot be kept: {error}");
            StoreError::file(&self.target, cause)
        })
    }

    /// Makes the file durable and gives it its name. Nothing may have either file open.
    pub(crate) fn install(self) -> Result<(), StoreError> {
        let failed = |error| StoreError::file(&self.target, error);
        self.file.sync_all().map_err(failed)?;
        // SQLite would play the journal of the old file on the new one.
        remove(&self.target, &["-journal", "-wal", "-shm"])?;
        std::fs::rename(&self.path, &self.target).map_err(failed)?;
        let target = std::path::absolute(&self.target).map_err(failed)?;
        // Not every system can sync a folder.
        let _ = target.parent().map(|folder| File::open(folder)?.sync_all());
        Ok(())
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        let _ = remove(&self.path, &["", "-journal", "-wal", "-shm", "-lock"]);
    }
}

pub(crate) fn beside(file: &Path, suffix: &str) -> PathBuf {
    let mut path = file.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

fn remove(file: &Path, suffixes: &[&str]) -> Result<(), StoreError> {
    for path in suffixes.iter().map(|suffix| beside(file, suffix)) {
        match std::fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(StoreError::file(&path, error));
            }
            _ => {}
        }
    }
    Ok(())
}
