//! A test server and its controls.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::Process;
use crate::{
    Error, Fault, Kubeconfig, RbacReport, Reply, Request, Snapshot, TestServerBuilder,
    WebhookCertificate,
};

/// A server that one test has to itself.
///
/// Its clock stands still until [`advance`](Self::advance) moves it. Dropping it ends the process and removes its
/// files. The drop panics if a fault still waits for a type that was never served.
///
/// A `user` is a user's name, such as `admin`, or a service account as `NAMESPACE/NAME`. A `target` is `TYPE/NAME`,
/// as for kubectl; a cluster-scoped object ignores `namespace`.
pub struct TestServer {
    /// Before the folder, so that it ends first.
    pub(crate) process: Process,
    pub(crate) url: String,
    pub(crate) kubeconfig: PathBuf,
    pub(crate) kubeconfig_text: String,
    pub(crate) _folder: TempDir,
}

impl TestServer {
    /// Starts an empty server, with its data in memory.
    pub fn start() -> Reply<'static, Self> {
        Self::builder().start()
    }

    /// Settings for a server: what it holds at start, and where it keeps its data.
    pub fn builder() -> TestServerBuilder {
        TestServerBuilder::default()
    }

    /// The URL, such as `https://127.0.0.1:40123`. A restart keeps it.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The administrator's kubeconfig, as YAML.
    pub fn kubeconfig(&self) -> String {
        self.kubeconfig_text.clone()
    }

    /// A file that holds that kubeconfig.
    pub fn kubeconfig_path(&self) -> &Path {
        &self.kubeconfig
    }

    /// What the server has logged so far.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Applies a file of YAML or JSON, or a folder of them, with CRDs and namespaces first.
    pub fn apply(&self, path: impl AsRef<Path>) -> Reply<'_, ()> {
        self.send_manifests("apply", "paths", &absolute(path.as_ref()))
    }

    /// Applies an object, or a list of objects.
    pub fn apply_object(&self, object: &impl Serialize) -> Reply<'_, ()> {
        self.send_manifests("apply", "objects", object)
    }

    /// As [`apply`](Self::apply), and each object keeps the `status` that its manifest has.
    pub fn seed(&self, path: impl AsRef<Path>) -> Reply<'_, ()> {
        self.send_manifests("seed", "paths", &absolute(path.as_ref()))
    }

    /// As [`apply_object`](Self::apply_object), and each object keeps its `status`.
    pub fn seed_object(&self, object: &impl Serialize) -> Reply<'_, ()> {
        self.send_manifests("seed", "objects", object)
    }

    /// Returns when cleanup, the garbage collector and namespace deletion can do no more for now.
    pub fn settle(&self) -> Reply<'_, ()> {
        self.post("settle", Value::Null)
    }

    /// Moves the clock, which ends grace periods and back-offs at once, and then settles.
    pub fn advance(&self, by: Duration) -> Reply<'_, ()> {
        self.post("advance", json!({"seconds": by.as_secs_f64()}))
    }

    /// Waits until an object is gone. The error shows what holds it.
    pub fn wait_deleted(&self, target: &str, namespace: &str, timeout: Duration) -> Reply<'_, ()> {
        self.wait(
            "wait-deleted",
            json!({"target": target, "namespace": namespace}),
            timeout,
        )
    }

    /// Waits until an expression in CEL holds of an object, which it calls `self`, and gives that version of it.
    pub fn wait_for(
        &self,
        target: &str,
        namespace: &str,
        condition: &str,
        timeout: Duration,
    ) -> Reply<'_, Value> {
        let body = json!({"target": target, "namespace": namespace, "condition": condition});
        self.wait("wait-for", body, timeout)
    }

    /// Waits until a user's watches have had every event, and it has then sent nothing for `quiet`.
    ///
    /// The server cannot know of a timer in the operator, or of work that takes longer than `quiet`.
    pub fn wait_idle(&self, user: &str, quiet: Duration, timeout: Duration) -> Reply<'_, ()> {
        self.wait(
            "wait-idle",
            json!({"user": user, "quietSeconds": quiet.as_secs_f64()}),
            timeout,
        )
    }

    /// Touches each object of the types that a user watches, and fails if the user then changes anything.
    pub fn assert_converged(
        &self,
        user: &str,
        quiet: Duration,
        timeout: Duration,
    ) -> Reply<'_, ()> {
        self.wait(
            "assert-converged",
            json!({"user": user, "quietSeconds": quiet.as_secs_f64()}),
            timeout,
        )
    }

    /// The credentials of a service account, written `NAMESPACE/NAME`, or `NAME` for one in `default`.
    pub fn kubeconfig_for(&self, account: &str) -> Reply<'_, Kubeconfig> {
        self.post("kubeconfig-for", json!({"account": account}))
    }

    /// Compares a user's roles with those of its requests that are in the log.
    pub fn rbac_report(&self, user: &str) -> Reply<'_, RbacReport> {
        self.post("rbac-report", json!({"user": user}))
    }

    /// Has each create and update of a resource checked at a URL on loopback. Gives what to serve there.
    pub fn validating_webhook(&self, resource: &str, url: &str) -> Reply<'_, WebhookCertificate> {
        self.post(
            "webhooks",
            json!({"kind": "validating", "resource": resource, "url": url}),
        )
    }

    /// As [`validating_webhook`](Self::validating_webhook), for one that may patch the object.
    pub fn mutating_webhook(&self, resource: &str, url: &str) -> Reply<'_, WebhookCertificate> {
        self.post(
            "webhooks",
            json!({"kind": "mutating", "resource": resource, "url": url}),
        )
    }

    /// Keeps Pods from being ready, and a Job from ending. `target` is such as `jobs/backup` or `pods/web-*`.
    pub fn hold_workload(&self, target: &str, namespace: &str) -> Reply<'_, ()> {
        self.post(
            "workloads",
            json!({"target": target, "namespace": namespace, "outcome": "hold"}),
        )
    }

    /// As [`hold_workload`](Self::hold_workload), but the containers fail, and a Job with them.
    pub fn fail_workload(&self, target: &str, namespace: &str) -> Reply<'_, ()> {
        self.post(
            "workloads",
            json!({"target": target, "namespace": namespace, "outcome": "fail"}),
        )
    }

    /// Lets what was held or failed get ready, or complete.
    pub fn release_workload(&self, target: &str, namespace: &str) -> Reply<'_, ()> {
        self.post(
            "workloads",
            json!({"target": target, "namespace": namespace, "outcome": "run"}),
        )
    }

    /// Makes the next requests that match fail or wait. Of several faults, the oldest match acts.
    pub fn inject(&self, fault: Fault) -> Result<(), Error> {
        self.post("faults", fault.0.into()).wait()
    }

    /// Forgets the faults that have not been used up.
    pub fn clear_faults(&self) -> Result<(), Error> {
        self.call("DELETE", "faults", Value::Null).wait()
    }

    /// Holds back the events of a user's watches, on one resource or on all, so that its caches grow stale.
    pub fn hold_watches(&self, user: &str, resource: Option<&str>) -> Result<(), Error> {
        self.post("hold-watches", json!({"user": user, "resource": resource}))
            .wait()
    }

    /// Ends every hold. The events that were held arrive in their order.
    pub fn release_watches(&self) -> Result<(), Error> {
        self.post("release-watches", Value::Null).wait()
    }

    /// Ends every open watch, as a load balancer or a timeout would.
    pub fn drop_watches(&self) -> Result<(), Error> {
        self.post("drop-watches", Value::Null).wait()
    }

    /// Ends every open watch. Going on from any `resourceVersion` handed out so far gets 410.
    pub fn compact(&self) -> Reply<'_, ()> {
        self.post("compact", Value::Null)
    }

    /// Stops the server and starts it again, with the same data, address and credentials.
    pub fn restart(&self) -> Reply<'_, ()> {
        Reply::new(async {
            self.post::<()>("restart", Value::Null).await?;
            self.settle().await
        })
    }

    /// The requests received, oldest first. The last 100,000 are kept.
    pub fn requests(&self) -> Result<Vec<Request>, Error> {
        let mut log: Value = self.call("GET", "requests", Value::Null).wait()?;
        serde_json::from_value(log["items"].take()).map_err(Error::system)
    }

    /// Empties the log of requests.
    pub fn clear_requests(&self) -> Result<(), Error> {
        self.call("DELETE", "requests", Value::Null).wait()
    }

    /// A copy of everything stored, for [`TestServerBuilder::snapshot`].
    pub fn snapshot(&self) -> Reply<'_, Snapshot> {
        Reply::new(async {
            let made: Value = self.post("snapshot", Value::Null).await?;
            let path = made["path"].as_str().unwrap_or_default();
            let file = std::fs::read(path).map_err(Error::system)?;
            std::fs::remove_file(path).map_err(Error::system)?;
            Ok(Snapshot(file.into()))
        })
    }

    fn send_manifests(
        &self,
        control: &'static str,
        field: &'static str,
        one: &impl Serialize,
    ) -> Reply<'_, ()> {
        match serde_json::to_value(one) {
            Ok(one) => self.post(control, json!({field: [one]})),
            Err(cause) => Reply::new(async move { Err(Error::Settings(cause.to_string())) }),
        }
    }

    fn wait<T: DeserializeOwned>(
        &self,
        control: &'static str,
        mut body: Value,
        timeout: Duration,
    ) -> Reply<'_, T> {
        // `Duration::MAX` does not survive the way through a float.
        body["timeoutSeconds"] = timeout.as_secs_f64().min(u32::MAX.into()).into();
        self.post(control, body)
    }

    fn post<T: DeserializeOwned>(&self, control: &'static str, body: Value) -> Reply<'_, T> {
        self.call("POST", control, body)
    }

    fn call<T: DeserializeOwned>(
        &self,
        method: &'static str,
        control: &'static str,
        body: Value,
    ) -> Reply<'_, T> {
        Reply::new(async move {
            let result = self.process.call(method, control, body).await?;
            serde_json::from_value(result).map_err(Error::system)
        })
    }
}

/// The test may have changed its directory since the server started.
fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

impl Drop for TestServer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        if let Err(Error::Settings(mistake)) = self.post::<()>("check-faults", Value::Null).wait() {
            panic!("{mistake}");
        }
    }
}

impl fmt::Debug for TestServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestServer")
            .field("url", &self.url)
            .finish_non_exhaustive()
    }
}
