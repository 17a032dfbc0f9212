//! A server with the controls that tests need. `TestServer` and `serve --testing` both drive it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Router;
use tokio::sync::{RwLock, RwLockReadGuard};

use super::intercept::Interceptor;
use crate::codec::manifests::Manifest;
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
    settings: ServerBuilder,
    running: Arc<RwLock<Option<Server>>>,
    pub(super) interceptor: Arc<Interceptor>,
}

impl Harness {
    pub(crate) async fn start(
        mut settings: ServerBuilder,
        controls: Option<ControlRoutes>,
    ) -> Result<(Arc<Self>, Kubeconfig), Error> {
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

    pub(super) async fn apply(&self, found: Vec<Manifest>) -> Result<(), Error> {
        manifests::apply(&self.server().await?.registry, found).await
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
        self.interceptor.drop_watches();
        expired.map_err(Error::database)
    }

    /// The database, as a SQLite file.
    pub(super) async fn snapshot(&self) -> Result<Vec<u8>, Error> {
        let dir = tempfile::tempdir().map_err(Error::system)?;
        let path = dir.path().join("snapshot.db");
        let copied = self.server().await?.store.copy_to(&path).await;
        copied.map_err(Error::database)?;
        std::fs::read(&path).map_err(|cause| Error::file(&path, cause))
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
