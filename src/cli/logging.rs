//! Logs on standard error, as text or as JSON lines.

use std::io::{IsTerminal, stderr};

use clap::{Args, ValueEnum};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logs")]
pub(super) struct Options {
    /// The form of the lines on standard error
    #[arg(
        long,
        env = "CRDLITE_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: Format,
    /// off, error, warn, info, debug or trace
    #[arg(
        long,
        env = "CRDLITE_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Options {
    pub(super) fn install(&self) {
        // At their finer levels, libraries print headers and statements, which hold secrets.
        let filter = Targets::new()
            .with_default(self.log_level.min(LevelFilter::ERROR))
            .with_target("crdlite", self.log_level);
        let logs = tracing_subscriber::registry().with(filter);
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(stderr)
            .log_internal_errors(false);
        match self.log_format {
            Format::Text => logs.with(lines.with_ansi(stderr().is_terminal())).init(),
            Format::Json => logs.with(lines.json().flatten_event(true)).init(),
        }
    }
}
