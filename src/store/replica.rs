//! Following the commits that other servers make to a shared database.
//!
//! Invariant: whoever made them, changes are published here once and in revision order. Notifications only
//! hasten that. What a request may rely on is `sync`, which asks the database.

use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use super::commit::batch::Effects;
use super::db::sql::Connection;
use super::{Event, Revision, Shared, Store, StoreError, compact, read};

/// How often the database is asked although nothing has been heard.
const POLL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(100);
/// After this long without an answer to the simplest question, the database counts as away.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Replica {
    state: Mutex<State>,
    wake: Notify,
    /// Held from looking at the feed's head to moving it.
    publishing: Mutex<()>,
}

#[derive(Default)]
struct State {
    /// Callers of `sync`. One question to the database answers all who came before it.
    waiting: Vec<oneshot::Sender<Result<(), StoreError>>>,
    outage: Option<StoreError>,
}

impl Replica {
    pub(super) async fn sync(&self) -> Result<(), StoreError> {
        let (reply, answer) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if let Some(error) = &state.outage {
                return Err(error.clone());
            }
            state.waiting.push(reply);
        }
        self.wake.notify_one();
        answer.await.map_err(|_| StoreError::Closed)?
    }

    /// Publishes what is new of consecutive changes. Gives false, and does nothing, if earlier ones are missing.
    fn publish(&self, shared: &Shared, effects: &mut Effects) -> bool {
        let _turn = self.publishing.lock();
        let head = shared.feed.head();
        if effects.base() > head {
            return false;
        }
        if effects.revision > head {
            effects.events.retain(|event| event.revision > head);
            shared.publish(std::mem::take(effects));
        }
        true
    }

    /// Publishes a commit of this server's, after those of others that came before it.
    pub(super) async fn publish_own(&self, shared: &Shared, mut effects: Effects) {
        if !self.publish(shared, &mut effects) {
            // If this fails the commit is still durable, and is published when the database is back.
            let _ = self.sync().await;
        }
    }

    /// Forgets all that is held in memory, because the changes up to `head` cannot be had any more.
    fn restart_at(&self, shared: &Shared, head: Revision) {
        let _turn = self.publishing.lock();
        if head > shared.feed.head() {
            shared.cache.clear(head);
            shared.feed.restart_at(head);
            shared.terminating_changed.send_replace(());
            shared.ownership_changed.send_replace(());
        }
    }

    fn note(&self, outage: Option<StoreError>) {
        let mut state = self.state.lock();
        match (&state.outage, &outage) {
            (_, Some(StoreError::Closed)) | (Some(_), Some(_)) | (None, None) => {}
            (None, Some(error)) => {
                tracing::error!(%error, "requests fail until the database is back")
            }
            (Some(_), None) => tracing::info!("the database is back"),
        }
        if let Some(error) = &outage {
            for reply in state.waiting.drain(..) {
                let _ = reply.send(Err(error.clone()));
            }
        }
        state.outage = outage;
    }
}

impl Shared {
    /// Has a revision fetched soon, if another server committed it.
    pub(super) fn expect(&self, revision: Revision) {
        if let Some(replica) = self
            .replica
            .as_ref()
            .filter(|_| revision > self.feed.head())
        {
            replica.wake.notify_one();
        }
    }
}

impl Store {
    /// Whether this server is the one, of all on the database, that does the background work.
    pub(crate) fn leading(&self) -> watch::Receiver<bool> {
        let leading = self.shared.leading.subscribe();
        self.shared.lead_wanted.notify_one();
        leading
    }
}

pub(super) async fn follow(store: Store) {
    let Some(replica) = &store.shared.replica else {
        return;
    };
    let mut follower = Follower {
        store: &store,
        replica,
        connection: None,
    };
    let for_ever = async {
        loop {
            let waiting = std::mem::take(&mut replica.state.lock().waiting);
            // A connection that broke says nothing yet about the database.
            let had_connection = follower.connection.is_some();
            let mut result = follower.catch_up().await;
            if had_connection && result.is_err() {
                result = follower.catch_up().await;
            }
            replica.note(result.clone().err());
            for reply in waiting {
                let _ = reply.send(result.clone());
            }
            let pause = if result.is_ok() { POLL } else { RETRY };
            let _ = tokio::time::timeout(pause, replica.wake.notified()).await;
        }
    };
    store.shared.stop.run_until_cancelled(for_ever).await;
    replica.note(Some(StoreError::Closed));
}

struct Follower<'a> {
    store: &'a Store,
    replica: &'a Replica,
    connection: Option<Connection>,
}

impl Follower<'_> {
    async fn catch_up(&mut self) -> Result<(), StoreError> {
        let shared = &*self.store.shared;
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => shared.pools.writer().await?,
        };
        connection.set_patience(PATIENCE);
        let seen = shared.feed.head();
        let (mut head, mut horizon) = read::history_span(&mut connection).await?;
        connection.set_patience(PATIENCE * 12);
        if head < seen {
            tracing::error!(
                head,
                seen,
                "the database has lost commits; every watch starts again"
            );
            head = leap(&mut connection, seen).await?;
            horizon = head;
        }
        self.connection = Some(connection);
        shared.horizon.fetch_max(horizon, Ordering::SeqCst);
        while let after = shared.feed.head()
            && after < head
        {
            match self.store.logged_changes(None, after, head).await {
                // Every revision is a change, so a hole is history that was dropped.
                Ok((events, reached)) if events.len() as i64 == reached - after => {
                    self.replica
                        .publish(shared, &mut effects_of(events, reached));
                }
                Ok(_) | Err(StoreError::Expired { .. }) => self.replica.restart_at(shared, head),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// After a failover to a standby that was behind, the revisions that it lacks must not be used again.
async fn leap(connection: &mut Connection, seen: Revision) -> Result<Revision, StoreError> {
    connection.begin().await?;
    let leapt = compact::leap(connection, seen).await;
    let end = if leapt.is_ok() { "COMMIT" } else { "ROLLBACK" };
    let ended = connection.execute(end, &[]).await;
    leapt.and_then(|head| ended.map(|_| head))
}

/// A controller that is woken in vain loses one query, so a glance at the text is enough.
fn effects_of(events: Vec<Event>, revision: Revision) -> Effects {
    let mentions = |field: &str| {
        let mut versions = events
            .iter()
            .flat_map(|event| event.old.iter().chain(&event.new));
        versions.any(|stored| {
            stored
                .document
                .as_str()
                .is_ok_and(|text| text.contains(field))
        })
    };
    let terminating_changed = mentions("\"deletionTimestamp\":");
    Effects {
        revision,
        terminating_changed,
        ownership_changed: terminating_changed
            || events.iter().any(|event| event.new.is_none())
            || mentions("\"ownerReferences\":"),
        events,
    }
}
