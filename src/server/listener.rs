//! The listening socket and its accept loop.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;

use super::connection::Connections;
use super::{Error, ServerBuilder};

const BACKLOG: u32 = 1024;

/// The wait after a failed accept, which mostly means that no file descriptor is left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) async fn open(settings: &ServerBuilder) -> Result<TcpListener, Error> {
    let failed = |cause| Error::Listen {
        address: settings.listen.clone(),
        cause,
    };
    if let Some(socket) = &settings.socket {
        return socket
            .try_clone()
            .and_then(TcpListener::from_std)
            .map_err(failed);
    }
    let address = resolve(&settings.listen).await.map_err(failed)?;
    if settings.plain_http && !address.ip().is_loopback() {
        return Err(Error::Settings(format!(
            "plain HTTP takes no credentials, so it is for loopback only, not for {address}"
        )));
    }
    bind(address).map_err(failed)
}

async fn resolve(text: &str) -> io::Result<SocketAddr> {
    let malformed = || io::Error::other("expected HOST:PORT, as in 127.0.0.1:7443");
    let (host, port) = text.rsplit_once(':').ok_or_else(malformed)?;
    if host.is_empty() || port.parse::<u16>().is_err() {
        return Err(malformed());
    }
    let found = tokio::net::lookup_host(text).await?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(malformed)
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    // A restart takes the port at once. On Windows this would share it with a running server.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves connections until shutdown. Past the limit, new ones wait in the system's backlog.
pub(super) async fn accept(listener: TcpListener, connections: Arc<Connections>) {
    let slots = connections.limits.connections;
    let slots = Arc::new(Semaphore::new(slots.clamp(1, Semaphore::MAX_PERMITS)));
    let serve = async {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let connection = connections.clone().serve(stream);
                    connections.tracker.spawn(async move {
                        connection.await;
                        drop(slot);
                    });
                }
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(cause) => {
                    tracing::warn!(%cause, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    };
    tokio::select! {
        // Shutdown first: a restart leaves the waiting connections to the next server.
        biased;
        () = connections.shutdown.cancelled() => {}
        () = serve => {}
    }
}
