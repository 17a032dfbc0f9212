//! What every cluster has: a Node, a Pod of the control plane, and a service account in each namespace.

use serde_json::{Value, json};

use super::plan::{Item, Plan, set_condition};
use crate::meta::{Lookup, Object};

pub(super) const NAME: &str = "crdlite";
pub(super) const SYSTEM_NAMESPACE: &str = "kube-system";
pub(super) const ADDRESS: &str = "127.0.0.1";

pub(super) fn default_account(namespace: &str) -> Value {
    let metadata = json!({"name": "default", "namespace": namespace});
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
}

/// Clients take it for granted that `kube-system` has a Pod. This one stands for the server itself.
pub(super) fn keep_system_pod(plan: &mut Plan, pods: &[Item]) {
    let name = format!("kube-apiserver-{NAME}");
    if pods.iter().all(|pod| pod.name() != name) {
        let labels = json!({"component": "kube-apiserver", "tier": "control-plane"});
        let metadata = json!({"name": name, "namespace": SYSTEM_NAMESPACE, "labels": labels});
        let spec = json!({"containers": [{"name": "kube-apiserver", "image": "crdlite"}]});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        plan.create(None, pod);
    }
}

/// Once it has conditions it is left alone, so a test can change them.
pub(super) fn keep(plan: &mut Plan, nodes: &[Item], kubernetes_version: &str) {
    let Some(node) = nodes.iter().find(|node| node.name() == NAME) else {
        let labels = json!({
            "kubernetes.io/hostname": NAME,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
        });
        let metadata = json!({"name": NAME, "labels": labels});
        return plan.create(
            None,
            json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}),
        );
    };
    if !node.list("status.conditions").is_empty() {
        return;
    }
    let now = plan.now;
    let room = json!({"cpu": "1k", "memory": "1Ti", "ephemeral-storage": "1Ti", "pods": "1M"});
    plan.edit(node, |node| {
        // Admission taints a new Node as not ready.
        node.child_mut("spec").remove("taints");
        node["status"] = json!({
            "capacity": room,
            "allocatable": room,
            "addresses": [
                {"type": "InternalIP", "address": ADDRESS},
                {"type": "Hostname", "address": NAME},
            ],
            "nodeInfo": {
                "operatingSystem": "linux",
                "architecture": "amd64",
                "kubeletVersion": format!("v{kubernetes_version}.0"),
            },
        });
        set_condition(node, now, "Ready", true, "KubeletReady");
    });
}
