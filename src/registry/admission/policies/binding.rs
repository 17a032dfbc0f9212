//! A policy's binding, and the parameters that it refers to.

use std::sync::Arc;

use serde_json::Value;

use crate::meta::{ApiError, LabelSelector, Lookup, Object};
use crate::registry::admission::Parts;
use crate::registry::admission::matching::{Matcher, labels_of};
use crate::registry::{Catalog, Converter, Endpoint};
use crate::store::{Store, Stored};

pub(super) struct Binding {
    pub name: String,
    pub actions: Vec<String>,
    pub resources: Matcher,
    /// The `paramRef`, or null.
    reference: Value,
}

impl Binding {
    pub(super) fn read(binding: &Value) -> Self {
        let spec = &binding["spec"];
        Self {
            name: binding.meta_str("name").to_owned(),
            actions: spec.texts("validationActions").map(str::to_owned).collect(),
            resources: Matcher::read(&spec["matchResources"], "resourceRules"),
            reference: spec["paramRef"].clone(),
        }
    }
}

pub(super) struct Parameters {
    store: Store,
    catalog: Arc<Catalog>,
    converter: Converter,
}

impl Parameters {
    pub(super) fn new(parts: &Parts) -> Self {
        Self {
            store: parts.store.clone(),
            catalog: parts.catalog.clone(),
            converter: parts.converter.clone(),
        }
    }

    /// The type that a `paramKind` names, if there is one and it is served.
    pub(super) async fn endpoint(&self, kind: &Value) -> Result<Option<Endpoint>, ApiError> {
        if kind.is_null() {
            return Ok(None);
        }
        self.catalog
            .endpoint_of_kind(kind.text("apiVersion"), kind.text("kind"))
            .await
    }

    /// The policy runs once for each. Without parameters that is once, with null.
    /// The inner error is a fault of the binding, which the policy's `failurePolicy` may ignore.
    pub(super) async fn find(
        &self,
        endpoint: Option<&Endpoint>,
        binding: &Binding,
        request_namespace: &str,
    ) -> Result<Result<Vec<Value>, &'static str>, ApiError> {
        let reference = &binding.reference;
        let Some(endpoint) = endpoint.filter(|_| !reference.is_null()) else {
            return Ok(Ok(vec![Value::Null]));
        };
        let namespace = match reference.text("namespace") {
            "" if !endpoint.namespaced => "",
            "" if request_namespace.is_empty() => {
                return Ok(Err(
                    "cannot use namespaced paramRef in policy binding that matches cluster-scoped resources",
                ));
            }
            "" => request_namespace,
            named if endpoint.namespaced => named,
            _ => {
                return Ok(Err(
                    "paramRef.namespace must not be provided for a cluster-scoped `paramKind`",
                ));
            }
        };
        let mut stored = Vec::new();
        if reference.has("selector") {
            let selector = LabelSelector::from_json(&reference["selector"])?;
            let keep = |candidate: &Stored, object: Value| {
                if selector.matches(&labels_of(&object)) {
                    stored.push(candidate.clone());
                }
            };
            let resource = &endpoint.storage().resource;
            self.store
                .scan(resource, Some(namespace), self.store.revision(), keep)
                .await?;
        } else {
            stored.extend(
                self.store
                    .get(&endpoint.key(namespace, reference.text("name")))
                    .await?,
            );
        }
        if stored.is_empty() && reference["parameterNotFoundAction"] == "Deny" {
            return Ok(Err(
                "no params found for policy binding with `Deny` parameterNotFoundAction",
            ));
        }
        let mut found = Vec::new();
        for stored in &stored {
            found.push(self.converter.read_value(endpoint, stored).await?);
        }
        Ok(Ok(found))
    }
}
