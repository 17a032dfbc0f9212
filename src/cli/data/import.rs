//! `crdlite import`.

use std::io::{Read, Write};
use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::ServerOrDatabase;
use crate::admin::import::{self, ImportOptions, ImportReport, Remark};
use crate::admin::text::printable;
use crate::cli::Failure;
use crate::cli::client::Client;
use crate::cli::report::{Bar, Report, objects};
use crate::codec::manifests::{self, Manifest, Origin};
use crate::http::transfer::{ImportRequest, MAX_IMPORT_BYTES};
use crate::meta::{Clock, Metrics};
use crate::registry::{Registry, RegistryOptions};
use crate::store::maintenance::{MaintenanceError, Snapshot};
use crate::store::{Actor, Database, Keyring, Store, StoreError, StoreOptions};

/// `-o json` has them all.
const REMARKS_SHOWN: usize = 50;

#[derive(Args)]
pub(in crate::cli) struct Options {
    /// Files of YAML or JSON, folders of them, or - for standard input
    #[arg(value_name = "PATH", required_unless_present = "filename")]
    paths: Vec<PathBuf>,
    /// The same, as kubectl spells it; may be repeated
    #[arg(short, long, value_name = "PATH")]
    filename: Vec<PathBuf>,
    /// Judge the input, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Where another object has taken a name, keep that one
    #[arg(long)]
    skip_existing: bool,
    /// Admit objects that their schema refuses, as a cluster may hold from an earlier one
    #[arg(long)]
    skip_validation: bool,
    #[command(flatten)]
    target: ServerOrDatabase,
    #[command(flatten)]
    report: Report,
}

pub(in crate::cli) async fn run(options: Options) -> Result<(), Failure> {
    let bar = Bar::new("reading");
    let manifests = read(&[&options.paths[..], &options.filename].concat(), &bar)?;
    let origins: Vec<_> = manifests.iter().map(|found| found.origin.clone()).collect();
    let request = ImportRequest {
        manifests,
        options: ImportOptions {
            dry_run: options.dry_run,
            skip_existing: options.skip_existing,
            skip_validation: options.skip_validation,
        },
    };
    let mut report = match options.target.database() {
        Some(database) => into_database(database, options.target.keyring()?, request, &bar).await?,
        None => {
            bar.show("importing", 0, 1);
            through_server(&Client::new(&options.target.server)?, request).await?
        }
    };
    drop(bar);
    point_at_fields(&mut report.faults, &origins);
    options.print_result(&report)
}

/// Moves the faults that are printed from their object's first line to that of their field.
fn point_at_fields(faults: &mut [Remark], origins: &[Origin]) {
    for fault in faults.iter_mut().take(REMARKS_SHOWN) {
        let is_its = |origin: &&Origin| *origin.source == fault.file && origin.line == fault.line;
        if let Some(origin) = origins.iter().find(is_its) {
            fault.line = origin.of_field(&fault.field).line;
        }
    }
}

fn read(paths: &[PathBuf], bar: &Bar) -> Result<Vec<Manifest>, Failure> {
    let mut found = Vec::new();
    for (done, path) in (0..).zip(paths) {
        bar.show("reading", done, paths.len() as u64);
        if path.as_os_str() == "-" {
            let mut bytes = Vec::new();
            std::io::stdin().read_to_end(&mut bytes)?;
            found.extend(manifests::parse("standard input", &bytes)?);
        } else {
            found.extend(crate::server::manifests::read(std::slice::from_ref(path))?);
        }
    }
    if found.is_empty() {
        Err("standard input holds no object".into())
    } else {
        Ok(found)
    }
}

async fn through_server(client: &Client, request: ImportRequest) -> Result<ImportReport, Failure> {
    let body = serde_json::to_value(request)?;
    if body.to_string().len() > MAX_IMPORT_BYTES {
        let limit = MAX_IMPORT_BYTES >> 20;
        return Err(
            format!("a server takes {limit} MiB at most; --database takes any size").into(),
        );
    }
    Ok(serde_json::from_value(
        client.post("/crdlite/v1/import", &body).await?,
    )?)
}

async fn into_database(
    database: Database,
    keyring: Keyring,
    request: ImportRequest,
    bar: &Bar,
) -> Result<ImportReport, Failure> {
    // A dry run creates nothing, so an empty database stands in for one that does not exist.
    let database = match database {
        Database::File(path)
            if request.options.dry_run && !path.exists() && path.as_os_str() != "-" =>
        {
            Database::Memory
        }
        database if request.options.dry_run => match Snapshot::open(&database).await {
            Err(MaintenanceError::Blank(_)) => Database::Memory,
            opened => {
                opened?.close().await;
                database
            }
        },
        database => database,
    };
    let options = StoreOptions {
        auto_upgrade: false,
        keyring: keyring.into(),
        ..StoreOptions::default()
    };
    let store = Store::open(&database, options)
        .await
        .map_err(|error| match error {
            StoreError::InUse(_) => format!("{error}; import through it, with --kubeconfig"),
            other => other.to_string(),
        })?;
    let import = async {
        let options = RegistryOptions {
            control_plane: Default::default(),
            tool_plugin: crate::admin::migration::RequesterPlugin::boxed,
            clock: Clock::system(),
            metrics: Metrics::default(),
            webhook_services: Default::default(),
            garbage_collector: true,
        };
        let registry = Registry::open(store.clone(), options).await?;
        let all = request.manifests.len();
        let progress = |done| bar.show("importing", done as u64, all as u64);
        import::import(
            &registry,
            Actor::Server,
            request.manifests,
            request.options,
            &progress,
        )
        .await
    };
    let report = import.await;
    store.close().await;
    Ok(report?)
}

impl Options {
    fn print_result(&self, report: &ImportReport) -> Result<(), Failure> {
        let total: usize = report.imported.values().sum();
        let verb = if self.dry_run {
            "Would import"
        } else {
            "Imported"
        };
        let mut text = format!("{verb} {}", objects(total));
        if report.existing > 0 {
            text += &format!(", and left {} that existed", report.existing);
        }
        for (resource, count) in &report.imported {
            text += &format!("\n{count:>8}  {resource}");
        }
        if !self.report.is_json() {
            list("warning", &report.warnings);
            list("error", &report.faults);
        }
        if self.report.is_json() || report.faults.is_empty() {
            let mut json = json!(report);
            json["dryRun"] = self.dry_run.into();
            self.report.print(&json, &text);
        }
        match report.faults.len() {
            0 => Ok(()),
            faults => Err(format!(
                "nothing was imported; faults were found in {}",
                objects(faults)
            )
            .into()),
        }
    }
}

fn list(level: &str, remarks: &[Remark]) {
    let mut errors = std::io::stderr();
    for Remark {
        file,
        line,
        object,
        message,
        ..
    } in remarks.iter().take(REMARKS_SHOWN)
    {
        let text = format!("{file}:{line}: {object}: {message}");
        let _ = writeln!(errors, "{level}: {}", printable(&text));
    }
    if let Some(more @ 1..) = remarks.len().checked_sub(REMARKS_SHOWN) {
        let _ = writeln!(errors, "{level}: {more} more; `-o json` lists all");
    }
}
