//! The built-in kinds: how each differs from a plain one. Their defaults and checks are data, in
//! `schemas/constraints/`; the modules here hold what that data cannot say.

pub(crate) mod addresses;
mod autoscaler;
pub(crate) mod certificate;
mod cluster;
mod config;
pub(crate) mod custom;
mod event;
mod job;
mod kind;
pub(crate) mod namespace;
mod pod;
mod policy;
mod service;
mod storage;
mod workload;

use std::sync::Arc;

pub(super) use autoscaler::autoscaler_as_v2;
pub(crate) use pod::total_of_containers;
use serde_json::Value;
pub(super) use service::{wants_health_port, wants_node_ports};
pub(crate) use storage::PROTECTION_FINALIZERS;

use super::write::strategy::{Generation, Strategy};
use crate::meta::{Features, Lookup, NameRule};
use crate::schema::builtin::BuiltinKind;
use kind::{BuiltinStrategy, GENERATIONAL, Kind, PLAIN, USER_METADATA};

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

pub(crate) fn strategy_for(builtin: &BuiltinKind, features: Features) -> Arc<dyn Strategy> {
    Arc::new(BuiltinStrategy {
        features,
        kind: kind_of(builtin),
        record: builtin.record(),
    })
}

#[rustfmt::skip]
fn kind_of(builtin: &BuiltinKind) -> Kind {
    const RETURNED: Kind = Kind { returns_deleted: true, ..PLAIN };
    const VERSIONED: Kind = Kind { put_needs_version: true, ..GENERATIONAL };
    const REPLICATED: Kind = Kind { selectable: &["status.replicas?0"], ..GENERATIONAL };
    match builtin.kind.as_str() {
        "APIService" => cluster::API_SERVICE,
        "CertificateSigningRequest" => certificate::SIGNING_REQUEST,
        "ConfigMap" => config::CONFIG_MAP,
        "CSIDriver" => storage::DRIVER,
        "CSINode" => Kind { put_needs_version: true, ..RETURNED },
        "CSIStorageCapacity" | "StorageVersionMigration" => Kind { put_needs_version: true, ..PLAIN },
        "DaemonSet" => workload::DAEMON_SET,
        "Deployment" => Kind { status_spares: &["labels"], generation: Generation::ContentAndAnnotations, ..PLAIN },
        "DeviceClass" => Kind { returns_deleted: true, ..GENERATIONAL },
        "Endpoints" | "LimitRange" => Kind { put_creates: true, ..PLAIN },
        "Event" if builtin.group.is_empty() => event::CORE_EVENT,
        "Event" => event::NEW_EVENT,
        "FlowSchema" => Kind { status_spares: USER_METADATA, ..GENERATIONAL },
        "HorizontalPodAutoscaler" if builtin.version == "v1" => autoscaler::AUTOSCALER_V1,
        "IPAddress" => Kind { name_rule: NameRule::PathSegment, ..PLAIN },
        "Job" => job::JOB,
        "Lease" => Kind { put_creates: true, put_needs_version: true, ..PLAIN },
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => Kind { check: cluster::check_client_configs, check_expressions: policy::check_match_conditions, ..VERSIONED },
        "Node" => cluster::NODE,
        "PersistentVolume" => storage::VOLUME,
        "PersistentVolumeClaim" => storage::CLAIM,
        "Pod" => pod::POD,
        "PodDisruptionBudget" => Kind { name_rule: NameRule::PathSegment, ..VERSIONED },
        "PodTemplate" => Kind { returns_deleted: true, ..GENERATIONAL },
        // Its generation never rises.
        "PriorityClass" => Kind { on_create: |class, _| class.put("metadata.generation", 1), ..PLAIN },
        "PriorityLevelConfiguration" => cluster::PRIORITY_LEVEL,
        "ReplicaSet" => REPLICATED,
        "ReplicationController" => Kind { returns_deleted: true, ..REPLICATED },
        "ResourceClaim" => Kind { status_spares: USER_METADATA, on_status: cluster::forget_released_devices, ..RETURNED },
        "ResourceSlice" => Kind { returns_deleted: true, selectable: &["spec.nodeName", "spec.driver"], ..GENERATIONAL },
        "Role" | "ClusterRole" | "RoleBinding" | "ClusterRoleBinding" => Kind { name_rule: NameRule::PathSegment, put_creates: true, ..PLAIN },
        "RuntimeClass" => Kind { put_creates: true, put_needs_version: true, ..PLAIN },
        "Secret" => config::SECRET,
        "Service" => service::SERVICE,
        "ServiceAccount" => config::SERVICE_ACCOUNT,
        "ServiceCIDR" => Kind { status_spares: USER_METADATA, ..PLAIN },
        "StatefulSet" => workload::STATEFUL_SET,
        "MutatingAdmissionPolicy" | "ValidatingAdmissionPolicy" => Kind { status_spares: USER_METADATA, check_expressions: policy::check_expressions, ..VERSIONED },
        "MutatingAdmissionPolicyBinding" | "ValidatingAdmissionPolicyBinding" => VERSIONED,
        "VolumeAttachment" => Kind { status_spares: USER_METADATA, put_needs_version: true, ..RETURNED },
        "ResourceClaimTemplate" | "ResourceQuota" | "StorageClass" | "VolumeAttributesClass" => RETURNED,
        "CronJob" | "EndpointSlice" | "Ingress" | "IngressClass" | "NetworkPolicy" => GENERATIONAL,
        _ => PLAIN,
    }
}

/// Sets a field that is absent or empty, with its parents.
fn default_to(object: &mut Value, path: &str, value: impl Into<Value>) {
    let value = value.into();
    if !value.is_null() && (!object.has(path) || object.at(path) == "") {
        object.put(path, value);
    }
}

#[cfg(test)]
mod tests;
