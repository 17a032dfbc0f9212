//! `crdlite migrate check` on another cluster.
//!
//! The CRD and its objects are copied into a database in memory, where the server's own check runs on them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Cluster;
use super::api::{Extent, Pages};
use crate::admin::import::{ImportOptions, import};
use crate::admin::migration::{Candidate, Migrator, RequesterPlugin};
use crate::cli::Failure;
use crate::cli::report::Bar;
use crate::codec::manifests::{Manifest, Origin};
use crate::meta::{ApiError, Clock, GroupResource, Lookup, Metrics, Object};
use crate::registry::{Registry, RegistryOptions, Request};
use crate::store::{Actor, Database, Store, StoreOptions};

impl Cluster {
    /// The same report as crdlite's route gives.
    pub(in crate::cli) async fn check_definition(&self, crd: Value) -> Result<Value, Failure> {
        let store = Store::open(&Database::Memory, StoreOptions::default()).await?;
        let options = RegistryOptions {
            control_plane: Default::default(),
            tool_plugin: RequesterPlugin::boxed,
            clock: Clock::system(),
            metrics: Metrics::default(),
            webhook_services: Default::default(),
            garbage_collector: false,
        };
        let registry = Registry::open(store.clone(), options).await?;
        let report = self.check_on_copy(&registry, crd).await;
        store.close().await;
        report
    }

    async fn check_on_copy(&self, copy: &Arc<Registry>, mut crd: Value) -> Result<Value, Failure> {
        let bar = Bar::new("reading");
        drop_own_annotations(&mut crd);
        let key = GroupResource::definitions().key("", crd.meta_str("name"));
        let current = self.api.get(&key, Extent::Whole).await;
        let current = current.map_err(ApiError::from)?;
        if let Some(mut current) = current.clone() {
            current.unset("spec.conversion");
            store_in(copy, vec![current]).await?;
        }
        let mut candidate = candidate_of(copy, &crd).await?;
        let mut warning = None;
        if let Some(current) = &current {
            let version = &version_to_read(current, &crd)?.to_owned();
            if crd.at("spec.conversion.strategy") == "Webhook" {
                keep_only(&mut crd, version)?;
                candidate = candidate_of(copy, &crd).await?;
                warning = Some(format!(
                    "only {version} was checked, and no round trip: the conversion webhook is the cluster's to call"
                ));
            }
            let place = GroupResource::from(&*key.name).key("", "");
            let mut pages = Pages::new(&self.api, &place, Extent::Whole);
            pages.version = Some(version);
            while let Some(page) = pages.next().await.map_err(ApiError::from)? {
                store_in(copy, page).await?;
            }
        }
        let observer =
            |done: i64, all: i64| bar.show("checking", done.unsigned_abs(), all.unsigned_abs());
        let migrator = Migrator::new(copy);
        let mut report = json!(migrator.try_candidate(candidate, &observer).await?);
        let mut warnings = report.list("warnings").to_vec();
        warnings.extend(warning.map(Value::from));
        report.put("warnings", warnings);
        Ok(report)
    }
}

async fn candidate_of(copy: &Registry, crd: &Value) -> Result<Candidate, Failure> {
    let body = crate::codec::yaml(crd.to_string().as_bytes())?;
    let request = Request::internal("crdlite");
    Ok(Migrator::new(copy).candidate(body, request).await?)
}

/// The version that the objects are stored in. With a webhook, the one that they will be stored in is better,
/// because only the cluster can convert to it.
fn version_to_read<'a>(current: &'a Value, new: &'a Value) -> Result<&'a str, Failure> {
    let names_with = |crd: &'a Value, flag: &'static str| {
        let versions = crd.list("spec.versions").iter();
        versions
            .filter(move |version| version.flag(flag))
            .map(|version| version.text("name"))
    };
    let has_webhook = new.at("spec.conversion.strategy") == "Webhook";
    let mut choices = names_with(new, "storage")
        .filter(|_| has_webhook)
        .chain(names_with(current, "storage"))
        .chain(names_with(current, "served"));
    let served = choices.find(|choice| names_with(current, "served").any(|name| name == *choice));
    Ok(served.ok_or("the cluster serves no version of it, so its objects cannot be read")?)
}

/// Makes one version the only one that a check looks at.
fn keep_only(crd: &mut Value, name: &str) -> Result<(), Failure> {
    crd.unset("spec.conversion");
    let mut is_found = false;
    for version in crd.list_mut("spec.versions") {
        let is_kept = version["name"] == name;
        version["served"] = is_kept.into();
        version["storage"] = is_kept.into();
        is_found |= is_kept;
    }
    if is_found {
        return Ok(());
    }
    Err(format!(
        "the objects can be read only as {name}, which it drops; serve the new version first"
    )
    .into())
}

/// Kubernetes ignores them, so they must have no effect on the copy.
fn drop_own_annotations(object: &mut Value) {
    if let Some(Value::Object(annotations)) = object.at_mut("metadata.annotations") {
        annotations.retain(|name, _| !name.starts_with("lifecycle.crdlite/"));
    }
}

async fn store_in(copy: &Registry, objects: Vec<Value>) -> Result<(), Failure> {
    let manifests = objects.into_iter().map(|mut object| {
        drop_own_annotations(&mut object);
        // No schema has a say in these.
        for field in [
            "deletionTimestamp",
            "deletionGracePeriodSeconds",
            "finalizers",
            "ownerReferences",
            "managedFields",
        ] {
            object.set_meta(field, Value::Null);
        }
        let origin = Origin {
            source: "the cluster".into(),
            line: 0,
            text: None,
        };
        Manifest { origin, object }
    });
    let options = ImportOptions {
        skip_validation: true,
        ..ImportOptions::default()
    };
    let report = import(copy, Actor::Server, manifests.collect(), options, &|_| {}).await?;
    match report.faults.first() {
        Some(fault) => Err(format!("{} cannot be checked: {}", fault.object, fault.message).into()),
        None => Ok(()),
    }
}
