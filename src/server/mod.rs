//! Configuration, certificates, start-up and shutdown: wires the rest together.

mod activity;
mod audit;
mod authority;
mod builder;
mod coalescing;
mod connection;
#[cfg(feature = "cli")]
pub(crate) mod conversion_webhook;
mod credentials;
mod download;
mod error;
pub(crate) mod kubeconfig;
mod limits;
pub(crate) mod listener;
pub(crate) mod manifests;
mod overload;
mod reload;
mod rotation;
mod security;
mod tls;
mod token_file;
mod unescaped;
mod upload;
mod websocket;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub(crate) use audit::AuditSettings;
pub use builder::ServerBuilder;
pub use error::Error;
pub use limits::Limits;
pub(crate) use reload::read_keyring;
#[cfg(feature = "cli")]
pub(crate) use rotation::DEFAULT_OVERLAP_SECONDS;

use crate::access::oidc::Issuers;
use crate::codec::manifests::Manifest;
use crate::controllers::Controllers;
use crate::http::audit::{Auditor, LogFile, Policy};
use crate::http::authenticate::Authenticator;
use crate::http::gate::Gate;
use crate::http::metrics::requests::RequestMetrics;
use crate::http::{self, health};
use crate::meta::Metrics;
use crate::registry::{Registry, RegistryOptions, User};
use crate::store::{Database, Store};
use connection::Connections;
use credentials::Credentials;
use kubeconfig::Kubeconfig;
use overload::Load;
use reload::{Files, Reloader, read_settings};
use rotation::Rotation;
use security::Security;
use tls::TlsSettings;

/// The stack of the threads that crdlite starts: room for the deepest object in an unoptimised build.
pub(crate) const STACK_BYTES: usize = 8 << 20;

const FIRST_PASS: std::time::Duration = std::time::Duration::from_secs(10);

/// A running API server, for embedding in a program.
///
/// It runs on the tokio runtime that started it. It has no global state, and installs no logger,
/// signal handler or process-wide TLS provider. Dropping it stops its tasks;
/// [`shutdown`](Self::shutdown) also waits until they are gone and the database is closed.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), crdlite::Error> {
/// let server = crdlite::Server::builder().database(":memory:").start().await?;
/// assert!(server.url().starts_with("https://127.0.0.1:"));
/// server.shutdown().await;
/// # Ok(()) }
/// ```
pub struct Server {
    address: SocketAddr,
    pub(crate) access: Kubeconfig,
    pub(crate) registry: Arc<Registry>,
    pub(crate) store: Store,
    pub(crate) controllers: Controllers,
    shutdown_delay: Duration,
    tasks: Tasks,
}

impl Server {
    /// The default settings, to change and then start.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// The address that the server listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL at which this host reaches the server.
    pub fn url(&self) -> &str {
        &self.access.url
    }

    /// The administrator's kubeconfig, as YAML, with the token that held at start.
    pub fn kubeconfig(&self) -> String {
        self.access.to_yaml()
    }

    /// After the shutdown delay: ends watches, gives other requests half a second to finish, and closes the database.
    pub async fn shutdown(self) {
        if !self.shutdown_delay.is_zero() {
            self.tasks.is_draining.store(true, Ordering::Relaxed);
            tokio::time::sleep(self.shutdown_delay).await;
        }
        self.tasks.stop().await;
    }

    /// Takes no more connections or requests from now on.
    pub(crate) fn begin_shutdown(&self) {
        self.tasks.shutdown.cancel();
    }

    /// Cancelled once the server begins to stop.
    pub(crate) fn stopping(&self) -> CancellationToken {
        self.tasks.shutdown.clone()
    }

    async fn start(mut settings: ServerBuilder) -> Result<Self, Error> {
        // All that can be checked comes first, so that a refused start changes nothing.
        if let Some(version) = &settings.kubernetes_version {
            settings.control_plane.features.version = version.parse().map_err(Error::Settings)?;
        }
        let inputs = Inputs::read(&settings).await?;
        let store = match &settings.store {
            Some(lent) => lent.clone(),
            None => open_store(&inputs.database, &settings).await?,
        };
        let tasks = Tasks::new(settings.store.is_none().then(|| store.clone()));
        let shutdown_delay = settings.shutdown_delay;
        match Self::wire(settings, inputs, &store, &tasks).await {
            Ok((address, access, registry, controllers)) => Ok(Self {
                address,
                access,
                registry,
                store,
                controllers,
                shutdown_delay,
                tasks,
            }),
            Err(error) => {
                tasks.stop().await;
                Err(error)
            }
        }
    }

