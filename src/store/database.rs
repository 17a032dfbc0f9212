//! Where the data lives.

use std::fmt;
use std::path::PathBuf;

use super::sql::Pools;
use super::{StoreError, sqlite};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Database {
    Memory,
    File(PathBuf),
}

impl Database {
    /// Reads the value of `--database`.
    pub(crate) fn parse(text: &str) -> Self {
        match text {
            ":memory:" => Self::Memory,
            path => Self::File(path.into()),
        }
    }

    pub(super) async fn connect(&self) -> Result<Pools, StoreError> {
        match self {
            Self::Memory => sqlite::open_memory().await,
            Self::File(path) => sqlite::open_file(path).await,
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str(":memory:"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
