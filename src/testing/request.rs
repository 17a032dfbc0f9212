//! One entry in the log of requests.

use std::sync::Arc;

use axum::http::header::USER_AGENT;
use serde::Serialize;

use crate::http::request_info::RequestInfo;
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
    /// Who sent it.
    pub user: String,
    /// Its `User-Agent` header.
    pub user_agent: String,
    /// The status code of the answer; none until it is answered.
    pub code: Option<u16>,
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
}
