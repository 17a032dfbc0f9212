//! Following the commits that other servers make to a shared database.
//!
//! Invariant: whoever made them, changes are published here once and in revision order. Notifications only
//! hasten that. What a request may rely on is `sync`, which asks the database.
//!
//! The follower also notices a restart or a failover, and checks that no commit that was seen here is lost.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};

use super::commit::batch::Effects;
use super::db::postgres::{Candidate, FOLLOWER_TIMEOUT, FOR_WHOLE_LOG, Lineage, Primary};
use super::db::sql::Pools;
use super::{Event, Revision, Shared, Store, StoreError, compact, read};
use crate::meta::AtomicRevision;

/// How often the database is asked although nothing has been heard.
const POLL: Duration = Duration::from_secs(1);
/// The pause after a failure. It doubles up to `POLL`.
const FIRST_RETRY: Duration = Duration::from_millis(50);
/// A little more than `FOR_WHOLE_LOG` allows a statement.
const LEAP_TIMEOUT: Duration = Duration::from_secs(60);
const IS_READ_ONLY: &str = "SELECT current_setting('transaction_read_only') = 'on'";

#[derive(Default)]
pub(super) struct Replica {
    state: Mutex<State>,
    wake: Notify,
    /// Held from looking at the feed's head to moving it.
    publishing: Mutex<()>,
    /// This server's latest commit. It is ahead of the feed while earlier ones are being fetched.
    committed: AtomicRevision,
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
        self.committed.raise_to(effects.revision);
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

    /// The latest revision that a client may have got from this server.
    fn seen(&self, shared: &Shared) -> Revision {
        shared.feed.head().max(self.committed.get())
    }

    /// While there is an outage, `sync` fails at once with it. Each new cause is logged once.
    fn set_outage(&self, outage: Option<StoreError>) {
        let mut state = self.state.lock();
        match (&state.outage, &outage) {
            (_, Some(StoreError::Closed)) | (None, None) => {}
            (Some(old), Some(new)) if old.to_string() == new.to_string() => {}
            (_, Some(error)) => tracing::error!(%error, "requests fail until the database is back"),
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

/// Runs until the store stops. It answers `sync`, and publishes what other servers commit.
pub(super) async fn follow(store: Store) {
    let (Some(replica), Pools::Postgres { readers, .. }) =
        (&store.shared.replica, &store.shared.pools)
    else {
        return;
    };
    let mut follower = Follower {
        store: &store,
        replica,
        primary: readers.primary(),
        server: None,
        role_checked: Instant::now(),
    };
    let for_ever = async {
        let mut back_off = FIRST_RETRY;
        loop {
            let waiting = std::mem::take(&mut replica.state.lock().waiting);
            // A connection that broke says nothing yet about the database.
            let had_connection = follower.server.is_some();
            let mut result = follower.catch_up().await;
            if had_connection && result.is_err() {
                result = follower.catch_up().await;
            }
            replica.set_outage(result.clone().err());
            for reply in waiting {
                let _ = reply.send(result.clone());
            }
            if result.is_ok() {
                back_off = FIRST_RETRY;
                let _ = tokio::time::timeout(POLL, replica.wake.notified()).await;
            } else {
                tokio::time::sleep(back_off).await;
                back_off = POLL.min(back_off * 2);
            }
        }
    };
    store.shared.stop.run_until_cancelled(for_ever).await;
    replica.set_outage(Some(StoreError::Closed));
}

struct Follower<'a> {
    store: &'a Store,
    replica: &'a Replica,
    primary: &'a Primary,
    /// None after a failure.
    server: Option<Candidate>,
    role_checked: Instant,
}

impl Follower<'_> {
    async fn catch_up(&mut self) -> Result<(), StoreError> {
        let shared = &*self.store.shared;
        let mut server = self.connect().await?;
        let seen = self.replica.seen(shared);
        let (head, horizon) = read::history_span(&mut server.connection).await?;
        if head < seen {
            self.compare_history(&mut server).await?;
        }
        self.server = Some(server);
        shared.horizon.raise_to(horizon);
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
                Err(error) => {
                    self.server = None;
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// The connection of the last round if it is still good, or else a new one to the present primary.
    async fn connect(&mut self) -> Result<Candidate, StoreError> {
        if let Some(mut server) = self.server.take() {
            if self.role_checked.elapsed() < POLL {
                return Ok(server);
            }
            self.role_checked = Instant::now();
            // A session can keep the mode that it began with, so only a new one shows the database's.
            let is_doubted = self.primary.take_doubt() || server.is_read_only;
            if !is_doubted && server.connection.int(IS_READ_ONLY, &[]).await? == 0 {
                return Ok(server);
            }
        }
        let mut server = self.primary.find().await?;
        self.role_checked = Instant::now();
        self.primary.point_at(&server);
        if !self.primary.is_accepted(&server) {
            self.compare_history(&mut server).await?;
        }
        let cause = server.is_read_only.then_some("the database is read-only");
        self.store.shared.health.set_unready(cause);
        Ok(server)
    }

    /// Lets the pools use a run of PostgreSQL once this server's memory agrees with it. If the run lacks a
    /// commit that was seen here, the revision leaps past all that may have been lost, which expires every
    /// watch on every replica.
    async fn compare_history(&mut self, server: &mut Candidate) -> Result<(), StoreError> {
        let shared = &*self.store.shared;
        self.primary.withdraw();
        let connection = &mut server.connection;
        connection.begin().await?;
        let (mut head, mut horizon) = read::history_span(connection).await?;
        let lineage = Lineage::record(connection, &server.run_id, head).await?;
        let seen = self.replica.seen(shared);
        let has_lost_commits = head < seen || !lineage.agrees_with(&self.primary.lineage(), seen);
        // Another replica may have leapt already.
        if has_lost_commits && horizon <= seen {
            connection.set_patience(LEAP_TIMEOUT);
            connection.script(FOR_WHOLE_LOG).await?;
            head = compact::leap(connection, seen).await?;
            horizon = head;
        }
        connection.commit(Some(head)).await?;
        connection.set_patience(FOLLOWER_TIMEOUT);
        if has_lost_commits {
            tracing::error!(
                %seen,
                "the database has lost commits; every watch starts again"
            );
            shared.horizon.raise_to(horizon);
            self.replica.restart_at(shared, head);
        }
        self.primary.accept(server, lineage);
        Ok(())
    }
}

/// Guesses from the objects' text which controllers have work. A wrong guess only costs one of them a query.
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
        ..Effects::default()
    }
}
