//! Values as Kubernetes' messages show them: its internal structs, whose fields are all written and capitalised.

use serde_json::{Value, json};

use crate::meta::Lookup;

/// The fields of a struct. After the colon stands what an absent one shows, or the name of a struct
/// (`*` before it if it can be nil); without a colon it is nil.
#[rustfmt::skip]
fn layout(go_type: &str) -> Option<&'static str> {
    Some(match go_type {
        "RoleRef" => r#"APIGroup:"" Kind:"" Name:"""#,
        "ObjectReference" => r#"Kind:"" Namespace:"" Name:"" UID:"" APIVersion:"" ResourceVersion:"" FieldPath:"""#,
        "UpdateStrategy" => r#"Type:"" RollingUpdate"#,
        "RollingUpdate" => "Partition:0 MaxUnavailable",
        "PodResourceClaim" => r#"Name:"" ResourceClaimName ResourceClaimTemplateName"#,
        "Taint" => r#"Key:"" Value:"" Effect:"" TimeAdded"#,
        "Profile" => r#"Type:"" LocalhostProfile"#,
        "EventSource" => r#"Component:"" Host:"""#,
        "ParentReference" => r#"Group:"" Resource:"" Namespace:"" Name:"""#,
        "UncountedTerminatedPods" => "Succeeded Failed",
        "BudgetSpec" => "MinAvailable Selector MaxUnavailable UnhealthyPodEvictionPolicy",
        "PodSpec" => r#"Volumes InitContainers:*Container Containers:*Container EphemeralContainers RestartPolicy:""
            TerminationGracePeriodSeconds ActiveDeadlineSeconds DNSPolicy:"" NodeSelector ServiceAccountName:""
            AutomountServiceAccountToken NodeName:"" SecurityContext:PodSecurityContext ImagePullSecrets:*Reference
            Hostname:"" Subdomain:"" SetHostnameAsFQDN Affinity SchedulerName:"" Tolerations:*Toleration HostAliases
            PriorityClassName:"" Priority PreemptionPolicy DNSConfig ReadinessGates RuntimeClassName Overhead
            EnableServiceLinks TopologySpreadConstraints OS SchedulingGates:*Reference ResourceClaims
            Resources:*Resources HostnameOverride"#,
        "PodSecurityContext" => "HostNetwork:false HostPID:false HostIPC:false ShareProcessNamespace HostUsers
            SELinuxOptions WindowsOptions RunAsUser RunAsGroup RunAsNonRoot SupplementalGroups SupplementalGroupsPolicy
            FSGroup FSGroupChangePolicy Sysctls SeccompProfile AppArmorProfile SELinuxChangePolicy",
        "Container" => r#"Name:"" Image:"" Command Args WorkingDir:"" Ports:*ContainerPort EnvFrom Env:*EnvVar
            Resources:Resources ResizePolicy RestartPolicy RestartPolicyRules VolumeMounts VolumeDevices LivenessProbe
            ReadinessProbe StartupProbe Lifecycle TerminationMessagePath:"" TerminationMessagePolicy:""
            ImagePullPolicy:"" SecurityContext Stdin:false StdinOnce:false TTY:false"#,
        "ContainerPort" => r#"Name:"" HostPort:0 ContainerPort:0 Protocol:"" HostIP:"""#,
        "EnvVar" => r#"Name:"" Value:"" ValueFrom"#,
        "Resources" => "Limits Requests Claims",
        "Toleration" => r#"Key:"" Operator:"" Value:"" Effect:"" TolerationSeconds"#,
        "Reference" => r#"Name:"""#,
        _ => return None,
    })
}

/// A value whose struct has no layout here is shown as the API has it, and `text` as it is.
pub(super) fn show(value: &Value, go_type: &str) -> String {
    match go_type {
        "text" => return value.text("").to_owned(),
        "PodTemplateSpec" => return show_template(value),
        "ObjectReference" | "ParentReference" if value.is_null() => return value.to_string(),
        _ => {}
    }
    let Some(fields) = layout(go_type) else {
        return value.to_string();
    };
    if let Value::Array(items) = value {
        let items: Vec<_> = items.iter().map(|item| show(item, go_type)).collect();
        return format!("[{}]", items.join(","));
    }
    let fields = fields.split_whitespace().map(|field| {
        let (name, holds) = field.split_once(':').unwrap_or((field, "null"));
        let found = value
            .entries("")
            .find(|(key, _)| key.eq_ignore_ascii_case(name));
        let shown = match found {
            Some((_, Value::Null)) => "null".to_owned(),
            Some((_, value)) => show(value, holds.trim_start_matches('*')),
            None if holds.starts_with('*') => "null".to_owned(),
            None if layout(holds).is_some() => show(&Value::Null, holds),
            None => holds.to_owned(),
        };
        format!("\"{name}\":{shown}")
    });
    format!("{{{}}}", fields.collect::<Vec<_>>().join(","))
}

/// The metadata is inlined, and the host's namespaces are part of the security context.
fn show_template(template: &Value) -> String {
    let mut spec = template["spec"].clone();
    for name in [
        "hostNetwork",
        "hostPID",
        "hostIPC",
        "shareProcessNamespace",
        "hostUsers",
    ] {
        if let Some(value) = spec.unset(name) {
            spec.put(&format!("securityContext.{name}"), value);
        }
    }
    let metadata = ["name", "labels", "annotations"]
        .into_iter()
        .filter_map(|name| {
            let value = template["metadata"].get(name)?;
            Some(format!("{}:{value},", json!(name)))
        });
    format!(
        "{{{}\"Spec\":{}}}",
        metadata.collect::<String>(),
        show(&spec, "PodSpec")
    )
}
