//! One version of one type, ready to serve.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::meta::{ApiError, Features, FieldError, GroupResource, ObjectKey};
use crate::registry::Definition;
use crate::registry::kinds::certificate::SIGNING_REQUESTS;
use crate::registry::read::table::Printer;
use crate::registry::write::scale::ScalePaths;
use crate::registry::write::strategy::{Part, Strategy};
use crate::schema::Schema;
use crate::schema::builtin::BuiltinKind;
use crate::store::SchemaFingerprint;

pub(crate) struct ResourceType {
    pub resource: GroupResource,
    pub version: String,
    pub api_version: String,
    pub kind: String,
    pub list_kind: String,
    pub namespaced: bool,
    /// The whole object's, metadata included.
    pub schema: Arc<Schema>,
    pub form: SchemaFingerprint,
    pub strategy: Arc<dyn Strategy>,
    pub has_status: bool,
    pub scale: Option<ScalePaths>,
    /// The warning for every request to a deprecated version.
    pub deprecation: Option<String>,
    /// A CRD's `additionalPrinterColumns`; none for a built-in kind.
    pub(crate) columns: Option<Value>,
    /// That of a custom resource is built at its first use.
    pub(crate) printer: OnceLock<Printer>,
}

impl ResourceType {
    pub(crate) fn builtin(kind: &BuiltinKind, features: Features) -> Self {
        let has = |subresource: &str| kind.subresources.iter().any(|name| name == subresource);
        let api_version = api_version(&kind.group, &kind.version);
        Self {
            resource: GroupResource::new(&kind.group, &kind.plural),
            version: kind.version.clone(),
            form: builtin_form(&api_version),
            api_version,
            kind: kind.kind.clone(),
            list_kind: format!("{}List", kind.kind),
            namespaced: kind.namespaced,
            schema: kind.schema(),
            strategy: builtin_strategy(kind, features),
            has_status: has("status"),
            scale: has("scale").then(ScalePaths::of_workloads),
            deprecation: (kind.kind == "Endpoints").then(|| {
                "v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice"
                    .to_owned()
            }),
            columns: None,
            printer: Printer::for_builtin(&kind.group, &kind.kind, features.version).into(),
        }
    }

    pub(crate) fn group(&self) -> &str {
        self.resource.group()
    }

    pub(crate) fn is_custom(&self) -> bool {
        self.columns.is_some()
    }

    /// The empty fields that every object of a built-in kind has. A create does not come to own them.
    pub(crate) fn blank(&self) -> Option<Value> {
        if self.is_custom() || self.resource.is_definitions() {
            return None;
        }
        let mut blank = Value::Object(Default::default());
        self.shape(&mut blank).ok().map(|_| blank)
    }

    /// The part that a subresource names, if the type has it.
    pub(crate) fn part(&self, subresource: &str) -> Option<Part> {
        match subresource {
            "" => Some(Part::Whole),
            "status" if self.has_status => Some(Part::Status),
            "scale" if self.scale.is_some() => Some(Part::Scale),
            "finalize" if self.resource.is_namespaces() => Some(Part::Finalize),
            "approval" if self.resource.as_str() == SIGNING_REQUESTS => Some(Part::Approval),
            "resize" if self.resource.as_str() == "pods" => Some(Part::Resize),
            "ephemeralcontainers" if self.resource.as_str() == "pods" => {
                Some(Part::EphemeralContainers)
            }
            _ => None,
        }
    }

    pub(crate) fn printer(&self) -> &Printer {
        let columns = self.columns.as_ref().unwrap_or(&Value::Null);
        self.printer.get_or_init(|| Printer::for_custom(columns))
    }

    pub(crate) fn invalid(&self, name: &str, errors: Vec<FieldError>) -> ApiError {
        // Kubernetes reports the faults of both Event APIs under the core group.
        let group = Some(self.group()).filter(|group| *group != "events.k8s.io");
        ApiError::invalid(group.unwrap_or_default(), &self.kind, name, errors)
    }
}

pub(crate) fn api_version(group: &str, version: &str) -> String {
    match group {
        "" => version.to_owned(),
        _ => format!("{group}/{version}"),
    }
}

pub(crate) fn builtin_form(api_version: &str) -> SchemaFingerprint {
    SchemaFingerprint::of(&[api_version])
}

pub(crate) fn builtin_strategy(kind: &BuiltinKind, features: Features) -> Arc<dyn Strategy> {
    match (kind.group.as_str(), kind.kind.as_str()) {
        ("", "Namespace") => Arc::new(crate::registry::kinds::namespace::NamespaceStrategy),
        ("apiextensions.k8s.io", _) => Arc::new(super::definition::DefinitionStrategy(features)),
        _ => crate::registry::kinds::strategy_for(kind, features),
    }
}

/// All versions of one type.
pub(crate) struct Versions {
    pub(crate) all: Vec<ResourceType>,
    pub(crate) storage: usize,
    /// Cancelled when the CRD changes or goes, which ends the watches on these versions.
    pub(crate) retired: CancellationToken,
}

/// The version of a type that a request names. It reads as that `ResourceType`.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) versions: Arc<Versions>,
    pub(crate) served: usize,
    /// The CRD as it was when the request began; none for a built-in kind.
    pub definition: Option<Arc<Definition>>,
}

impl Endpoint {
    /// The version in which objects are written.
    pub(crate) fn storage(&self) -> &ResourceType {
        &self.versions.all[self.versions.storage]
    }

    /// Where an object is stored.
    pub(crate) fn key(&self, namespace: &str, name: &str) -> ObjectKey {
        let namespace = if self.namespaced { namespace } else { "" };
        self.storage().resource.key(namespace, name)
    }

    /// Any version of the same type, served or not.
    pub(crate) fn sibling(&self, api_version: &str) -> Option<&ResourceType> {
        self.versions
            .all
            .iter()
            .find(|version| version.api_version == api_version)
    }
}

impl Deref for Endpoint {
    type Target = ResourceType;

    fn deref(&self) -> &ResourceType {
        &self.versions.all[self.served]
    }
}
