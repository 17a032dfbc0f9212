//! TLS to a database whose root certificate is given.
//!
//! The driver trusts the public authorities beside any given one, and takes neither a TLS configuration nor
//! an open stream. So it talks plain text to a Unix socket that only this process may use, and the tunnel
//! carries each connection on over TLS.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::errors::SILENT;
use super::trust::{self, Roots};

/// The protocol's `SSLRequest`: its length, and the code 80877103.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
/// Ends an attempt that the driver has long given up.
const DIAL_TIMEOUT: Duration = Duration::from_secs(60);

/// Where a tunnel leads, and how the two ends prove who they are.
pub(super) struct Route<'a> {
    pub name: String,
    /// Used in place of looking the name up.
    pub address: Option<String>,
    pub port: u16,
    pub roots: &'a Roots,
    pub checks_name: bool,
    /// The files of the client's certificate and key.
    pub certificate: Option<&'a str>,
    pub key: Option<&'a str>,
}

/// Dropping it closes the socket. Connections that are open go on.
pub(super) struct Tunnel {
    /// What the driver takes for the folder of PostgreSQL's socket.
    folder: String,
    accepting: AbortHandle,
}

struct Destination {
    name: ServerName<'static>,
    host: String,
    port: u16,
    connector: TlsConnector,
}

impl Tunnel {
    pub(super) fn open(route: Route<'_>) -> Result<Self, String> {
        let connector = TlsConnector::from(Arc::new(trust::client_config(&route)?));
        let name = ServerName::try_from(route.name.clone());
        let destination = Destination {
            name: name.map_err(|_| "the host is neither a DNS name nor an IP address")?,
            host: route.address.unwrap_or(route.name),
            port: route.port,
            connector,
        };
        Self::listen(Arc::new(destination))
            .map_err(|error| format!("cannot open a local socket for TLS: {error}"))
    }

    pub(super) fn redirect(&self, options: PgConnectOptions) -> PgConnectOptions {
        options.socket(&self.folder).ssl_mode(PgSslMode::Disable)
    }

    #[cfg(unix)]
    fn listen(destination: Arc<Destination>) -> io::Result<Self> {
        // Linux has sockets without a file, which need no writable folder and leave nothing behind.
        let (folder, on_disk) = if cfg!(target_os = "linux") {
            (format!("\0crdlite-{}", uuid::Uuid::new_v4()), None)
        } else {
            let folder = tempfile::tempdir()?;
            (folder.path().display().to_string(), Some(folder))
        };
        let listener =
            tokio::net::UnixListener::bind(format!("{folder}/.s.PGSQL.{}", destination.port))?;
        let accept = async move {
            let _on_disk = on_disk;
            let own_id = i32::try_from(std::process::id()).ok();
            loop {
                match listener.accept().await {
                    // Another process must not borrow the client's certificate.
                    Ok((driver, _))
                        if driver.peer_cred().is_ok_and(|peer| peer.pid() == own_id) =>
                    {
                        tokio::spawn(destination.clone().relay(driver));
                    }
                    Ok(_) => {}
                    // The process is out of file descriptors, for now.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        };
        Ok(Self {
            folder,
            accepting: tokio::spawn(accept).abort_handle(),
        })
    }

    #[cfg(not(unix))]
    fn listen(_: Arc<Destination>) -> io::Result<Self> {
        Err(io::Error::other("sslrootcert needs Unix sockets"))
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

impl Destination {
    async fn relay(self: Arc<Self>, mut driver: impl AsyncRead + AsyncWrite + Unpin) {
        let dialled = timeout(DIAL_TIMEOUT, self.dial()).await;
        let server = match dialled.unwrap_or_else(|_| Err(io::Error::other(SILENT))) {
            Ok(server) => server,
            Err(error) => {
                let _ = driver.write_all(&error_response(&error.to_string())).await;
                // Closing first would fail the driver's greeting, and it would never read the cause.
                let _ = tokio::io::copy(&mut driver, &mut tokio::io::sink()).await;
                return;
            }
        };
        let (mut from_driver, mut to_driver) = tokio::io::split(driver);
        let (mut from_server, mut to_server) = tokio::io::split(server);
        // When either end closes, both do: a server that hangs must not keep the connection.
        tokio::select! {
            _ = tokio::io::copy(&mut from_driver, &mut to_server) => {}
            _ = tokio::io::copy(&mut from_server, &mut to_driver) => {}
        }
    }

    async fn dial(&self) -> io::Result<TlsStream<TcpStream>> {
        let mut stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        stream.write_all(&SSL_REQUEST).await?;
        if stream.read_u8().await? != b'S' {
            return Err(io::Error::other("the server does not offer TLS"));
        }
        self.connector.connect(self.name.clone(), stream).await
    }
}

/// The protocol's `ErrorResponse`, with the code of a connection that could not be made.
fn error_response(cause: &str) -> Vec<u8> {
    let fields = format!("SFATAL\0VFATAL\0C08001\0M{}\0\0", cause.replace('\0', ""));
    let length = (fields.len() as u32 + 4).to_be_bytes();
    [&b"E"[..], &length, fields.as_bytes()].concat()
}
