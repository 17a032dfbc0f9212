//! `crdlite migrate`: moving the objects of a CRD to a new version or schema.

mod check;
mod course;
mod lines;
mod run;
mod status;
mod undo;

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
    /// Take back the last migration that edited objects, while the trash keeps what it replaced
    Undo(undo::Options),
}

pub(super) async fn run(options: Options) -> Result<(), Failure> {
    let report = &options.report;
    let crdlite = async || -> Result<Client, Failure> {
        let client = Client::new(&options.target)?;
        client.require_crdlite().await?;
        Ok(client)
    };
    match options.command {
        Command::Status(options) => status::run(&crdlite().await?, options, report).await,
        Command::Check(check) => {
            check::run(Client::for_reading(&options.target)?.into(), check, report).await
        }
        Command::Run(options) => run::run(&crdlite().await?, options, report).await,
        Command::Undo(options) => undo::run(&crdlite().await?, options, report).await,
    }
}

fn escaped(name: &str) -> String {
    form_urlencoded::byte_serialize(name.as_bytes()).collect()
}
