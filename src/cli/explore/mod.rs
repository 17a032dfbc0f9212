//! `crdlite explore`.

mod process;

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde_json::json;

use super::report::{Bar, Report};
use super::{Failure, real_path, stop};
use crate::admin::text::{counted, printable, shell_word};
use crate::testing::TestServer;
use crate::testing::explore::{Exploration, Plan, Progress};

/// Without a terminal, a line tells of the progress after so many runs.
const RUNS_PER_LINE: usize = 10;

#[derive(Args)]
pub(super) struct Options {
    /// Apply a YAML or JSON file, or a folder of them, before the operator starts; may be repeated
    #[arg(long, value_name = "PATH", value_parser = real_path())]
    apply: Vec<PathBuf>,
    /// A YAML list of steps: `apply: PATH`, `delete: RESOURCE/NAME` or `advance: SECONDS`
    #[arg(long, value_name = "FILE", value_parser = real_path())]
    scenario: PathBuf,
    /// The faults to try at each write
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "crash,lost-reply,conflict,stale"
    )]
    plan: Vec<Fault>,
    /// Make only the run of this finding
    #[arg(long, value_name = "ID")]
    replay: Option<String>,
    /// Run the operator as this service account, and not as the administrator
    #[arg(long, value_name = "NS/NAME")]
    service_account: Option<String>,
    /// Give workloads ready Pods on one Node, complete Jobs and bind claims
    #[arg(long)]
    simulate_workloads: bool,
    /// The version of Kubernetes to answer as
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// Leave a field, such as status.attempts, out of the comparison; may be repeated
    #[arg(long, value_name = "FIELD")]
    ignore: Vec<String>,
    /// The silence that ends a step of a clean run
    #[arg(long, value_name = "SECONDS", default_value = "0.3", value_parser = seconds)]
    quiet: Duration,
    /// How long a wrong state may stay unchanged; it must exceed the operator's wait before a retry
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = seconds)]
    patience: Duration,
    /// Make so many runs at once; the operator must then listen on no fixed port
    #[arg(short, long, default_value = "1", value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// Stop at the first finding
    #[arg(long)]
    fail_fast: bool,
    #[command(flatten)]
    report: Report,
    /// The operator and its arguments. It finds its server through KUBECONFIG
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Fault {
    /// Kill the operator just before the write, and just after it
    Crash,
    /// Carry the write out, and break the connection
    LostReply,
    /// Answer 409
    Conflict,
    /// Hold back the watches on the type that is written
    Stale,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a number of seconds from 0.001 to 86400")
}

impl Options {
    fn exploration(&self) -> Exploration {
        let mut server = TestServer::builder()
            .configure(|server| server.simulate_workloads(self.simulate_workloads));
        for path in &self.apply {
            server = server.apply(path);
        }
        if let Some(version) = &self.kubernetes_version {
            server = server.kubernetes_version(version);
        }
        let plans = self.plan.iter().map(|fault| match fault {
            Fault::Crash => Plan::Crash,
            Fault::LostReply => Plan::LostReply,
            Fault::Conflict => Plan::Conflict,
            Fault::Stale => Plan::Stale,
        });
        let mut exploration = Exploration::new(server)
            .scenario(&self.scenario)
            .plans(plans)
            .quiet(self.quiet)
            .patience(self.patience)
            .jobs(self.jobs.into());
        for path in &self.ignore {
            exploration = exploration.ignore(path);
        }
        if let Some(id) = &self.replay {
            exploration = exploration.replay(id);
        }
        if let Some(account) = &self.service_account {
            exploration = exploration.service_account(account);
        }
        if self.fail_fast {
            exploration = exploration.fail_fast();
        }
        exploration
    }
}

pub(super) async fn run(options: Options) -> Result<(), Failure> {
    let interrupted = stop::requested(false)?;
    let operator = process::Program(options.command.clone());
    let bar = Bar::new("clean runs");
    let show = |progress: Progress| show_progress(&bar, &progress);
    // Dropping the exploration kills its operators.
    let report = tokio::select! {
        report = options.exploration().explore(&operator, &show) => report?,
        () = interrupted => return Err("interrupted".into()),
    };
    drop(bar);
    options.report.print(&json!(report), &report.to_string());
    match report.findings.first() {
        None => Ok(()),
        Some(first) => {
            let findings = counted(report.findings.len(), "finding");
            let id = shell_word(&printable(&first.id));
            Err(format!("{findings}; to see the first again, add --replay {id}").into())
        }
    }
}

fn show_progress(bar: &Bar, progress: &Progress) {
    let line = match *progress {
        Progress::CleanRun => {
            bar.show("clean runs", 0, 1);
            "a run without faults".to_owned()
        }
        Progress::Tried {
            done,
            total,
            finding,
        } => {
            bar.show("runs with faults", done as u64, total as u64);
            match finding {
                Some(finding) => format!(
                    "run {done} of {total}: {} in {}",
                    finding.kind,
                    printable(&finding.id)
                ),
                None if done % RUNS_PER_LINE == 0 || done == total => {
                    format!("run {done} of {total}")
                }
                None => return,
            }
        }
    };
    let mut errors = std::io::stderr();
    if !errors.is_terminal() {
        let _ = writeln!(errors, "{line}");
    }
}
