//! The defaults of a Pod's spec, in a Pod or in a template.

use serde_json::Value;

use crate::meta::Lookup;
use crate::registry::kinds::defaults::Fill::{Flag, Int, Object, Text, With, Within};
use crate::registry::kinds::defaults::{Defaults, default_from, default_to};

const FILE_MODE: i64 = 0o644;

pub(in crate::registry::kinds) const POD_SPEC: Defaults = &[
    ("dnsPolicy", Text("ClusterFirst")),
    ("restartPolicy", Text("Always")),
    ("schedulerName", Text("default-scheduler")),
    ("securityContext", Object),
    ("terminationGracePeriodSeconds", Int(30)),
    ("containers.*", Within(CONTAINER)),
    ("initContainers.*", Within(CONTAINER)),
    ("ephemeralContainers.*", Within(CONTAINER)),
    ("volumes.*", Within(VOLUME)),
    ("", With(mirror_service_account)),
];

const CONTAINER: Defaults = &[
    ("terminationMessagePath", Text("/dev/termination-log")),
    ("terminationMessagePolicy", Text("File")),
    ("ports.*.protocol", Text("TCP")),
    ("env.*.valueFrom.fieldRef.apiVersion", Text("v1")),
    ("env.*.valueFrom.fileKeyRef.optional", Flag(false)),
    ("livenessProbe", Within(PROBE)),
    ("readinessProbe", Within(PROBE)),
    ("startupProbe", Within(PROBE)),
    ("lifecycle.postStart.httpGet", Within(HTTP_GET)),
    ("lifecycle.preStop.httpGet", Within(HTTP_GET)),
    ("", With(choose_pull_policy)),
];

const PROBE: Defaults = &[
    ("timeoutSeconds", Int(1)),
    ("periodSeconds", Int(10)),
    ("successThreshold", Int(1)),
    ("failureThreshold", Int(3)),
    ("httpGet", Within(HTTP_GET)),
    ("grpc.service", Text("")),
];

const HTTP_GET: Defaults = &[("path", Text("/")), ("scheme", Text("HTTP"))];

const VOLUME: Defaults = &[
    ("configMap.defaultMode", Int(FILE_MODE)),
    ("secret.defaultMode", Int(FILE_MODE)),
    ("downwardAPI.defaultMode", Int(FILE_MODE)),
    ("downwardAPI.items.*.fieldRef.apiVersion", Text("v1")),
    ("projected.defaultMode", Int(FILE_MODE)),
    (
        "projected.sources.*.downwardAPI.items.*.fieldRef.apiVersion",
        Text("v1"),
    ),
    (
        "projected.sources.*.serviceAccountToken.expirationSeconds",
        Int(3600),
    ),
    (
        "ephemeral.volumeClaimTemplate.spec.volumeMode",
        Text("Filesystem"),
    ),
    ("hostPath.type", Text("")),
    ("iscsi.iscsiInterface", Text("default")),
    ("", With(default_source)),
];

fn mirror_service_account(spec: &mut Value) {
    default_from(spec, "serviceAccountName", "serviceAccount");
    if let Some(name) = spec.get("serviceAccountName").cloned() {
        spec.put("serviceAccount", name);
    }
}

fn default_source(volume: &mut Value) {
    if volume.entries("").all(|(field, _)| field == "name") {
        volume.put("emptyDir", serde_json::Map::new());
    }
}

/// An image that names the tag `latest`, or neither tag nor digest, is pulled every time.
fn choose_pull_policy(container: &mut Value) {
    let image = container.text("image");
    let (named, digest) = image.split_once('@').unwrap_or((image, ""));
    let last_part = named.rsplit('/').next().unwrap_or_default();
    let implied_tag = if digest.is_empty() { "latest" } else { "" };
    let (repository, tag) = last_part
        .split_once(':')
        .unwrap_or((last_part, implied_tag));
    let is_malformed = repository.is_empty()
        || repository.contains(|c: char| c.is_uppercase() || c.is_whitespace());
    let policy = if tag == "latest" && !is_malformed {
        "Always"
    } else {
        "IfNotPresent"
    };
    default_to(container, "imagePullPolicy", policy);
}
