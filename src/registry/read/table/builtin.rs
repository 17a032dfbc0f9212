//! The columns of each built-in kind. Those of workloads and of networking have files of their own.

use super::column::Cell::{Computed, Count, Each, Flag, Number, NumberOrNone, Text, TextOr, Timed};
use super::column::{AGE, Column, NAME, col, flag, int};
use super::{extensions as cells, network, summary, workload};
use crate::meta::KubernetesVersion;

const CREATED: Column = col(
    "Created At",
    Text("metadata.creationTimestamp"),
    "When it was created.",
)
.typed("date");

#[rustfmt::skip]
const DEFINITION: &[Column] = &[
    NAME,
    col("Scope", Text("spec.scope"), "Namespaced or Cluster."),
    col("Versions", Computed(cells::served_versions), "The versions that are served."),
    CREATED,
    col("Group", Text("spec.group"), "Its API group.").wide(),
    col("Kind", Text("spec.names.kind"), "The kind of its objects.").wide(),
    col("ShortNames", Each("spec.names.shortNames", ""), "What kubectl takes for it.").wide(),
    col("Established", Timed(|crd, _| cells::is_established(crd).into()), "Whether it is served.").typed("boolean").wide(),
];

pub(super) fn columns(group: &str, kind: &str, kubernetes: KubernetesVersion) -> &'static [Column] {
    if kind == "CustomResourceDefinition" && kubernetes >= KubernetesVersion::V1_37 {
        return DEFINITION;
    }
    workload::columns(group, kind)
        .or_else(|| network::columns(group, kind))
        .or_else(|| storage(group, kind))
        .or_else(|| extensions(group, kind))
        .or_else(|| general(group, kind))
        .unwrap_or(&[NAME, CREATED])
}

#[rustfmt::skip]
fn general(group: &str, kind: &str) -> Option<&'static [Column]> {
    Some(match (group, kind) {
        ("", "Namespace") => const { &[NAME, col("Status", Text("status.phase"), "Active or Terminating."), AGE] },
        ("", "ComponentStatus") => const { &[
            NAME,
            col("Status", Computed(cells::health), "Whether it works."),
            col("Message", Each("conditions", "message"), "What it says."),
            col("Error", Each("conditions", "error"), "What is wrong."),
        ] },
        ("autoscaling", "Scale") => const { &[
            col("Name", Text("metadata.name"), "Its name."),
            int("Desired", "spec.replicas", "The replicas asked for."),
            int("Available", "status.replicas", "The replicas there are."),
            AGE,
        ] },
        ("", "ConfigMap") => const { &[NAME, col("Data", Count(&["data", "binaryData"]), "How many keys it has."), AGE] },
        ("", "Secret") => const { &[
            NAME,
            col("Type", Text("type"), "What it is for."),
            col("Data", Count(&["data"]), "How many keys it has."),
            AGE,
        ] },
        ("", "ServiceAccount") => const { &[NAME, col("Secrets", Count(&["secrets"]), "How many Secrets it lists."), AGE] },
        ("" | "events.k8s.io", "Event") => const { &[
            col("Last Seen", Timed(summary::last_seen), "The time since it last happened."),
            col("Type", Text("type"), "Normal or Warning."),
            col("Reason", Text("reason"), "What happened, in a word."),
            col("Object", Computed(summary::event_object), "What it happened to."),
            col("Subobject", Computed(summary::event_subobject), "Which part of that.").wide(),
            col("Source", Computed(summary::event_source), "Who reported it.").wide(),
            col("Message", Computed(summary::event_message), "What happened."),
            col("First Seen", Timed(summary::first_seen), "The time since it first happened.").wide(),
            col("Count", Timed(summary::event_count), "How often it happened.").wide(),
            NAME.wide(),
        ] },
        ("", "Node") => const { &[
            NAME,
            col("Status", Computed(summary::node_status), "Whether it takes Pods."),
            col("Roles", Computed(summary::node_roles), "The roles in its labels."),
            AGE,
            col("Version", Text("status.nodeInfo.kubeletVersion"), "Its kubelet's version."),
            col("Internal-IP", Computed(|node| summary::node_address(node, "InternalIP")), "Its address inside.").wide(),
            col("External-IP", Computed(|node| summary::node_address(node, "ExternalIP")), "Its address outside.").wide(),
            col("OS-Image", TextOr("status.nodeInfo.osImage", "<unknown>"), "Its operating system.").wide(),
            col("Kernel-Version", TextOr("status.nodeInfo.kernelVersion", "<unknown>"), "Its kernel.").wide(),
            col("Container-Runtime", TextOr("status.nodeInfo.containerRuntimeVersion", "<unknown>"), "Its runtime.").wide(),
        ] },
        ("", "ResourceQuota") => const { &[
            NAME,
            col("Request", Computed(|quota| summary::quota_use(quota, false)), "Used and allowed requests."),
            col("Limit", Computed(|quota| summary::quota_use(quota, true)), "Used and allowed limits."),
            AGE,
        ] },
        ("coordination.k8s.io", "Lease") => const { &[NAME, col("Holder", Text("spec.holderIdentity"), "Who holds it."), AGE] },
        ("scheduling.k8s.io", "PriorityClass") => const { &[
            NAME,
            int("Value", "value", "The priority it gives."),
            flag("Global-Default", "globalDefault", "Whether Pods get it unasked."),
            AGE,
            col("PreemptionPolicy", Text("preemptionPolicy"), "Whether its Pods displace others."),
        ] },
        ("rbac.authorization.k8s.io", "RoleBinding" | "ClusterRoleBinding") => const { &[
            NAME,
            col("Role", Computed(summary::bound_role), "The role it grants."),
            AGE,
            col("Users", Computed(|binding| summary::subjects(binding, "User")), "The users who get it.").wide(),
            col("Groups", Computed(|binding| summary::subjects(binding, "Group")), "The groups that get it.").wide(),
            col("ServiceAccounts", Computed(|binding| summary::subjects(binding, "ServiceAccount")), "The accounts that get it.").wide(),
        ] },
        ("admissionregistration.k8s.io", "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration") => const { &[
            NAME, col("Webhooks", Count(&["webhooks"]), "How many hooks it has.").typed("integer"), AGE,
        ] },
        ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy") => const { &[
            NAME,
            col("Validations", Count(&["spec.validations"]), "How many rules it has.").typed("integer"),
            col("ParamKind", Computed(summary::parameter_kind), "The kind of its parameters."),
            AGE,
        ] },
        ("admissionregistration.k8s.io", "MutatingAdmissionPolicy") => const { &[
            NAME,
            col("Mutations", Count(&["spec.mutations"]), "How many changes it makes.").typed("integer"),
            col("ParamKind", Computed(summary::parameter_kind), "The kind of its parameters."),
            AGE,
        ] },
        ("admissionregistration.k8s.io", "MutatingAdmissionPolicyBinding" | "ValidatingAdmissionPolicyBinding") => const { &[
            NAME,
            col("PolicyName", Text("spec.policyName"), "The policy it applies."),
            col("ParamRef", Computed(summary::parameter_reference), "Its parameters."),
            AGE,
        ] },
        _ => return None,
    })
}

