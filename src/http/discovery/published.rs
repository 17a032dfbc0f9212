//! A type as discovery and OpenAPI describe it to clients.

use crate::meta::KubernetesVersion;
use crate::registry::Definition;
use crate::schema::builtin::{self, BuiltinKind};

/// One type in one served version.
#[derive(Clone, Debug, Default)]
pub(crate) struct Published<'a> {
    pub group: &'a str,
    pub version: &'a str,
    pub kind: &'a str,
    pub list_kind: &'a str,
    pub plural: &'a str,
    pub singular: &'a str,
    pub namespaced: bool,
    pub short_names: &'a [String],
    pub categories: &'a [String],
    pub subresources: Vec<&'a str>,
    pub storage_version: &'a str,
    /// None for a custom resource.
    pub builtin: Option<&'static BuiltinKind>,
    pub terminating: bool,
    /// Whether it lists `update` and `patch` while it terminates. They work, but Kubernetes leaves them out.
    pub keeps_updates: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub(crate) struct GroupVersionKind<'a> {
    pub group: &'a str,
    pub version: &'a str,
    pub kind: &'a str,
}

impl<'a> Published<'a> {
    pub(crate) fn builtins(kubernetes: KubernetesVersion) -> impl Iterator<Item = Self> {
        builtin::kinds()
            .iter()
            .chain(builtin::reviews())
            .filter(move |kind| kind.since <= kubernetes)
            .map(|kind| Self {
                group: &kind.group,
                version: &kind.version,
                kind: &kind.kind,
                plural: &kind.plural,
                singular: &kind.singular,
                namespaced: kind.namespaced,
                short_names: &kind.short_names,
                categories: &kind.categories,
                subresources: kind.subresources.iter().map(String::as_str).collect(),
                builtin: Some(kind),
                ..Self::default()
            })
    }

    /// The served versions of a CRD: none until it is established, or if a built-in kind has its name.
    pub(crate) fn versions_of(definition: &'a Definition) -> impl Iterator<Item = Self> {
        let (group, names) = (definition.resource.group(), &definition.accepted);
        let is_shadowed = builtin::kinds()
            .iter()
            .any(|kind| kind.group == group && kind.plural == names.plural);
        let is_served = definition.is_established() && !is_shadowed;
        let storage = definition.versions.iter().find(|version| version.storage);
        let served = definition
            .versions
            .iter()
            .filter(move |version| is_served && version.served);
        served.map(move |version| {
            let status = version.subresources.status.as_ref().map(|_| "status");
            let scale = version.subresources.scale.as_ref().map(|_| "scale");
            Self {
                group,
                version: &version.name,
                kind: &names.kind,
                list_kind: &names.list_kind,
                plural: &names.plural,
                singular: &names.singular,
                namespaced: definition.namespaced,
                short_names: &names.short_names,
                categories: &names.categories,
                subresources: status.into_iter().chain(scale).collect(),
                storage_version: storage.map_or("", |version| &version.name),
                builtin: None,
                terminating: definition.terminating,
                keeps_updates: false,
            }
        })
    }

    pub(crate) fn own_kind(&self) -> GroupVersionKind<'a> {
        GroupVersionKind {
            group: self.group,
            version: self.version,
            kind: self.kind,
        }
    }

    /// Where its group and version are served, without the leading slash: `api/v1`, `apis/apps/v1`.
    pub(crate) fn root(&self) -> String {
        match self.group {
            "" => format!("api/{}", self.version),
            group => format!("apis/{group}/{}", self.version),
        }
    }

    /// In Kubernetes' order, which differs between built-in and custom types.
    #[rustfmt::skip]
    pub(crate) fn verbs(&self) -> &'static [&'static str] {
        match self.builtin {
            Some(kind) if kind.kind == "ComponentStatus" => &["get", "list"],
            Some(kind) if !kind.stored => &["create"],
            Some(kind) if kind.kind == "Namespace" => &["create", "delete", "get", "list", "patch", "update", "watch"],
            Some(_) => &["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"],
            None if self.terminating && self.keeps_updates => &["delete", "deletecollection", "get", "list", "patch", "update", "watch"],
            None if self.terminating => &["delete", "deletecollection", "get", "list", "watch"],
            None => &["delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"],
        }
    }
}

/// The verbs of a subresource, and its kind where that is not its parent's.
pub(crate) fn subresource_facts(
    name: &str,
) -> (&'static [&'static str], Option<GroupVersionKind<'static>>) {
    let foreign = |group, kind| {
        Some(GroupVersionKind {
            group,
            version: "v1",
            kind,
        })
    };
    match name {
        "scale" => (&["get", "patch", "update"], foreign("autoscaling", "Scale")),
        "binding" => (&["create"], foreign("", "Binding")),
        "eviction" => (&["create"], foreign("policy", "Eviction")),
        "token" => (
            &["create"],
            foreign("authentication.k8s.io", "TokenRequest"),
        ),
        "finalize" => (&["update"], None),
        _ => (&["get", "patch", "update"], None),
    }
}
