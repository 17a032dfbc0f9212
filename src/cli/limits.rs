//! The flags of `crdlite serve` that set its limits.

use std::time::Duration;

use clap::builder::RangedI64ValueParser;
use clap::{Args, value_parser};

use crate::Limits;

/// Each default is that of [`Limits`].
#[derive(Args)]
#[group(id = "limits")]
#[command(next_help_heading = "Limits")]
pub(super) struct Options {
    /// Connections served at once; further ones wait
    #[arg(long, env = "CRDLITE_MAX_CONNECTIONS", value_name = "COUNT", value_parser = positive(), default_value_t = usual().connections as u32)]
    max_connections: u32,
    /// Reads under way, and again writes; further ones get 429
    #[arg(long, env = "CRDLITE_MAX_REQUESTS", value_name = "COUNT", value_parser = positive(), default_value_t = usual().requests as u32)]
    max_requests: u32,
    /// Open watches; further ones get 429
    #[arg(long, env = "CRDLITE_MAX_WATCHES", value_name = "COUNT", value_parser = positive(), default_value_t = usual().watches as u32)]
    max_watches: u32,
    /// Memory for large request bodies, and again for answers and watch events
    #[arg(long, env = "CRDLITE_BUFFER_SIZE", value_name = "MIB", value_parser = positive(), default_value_t = (usual().buffer_bytes >> 20) as u32)]
    buffer_size: u32,
    /// The time that a client has to send a body
    #[arg(long, env = "CRDLITE_BODY_TIMEOUT", value_name = "SECONDS", value_parser = positive(), default_value_t = usual().body_timeout.as_secs() as u32)]
    body_timeout: u32,
    /// Close a connection that is unused, or leaves an answer unread, for this long
    #[arg(long, env = "CRDLITE_IDLE_TIMEOUT", value_name = "SECONDS", value_parser = positive(), default_value_t = usual().idle_timeout.as_secs() as u32)]
    idle_timeout: u32,
    /// Memory for recently used objects
    #[arg(long, env = "CRDLITE_CACHE_SIZE", value_name = "MIB", default_value_t = (usual().cache_bytes >> 20) as u32)]
    cache_size: u32,
    /// How long a past resourceVersion can be watched from and listed at
    #[arg(long, env = "CRDLITE_HISTORY_AGE", value_name = "SECONDS", value_parser = positive(), default_value_t = usual().history_age.as_secs() as u32)]
    history_age: u32,
    /// How many changes history may span, whatever their age
    #[arg(long, env = "CRDLITE_HISTORY_SIZE", value_name = "COUNT", value_parser = positive(), default_value_t = usual().history_changes)]
    history_size: u32,
    /// How much written data history may span, whatever its age
    #[arg(long, env = "CRDLITE_HISTORY_BYTES", value_name = "MIB", value_parser = positive(), default_value_t = (usual().history_bytes >> 20) as u32)]
    history_bytes: u32,
    /// How long a finished deletion can be undone; 0 turns the trash off [default: 86400, or 0 in a test server]
    #[arg(long, env = "CRDLITE_TRASH_AGE", value_name = "SECONDS")]
    trash_age: Option<u32>,
    /// How much deleted data the trash keeps; 0 turns it off
    #[arg(long, env = "CRDLITE_TRASH_SIZE", value_name = "MIB", default_value_t = (usual().trash_bytes >> 20) as u32)]
    trash_size: u32,
}

impl Options {
    pub(super) fn use_defaults_for_tests(&mut self) {
        let seconds = Limits::for_tests().trash_age.as_secs();
        self.trash_age.get_or_insert(seconds as u32);
    }
}

fn usual() -> Limits {
    Limits::default()
}

fn positive() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..)
}

impl From<Options> for Limits {
    fn from(flags: Options) -> Self {
        let seconds = |count: u32| Duration::from_secs(count.into());
        let mebibytes = |count: u32| (count as usize).saturating_mul(1 << 20);
        Self {
            connections: flags.max_connections as usize,
            requests: flags.max_requests as usize,
            watches: flags.max_watches as usize,
            buffer_bytes: mebibytes(flags.buffer_size),
            body_timeout: seconds(flags.body_timeout),
            idle_timeout: seconds(flags.idle_timeout),
            cache_bytes: mebibytes(flags.cache_size),
            history_age: seconds(flags.history_age),
            history_changes: flags.history_size,
            history_bytes: u64::from(flags.history_bytes) << 20,
            trash_age: flags.trash_age.map_or(usual().trash_age, seconds),
            trash_bytes: u64::from(flags.trash_size) << 20,
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Command;

    use super::*;

    #[test]
    fn the_manual_has_each_flag_with_its_default() {
        let manual = include_str!("../../docs/limits.md");
        for flag in Options::augment_args(Command::new("serve")).get_arguments() {
            // Only the age of the trash has a default that depends on another flag.
            let default = match flag.get_default_values() {
                [default, ..] => default.display().to_string(),
                [] => usual().trash_age.as_secs().to_string(),
            };
            let row = format!(
                "| `--{} {}` | {} |",
                flag.get_long().unwrap(),
                flag.get_value_names().unwrap()[0],
                default
            );
            assert!(manual.contains(&row), "docs/limits.md lacks {row}");
        }
    }
}
