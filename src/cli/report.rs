//! What long commands share: the form of their report, and a progress bar.

use std::time::Duration;

use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

use super::say;

#[derive(Args)]
pub(super) struct Report {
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
    pub(super) fn is_json(&self) -> bool {
        self.output == Form::Json
    }

    pub(super) fn print(&self, json: &Value, text: &str) {
        match self.output {
            Form::Text => say(text),
            Form::Json => say(format_args!("{json:#}")),
        }
    }
}

/// Shown on a terminal only, and cleared when it is dropped.
pub(super) struct Bar(ProgressBar);

impl Bar {
    pub(super) fn new(stage: &'static str) -> Self {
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

    pub(super) fn show(&self, stage: &'static str, done: u64, total: u64) {
        self.0.set_message(stage);
        self.0.set_length(total.max(1));
        self.0.set_position(done);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

pub(super) fn objects(count: impl std::fmt::Display) -> String {
    match count.to_string().as_str() {
        "1" => "1 object".to_owned(),
        many => format!("{many} objects"),
    }
}
