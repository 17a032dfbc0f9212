//! `crdlite migrate run`. The server does the work: this starts a StorageVersionMigration and follows it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};

use super::course;
use crate::admin::migration::{
    ATTEMPT_ANNOTATION, NAMESPACE_ANNOTATION, OVERWRITE_ANNOTATION, PATCH_ANNOTATION,
    SELECTOR_ANNOTATION, SET_ANNOTATION, SKIP_MISSING_ANNOTATION, WHERE_ANNOTATION,
};
use crate::admin::text::printable;
use crate::cli::Failure;
use crate::cli::client::Client;
use crate::cli::report::{Report, objects};
use crate::codec;
use crate::codec::manifests;
use crate::meta::{Lookup, Object};

#[derive(Args)]
pub(super) struct Options {
    /// The CRD's name, such as widgets.example.com
    crd: String,
    /// Apply this JSON patch or merge patch, in JSON or YAML, to each object exactly once
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
    /// Skip an operation of the patch where an object lacks its field, rather than fail the object
    #[arg(long, requires = "patch")]
    skip_missing: bool,
    /// Let a move or a copy replace a value that its target has already, rather than fail the object
    #[arg(long, requires = "patch")]
    overwrite: bool,
    /// Set a field of each object exactly once, as in spec.size='self.spec.size * 2'; may be repeated
    #[arg(long, value_name = "PATH=CEL", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Only the objects for which this is true, as in 'self.spec.size > 3'
    #[arg(long = "where", value_name = "CEL", value_parser = NonEmptyStringValueParser::new())]
    condition: Option<String>,
    /// Only the objects with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// Only the objects in this namespace
    #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
    namespace: Option<String>,
    /// Say what would happen, show what a few objects would become, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// Splits at the first `=` that is not within the brackets of the path.
fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let is_outside =
        |at: &usize| text[..*at].matches('[').count() == text[..*at].matches(']').count();
    let at = text.match_indices('=').map(|(at, _)| at).find(is_outside);
    let parts = at.map(|at| (text[..at].trim(), text[at + 1..].trim()));
    match parts {
        Some((path, expression)) if !path.is_empty() && !expression.is_empty() => {
            Ok((path.to_owned(), expression.to_owned()))
        }
        _ => Err("expected PATH=CEL, as in spec.size=3"),
    }
}

impl Options {
    /// The annotations for `--set` and for the flags that select objects.
    fn instructions(&self) -> Result<Vec<(&'static str, String)>, String> {
        let mut expressions = BTreeMap::new();
        for (path, expression) in &self.set {
            if expressions.insert(path, expression).is_some() {
                return Err(format!("--set names {path} twice"));
            }
        }
        let set = (!expressions.is_empty()).then(|| json!(expressions).to_string());
        let all = [
            (SET_ANNOTATION, set),
            (WHERE_ANNOTATION, self.condition.clone()),
            (SELECTOR_ANNOTATION, self.selector.clone()),
            (NAMESPACE_ANNOTATION, self.namespace.clone()),
        ];
        Ok(all
            .into_iter()
            .filter_map(|(name, text)| Some((name, text?)))
            .collect())
    }

    fn is_partial(&self) -> bool {
        self.condition.is_some() || self.selector.is_some() || self.namespace.is_some()
    }
}

