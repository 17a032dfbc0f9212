//! `crdlite migrate status`.

use clap::Args;
use serde::Deserialize;
use serde_json::Value;

use super::{escaped, lines};
use crate::admin::text::printable;
use crate::cli::Failure;
use crate::cli::client::Client;
use crate::cli::report::Report;
use crate::meta::Lookup;
use crate::registry::conversion::usage::Use;

/// How many clients of one version the text names.
const SHOWN_CLIENTS: usize = 10;

#[derive(Args)]
pub(super) struct Options {
    /// Only this CRD, such as widgets.example.com
    crd: Option<String>,
}

pub(super) async fn run(client: &Client, options: Options, report: &Report) -> Result<(), Failure> {
    let query = options.crd.map(|crd| format!("?crd={}", escaped(&crd)));
    let path = format!("/crdlite/v1/migrate/status{}", query.unwrap_or_default());
    let census = lines::ask(client, "counting", &path, None).await?;
    report.print(
        &census,
        &(table(census.list("items")) + &clients(census.list("items"))),
    );
    Ok(())
}

fn table(crds: &[Value]) -> String {
    if crds.is_empty() {
        return "There are no CRDs whose objects you may list.".to_owned();
    }
    let mut rows = vec![["CRD", "VERSION", "OBJECTS", "STATE"].map(str::to_owned)];
    for crd in crds {
        rows.extend(crd.list("versions").iter().map(|version| {
            let objects = version.int("objects").to_string();
            [
                crd.text("crd"),
                version.text("name"),
                &objects,
                state(crd, version),
            ]
            .map(str::to_owned)
        }));
    }
    let [a, b, c] =
        [0, 1, 2].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |[crd, version, objects, state]: &[String; 4]| {
        format!("{crd:a$}   {version:b$}   {objects:>c$}   {state}")
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A second table: who used each served version, and when last.
fn clients(crds: &[Value]) -> String {
    let mut rows = vec![["CRD", "VERSION", "LAST USED", "BY"].map(str::to_owned)];
    for crd in crds {
        for version in crd
            .list("versions")
            .iter()
            .filter(|own| own.flag("served") || own.has("lastUsed"))
        {
            let mut add = |time: &str, client: &str| {
                rows.push([crd.text("crd"), version.text("name"), time, client].map(printable));
            };
            let clients = Vec::<Use>::deserialize(&version["clients"]).unwrap_or_default();
            for client in clients.iter().take(SHOWN_CLIENTS) {
                add(&client.last_used.to_string(), &client.name());
            }
            if let Some(next) = clients.get(SHOWN_CLIENTS) {
                add(
                    &next.last_used.to_string(),
                    &format!("and {} more", clients.len() - SHOWN_CLIENTS),
                );
            } else if clients.is_empty() {
                add(version["lastUsed"].as_str().unwrap_or("never"), "");
            }
        }
    }
    if rows.len() == 1 {
        return String::new();
    }
    let [a, b, c] =
        [0, 1, 2].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |[crd, version, time, client]: &[String; 4]| {
        format!("{crd:a$}   {version:b$}   {time:c$}   {client}")
            .trim_end()
            .to_owned()
    };
    format!(
        "\n\n{}",
        rows.iter().map(line).collect::<Vec<_>>().join("\n")
    )
}

fn state(crd: &Value, version: &Value) -> &'static str {
    let name = &version["name"];
    match version.int("objects") {
        _ if crd["storageVersion"] == *name => "storage version",
        _ if !version.flag("defined") => "to migrate; the CRD no longer has this version",
        1.. => "to migrate",
        _ if crd.list("storedVersions").contains(name) => "empty, but still in storedVersions",
        _ => "not stored",
    }
}
