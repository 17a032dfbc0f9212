//! The controls of the stand-ins for workloads.

use super::spelling::{parse_target, resolve};
use super::{Harness, TestServer};
use crate::Error;
use crate::controllers::workloads::{Outcome, WORKLOAD_TYPES};

impl Harness {
    pub(super) async fn set_outcome(
        &self,
        target: &str,
        namespace: &str,
        outcome: Outcome,
    ) -> Result<(), Error> {
        if !self.settings.simulate_workloads {
            let why = "workloads are not simulated; start the server with --simulate-workloads";
            return Err(Error::Settings(why.to_owned()));
        }
        let key = resolve(&self.registry().await?, &parse_target(target, namespace)?).await?;
        if !WORKLOAD_TYPES.contains(&key.resource.as_str()) {
            let known = WORKLOAD_TYPES.join(", ");
            return Err(Error::Settings(format!("{target} is none of {known}")));
        }
        self.settings.outcomes.set(key, outcome);
        self.settle().await
    }
}

impl TestServer {
    /// Keeps a Pod, or those of a workload, from being ready, and a Job from ending. `target` is such as
    /// `jobs/backup` or `pods/web-*`, and need not exist yet. It needs
    /// [`simulate_workloads`](super::TestServerBuilder::simulate_workloads).
    pub async fn hold_workload(&self, target: &str, namespace: &str) -> Result<(), Error> {
        self.set_outcome(target, namespace, Outcome::Hold).await
    }

    /// As [`hold_workload`](Self::hold_workload), but the containers fail, and a Job with them.
    pub async fn fail_workload(&self, target: &str, namespace: &str) -> Result<(), Error> {
        self.set_outcome(target, namespace, Outcome::Fail).await
    }

    /// Lets what was held or failed get ready, or complete. A Pod or a Job that has ended stays as it is.
    pub async fn release_workload(&self, target: &str, namespace: &str) -> Result<(), Error> {
        self.set_outcome(target, namespace, Outcome::Run).await
    }

    async fn set_outcome(
        &self,
        target: &str,
        namespace: &str,
        outcome: Outcome,
    ) -> Result<(), Error> {
        let [target, namespace] = [target, namespace].map(str::to_owned);
        self.run(|harness| async move { harness.set_outcome(&target, &namespace, outcome).await })
            .await
    }
}
