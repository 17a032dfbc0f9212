//! Takes the protection finalizer off a deleted claim, volume or VolumeAttributesClass once nothing uses it.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::select_all;
use serde_json::Value;

use super::runner::{Controller, Next};
use crate::meta::{ApiError, GroupResource, Lookup, Object, ObjectKey};
use crate::registry::Registry;
use crate::registry::kinds::PROTECTION_FINALIZERS;
use crate::store::Subscription;

const CLAIMS: &str = "persistentvolumeclaims";
const VOLUMES: &str = "persistentvolumes";
/// How many objects one step releases, at most.
const BATCH: usize = 256;

pub(super) struct StorageProtection {
    registry: Arc<Registry>,
    /// The types whose next change may release something.
    changes: Vec<Subscription>,
}

impl StorageProtection {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        Self {
            registry: registry.clone(),
            changes: Vec::new(),
        }
    }

    /// Under envtest, whose suites remove these finalizers themselves, only a namespace's deletion does.
    async fn may_release(&self, key: &ObjectKey) -> Result<bool, ApiError> {
        let releases_all = self.registry.control_plane.releases_unused_storage;
        if releases_all || key.namespace.is_empty() {
            return Ok(releases_all);
        }
        let namespace = GroupResource::namespaces().key("", &key.namespace);
        let namespace = self.registry.store.value_at(&namespace).await?;
        Ok(namespace.has("metadata.deletionTimestamp"))
    }

    /// The claims that a namespace's running Pods mount. Without a namespace, the attribute classes in use.
    async fn names_in_use(&self, namespace: &str) -> Result<HashSet<String>, ApiError> {
        let store = &self.registry.store;
        let mut names = HashSet::new();
        if namespace.is_empty() {
            for resource in [CLAIMS, VOLUMES] {
                let note = |_: &_, user: Value| {
                    let paths = [
                        "spec.volumeAttributesClassName",
                        "status.currentVolumeAttributesClassName",
                        "status.modifyVolumeStatus.targetVolumeAttributesClassName",
                    ];
                    names.extend(paths.map(|path| user.text(path).to_owned()));
                };
                store
                    .scan(&resource.into(), None, store.revision(), note)
                    .await?;
            }
            return Ok(names);
        }
        let note = |_: &_, pod: Value| {
            let has_ended = matches!(pod.text("status.phase"), "Succeeded" | "Failed");
            if !has_ended && !pod.text("spec.nodeName").is_empty() {
                let volumes = pod.list("spec.volumes").iter();
                names.extend(
                    volumes.map(|volume| volume.text("persistentVolumeClaim.claimName").to_owned()),
                );
            }
        };
        store
            .scan(&"pods".into(), Some(namespace), store.revision(), note)
            .await?;
        Ok(names)
    }
}

impl Controller for StorageProtection {
    const NAME: &'static str = "storage protection";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let registry = self.registry.clone();
        let store = &registry.store;
        let head = store.sync().await?;
        let mut in_use = HashMap::new();
        let mut releases = Vec::new();
        let mut is_any_held = false;
        for (resource, finalizer) in PROTECTION_FINALIZERS {
            for found in store.terminating_of(&resource.into()).await? {
                if releases.len() == BATCH {
                    break;
                }
                let Some(stored) = store.get(&found.key).await? else {
                    continue;
                };
                let object = stored.document.to_value()?;
                let mut finalizers = object.list("metadata.finalizers").to_vec();
                if !object.has("metadata.deletionTimestamp")
                    || !finalizers.contains(&finalizer.into())
                {
                    continue;
                }
                let is_held = if !self.may_release(&found.key).await? {
                    true
                } else if resource == VOLUMES {
                    object.at("status.phase") == "Bound"
                } else {
                    let names = match in_use.entry(found.key.namespace.to_string()) {
                        Entry::Occupied(known) => known.into_mut(),
                        Entry::Vacant(new) => {
                            new.insert(self.names_in_use(&found.key.namespace).await?)
                        }
                    };
                    names.contains(&*found.key.name)
                };
                is_any_held |= is_held;
                if !is_held {
                    finalizers.retain(|held| held != finalizer);
                    let release = |object: &mut Value| object.set_meta("finalizers", finalizers);
                    releases.push(registry.editor.revise(&stored, release).await?);
                }
            }
        }
        let mut watched = Vec::from(PROTECTION_FINALIZERS.map(|(resource, _)| resource));
        if is_any_held {
            watched.push("namespaces");
        }
        if is_any_held && !in_use.is_empty() {
            watched.push("pods");
        }
        let watched = Vec::from_iter(watched.into_iter().map(GroupResource::from));
        self.changes = watched
            .iter()
            .map(|resource| store.subscribe(resource, head))
            .collect();
        if releases.is_empty() {
            // A subscription is not woken for what came before it was made.
            let is_outdated = watched
                .iter()
                .any(|resource| store.last_change(resource) > head);
            return Ok(if is_outdated {
                Next::Now
            } else {
                Next::WhenWoken
            });
        }
        store.commit_each(Self::ACTOR, releases).await?;
        Ok(Next::Now)
    }

    async fn woken(&mut self) {
        if self.changes.is_empty() {
            return std::future::pending().await;
        }
        select_all(
            self.changes
                .iter_mut()
                .map(|changes| Box::pin(changes.changed())),
        )
        .await;
    }
}
