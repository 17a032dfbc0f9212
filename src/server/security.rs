//! The credentials and certificates that are in force, and the one place where they change while the server runs.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::{Mutex, Notify};

use super::Error;
use super::credentials::Credentials;
use super::kubeconfig::{self, Kubeconfig};
use super::tls::{CurrentTls, TlsSettings};
use crate::http::authenticate::TokenDigest;
use crate::store::Store;

/// How long a rotation through another replica may take to reach this one.
const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Security {
    store: Store,
    address: SocketAddr,
    pub admin_token: TokenDigest,
    /// None for plain HTTP.
    pub tls: Option<CurrentTls>,
    /// Held from reading the store to putting what was read in force, so that nothing older comes back.
    state: Mutex<State>,
    rotated: Notify,
}

struct State {
    credentials: Credentials,
    tls: Option<TlsSettings>,
    access: Kubeconfig,
    /// Set once the server is ready and the file has been written.
    kubeconfig_path: Option<PathBuf>,
}

impl Security {
    pub(super) fn new(
        store: Store,
        address: SocketAddr,
        credentials: Credentials,
        tls: Option<TlsSettings>,
    ) -> Result<Arc<Self>, Error> {
        let served = tls.as_ref().map(|tls| tls.serve(&credentials, address));
        let (handshakes, trust) = served.transpose()?.unzip();
        Ok(Arc::new(Self {
            store,
            address,
            admin_token: TokenDigest::new(&credentials.token),
            tls: handshakes.map(|handshakes| Arc::new(RwLock::new(handshakes))),
            state: Mutex::new(State {
                access: Kubeconfig::new(address, trust, credentials.token.clone()),
                credentials,
                tls,
                kubeconfig_path: None,
            }),
            rotated: Notify::new(),
        }))
    }

    /// Writes the kubeconfig now, and again whenever clients must trust something else.
    pub(super) async fn publish(&self, path: Option<PathBuf>) -> Result<Kubeconfig, Error> {
        let mut state = self.state.lock().await;
        if let Some(path) = &path {
            kubeconfig::write(path, &state.access.to_yaml())?;
        }
        state.kubeconfig_path = path;
        Ok(state.access.clone())
    }

    /// Changes the stored credentials and puts them in force.
    pub(super) async fn rotate(
        &self,
        edit: impl Fn(&mut Credentials),
    ) -> Result<Credentials, Error> {
        let mut state = self.state.lock().await;
        let credentials = Credentials::update(&self.store, edit).await?;
        self.adopt(&mut state, credentials.clone())?;
        self.rotated.notify_one();
        Ok(credentials)
    }

    /// If `reread` fails, the old settings stay in force.
    pub(super) async fn change_tls(
        &self,
        reread: impl FnOnce(&mut TlsSettings) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut state = self.state.lock().await;
        state.tls.as_mut().map(reread).transpose()?;
        self.serve_anew(&mut state)
    }

    /// Picks up the end of an overlap, and on a shared database the rotations made through other replicas.
    pub(super) async fn follow(self: Arc<Self>, is_database_shared: bool) {
        loop {
            if !is_database_shared && self.state.lock().await.credentials.successor.is_none() {
                self.rotated.notified().await;
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
            let mut state = self.state.lock().await;
            // The store logs an outage itself.
            if let Ok(credentials) = Credentials::load(&self.store).await
                && let Err(error) = self.adopt(&mut state, credentials)
            {
                tracing::error!(%error, "the rotated authority is not served");
            }
        }
    }

    fn adopt(&self, state: &mut State, credentials: Credentials) -> Result<(), Error> {
        self.admin_token.set(&credentials.token);
        state.access.token.clone_from(&credentials.token);
        let old = std::mem::replace(&mut state.credentials, credentials);
        if old.trusted_authorities() == state.credentials.trusted_authorities() {
            return Ok(());
        }
        self.serve_anew(state)
    }

    fn serve_anew(&self, state: &mut State) -> Result<(), Error> {
        let (Some(settings), Some(current)) = (&state.tls, &self.tls) else {
            return Ok(());
        };
        let (handshakes, trust) = settings.serve(&state.credentials, self.address)?;
        *current.write() = handshakes;
        let is_same = state.access.trust.as_ref() == Some(&trust);
        state.access.trust = Some(trust);
        if let Some(path) = state.kubeconfig_path.as_ref().filter(|_| !is_same)
            && let Err(error) = kubeconfig::write(path, &state.access.to_yaml())
        {
            tracing::warn!(%error, "the kubeconfig does not trust the new certificate");
        }
        Ok(())
    }
}
