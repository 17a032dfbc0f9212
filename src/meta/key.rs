//! The names of types and of objects.

use std::fmt;
use std::sync::Arc;

/// A type, whatever its version: `widgets.example.com`, or `namespaces` in the core group.
/// For a custom resource this is the name of its CRD.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GroupResource(Arc<str>);

impl GroupResource {
    pub(crate) fn new(group: &str, plural: &str) -> Self {
        match group {
            "" => Self(plural.into()),
            _ => Self(format!("{plural}.{group}").into()),
        }
    }

    pub(crate) fn definitions() -> Self {
        "customresourcedefinitions.apiextensions.k8s.io".into()
    }

    pub(crate) fn namespaces() -> Self {
        "namespaces".into()
    }

    pub(crate) fn migrations() -> Self {
        "storageversionmigrations.storagemigration.k8s.io".into()
    }

    pub(crate) fn is_migrations(&self) -> bool {
        self.as_str() == "storageversionmigrations.storagemigration.k8s.io"
    }

    pub(crate) fn is_definitions(&self) -> bool {
        self.as_str() == "customresourcedefinitions.apiextensions.k8s.io"
    }

    pub(crate) fn is_namespaces(&self) -> bool {
        self.as_str() == "namespaces"
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn plural(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(plural, _)| plural)
    }

    pub(crate) fn group(&self) -> &str {
        self.0.split_once('.').map_or("", |(_, group)| group)
    }

    pub(crate) fn key(&self, namespace: &str, name: &str) -> ObjectKey {
        ObjectKey {
            resource: self.clone(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

impl From<&str> for GroupResource {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for GroupResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Where an object is stored. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ObjectKey {
    pub resource: GroupResource,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.resource, self.name)?;
        match &*self.namespace {
            "" => Ok(()),
            namespace => write!(f, " in {namespace}"),
        }
    }
}

/// The group and the version of an `apiVersion`.
pub(crate) fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}