#[rustfmt::skip]
fn storage(group: &str, kind: &str) -> Option<&'static [Column]> {
    const PHASE: Column = col("Status", Computed(summary::volume_phase), "Its phase.");
    const CLASS: Column = col("StorageClass", Text("spec.storageClassName"), "Its StorageClass.");
    const ATTRIBUTES: Column = col("VolumeAttributesClass", TextOr("spec.volumeAttributesClassName", "<unset>"), "Its attributes.");
    const MODE: Column = col("VolumeMode", TextOr("spec.volumeMode", "<unset>"), "Filesystem or Block.").wide();
    Some(match (group, kind) {
        ("", "PersistentVolumeClaim") => const { &[
            NAME, PHASE,
            col("Volume", Text("spec.volumeName"), "The volume it is bound to."),
            col("Capacity", Computed(summary::claim_capacity), "That volume's size."),
            col("Access Modes", Computed(summary::claim_modes), "How that volume can be mounted."),
            CLASS, ATTRIBUTES, AGE, MODE,
        ] },
        ("", "PersistentVolume") => const { &[
            NAME,
            col("Capacity", TextOr("spec.capacity.storage", "0"), "Its size."),
            col("Access Modes", Computed(|volume| summary::access_modes(&volume["spec"])), "How it can be mounted."),
            col("Reclaim Policy", Text("spec.persistentVolumeReclaimPolicy"), "Its fate once released."),
            PHASE,
            col("Claim", Computed(summary::volume_claim), "The claim it is bound to."),
            CLASS, ATTRIBUTES,
            col("Reason", Text("status.reason"), "Why it failed."),
            AGE, MODE,
        ] },
        ("storage.k8s.io", "StorageClass") => const { &[
            NAME.reading(Computed(summary::class_name)),
            col("Provisioner", Text("provisioner"), "Who makes its volumes."),
            col("ReclaimPolicy", Text("reclaimPolicy"), "Their fate once released."),
            col("VolumeBindingMode", Text("volumeBindingMode"), "When they are made."),
            col("AllowVolumeExpansion", Flag("allowVolumeExpansion"), "Whether they can grow."),
            AGE,
        ] },
        ("storage.k8s.io", "CSIDriver") => const { &[
            NAME,
            flag("AttachRequired", "spec.attachRequired", "Whether volumes are attached first."),
            flag("PodInfoOnMount", "spec.podInfoOnMount", "Whether it is told of the Pod."),
            flag("StorageCapacity", "spec.storageCapacity", "Whether it reports capacity."),
            col("TokenRequests", Computed(summary::token_audiences), "The audiences of its tokens."),
            flag("RequiresRepublish", "spec.requiresRepublish", "Whether mounts are repeated."),
            col("Modes", Each("spec.volumeLifecycleModes", ""), "The lifetimes of its volumes."),
            AGE,
        ] },
        ("storage.k8s.io", "CSINode") => const { &[
            NAME, col("Drivers", Count(&["spec.drivers"]), "How many drivers it has.").typed("integer"), AGE,
        ] },
        ("storage.k8s.io", "VolumeAttachment") => const { &[
            NAME,
            col("Attacher", Text("spec.attacher"), "The driver."),
            col("PV", Text("spec.source.persistentVolumeName"), "The volume."),
            col("Node", Text("spec.nodeName"), "The node."),
            flag("Attached", "status.attached", "Whether it is done."),
            AGE,
        ] },
        ("storage.k8s.io", "VolumeAttributesClass") => const { &[NAME, col("DriverName", Text("driverName"), "The driver."), AGE] },
        _ => return None,
    })
}

