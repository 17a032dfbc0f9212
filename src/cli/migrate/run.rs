//! `crdlite migrate run`. The server does the work: this starts a StorageVersionMigration and follows it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use axum::http::Method;
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use serde::Deserialize;
use serde_json::{Value, json};

use super::escaped;
use super::lines::{self, Lines};
use crate::admin::migration::{
    ATTEMPT_ANNOTATION, Migration, NAMESPACE_ANNOTATION, OVERWRITE_ANNOTATION, PATCH_ANNOTATION,
    SELECTOR_ANNOTATION, SET_ANNOTATION, SKIP_MISSING_ANNOTATION, WAITING_REASON, WHERE_ANNOTATION,
};
use crate::admin::text::printable;
use crate::cli::Failure;
use crate::cli::client::{Client, Refusal, read_json};
use crate::cli::report::{Bar, Report, objects};
use crate::codec;
use crate::codec::manifests;
use crate::meta::{Lookup, Object, digest};
use crate::patch::difference::Difference;

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const MIGRATIONS: &str = "/apis/storagemigration.k8s.io/v1alpha1/storageversionmigrations";
/// Leaves room in a name for the digest.
const MAX_PREFIX_BYTES: usize = 230;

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
    let name = options.crd.strip_prefix("crd/").unwrap_or(&options.crd);
    if name.is_empty() {
        return Err("the name of a CRD is required".into());
    }
    let crd = client
        .get(&format!("{DEFINITIONS}/{}", escaped(name)))
        .await?;
    let new = manifest(&crd, patch, &options.instructions()?, &options);
    let name = new.meta_str("name");
    let path = format!("{MIGRATIONS}/{name}");
    let earlier = match client.get(&path).await {
        Err(failure)
            if failure
                .downcast_ref()
                .is_some_and(|Refusal(status)| status.code == 404) =>
        {
            None
        }
        found => Some(found?),
    };
    let was_patched = (options.patch.is_some() || !options.set.is_empty())
        && earlier
            .as_ref()
            .is_some_and(|earlier| earlier.flag("status.progress.patched"));
    let change = earlier
        .as_ref()
        .map(|earlier| next_attempt(earlier, &options));
    let dry_run = if options.dry_run { "?dryRun=All" } else { "" };
    let started = match change {
        None => client.post(&format!("{MIGRATIONS}{dry_run}"), &new).await?,
        Some(change) => {
            let body = Some(("application/merge-patch+json", &change));
            read_json(
                client
                    .send(Method::PATCH, &format!("{path}{dry_run}"), body)
                    .await?,
            )
            .await?
        }
    };
    let outcome = if options.dry_run {
        lines::ask(
            client,
            "rehearsing",
            "/crdlite/v1/migrate/rehearse",
            Some(&started),
        )
        .await?
    } else {
        follow(client, name).await.map_err(|cause| {
            format!("{cause}; the migration is kept, and the same command follows it again")
        })?
    };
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

/// The name follows from the CRD, the patch and the other instructions, so a second run finds the first and
/// repeats none of it.
fn manifest(
    crd: &Value,
    patch: Option<String>,
    instructions: &[(&str, String)],
    options: &Options,
) -> Value {
    let (name, uid) = (crd.meta_str("name"), crd.meta_str("uid"));
    let prefix = name
        .get(..MAX_PREFIX_BYTES)
        .unwrap_or(name)
        .trim_end_matches(['.', '-']);
    let mut identity = [uid, patch.as_deref().unwrap_or_default()].concat();
    if !instructions.is_empty() {
        identity += &json!(instructions).to_string();
    }
    let digest = digest(identity.as_bytes());
    let storage = crd
        .list("spec.versions")
        .iter()
        .find(|version| version.flag("storage"));
    let mut annotations = json!({ATTEMPT_ANNOTATION: "1"});
    for (name, text) in instructions {
        annotations[name] = text.as_str().into();
    }
    if let Some(patch) = patch {
        annotations[PATCH_ANNOTATION] = patch.into();
        annotations[SKIP_MISSING_ANNOTATION] = options.skip_missing.to_string().into();
        annotations[OVERWRITE_ANNOTATION] = options.overwrite.to_string().into();
    }
    json!({
        "apiVersion": "storagemigration.k8s.io/v1alpha1",
        "kind": "StorageVersionMigration",
        "metadata": {
            "name": format!("{prefix}-{digest:016x}"),
            "annotations": annotations,
            "ownerReferences": [{"apiVersion": crd["apiVersion"], "kind": crd["kind"], "name": name, "uid": uid}],
        },
        "spec": {"resource": {
            "group": crd.text("spec.group"),
            "version": storage.map(|version| &version["name"]),
            "resource": crd.text("spec.names.plural"),
        }},
    })
}

