//! One entry in the log of requests.

use std::sync::Arc;

use axum::http::header::USER_AGENT;
use serde::Serialize;

use crate::http::request_info::RequestInfo;
use crate::meta::{ApiError, GroupResource};
use crate::registry::User;

/// A request that the server received. A text that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Request {
    /// The HTTP method.
    pub method: String,
    /// The path, with its query.
    pub path: String,
    /// `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The API group, such as `example.com`.
    pub group: String,
    /// The plural, such as `widgets`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The namespace in the path.
    pub namespace: String,
    /// The name in the path. That of a create has none.
    pub name: String,
    /// Who sent it. It is empty if the credentials were refused.
    pub user: String,
    /// Its `User-Agent` header.
    pub user_agent: String,
    /// The status code of the answer; none until it is answered.
    pub code: Option<u16>,
    /// Whether it was refused before any route saw it. A 403 can also come from admission or a fault.
    #[serde(skip)]
    pub(super) is_denied: bool,
}

impl Request {
    pub(super) fn of(request: &axum::extract::Request) -> Self {
        let (uri, user) = (request.uri(), request.extensions().get::<Arc<User>>());
        let agent = request.headers().get(USER_AGENT);
        let seen = Self {
            method: request.method().to_string(),
            path: uri
                .path_and_query()
                .map(ToString::to_string)
                .unwrap_or_default(),
            user: user.map(|user| user.name.clone()).unwrap_or_default(),
            user_agent: agent
                .and_then(|agent| agent.to_str().ok())
                .unwrap_or_default()
                .to_owned(),
            is_denied: request.extensions().get::<ApiError>().is_some(),
            ..Self::default()
        };
        let info = request.extensions().get::<Arc<RequestInfo>>();
        let Some(RequestInfo {
            verb,
            target: Some(target),
            ..
        }) = info.map(Arc::as_ref)
        else {
            return seen;
        };
        Self {
            verb: verb.as_str().to_owned(),
            group: target.group.clone(),
            resource: target.plural.clone(),
            subresource: target.subresource.clone(),
            namespace: target.namespace.clone(),
            name: target.name.clone(),
            ..seen
        }
    }

    pub(super) fn group_resource(&self) -> GroupResource {
        GroupResource::new(&self.group, &self.resource)
    }

    /// Such as `widgets.example.com/status`.
    pub(super) fn full_resource(&self) -> String {
        match self.subresource.as_str() {
            "" => self.group_resource().to_string(),
            part => format!("{}/{part}", self.group_resource()),
        }
    }

    /// `wanted` is a plural, perhaps with its group, and perhaps with a subresource.
    pub(super) fn is_for(&self, wanted: &str) -> bool {
        let (wanted, part) = wanted
            .split_once('/')
            .unwrap_or((wanted, &self.subresource));
        part == self.subresource && names_type(wanted, &self.group_resource())
    }

    pub(super) fn is_dry_run(&self) -> bool {
        self.path.contains("dryRun=All")
    }

    pub(super) fn is_from(&self, wanted: &str) -> bool {
        names_user(wanted, &self.user)
    }
}

/// Whether a plural, with or without its group, is that of a type.
pub(super) fn names_type(wanted: &str, resource: &GroupResource) -> bool {
    let (plural, group) = wanted.split_once('.').unwrap_or((wanted, resource.group()));
    plural == resource.plural() && group == resource.group()
}

/// A service account also answers to what `kubeconfig_for` takes.
pub(super) fn names_user(wanted: &str, user: &str) -> bool {
    let account = user.strip_prefix("system:serviceaccount:");
    wanted == user || account.and_then(|rest| rest.split_once(':')) == Some(split_account(wanted))
}

/// The namespace and the name in `NAMESPACE/NAME` or `NAME`.
pub(super) fn split_account(account: &str) -> (&str, &str) {
    account.split_once('/').unwrap_or(("default", account))
}
