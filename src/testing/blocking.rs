//! The test server for a plain `#[test]`.
//!
//! ```
//! let server = crdlite::testing::blocking::TestServer::start()?;
//! server.apply("examples/widgets")?;
//! server.settle()?;
//! assert!(server.kubeconfig_path().exists());
//! # Ok::<(), crdlite::Error>(())
//! ```

use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::Snapshot;
use crate::Error;

/// A [`super::TestServer`] whose methods block. It must not be used from `async` code.
///
/// [`start_blocking`](super::TestServerBuilder::start_blocking) makes one with other settings.
#[derive(Debug)]
pub struct TestServer(pub(super) super::TestServer);

impl TestServer {
    /// Starts an empty server, with its data in memory.
    pub fn start() -> Result<Self, Error> {
        super::TestServer::builder().start_blocking()
    }

    /// See [`super::TestServer::apply`].
    pub fn apply(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.wait(self.0.apply(path))
    }

    /// See [`super::TestServer::apply_object`].
    pub fn apply_object(&self, object: &impl Serialize) -> Result<(), Error> {
        self.wait(self.0.apply_object(object))
    }

    /// See [`super::TestServer::settle`].
    pub fn settle(&self) -> Result<(), Error> {
        self.wait(self.0.settle())
    }

    /// See [`super::TestServer::advance`].
    pub fn advance(&self, by: Duration) -> Result<(), Error> {
        self.wait(self.0.advance(by))
    }

    /// See [`super::TestServer::wait_deleted`].
    pub fn wait_deleted(
        &self,
        target: &str,
        namespace: &str,
        timeout: Duration,
    ) -> Result<(), Error> {
        self.wait(self.0.wait_deleted(target, namespace, timeout))
    }

    /// See [`super::TestServer::compact`].
    pub fn compact(&self) -> Result<(), Error> {
        self.wait(self.0.compact())
    }

    /// See [`super::TestServer::restart`].
    pub fn restart(&self) -> Result<(), Error> {
        self.wait(self.0.restart())
    }

    /// See [`super::TestServer::snapshot`].
    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        self.wait(self.0.snapshot())
    }

    fn wait<T>(&self, control: impl Future<Output = T>) -> T {
        self.0.host.handle.block_on(control)
    }
}

/// For the methods that never wait, such as `url`, `inject` and `requests`.
impl Deref for TestServer {
    type Target = super::TestServer;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
