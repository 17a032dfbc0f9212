//! Backups on a schedule, for `crdlite serve`.
//!
//! Invariant: a file gets its final name only after it has passed `db check`, and only files with such a name
//! count towards the schedule and the number that is kept.
//!
//! Each step is a child process. That keeps its memory out of the server's, and keeps a second opening of the SQLite
//! file from dropping the server's locks on it, which belong to the process.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use clap::{Args, value_parser};
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::{Failure, real_path};
use crate::meta::BackupMetrics;
use crate::store::Database;

const FILE_NAME: &str = "crdlite-%Y-%m-%dT%H-%M-%SZ.db";
const SCRATCH_PREFIX: &str = ".unverified-";
/// Scratch folders that are this old were left by a server that was killed.
const SCRATCH_LIFETIME: Duration = Duration::from_secs(86_400);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(60);

#[derive(Args)]
#[group(id = "backups")]
#[command(next_help_heading = "Backups")]
pub(super) struct Options {
    /// Write a verified backup to this folder at intervals
    #[arg(long, env = "CRDLITE_BACKUP_DIR", value_name = "FOLDER", value_parser = real_path())]
    backup_dir: Option<PathBuf>,
    /// The time between two backups
    #[arg(long, env = "CRDLITE_BACKUP_INTERVAL", value_name = "SECONDS", value_parser = value_parser!(u32).range(1..), default_value_t = 3600)]
    backup_interval: u32,
    /// How many backups to keep; the oldest go first
    #[arg(long, env = "CRDLITE_BACKUP_KEEP", value_name = "COUNT", value_parser = value_parser!(u32).range(1..), default_value_t = 24)]
    backup_keep: u32,
}

pub(super) struct Schedule {
    folder: PathBuf,
    interval: Duration,
    keep: usize,
    database: String,
    pub metrics: BackupMetrics,
}

impl Options {
    /// None if no backups are wanted.
    pub(super) fn schedule(&self, database: &str) -> Result<Option<Schedule>, Failure> {
        let Some(folder) = &self.backup_dir else {
            return Ok(None);
        };
        if Database::parse(database) == Database::Memory {
            return Err("--backup-dir needs a database that is not in memory".into());
        }
        let schedule = Schedule {
            folder: folder.clone(),
            interval: Duration::from_secs(self.backup_interval.into()),
            keep: self.backup_keep as usize,
            database: database.to_owned(),
            metrics: BackupMetrics::default(),
        };
        schedule.metrics.interval.set(self.backup_interval.into());
        let prepared = std::fs::create_dir_all(folder).and_then(|()| schedule.note_latest());
        prepared.map_err(|cause| format!("{}: {cause}", folder.display()))?;
        Ok(Some(schedule))
    }
}

impl Schedule {
    /// Runs until the process ends.
    pub(super) fn start(self) -> std::io::Result<()> {
        let run = move || {
            loop {
                let pause = self.back_up_if_due().unwrap_or_else(|error| {
                    tracing::error!(%error, "a backup failed");
                    self.metrics.failures.inc();
                    self.interval.min(LONGEST_RETRY_PAUSE)
                });
                std::thread::sleep(pause);
            }
        };
        std::thread::Builder::new()
            .name("crdlite-backups".to_owned())
            .spawn(run)
            .map(drop)
    }

    /// Gives the time until the next look. The folder decides, so replicas that share it share the schedule.
    fn back_up_if_due(&self) -> Result<Duration, Failure> {
        let now = Timestamp::now();
        let age = self
            .note_latest()?
            .map_or(SignedDuration::MAX, |latest| now.duration_since(latest));
        if let Some(left) = self.interval.checked_sub(age.unsigned_abs()) {
            return Ok(left);
        }
        let scratch = tempfile::Builder::new()
            .prefix(SCRATCH_PREFIX)
            .tempdir_in(&self.folder)?;
        let file = scratch.path().join("backup.db");
        run(own_command("backup")?
            .arg(&file)
            .env("CRDLITE_DATABASE", &self.database))?;
        run(own_command("db")?
            .arg("check")
            .env("CRDLITE_DATABASE", &file))?;
        let path = self.folder.join(now.strftime(FILE_NAME).to_string());
        std::fs::rename(&file, &path)?;
        // The new name must be durable before an old backup goes.
        #[cfg(unix)]
        std::fs::File::open(&self.folder)?.sync_all()?;
        tracing::info!(?path, "wrote a backup");
        self.note_latest()?;
        self.remove_old()?;
        Ok(Duration::ZERO)
    }

    /// The oldest first. A file that is dated in the future is not believed.
    fn backups(&self) -> std::io::Result<Vec<(Timestamp, PathBuf)>> {
        let mut found = Vec::new();
        for entry in self.folder.read_dir()? {
            let entry = entry?;
            let date = DateTime::strptime(FILE_NAME, entry.file_name().as_encoded_bytes());
            let time = date.and_then(|date| Offset::UTC.to_timestamp(date)).ok();
            found.extend(
                time.filter(|time| *time <= Timestamp::now())
                    .map(|time| (time, entry.path())),
            );
        }
        found.sort();
        Ok(found)
    }

    fn note_latest(&self) -> std::io::Result<Option<Timestamp>> {
        let latest = self.backups()?.pop().map(|(time, _)| time);
        self.metrics
            .last_success
            .set(latest.map_or(0, Timestamp::as_second));
        Ok(latest)
    }

    fn remove_old(&self) -> std::io::Result<()> {
        for (_, path) in self.backups()?.iter().rev().skip(self.keep) {
            std::fs::remove_file(path)?;
        }
        for entry in self.folder.read_dir()? {
            let entry = entry?;
            let is_scratch = entry
                .file_name()
                .to_string_lossy()
                .starts_with(SCRATCH_PREFIX);
            if is_scratch
                && entry.metadata()?.modified()?.elapsed().unwrap_or_default() > SCRATCH_LIFETIME
            {
                std::fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }
}

fn own_command(name: &str) -> std::io::Result<Command> {
    // This is still the running program after an upgrade has replaced its file.
    let running = Path::new("/proc/self/exe");
    let program = if running.exists() {
        running.to_owned()
    } else {
        std::env::current_exe()?
    };
    let mut command = Command::new(program);
    command.arg(name).stdin(Stdio::null());
    Ok(command)
}

fn run(command: &mut Command) -> Result<(), Failure> {
    let output = command.output()?;
    if output.status.success() {
        return Ok(());
    }
    let said = [output.stdout, output.stderr].concat();
    Err(format!(
        "{} ({})",
        String::from_utf8_lossy(&said).trim().replace('\n', "; "),
        output.status
    )
    .into())
}
