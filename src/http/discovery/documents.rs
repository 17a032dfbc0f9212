//! The discovery documents, in the legacy form and the aggregated one.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::published::{GroupVersionKind, Published, subresource_facts};
use crate::meta::{KubernetesVersion, compare_versions};
use crate::schema::builtin;

/// Puts types in the order that the functions below expect: built-in groups before the others, so
/// that they win where a short name is ambiguous; then by group, version priority and name.
pub(super) fn sort(types: &mut [Published<'_>]) {
    types.sort_by(|a, b| compare_versions(a.version, b.version).then(a.plural.cmp(b.plural)));
    types.sort_by_cached_key(|published| {
        let mut builtins = builtin::kinds().iter().chain(builtin::reviews());
        let rank = builtins.position(|kind| kind.group == published.group);
        (rank.unwrap_or(usize::MAX), published.group)
    });
}

/// Each run of types that share a name, with that name.
fn runs<'s, 'a>(
    types: &'s [Published<'a>],
    name: fn(&Published<'a>) -> &'a str,
) -> impl Iterator<Item = (&'a str, &'s [Published<'a>])> {
    let runs = types.chunk_by(move |a, b| name(a) == name(b));
    runs.filter_map(move |run| Some((name(run.first()?), run)))
}

fn group_version(group: &str, version: &str) -> String {
    match group {
        "" => version.to_owned(),
        _ => format!("{group}/{version}"),
    }
}

/// Drops the fields that are null or an empty list.
fn compact(mut entry: Value) -> Value {
    if let Value::Object(fields) = &mut entry {
        fields.retain(|_, value| !value.is_null() && !value.as_array().is_some_and(Vec::is_empty));
    }
    entry
}

pub(super) fn core_versions(server_address: &str) -> Value {
    let address = json!({"clientCIDR": "0.0.0.0/0", "serverAddress": server_address});
    json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": [address]})
}

pub(super) fn group_list(types: &[Published<'_>]) -> Value {
    let groups = runs(types, |t| t.group).map(|(name, types)| group_entry(name, types));
    json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": Value::from_iter(groups)})
}

pub(super) fn group(name: &str, types: &[Published<'_>]) -> Value {
    let mut group = group_entry(name, types);
    group["kind"] = "APIGroup".into();
    group["apiVersion"] = "v1".into();
    group
}

fn group_entry(name: &str, types: &[Published<'_>]) -> Value {
    let versions: Vec<_> = runs(types, |t| t.version)
        .map(|(version, _)| json!({"groupVersion": group_version(name, version), "version": version}))
        .collect();
    json!({"name": name, "preferredVersion": versions.first(), "versions": versions})
}

pub(super) fn resource_list(group: &str, version: &str, types: &[Published<'_>]) -> Value {
    let mut resources = Vec::new();
    for published in types {
        resources.push(compact(json!({
            "name": published.plural,
            "singularName": published.singular,
            "namespaced": published.namespaced,
            "kind": published.kind,
            "verbs": published.verbs(),
            "shortNames": published.short_names,
            "categories": published.categories,
            "storageVersionHash": storage_version_hash(published),
        })));
        resources.extend(published.subresources.iter().map(|name| {
            let (verbs, foreign) = subresource_facts(name);
            let elsewhere = foreign.filter(|kind| !kind.group.is_empty());
            compact(json!({
                "name": format!("{}/{name}", published.plural),
                "singularName": "",
                "namespaced": published.namespaced,
                "group": elsewhere.map(|kind| kind.group),
                "version": elsewhere.map(|kind| kind.version),
                "kind": foreign.map_or(published.kind, |kind| kind.kind),
                "verbs": verbs,
            }))
        }));
    }
    compact(json!({
        "kind": "APIResourceList",
        "apiVersion": (!group.is_empty()).then_some("v1"),
        "groupVersion": group_version(group, version),
        "resources": resources,
    }))
}

fn storage_version_hash(published: &Published<'_>) -> Option<String> {
    if let Some(kind) = published.builtin {
        return kind.stored.then(|| kind.storage_version_hash.clone());
    }
    let stored_as = [published.group, published.storage_version, published.kind].join("/");
    let hash = digest(&SHA256, stored_as.as_bytes());
    Some(STANDARD.encode(hash.as_ref().first_chunk::<8>()?))
}

/// `form` is the version of `apidiscovery.k8s.io` that the client asked for.
pub(super) fn aggregated(form: &str, types: &[Published<'_>]) -> Value {
    let groups = runs(types, |t| t.group).map(|(name, types)| {
        let versions = runs(types, |t| t.version).map(|(version, types)| {
            let resources = Value::from_iter(types.iter().map(aggregated_resource));
            json!({"version": version, "resources": resources, "freshness": "Current"})
        });
        let metadata = compact(json!({"name": (!name.is_empty()).then_some(name)}));
        json!({"metadata": metadata, "versions": Value::from_iter(versions)})
    });
    json!({
        "kind": "APIGroupDiscoveryList",
        "apiVersion": format!("apidiscovery.k8s.io/{form}"),
        "metadata": {},
        "items": Value::from_iter(groups),
    })
}

fn aggregated_resource(published: &Published<'_>) -> Value {
    // Kubernetes leaves the group and version of a built-in kind to be inferred.
    let own = match published.builtin {
        Some(_) => GroupVersionKind {
            group: "",
            version: "",
            kind: published.kind,
        },
        None => published.own_kind(),
    };
    let subresources = published.subresources.iter().map(|name| {
        let (verbs, foreign) = subresource_facts(name);
        json!({"subresource": name, "responseKind": foreign.unwrap_or(own), "verbs": verbs})
    });
    compact(json!({
        "resource": published.plural,
        "responseKind": own,
        "scope": if published.namespaced { "Namespaced" } else { "Cluster" },
        "singularResource": published.singular,
        "verbs": published.verbs(),
        "shortNames": published.short_names,
        "categories": published.categories,
        "subresources": Value::from_iter(subresources),
    }))
}

/// The Kubernetes version whose API is served. The build metadata says what really answers.
pub(super) fn version(kubernetes: KubernetesVersion) -> Value {
    let minor = kubernetes.minor();
    // The reference server is 1.34.3.
    let patch = if kubernetes == KubernetesVersion::V1_34 {
        3
    } else {
        0
    };
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    json!({
        "major": "1",
        "minor": minor.to_string(),
        "emulationMajor": "1",
        "emulationMinor": minor.to_string(),
        "minCompatibilityMajor": "1",
        "minCompatibilityMinor": (minor - 1).to_string(),
        "gitVersion": format!("v{kubernetes}.{patch}+crdlite-{}", env!("CARGO_PKG_VERSION")),
        "gitCommit": "",
        "gitTreeState": "",
        "buildDate": "",
        "goVersion": "",
        "compiler": "rustc",
        "platform": format!("{}/{architecture}", std::env::consts::OS),
    })
}
