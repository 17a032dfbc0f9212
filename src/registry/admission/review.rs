//! A request as admission plugins and webhooks are told of it.

use serde_json::{Value, json};
use uuid::Uuid;

use super::Attempt;
use crate::lifecycle::DeleteOptions;
use crate::meta::{ApiError, Lookup, Object, ObjectKey, split_api_version};
use crate::registry::{Endpoint, FieldValidation, Request, ResourceType};

/// All of a request but its new object, which the plugins change.
pub(crate) struct Review<'a> {
    pub endpoint: &'a Endpoint,
    pub(crate) operation: &'static str,
    pub(crate) subresource: &'static str,
    /// The object that a payload, such as an Eviction, is sent to.
    pub(crate) addressee: Option<&'a ObjectKey>,
    pub(crate) old: Option<&'a Value>,
    pub(crate) deletion: Option<&'a DeleteOptions>,
    pub(crate) request: &'a Request,
}

impl<'a> Review<'a> {
    fn of_create(endpoint: &'a Endpoint, request: &'a Request) -> Self {
        Self {
            endpoint,
            operation: "CREATE",
            subresource: "",
            addressee: None,
            old: None,
            deletion: None,
            request,
        }
    }

    pub(crate) fn of_write(attempt: Attempt<'a>) -> Self {
        let old = attempt.old;
        Self {
            operation: if old.is_some() { "UPDATE" } else { "CREATE" },
            subresource: attempt.part.subresource(),
            old,
            ..Self::of_create(attempt.endpoint, attempt.request)
        }
    }

    pub(crate) fn of_deletion(
        endpoint: &'a Endpoint,
        options: &'a DeleteOptions,
        request: &'a Request,
    ) -> Self {
        Self {
            operation: "DELETE",
            deletion: Some(options),
            ..Self::of_create(endpoint, request)
        }
    }

    pub(crate) fn of_payload(
        endpoint: &'a Endpoint,
        key: &'a ObjectKey,
        subresource: &'static str,
        request: &'a Request,
    ) -> Self {
        Self {
            subresource,
            addressee: Some(key),
            ..Self::of_create(endpoint, request)
        }
    }

    /// Whether it creates or updates an object of a built-in kind, other than through a subresource.
    pub(crate) fn writes_builtin(&self) -> bool {
        !self.endpoint.is_custom() && self.subresource.is_empty() && self.deletion.is_none()
    }

    /// As `writes_builtin`, for one type, such as `ingresses.networking.k8s.io`.
    pub(super) fn writes(&self, resource: &str) -> bool {
        self.endpoint.resource.as_str() == resource && self.writes_builtin()
    }

    pub(super) fn creates(&self, resource: &str) -> bool {
        self.writes(resource) && self.old.is_none()
    }

    pub(super) fn updates(&self, resource: &str, subresource: &str) -> bool {
        self.subresource == subresource
            && self.old.is_some()
            && self.endpoint.resource.as_str() == resource
    }

    /// A plugin's refusal. An object that has no name yet goes by its `generateName`.
    pub(super) fn forbid(&self, object: &Value, why: impl Into<String>) -> ApiError {
        let mut key = self.key(object);
        if key.name.is_empty() {
            key = key
                .resource
                .key(&key.namespace, object.meta_str("generateName"));
        }
        ApiError::Forbidden {
            key,
            why: why.into(),
        }
    }

    /// Whether the hooks see an object of the endpoint's own kind, which has to be converted for them.
    pub(crate) fn shows_own_kind(&self) -> bool {
        self.addressee.is_none() && self.subresource != "scale"
    }

    pub(crate) fn key(&self, object: &Value) -> ObjectKey {
        let named = self.old.unwrap_or(object);
        let own = || {
            self.endpoint
                .resource
                .key(named.meta_str("namespace"), named.meta_str("name"))
        };
        self.addressee.cloned().unwrap_or_else(own)
    }

    /// The `AdmissionRequest` for a hook that asked for `version`, with the objects as that shows them.
    pub(crate) fn describe(
        &self,
        key: &ObjectKey,
        version: &ResourceType,
        [object, old]: [Value; 2],
    ) -> Value {
        let resource = |of: &ResourceType| json!({"group": of.group(), "version": of.version, "resource": of.resource.plural()});
        let kind = |of: &ResourceType| {
            let (api_version, kind) = if self.shows_own_kind() {
                (of.api_version.as_str(), of.kind.as_str())
            } else {
                (object.text("apiVersion"), object.text("kind"))
            };
            let (group, version) = split_api_version(api_version);
            json!({"group": group, "version": version, "kind": kind})
        };
        let mut described = json!({
            "uid": Uuid::new_v4().to_string(),
            "kind": kind(version),
            "resource": resource(version),
            "requestKind": kind(self.endpoint),
            "requestResource": resource(self.endpoint),
            "operation": self.operation,
            "userInfo": self.request.user.info(),
            "dryRun": self.request.dry_run,
            "options": self.options(),
        });
        let namespace = if key.resource.is_namespaces() {
            &key.name
        } else {
            &key.namespace
        };
        let texts = [
            ("name", &*key.name),
            ("namespace", namespace),
            ("subResource", self.subresource),
            ("requestSubResource", self.subresource),
        ];
        for (field, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
            described.put(field, text);
        }
        described.put("object", object);
        described.put("oldObject", old);
        described
    }

    fn options(&self) -> Value {
        let request = self.request;
        let mut options = match self.deletion {
            Some(deletion) => json!({
                "kind": "DeleteOptions",
                "gracePeriodSeconds": deletion.grace_period,
                "propagationPolicy": deletion.propagation,
                "preconditions": Some(json!(deletion.preconditions)).filter(|given| *given != json!({})),
            }),
            None => json!({
                "kind": if self.old.is_some() { "UpdateOptions" } else { "CreateOptions" },
                "fieldManager": request.names_manager.then_some(&request.manager),
                "fieldValidation": (request.validation != FieldValidation::Warn).then(|| format!("{:?}", request.validation)),
            }),
        };
        options.put("apiVersion", "meta.k8s.io/v1");
        options.put("dryRun", request.dry_run.then(|| json!(["All"])));
        if let Some(fields) = options.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        options
    }
}
