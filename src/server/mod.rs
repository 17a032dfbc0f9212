//! Configuration, certificates, start-up and shutdown: wires the rest together.

mod activity;
mod audit;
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
mod tls;
mod token_file;
mod upload;
mod websocket;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub(crate) use audit::AuditSettings;
pub use builder::ServerBuilder;
pub use error::Error;
pub use limits::Limits;

use crate::codec::manifests::Manifest;
use crate::controllers::Controllers;
use crate::http::audit::{Auditor, LogFile, Policy};
use crate::http::authenticate::Authenticator;
use crate::http::gate::Gate;
use crate::http::{self, health};
use crate::meta::Metrics;
use crate::registry::{Registry, RegistryOptions, User};
use crate::store::{Database, Store};
use connection::Connections;
use credentials::Credentials;
use kubeconfig::Kubeconfig;
use overload::Load;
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

    /// Ends watches, gives other requests half a second to finish, and closes the database.
    pub async fn shutdown(self) {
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
        match Self::wire(settings, inputs, &store, &tasks).await {
            Ok((address, access, registry, controllers)) => Ok(Self {
                address,
                access,
                registry,
                store,
                controllers,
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
            metrics: Metrics::default(),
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

        let admin = credentials::AdminToken::new(store.clone(), &credentials);
        let token = match settings.rotate_token {
            true => admin.rotate().await?,
            false => credentials.token.clone(),
        };
        let address = inputs.listener.local_addr().map_err(Error::system)?;
        let tls = inputs.tls.map(|tls| tls.serve(&credentials, address));
        let (acceptor, trust) = tls.transpose()?.unzip();
        let access = Kubeconfig::new(address, trust, token);

        let authenticator = Arc::new(Authenticator::new(admin.current(), inputs.tokens));
        let mut routes = http::router(
            registry.clone(),
            authenticator.clone(),
            tasks.shutdown.clone(),
        )
        .merge(health::routes(store.clone(), tasks.shutdown.clone()))
        .merge(admin.clone().routes());
        let mut refusals = http::gate::refusals();
        if let Some(wrap) = &settings.wrapper {
            (routes, refusals) = (wrap(routes), wrap(refusals));
        }
        let connections = Arc::new(Connections {
            routes,
            refusals,
            acceptor,
            auditor: inputs
                .audit
                .map(|(policy, file)| Auditor::start(policy, file, &tasks.tracker)),
            gate: Gate {
                authenticator,
                tokens: registry.tokens.clone(),
                authorizer: registry.authorizer.clone(),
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
        if !matches!(inputs.database, Database::Memory | Database::File(_)) {
            tracker.spawn(shutdown.clone().run_until_cancelled_owned(admin.follow()));
        }
        if let Some(path) = &settings.kubeconfig {
            kubeconfig::write(path, &access.to_yaml())?;
        }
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
    let store = Store::open(database, options).await;
    store.map_err(Error::database)
}

/// What the settings name, read and checked.
struct Inputs {
    database: Database,
    manifests: Vec<Manifest>,
    tls: Option<TlsSettings>,
    tokens: Vec<(String, User)>,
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
        let tokens = settings.token_file.as_deref().map(token_file::read);
        Ok(Self {
            database: Database::parse(&settings.database),
            manifests,
            tls: TlsSettings::read(settings)?,
            tokens: tokens.transpose()?.unwrap_or_default(),
            listener: listener::open(settings).await?,
            audit: settings.audit.open()?,
        })
    }
}

/// Every task of a server. The store is closed after the last of them has ended.
struct Tasks {
    tracker: TaskTracker,
    shutdown: CancellationToken,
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
            closer,
        }
    }

    async fn stop(self) {
        self.shutdown.cancel();
        // An error means that the runtime is going down, and the tasks with it.
        let _ = self.closer.await;
    }
}
