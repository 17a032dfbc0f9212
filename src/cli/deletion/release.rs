//! `crdlite release`.

use clap::Args;
use serde_json::json;

use super::{Client, Common, Failure, fetch_all, table};
use crate::admin::Page;
use crate::admin::release::{Reach, Record, ReleaseRequest, Released};
use crate::admin::text::{counted, printable};

#[derive(Args)]
pub(in crate::cli) struct Options {
    #[command(flatten)]
    common: Common,
    /// The one finalizer to remove
    #[arg(long, value_name = "NAME", required_unless_present = "log")]
    finalizer: Option<String>,
    /// Why, for the record
    #[arg(long, value_name = "TEXT", required_unless_present_any = ["log", "dry_run"])]
    reason: Option<String>,
    /// Remove it from all instances of a terminating CRD
    #[arg(long)]
    instances: bool,
    /// Remove it from everything that the object waits for: dependents and contents, at any depth
    #[arg(long, conflicts_with = "instances")]
    blockers: bool,
    /// Only count the objects that would lose it
    #[arg(long)]
    dry_run: bool,
    /// List the records of earlier releases
    #[arg(long, conflicts_with_all = ["object", "finalizer", "reason", "instances", "blockers", "dry_run"])]
    log: bool,
}

pub(in crate::cli) async fn run(options: Options) -> Result<(), Failure> {
    let common = &options.common;
    let client = Client::new(&common.target)?;
    if options.log {
        let mut records: Page<Record> = fetch_all(&client, "releases", &[]).await?;
        records.items.retain(|record| {
            common
                .namespace
                .as_ref()
                .is_none_or(|only| *only == record.object.namespace)
        });
        return common.print(&records, log);
    }
    let from = match (options.instances, options.blockers) {
        (true, _) => Reach::Instances,
        (_, true) => Reach::Blockers,
        _ => Reach::Object,
    };
    let request = ReleaseRequest {
        object: common.name(&client)?,
        finalizer: options.finalizer.unwrap_or_default(),
        reason: options.reason.unwrap_or_default(),
        from,
        dry_run: options.dry_run,
    };
    let answer = client.post("/crdlite/v1/release", &json!(request)).await?;
    let done: Released = serde_json::from_value(answer)?;
    common.print(&done, |done| summary(done, from))?;
    match done.failure {
        Some(why) => Err(format!("stopped before the end: {}", printable(&why)).into()),
        None => Ok(()),
    }
}

fn summary(done: &Released, from: Reach) -> String {
    let (object, verb) = (
        &done.object,
        if done.dry_run {
            "Would release"
        } else {
            "Released"
        },
    );
    let objects = match from {
        Reach::Object => object.to_string(),
        Reach::Instances => format!("{} of {object}", counted(done.released, "instance")),
        Reach::Blockers => format!(
            "{} that {object} waits for",
            counted(done.released, "object")
        ),
    };
    let more = if done.incomplete {
        " It waits for more than were looked at, so run this again."
    } else {
        ""
    };
    printable(&format!("{verb} {} from {objects}.{more}", done.finalizer))
}

fn log(records: &Page<Record>) -> String {
    if records.items.is_empty() {
        return "No finalizer has been released.".to_owned();
    }
    let row = |record: &Record| {
        let Record {
            time,
            user,
            object,
            finalizer,
            reason,
            ..
        } = record;
        [
            time,
            user,
            &object.namespace,
            &object.argument(),
            finalizer,
            reason,
        ]
        .map(String::clone)
    };
    table(
        ["TIME", "USER", "NAMESPACE", "OBJECT", "FINALIZER", "REASON"],
        records.items.iter().map(row),
    )
}
