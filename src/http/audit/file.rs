//! The audit log's file, which is set aside under a dated name when it is full.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

/// As kube-apiserver names its old files: `audit-2026-01-31T12-00-00.000.log`.
const DATE_FORMAT: &str = "%Y-%m-%dT%H-%M-%S%.3f";

/// A limit of 0 on the old files keeps them all.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rotation {
    pub max_bytes: u64,
    pub max_backups: usize,
    pub max_age_days: u32,
}

impl Default for Rotation {
    fn default() -> Self {
        Self {
            max_bytes: 100 << 20,
            max_backups: 0,
            max_age_days: 0,
        }
    }
}

pub(crate) struct LogFile {
    path: PathBuf,
    rotation: Rotation,
    /// None for standard output.
    file: Option<File>,
}

impl LogFile {
    /// The path `-` is standard output.
    pub(crate) fn open(path: &Path, rotation: Rotation) -> io::Result<Self> {
        let is_standard_output = path == Path::new("-");
        Ok(Self {
            path: std::path::absolute(path)?,
            rotation,
            file: (!is_standard_output).then(|| append_to(path)).transpose()?,
        })
    }

    /// Writes whole lines. After a failure the file ends with a whole line too.
    pub(super) fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        let Some(file) = &mut self.file else {
            return io::stdout().write_all(lines);
        };
        let mut found = file.metadata()?;
        let is_full = found.len() > 0 && found.len() + lines.len() as u64 > self.rotation.max_bytes;
        if is_full && found.is_file() {
            match set_aside(&self.path, self.rotation) {
                // Someone else has moved it away.
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => tracing::warn!(%cause, "the audit log was not rotated"),
                Ok(()) => {}
            }
            *file = append_to(&self.path)?;
            found = file.metadata()?;
        }
        file.write_all(lines)
            .inspect_err(|_| drop(file.set_len(found.len())))
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path)
}

fn set_aside(path: &Path, rotation: Rotation) -> io::Result<()> {
    let prefix = format!("{}-", path.file_stem().unwrap_or_default().display());
    let extension = path.extension().map(|end| format!(".{}", end.display()));
    let suffix = extension.unwrap_or_default();
    let mut backups = Vec::new();
    for entry in fs::read_dir(path.parent().unwrap_or(path))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let date = name
            .strip_prefix(&prefix)
            .and_then(|rest| rest.strip_suffix(&suffix));
        let date = date.and_then(|date| DateTime::strptime(DATE_FORMAT, date).ok());
        backups.extend(date.map(|date| (date, entry.path())));
    }
    backups.sort();

    // Later than every other, so that none is overwritten, even within one millisecond.
    let now = Offset::UTC.to_datetime(Timestamp::now());
    let earliest = backups
        .last()
        .map(|(last, _)| last.saturating_add(SignedDuration::from_millis(1)));
    let date = earliest.map_or(now, |earliest| earliest.max(now));
    let backup = path.with_file_name(format!("{prefix}{}{suffix}", date.strftime(DATE_FORMAT)));
    fs::rename(path, &backup)?;
    backups.push((date, backup));

    let max_age = SignedDuration::from_hours(24 * i64::from(rotation.max_age_days));
    for (newer, (date, backup)) in backups.iter().rev().enumerate() {
        let is_surplus = rotation.max_backups > 0 && newer >= rotation.max_backups;
        let is_too_old = rotation.max_age_days > 0 && now.duration_since(*date) > max_age;
        if is_surplus || is_too_old {
            fs::remove_file(backup)?;
        }
    }
    Ok(())
}
