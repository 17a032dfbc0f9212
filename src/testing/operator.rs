//! The controls of a [`TestServer`] that concern the operator under test.
//!
//! A `user` is a user's name, such as `admin`, or a service account as `kubeconfig_for` takes it.

use std::time::Duration;

use serde_json::Value;

use super::webhook::WebhookKind;
use super::{Kubeconfig, RbacReport, TestServer, WebhookCertificate};
use crate::Error;

impl TestServer {
    /// Waits until an expression in CEL holds of an object, which it calls `self`, and gives that version of
    /// it. The object, and even its type, may have yet to appear. `target` and `namespace` are as for
    /// [`wait_deleted`](Self::wait_deleted).
    ///
    /// ```
    /// use std::time::Duration;
    /// use crdlite::testing::TestServer;
    ///
    /// # #[tokio::main] async fn main() -> Result<(), crdlite::Error> {
    /// let server = TestServer::builder().apply("examples/widgets").start().await?;
    /// let limit = Duration::from_secs(5);
    /// let gear = server.wait_for("widgets/gear", "default", "self.spec.size > 2", limit).await?;
    /// assert_eq!(gear["spec"]["colour"], "blue");
    /// # Ok(()) }
    /// ```
    pub async fn wait_for(
        &self,
        target: &str,
        namespace: &str,
        condition: &str,
        timeout: Duration,
    ) -> Result<Value, Error> {
        let [target, namespace, condition] = [target, namespace, condition].map(str::to_owned);
        self.run(|harness| async move {
            harness
                .wait_for(&target, &namespace, &condition, timeout)
                .await
        })
        .await
    }

    /// Waits until a user has sent a request, its watches have had every event, and it has then sent nothing
    /// for `quiet`. The user is `admin`, another name, or a service account as `NAMESPACE/NAME`.
    ///
    /// The server cannot know of a timer in the operator, or of work that takes longer than `quiet`.
    pub async fn wait_idle(
        &self,
        user: &str,
        quiet: Duration,
        timeout: Duration,
    ) -> Result<(), Error> {
        let user = user.to_owned();
        self.run(|harness| async move { harness.wait_idle(&user, quiet, timeout).await.map(drop) })
            .await
    }

    /// Waits until a user is idle, gives each object of the types that it watches a new `resourceVersion`, and
    /// waits again. It fails if the user has changed anything meanwhile, and shows the fields.
    pub async fn assert_converged(
        &self,
        user: &str,
        quiet: Duration,
        timeout: Duration,
    ) -> Result<(), Error> {
        let user = user.to_owned();
        self.run(|harness| async move { harness.assert_converged(&user, quiet, timeout).await })
            .await
    }

    /// The credentials of a service account, written `NAMESPACE/NAME`, or `NAME` for one in `default`.
    pub async fn kubeconfig_for(&self, account: &str) -> Result<Kubeconfig, Error> {
        let account = account.to_owned();
        self.run(|harness| async move { harness.kubeconfig_for(&account).await })
            .await
    }

    /// Compares a user's roles with those of its requests that are in the log.
    pub async fn rbac_report(&self, user: &str) -> Result<RbacReport, Error> {
        let user = user.to_owned();
        self.run(|harness| async move { harness.rbac_report(&user).await })
            .await
    }

    /// Holds back the events of a user's watches, on one resource or on all, so that its caches grow stale.
    pub fn hold_watches(&self, user: &str, resource: Option<&str>) -> Result<(), Error> {
        self.harness.hold_watches(user, resource)
    }

    /// Ends every hold. The events that were held arrive in their order.
    pub fn release_watches(&self) {
        self.harness.interceptor.watches.release_all();
    }

    /// Has each create and update of a resource checked at a URL on loopback. Gives what to serve there.
    pub async fn validating_webhook(
        &self,
        resource: &str,
        url: &str,
    ) -> Result<WebhookCertificate, Error> {
        self.add_webhook(WebhookKind::Validating, resource, url)
            .await
    }

    /// As [`validating_webhook`](Self::validating_webhook), for one that may patch the object.
    pub async fn mutating_webhook(
        &self,
        resource: &str,
        url: &str,
    ) -> Result<WebhookCertificate, Error> {
        self.add_webhook(WebhookKind::Mutating, resource, url).await
    }

    async fn add_webhook(
        &self,
        kind: WebhookKind,
        resource: &str,
        url: &str,
    ) -> Result<WebhookCertificate, Error> {
        let [resource, url] = [resource, url].map(str::to_owned);
        self.run(|harness| async move { harness.add_webhook(kind, &resource, &url).await })
            .await
    }
}
