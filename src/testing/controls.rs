//! The controls of a test server by name, with their arguments and results in JSON.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::fault::seconds;
use super::webhook::WebhookKind;
use super::{Harness, builder};
use crate::Error;
use crate::codec::manifests::Manifest;
use crate::controllers::workloads::Outcome;
use crate::meta::{ApiError, Reason, Status};
use crate::server::manifests;

/// Room for a project's CRDs in one `apply`.
pub(super) const MAX_BODY_BYTES: usize = 64 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Apply {
    paths: Vec<PathBuf>,
    objects: Vec<Value>,
}

impl Apply {
    fn read(self) -> Result<Vec<Manifest>, Error> {
        let mut found = manifests::read(&self.paths)?;
        found.extend(builder::manifests_of(&self.objects).map_err(Error::Manifest)?);
        Ok(found)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Advance {
    #[serde(deserialize_with = "seconds")]
    seconds: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WaitDeleted {
    target: String,
    #[serde(default)]
    namespace: String,
    #[serde(deserialize_with = "seconds")]
    timeout_seconds: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WaitFor {
    target: String,
    #[serde(default)]
    namespace: String,
    condition: String,
    #[serde(deserialize_with = "seconds")]
    timeout_seconds: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WaitIdle {
    user: String,
    #[serde(deserialize_with = "seconds")]
    quiet_seconds: Duration,
    #[serde(deserialize_with = "seconds")]
    timeout_seconds: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HoldWatches {
    user: String,
    resource: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ForUser {
    user: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ForAccount {
    account: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Webhook {
    kind: WebhookKind,
    resource: String,
    url: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Workload {
    target: String,
    #[serde(default)]
    namespace: String,
    outcome: Outcome,
}

impl Harness {
    /// Gives null for a control that has no result.
    pub(super) async fn control(
        &self,
        method: &str,
        name: &str,
        body: &[u8],
    ) -> Result<Value, ApiError> {
        Ok(match (method, name) {
            ("GET", "url") => json!({"url": self.server().await?.url()}),
            ("GET", "requests") => json!({"items": self.interceptor.requests()}),
            ("POST", "snapshot") => json!({"path": self.snapshot().await?.to_string_lossy()}),
            ("POST", "wait-for") => {
                let wait: WaitFor = parse(body)?;
                let timeout = wait.timeout_seconds;
                self.wait_for(&wait.target, &wait.namespace, &wait.condition, timeout)
                    .await?
            }
            ("POST", "kubeconfig-for") => {
                let made = self
                    .kubeconfig_for(&parse::<ForAccount>(body)?.account)
                    .await?;
                json!({"path": made.path.to_string_lossy()})
            }
            ("POST", "rbac-report") => {
                json!(self.rbac_report(&parse::<ForUser>(body)?.user).await?)
            }
            ("POST", "webhooks") => {
                let hook: Webhook = parse(body)?;
                let files = self
                    .add_webhook(hook.kind, &hook.resource, &hook.url)
                    .await?;
                serde_json::to_value(files).map_err(Error::system)?
            }
            _ => {
                self.act(method, name, body).await?;
                Value::Null
            }
        })
    }

    async fn act(&self, method: &str, name: &str, body: &[u8]) -> Result<(), ApiError> {
        let interceptor = &self.interceptor;
        match (method, name) {
            ("POST", "apply") => self.apply(parse::<Apply>(body)?.read()?).await?,
            ("POST", "seed") => self.seed(parse::<Apply>(body)?.read()?).await?,
            ("POST", "settle") => self.settle().await?,
            ("POST", "advance") => self.advance(parse::<Advance>(body)?.seconds).await?,
            ("POST", "wait-deleted") => {
                let wait: WaitDeleted = parse(body)?;
                self.wait_deleted(&wait.target, &wait.namespace, wait.timeout_seconds)
                    .await?;
            }
            ("POST", "wait-idle") => {
                let wait: WaitIdle = parse(body)?;
                self.wait_idle(&wait.user, wait.quiet_seconds, wait.timeout_seconds)
                    .await?;
            }
            ("POST", "assert-converged") => {
                let wait: WaitIdle = parse(body)?;
                self.assert_converged(&wait.user, wait.quiet_seconds, wait.timeout_seconds)
                    .await?;
            }
            ("POST", "faults") => self.inject(parse(body)?)?,
            ("DELETE", "faults") => interceptor.clear_faults(),
            ("POST", "check-faults") => self.check_faults().await?,
            ("POST", "hold-watches") => {
                let hold: HoldWatches = parse(body)?;
                self.hold_watches(&hold.user, hold.resource.as_deref())?;
            }
            ("POST", "release-watches") => interceptor.watches.release_all(),
            ("POST", "drop-watches") => interceptor.watches.drop_all(),
            ("POST", "workloads") => {
                let workload: Workload = parse(body)?;
                self.set_outcome(&workload.target, &workload.namespace, workload.outcome)
                    .await?;
            }
            ("POST", "compact") => self.compact().await?,
            ("POST", "restart") => {
                // The old server waits for this answer to go out, so the answer cannot wait for the new.
                let restart = self.begin_restart().await;
                tokio::spawn(async {
                    restart
                        .await
                        .inspect_err(|error| tracing::error!(%error, "the restart failed"))
                });
            }
            ("DELETE", "requests") => interceptor.clear_requests(),
            _ => return Err(ApiError::NoRoute),
        }
        Ok(())
    }
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    serde_json::from_slice(body).map_err(|cause| ApiError::BadRequest(cause.to_string()))
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let reason = match error {
            Error::Settings(_) | Error::File { .. } | Error::Manifest(_) => Reason::BadRequest,
            Error::Timeout(_) => Reason::Timeout,
            Error::Assertion(_) => Reason::Conflict,
            Error::Listen { .. } | Error::Database(_) | Error::System(_) => Reason::InternalError,
        };
        Status::failure(reason, error.to_string(), None).into()
    }
}
