//! A private API server for each test, in the test's own process.
//!
//! ```
//! use crdlite::testing::TestServer;
//! use serde_json::json;
//!
//! # #[tokio::main] async fn main() -> Result<(), crdlite::Error> {
//! let server = TestServer::builder().apply("examples/widgets/crd.yaml").start().await?;
//! server
//!     .apply_object(&json!({
//!         "apiVersion": "example.com/v1",
//!         "kind": "Widget",
//!         "metadata": {"name": "gear"},
//!         "spec": {"size": 3},
//!     }))
//!     .await?;
//! // Hand `server.kubeconfig_path()` or `server.client()` to the code under test.
//! server.settle().await?;
//! # Ok(()) }
//! ```

mod accounts;
mod activity;
pub mod blocking;
mod builder;
#[cfg(feature = "cli")]
mod controls;
mod deletion;
pub mod explore;
mod fault;
mod harness;
mod host;
mod intercept;
#[cfg(feature = "kube")]
mod kube_client;
mod operator;
mod rbac;
mod request;
#[cfg(feature = "cli")]
mod routes;
mod spelling;
#[cfg(feature = "cli")]
pub(crate) mod stdio;
mod timeline;
mod trap;
mod waiting;
mod watches;
mod webhook;
mod workloads;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

pub use accounts::Kubeconfig;
pub use builder::{Snapshot, TestServerBuilder};
pub use fault::Fault;
pub(crate) use harness::Harness;
pub use rbac::{RbacReport, Right};
pub use request::Request;
#[cfg(feature = "cli")]
pub(crate) use routes::routes;
pub use webhook::WebhookCertificate;

use crate::Error;
use crate::server::manifests;
use host::Host;

/// A server that one test has to itself.
///
/// It runs on a thread of its own, so a test may block, or pause tokio's time. Its clock stands
/// still until [`advance`](Self::advance) moves it. Dropping it, by a panic too, stops every task
/// and removes its files. The drop panics if a fault still waits for a type that was never served.
pub struct TestServer {
    harness: Arc<Harness>,
    administrator: Kubeconfig,
    host: Host,
}

impl TestServer {
    /// Starts an empty server, with its data in memory.
    pub async fn start() -> Result<Self, Error> {
        Self::builder().start().await
    }

    /// Settings for a server: what it holds at start, and where it keeps its data.
    pub fn builder() -> TestServerBuilder {
        TestServerBuilder::default()
    }

    /// The URL, such as `https://127.0.0.1:40123`. A restart keeps it.
    pub fn url(&self) -> &str {
        &self.administrator.access.url
    }

    /// The administrator's kubeconfig, as YAML.
    pub fn kubeconfig(&self) -> String {
        self.administrator.access.to_yaml()
    }

    /// A file that holds that kubeconfig, for kubectl and other programs.
    pub fn kubeconfig_path(&self) -> &Path {
        self.administrator.path()
    }

    /// Applies a file of YAML or JSON, or a folder of them, with CRDs and namespaces first.
    pub async fn apply(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let found = manifests::read(&[path.as_ref().to_owned()])?;
        self.run(|harness| async move { harness.apply(found).await })
            .await
    }

    /// Applies an object, or a list of objects.
    pub async fn apply_object(&self, object: &impl Serialize) -> Result<(), Error> {
        let found = builder::manifests_of(object).map_err(Error::Manifest)?;
        self.run(|harness| async move { harness.apply(found).await })
            .await
    }

    /// As [`apply`](Self::apply), and each object keeps the `status` that its manifest has.
    pub async fn seed(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let found = manifests::read(&[path.as_ref().to_owned()])?;
        self.run(|harness| async move { harness.seed(found).await })
            .await
    }

    /// As [`apply_object`](Self::apply_object), and each object keeps its `status`.
    pub async fn seed_object(&self, object: &impl Serialize) -> Result<(), Error> {
        let found = builder::manifests_of(object).map_err(Error::Manifest)?;
        self.run(|harness| async move { harness.seed(found).await })
            .await
    }

    /// Returns when CRD cleanup, the garbage collector, namespace deletion and grace periods have
    /// nothing left that they can do now. What waits on a finalizer or on the clock goes on waiting.
    pub async fn settle(&self) -> Result<(), Error> {
        self.run(|harness| async move { harness.settle().await })
            .await
    }

