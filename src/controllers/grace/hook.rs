//! Calls to pre-stop hooks. They run beside the period, so their time counts against it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use serde_json::json;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use crate::controllers::warning::warn_about;
use crate::lifecycle::Hook;
use crate::meta::{HookLabels, Metadata, Moment, ObjectKey};
use crate::registry::Registry;
use crate::store::Transaction;

/// More calls than this wait their turn, within their own periods.
const CONCURRENT_CALLS: usize = 512;

pub(super) struct Hooks {
    registry: Registry,
    /// Dropping it ends the calls.
    calls: JoinSet<()>,
    /// The deadline of each call, by the object's uid.
    deadlines: HashMap<String, watch::Sender<Moment>>,
    turns: Arc<Semaphore>,
}

impl Hooks {
    pub(super) fn new(registry: &Registry) -> Self {
        let turns = Arc::new(Semaphore::new(CONCURRENT_CALLS));
        Self {
            registry: registry.clone(),
            calls: JoinSet::new(),
            deadlines: HashMap::new(),
            turns,
        }
    }

    /// Does nothing for a type without a hook.
    pub(super) fn start(&mut self, key: &ObjectKey, uid: &str, deadline: Moment) {
        let definition = self.registry.catalog.definition(&key.resource);
        if let Some(hook) = definition.and_then(|definition| definition.policy.pre_stop.clone()) {
            let (sender, deadline) = watch::channel(deadline);
            self.deadlines.insert(uid.to_owned(), sender);
            let call = Call {
                registry: self.registry.clone(),
                hook,
                key: key.clone(),
                uid: uid.to_owned(),
                deadline,
            };
            self.calls.spawn(call.run(self.turns.clone()));
        }
    }

    pub(super) fn shorten(&self, uid: &str, deadline: Moment) {
        if let Some(sender) = self.deadlines.get(uid) {
            sender.send_replace(deadline);
        }
    }

    /// The period is over: a call that is still running is cut off.
    pub(super) fn forget(&mut self, uid: &str) {
        self.deadlines.remove(uid);
    }

    pub(super) fn reap(&mut self) {
        while self.calls.try_join_next().is_some() {}
    }
}

struct Call {
    registry: Registry,
    hook: Hook,
    key: ObjectKey,
    uid: String,
    deadline: watch::Receiver<Moment>,
}

impl Call {
    async fn run(self, turns: Arc<Semaphore>) {
        let mut started = None;
        let call = async {
            let _turn = turns.acquire().await;
            started = Some(Instant::now());
            tokio::select! {
                biased;
                () = self.ended_early() => None,
                answer = self.post() => Some(answer),
            }
        };
        let answer = tokio::select! {
            answer = call => answer,
            () = self.ran_out() => None,
        };
        let seconds = started.map_or(0.0, |started| started.elapsed().as_secs_f64());
        let result = match answer {
            Some(Ok(())) => "success",
            Some(Err(why)) => {
                let record = Transaction::default().record_hook_failure(&self.key, &self.uid, &why);
                if let Err(error) = self.registry.store.commit(record).await {
                    tracing::warn!(%error, "the failure of a pre-stop hook was not recorded");
                }
                if let Ok(Some(stored)) = self.registry.current(&self.key, &self.uid).await {
                    let message = format!("the pre-stop hook failed: {why}");
                    warn_about(&self.registry, &stored, "FailedPreStopHook", &message).await;
                }
                "failure"
            }
            None => {
                tracing::warn!(object = ?self.key.to_string(), "the pre-stop hook was cut off at the deadline");
                "cut_off"
            }
        };
        self.registry
            .metrics
            .hook_seconds
            .get_or_create(&HookLabels { result })
            .observe(seconds);
    }

    async fn post(&self) -> Result<(), String> {
        // The object goes as it is stored, so that no conversion can fail.
        let stored = self
            .registry
            .current(&self.key, &self.uid)
            .await
            .map_err(|error| error.to_string())?;
        let object = stored
            .ok_or("the object is gone")?
            .document
            .to_value()
            .map_err(|error| error.to_string())?;
        let left = self
            .deadline
            .borrow()
            .saturating_sub(self.registry.clock.moment());
        let body = json!({
            "apiVersion": "lifecycle.crdlite/v1", "kind": "PreStop",
            "secondsLeft": left.as_secs().saturating_add((left.subsec_millis() >= 500).into()),
            "object": object,
        });
        self.registry
            .webhooks
            .post(&self.hook.url, &self.hook.ca_bundle, &body)
            .await
            .map(drop)
    }

    /// Waits until the controller has ended the period.
    async fn ran_out(&self) {
        let mut deadline = self.deadline.clone();
        while deadline.changed().await.is_ok() {}
    }

    /// Waits until a DELETE with grace 0 has ended the period.
    async fn ended_early(&self) {
        let store = &self.registry.store;
        let (mut changed, mut seen) = (store.terminating_changed(), 0);
        loop {
            match store.get(&self.key).await {
                Ok(None) => return,
                Ok(Some(stored)) if stored.revision > seen => {
                    seen = stored.revision;
                    let is_running = |now: Metadata| {
                        now.uid == self.uid && now.deletion_grace_period_seconds != Some(0)
                    };
                    if !stored.document.metadata().is_ok_and(is_running) {
                        return;
                    }
                }
                Ok(Some(_)) | Err(_) => {}
            }
            let _ = changed.changed().await;
        }
    }
}
