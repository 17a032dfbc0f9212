//! The object counts of ResourceQuotas.
//!
//! Invariant: a create meets every quota that was acknowledged before its request began. Objects are counted by
//! the store, in the commit, so no number of clients or replicas can exceed a limit, and `status` plays no part.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::meta::{ApiError, AtomicRevision, GroupResource, Lookup, ObjectKey, Quantity};
use crate::store::{Guard, Range, Store, StoreError, Stored, Subscription};

pub(crate) const QUOTAS: &str = "resourcequotas";
/// The types that a quota may also name without `count/`. `pods` is not one: it counts only those that run.
const BARE_NAMES: [&str; 6] = [
    "configmaps",
    "persistentvolumeclaims",
    "replicationcontrollers",
    "resourcequotas",
    "secrets",
    "services",
];

/// One entry of a quota's `spec.hard`.
#[derive(Clone)]
pub(crate) struct CountLimit {
    pub entry: String,
    pub resource: GroupResource,
    pub limit: i64,
}

/// The entries that are enforced. A quota with scopes concerns only some Pods or claims, and has none.
pub(crate) fn count_limits(quota: &Value) -> Vec<CountLimit> {
    if !quota.list("spec.scopes").is_empty() || quota.has("spec.scopeSelector") {
        return Vec::new();
    }
    let read = |(entry, amount): (&String, &Value)| {
        let bare = BARE_NAMES.into_iter().find(|name| name == entry);
        Some(CountLimit {
            entry: entry.clone(),
            resource: entry.strip_prefix("count/").or(bare)?.into(),
            limit: Quantity::parse(amount.as_str()?).ok()?.as_float() as i64,
        })
    };
    quota.entries("spec.hard").filter_map(read).collect()
}

/// By the quota's name.
type NamespaceLimits = BTreeMap<Arc<str>, Vec<CountLimit>>;

/// The limits of every quota. It follows the change feed, from the first create on.
pub(crate) struct Quotas {
    store: Store,
    resource: GroupResource,
    is_enforced: bool,
    by_namespace: RwLock<HashMap<Arc<str>, NamespaceLimits>>,
    /// The limits reflect this revision. It is zero until they have been read.
    revision: AtomicRevision,
    changes: Mutex<Option<Subscription>>,
}

impl Quotas {
    pub(crate) fn new(store: Store, is_enforced: bool) -> Self {
        Self {
            store,
            resource: QUOTAS.into(),
            is_enforced,
            by_namespace: RwLock::default(),
            revision: AtomicRevision::default(),
            changes: Mutex::default(),
        }
    }

    /// What must hold in the commit that creates an object, if a quota counts it.
    pub(crate) async fn guard(&self, key: &ObjectKey) -> Result<Option<Guard>, ApiError> {
        Ok(self
            .strictest(key)
            .await?
            .map(|(_, found)| Guard::FewerThan {
                resource: found.resource,
                namespace: key.namespace.clone(),
                limit: found.limit,
            }))
    }

    /// The answer to a create whose guard failed. None if there is room again.
    pub(crate) async fn refusal(&self, key: &ObjectKey) -> Result<Option<ApiError>, ApiError> {
        let Some((quota, CountLimit { entry, limit, .. })) = self.strictest(key).await? else {
            return Ok(None);
        };
        let range = Range::within(&key.resource, Some(&key.namespace));
        let used = self.store.count(&range, self.store.sync().await?).await?;
        Ok((used >= limit).then(|| ApiError::Forbidden {
            key: key.clone(),
            why: format!("exceeded quota: {quota}, requested: {entry}=1, used: {entry}={used}, limited: {entry}={limit}"),
        }))
    }

    /// The quotas of one namespace, or of all.
    pub(crate) async fn keys(&self, namespace: Option<&str>) -> Result<Vec<ObjectKey>, ApiError> {
        self.refresh().await?;
        let all = self.by_namespace.read();
        let keys_of = |(namespace, quotas): (&Arc<str>, &NamespaceLimits)| {
            Vec::from_iter(quotas.keys().map(|name| self.resource.key(namespace, name)))
        };
        Ok(match namespace {
            Some(namespace) => all
                .get_key_value(namespace)
                .map(keys_of)
                .unwrap_or_default(),
            None => all.iter().flat_map(keys_of).collect(),
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_namespace.read().is_empty()
    }

    async fn strictest(&self, key: &ObjectKey) -> Result<Option<(Arc<str>, CountLimit)>, ApiError> {
        if !self.is_enforced || key.namespace.is_empty() {
            return Ok(None);
        }
        self.refresh().await?;
        let all = self.by_namespace.read();
        let quotas = all.get(&key.namespace).into_iter().flatten();
        let limits =
            quotas.flat_map(|(name, limits)| limits.iter().map(move |found| (name, found)));
        let counting = limits.filter(|(_, found)| found.resource == key.resource);
        let strictest = counting.min_by_key(|(_, found)| found.limit);
        Ok(strictest.map(|(name, found)| (name.clone(), found.clone())))
    }

    async fn refresh(&self) -> Result<(), ApiError> {
        let revision = self.revision.get();
        if revision == Default::default() || self.store.last_change(&self.resource) > revision {
            Box::pin(self.catch_up()).await?;
        }
        Ok(())
    }

    async fn catch_up(&self) -> Result<(), ApiError> {
        let mut turn = self.changes.lock().await;
        loop {
            let Some(changes) = &mut *turn else {
                *turn = Some(self.read_all().await?);
                continue;
            };
            match changes.poll().await {
                Ok(events) if events.is_empty() => {
                    self.revision.raise_to(changes.seen());
                    return Ok(());
                }
                Ok(events) => {
                    let mut all = self.by_namespace.write();
                    for event in events {
                        let quota = event.new.as_ref().map(|new| new.document.to_value());
                        // Reading all again meets the same fault, so no create gets past a quota that is damaged.
                        let quota = quota.transpose().inspect_err(|_| *turn = None)?;
                        replace(&mut all, &event.key, quota.as_ref());
                    }
                }
                Err(StoreError::Expired { .. }) => *turn = None,
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn read_all(&self) -> Result<Subscription, ApiError> {
        let revision = self.store.revision();
        let mut all = HashMap::new();
        let note = |stored: &Stored, quota: Value| replace(&mut all, &stored.key, Some(&quota));
        self.store
            .scan(&self.resource, None, revision, note)
            .await?;
        *self.by_namespace.write() = all;
        Ok(self.store.subscribe(&self.resource, revision))
    }
}

fn replace(all: &mut HashMap<Arc<str>, NamespaceLimits>, key: &ObjectKey, quota: Option<&Value>) {
    let quotas = all.entry(key.namespace.clone()).or_default();
    match quota {
        Some(quota) => quotas.insert(key.name.clone(), count_limits(quota)),
        None => quotas.remove(&key.name),
    };
    if quotas.is_empty() {
        all.remove(&key.namespace);
    }
}
