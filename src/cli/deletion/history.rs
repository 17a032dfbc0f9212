//! `crdlite history` and `crdlite revert`.

use clap::Args;
use serde_json::json;

use super::{Common, about, fetch};
use crate::admin::history::revert::{RevertRequest, Reverted};
use crate::admin::history::{Change, History, Version};
use crate::admin::text::{counted, printable};
use crate::cli::Failure;
use crate::cli::client::Client;
use crate::patch::difference::Difference;

#[derive(Args)]
pub(in crate::cli) struct HistoryOptions {
    #[command(flatten)]
    common: Common,
    /// Show only this many of the newest versions
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

#[derive(Args)]
pub(in crate::cli) struct RevertOptions {
    #[command(flatten)]
    common: Common,
    /// The version to write back, as `crdlite history` lists it
    #[arg(long, value_name = "RESOURCEVERSION")]
    to: String,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(in crate::cli) async fn history(options: HistoryOptions) -> Result<(), Failure> {
    let client = Client::new(&options.common.target)?;
    let name = options.common.name(&client)?;
    let wanted = options.limit.map_or(usize::MAX, |limit| limit as usize);
    let page = async |token: Option<String>, left: usize| {
        let limit = left.min(1000).to_string();
        let mut query = about(&name);
        query.push(("limit", &limit));
        query.extend(token.as_deref().map(|token| ("continue", token)));
        fetch::<History>(&client, "history", &query).await
    };
    let mut history = page(None, wanted).await?;
    while history.next.is_some() && history.items.len() < wanted {
        let older = page(history.next.take(), wanted - history.items.len()).await?;
        history.items.extend(older.items);
        history.next = older.next;
    }
    options.common.print(&history, |history| {
        let mut lines = vec![format!("{}, newest first:", history.object)];
        lines.extend(history.items.iter().flat_map(version_lines));
        lines.push(String::new());
        lines.push(format!("This server's {}.", history.reach));
        text_of(&lines)
    })
}

fn version_lines(version: &Version) -> Vec<String> {
    let change = match version.change {
        Change::Created => "created",
        Change::Updated => "updated",
        Change::Removed => "removed",
    };
    let time = version.time.as_ref().map(|time| format!(" at {time}"));
    let user = version.user.as_ref().map(|user| format!(" by {user}"));
    let heading = format!(
        "resourceVersion {}: {change}{}{}",
        version.resource_version,
        time.unwrap_or_default(),
        user.unwrap_or_default()
    );
    let mut lines = vec![String::new(), heading];
    lines.extend(difference_lines(&version.differences));
    if version.omitted > 0 {
        lines.push(format!("  and {}", counted(version.omitted, "more field")));
    }
    if version.is_oldest {
        lines.push("  This is the oldest version that is kept.".to_owned());
    }
    lines
}

pub(in crate::cli) async fn revert(options: RevertOptions) -> Result<(), Failure> {
    let client = Client::new(&options.common.target)?;
    let request = RevertRequest {
        object: options.common.name(&client)?,
        to: options.to,
        dry_run: options.dry_run,
    };
    let answer = client.post("/crdlite/v1/revert", &json!(request)).await?;
    let reverted: Reverted = serde_json::from_value(answer)?;
    options.common.print(&reverted, |reverted| {
        let Reverted { object, to, .. } = reverted;
        let mut lines = vec![if reverted.differences.is_empty() {
            format!("{object} already has the content of resourceVersion {to}.")
        } else if reverted.dry_run {
            format!("Reverting {object} to resourceVersion {to} would change:")
        } else {
            format!(
                "Reverted {object} to resourceVersion {to}; it is now at {}.",
                reverted.resource_version
            )
        }];
        lines.extend(difference_lines(&reverted.differences));
        lines.extend(
            reverted
                .warnings
                .iter()
                .map(|text| format!("Warning: {text}")),
        );
        lines.push(format!("This server's {}.", reverted.reach));
        text_of(&lines)
    })
}

fn difference_lines(differences: &[Difference]) -> impl Iterator<Item = String> {
    differences
        .iter()
        .map(|difference| format!("  {difference}"))
}

fn text_of(lines: &[String]) -> String {
    let lines: Vec<_> = lines.iter().map(|line| printable(line)).collect();
    lines.join("\n")
}
