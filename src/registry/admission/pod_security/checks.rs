//! The controls of the Pod Security Standards, in the order in which Kubernetes reports them.

use std::collections::BTreeSet;

use serde_json::Value;

use super::standard::{Level, Standard};
use crate::meta::Lookup;

const DEFAULT_CAPABILITIES: &[&str] = &[
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const RESTRICTED_VOLUME_FIELDS: &[&str] = &[
    "name",
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];
/// Each with the minor version from which it is allowed.
const SAFE_SYSCTLS: &[(&str, u32)] = &[
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
];
const SELINUX_TYPES: &[(&str, u32)] = &[
    ("", 0),
    ("container_t", 0),
    ("container_init_t", 0),
    ("container_kvm_t", 0),
    ("container_engine_t", 31),
];
const SECCOMP_TYPE: &str = "securityContext.seccompProfile.type";

pub(super) struct Violation {
    pub title: &'static str,
    pub detail: String,
}

type Verdict = Option<Violation>;

pub(super) fn violations(standard: Standard, pod: &Value) -> Vec<Violation> {
    let Standard { level, minor } = standard;
    if level == Level::Privileged {
        return Vec::new();
    }
    let restricted_since = |first: u32| level == Level::Restricted && minor >= first;
    let has_linux_controls = minor < 25 || pod.at("spec.os.name") != "windows";
    // Where `restricted` has a stricter form of a control, that one alone is reported.
    let controls = [
        (true, app_armor(pod)),
        (!restricted_since(22), added_capabilities(pod)),
        (true, host_namespaces(pod)),
        (!restricted_since(0), host_paths(pod)),
        (true, host_ports(pod)),
        (minor >= 34, probed_hosts(pod)),
        (true, privileged(pod)),
        (true, proc_mount(pod)),
        (true, selinux(pod, minor)),
        (minor < 19, seccomp_annotations(pod)),
        (minor >= 19 && !restricted_since(19), seccomp_type(pod)),
        (true, sysctls(pod, minor)),
        (true, host_process(pod)),
        (
            restricted_since(8) && has_linux_controls,
            privilege_escalation(pod),
        ),
        (
            restricted_since(22) && has_linux_controls,
            dropped_capabilities(pod),
        ),
        (restricted_since(0), volume_types(pod)),
        (restricted_since(0), non_root(pod)),
        (restricted_since(23), root_user(pod)),
        (
            restricted_since(19) && has_linux_controls,
            seccomp_type(pod).or_else(|| seccomp_unset(pod)),
        ),
    ];
    let in_force = controls.into_iter().filter(|(applies, _)| *applies);
    in_force.filter_map(|(_, verdict)| verdict).collect()
}

pub(super) fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    let lists = [
        "spec.initContainers",
        "spec.containers",
        "spec.ephemeralContainers",
    ];
    lists.into_iter().flat_map(|list| pod.list(list))
}

fn violation(title: &'static str, detail: String) -> Verdict {
    (!detail.is_empty()).then_some(Violation { title, detail })
}

fn quoted<T: AsRef<str>>(texts: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(
        texts
            .into_iter()
            .map(|text| format!("\"{}\"", text.as_ref())),
    )
    .join(", ")
}

fn plural(noun: &str, count: usize) -> String {
    format!("{noun}{}", if count == 1 { "" } else { "s" })
}

/// Such as `containers "a", "b"`. None if there are none.
fn listing<'a>(noun: &str, items: impl Iterator<Item = &'a Value>) -> Option<String> {
    let names = Vec::from_iter(items.map(|item| item.text("name")));
    (!names.is_empty()).then(|| format!("{} {}", plural(noun, names.len()), quoted(&names)))
}

fn containers_that(pod: &Value, offends: impl Fn(&Value) -> bool) -> Option<String> {
    listing(
        "container",
        containers(pod).filter(|container| offends(container)),
    )
}

