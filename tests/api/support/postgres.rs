//! A real PostgreSQL of a test's own.

use std::process::Command;

use tempfile::TempDir;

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

    /// Runs a verb of `.ci/postgres`: `crash` or `start`.
    pub async fn control(&self, verb: &str) -> String {
        let mut command = tokio::process::Command::from(self.command(verb));
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "{verb}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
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

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.command("down").status();
    }
}
