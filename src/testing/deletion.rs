//! Waiting for an object to go, and saying what holds it if it stays.

use std::time::Duration;

use super::Harness;
use super::spelling::{parse_target, resolve};
use crate::Error;
use crate::admin::{Name, why_text};
use crate::meta::{ObjectKey, Revision, Uid};
use crate::registry::Registry;

/// The revision of a database before its first change.
const EMPTY_DATABASE: Revision = Revision(1);

impl Harness {
    /// `target` is `TYPE/NAME`. A cluster-scoped object ignores `namespace`.
    pub(super) async fn wait_deleted(
        &self,
        target: &str,
        namespace: &str,
        timeout: Duration,
    ) -> Result<(), Error> {
        let registry = self.registry().await?;
        let wanted = parse_target(target, namespace)?;
        let key = match resolve(&registry, &wanted).await {
            Ok(key) => key,
            Err(unknown) => {
                let keys = former_keys(&registry, &wanted).await?;
                if keys.is_empty() {
                    return Err(unknown);
                }
                return check_existed(&registry, &keys).await;
            }
        };
        // Not within the timeout, so that an object which is gone already never times out.
        let Some(uid) = self.uid_of(&key).await? else {
            return check_existed(&registry, &[key]).await;
        };
        drop(registry);
        if let Ok(outcome) = tokio::time::timeout(timeout, self.until_gone(&key, &uid)).await {
            return outcome;
        }
        match why_text(&self.registry().await?, &key).await {
            Ok(tree) => {
                let tree = tree.trim_end();
                let problem = format!("{target} is still there after {timeout:?}:\n{tree}");
                Err(self.timeout(problem).await)
            }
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

/// Where the object may have been, if its type has been deleted.
async fn former_keys(registry: &Registry, wanted: &Name) -> Result<Vec<ObjectKey>, Error> {
    let former = registry.store.kinds_ever_served().await;
    let namespace = match wanted.namespace.as_str() {
        "" => "default",
        namespace => namespace,
    };
    let mut keys = Vec::new();
    for (kind, known) in former.map_err(Error::database)? {
        let is_named = [kind.as_str(), known.plural(), known.as_str()]
            .iter()
            .any(|spelling| spelling.eq_ignore_ascii_case(&wanted.resource));
        if is_named && registry.catalog.definition(&known).is_none() {
            keys.extend([namespace, ""].map(|namespace| known.key(namespace, &wanted.name)));
        }
    }
    Ok(keys)
}

/// An object that never existed is a mistake in the test. Once history has a gap, that cannot be told.
async fn check_existed(registry: &Registry, keys: &[ObjectKey]) -> Result<(), Error> {
    let store = &registry.store;
    for key in keys {
        let removal = store.last_removal(key, Revision::ZERO).await;
        if removal.map_err(Error::database)?.is_some() {
            return Ok(());
        }
    }
    let start = store.history_start().await.map_err(Error::database)?;
    match keys.first() {
        Some(key) if start.revision <= EMPTY_DATABASE => Err(Error::Settings(format!(
            "{key} has never existed, so it was not deleted; are its name and namespace right?"
        ))),
        _ => Ok(()),
    }
}
