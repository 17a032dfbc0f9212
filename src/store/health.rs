//! Whether the store is alive, and whether it can take writes.
//!
//! One failed commit proves little: the write may have been too large for the room that is left. It only
//! raises a doubt, which the next readiness check settles with a small write of its own. A healthy store is
//! never written to for the sake of a check.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::commit::room;
use super::db::sql::params;
use super::{Shared, Store, StoreError, Transaction};
use crate::store::Actor;

/// Anyone may ask for readiness, so the result of a trial write is reused for this long.
const TRIAL_INTERVAL: Duration = Duration::from_secs(1);
/// More than the pages that a usual object and its index entries take.
const TRIAL_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Health {
    has_lost_task: AtomicBool,
    is_marked_unready: AtomicBool,
    /// A commit has failed, and no trial write has succeeded since.
    is_in_doubt: AtomicBool,
    last_trial: tokio::sync::Mutex<Option<Trial>>,
}

#[derive(Clone, Copy)]
struct Trial {
    at: Instant,
    has_succeeded: bool,
}

impl Health {
    /// Fails `/readyz` for a cause, such as a read-only database, until it is called with none.
    /// Only a change is logged, so it may be called on every poll.
    pub(super) fn set_unready(&self, cause: Option<&str>) {
        let was_unready = self.is_marked_unready.swap(cause.is_some(), SeqCst);
        match cause {
            Some(cause) if !was_unready => tracing::error!(cause, "the server is not ready"),
            None if was_unready => tracing::info!("the server is ready again"),
            _ => {}
        }
    }

    pub(super) fn note_failed_commit(&self) {
        self.is_in_doubt.store(true, SeqCst);
    }
}

impl Shared {
    /// Runs one of the store's long-lived tasks. If it panics, what is in memory may disagree with the
    /// database, so the store stops being live and the process must be restarted.
    pub(super) async fn supervise(self: Arc<Self>, task: impl Future<Output = ()>) {
        if AssertUnwindSafe(task).catch_unwind().await.is_err() {
            tracing::error!("a task of the store panicked; restart the server");
            self.health.has_lost_task.store(true, SeqCst);
        }
    }

    pub(super) fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.clone().supervise(Box::pin(task)));
    }
}

impl Store {
    /// False for good once one of the store's tasks has panicked.
    pub(crate) fn is_live(&self) -> bool {
        !self.shared.health.has_lost_task.load(SeqCst)
    }

    pub(crate) async fn is_readable(&self) -> bool {
        self.is_live() && self.sync().await.is_ok() && self.setting("health").await.is_ok()
    }

    /// Whether an ordinary write can be expected to succeed.
    pub(crate) async fn is_writable(&self) -> bool {
        let health = &self.shared.health;
        if !self.is_live() || health.is_marked_unready.load(SeqCst) {
            return false;
        }
        let mut last_trial = health.last_trial.lock().await;
        let is_in_doubt = health.is_in_doubt.load(SeqCst);
        if let Some(trial) = *last_trial
            && trial.at.elapsed() < TRIAL_INTERVAL
            && !(trial.has_succeeded && is_in_doubt)
        {
            return trial.has_succeeded;
        }
        let file = self.shared.pools.file();
        if !is_in_doubt && !file.is_some_and(|file| room::is_low(&file)) {
            return true;
        }
        let result = self.try_writing().await;
        let had_succeeded = last_trial.is_none_or(|trial| trial.has_succeeded);
        match &result {
            Err(error) if had_succeeded => tracing::error!(%error, "writes fail"),
            Ok(()) if !had_succeeded => tracing::info!("writes succeed again"),
            _ => {}
        }
        let has_succeeded = result.is_ok();
        health.is_in_doubt.store(!has_succeeded, SeqCst);
        *last_trial = Some(Trial {
            at: Instant::now(),
            has_succeeded,
        });
        has_succeeded
    }

    async fn try_writing(&self) -> Result<(), StoreError> {
        let insert = "INSERT INTO settings (name, value) VALUES ('trial-write', ?)
            ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        let mut trial = Transaction::default().statement(insert, params!["-".repeat(TRIAL_BYTES)]);
        trial.is_trial = true;
        self.commit(Actor::Server, trial).await.map(drop)?;
        let delete = "DELETE FROM settings WHERE name = 'trial-write'";
        self.commit(Actor::Server, Transaction::default().statement(delete, []))
            .await
            .map(drop)
    }
}
