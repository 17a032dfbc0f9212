//! A real PostgreSQL of a test's own.

use std::process::Command;

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

use super::eventually;

pub struct Postgres {
    folder: TempDir,
    /// It has a password, and asks for TLS with a verified certificate.
    pub url: String,
}

impl Postgres {
    pub async fn start() -> Self {
        let (folder, url) = (tempfile::tempdir().unwrap(), String::new());
        let mut postgres = Self { folder, url };
        postgres.url = postgres.control("up").await;
        postgres
    }

    /// Starts an asynchronous standby of this server.
    pub async fn standby(&self) -> Self {
        let mut standby = Self {
            folder: tempfile::tempdir().unwrap(),
            url: String::new(),
        };
        let mut command = standby.command("standby");
        command.arg(self.folder.path());
        standby.url = output_of(command).await;
        standby
    }

    /// Waits until this standby has all that its primary has written so far.
    pub async fn catch_up_with(&self, primary: &Self) {
        let written = "SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint";
        let written = primary.connect().await.number(written).await;
        let replayed = "SELECT (pg_last_wal_replay_lsn() - '0/0')::bigint";
        let mut sql = self.connect().await;
        eventually(async || sql.number(replayed).await >= written).await;
    }

    /// Runs a verb of `.ci/postgres`: `crash`, `start`, `promote`, `pooler` or `dump`.
    pub async fn control(&self, verb: &str) -> String {
        output_of(self.command(verb)).await
    }

    pub async fn connect(&self) -> Sql {
        Sql(PgConnection::connect(&self.url).await.unwrap())
    }

    /// A URL that names this server first, and then the other.
    pub fn url_with(&self, other: &Self) -> String {
        let both = format!(",127.0.0.1:{}/postgres?", other.port());
        self.url.replace("/postgres?", &both)
    }

    pub fn port(&self) -> u16 {
        url::Url::parse(&self.url).unwrap().port().unwrap()
    }

    pub fn root_certificate(&self) -> &str {
        self.url.split_once("sslrootcert=").unwrap().1
    }

    pub fn password(&self) -> String {
        let url = url::Url::parse(&self.url).unwrap();
        url.password().unwrap().to_owned()
    }

    fn command(&self, verb: &str) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.ci/postgres"));
        command.arg(verb).arg(self.folder.path());
        command
    }
}

async fn output_of(command: Command) -> String {
    let mut command = tokio::process::Command::from(command);
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// A session of the database's administrator.
pub struct Sql(PgConnection);

impl Sql {
    pub async fn run(&mut self, script: &str) {
        sqlx::raw_sql(AssertSqlSafe(script))
            .execute(&mut self.0)
            .await
            .unwrap();
    }

    /// The query must give one `bigint`.
    pub async fn number(&mut self, query: &str) -> i64 {
        sqlx::query_scalar(AssertSqlSafe(query))
            .fetch_one(&mut self.0)
            .await
            .unwrap()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.command("down").status();
    }
}
