//! The settings of a server.

use std::collections::HashMap;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::sync::Notify;

use super::{AuditSettings, Error, Limits, Server};
use crate::codec::manifests::Manifest;
use crate::controllers::workloads::Outcomes;
use crate::meta::{BackupMetrics, Clock};
use crate::registry::ControlPlane;
use crate::store::Store;

/// Wraps the routes of a server, inside its authentication.
pub(crate) type Wrapper = Arc<dyn Fn(Router) -> Router + Send + Sync>;

/// The settings of a [`Server`]. Each method matches a flag of `crdlite serve`.
///
/// Unless told otherwise, a server keeps its data in memory, listens on a free port of loopback
/// and writes no file.
#[derive(Clone)]
#[must_use]
pub struct ServerBuilder {
    pub(crate) database: String,
    pub(crate) auto_upgrade: bool,
    /// A store to use in place of `database`. It outlives the server.
    pub(crate) store: Option<Store>,
    pub(crate) listen: String,
    /// A socket to use in place of `listen`, so that a restart never gives its port up.
    pub(crate) socket: Option<Arc<TcpListener>>,
    pub(crate) kubeconfig: Option<PathBuf>,
    pub(crate) manifest_paths: Vec<PathBuf>,
    pub(crate) manifests: Vec<Manifest>,
    pub(crate) plain_http: bool,
    pub(crate) tls_files: Option<(PathBuf, PathBuf)>,
    pub(crate) tls_names: Vec<String>,
    pub(crate) client_ca_file: Option<PathBuf>,
    pub(crate) token_file: Option<PathBuf>,
    pub(crate) authentication_config: Option<PathBuf>,
    pub(crate) encryption_config: Option<PathBuf>,
    pub(crate) rotate_token: bool,
    /// Has the server read its files again.
    pub(crate) reload: Arc<Notify>,
    pub(crate) shutdown_delay: Duration,
    pub(crate) backup_metrics: Option<BackupMetrics>,
    pub(crate) webhook_services: HashMap<String, String>,
    pub(crate) garbage_collector: bool,
    /// As it was given. The start reads it into `control_plane`.
    pub(crate) kubernetes_version: Option<String>,
    pub(crate) control_plane: ControlPlane,
    pub(crate) audit: AuditSettings,
    pub(crate) limits: Limits,
    pub(crate) simulate_workloads: bool,
    /// What a test wants of those workloads.
    pub(crate) outcomes: Outcomes,
    pub(crate) clock: Clock,
    pub(crate) wrapper: Option<Wrapper>,
}

impl Default for ServerBuilder {
    fn default() -> Self {
        Self {
            database: ":memory:".to_owned(),
            auto_upgrade: true,
            store: None,
            listen: "127.0.0.1:0".to_owned(),
            socket: None,
            kubeconfig: None,
            manifest_paths: Vec::new(),
            manifests: Vec::new(),
            plain_http: false,
            tls_files: None,
            tls_names: Vec::new(),
            client_ca_file: None,
            token_file: None,
            authentication_config: None,
            encryption_config: None,
            rotate_token: false,
            reload: Arc::default(),
            shutdown_delay: Duration::ZERO,
            backup_metrics: None,
            webhook_services: HashMap::new(),
            garbage_collector: true,
            kubernetes_version: None,
            control_plane: ControlPlane::default(),
            audit: AuditSettings::default(),
            limits: Limits::default(),
            simulate_workloads: false,
            outcomes: Outcomes::default(),
            clock: Clock::system(),
            wrapper: None,
        }
    }
}

impl ServerBuilder {
    /// Where the data lives: the path of a SQLite file, `:memory:`, or a `postgres://` URL.
    pub fn database(mut self, database: impl Into<String>) -> Self {
        self.database = database.into();
        self
    }

    /// Whether a database of an older format is upgraded at start, or refused. On by default.
    pub fn auto_upgrade(mut self, enabled: bool) -> Self {
        self.auto_upgrade = enabled;
        self
    }

