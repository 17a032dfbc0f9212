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
use serde_json::Value;

use super::{Kubeconfig, RbacReport, Snapshot, WebhookCertificate};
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

    /// See [`super::TestServer::seed`].
    pub fn seed(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.wait(self.0.seed(path))
    }

    /// See [`super::TestServer::seed_object`].
    pub fn seed_object(&self, object: &impl Serialize) -> Result<(), Error> {
        self.wait(self.0.seed_object(object))
    }

    /// See [`super::TestServer::wait_for`].
    pub fn wait_for(
        &self,
        target: &str,
        namespace: &str,
        condition: &str,
        timeout: Duration,
    ) -> Result<Value, Error> {
        self.wait(self.0.wait_for(target, namespace, condition, timeout))
    }

    /// See [`super::TestServer::wait_idle`].
    pub fn wait_idle(&self, user: &str, quiet: Duration, timeout: Duration) -> Result<(), Error> {
        self.wait(self.0.wait_idle(user, quiet, timeout))
    }

    /// See [`super::TestServer::assert_converged`].
    pub fn assert_converged(
        &self,
        user: &str,
        quiet: Duration,
        timeout: Duration,
    ) -> Result<(), Error> {
        self.wait(self.0.assert_converged(user, quiet, timeout))
    }

    /// See [`super::TestServer::kubeconfig_for`].
    pub fn kubeconfig_for(&self, account: &str) -> Result<Kubeconfig, Error> {
        self.wait(self.0.kubeconfig_for(account))
    }

    /// See [`super::TestServer::rbac_report`].
    pub fn rbac_report(&self, user: &str) -> Result<RbacReport, Error> {
        self.wait(self.0.rbac_report(user))
    }

    /// See [`super::TestServer::validating_webhook`].
    pub fn validating_webhook(
        &self,
        resource: &str,
        url: &str,
    ) -> Result<WebhookCertificate, Error> {
        self.wait(self.0.validating_webhook(resource, url))
    }

    /// See [`super::TestServer::mutating_webhook`].
    pub fn mutating_webhook(&self, resource: &str, url: &str) -> Result<WebhookCertificate, Error> {
        self.wait(self.0.mutating_webhook(resource, url))
    }

    /// See [`super::TestServer::hold_workload`].
    pub fn hold_workload(&self, target: &str, namespace: &str) -> Result<(), Error> {
        self.wait(self.0.hold_workload(target, namespace))
    }

    /// See [`super::TestServer::fail_workload`].
    pub fn fail_workload(&self, target: &str, namespace: &str) -> Result<(), Error> {
        self.wait(self.0.fail_workload(target, namespace))
    }

    /// See [`super::TestServer::release_workload`].
    pub fn release_workload(&self, target: &str, namespace: &str) -> Result<(), Error> {
        self.wait(self.0.release_workload(target, namespace))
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
