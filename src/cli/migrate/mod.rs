//! `crdlite migrate`: moving the objects of a CRD to a new version or schema.

mod check;
mod lines;
mod run;
mod status;

use clap::{Args, Subcommand};

use super::Failure;
use super::client::{Client, Target};
use super::report::Report;

#[derive(Args)]
pub(super) struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    report: Report,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// Count the objects that are stored in each version of each CRD, and say who uses it
    Status(status::Options),
    /// Say which stored objects a new CRD would refuse, prune, or change on a round trip
    Check(check::Options),
    /// Rewrite every object in the storage version, and then trim status.storedVersions
    Run(run::Options),
}

pub(super) async fn run(options: Options) -> Result<(), Failure> {
    let (client, report) = (Client::new(&options.target)?, &options.report);
    match options.command {
        Command::Status(options) => status::run(&client, options, report).await,
        Command::Check(options) => check::run(&client, options, report).await,
        Command::Run(options) => run::run(&client, options, report).await,
    }
}

fn escaped(name: &str) -> String {
    form_urlencoded::byte_serialize(name.as_bytes()).collect()
}