    /// Moves the clock, which ends grace periods and back-offs at once, and then settles.
    pub async fn advance(&self, by: Duration) -> Result<(), Error> {
        self.run(|harness| async move { harness.advance(by).await })
            .await
    }

    /// Waits until an object is gone, or has been replaced by another of its name. `target` is
    /// `TYPE/NAME`, as for kubectl; a cluster-scoped object ignores `namespace`. The timeout passes in
    /// real time, and its error shows what holds the object, as `crdlite why` does. An object that
    /// never existed is an error.
    ///
    /// ```
    /// use std::time::Duration;
    /// use crdlite::testing::TestServer;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), crdlite::Error> {
    /// let server = TestServer::builder().apply("examples/widgets").start().await?;
    /// let waited = server.wait_deleted("widgets/gear", "default", Duration::ZERO).await;
    /// assert!(matches!(waited, Err(crdlite::Error::Timeout(_))));
    /// # Ok(()) }
    /// ```
    pub async fn wait_deleted(
        &self,
        target: &str,
        namespace: &str,
        timeout: Duration,
    ) -> Result<(), Error> {
        let (target, namespace) = (target.to_owned(), namespace.to_owned());
        self.run(|harness| async move { harness.wait_deleted(&target, &namespace, timeout).await })
            .await
    }

    /// Makes the next requests that match fail or wait. Of several faults, the oldest match acts.
    ///
    /// ```
    /// use crdlite::testing::{Fault, TestServer};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), crdlite::Error> {
    /// let server = TestServer::start().await?;
    /// server.inject(Fault::fail(409).verb("patch").resource("widgets").times(2))?;
    /// # Ok(()) }
    /// ```
    pub fn inject(&self, fault: Fault) -> Result<(), Error> {
        self.harness.inject(fault)
    }

    /// Forgets the faults that have not been used up.
    pub fn clear_faults(&self) {
        self.harness.interceptor.clear_faults();
    }

    /// Ends every open watch, as a load balancer or a timeout would.
    pub fn drop_watches(&self) {
        self.harness.interceptor.watches.drop_all();
    }

    /// Forgets all history and ends the open watches. A watch or a paged list that goes on from any
    /// `resourceVersion` handed out so far gets 410.
    pub async fn compact(&self) -> Result<(), Error> {
        self.run(|harness| async move { harness.compact().await })
            .await
    }

    /// Stops the server and starts it again, with the same data, address and credentials.
    pub async fn restart(&self) -> Result<(), Error> {
        self.run(|harness| async move { harness.begin_restart().await.await })
            .await
    }

    /// The requests received, oldest first. The last 100,000 are kept.
    pub fn requests(&self) -> Vec<Request> {
        self.harness.interceptor.requests()
    }

    /// Empties the log of requests.
    pub fn clear_requests(&self) {
        self.harness.interceptor.clear_requests();
    }

    /// A copy of everything stored, for [`TestServerBuilder::snapshot`].
    ///
    /// ```
    /// use crdlite::testing::TestServer;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), crdlite::Error> {
    /// let template = TestServer::builder().apply("examples/widgets").start().await?;
    /// let snapshot = template.snapshot().await?;
    /// let server = TestServer::builder().snapshot(&snapshot).start().await?;
    /// assert_ne!(server.url(), template.url());
    /// # Ok(()) }
    /// ```
    pub async fn snapshot(&self) -> Result<Snapshot, Error> {
        let path = self
            .run(|harness| async move { harness.snapshot().await })
            .await?;
        let file = std::fs::read(&path).map_err(|cause| Error::file(&path, cause))?;
        std::fs::remove_file(&path).map_err(|cause| Error::file(&path, cause))?;
        Ok(Snapshot(file.into()))
    }

    async fn run<T, F>(&self, control: impl FnOnce(Arc<Harness>) -> F) -> Result<T, Error>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        self.host.run(control(self.harness.clone())).await
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        let mut checked = Ok(());
        self.host.stop_after(async {
            checked = self.harness.check_faults().await;
            self.harness.abandon().await;
        });
        if let Err(Error::Settings(mistake)) = checked
            && !std::thread::panicking()
        {
            panic!("{mistake}");
        }
    }
}

impl fmt::Debug for TestServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut server = f.debug_struct("TestServer");
        server.field("url", &self.url()).finish_non_exhaustive()
    }
}
