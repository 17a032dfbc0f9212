//! Gives each Queue a worker, which it owns, and an entry in `kube-public`, which a finalizer removes.
//! Both are ConfigMaps.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

const FINALIZER: &str = "example.com/entry";
const LABEL: &str = "example.com/queue";

/// None of these but the last shows in a run without faults.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Bug {
    None,
    /// It takes its own status for the record of whether there is a worker.
    TrustsStatus,
    /// It looks for the worker in a cache, which may not have it yet.
    TrustsCache,
    /// It removes the finalizer before the entry.
    ReleasesEarly,
    /// It fails if the entry is gone already.
    NeedsEntry,
    /// It takes a conflict on the entry for a success.
    IgnoresConflict,
    /// It counts its passes in the status, and each write brings the next pass.
    CountsPasses,
}

struct Context {
    bug: Bug,
    queue_type: ApiResource,
    queues: Api<DynamicObject>,
    workers: Api<ConfigMap>,
    cached_workers: Store<ConfigMap>,
    entries: Api<ConfigMap>,
}

pub async fn run(client: Client, bug: Bug) {
    let queue_type = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Queue"));
    let queues = Api::default_namespaced_with(client.clone(), &queue_type);
    let workers: Api<ConfigMap> = Api::default_namespaced(client.clone());
    let (cached_workers, cache) = reflector::store();
    let changes = watcher(workers.clone(), watcher::Config::default()).default_backoff();
    tokio::spawn(changes.reflect(cache).for_each(|_| async {}));
    if cached_workers.wait_until_ready().await.is_err() {
        return;
    }
    let controller = Controller::new_with(
        queues.clone(),
        watcher::Config::default(),
        queue_type.clone(),
    );
    let context = Arc::new(Context {
        bug,
        queue_type,
        queues,
        workers,
        cached_workers,
        entries: Api::namespaced(client, "kube-public"),
    });
    let retry = |_, error: &kube::Error, _| {
        eprintln!("{error}");
        Action::requeue(Duration::from_millis(50))
    };
    controller
        .run(reconcile, retry, context)
        .for_each(|_| async {})
        .await;
}

async fn reconcile(cached: Arc<DynamicObject>, context: Arc<Context>) -> kube::Result<Action> {
    match context.queues.get_opt(&cached.name_any()).await? {
        Some(queue) if queue.metadata.deletion_timestamp.is_some() => {
            context.clean_up(&queue).await?
        }
        Some(queue) => context.set_up(&queue).await?,
        None => {}
    }
    Ok(Action::await_change())
}

fn config_map(fields: Value) -> kube::Result<ConfigMap> {
    serde_json::from_value(fields).map_err(kube::Error::SerdeError)
}

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

impl Context {
    async fn set_up(&self, queue: &DynamicObject) -> kube::Result<()> {
        // The event of this write brings the next pass.
        if queue.finalizers().is_empty() {
            return self.set_finalizers(queue, &[FINALIZER]).await;
        }
        let old = &queue.data["status"];
        let worker = match self.find_worker(queue).await? {
            Some(worker) => worker,
            None => self.create_worker(queue).await?,
        };
        if old["observedGeneration"] != json!(queue.metadata.generation) {
            self.write_entry(queue).await?;
        }
        let mut status = json!({"observedGeneration": queue.metadata.generation, "worker": worker});
        if self.bug == Bug::CountsPasses {
            status["passes"] = (old["passes"].as_i64().unwrap_or(0) + 1).into();
        }
        if status != *old {
            let patch = Patch::Merge(json!({"status": status}));
            self.queues
                .patch_status(&queue.name_any(), &Default::default(), &patch)
                .await?;
        }
        Ok(())
    }

    async fn find_worker(&self, queue: &DynamicObject) -> kube::Result<Option<String>> {
        let name = queue.name_any();
        Ok(match self.bug {
            Bug::TrustsStatus => queue.data["status"]["worker"].as_str().map(str::to_owned),
            Bug::TrustsCache => {
                let found = self
                    .cached_workers
                    .find(|worker| worker.labels().get(LABEL) == Some(&name));
                found.map(|worker| worker.name_any())
            }
            _ => {
                let own = ListParams::default().labels(&format!("{LABEL}={name}"));
                self.workers
                    .list(&own)
                    .await?
                    .items
                    .first()
                    .map(ResourceExt::name_any)
            }
        })
    }

    async fn create_worker(&self, queue: &DynamicObject) -> kube::Result<String> {
        let name = queue.name_any();
        let worker = config_map(json!({"metadata": {
            "generateName": format!("{name}-worker-"),
            "labels": {LABEL: name},
            "ownerReferences": [queue.controller_owner_ref(&self.queue_type)],
        }}))?;
        Ok(self
            .workers
            .create(&Default::default(), &worker)
            .await?
            .name_any())
    }

    async fn write_entry(&self, queue: &DynamicObject) -> kube::Result<()> {
        let name = queue.name_any();
        let size = queue.data["spec"]["size"].to_string();
        let mut entry = config_map(json!({"metadata": {"name": name}, "data": {"size": size}}))?;
        let Some(old) = self.entries.get_opt(&name).await? else {
            return self
                .entries
                .create(&Default::default(), &entry)
                .await
                .map(drop);
        };
        entry.metadata = old.metadata;
        match self
            .entries
            .replace(&name, &Default::default(), &entry)
            .await
        {
            Err(error) if has_code(&error, 409) && self.bug == Bug::IgnoresConflict => Ok(()),
            written => written.map(drop),
        }
    }

    async fn clean_up(&self, queue: &DynamicObject) -> kube::Result<()> {
        if self.bug == Bug::ReleasesEarly {
            self.set_finalizers(queue, &[]).await?;
            return self.delete_entry(queue).await;
        }
        self.delete_entry(queue).await?;
        self.set_finalizers(queue, &[]).await
    }

    async fn delete_entry(&self, queue: &DynamicObject) -> kube::Result<()> {
        match self
            .entries
            .delete(&queue.name_any(), &Default::default())
            .await
        {
            Err(error) if has_code(&error, 404) && self.bug != Bug::NeedsEntry => Ok(()),
            deleted => deleted.map(drop),
        }
    }

    async fn set_finalizers(&self, queue: &DynamicObject, finalizers: &[&str]) -> kube::Result<()> {
        let metadata =
            json!({"resourceVersion": queue.resource_version(), "finalizers": finalizers});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        self.queues
            .patch(&queue.name_any(), &Default::default(), &patch)
            .await
            .map(drop)
    }
}
