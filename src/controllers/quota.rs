//! Keeps the `status` of each ResourceQuota. It only reports: creates are held to the limits in their commits.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use super::runner::{Controller, Next};
use crate::meta::{ApiError, Lookup, ObjectKey};
use crate::registry::Registry;
use crate::registry::write::quotas::{QUOTAS, count_limits};
use crate::store::{Revision, Subscription};

const BATCH: usize = 64;
/// How many revisions of the log one step looks through.
const LOG_SPAN: i64 = 8192;
/// Writes gather for this long, so that a burst of creates costs one write of the status.
const GATHERING: Duration = Duration::from_millis(100);

pub(super) struct QuotaStatus {
    registry: Arc<Registry>,
    quota_changes: Subscription,
    /// `due` covers every change up to this revision. None until all quotas have been put there.
    seen: Option<Revision>,
    due: BTreeSet<ObjectKey>,
}

impl QuotaStatus {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        Self {
            registry: registry.clone(),
            quota_changes: registry
                .store
                .subscribe(&QUOTAS.into(), registry.store.revision()),
            seen: None,
            due: BTreeSet::new(),
        }
    }

    /// Gives whether the log has more changes.
    async fn find_due(&mut self) -> Result<bool, ApiError> {
        let Registry { store, quotas, .. } = &*self.registry;
        let head = store.sync().await?;
        self.quota_changes = store.subscribe(&QUOTAS.into(), head);
        if let Some(seen) = self.seen
            && let up_to = head.min(seen + LOG_SPAN)
            && let Some(places) = store.changed_places(seen, up_to).await?
        {
            for namespace in BTreeSet::from_iter(places.into_iter().map(|place| place.namespace)) {
                self.due.extend(quotas.keys(Some(&namespace)).await?);
            }
            self.seen = Some(up_to).filter(|_| !quotas.is_empty());
            return Ok(up_to < head);
        }
        self.due.extend(quotas.keys(None).await?);
        self.seen = Some(head).filter(|_| !quotas.is_empty());
        Ok(false)
    }

    async fn report(&mut self) -> Result<(), ApiError> {
        let Registry { store, editor, .. } = &*self.registry;
        let keys: Vec<_> = self.due.iter().take(BATCH).cloned().collect();
        let mut writes = Vec::new();
        for key in &keys {
            let Some(stored) = store.get(key).await? else {
                continue;
            };
            let quota = stored.document.to_value()?;
            let counts: HashMap<_, _> = store
                .counts(Some(&key.namespace))
                .await?
                .into_iter()
                .collect();
            let mut used = Map::new();
            for found in count_limits(&quota) {
                used.insert(
                    found.entry,
                    counts.get(&found.resource).unwrap_or(&0).to_string().into(),
                );
            }
            // What is not counted here stays as its writer left it.
            let mut all_used: Map<_, _> = quota
                .entries("status.used")
                .map(|(k, v)| (k.clone(), v.clone()))
                .collect();
            all_used.retain(|entry, _| !quota.at("spec.hard")[entry].is_null());
            all_used.extend(used);
            let used = Value::from(Some(all_used).filter(|used| !used.is_empty()));
            if quota.at("status.hard") != quota.at("spec.hard") || *quota.at("status.used") != used
            {
                let report = |object: &mut Value| {
                    object.put("status.hard", quota.at("spec.hard").clone());
                    object.put("status.used", used);
                };
                writes.push(editor.revise(&stored, report).await?);
            }
        }
        // A write that is refused has met a change to its quota, which makes that due again.
        store.commit_each(Self::ACTOR, writes).await?;
        for key in &keys {
            self.due.remove(key);
        }
        Ok(())
    }
}

impl Controller for QuotaStatus {
    const NAME: &'static str = "quota status";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let has_more = self.due.is_empty() && self.find_due().await?;
        self.report().await?;
        Ok(if has_more || !self.due.is_empty() {
            Next::Now
        } else {
            Next::WhenWoken
        })
    }

    async fn woken(&mut self) {
        let store = &self.registry.store;
        match self.seen {
            Some(seen) => {
                store.reach(seen + 1).await;
                tokio::time::sleep(GATHERING).await;
            }
            // A subscription is not woken for what came before it was made.
            None if store.last_change(&QUOTAS.into()) > self.quota_changes.seen() => {}
            None => self.quota_changes.changed().await,
        }
    }
}
