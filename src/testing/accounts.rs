//! Kubeconfigs with which an operator runs as its service account.

use std::fmt;
use std::path::{Path, PathBuf};

use super::Harness;
use super::request::split_account;
use crate::Error;
use crate::access::tokens::{AUDIENCE, Claims};
use crate::meta::GroupResource;
use crate::server::kubeconfig;

/// A token must outlast any `advance`.
const TOKEN_SECONDS: i64 = 1 << 32;

/// One user's way to a test server. Its file goes with the server.
#[derive(Clone)]
pub struct Kubeconfig {
    pub(super) access: kubeconfig::Kubeconfig,
    pub(super) path: PathBuf,
}

impl Kubeconfig {
    /// The file, for `KUBECONFIG`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn namespace(&self) -> &str {
        self.access.namespace.as_deref().unwrap_or("default")
    }
}

impl fmt::Debug for Kubeconfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Kubeconfig");
        shown.field("namespace", &self.namespace());
        shown.field("path", &self.path).finish_non_exhaustive()
    }
}

impl Harness {
    pub(super) async fn kubeconfig_for(&self, account: &str) -> Result<Kubeconfig, Error> {
        let mut access = self.server().await?.access.clone();
        if access.trust.is_none() {
            let why =
                "clients send no token over plain HTTP, so they cannot act as a service account";
            return Err(Error::Settings(why.to_owned()));
        }
        let registry = self.registry().await?;
        let (namespace, name) = split_account(account);
        let key = GroupResource::from("serviceaccounts").key(namespace, name);
        let object =
            registry.store.value_at(&key).await.map_err(|cause| {
                Error::Settings(format!("in the namespace {namespace:?}: {cause}"))
            })?;
        let bound = [("ServiceAccount", object)];
        let audiences = vec![AUDIENCE.to_owned()];
        let claims = Claims::new(&key, &bound, audiences, registry.clock.now(), TOKEN_SECONDS);
        access.token = registry
            .tokens
            .sign(&claims)
            .await
            .map_err(Error::database)?;
        access.user = name.to_owned();
        // As in a Pod, the account's namespace is the default one.
        access.namespace = Some(namespace.to_owned());
        let path = self.new_path("kubeconfig")?;
        kubeconfig::write(&path, &access.to_yaml())?;
        Ok(Kubeconfig { access, path })
    }
}
