//! `crdlite backup`, `crdlite restore` and `crdlite db copy`.

use std::path::Path;

use clap::Args;
use serde_json::json;

use super::Source;
use crate::cli::Failure;
use crate::cli::report::{Bar, Report, objects};
use crate::store::Database;
use crate::store::maintenance::{self, Contents, Overwrite};

#[derive(Args)]
struct OverwriteFlags {
    /// Overwrite a target that holds data
    #[arg(long)]
    force: bool,
    /// Verify the source and the target, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// The backup, a SQLite file
    file: String,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    flags: OverwriteFlags,
    #[command(flatten)]
    report: Report,
}

#[derive(Args)]
pub(super) struct Copy {
    /// A SQLite file or a postgres:// URL; what its servers write during the copy is not copied
    from: String,
    /// A SQLite file or a postgres:// URL that no server is using
    to: String,
    #[command(flatten)]
    flags: OverwriteFlags,
}

impl Options {
    fn file(&self) -> Result<Database, Failure> {
        match Database::parse(&self.file) {
            file @ Database::File(_) => Ok(file),
            _ => Err("a backup is a file; `crdlite db copy` copies between databases".into()),
        }
    }
}

pub(in crate::cli) async fn backup(options: Options) -> Result<(), Failure> {
    let (from, to) = (options.source.database(), options.file()?);
    let bar = Bar::new("checking");
    let progress = |stage, done, all| bar.show(stage, done, all);
    let (file, overwrite) = (Path::new(&options.file), options.flags.overwrite());
    let copied = maintenance::backup(&from, file, overwrite, &progress).await?;
    drop(bar);
    options
        .flags
        .print_result(&options.report, &from, &to, copied);
    Ok(())
}

pub(in crate::cli) async fn restore(options: Options) -> Result<(), Failure> {
    let (from, to) = (options.file()?, options.source.database());
    options.flags.copy(&options.report, &from, &to).await
}

pub(super) async fn copy(options: Copy, report: &Report) -> Result<(), Failure> {
    let (from, to) = (Database::parse(&options.from), Database::parse(&options.to));
    options.flags.copy(report, &from, &to).await
}

impl OverwriteFlags {
    fn overwrite(&self) -> Overwrite {
        Overwrite {
            force: self.force,
            dry_run: self.dry_run,
        }
    }

    async fn copy(&self, report: &Report, from: &Database, to: &Database) -> Result<(), Failure> {
        let bar = Bar::new("checking");
        let progress = |stage, done, all| bar.show(stage, done, all);
        let copied = maintenance::copy(from, to, self.overwrite(), &progress).await?;
        drop(bar);
        self.print_result(report, from, to, copied);
        Ok(())
    }

    fn print_result(&self, report: &Report, from: &Database, to: &Database, copied: Contents) {
        let verb = if self.dry_run { "Would copy" } else { "Copied" };
        let text = format!("{verb} {} from {from} to {to}", objects(copied.objects));
        let json = json!({
            "from": from.to_string(), "to": to.to_string(), "dryRun": self.dry_run,
            "objects": copied.objects, "revision": copied.revision,
        });
        report.print(&json, &text);
    }
}
