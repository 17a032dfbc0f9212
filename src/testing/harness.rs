//! A server with the controls that tests need. `TestServer` and `serve --testing` both drive it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use axum::Router;
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::{OnceCell, RwLock, RwLockReadGuard};

use super::intercept::Interceptor;
use super::webhook::WebhookCertificate;
use crate::codec::Decoded;
use crate::codec::manifests::Manifest;
use crate::meta::{ApiError, Lookup, Object};
use crate::registry::{Input, Part, Registry, Request};
use crate::server::kubeconfig::Kubeconfig;
use crate::server::{listener, manifests, open_store};
use crate::store::Database;
use crate::{Error, Server, ServerBuilder};

/// How long a restart waits to lead again. Another replica may have taken over.
const LEAD_PATIENCE: Duration = Duration::from_secs(5);

/// Makes the routes that offer the controls over HTTP.
type ControlRoutes = fn(Weak<Harness>) -> Router;

pub(crate) struct Harness {
    /// For restarts. They hold the socket, and a database in memory, between two servers.
    pub(super) settings: ServerBuilder,
    running: Arc<RwLock<Option<Server>>>,
    pub(super) interceptor: Arc<Interceptor>,
    pub(super) webhook_certificate: OnceCell<WebhookCertificate>,
    /// Holds the files that controls hand out. It is made for the first of them.
    folder: OnceLock<TempDir>,
}

impl Harness {
    pub(crate) async fn start(
        mut settings: ServerBuilder,
        controls: Option<ControlRoutes>,
    ) -> Result<(Arc<Self>, Kubeconfig), Error> {
        // Servers that start from clones of one builder must not share them.
        settings.outcomes = Default::default();
        let socket = listener::open(&settings).await?.into_std();
        settings.socket = Some(Arc::new(socket.map_err(Error::system)?));
        if let memory @ Database::Memory = Database::parse(&settings.database) {
            settings.store = Some(open_store(&memory, &settings).await?);
        }
        let harness = Arc::new_cyclic(|harness: &Weak<Self>| {
            let interceptor = Arc::new(Interceptor::default());
            let (harness, around) = (harness.clone(), interceptor.clone());
            settings.wrapper = Some(Arc::new(move |api| {
                let controls = controls.map(|routes| routes(harness.clone()));
                controls
                    .unwrap_or_default()
                    .fallback_service(around.wrap(api))
            }));
            let settings = ServerBuilder {
                manifest_paths: Vec::new(),
                manifests: Vec::new(),
                kubeconfig: None,
                rotate_token: false,
                shutdown_delay: Duration::ZERO,
                ..settings.clone()
            };
            let running = Arc::default();
            Self {
                settings,
                running,
                interceptor,
                webhook_certificate: OnceCell::new(),
                folder: OnceLock::new(),
            }
        });
        let mut running = harness.running.clone().write_owned().await;
        let access = running.insert(settings.start().await?).access.clone();
        Ok((harness, access))
    }