    /// The `HOST:PORT` to listen on. Port 0 picks a free one.
    pub fn listen(mut self, address: impl Into<String>) -> Self {
        self.listen = address.into();
        self
    }

    /// Writes the administrator's kubeconfig there once the server is ready. A file that crdlite
    /// did not write is never replaced.
    pub fn write_kubeconfig(mut self, path: impl Into<PathBuf>) -> Self {
        self.kubeconfig = Some(path.into());
        self
    }

    /// Applies a file of YAML or JSON, or a folder of them, before the server is ready.
    pub fn apply(mut self, path: impl Into<PathBuf>) -> Self {
        self.manifest_paths.push(path.into());
        self
    }

    /// Serves without TLS and takes every caller for the administrator. For loopback only.
    pub fn plain_http(mut self, plain: bool) -> Self {
        self.plain_http = plain;
        self
    }

    /// Serves this PEM certificate chain and key in place of a generated certificate.
    pub fn tls_files(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.tls_files = Some((certificate.into(), key.into()));
        self
    }

    /// Adds a host name or an IP address to the generated certificate.
    pub fn tls_san(mut self, name: impl Into<String>) -> Self {
        self.tls_names.push(name.into());
        self
    }

    /// Accepts client certificates that one of the authorities in this PEM file signed. The common
    /// name is the user and each organisation a group.
    pub fn client_ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.client_ca_file = Some(path.into());
        self
    }

    /// Accepts the bearer tokens of this file, whose lines are `token,user,uid,"group1,group2"`.
    pub fn token_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.token_file = Some(path.into());
        self
    }

    /// Accepts the tokens of the OpenID Connect issuers in this AuthenticationConfiguration.
    pub fn authentication_config(mut self, path: impl Into<PathBuf>) -> Self {
        self.authentication_config = Some(path.into());
        self
    }

    /// Encrypts the types in this EncryptionConfiguration, and the server's own keys, in the database.
    pub fn encryption_provider_config(mut self, path: impl Into<PathBuf>) -> Self {
        self.encryption_config = Some(path.into());
        self
    }

    /// How long [`Server::shutdown`] first goes on serving with `/readyz` failing, so that a load balancer can drain.
    pub fn shutdown_delay_duration(mut self, delay: Duration) -> Self {
        self.shutdown_delay = delay;
        self
    }

    /// Replaces the administrator's token at start.
    pub fn rotate_token(mut self, rotate: bool) -> Self {
        self.rotate_token = rotate;
        self
    }

    /// Says at which `HOST:PORT` the webhooks that name this Service listen.
    pub fn webhook_service(
        mut self,
        namespace: impl Into<String>,
        name: impl Into<String>,
        address: impl Into<String>,
    ) -> Self {
        let service = format!("{}/{}", namespace.into(), name.into());
        self.webhook_services.insert(service, address.into());
        self
    }

    /// Whether objects whose owners are gone are deleted. On by default.
    pub fn garbage_collector(mut self, enabled: bool) -> Self {
        self.garbage_collector = enabled;
        self
    }

    /// Records requests in this file, in Kubernetes' audit format. `-` is standard output.
    pub fn audit_log_path(mut self, path: impl Into<PathBuf>) -> Self {
        self.audit.path = Some(path.into());
        self
    }

    /// An `audit.k8s.io/v1` Policy. Without one, the audit log has the metadata of every request.
    pub fn audit_policy_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.audit.policy_file = Some(path.into());
        self
    }

    /// The version of Kubernetes to answer as, from `1.34`, the default, to `1.37`.
    pub fn kubernetes_version(mut self, version: impl Into<String>) -> Self {
        self.kubernetes_version = Some(version.into());
        self
    }

    /// Whether there is a Node, workloads get ready Pods, Jobs complete and claims bind. Nothing is run.
    pub fn simulate_workloads(mut self, enabled: bool) -> Self {
        self.simulate_workloads = enabled;
        self
    }

    /// Bounds on connections, requests, memory and history.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Starts the server on the current tokio runtime and returns once it is ready.
    pub async fn start(self) -> Result<Server, Error> {
        Server::start(self).await
    }
}
