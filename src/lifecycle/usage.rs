//! The finalizers that only Kubernetes' own controllers remove.
//!
//! Those controllers do not run here, but objects that come from a cluster carry their finalizers. The server
//! removes each once nothing uses the object.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use super::{Action, Change, Edit, Graph, Hold, Node};
use crate::meta::{ApiError, GroupResource, Lookup, ObjectKey};

const PODS: &str = "pods";
const CLAIMS: &str = "persistentvolumeclaims";
const VOLUMES: &str = "persistentvolumes";
const CLASSES: &str = "volumeattributesclasses.storage.k8s.io";

/// Each finalizer, after the type on which Kubernetes removes it. Every type that uses another is among these.
pub(crate) const USAGE_FINALIZERS: [(&str, &str); 7] = [
    (CLAIMS, "kubernetes.io/pvc-protection"),
    (VOLUMES, "kubernetes.io/pv-protection"),
    (VOLUMES, "kubernetes.io/pv-controller"),
    (CLASSES, "kubernetes.io/vac-protection"),
    // These wait for a Job's count, a load balancer and IPAddresses, none of which this server keeps.
    (PODS, "batch.kubernetes.io/job-tracking"),
    ("services", "service.kubernetes.io/load-balancer-cleanup"),
    (
        "servicecidrs.networking.k8s.io",
        "networking.k8s.io/service-cidr-finalizer",
    ),
];

/// The types whose objects can use one of this type.
fn user_types(used: &GroupResource) -> &'static [&'static str] {
    match used.as_str() {
        CLAIMS => &[PODS],
        VOLUMES => &[CLAIMS],
        CLASSES => &[CLAIMS, VOLUMES],
        _ => &[],
    }
}

pub(super) fn is_user(resource: &GroupResource) -> bool {
    matches!(resource.as_str(), PODS | CLAIMS | VOLUMES)
}

/// The objects that one keeps in use.
pub(super) fn used_by(user: &Node, object: &Value) -> Vec<ObjectKey> {
    let named = |resource: &str, path| GroupResource::from(resource).key("", object.text(path));
    let mut used = match user.key.resource.as_str() {
        // A Pod that was never scheduled has mounted nothing.
        PODS if !object.text("spec.nodeName").is_empty() => {
            let volumes = object.list("spec.volumes").iter();
            volumes.map(|volume| claim_of(user, volume)).collect()
        }
        CLAIMS => vec![
            named(VOLUMES, "spec.volumeName"),
            named(CLASSES, "spec.volumeAttributesClassName"),
            named(CLASSES, "status.currentVolumeAttributesClassName"),
            named(
                CLASSES,
                "status.modifyVolumeStatus.targetVolumeAttributesClassName",
            ),
        ],
        VOLUMES => vec![named(CLASSES, "spec.volumeAttributesClassName")],
        _ => Vec::new(),
    };
    used.retain(|key| !key.name.is_empty());
    used
}

/// Its name is empty if the volume uses no claim.
fn claim_of(pod: &Node, volume: &Value) -> ObjectKey {
    // A Pod owns its ephemeral claims. Once it has stopped, a foreground deletion waits for them to go first.
    let has_stopped = pod.metadata.deletion_grace_period_seconds == Some(0);
    let name = if volume["ephemeral"].is_object() && !has_stopped {
        format!("{}-{}", pod.key.name, volume.text("name"))
    } else {
        volume.text("persistentVolumeClaim.claimName").to_owned()
    };
    GroupResource::from(CLAIMS).key(&pod.key.namespace, &name)
}

/// One user for each of the objects that is in use.
pub(crate) async fn users(
    graph: &mut impl Graph,
    objects: &[ObjectKey],
) -> Result<HashMap<ObjectKey, ObjectKey>, ApiError> {
    let wanted: HashSet<_> = objects.iter().collect();
    let mut places = BTreeSet::new();
    for key in objects {
        for resource in user_types(&key.resource) {
            places.insert((GroupResource::from(*resource), key.namespace.clone()));
        }
    }
    let mut users = HashMap::new();
    for (resource, namespace) in places {
        let namespace = (!namespace.is_empty()).then_some(&*namespace);
        let mut after = None;
        while users.len() < wanted.len() {
            let page = graph.page(&resource, namespace, after.as_ref()).await?;
            let Some(last) = page.last() else { break };
            after = Some(last.key.clone());
            for user in &page {
                for used in user.uses.iter().filter(|used| wanted.contains(used)) {
                    users
                        .entry(used.clone())
                        .or_insert_with(|| user.key.clone());
                }
            }
        }
    }
    Ok(users)
}

impl Node {
    /// The first finalizer that holds it for as long as it is in use.
    pub(crate) fn usage_finalizer(&self) -> Option<&'static str> {
        let holds = self.holds();
        let mut names = USAGE_FINALIZERS.into_iter().map(|(_, name)| name);
        names.find(|name| holds.contains(&Hold::InUse(name)))
    }
}

/// Removes one such finalizer from each of the objects that nothing uses.
pub(crate) async fn release_unused(
    graph: &mut impl Graph,
    objects: &[Arc<Node>],
) -> Result<Vec<Action>, ApiError> {
    let mut held = objects.to_vec();
    held.retain(|node| node.usage_finalizer().is_some());
    let keys: Vec<_> = held.iter().map(|node| node.key.clone()).collect();
    let in_use = users(graph, &keys).await?;
    held.retain(|node| !in_use.contains_key(&node.key));
    let release = |target: Arc<Node>| {
        Some(Action {
            change: Change::Edit(Edit::RemoveFinalizer(target.usage_finalizer()?)),
            premises: Vec::new(),
            cause: target.identity(),
            target,
        })
    };
    Ok(held.into_iter().filter_map(release).collect())
}