/// Runtimes, certificates, devices, API services and flow control.
#[rustfmt::skip]
fn extensions(group: &str, kind: &str) -> Option<&'static [Column]> {
    Some(match (group, kind) {
        ("node.k8s.io", "RuntimeClass") => const { &[NAME, col("Handler", Text("handler"), "The runtime that runs its Pods."), AGE] },
        ("certificates.k8s.io", "CertificateSigningRequest") => const { &[
            NAME,
            AGE,
            col("SignerName", TextOr("spec.signerName", "<none>"), "Who is asked to sign."),
            col("Requestor", Text("spec.username"), "Who asks."),
            col("RequestedDuration", Computed(cells::requested_duration), "How long the certificate should last."),
            col("Condition", Computed(cells::request_state), "What has become of it."),
        ] },
        ("apiregistration.k8s.io", "APIService") => const { &[
            NAME,
            col("Service", Computed(cells::backing_service), "The Service that serves the API."),
            col("Available", Computed(cells::availability), "Whether it answers."),
            AGE,
        ] },
        ("resource.k8s.io", "DeviceClass" | "ResourceClaimTemplate") => const { &[NAME, AGE] },
        ("resource.k8s.io", "ResourceClaim") => const { &[NAME, col("State", Computed(cells::claim_state), "Whether it has devices, and users."), AGE] },
        ("resource.k8s.io", "ResourceSlice") => const { &[
            NAME,
            col("Node", Text("spec.nodeName"), "The node of its devices."),
            col("Driver", Text("spec.driver"), "Their driver."),
            col("Pool", Text("spec.pool.name"), "Their pool."),
            AGE,
        ] },
        ("flowcontrol.apiserver.k8s.io", "FlowSchema") => const { &[
            NAME,
            col("PriorityLevel", Text("spec.priorityLevelConfiguration.name"), "The level of its requests."),
            col("MatchingPrecedence", Number("spec.matchingPrecedence"), "The lowest that matches wins."),
            col("DistinguisherMethod", TextOr("spec.distinguisherMethod.type", "<none>"), "What tells its flows apart."),
            AGE,
            col("MissingPL", Computed(cells::lacks_level), "Whether its level is missing."),
        ] },
        ("flowcontrol.apiserver.k8s.io", "PriorityLevelConfiguration") => const { &[
            NAME,
            col("Type", Text("spec.type"), "Limited or Exempt."),
            col("NominalConcurrencyShares", NumberOrNone("spec.limited.nominalConcurrencyShares"), "Its share of the server."),
            col("Queues", NumberOrNone("spec.limited.limitResponse.queuing.queues"), "How many queues it has."),
            col("HandSize", NumberOrNone("spec.limited.limitResponse.queuing.handSize"), "How many of them a flow may use."),
            col("QueueLengthLimit", NumberOrNone("spec.limited.limitResponse.queuing.queueLengthLimit"), "How long each may grow."),
            AGE,
        ] },
        _ => return None,
    })
}