fn next_attempt(earlier: &Value, options: &Options) -> Value {
    let attempt: u64 = Migration::read(earlier).attempt.parse().unwrap_or(0);
    json!({"metadata": {"annotations": {
        ATTEMPT_ANNOTATION: attempt.wrapping_add(1).to_string(),
        SKIP_MISSING_ANNOTATION: options.skip_missing.then_some("true"),
        OVERWRITE_ANNOTATION: options.overwrite.then_some("true"),
    }}})
}

/// Waits until the latest attempt has ended, or cannot go on. The result has the form of a rehearsal's.
async fn follow(client: &Client, name: &str) -> Result<Value, Failure> {
    let bar = Bar::new("migrating");
    // A watch ends now and then. The next one begins with the present state.
    loop {
        client.get(&format!("{MIGRATIONS}/{name}")).await?;
        let path = format!(
            "{MIGRATIONS}?watch=true&fieldSelector=metadata.name%3D{name}&timeoutSeconds=60"
        );
        let mut events = Lines::open(client, &path, None).await?;
        while let Some(event) = events
            .next()
            .await?
            .filter(|event| matches!(event.text("type"), "ADDED" | "MODIFIED"))
        {
            let migration = Migration::read(&event["object"]);
            if event.has("object.metadata.deletionTimestamp") {
                return Err(format!("{name} is being deleted").into());
            }
            if !migration.has_begun() {
                continue;
            }
            let progress = migration.progress;
            bar.show(
                "migrating",
                progress.seen.unsigned_abs(),
                progress.total.unsigned_abs(),
            );
            for condition in event
                .list("object.status.conditions")
                .iter()
                .filter(|condition| condition["status"] == "True")
            {
                let message = match (
                    condition.text("type"),
                    condition.text("reason"),
                    condition.text("message"),
                ) {
                    ("Succeeded" | "Failed", _, message) => message.to_owned(),
                    (_, WAITING_REASON, message) => {
                        format!("{message}; the migration goes on when the hook is back")
                    }
                    _ => continue,
                };
                return Ok(
                    json!({"succeeded": condition["type"] == "Succeeded", "message": message, "progress": progress}),
                );
            }
        }
    }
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
    for failure in summary.list("failures") {
        let name = [failure.text("namespace"), failure.text("name")].join("/");
        lines.push(printable(&format!(
            "  {}: {}",
            name.trim_start_matches('/'),
            failure.text("cause")
        )));
    }
    for sample in summary.list("samples") {
        lines.push(format!("  {}", sample.text("object")));
        let differences =
            Vec::<Difference>::deserialize(&sample["differences"]).unwrap_or_default();
        lines.extend(
            differences
                .iter()
                .map(|one| printable(&format!("    {one}"))),
        );
        if let omitted @ 1.. = sample.int("omitted") {
            lines.push(format!("    and {omitted} more"));
        }
    }
    if summary.flag("succeeded") && summary.flag("partial") {
        if !summary.flag("dryRun") {
            lines.push(summary.text("message").to_owned());
        }
    } else if summary.flag("succeeded") {
        lines.push(format!("status.storedVersions {is} [{version}]"));
    }
    lines.join("\n")
}
