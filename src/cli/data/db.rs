//! `crdlite db`.

use std::io::{IsTerminal, Write};
use std::sync::Arc;

use clap::{Args, Subcommand};
use serde_json::json;

use super::{Source, copy};
use crate::cli::Failure;
use crate::cli::report::{Bar, Report, objects};
use crate::store::Database;
use crate::store::maintenance::{self, Snapshot, Upgraded};

#[derive(Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    report: Report,
}

#[derive(Subcommand)]
enum Command {
    /// Show the applied and the pending SQL migrations
    Status(Source),
    /// Apply the pending SQL migrations; a SQLite file is backed up first
    Upgrade {
        #[command(flatten)]
        source: Source,
        /// Say what would be done, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Check the integrity of the database, and what crdlite relies on in it
    Check(Source),
    /// Copy a database to another, between SQLite and PostgreSQL in either direction
    Copy(copy::Copy),
}

pub(in crate::cli) async fn run(Options { command, report }: Options) -> Result<(), Failure> {
    match command {
        Command::Status(source) => status(&source.database(), &report).await,
        Command::Upgrade { source, dry_run } => upgrade(&source.database(), dry_run, &report).await,
        Command::Check(source) => check(&source.database(), &report).await,
        Command::Copy(options) => copy::copy(options, &report).await,
    }
}

async fn status(database: &Database, report: &Report) -> Result<(), Failure> {
    let mut snapshot = Snapshot::open(database).await?;
    let (format, contents) = (snapshot.format, snapshot.contents().await);
    snapshot.close().await;
    let (contents, migrations) = (contents?, maintenance::migrations(format));
    let mut text = format!(
        "{database} has format {format} and holds {} at revision {}",
        objects(contents.objects),
        contents.revision
    );
    for migration in &migrations {
        let state = if migration.applied {
            "applied"
        } else {
            "pending"
        };
        text += &format!("\n  {state}  {:04} {}", migration.version, migration.name);
    }
    let json = json!({
        "database": database.to_string(), "format": format, "migrations": migrations,
        "objects": contents.objects, "revision": contents.revision,
    });
    report.print(&json, &text);
    Ok(())
}

async fn upgrade(database: &Database, dry_run: bool, report: &Report) -> Result<(), Failure> {
    let bar = Bar::new("backing up");
    // An upgrade often runs in a job, whose log shows no bar.
    let progress = if std::io::stderr().is_terminal() {
        Arc::new(move |done, total| bar.show("upgrading", done, total))
    } else {
        maintenance::each_tenth(|done, total| {
            let _ = writeln!(std::io::stderr(), "Rewrote {done} of {total} rows");
        })
    };
    let Upgraded { from, to, backup } = maintenance::upgrade(database, dry_run, progress).await?;
    let backup = backup.map(|path| path.display().to_string());
    let verb = if dry_run { "Would upgrade" } else { "Upgraded" };
    let text = match &backup {
        _ if from == to => format!("{database} has the current format, {to}"),
        Some(backup) => {
            format!("{verb} {database} from format {from} to {to}, after a backup to {backup}")
        }
        None => format!("{verb} {database} from format {from} to {to}"),
    };
    let json = json!({"database": database.to_string(), "from": from, "to": to, "backup": backup, "dryRun": dry_run});
    report.print(&json, &text);
    Ok(())
}

async fn check(database: &Database, report: &Report) -> Result<(), Failure> {
    let (mut snapshot, bar) = (Snapshot::open(database).await?, Bar::new("checking"));
    let problems = snapshot
        .check(&|stage, done, all| bar.show(stage, done, all))
        .await;
    let is_current = snapshot.require_current();
    snapshot.close().await;
    drop(bar);
    let problems = problems?;
    if problems.is_empty() {
        is_current?;
    }
    let lines: Vec<_> = problems.iter().map(ToString::to_string).collect();
    let text = if problems.is_empty() {
        format!("{database} is sound")
    } else {
        lines.join("\n")
    };
    let json = json!({"database": database.to_string(), "sound": problems.is_empty(), "problems": problems});
    report.print(&json, &text);
    if problems.is_empty() {
        Ok(())
    } else {
        Err(format!("{database} is damaged; restore a backup").into())
    }
}
