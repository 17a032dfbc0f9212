//! The two versions of OpenAPI, and the names under which both publish types.

use serde_json::{Value, json};

use crate::schema::builtin::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Dialect {
    V2,
    V3,
}

impl Dialect {
    pub(super) fn reference(self, name: &str) -> Value {
        match self {
            Self::V2 => json!({"$ref": format!("#/definitions/{name}")}),
            Self::V3 => json!({"$ref": format!("#/components/schemas/{name}")}),
        }
    }

    /// A reference that may have other keywords beside it.
    pub(super) fn open_reference(self, name: &str) -> Value {
        match self {
            Self::V2 => self.reference(name),
            Self::V3 => json!({"allOf": [self.reference(name)]}),
        }
    }
}

/// The name of a type of `meta.v1`, such as `ObjectMeta`.
pub(super) fn meta_name(name: &str) -> String {
    format!("io.k8s.apimachinery.pkg.apis.meta.v1.{name}")
}

pub(super) fn record_name(record: &Record) -> String {
    let prefix = match record.package {
        "meta.v1" => "apimachinery.pkg.apis",
        "apiextensions.v1" => "apiextensions-apiserver.pkg.apis",
        "apiregistration.v1" => "kube-aggregator.pkg.apis",
        _ => "api",
    };
    format!("io.k8s.{prefix}.{}.{}", record.package, record.name)
}

/// `Widget` of `example.com/v1` is `com.example.v1.Widget`.
pub(super) fn custom_name(group: &str, version: &str, kind: &str) -> String {
    let labels: Vec<_> = group.rsplit('.').chain([version, kind]).collect();
    labels.join(".")
}
