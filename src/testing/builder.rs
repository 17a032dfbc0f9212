//! The settings of a test server.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::{Harness, Host, Kubeconfig, TestServer, blocking};
use crate::codec::manifests::{self, Manifest};
use crate::meta::Clock;
use crate::{Error, Server, ServerBuilder};

/// Everything that a server stored at one moment. It is held in memory and is cheap to clone, so a
/// suite can keep one in a `static`.
#[derive(Clone)]
pub struct Snapshot(pub(super) Arc<[u8]>);

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Snapshot({} bytes)", self.0.len())
    }
}

/// The settings of a [`TestServer`].
#[derive(Clone)]
#[must_use]
pub struct TestServerBuilder {
    settings: ServerBuilder,
    on_disk: bool,
    clock: fn() -> Clock,
    snapshot: Option<Snapshot>,
    /// The first object that was no manifest. `start` reports it.
    malformed: Option<String>,
}

impl Default for TestServerBuilder {
    fn default() -> Self {
        Self {
            settings: Server::builder().limits(crate::Limits::for_tests()),
            on_disk: false,
            clock: Clock::manual,
            snapshot: None,
            malformed: None,
        }
    }
}

impl TestServerBuilder {
    /// Applies a file of YAML or JSON, or a folder of them, at start. Whatever the order of the
    /// calls, CRDs and namespaces go first.
    pub fn apply(self, path: impl Into<PathBuf>) -> Self {
        self.configure(|server| server.apply(path))
    }

    /// Applies an object, or a list of objects, at start: a CRD from `kube`'s derive, say.
    pub fn object(mut self, object: &impl Serialize) -> Self {
        match manifests_of(object) {
            Ok(found) => self.settings.manifests.extend(found),
            Err(problem) => self.malformed = self.malformed.or(Some(problem)),
        }
        self
    }

    /// Starts with a copy of what a snapshot holds, in a temporary file.
    pub fn snapshot(mut self, snapshot: &Snapshot) -> Self {
        self.snapshot = Some(snapshot.clone());
        self.on_disk()
    }

    /// Keeps the data in a temporary SQLite file, not in memory.
    pub fn on_disk(mut self) -> Self {
        self.on_disk = true;
        self
    }

    /// Lets time pass by itself. [`TestServer::advance`] then fails.
    pub fn system_clock(mut self) -> Self {
        self.clock = Clock::system;
        self
    }

    /// Lets time pass by itself, and [`TestServer::advance`] move it further.
    pub fn running_clock(mut self) -> Self {
        self.clock = Clock::running;
        self
    }

    /// Whether objects whose owners are gone are deleted. On by default.
    pub fn garbage_collector(self, enabled: bool) -> Self {
        self.configure(|server| server.garbage_collector(enabled))
    }

    /// The version of Kubernetes to answer as, from `1.34`, the default, to `1.37`.
    pub fn kubernetes_version(self, version: impl Into<String>) -> Self {
        self.configure(|server| server.kubernetes_version(version))
    }

    /// Gives workloads ready Pods on one Node, completes Jobs and binds claims. Nothing is run.
    pub fn simulate_workloads(self) -> Self {
        self.configure(|server| server.simulate_workloads(true))
    }

    /// Changes any other setting, such as the addresses of webhooks or a token file.
    pub fn configure(mut self, change: impl FnOnce(ServerBuilder) -> ServerBuilder) -> Self {
        self.settings = change(self.settings);
        self
    }

    /// Starts the server and returns once it is ready.
    pub async fn start(self) -> Result<TestServer, Error> {
        self.start_on(Host::new()?).await
    }

    /// Starts the server for a test that is not `async`.
    pub fn start_blocking(self) -> Result<blocking::TestServer, Error> {
        let host = Host::new()?;
        let started = host.handle.clone().block_on(self.start_on(host));
        started.map(blocking::TestServer)
    }

    async fn start_on(self, host: Host) -> Result<TestServer, Error> {
        if let Some(problem) = self.malformed {
            return Err(Error::Manifest(problem));
        }
        let (mut settings, database) = (self.settings, host.dir().join("crdlite.db"));
        if self.on_disk {
            settings.database = database.to_string_lossy().into_owned();
        }
        if let Some(Snapshot(file)) = self.snapshot {
            // Made private first: the file holds the authority's key.
            let mut copy = tempfile::NamedTempFile::new_in(host.dir()).map_err(Error::system)?;
            std::io::Write::write_all(&mut copy, &file).map_err(Error::system)?;
            copy.persist(&database).map_err(Error::system)?;
            // A client left over from another test must not get in when a port is used again.
            settings.rotate_token = true;
        }
        settings.clock = (self.clock)();
        let default_path = || host.dir().join("kubeconfig");
        let kubeconfig_path = settings.kubeconfig.get_or_insert_with(default_path).clone();
        let (harness, access) = host.run(Harness::start(settings, None)).await?;
        Ok(TestServer {
            harness,
            administrator: Kubeconfig {
                access,
                path: kubeconfig_path,
            },
            host,
        })
    }
}

pub(super) fn manifests_of(object: &impl Serialize) -> Result<Vec<Manifest>, String> {
    let json = serde_json::to_vec(object).map_err(|cause| format!("object: {cause}"))?;
    manifests::parse("object", &json)
}
