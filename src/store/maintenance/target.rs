//! Backups, restores and moves. Each verifies its source first, and changes its target in one step or not at all.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use super::snapshot::contents;
use super::transfer::transfer;
use super::{Contents, MaintenanceError, Progress, Snapshot, attach};
use crate::store::compact::leap;
use crate::store::db::format::{self, STEPS, Upgrade};
use crate::store::db::sql::Connection;
use crate::store::db::sqlite::copy::{Partial, vacuum_into};
use crate::store::db::{postgres, sqlite};
use crate::store::{Database, Revision, StoreError};

/// How far a command may go.
#[derive(Clone, Copy, Default)]
pub(crate) struct Overwrite {
    pub force: bool,
    pub dry_run: bool,
}

/// Writes a SQLite file, whatever the source is.
pub(crate) async fn backup(
    source: &Database,
    file: &Path,
    overwrite: Overwrite,
    progress: Progress<'_>,
) -> Result<Contents, MaintenanceError> {
    check_file(source, file, overwrite).await?;
    let mut snapshot = verified(source, progress).await?;
    let mut copied = snapshot.contents().await?;
    if overwrite.dry_run {
        snapshot.close().await;
        return Ok(copied);
    }
    // A link is followed, not replaced.
    let real = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    let (partial, format) = (Partial::beside(&real)?, snapshot.format);
    let mut copy = fill_file(snapshot, &partial.path, progress).await?;
    if format > 0 {
        copied = contents(&mut copy).await?;
    }
    copy.close().await;
    partial.install()?;
    Ok(copied)
}

/// The copy is in the current format, has no history, and goes on from a revision that was never handed out.
pub(crate) async fn copy(
    source: &Database,
    target: &Database,
    overwrite: Overwrite,
    progress: Progress<'_>,
) -> Result<Contents, MaintenanceError> {
    match target {
        Database::File(file) => copy_to_file(source, file, overwrite, progress).await,
        _ if source == target => Err(MaintenanceError::Same(source.to_string())),
        _ => copy_to_postgres(source, target, overwrite, progress).await,
    }
}

async fn copy_to_file(
    source: &Database,
    file: &Path,
    overwrite: Overwrite,
    progress: Progress<'_>,
) -> Result<Contents, MaintenanceError> {
    check_file(source, file, overwrite).await?;
    let mut snapshot = verified(source, progress).await?;
    if overwrite.dry_run {
        let found = snapshot.contents().await;
        snapshot.close().await;
        return Ok(found?);
    }
    let real = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    let _lock = sqlite::lock(file, &real)?;
    let partial = Partial::beside(&real)?;
    let mut copy = fill_file(snapshot, &partial.path, progress).await?;
    Upgrade::new(true).run(&mut copy, &Database::Memory).await?;
    leap(&mut copy, last_revision(file).await.unwrap_or_default()).await?;
    let copied = contents(&mut copy).await?;
    copy.close().await;
    partial.keep_access()?;
    partial.install()?;
    Ok(copied)
}

/// Closing the file also folds its journal into it, so it is whole up to the moment it is replaced.
async fn last_revision(file: &Path) -> Result<Revision, StoreError> {
    let mut connection = sqlite::attach(file).await?;
    let found = contents(&mut connection).await;
    connection.close().await;
    Ok(found?.revision)
}

async fn copy_to_postgres(
    source: &Database,
    target: &Database,
    overwrite: Overwrite,
    progress: Progress<'_>,
) -> Result<Contents, MaintenanceError> {
    let mut connection = attach(target).await?;
    check_postgres(&mut connection, target, overwrite).await?;
    let mut snapshot = verified(source, progress).await?;
    if overwrite.dry_run {
        let found = snapshot.contents().await;
        snapshot.close().await;
        return Ok(found?);
    }
    // An old source is upgraded on the way, in a file of its own.
    let scratch;
    if !snapshot.is_current() {
        scratch =
            tempfile::tempdir().map_err(|error| StoreError::file(&std::env::temp_dir(), error))?;
        let file = scratch.path().join("upgraded");
        File::create(&file).map_err(|error| StoreError::file(&file, error))?;
        let mut copy = fill_file(snapshot, &file, progress).await?;
        Upgrade::new(true).run(&mut copy, &Database::Memory).await?;
        copy.close().await;
        snapshot = Snapshot::open(&Database::File(file)).await?;
    }
    Upgrade::new(true).run(&mut connection, target).await?;
    connection.begin().await?;
    check_postgres(&mut connection, target, overwrite).await?;
    let replaced = contents(&mut connection).await?;
    transfer(&mut snapshot, &mut connection, progress).await?;
    snapshot.close().await;
    leap(&mut connection, replaced.revision).await?;
    let copied = contents(&mut connection).await?;
    connection.commit(None).await?;
    connection.close().await;
    Ok(copied)
}

