//! `crdlite migrate check`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use serde_json::{Value, json};

use super::lines;
use crate::admin::text::printable;
use crate::cli::Failure;
use crate::cli::client::Client;
use crate::cli::cluster::Cluster;
use crate::cli::report::{Report, objects};
use crate::codec::manifests::{self, Manifest};
use crate::meta::Lookup;

/// How many objects the text names for each cause.
const EXAMPLES: usize = 5;

#[derive(Args)]
pub(super) struct Options {
    /// A file or a folder with the new CRDs, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true)]
    files: Vec<PathBuf>,
}

pub(super) async fn run(
    client: Arc<Client>,
    options: Options,
    report: &Report,
) -> Result<(), Failure> {
    let mut found = Vec::new();
    for path in &options.files {
        found.extend(read(path)?);
    }
    found.retain(|manifest| manifest.object["kind"] == "CustomResourceDefinition");
    if found.is_empty() {
        return Err("the input holds no CustomResourceDefinition".into());
    }
    let mut cluster = None;
    if !client.is_crdlite().await? {
        cluster = Some(Cluster::open(client.clone()).await?);
    }
    let mut verdicts = Vec::new();
    for Manifest { origin, object } in found {
        let verdict = match &cluster {
            Some(cluster) => cluster.check_definition(object).await,
            None => {
                lines::ask(
                    &client,
                    "checking",
                    "/crdlite/v1/migrate/check",
                    Some(&object),
                )
                .await
            }
        };
        verdicts.push(verdict.map_err(|cause| format!("{origin}: {cause}"))?);
    }
    let text: Vec<_> = verdicts.iter().map(describe).collect();
    report.print(&json!({"items": verdicts}), &text.join("\n\n"));
    let unsafe_ones: Vec<_> = verdicts
        .iter()
        .filter(|verdict| !is_safe(verdict))
        .map(|verdict| verdict.text("crd"))
        .collect();
    if !unsafe_ones.is_empty() {
        return Err(format!("the stored objects do not fit {}", unsafe_ones.join(", ")).into());
    }
    Ok(())
}

fn read(path: &Path) -> Result<Vec<Manifest>, Failure> {
    if path != Path::new("-") {
        return Ok(crate::server::manifests::read(&[path.to_owned()])?);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(manifests::parse("standard input", &bytes)?)
}

fn is_safe(verdict: &Value) -> bool {
    verdict.list("findings").is_empty() && verdict.list("definitionFaults").is_empty()
}

fn describe(verdict: &Value) -> String {
    let (crd, all) = (verdict.text("crd"), objects(verdict.int("objects")));
    let mut lines = vec![match (verdict.int("refused"), verdict.int("pruned")) {
        (0, 0) => format!("{crd}: of {all}, none would be refused and none would lose a field"),
        (refused, pruned) => {
            format!("{crd}: of {all}, {refused} would be refused and {pruned} would lose fields")
        }
    }];
    if let (failed, changed) = (verdict.int("failed"), verdict.int("changed"))
        && failed + changed > 0
    {
        lines.push(format!(
            "  a round trip would fail for {failed} and change {changed}"
        ));
    }
    for fault in verdict.texts("definitionFaults") {
        lines.push(format!(
            "  the CRD itself is refused until `crdlite migrate run {crd}` has finished: {fault}"
        ));
    }
    for finding in verdict.list("findings") {
        let (effect, version, count) = (
            finding.text("effect"),
            finding.text("version"),
            finding.int("count"),
        );
        let what = match (effect, finding.text("field"), finding.text("cause")) {
            ("pruned" | "changed", field, _) => field.to_owned(),
            (_, "", cause) => cause.to_owned(),
            (_, field, cause) => format!("{field}: {cause}"),
        };
        let place = if matches!(effect, "failed" | "changed") {
            "on a trip through"
        } else {
            "in"
        };
        lines.push(format!(
            "  {effect} {place} {version}, {}: {what}",
            objects(count)
        ));
        let examples: Vec<_> = finding.texts("objects").take(EXAMPLES).collect();
        lines.push(match count - examples.len() as i64 {
            0 => format!("    {}", examples.join(", ")),
            more => format!("    {} and {more} more", examples.join(", ")),
        });
    }
    if verdict.flag("truncated") {
        lines.push("  and more causes than a report holds".to_owned());
    }
    lines.extend(
        verdict
            .texts("warnings")
            .map(|warning| format!("  warning: {warning}")),
    );
    lines
        .iter()
        .map(|line| printable(line))
        .collect::<Vec<_>>()
        .join("\n")
}
