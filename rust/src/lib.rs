//! A private Kubernetes API server for each test, as a process of the `crdlite` program.
//!
//! It has the controls of `crdlite::testing`, and no SQLite, TLS provider, async runtime or kube of its own. The
//! program is the one that `CRDLITE_BINARY` names, or else the `crdlite` on the path.
//!
//! A control that takes time gives a [`Reply`]. Await it, or call [`Reply::wait`] in a plain `#[test]`.
//!
//! ```
//! use std::time::Duration;
//! use crdlite_testing::TestServer;
//!
//! let server = TestServer::builder().apply("examples/widgets").start().wait()?;
//! // Hand `server.kubeconfig_path()` to the code under test.
//! let limit = Duration::from_secs(5);
//! let gear = server.wait_for("widgets/gear", "default", "self.spec.size > 2", limit).wait()?;
//! assert_eq!(gear["spec"]["colour"], "blue");
//! # Ok::<(), crdlite_testing::Error>(())
//! ```

mod builder;
mod fault;
mod process;
mod reply;
mod server;
mod types;

pub use builder::{Snapshot, TestServerBuilder};
pub use fault::Fault;
pub use reply::{Error, Reply};
pub use server::TestServer;
pub use types::{Kubeconfig, RbacReport, Request, Right, WebhookCertificate};
