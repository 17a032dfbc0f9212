//! Waiting for an object to go, and saying what holds it if it stays.

use std::sync::Arc;
use std::time::Duration;

use super::Harness;
use crate::Error;
use crate::admin::{Caller, Name, why_text};
use crate::meta::{ApiError, ObjectKey, Uid};
use crate::registry::Registry;

impl Harness {
    /// `target` is `TYPE/NAME`. A cluster-scoped object ignores `namespace`.
    pub(super) async fn wait_deleted(
        &self,
        target: &str,
        namespace: &str,
        timeout: Duration,
    ) -> Result<(), Error> {
        let registry = self.server().await?.registry.clone();
        let Some(key) = resolve(&registry, target, namespace).await? else {
            return Ok(());
        };
        // Not within the timeout, so that an object which is gone already never times out.
        let Some(uid) = self.uid_of(&key).await? else {
            return Ok(());
        };
        if let Ok(outcome) = tokio::time::timeout(timeout, self.until_gone(&key, &uid)).await {
            return outcome;
        }
        match why_text(&self.server().await?.registry, &key).await {
            Ok(tree) => Err(Error::Timeout(format!(
                "{target} is still there after {timeout:?}:\n{}",
                tree.trim_end()
            ))),
            Err(_) if self.uid_of(&key).await?.is_none() => Ok(()),
            Err(cause) => Err(Error::database(cause)),
        }
    }

    /// An object that has been made anew under the same name is another object.
    async fn until_gone(&self, key: &ObjectKey, uid: &Uid) -> Result<(), Error> {
        loop {
            // The server is not held while waiting, so that it can be restarted meanwhile.
            let (store, stopping) = {
                let server = self.server().await?;
                (server.store.clone(), server.stopping())
            };
            let next = store.revision() + 1;
            if self.uid_of(key).await?.as_deref() != Some(uid) {
                return Ok(());
            }
            stopping.run_until_cancelled(store.reach(next)).await;
        }
    }

    async fn uid_of(&self, key: &ObjectKey) -> Result<Option<Uid>, Error> {
        let stored = self.server().await?.store.get(key).await;
        let uid = stored.and_then(|stored| {
            let metadata = stored.map(|stored| stored.document.metadata());
            Ok(metadata.transpose()?.map(|metadata| metadata.uid))
        });
        uid.map_err(Error::database)
    }
}

/// None if the type itself has been deleted. A type that never existed is a mistake in the test.
async fn resolve(
    registry: &Arc<Registry>,
    target: &str,
    namespace: &str,
) -> Result<Option<ObjectKey>, Error> {
    let (resource, name) = target.split_once('/').ok_or_else(|| {
        Error::Settings(format!(
            "expected TYPE/NAME, as in widgets/gear, not {target:?}"
        ))
    })?;
    let wanted = Name {
        resource: resource.to_owned(),
        namespace: namespace.to_owned(),
        name: name.to_owned(),
    };
    let caller = Caller::internal(registry).await.map_err(Error::database)?;
    let refusal: ApiError = match caller.resolve(&wanted) {
        Ok(key) => return Ok(Some(key)),
        Err(refusal) => refusal,
    };
    let former = registry.store.kinds_ever_served().await;
    let was_served = former
        .map_err(Error::database)?
        .iter()
        .any(|(kind, known)| {
            let spellings = [kind, known.plural(), known.as_str()];
            spellings
                .iter()
                .any(|one| one.eq_ignore_ascii_case(resource))
        });
    if was_served && refusal.to_status().code == 404 {
        Ok(None)
    } else {
        Err(Error::Settings(refusal.to_string()))
    }
}