/// Such as `pod and container "a"`, for a setting that the Pod's spec and each container may have.
fn setters_that(pod: &Value, offends: impl Fn(&Value) -> bool) -> Option<String> {
    match (offends(&pod["spec"]), containers_that(pod, &offends)) {
        (true, Some(containers)) => Some(format!("pod and {containers}")),
        (true, None) => Some("pod".to_owned()),
        (false, containers) => containers,
    }
}

fn setters(pod: &Value) -> impl Iterator<Item = &Value> {
    std::iter::once(&pod["spec"]).chain(containers(pod))
}

/// Such as `container "a" uses hostPorts 1, 2`, of the items in which `offences` finds any.
fn usage<'a>(
    noun: &str,
    items: impl Iterator<Item = &'a Value>,
    thing: &str,
    offences: impl Fn(&Value) -> Vec<String>,
) -> Option<String> {
    let offenders = Vec::from_iter(items.filter(|item| !offences(item).is_empty()));
    let who = listing(noun, offenders.iter().copied())?;
    let verb = if offenders.len() == 1 { "uses" } else { "use" };
    let used = Vec::from_iter(BTreeSet::from_iter(
        offenders.into_iter().flat_map(offences),
    ));
    Some(format!(
        "{who} {verb} {} {}",
        plural(thing, used.len()),
        used.join(", ")
    ))
}

/// The type of a seccomp or AppArmor profile, if it is set and does not confine.
fn unconfined<'a>(setter: &'a Value, path: &str) -> Option<&'a str> {
    setter
        .at(path)
        .as_str()
        .filter(|kind| !matches!(*kind, "RuntimeDefault" | "Localhost"))
}

/// As `key="value"`, the annotations that choose a profile other than a local one or one of `allowed`.
fn profile_annotations(
    pod: &Value,
    is_profile: impl Fn(&str) -> bool,
    allowed: &[&str],
) -> Vec<String> {
    let annotations = pod
        .entries("metadata.annotations")
        .map(|(key, value)| (key, value.text("")));
    annotations
        .filter(|(key, value)| {
            is_profile(key) && !allowed.contains(value) && !value.starts_with("localhost/")
        })
        .map(|(key, value)| format!("{key}={value:?}"))
        .collect()
}

fn app_armor(pod: &Value) -> Verdict {
    let path = "securityContext.appArmorProfile.type";
    let is_profile = |key: &str| key.starts_with("container.apparmor.security.beta.kubernetes.io/");
    let annotations = profile_annotations(pod, is_profile, &["", "runtime/default"]);
    let mut who = Vec::from_iter(setters_that(pod, |setter| {
        unconfined(setter, path).is_some()
    }));
    who.extend((!annotations.is_empty()).then(|| plural("annotation", annotations.len())));
    let types = BTreeSet::from_iter(setters(pod).filter_map(|setter| unconfined(setter, path)));
    let values = Vec::from_iter(types.into_iter().map(str::to_owned).chain(annotations));
    let title = match values.len() {
        0 => return None,
        1 => "forbidden AppArmor profile",
        _ => "forbidden AppArmor profiles",
    };
    violation(
        title,
        format!(
            "{} must not set AppArmor profile type to {}",
            who.join(" and "),
            quoted(values)
        ),
    )
}

fn capabilities_beyond(pod: &Value, allowed: &[&str]) -> Option<String> {
    let added = |container: &Value| {
        let added = container.texts("securityContext.capabilities.add");
        Vec::from_iter(
            added
                .filter(|name| !allowed.contains(name))
                .map(str::to_owned),
        )
    };
    let who = containers_that(pod, |container| !added(container).is_empty())?;
    let names = quoted(BTreeSet::from_iter(containers(pod).flat_map(added)));
    Some(format!(
        "{who} must not include {names} in securityContext.capabilities.add"
    ))
}

fn added_capabilities(pod: &Value) -> Verdict {
    violation(
        "non-default capabilities",
        capabilities_beyond(pod, DEFAULT_CAPABILITIES)?,
    )
}

