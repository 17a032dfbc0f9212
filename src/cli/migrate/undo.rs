//! `crdlite migrate undo`. It starts a StorageVersionMigration that takes the last one back, and follows it.

use axum::http::Method;
use clap::Args;
use serde_json::{Value, json};

use super::course::{self, MIGRATIONS};
use crate::admin::migration::{
    ATTEMPT_ANNOTATION, Migration, NAMESPACE_ANNOTATION, UNDO_ANNOTATION,
};
use crate::admin::text::printable;
use crate::cli::Failure;
use crate::cli::client::Client;
use crate::cli::report::{Report, objects};
use crate::meta::{Lookup, Object};

#[derive(Args)]
pub(super) struct Options {
    /// The CRD's name, such as widgets.example.com
    crd: String,
    /// Say what would happen, show what a few objects would become, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run(client: &Client, options: Options, report: &Report) -> Result<(), Failure> {
    let crd = course::definition(client, &options.crd).await?;
    let all = client.get(MIGRATIONS).await?;
    let Some(original) = last_edit(&crd, all.list("items")) else {
        let name = crd.meta_str("name");
        return Err(format!(
            "no migration has edited the objects of {name}, so there is nothing to undo"
        )
        .into());
    };
    let original_name = original.meta_str("name");
    let mut annotations = json!({ATTEMPT_ANNOTATION: "1", UNDO_ANNOTATION: original_name});
    if let Some(namespace) = original["metadata"]["annotations"].get(NAMESPACE_ANNOTATION) {
        annotations[NAMESPACE_ANNOTATION] = namespace.clone();
    }
    let new = course::manifest(&crd, original.meta_str("uid"), annotations);
    let name = new.meta_str("name");
    let (earlier, outcome) = course::pursue(client, &new, json!({}), options.dry_run).await?;
    let replaced = original.int("status.progress.replaced");
    let is_first_attempt = earlier.is_none() && outcome.flag("succeeded");
    let summary = json!({
        "crd": crd.meta_str("name"),
        "migration": original_name,
        "dryRun": options.dry_run,
        "succeeded": outcome["succeeded"],
        "message": outcome["message"],
        "objects": outcome.int("progress.seen"),
        "rewritten": outcome.int("progress.rewritten"),
        "skipped": outcome.int("progress.skipped"),
        "leftAlone": outcome.list("progress.leftAlone"),
        "notInTrash": if is_first_attempt { (replaced - outcome.int("progress.seen")).max(0) } else { 0 },
        "failures": outcome.list("progress.failures"),
        "samples": outcome.list("samples"),
    });
    if outcome.flag("succeeded") || summary.int("objects") > 0 || report.is_json() {
        report.print(&summary, &describe(&summary));
    }
    if !outcome.flag("succeeded") {
        return Err(printable(outcome.text("message")).into());
    }
    if !options.dry_run {
        // Without its record the same migration can run again, and the next undo finds the one before it.
        for name in [original_name, name] {
            client
                .send(Method::DELETE, &format!("{MIGRATIONS}/{name}"), None)
                .await?;
        }
    }
    Ok(())
}

/// The migration that began last, of those that have edited objects of this very CRD.
fn last_edit<'m>(crd: &Value, migrations: &'m [Value]) -> Option<&'m Value> {
    let has_edited = |object: &&Value| {
        let migration = Migration::read(object);
        let progress = &migration.progress;
        migration.edits_objects()
            && progress.definition_uid.as_str() == crd.meta_str("uid")
            && progress.replaced.max(progress.rewritten) > 0
    };
    let began_at = |object: &&Value| object.text("status.resourceVersion").parse::<u64>().ok();
    migrations.iter().filter(has_edited).max_by_key(began_at)
}

fn describe(summary: &Value) -> String {
    let (took, left) = if summary.flag("dryRun") {
        ("would take", "would leave")
    } else {
        ("took", "left")
    };
    let mut lines = vec![format!(
        "{}: {took} back the migration of {} of {}",
        summary.text("crd"),
        summary.int("rewritten"),
        objects(summary.int("objects"))
    )];
    lines.extend(course::describe_objects(summary.list("failures")));
    lines.extend(course::describe_samples(summary.list("samples")));
    if let skipped @ 1.. = summary.int("skipped") {
        lines.push(format!("{left} {} alone:", objects(skipped)));
        let named = summary.list("leftAlone");
        lines.extend(course::describe_objects(named));
        if let more @ 1.. = skipped - named.len() as i64 {
            lines.push(format!("  and {more} more"));
        }
    }
    if let missing @ 1.. = summary.int("notInTrash") {
        lines.push(format!(
            "the trash no longer had {} that an earlier run edited",
            objects(missing)
        ));
    }
    lines.join("\n")
}
