//! Calls to pre-stop hooks. They run beside the period, so their time counts against it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Instant;

use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Grace;
use crate::controllers::runner::Controller;
use crate::controllers::warning::warn_about;
use crate::lifecycle::Hook;
use crate::meta::{Metadata, Moment, ObjectKey, ResultLabels, Uid};
use crate::registry::Registry;
use crate::store::{Revision, Transaction};

/// More calls than this wait their turn, within their own periods.
const CONCURRENT_CALLS: usize = 512;

/// The calls under way. Dropping it ends them.
pub(super) struct Hooks {
    registry: Arc<Registry>,
    calls: JoinSet<()>,
    /// The deadline of each call, by the object's uid. A channel closes when its call ends.
    deadlines: HashMap<Uid, watch::Sender<Moment>>,
}

impl Hooks {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        Self {
            registry: registry.clone(),
            calls: JoinSet::new(),
            deadlines: HashMap::new(),
        }
    }

    /// The hook of the object's type, if it has one.
    pub(super) fn of(&self, key: &ObjectKey) -> Option<Hook> {
        self.registry
            .catalog
            .definition(&key.resource)?
            .policy
            .pre_stop
            .clone()
    }

    pub(super) fn free_turns(&self) -> usize {
        CONCURRENT_CALLS.saturating_sub(self.calls.len())
    }

    /// Does nothing while a call about the object is under way.
    pub(super) fn start(&mut self, hook: Hook, key: &ObjectKey, uid: &Uid, deadline: Moment) {
        if let Entry::Vacant(entry) = self.deadlines.entry(uid.to_owned()) {
            let call = Call {
                registry: self.registry.clone(),
                hook,
                key: key.clone(),
                uid: uid.to_owned(),
                deadline: entry.insert(watch::Sender::new(deadline)).subscribe(),
            };
            self.calls.spawn(call.run());
        }
    }

    pub(super) fn shorten(&self, uid: &Uid, deadline: Moment) {
        if let Some(sender) = self.deadlines.get(uid) {
            sender.send_modify(|own| *own = deadline.min(*own));
        }
    }

    /// Waits until a call ends, and for ever if there is none.
    pub(super) async fn one_finished(&mut self) {
        if self.calls.join_next().await.is_none() {
            std::future::pending().await
        }
    }

    pub(super) fn forget_finished(&mut self) {
        while self.calls.try_join_next().is_some() {}
        self.deadlines.retain(|_, sender| !sender.is_closed());
    }
}

struct Call {
    registry: Arc<Registry>,
    hook: Hook,
    key: ObjectKey,
    uid: Uid,
    deadline: watch::Receiver<Moment>,
}

impl Call {
    async fn run(self) {
        let started = Instant::now();
        let answer = tokio::select! {
            biased;
            () = self.ran_out() => None,
            () = self.ended_early() => None,
            answer = self.post() => Some(answer),
        };
        let seconds = started.elapsed().as_secs_f64();
        let result = match answer {
            Some(Ok(())) => "success",
            Some(Err(why)) => {
                let record = Transaction::default().record_hook_failure(&self.key, &self.uid, &why);
                if let Err(error) = self.registry.store.commit(Grace::ACTOR, record).await {
                    tracing::warn!(%error, "the failure of a pre-stop hook was not recorded");
                }
                if let Ok(Some(stored)) = self.registry.editor.current(&self.key, &self.uid).await {
                    let message = format!("the pre-stop hook failed: {why}");
                    warn_about(
                        &self.registry,
                        Grace::ACTOR,
                        &stored,
                        "FailedPreStopHook",
                        &message,
                    )
                    .await;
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
            .get_or_create(&ResultLabels { result })
            .observe(seconds);
    }

    async fn post(&self) -> Result<(), String> {
        // The object goes as it is stored, so that no conversion can fail.
        let stored = self
            .registry
            .editor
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

    /// Waits until the deadline, which a repeated DELETE may bring forward.
    async fn ran_out(&self) {
        let mut deadline = self.deadline.clone();
        loop {
            let current = *deadline.borrow_and_update();
            tokio::select! {
                () = self.registry.clock.sleep_until(current) => return,
                Ok(()) = deadline.changed() => {}
            }
        }
    }

    /// Waits until a DELETE with grace 0 has ended the period.
    async fn ended_early(&self) {
        let store = &self.registry.store;
        let (mut changed, mut seen) = (store.terminating_changed(), Revision::ZERO);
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
