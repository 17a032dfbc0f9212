//! The commands that inspect and move the data as a whole, and what they share.

pub(super) mod copy;
pub(super) mod db;
pub(super) mod export;
pub(super) mod import;

use std::path::PathBuf;

use clap::Args;

use super::client::Target;
use crate::server::read_keyring;
use crate::store::{Database, Keyring};

#[derive(Args)]
struct Source {
    /// A SQLite file or a postgres:// URL
    #[arg(
        long,
        env = "CRDLITE_DATABASE",
        hide_env_values = true,
        default_value = "crdlite.db",
        global = true
    )]
    database: String,
}

impl Source {
    fn database(&self) -> Database {
        Database::parse(&self.database)
    }
}

/// A running server, unless a database is named.
#[derive(Args)]
struct ServerOrDatabase {
    /// Work on this SQLite file or postgres:// URL, and not through a server
    #[arg(long, env = "CRDLITE_DATABASE", hide_env_values = true)]
    database: Option<String>,
    /// With --database: the keys of an encrypted database, as for `serve`
    #[arg(long, env = "CRDLITE_ENCRYPTION_PROVIDER_CONFIG", value_name = "FILE")]
    encryption_provider_config: Option<PathBuf>,
    #[command(flatten)]
    server: Target,
}

impl ServerOrDatabase {
    fn keyring(&self) -> Result<Keyring, crate::Error> {
        read_keyring(self.encryption_provider_config.as_deref())
    }

    fn database(&self) -> Option<Database> {
        let named = self.database.as_deref();
        named
            .filter(|_| !self.server.is_named())
            .map(Database::parse)
    }
}
