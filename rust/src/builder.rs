//! The settings of a test server.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use crate::process::Process;
use crate::{Error, Reply, TestServer};

/// Everything that a server stored at one moment. It is cheap to clone, so a suite can keep one in a `static`.
#[derive(Clone)]
pub struct Snapshot(pub(crate) Arc<[u8]>);

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Snapshot({} bytes)", self.0.len())
    }
}

/// The settings of a [`TestServer`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TestServerBuilder {
    flags: Vec<OsString>,
    paths: Vec<PathBuf>,
    objects: Vec<Result<Value, String>>,
    snapshot: Option<Snapshot>,
    on_disk: bool,
}

impl TestServerBuilder {
    /// Applies a file of YAML or JSON, or a folder of them, at start. Whatever the order of the calls, CRDs and
    /// namespaces go first.
    pub fn apply(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }

    /// Applies an object, or a list of objects, at start: a CRD from `kube`'s derive, say.
    pub fn object(mut self, object: &impl Serialize) -> Self {
        self.objects
            .push(serde_json::to_value(object).map_err(|cause| cause.to_string()));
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

    /// Lets time pass by itself, and [`TestServer::advance`] move it further.
    pub fn running_clock(self) -> Self {
        self.flag("--running-clock")
    }

    /// Gives workloads ready Pods on one Node, completes Jobs and binds claims. Nothing is run.
    pub fn simulate_workloads(self) -> Self {
        self.flag("--simulate-workloads")
    }

    /// Whether objects whose owners are gone are deleted. On by default.
    pub fn garbage_collector(self, enabled: bool) -> Self {
        self.flag(format!("--garbage-collector={enabled}"))
    }

    /// The version of Kubernetes to answer as, such as `1.36`.
    pub fn kubernetes_version(self, version: impl Into<String>) -> Self {
        self.flag(format!("--kubernetes-version={}", version.into()))
    }

    /// Adds any other flag of `crdlite serve`, such as `--token-file=tokens.csv`.
    pub fn flag(mut self, flag: impl Into<OsString>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Starts the server. It is ready when the reply is.
    pub fn start(self) -> Reply<'static, TestServer> {
        Reply::new(async move {
            let objects: Result<Vec<_>, _> = self.objects.iter().cloned().collect();
            let objects = objects.map_err(Error::Settings)?;
            let folder = private_folder().map_err(Error::system)?;
            let kubeconfig = folder.path().join("kubeconfig");
            let flags = self.all_flags(&kubeconfig).map_err(Error::system)?;
            let process = Process::start(&flags, &folder.path().join("log"))?;
            let url = process.call("GET", "url", Value::Null).await?["url"].take();
            let paths = serde_json::to_value(&self.paths).map_err(Error::system)?;
            process
                .call("POST", "apply", json!({"paths": paths, "objects": objects}))
                .await?;
            Ok(TestServer {
                process,
                url: url.as_str().unwrap_or_default().to_owned(),
                kubeconfig_text: std::fs::read_to_string(&kubeconfig).map_err(Error::system)?,
                kubeconfig,
                _folder: folder,
            })
        })
    }

    fn all_flags(&self, kubeconfig: &Path) -> std::io::Result<Vec<OsString>> {
        let database = kubeconfig.with_file_name("crdlite.db");
        let mut flags = vec!["--write-kubeconfig".into(), kubeconfig.into()];
        if let Some(Snapshot(file)) = &self.snapshot {
            std::fs::write(&database, file)?;
            // A client left over from another test must not get in when a port is used again.
            flags.push("--rotate-token".into());
        }
        if self.on_disk {
            flags.extend(["--database".into(), database.into()]);
        }
        flags.extend(self.flags.iter().cloned());
        Ok(flags)
    }
}

/// A snapshot holds the key of the server's authority.
fn private_folder() -> std::io::Result<tempfile::TempDir> {
    let mut folder = tempfile::Builder::new();
    folder.prefix("crdlite-");
    #[cfg(unix)]
    folder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    folder.tempdir()
}