fn dropped_capabilities(pod: &Value) -> Verdict {
    let keeps_some = |container: &Value| {
        !container
            .texts("securityContext.capabilities.drop")
            .any(|name| name == "ALL")
    };
    let kept = containers_that(pod, keeps_some)
        .map(|who| format!("{who} must set securityContext.capabilities.drop=[\"ALL\"]"));
    let details = kept
        .into_iter()
        .chain(capabilities_beyond(pod, &["NET_BIND_SERVICE"]));
    violation(
        "unrestricted capabilities",
        Vec::from_iter(details).join("; "),
    )
}

fn host_namespaces(pod: &Value) -> Verdict {
    let shared = ["hostNetwork", "hostPID", "hostIPC"]
        .into_iter()
        .filter(|field| pod["spec"].flag(field));
    violation(
        "host namespaces",
        Vec::from_iter(shared.map(|field| format!("{field}=true"))).join(", "),
    )
}

fn host_paths(pod: &Value) -> Verdict {
    let volumes = pod
        .list("spec.volumes")
        .iter()
        .filter(|volume| volume.has("hostPath"));
    violation("hostPath volumes", listing("volume", volumes)?)
}

fn host_ports(pod: &Value) -> Verdict {
    let ports = |container: &Value| {
        let ports = container
            .list("ports")
            .iter()
            .map(|port| port.int("hostPort"));
        Vec::from_iter(ports.filter(|port| *port != 0).map(|port| port.to_string()))
    };
    violation(
        "hostPort",
        usage("container", containers(pod), "hostPort", ports)?,
    )
}

fn probed_hosts(pod: &Value) -> Verdict {
    let hosts = |container: &Value| {
        let handlers = [
            "livenessProbe",
            "readinessProbe",
            "startupProbe",
            "lifecycle.postStart",
            "lifecycle.preStop",
        ];
        let handlers = handlers.into_iter().map(|path| container.at(path));
        let hosts = handlers
            .flat_map(|handler| [handler.text("httpGet.host"), handler.text("tcpSocket.host")]);
        Vec::from_iter(
            hosts
                .filter(|host| !host.is_empty())
                .map(|host| quoted([host])),
        )
    };
    let title = "probe or lifecycle host";
    violation(title, usage("container", containers(pod), title, hosts)?)
}

fn privileged(pod: &Value) -> Verdict {
    let who = containers_that(pod, |container| {
        container.flag("securityContext.privileged")
    })?;
    violation(
        "privileged",
        format!("{who} must not set securityContext.privileged=true"),
    )
}

fn proc_mount(pod: &Value) -> Verdict {
    fn unmasked(container: &Value) -> Option<&str> {
        container
            .at("securityContext.procMount")
            .as_str()
            .filter(|kind| *kind != "Default")
    }
    let who = containers_that(pod, |container| unmasked(container).is_some())?;
    let types = quoted(BTreeSet::from_iter(containers(pod).filter_map(unmasked)));
    violation(
        "procMount",
        format!("{who} must not set securityContext.procMount to {types}"),
    )
}

fn is_allowed(allowed: &[(&str, u32)], name: &str, minor: u32) -> bool {
    allowed
        .iter()
        .any(|(known, since)| *known == name && minor >= *since)
}

fn selinux(pod: &Value, minor: u32) -> Verdict {
    fn option<'a>(setter: &'a Value, name: &str) -> &'a str {
        setter.at("securityContext.seLinuxOptions").text(name)
    }
    let is_forbidden = |kind: &str| !is_allowed(SELINUX_TYPES, kind, minor);
    let sets = |setter: &Value, name: &str| !option(setter, name).is_empty();
    let who = setters_that(pod, |setter| {
        is_forbidden(option(setter, "type")) || sets(setter, "user") || sets(setter, "role")
    })?;
    let types = BTreeSet::from_iter(
        setters(pod)
            .map(|setter| option(setter, "type"))
            .filter(|kind| is_forbidden(kind)),
    );
    let mut details = Vec::from_iter(
        (!types.is_empty()).then(|| format!("{} {}", plural("type", types.len()), quoted(&types))),
    );
    for name in ["user", "role"] {
        if setters(pod).any(|setter| sets(setter, name)) {
            details.push(format!("{name} may not be set"));
        }
    }
    violation(
        "seLinuxOptions",
        format!(
            "{who} set forbidden securityContext.seLinuxOptions: {}",
            details.join("; ")
        ),
    )
}