    pub(super) async fn server(&self) -> Result<RwLockReadGuard<'_, Server>, Error> {
        RwLockReadGuard::try_map(self.running.read().await, Option::as_ref)
            .map_err(|_| Error::system("the server is not running"))
    }

    /// Not the server itself, so that a control which waits does not hold a restart up.
    pub(super) async fn registry(&self) -> Result<Arc<Registry>, Error> {
        Ok(self.server().await?.registry.clone())
    }

    /// None during a restart.
    pub(super) fn registry_now(&self) -> Option<Arc<Registry>> {
        Some(self.running.try_read().ok()?.as_ref()?.registry.clone())
    }

    /// A folder that only its owner can enter, and that goes with the server.
    pub(super) fn folder(&self) -> Result<&Path, Error> {
        if let Some(folder) = self.folder.get() {
            return Ok(folder.path());
        }
        let mut private = tempfile::Builder::new();
        private.prefix("crdlite-");
        #[cfg(unix)]
        private.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let made = private.tempdir().map_err(Error::system)?;
        Ok(self.folder.get_or_init(|| made).path())
    }

    /// A path in that folder which no file has.
    pub(super) fn new_path(&self, extension: &str) -> Result<PathBuf, Error> {
        let name = format!("{}.{extension}", uuid::Uuid::new_v4());
        Ok(self.folder()?.join(name))
    }

    pub(super) async fn apply(&self, found: Vec<Manifest>) -> Result<(), Error> {
        manifests::apply(&self.server().await?.registry, found).await
    }

    /// As `apply`, and then each `status` is written too.
    pub(super) async fn seed(&self, found: Vec<Manifest>) -> Result<(), Error> {
        self.apply(found.clone()).await?;
        let registry = self.registry().await?;
        for manifest in found.iter().filter(|one| one.object.has("status")) {
            let written = apply_status(&registry, &manifest.object).await;
            written.map_err(|cause| Error::Manifest(format!("{}: {cause}", manifest.origin)))?;
        }
        Ok(())
    }

    pub(super) async fn settle(&self) -> Result<(), Error> {
        self.server().await?.controllers.settle().await;
        Ok(())
    }

    pub(super) async fn advance(&self, by: Duration) -> Result<(), Error> {
        // First, so that a period which has just been asked for counts from before the jump.
        self.settle().await?;
        if !self.settings.clock.advance(by) {
            return Err(Error::Settings(
                "the system's clock cannot be advanced".to_owned(),
            ));
        }
        self.settle().await
    }

    pub(super) async fn compact(&self) -> Result<(), Error> {
        let expired = self.server().await?.store.expire_history().await;
        self.interceptor.watches.drop_all();
        expired.map_err(Error::database)
    }

    /// Copies the database to a SQLite file, which the caller removes.
    pub(super) async fn snapshot(&self) -> Result<PathBuf, Error> {
        let path = self.new_path("db")?;
        let copied = self.server().await?.store.copy_to(&path).await;
        copied.map_err(Error::database)?;
        Ok(path)
    }

    /// Once this returns, new connections wait for the next server, which the result starts.
    pub(super) async fn begin_restart(&self) -> impl Future<Output = Result<(), Error>> + use<> {
        let mut running = self.running.clone().write_owned().await;
        let (old, settings) = (running.take(), self.settings.clone());
        let has_led = old
            .as_ref()
            .is_some_and(|old| *old.store.leading().borrow());
        old.iter().for_each(Server::begin_shutdown);
        async move {
            if let Some(old) = old {
                old.shutdown().await;
            }
            let server = running.insert(settings.start().await?);
            // On PostgreSQL its controllers run only once it leads again, and until then seem to have no work.
            if has_led {
                let mut leading = server.store.leading();
                let _ = tokio::time::timeout(LEAD_PATIENCE, leading.wait_for(|leads| *leads)).await;
            }
            Ok(())
        }
    }

    #[cfg(feature = "cli")]
    pub(crate) async fn shutdown(&self) {
        if let Some(server) = self.running.write().await.take() {
            server.shutdown().await;
        }
    }

    /// Lets go of the database without waiting for clients, whose thread may be the one that waits.
    pub(super) async fn abandon(&self) {
        if let Some(server) = self.running.write().await.take() {
            server.begin_shutdown();
            server.store.close().await;
        }
    }
}

async fn apply_status(registry: &Registry, object: &serde_json::Value) -> Result<(), ApiError> {
    let api_version = object.text("apiVersion");
    let kind = object.text("kind");
    let endpoint = registry.catalog.endpoint_of_kind(api_version, kind).await?;
    let endpoint = endpoint.ok_or(ApiError::NoRoute)?;
    // Without the subresource, the status is stored already. That of a CRD or a namespace is the server's.
    let resource = &endpoint.resource;
    if !endpoint.has_status || resource.is_definitions() || resource.is_namespaces() {
        return Ok(());
    }
    let namespace = match object.meta_str("namespace") {
        "" => "default",
        namespace => namespace,
    };
    let key = endpoint.key(namespace, object.meta_str("name"));
    let value = json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": &*key.name},
        "status": object["status"],
    });
    let config = Decoded {
        value,
        duplicates: Vec::new(),
    };
    let input = Input::Apply {
        config,
        force: true,
    };
    let request = Request::internal("crdlite");
    let written = registry
        .writer
        .update(&endpoint, &key, Part::Status, input, &request);
    written.await.map(drop)
}
