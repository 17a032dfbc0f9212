//! The strategies of the built-in kinds: one `Kind` value each, which lists how it differs from a plain one.

pub(crate) mod addresses;
mod apps;
mod autoscaler;
mod batch;
mod check;
mod cluster;
mod config;
pub(crate) mod custom;
mod defaults;
mod event;
mod go_struct;
mod kind;
mod migration;
pub(crate) mod namespace;
mod network;
mod pod;
mod rbac;
mod schedule;
mod service;
mod storage;
mod webhooks;

use std::sync::Arc;

pub(super) use autoscaler::autoscaler_as_v2;
use serde_json::Value;
pub(super) use service::{wants_health_port, wants_node_ports};

use super::write::strategy::Strategy;
use kind::{Kind, PLAIN};

/// An object of one of the two kinds that have two versions, in the other version.
pub(super) fn converted(object: Value, api_version: &str) -> Value {
    match api_version {
        "autoscaling/v1" => autoscaler::autoscaler_as_v1(object),
        "autoscaling/v2" => autoscaler::autoscaler_as_v2(object),
        "events.k8s.io/v1" => event::event_as_new(object),
        "v1" if object["kind"] == "Event" => event::event_as_core(object),
        _ => object,
    }
}

/// A kind without rules of its own gets the checks on metadata alone.
pub(crate) fn strategy_for(group: &str, kind: &str) -> Arc<dyn Strategy> {
    let kind: Kind = match (group, kind) {
        ("", "ConfigMap") => config::CONFIG_MAP,
        ("", "Endpoints") => network::ENDPOINTS,
        ("", "Event") => event::CORE_EVENT,
        ("", "LimitRange") => cluster::LIMIT_RANGE,
        ("", "Node") => cluster::NODE,
        ("", "PersistentVolume") => storage::VOLUME,
        ("", "PersistentVolumeClaim") => storage::CLAIM,
        ("", "Pod") => pod::POD,
        ("", "PodTemplate") => pod::POD_TEMPLATE,
        ("", "ReplicationController") => apps::REPLICATION_CONTROLLER,
        ("", "ResourceQuota") => cluster::RESOURCE_QUOTA,
        ("", "Secret") => config::SECRET,
        ("", "Service") => service::SERVICE,
        ("", "ServiceAccount") => config::SERVICE_ACCOUNT,
        ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy") => cluster::POLICY,
        ("admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding") => {
            cluster::POLICY_BINDING
        }
        ("admissionregistration.k8s.io", "MutatingWebhookConfiguration") => webhooks::MUTATING,
        ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration") => webhooks::VALIDATING,
        ("apps", "ControllerRevision") => apps::CONTROLLER_REVISION,
        ("apps", "DaemonSet") => apps::DAEMON_SET,
        ("apps", "Deployment") => apps::DEPLOYMENT,
        ("apps", "ReplicaSet") => apps::REPLICA_SET,
        ("apps", "StatefulSet") => apps::STATEFUL_SET,
        ("autoscaling", "HorizontalPodAutoscaler") => autoscaler::AUTOSCALER,
        ("batch", "CronJob") => batch::CRON_JOB,
        ("batch", "Job") => batch::JOB,
        ("coordination.k8s.io", "Lease") => config::LEASE,
        ("discovery.k8s.io", "EndpointSlice") => network::ENDPOINT_SLICE,
        ("events.k8s.io", "Event") => event::NEW_EVENT,
        ("networking.k8s.io", "IPAddress") => network::IP_ADDRESS,
        ("networking.k8s.io", "Ingress") => network::INGRESS,
        ("networking.k8s.io", "IngressClass") => network::INGRESS_CLASS,
        ("networking.k8s.io", "NetworkPolicy") => network::NETWORK_POLICY,
        ("networking.k8s.io", "ServiceCIDR") => network::SERVICE_CIDR,
        ("policy", "PodDisruptionBudget") => cluster::DISRUPTION_BUDGET,
        ("rbac.authorization.k8s.io", "ClusterRole") => rbac::CLUSTER_ROLE,
        ("rbac.authorization.k8s.io", "ClusterRoleBinding") => rbac::CLUSTER_ROLE_BINDING,
        ("rbac.authorization.k8s.io", "Role") => rbac::ROLE,
        ("rbac.authorization.k8s.io", "RoleBinding") => rbac::ROLE_BINDING,
        ("scheduling.k8s.io", "PriorityClass") => cluster::PRIORITY_CLASS,
        ("storage.k8s.io", "CSIDriver") => storage::DRIVER,
        ("storage.k8s.io", "CSINode") => storage::DRIVER_NODE,
        ("storage.k8s.io", "CSIStorageCapacity") => storage::CAPACITY,
        ("storage.k8s.io", "StorageClass") => storage::CLASS,
        ("storage.k8s.io", "VolumeAttachment") => storage::ATTACHMENT,
        ("storage.k8s.io", "VolumeAttributesClass") => storage::ATTRIBUTES_CLASS,
        ("storagemigration.k8s.io", "StorageVersionMigration") => migration::MIGRATION,
        _ => PLAIN,
    };
    Arc::new(kind)
}

#[cfg(test)]
mod tests;