pub(super) async fn run(client: &Client, options: Options, report: &Report) -> Result<(), Failure> {
    let patch = options.patch.as_deref().map(read_patch).transpose()?;
    let crd = course::definition(client, &options.crd).await?;
    let new = manifest(&crd, patch, &options)?;
    let name = new.meta_str("name");
    let on_rerun = json!({
        SKIP_MISSING_ANNOTATION: options.skip_missing.then_some("true"),
        OVERWRITE_ANNOTATION: options.overwrite.then_some("true"),
    });
    let (earlier, outcome) = course::pursue(client, &new, on_rerun, options.dry_run).await?;
    let was_patched = (options.patch.is_some() || !options.set.is_empty())
        && earlier.is_some_and(|earlier| earlier.flag("status.progress.patched"));
    let mut summary = json!({
        "crd": crd.meta_str("name"),
        "migration": name,
        "dryRun": options.dry_run,
        "succeeded": outcome["succeeded"],
        "message": outcome["message"],
        "storageVersion": outcome.at("progress.storageVersion"),
        "objects": outcome.int("progress.seen"),
        "rewritten": outcome.int("progress.rewritten"),
        "patchedEarlier": was_patched,
        "failures": outcome.list("progress.failures"),
    });
    if options.is_partial() {
        summary["partial"] = true.into();
    }
    if options.dry_run {
        summary["samples"] = outcome.list("samples").into();
    }
    report.print(&summary, &describe(&summary));
    if !outcome.flag("succeeded") {
        return Err(printable(outcome.text("message")).into());
    }
    Ok(())
}

/// The patch as JSON, so that its spelling does not make it another one.
fn read_patch(path: &Path) -> Result<String, String> {
    let read = || {
        let bytes = std::fs::read(path).map_err(|cause| cause.to_string())?;
        let text = manifests::decode_text(&bytes)
            .map_err(|(line, problem)| format!("line {line}: {problem}"))?;
        if let Ok(patch) = codec::json(text.as_bytes()) {
            return Ok(patch);
        }
        let documents: Vec<_> = codec::YamlDocuments::new(&text).collect::<Result<_, _>>()?;
        let mut patches = documents
            .into_iter()
            .map(|(_, patch)| patch)
            .filter(|patch| !patch.value.is_null());
        match (patches.next(), patches.next()) {
            (Some(patch), None) => Ok(patch),
            _ => Err("it must hold exactly one patch".to_owned()),
        }
    };
    let patch = read().and_then(|patch| match patch.duplicates.first() {
        Some(field) => Err(format!("duplicate field {field:?}")),
        None => Ok(patch.value.to_string()),
    });
    patch.map_err(|why| format!("{}: {why}", path.display()))
}

/// The same patch and instructions name the same migration, so a second run finds the first and repeats none of it.
fn manifest(crd: &Value, patch: Option<String>, options: &Options) -> Result<Value, String> {
    let instructions = options.instructions()?;
    let mut identity = patch.clone().unwrap_or_default();
    if !instructions.is_empty() {
        identity += &json!(instructions).to_string();
    }
    let mut annotations = json!({ATTEMPT_ANNOTATION: "1"});
    for (name, text) in instructions {
        annotations[name] = text.into();
    }
    if let Some(patch) = patch {
        annotations[PATCH_ANNOTATION] = patch.into();
        annotations[SKIP_MISSING_ANNOTATION] = options.skip_missing.to_string().into();
        annotations[OVERWRITE_ANNOTATION] = options.overwrite.to_string().into();
    }
    Ok(course::manifest(crd, &identity, annotations))
}

fn describe(summary: &Value) -> String {
    let (crd, version) = (summary.text("crd"), summary.text("storageVersion"));
    let (is, rewrote) = if summary.flag("dryRun") {
        ("would be", "would rewrite")
    } else {
        ("is", "rewrote")
    };
    let mut lines = vec![format!(
        "{crd}: {rewrote} {} of {} in {version}",
        summary.int("rewritten"),
        objects(summary.int("objects"))
    )];
    if summary.flag("patchedEarlier") {
        lines.push(format!(
            "An earlier run applied this patch, so only newer objects get it. To apply it to all again, first: kubectl delete storageversionmigration {}",
            summary.text("migration")
        ));
    }
    lines.extend(course::describe_objects(summary.list("failures")));
    lines.extend(course::describe_samples(summary.list("samples")));
    if summary.flag("succeeded") && summary.flag("partial") {
        if !summary.flag("dryRun") {
            lines.push(summary.text("message").to_owned());
        }
    } else if summary.flag("succeeded") {
        lines.push(format!("status.storedVersions {is} [{version}]"));
    }
    lines.join("\n")
}