fn seccomp_annotations(pod: &Value) -> Verdict {
    let is_profile = |key: &str| {
        let container = key.strip_prefix("container.seccomp.security.alpha.kubernetes.io/");
        key == "seccomp.security.alpha.kubernetes.io/pod"
            || container.is_some_and(|name| containers(pod).any(|own| own["name"] == name))
    };
    let found = profile_annotations(pod, is_profile, &["runtime/default", "docker/default"]);
    let detail = (!found.is_empty()).then(|| {
        format!(
            "forbidden {} {}",
            plural("annotation", found.len()),
            found.join(", ")
        )
    });
    violation("seccompProfile", detail?)
}

fn seccomp_type(pod: &Value) -> Verdict {
    let who = setters_that(pod, |setter| unconfined(setter, SECCOMP_TYPE).is_some())?;
    let types = quoted(BTreeSet::from_iter(
        setters(pod).filter_map(|setter| unconfined(setter, SECCOMP_TYPE)),
    ));
    violation(
        "seccompProfile",
        format!("{who} must not set {SECCOMP_TYPE} to {types}"),
    )
}

/// The containers that neither have a setting nor inherit it from the Pod.
fn containers_without(pod: &Value, path: &str) -> Option<String> {
    containers_that(pod, |container| {
        !container.has(path) && !pod["spec"].has(path)
    })
}

fn seccomp_unset(pod: &Value) -> Verdict {
    let who = containers_without(pod, SECCOMP_TYPE)?;
    violation(
        "seccompProfile",
        format!("pod or {who} must set {SECCOMP_TYPE} to \"RuntimeDefault\" or \"Localhost\""),
    )
}

fn sysctls(pod: &Value, minor: u32) -> Verdict {
    let names = pod
        .list("spec.securityContext.sysctls")
        .iter()
        .map(|sysctl| sysctl.text("name"));
    violation(
        "forbidden sysctls",
        Vec::from_iter(names.filter(|name| !is_allowed(SAFE_SYSCTLS, name, minor))).join(", "),
    )
}

fn host_process(pod: &Value) -> Verdict {
    let path = "securityContext.windowsOptions.hostProcess";
    let who = setters_that(pod, |setter| setter.flag(path))?;
    violation("hostProcess", format!("{who} must not set {path}=true"))
}

fn privilege_escalation(pod: &Value) -> Verdict {
    let path = "securityContext.allowPrivilegeEscalation";
    let who = containers_that(pod, |container| container.at(path).as_bool() != Some(false))?;
    violation(
        "allowPrivilegeEscalation != false",
        format!("{who} must set {path}=false"),
    )
}

fn volume_types(pod: &Value) -> Verdict {
    let types = |volume: &Value| {
        let fields = volume.entries("").map(|(field, _)| field.as_str());
        Vec::from_iter(
            fields
                .filter(|field| !RESTRICTED_VOLUME_FIELDS.contains(field))
                .map(|field| quoted([field])),
        )
    };
    let volumes = pod.list("spec.volumes").iter();
    violation(
        "restricted volume types",
        usage("volume", volumes, "restricted volume type", types)?,
    )
}

fn non_root(pod: &Value) -> Verdict {
    let path = "securityContext.runAsNonRoot";
    let detail = match setters_that(pod, |setter| setter.at(path).as_bool() == Some(false)) {
        Some(who) => format!("{who} must not set {path}=false"),
        None => format!(
            "pod or {} must set {path}=true",
            containers_without(pod, path)?
        ),
    };
    violation("runAsNonRoot != true", detail)
}

fn root_user(pod: &Value) -> Verdict {
    let who = setters_that(pod, |setter| {
        setter.at("securityContext.runAsUser").as_i64() == Some(0)
    })?;
    violation("runAsUser=0", format!("{who} must not set runAsUser=0"))
}
