//! Work on a database as a whole, beside its servers or without any: inspecting, upgrading and copying it.

mod check;
mod snapshot;
mod target;
#[cfg(test)]
mod tests;
mod transfer;

use std::path::PathBuf;

use serde::Serialize;

pub(crate) use self::check::Problem;
pub(crate) use self::snapshot::{Contents, Snapshot};
pub(crate) use self::target::{Overwrite, backup, copy};
use super::db::format::{self, STEPS, Upgrade};
pub(crate) use super::db::format::{RowProgress, each_tenth};
use super::db::sql::Connection;
use super::db::{postgres, sqlite};
use super::{Database, StoreError};

/// Told the name of a stage, how much of it is done, and how much there is.
pub(crate) type Progress<'a> = &'a (dyn Fn(&'static str, u64, u64) + Sync);

#[derive(Debug, thiserror::Error)]
pub(crate) enum MaintenanceError {
    #[error("{0} holds no database")]
    Blank(String),
    #[error("{0} holds data already; --force overwrites it")]
    Occupied(String),
    #[error("{0} cannot be copied onto itself")]
    Same(String),
    #[error("{database} fails its check, and was not copied:{}", lines(.problems))]
    Unsound {
        database: String,
        problems: Vec<Problem>,
    },
    #[error(transparent)]
    Store(#[from] StoreError),
}

fn lines(problems: &[Problem]) -> String {
    let line = |problem| format!("\n  {problem}");
    problems.iter().map(line).collect()
}

#[derive(Debug, Serialize)]
pub(crate) struct Migration {
    pub version: i64,
    pub name: &'static str,
    pub applied: bool,
}

/// Every SQL migration, as a database of this format has it.
pub(crate) fn migrations(format: i64) -> Vec<Migration> {
    let describe = |(version, step): (i64, &format::Step)| Migration {
        version,
        name: step.name,
        applied: version <= format,
    };
    (1..).zip(STEPS).map(describe).collect()
}

#[derive(Debug, Serialize)]
pub(crate) struct Upgraded {
    pub from: i64,
    pub to: i64,
    /// Where the file was copied first.
    pub backup: Option<PathBuf>,
}

/// Does to a database what a server's start does. Without pending migrations, servers may be running.
pub(crate) async fn upgrade(
    database: &Database,
    dry_run: bool,
    progress: RowProgress,
) -> Result<Upgraded, MaintenanceError> {
    let snapshot = Snapshot::open(database).await?;
    let (from, to) = (snapshot.format, STEPS.len() as i64);
    snapshot.close().await;
    let backup = match database {
        Database::File(path) if from < to => Some(format::backup_path(path, from)),
        _ => None,
    };
    if from < to && !dry_run {
        let upgrade = Upgrade {
            progress,
            ..Upgrade::new(true)
        };
        database.connect(upgrade).await?.close().await;
    }
    Ok(Upgraded { from, to, backup })
}

/// Connects without creating, locking or upgrading anything.
async fn attach(database: &Database) -> Result<Connection, MaintenanceError> {
    match database {
        Database::Memory => Err(MaintenanceError::Blank(database.to_string())),
        Database::File(path) => Ok(sqlite::attach(path).await?),
        Database::Postgres(address) => Ok(postgres::attach(address).await?),
    }
}
