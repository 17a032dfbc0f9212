//! Finds an operator's bugs by disturbing each of its writes in turn.
//!
//! Clean runs of a scenario learn what the operator writes, where each step ends, and what varies by itself.
//! Then each write gets a run for each fault, on a fresh server. A run that ends a step elsewhere is a finding.
//!
//! ```no_run
//! use crdlite::testing::TestServer;
//! use crdlite::testing::explore::Exploration;
//!
//! # async fn my_operator(_: &std::path::Path) {}
//! # #[tokio::main] async fn main() -> Result<(), crdlite::Error> {
//! let report = Exploration::new(TestServer::builder().apply("examples/explore/crd.yaml"))
//!     .scenario("examples/explore/scenario.yaml")
//!     .run(|kubeconfig| async move { my_operator(kubeconfig.path()).await })
//!     .await?;
//! assert!(report.findings.is_empty(), "{report}");
//! # Ok(()) }
//! ```

mod baseline;
mod normalize;
mod operator;
mod pace;
mod report;
mod run;
mod scenario;
mod sweep;
mod trial;

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

pub(crate) use self::operator::Operator;
#[cfg(feature = "cli")]
pub(crate) use self::operator::Running;
pub use self::report::{Finding, Problem, Report};
use self::scenario::Step;
pub use self::trial::Plan;
use super::{Host, Kubeconfig, TestServerBuilder, builder};
use crate::Error;

/// A scenario, the server that it runs on, and the faults to try.
#[must_use]
pub struct Exploration {
    server: TestServerBuilder,
    steps: Vec<Step>,
    /// The first step that could not be read. `run` reports it.
    malformed: Option<Error>,
    plans: Vec<Plan>,
    replay: Option<String>,
    account: Option<String>,
    ignored: Vec<String>,
    quiet: Duration,
    patience: Duration,
    jobs: usize,
    fail_fast: bool,
}

impl Exploration {
    /// Each run starts a server with these settings, and then the operator.
    pub fn new(server: TestServerBuilder) -> Self {
        Self {
            server,
            steps: Vec::new(),
            malformed: None,
            plans: vec![Plan::Crash, Plan::LostReply, Plan::Conflict, Plan::Stale],
            replay: None,
            account: None,
            ignored: Vec::new(),
            quiet: Duration::from_millis(300),
            patience: Duration::from_secs(10),
            jobs: 1,
            fail_fast: false,
        }
    }

    /// Adds the steps of a file, in the format that `crdlite explore` reads.
    pub fn scenario(self, path: impl AsRef<Path>) -> Self {
        self.with_steps(scenario::read(path.as_ref()))
    }

    /// Adds a step that applies an object, or a list of objects.
    pub fn apply_object(self, object: &impl Serialize) -> Self {
        let manifests = builder::manifests_of(object).map_err(Error::Manifest);
        self.with_steps(manifests.map(|manifests| vec![Step::of_objects(manifests)]))
    }

    /// Adds a step that deletes an object, such as `widgets/gear`.
    pub fn delete(self, target: &str, namespace: &str) -> Self {
        let name = super::spelling::parse_target(target, namespace);
        self.with_steps(name.map(|name| vec![Step::Delete(name)]))
    }

    /// Adds a step that moves the server's clock.
    pub fn advance(self, by: Duration) -> Self {
        self.with_steps(Ok(vec![Step::Advance(by)]))
    }

    /// Tries only these faults.
    pub fn plans(mut self, plans: impl IntoIterator<Item = Plan>) -> Self {
        self.plans = plans.into_iter().collect();
        self
    }

    /// Makes only the run that has the [`id`](Finding::id) of a finding.
    pub fn replay(mut self, id: impl Into<String>) -> Self {
        self.replay = Some(id.into());
        self
    }

    /// Runs the operator as this service account, `NAMESPACE/NAME`, and not as the administrator.
    pub fn service_account(mut self, account: impl Into<String>) -> Self {
        self.account = Some(account.into());
        self
    }

    /// Leaves a field, such as `status.attempts`, out of every comparison.
    pub fn ignore(mut self, path: impl Into<String>) -> Self {
        self.ignored.push(path.into());
        self
    }

    /// How long the operator must be silent for a step of a clean run to be over. The default is 300 ms.
    pub fn quiet(mut self, quiet: Duration) -> Self {
        self.quiet = quiet;
        self
    }

    /// How long a wrong state may stay unchanged. It must exceed the operator's wait before a retry. The
    /// default is 10 s.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Makes so many runs at once. The default is one, because operators tend to listen on fixed ports.
    pub fn jobs(mut self, jobs: usize) -> Self {
        self.jobs = jobs.max(1);
        self
    }

    /// Stops at the first finding.
    pub fn fail_fast(mut self) -> Self {
        self.fail_fast = true;
        self
    }

    /// Explores an operator in this process. `start` is called for each run, and after each crash.
    ///
    /// It is called on a tokio runtime of its own, and a crash ends that runtime with all its tasks. So make the
    /// client inside it, and keep no state outside it.
    pub async fn run<F, R>(self, start: F) -> Result<Report, Error>
    where
        F: Fn(Kubeconfig) -> R + Send + Sync + 'static,
        R: Future<Output = ()> + Send + 'static,
    {
        let operator = operator::InProcess::new(start);
        // Not on the test's runtime, whose time may be paused.
        let host = Host::new()?;
        host.run(async move { self.explore(&operator, &|_| {}).await })
            .await
    }

    fn with_steps(mut self, steps: Result<Vec<Step>, Error>) -> Self {
        match steps {
            Ok(steps) => self.steps.extend(steps),
            Err(problem) => self.malformed = self.malformed.or(Some(problem)),
        }
        self
    }
}

/// How far an exploration has come.
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) enum Progress<'a> {
    CleanRun,
    Tried {
        done: usize,
        total: usize,
        finding: Option<&'a Finding>,
    },
}
