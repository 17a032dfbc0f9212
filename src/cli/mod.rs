//! The commands of the `crdlite` binary and their output.

mod audit;
mod backups;
mod client;
mod cluster;
mod conversion;
mod data;
mod deletion;
mod envtest;
mod explore;
mod kubeconfig;
mod limits;
mod logging;
mod manuals;
mod migrate;
mod report;
mod rotate;
mod serve;
mod stop;
mod ui;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::admin::text::shell_word;

/// Why a command failed, as one message for the user.
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A Kubernetes-compatible API server for custom resources.
#[derive(Parser)]
#[command(name = "crdlite", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Box<serve::Options>),
    /// Explain why an object is stuck in deletion, or all that is, by root cause
    Why(deletion::why::Options),
    /// Show what a delete would remove, orphan and wait on, and change nothing
    Preview(deletion::preview::Options),
    /// Remove one finalizer from terminating objects, and record who did and why
    Release(deletion::release::Options),
    /// List deletions that can be undone, show one, or purge it
    Trash(deletion::trash::Options),
    /// Bring a whole deletion back, finished or still under way
    Undelete(deletion::undelete::Options),
    /// Show each kept version of an object, deleted or not: when, by whom, and what changed
    History(deletion::history::HistoryOptions),
    /// Write a kept version of an object back, as an ordinary update
    Revert(deletion::history::RevertOptions),
    /// Print a link to the read-only page of a crdlite server or of any cluster
    Ui(ui::Options),
    /// Move the objects of a CRD to a new version or schema
    Migrate(migrate::Options),
    /// Convert the objects in files to another version, by the rules in their CRD
    Convert(conversion::convert::Options),
    /// Serve the rules in a CRD as a conversion webhook, for any cluster
    ConversionWebhook(conversion::webhook::Options),
    /// Inspect, upgrade, check or copy a database
    Db(data::db::Options),
    /// Write a consistent copy of a database to a file, while its servers run
    Backup(data::copy::Options),
    /// Verify a backup, and make a database of it
    Restore(data::copy::Options),
    /// Write objects as plain YAML: all or some, as they are or as they were
    Export(data::export::Options),
    /// Store exported objects, or a cluster's, with their uids, owners and status: all or none
    Import(data::import::Options),
    /// Replace the administrator's token of a running server
    RotateToken(rotate::Options),
    /// Replace the generated authority, after an overlap in which clients trust both
    RotateAuthority(rotate::WithOverlap),
    /// Replace the key that signs service account tokens; old tokens work during an overlap
    RotateServiceAccountKey(rotate::WithOverlap),
    /// Fill a folder for KUBEBUILDER_ASSETS, so that envtest suites run on crdlite
    EnvtestAssets(envtest::Options),
    /// Find an operator's bugs: crash it, fail it and delay it at each of its writes
    Explore(explore::Options),
    /// Print a script that completes crdlite's commands in a shell
    Completion(manuals::CompletionOptions),
    /// Write a man page for each command
    Man(manuals::ManOptions),
}

impl Command {
    async fn run(self) -> Result<(), Failure> {
        match self {
            Self::Serve(options) => serve::run(*options).await,
            Self::Why(options) => deletion::why::run(options).await,
            Self::Preview(options) => deletion::preview::run(options).await,
            Self::Release(options) => deletion::release::run(options).await,
            Self::Trash(options) => deletion::trash::run(options).await,
            Self::Undelete(options) => deletion::undelete::run(options).await,
            Self::History(options) => deletion::history::history(options).await,
            Self::Revert(options) => deletion::history::revert(options).await,
            Self::Ui(options) => ui::run(options).await,
            Self::Migrate(options) => migrate::run(options).await,
            Self::Convert(options) => conversion::convert::run(&options),
            Self::ConversionWebhook(options) => conversion::webhook::run(options).await,
            Self::Db(options) => data::db::run(options).await,
            Self::Backup(options) => data::copy::backup(options).await,
            Self::Restore(options) => data::copy::restore(options).await,
            Self::Export(options) => data::export::run(options).await,
            Self::Import(options) => data::import::run(options).await,
            Self::RotateToken(options) => rotate::token(options).await,
            Self::RotateAuthority(options) => rotate::authority(options).await,
            Self::RotateServiceAccountKey(options) => rotate::service_account_key(options).await,
            Self::Completion(options) => {
                manuals::completion(&options, definition());
                Ok(())
            }
            Self::Man(options) => manuals::man(&options, definition()),
            Self::EnvtestAssets(options) => envtest::write_assets(&options),
            Self::Explore(options) => explore::run(options).await,
        }
    }
}

fn definition() -> clap::Command {
    manuals::with_examples(Arguments::command())
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match envtest::Program::invoked() {
        Some(program) => block_on(program.run()),
        None => block_on(parse_arguments().command.run()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            let _ = writeln!(std::io::stderr(), "crdlite: {failure}");
            ExitCode::FAILURE
        }
    }
}

fn parse_arguments() -> Arguments {
    let matches = definition().bin_name(program().join(" ")).get_matches();
    Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// Whether kubectl has run this, under the name `kubectl-crdlite`.
fn is_kubectl_plugin() -> bool {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_stem()
        .is_some_and(|name| name == "kubectl-crdlite")
}

/// The words with which the user runs this program.
fn program() -> &'static [&'static str] {
    if is_kubectl_plugin() {
        &["kubectl", "crdlite"]
    } else {
        &["crdlite"]
    }
}

fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(crate::server::STACK_BYTES)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(Box::pin(command));
    // The command has closed what it opened. A name lookup that hangs must not hold the exit up.
    runtime.shutdown_background();
    outcome
}

/// Parses a path that cannot be standard input or output, so that `-` does not become the name of a file.
fn real_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        if path.as_os_str() == "-" {
            return Err(
                "this cannot be standard input or output; write ./- for a file of that name",
            );
        }
        Ok(path)
    })
}

/// Prints a line. A reader that has gone, as `head` does, is no failure.
fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
