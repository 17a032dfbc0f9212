//! The commands that inspect and move the data as a whole, and what they share.

pub(super) mod copy;
pub(super) mod db;
pub(super) mod export;
pub(super) mod import;

use std::time::Duration;

use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

use super::client::Target;
use super::say;
use crate::store::Database;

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
    #[command(flatten)]
    server: Target,
}

impl ServerOrDatabase {
    fn database(&self) -> Option<Database> {
        let named = self.database.as_deref();
        named
            .filter(|_| self.server.kubeconfig.is_none())
            .map(Database::parse)
    }
}

#[derive(Args)]
struct Report {
    /// The form of the output
    #[arg(short, long, value_enum, default_value_t = Form::Text, global = true)]
    output: Form,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Form {
    Text,
    Json,
}

impl Report {
    fn print(&self, json: &Value, text: &str) {
        match self.output {
            Form::Text => say(text),
            Form::Json => say(format_args!("{json:#}")),
        }
    }
}

/// Shown on a terminal only, and cleared when it is dropped.
struct Bar(ProgressBar);

impl Bar {
    fn new(stage: &'static str) -> Self {
        let style = ProgressStyle::with_template("{spinner} {msg:18} {wide_bar} {percent:>3}%");
        let bar = ProgressBar::new(1)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_message(stage)
            .with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        Self(bar)
    }

    fn show(&self, stage: &'static str, done: u64, total: u64) {
        // Stages of few steps show each; others would spend their time drawing.
        if total < 1024 || done <= 1 || done.is_multiple_of(64) || stage == "copying" {
            self.0.set_message(stage);
            self.0.set_length(total.max(1));
            self.0.set_position(done);
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

fn objects(count: impl std::fmt::Display) -> String {
    match count.to_string().as_str() {
        "1" => "1 object".to_owned(),
        many => format!("{many} objects"),
    }
}
