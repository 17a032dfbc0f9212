//! Where the data lives.

use std::fmt;
use std::path::PathBuf;

use super::format::Upgrade;
use super::postgres::{self, Address};
use super::sql::Pools;
use super::sqlite;
use crate::store::StoreError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Database {
    Memory,
    File(PathBuf),
    Postgres(Address),
}

impl Database {
    /// Reads the value of `--database`. A connection string, even a malformed one, never becomes a file's name.
    pub(crate) fn parse(text: &str) -> Self {
        match text {
            ":memory:" => Self::Memory,
            address if Address::is_meant_by(address) => Self::Postgres(Address(address.to_owned())),
            path => Self::File(path.into()),
        }
    }

    pub(crate) async fn connect(&self, upgrade: Upgrade) -> Result<Pools, StoreError> {
        match self {
            Self::Memory => sqlite::open_memory(upgrade).await,
            Self::File(path) => sqlite::open_file(path, upgrade).await,
            Self::Postgres(address) => Box::pin(postgres::open(address, upgrade)).await,
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str(":memory:"),
            Self::File(path) => path.display().fmt(f),
            Self::Postgres(address) => address.fmt(f),
        }
    }
}
