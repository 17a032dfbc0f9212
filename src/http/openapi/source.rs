//! What the fragments of OpenAPI documents are made from.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::builtin::{Definitions, KINDS, list_definition};
use super::dialect::Dialect;
use super::{custom, paths};
use crate::http::discovery::{GroupVersionKind, Published, subresource_facts};
use crate::meta::{KubernetesVersion, digest};
use crate::registry::Definition;
use crate::schema::builtin::Record;

#[derive(Clone)]
pub(super) enum Source {
    /// The built-in kinds under one root, or all of them, and the definitions that any type refers to.
    Builtins {
        root: Option<String>,
        kubernetes: KubernetesVersion,
    },
    /// One served version of a CRD.
    Custom {
        crd: Arc<Definition>,
        version: String,
    },
}

/// The sources of the v3 document of each group and version, by root.
pub(super) fn by_root(
    definitions: &[Arc<Definition>],
    kubernetes: KubernetesVersion,
) -> BTreeMap<String, Vec<Source>> {
    let mut roots: BTreeMap<_, _> = Published::builtins(kubernetes)
        .map(|published| (published.root(), Vec::new()))
        .collect();
    for (root, source) in custom_sources(definitions) {
        roots.entry(root).or_default().push(source);
    }
    for (root, sources) in &mut roots {
        sources.push(Source::Builtins {
            root: Some(root.clone()),
            kubernetes,
        });
    }
    roots
}

/// The sources of the one v2 document. The last definition of a name counts, so built-in ones come last.
pub(super) fn all(definitions: &[Arc<Definition>], kubernetes: KubernetesVersion) -> Vec<Source> {
    let custom = custom_sources(definitions).map(|(_, source)| source);
    custom
        .chain([Source::Builtins {
            root: None,
            kubernetes,
        }])
        .collect()
}

fn custom_sources(definitions: &[Arc<Definition>]) -> impl Iterator<Item = (String, Source)> {
    definitions.iter().flat_map(|crd| {
        Published::versions_of(crd).map(|published| {
            let version = published.version.to_owned();
            (
                published.root(),
                Source::Custom {
                    crd: crd.clone(),
                    version,
                },
            )
        })
    })
}

impl Source {
    /// Changes whenever the source's fragments would, and is known without building them.
    pub(super) fn stamp(&self) -> i64 {
        let facts = match self {
            Self::Builtins { root, kubernetes } => {
                json!([env!("CARGO_PKG_VERSION"), root, kubernetes.minor()])
            }
            Self::Custom { crd, version } => {
                json!([crd.uid, crd.generation, crd.accepted, version])
            }
        };
        digest(facts.to_string().as_bytes())
    }

    pub(super) fn types(&self) -> Vec<Published<'_>> {
        match self {
            Self::Builtins { root, kubernetes } => Published::builtins(*kubernetes)
                .filter(|published| root.as_ref().is_none_or(|root| *root == published.root()))
                .collect(),
            Self::Custom { crd, version } => Published::versions_of(crd)
                .filter(|published| published.version == version)
                .collect(),
        }
    }

    pub(super) fn paths(&self, dialect: Dialect) -> Map<String, Value> {
        self.types()
            .iter()
            .flat_map(|published| paths::paths(dialect, published))
            .collect()
    }

    /// `manifest` is the whole CRD of a custom source.
    pub(super) fn definitions(&self, dialect: Dialect, manifest: &Value) -> Map<String, Value> {
        let types = self.types();
        match self {
            Self::Builtins { kubernetes, .. } => builtin_definitions(dialect, *kubernetes, &types),
            Self::Custom { .. } => types
                .iter()
                .flat_map(|published| custom_definitions(dialect, published, manifest))
                .collect(),
        }
    }
}

fn builtin_definitions(
    dialect: Dialect,
    kubernetes: KubernetesVersion,
    types: &[Published<'_>],
) -> Map<String, Value> {
    let mut definitions = Definitions::common(dialect, kubernetes);
    for published in types {
        let payloads = published
            .subresources
            .iter()
            .filter_map(|name| subresource_facts(name).1);
        for kind in payloads.chain([published.own_kind()]) {
            if let Some(record) = Record::of_kind(kind.group, kind.version, kind.kind) {
                definitions.add_kind(record, kind);
            }
        }
        if published.verbs().contains(&"list") {
            let list_kind = format!("{}List", published.kind);
            definitions
                .found
                .extend([list_of(dialect, published, &list_kind)]);
        }
    }
    definitions.found
}

fn custom_definitions(
    dialect: Dialect,
    published: &Published<'_>,
    manifest: &Value,
) -> [(String, Value); 2] {
    let mut versions = manifest["spec"]["versions"]
        .as_array()
        .into_iter()
        .flatten();
    let version = versions.find(|version| version["name"] == published.version);
    let mut definition = custom::definition(dialect, version.unwrap_or(&Value::Null));
    definition[KINDS] = json!([published.own_kind()]);
    let (name, _) = paths::definition_names(published);
    [
        (name, definition),
        list_of(dialect, published, published.list_kind),
    ]
}

fn list_of(dialect: Dialect, published: &Published<'_>, kind: &str) -> (String, Value) {
    let (item, list) = paths::definition_names(published);
    let kind = GroupVersionKind {
        kind,
        ..published.own_kind()
    };
    (list, list_definition(dialect, &item, kind))
}