    async fn wire(
        settings: ServerBuilder,
        inputs: Inputs,
        store: &Store,
        tasks: &Tasks,
    ) -> Result<(SocketAddr, Kubeconfig, Arc<Registry>, Controllers), Error> {
        let options = RegistryOptions {
            tool_plugin: crate::admin::migration::RequesterPlugin::boxed,
            clock: settings.clock,
            metrics: Metrics {
                backups: settings.backup_metrics,
                ..Metrics::default()
            },
            garbage_collector: settings.garbage_collector,
            control_plane: settings.control_plane,
            webhook_services: settings.webhook_services,
        };
        // Together, so that a new database gets its first rows in one commit.
        let (credentials, registry) = tokio::join!(
            Credentials::load(store),
            Registry::open(store.clone(), options)
        );
        let (credentials, registry) = (credentials?, registry.map_err(Error::database)?);
        manifests::apply(&registry, inputs.manifests).await?;

        let address = inputs.listener.local_addr().map_err(Error::system)?;
        let security = Security::new(store.clone(), address, credentials, inputs.tls)?;
        if settings.rotate_token {
            let token = credentials::new_token()?;
            security
                .rotate(|stored| stored.token.clone_from(&token))
                .await?;
        }
        let authenticator =
            Authenticator::new(security.admin_token.clone(), registry.metrics.clone());
        authenticator.set_listed(inputs.tokens);
        authenticator.set_issuers(inputs.issuers);
        let authenticator = Arc::new(authenticator);
        let rotation = Rotation {
            security: security.clone(),
            tokens: registry.tokens.clone(),
            uses_authority: security.tls.is_some() && settings.tls_files.is_none(),
        };
        let reloader = Reloader {
            security: security.clone(),
            authenticator: authenticator.clone(),
            store: store.clone(),
            metrics: registry.metrics.clone(),
            requested: settings.reload,
        };

        let mut routes = http::router(
            registry.clone(),
            authenticator.clone(),
            tasks.shutdown.clone(),
        )
        .merge(health::routes(
            store.clone(),
            tasks.shutdown.clone(),
            tasks.is_draining.clone(),
        ))
        .merge(rotation.routes());
        let mut refusals = http::gate::refusals();
        if let Some(wrap) = &settings.wrapper {
            (routes, refusals) = (wrap(routes), wrap(refusals));
        }
        let connections = Arc::new(Connections {
            routes,
            refusals,
            tls: security.tls.clone(),
            metrics: RequestMetrics::new(registry.metrics.clone(), registry.catalog.clone()),
            is_draining: tasks.is_draining.clone(),
            auditor: inputs
                .audit
                .map(|(policy, file)| Auditor::start(policy, file, &tasks.tracker)),
            gate: Gate {
                authenticator,
                tokens: registry.tokens.clone(),
                authorizer: registry.authorizer.clone(),
                scrapers: Default::default(),
            },
            limits: settings.limits,
            load: Load::new(&settings.limits, &registry.metrics.overload_refusals),
            tracker: tasks.tracker.clone(),
            shutdown: tasks.shutdown.clone(),
        });

        let (tracker, shutdown) = (&tasks.tracker, &tasks.shutdown);
        let simulated = settings.simulate_workloads.then_some(settings.outcomes);
        let controllers =
            Controllers::start(registry.clone(), tracker, shutdown.clone(), simulated);
        tracker.spawn(listener::accept(inputs.listener, connections));
        if settings.simulate_workloads {
            // So that the first client finds the Node. Other writers must not hold the start up for long.
            let _ = tokio::time::timeout(FIRST_PASS, controllers.settle()).await;
        }
        let is_shared = matches!(inputs.database, Database::Postgres(_));
        tracker.spawn(
            shutdown
                .clone()
                .run_until_cancelled_owned(Box::pin(security.clone().follow(is_shared))),
        );
        tracker.spawn(
            shutdown
                .clone()
                .run_until_cancelled_owned(Box::pin(reloader.run(inputs.files))),
        );
        let access = security.publish(settings.kubeconfig).await?;
        Ok((address, access, registry, controllers))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut server = f.debug_struct("Server");
        server.field("url", &self.url()).finish_non_exhaustive()
    }
}

pub(crate) async fn open_store(
    database: &Database,
    settings: &ServerBuilder,
) -> Result<Store, Error> {
    let mut options = settings.limits.for_store();
    options.auto_upgrade = settings.auto_upgrade;
    options.clock = settings.clock.clone();
    options.keyring = read_keyring(settings.encryption_config.as_deref())?.into();
    let store = Store::open(database, options).await;
    store.map_err(Error::database)
}

/// What the settings name, read and checked.
struct Inputs {
    database: Database,
    manifests: Vec<Manifest>,
    tls: Option<TlsSettings>,
    tokens: Vec<(String, User)>,
    issuers: Issuers,
    files: Files,
    listener: tokio::net::TcpListener,
    audit: Option<(Policy, LogFile)>,
}

impl Inputs {
    async fn read(settings: &ServerBuilder) -> Result<Self, Error> {
        if let Some(path) = &settings.kubeconfig {
            kubeconfig::check_replaceable(path)?;
        }
        let mut manifests = manifests::read(&settings.manifest_paths)?;
        manifests.extend(settings.manifests.iter().cloned());
        let files = Files::note(settings);
        let read_issuers =
            |path| read_settings(path, |text| Issuers::parse(text, &Issuers::default()));
        let issuers = settings.authentication_config.as_deref().map(read_issuers);
        let tokens = settings.token_file.as_deref().map(token_file::read);
        Ok(Self {
            database: Database::parse(&settings.database),
            manifests,
            tls: TlsSettings::read(settings)?,
            tokens: tokens.transpose()?.unwrap_or_default(),
            issuers: issuers.transpose()?.unwrap_or_default(),
            files,
            listener: listener::open(settings).await?,
            audit: settings.audit.open()?,
        })
    }
}

/// Every task of a server. The store is closed after the last of them has ended.
struct Tasks {
    tracker: TaskTracker,
    shutdown: CancellationToken,
    is_draining: Arc<AtomicBool>,
    closer: JoinHandle<()>,
    _stop_on_drop: DropGuard,
}

impl Tasks {
    fn new(store: Option<Store>) -> Self {
        let (tracker, shutdown) = (TaskTracker::new(), CancellationToken::new());
        let (tasks, stopping) = (tracker.clone(), shutdown.clone());
        let closer = tokio::spawn(async move {
            stopping.cancelled().await;
            tasks.close();
            tasks.wait().await;
            if let Some(store) = store {
                store.close().await;
            }
        });
        Self {
            tracker,
            _stop_on_drop: shutdown.clone().drop_guard(),
            shutdown,
            is_draining: Arc::default(),
            closer,
        }
    }

    async fn stop(self) {
        self.shutdown.cancel();
        // An error means that the runtime is going down, and the tasks with it.
        let _ = self.closer.await;
    }
}
