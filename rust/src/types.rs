//! What the controls give back.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

/// One user's way to a test server. Its file goes with the server.
#[derive(Clone, Debug, Deserialize)]
pub struct Kubeconfig {
    path: PathBuf,
}

impl Kubeconfig {
    /// The file, for `KUBECONFIG`.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// A request that the server received. A text that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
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
}

/// A user's rights, compared with the requests of it that are in the log.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RbacReport {
    /// What it asked for and no role allowed.
    pub denied: Vec<Right>,
    /// What its roles allow and it never did.
    pub unused: Vec<Right>,
    /// The least ClusterRole that allows what it did.
    pub cluster_role: Value,
}

/// One verb on one resource. A text that does not apply is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[non_exhaustive]
pub struct Right {
    /// The API group, such as `apps`.
    pub group: String,
    /// The plural, perhaps with a subresource: `widgets/status`.
    pub resource: String,
    /// Such as `list`.
    pub verb: String,
    /// The namespace of the request, or of the binding.
    pub namespace: String,
    /// The name in the request, or the one that the grant is limited to.
    pub name: String,
    /// What grants an unused right, such as `Role/reader`.
    pub role: String,
}

/// What a test's webhooks serve. All those of one server share it, and its files go with the server.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct WebhookCertificate {
    /// The PEM file `tls.crt`.
    pub certificate: PathBuf,
    /// The PEM file `tls.key`, in the same folder.
    pub key: PathBuf,
}