async fn verified(source: &Database, progress: Progress<'_>) -> Result<Snapshot, MaintenanceError> {
    let mut snapshot = Snapshot::open(source).await?;
    let problems = snapshot.check(progress).await?;
    if problems.is_empty() {
        return Ok(snapshot);
    }
    snapshot.close().await;
    let database = source.to_string();
    Err(MaintenanceError::Unsound { database, problems })
}

/// Not even force replaces a file that is in use, or one that was never a database of ours.
async fn check_file(
    source: &Database,
    file: &Path,
    overwrite: Overwrite,
) -> Result<(), MaintenanceError> {
    sqlite::refuse_dash(file)?;
    let Ok(real) = file.canonicalize() else {
        return Ok(());
    };
    if matches!(source, Database::File(path) if path.canonicalize().is_ok_and(|path| path == real))
    {
        return Err(MaintenanceError::Same(source.to_string()));
    }
    if sqlite::lock_path(&real).exists() {
        sqlite::lock(file, &real)?;
    }
    match sqlite::recognise(file).await {
        Ok(true) => Ok(()),
        Ok(false) | Err(StoreError::Damaged(_)) if overwrite.force => Ok(()),
        Ok(false) | Err(StoreError::Damaged(_)) => {
            Err(MaintenanceError::Occupied(file.display().to_string()))
        }
        Err(error) => Err(error.into()),
    }
}

async fn check_postgres(
    connection: &mut Connection,
    target: &Database,
    overwrite: Overwrite,
) -> Result<(), MaintenanceError> {
    let format = format::read(connection, target, STEPS.len() as i64).await?;
    if !postgres::is_alone(connection).await? {
        return Err(StoreError::InUse(target.to_string()).into());
    }
    let has_data = "SELECT EXISTS (SELECT 1 FROM objects) OR EXISTS (SELECT 1 FROM settings)";
    if format.is_some() && !overwrite.force && connection.int(has_data, &[]).await? != 0 {
        Err(MaintenanceError::Occupied(target.to_string()))
    } else {
        Ok(())
    }
}

/// Copies a database into an empty file, in its own format, and gives a connection to that.
async fn fill_file(
    mut source: Snapshot,
    file: &Path,
    progress: Progress<'_>,
) -> Result<Connection, StoreError> {
    // Whoever installs the file syncs it, and until then it counts for nothing.
    const UNSAFE: &str = "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF";
    let is_file = matches!(source.connection, Connection::Sqlite(_));
    if is_file {
        source.connection.script("COMMIT").await?;
        vacuum(&mut source.connection, file, progress).await?;
    }
    let mut copy = sqlite::attach(file).await?;
    copy.script(UNSAFE).await?;
    if !is_file {
        sqlite::identify(&mut copy).await?;
        let same_format = Upgrade::to(source.format);
        same_format.run(&mut copy, &Database::Memory).await?;
        copy.begin().await?;
        transfer(&mut source, &mut copy, progress).await?;
        copy.commit(None).await?;
    }
    source.close().await;
    Ok(copy)
}

async fn vacuum(
    source: &mut Connection,
    file: &Path,
    progress: Progress<'_>,
) -> Result<(), StoreError> {
    let used = "SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let total = source.int(used, &[]).await? as u64;
    let report = async {
        loop {
            let written = file.metadata().map_or(0, |file| file.len());
            progress("copying", written, total);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        copied = vacuum_into(source, file) => copied,
        never = report => never,
    }
}
