//! `crdlite undelete`.

use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::{Client, Common, Failure, fetch};
use crate::admin::text::{counted, printable};
use crate::admin::trash::{Contents, Entry};
use crate::admin::undelete::{UndeleteRequest, Undeleted};
use crate::cli::client::Refusal;
use crate::cli::report::{Bar, objects};
use crate::store::DeletionId;

const POLL: Duration = Duration::from_millis(100);
/// More reasons than this are only in the JSON.
const MOST_REASONS: usize = 10;

#[derive(Args)]
pub(in crate::cli) struct Options {
    #[command(flatten)]
    common: Common,
    /// The deletion, as `crdlite trash` lists it; repeat it to undo several together
    #[arg(
        long,
        value_name = "ID",
        conflicts_with = "object",
        required_unless_present = "object"
    )]
    id: Vec<i64>,
    /// Leave an object in the trash if another has taken its name, and bring the rest back
    #[arg(long)]
    skip_existing: bool,
    /// Only say what would come back
    #[arg(long)]
    dry_run: bool,
}

pub(in crate::cli) async fn run(options: Options) -> Result<(), Failure> {
    let common = &options.common;
    let client = Client::new(&common.target)?;
    let request = UndeleteRequest {
        object: options
            .id
            .is_empty()
            .then(|| common.name(&client))
            .transpose()?,
        ids: options.id.iter().copied().map(DeletionId).collect(),
        dry_run: options.dry_run,
        skip_existing: options.skip_existing,
    };
    let bar = Bar::new("checking");
    let answer = client.post("/crdlite/v1/undelete", &json!(request)).await?;
    let mut done: Undeleted = serde_json::from_value(answer)?;
    let mut left = 0;
    if !done.dry_run {
        left = follow(&client, &done.deletions, &bar).await.map_err(|cause| {
            format!("{cause}\nThe undelete goes on in the server, also after a restart. `crdlite trash` lists it until it is over.")
        })?;
        done.finished = true;
    }
    drop(bar);
    common.print(&done, summary)?;
    match left.saturating_sub(done.skipped) {
        0 => Ok(()),
        more => Err(format!(
            "{} of those could not come back, and stayed in the trash; run this again to see why",
            more
        )
        .into()),
    }
}

/// Waits for the end. Gives how many objects are still in the trash then.
async fn follow(client: &Client, deletions: &[Entry], bar: &Bar) -> Result<usize, Failure> {
    let total: i64 = deletions.iter().map(|entry| entry.kept).sum();
    loop {
        let mut left = 0;
        let mut is_running = false;
        for Entry { id, .. } in deletions {
            match fetch::<Contents>(client, &format!("trash/{id}"), &[("limit", "1")]).await {
                Ok(Contents { entry, .. }) => {
                    left += entry.kept;
                    is_running |= entry.undeleting;
                }
                Err(error)
                    if error
                        .downcast_ref()
                        .is_some_and(|Refusal(status)| status.code == 404) => {}
                Err(error) => return Err(error),
            }
        }
        if !is_running {
            return Ok(left as usize);
        }
        bar.show("undeleting", (total - left).max(0) as u64, total as u64);
        tokio::time::sleep(POLL).await;
    }
}

fn summary(done: &Undeleted) -> String {
    let (undid, brought, gave) = if done.dry_run {
        ("Would undo", "Would bring", "Would give")
    } else {
        ("Undid", "Brought", "Gave")
    };
    let mut lines = Vec::new();
    for entry in &done.deletions {
        let Entry { id, user, time, .. } = entry;
        lines.push(format!(
            "{undid} deletion {id}: {}, by {user} at {time}.",
            entry.words()
        ));
        if entry.incomplete {
            lines.push("The trash had only a part of it.".to_owned());
        }
    }
    lines.push(format!(
        "{brought} back {}:",
        objects(done.objects.values().sum::<usize>())
    ));
    let types = done.objects.iter();
    lines.extend(types.map(|(resource, count)| format!("  {count} {resource}")));
    if done.owner_references > 0 {
        let references = counted(done.owner_references, "owner reference");
        lines.push(format!(
            "{gave} {references} back to objects that survived."
        ));
    }
    if done.readdressed > 0 {
        let services = counted(done.readdressed, "Service");
        lines.push(format!(
            "{gave} {services} new addresses, because the old ones are in use."
        ));
    }
    if done.skipped > 0 {
        lines.push(format!("Left in the trash: {}.", objects(done.skipped)));
        let reasons = done.reasons.iter().take(MOST_REASONS);
        lines.extend(reasons.map(|reason| format!("  {reason}")));
    }
    if !done.finalizers_run.is_empty() {
        lines.push(
            "These finalizers had already run. What they did outside is not undone:".to_owned(),
        );
        let finalizers = done.finalizers_run.iter();
        lines.extend(finalizers.map(|(name, count)| format!("  {name}, on {}", objects(count))));
    }
    let lines: Vec<_> = lines.iter().map(|line| printable(line)).collect();
    lines.join("\n")
}
