//! What `run` and `undo` share: starting a StorageVersionMigration, following it, and showing its objects.

use axum::http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::escaped;
use super::lines::{self, Lines};
use crate::admin::migration::{ATTEMPT_ANNOTATION, Migration, WAITING_REASON};
use crate::admin::text::printable;
use crate::cli::Failure;
use crate::cli::client::{Client, Refusal, read_json};
use crate::cli::report::Bar;
use crate::meta::{Lookup, Object, digest};
use crate::patch::difference::Difference;

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub(super) const MIGRATIONS: &str =
    "/apis/storagemigration.k8s.io/v1alpha1/storageversionmigrations";
/// Leaves room in a name for the digest.
const MAX_PREFIX_BYTES: usize = 230;

pub(super) async fn definition(client: &Client, name: &str) -> Result<Value, Failure> {
    let name = name.strip_prefix("crd/").unwrap_or(name);
    if name.is_empty() {
        return Err("the name of a CRD is required".into());
    }
    client
        .get(&format!("{DEFINITIONS}/{}", escaped(name)))
        .await
}

/// A migration whose name follows from the CRD and from `identity`.
pub(super) fn manifest(crd: &Value, identity: &str, annotations: Value) -> Value {
    let (name, uid) = (crd.meta_str("name"), crd.meta_str("uid"));
    let prefix = name
        .get(..MAX_PREFIX_BYTES)
        .unwrap_or(name)
        .trim_end_matches(['.', '-']);
    let digest = digest([uid, identity].concat().as_bytes());
    let storage = crd
        .list("spec.versions")
        .iter()
        .find(|version| version.flag("storage"));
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

/// Creates the migration; or if it exists, sets it going again with the annotations `on_rerun`. Gives it as it was
/// found, and how it ended or would end.
pub(super) async fn pursue(
    client: &Client,
    new: &Value,
    mut on_rerun: Value,
    is_dry_run: bool,
) -> Result<(Option<Value>, Value), Failure> {
    let name = new.meta_str("name");
    let path = format!("{MIGRATIONS}/{name}");
    let is_missing = |failure: &Failure| {
        failure
            .downcast_ref()
            .is_some_and(|Refusal(status)| status.code == 404)
    };
    let earlier = match client.get(&path).await {
        Err(failure) if is_missing(&failure) => None,
        found => Some(found?),
    };
    let query = if is_dry_run { "?dryRun=All" } else { "" };
    let started = match &earlier {
        None => client.post(&format!("{MIGRATIONS}{query}"), new).await?,
        Some(earlier) => {
            let attempt: u64 = Migration::read(earlier).attempt.parse().unwrap_or(0);
            on_rerun[ATTEMPT_ANNOTATION] = attempt.wrapping_add(1).to_string().into();
            let change = json!({"metadata": {"annotations": on_rerun}});
            let body = Some(("application/merge-patch+json", &change));
            read_json(
                client
                    .send(Method::PATCH, &format!("{path}{query}"), body)
                    .await?,
            )
            .await?
        }
    };
    let outcome = if is_dry_run {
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
    Ok((earlier, outcome))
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

/// One line for each object of a list in `status.progress`, with its cause.
pub(super) fn describe_objects(objects: &[Value]) -> impl Iterator<Item = String> {
    objects.iter().map(|object| {
        let name = [object.text("namespace"), object.text("name")].join("/");
        printable(&format!(
            "  {}: {}",
            name.trim_start_matches('/'),
            object.text("cause")
        ))
    })
}

pub(super) fn describe_samples(samples: &[Value]) -> Vec<String> {
    let mut lines = Vec::new();
    for sample in samples {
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
    lines
}
