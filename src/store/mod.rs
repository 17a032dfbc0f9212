//! Revisions, transactions, indexes and the change feed. All SQL is here; schemas are not.
//!
//! Invariant: one counter orders every change, in commit order, and a change is shown to readers and
//! watchers only after its commit is durable.

mod author;
mod body;
mod cache;
mod commit;
mod compact;
mod db;
pub(crate) mod derived;
mod document;
mod encryption;
mod error;
mod feed;
mod health;
mod history;
mod index;
#[cfg(feature = "cli")]
pub(crate) mod maintenance;
mod page;
mod read;
mod releases;
mod replica;
mod routes;
mod settings;
mod statistics;
#[cfg(test)]
mod tests;
mod timeline;
mod trash;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub(crate) use self::author::Author;
use self::cache::Cache;
pub(crate) use self::commit::transaction::{Actor, Guard, Outcome, Refusal, Transaction, Write};
use self::compact::bytes::HistoryBytes;
pub(crate) use self::db::database::Database;
use self::db::format::Upgrade;
use self::db::sql::Pools;
use self::db::sqlite::checkpoint::Checkpoints;
pub(crate) use self::document::{Document, Draft, SchemaFingerprint, Stored};
use self::encryption::CurrentKeyring;
pub(crate) use self::encryption::Keyring;
pub(crate) use self::error::StoreError;
use self::feed::Feed;
pub(crate) use self::feed::{Event, Subscription};
use self::health::Health;
pub(crate) use self::index::fields::IndexedField;
pub(crate) use self::index::links::Dependents;
pub(crate) use self::index::owners::KnownKind;
pub(crate) use self::index::protected::Scope;
pub(crate) use self::index::terminating::Terminating;
pub(crate) use self::index::terms::{Clause, is_indexable_path};
pub(crate) use self::page::Cursor;
pub(crate) use self::read::Range;
pub(crate) use self::releases::Release;
use self::replica::Replica;
pub(crate) use self::settings::{CREDENTIALS, SERVICE_ACCOUNT_KEY};
use self::statistics::CommitMetrics;
pub(crate) use self::timeline::{HistoryStart, LoggedChange, PastState};
pub(crate) use self::trash::{
    Cause, DeletionId, EntryKind, EntryState, Expiry, Members, Occupant, Rewrite, Stage,
    TrashEntry, TrashItem, TrashLimits, Trashed, UidDigest,
};
pub(crate) use crate::meta::Revision;
use crate::meta::{AtomicRevision, Clock};

#[derive(Clone, Debug)]
pub(crate) struct StoreOptions {
    /// Memory for recently used objects.
    pub cache_bytes: usize,
    /// How long a past revision can still be watched from and listed at.
    pub history_age: Duration,
    /// How many changes history may span, whatever their age.
    pub history_changes: u32,
    /// How many bytes of written objects history may span, whatever their age.
    pub history_bytes: u64,
    pub trash: TrashLimits,
    pub keyring: Arc<Keyring>,
    /// Whether a database of an older format is upgraded, or refused.
    pub auto_upgrade: bool,
    /// Dates the changes.
    pub clock: Clock,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            cache_bytes: 20 << 20,
            history_age: Duration::from_secs(3600),
            history_changes: 250_000,
            history_bytes: 256 << 20,
            trash: TrashLimits::default(),
            keyring: Arc::default(),
            auto_upgrade: true,
            clock: Clock::system(),
        }
    }
}

/// A handle on the database. The last one to be dropped stops the store's tasks.
#[derive(Clone)]
pub(crate) struct Store {
    shared: Arc<Shared>,
    /// The store's own tasks do not keep it open.
    _stop_on_drop: Option<Arc<DropGuard>>,
}

struct Shared {
    pools: Pools,
    clock: Clock,
    jobs: mpsc::Sender<commit::writer::Job>,
    feed: Feed,
    cache: Cache,
    checkpoints: Checkpoints,
    health: Health,
    keyring: CurrentKeyring,
    commit_metrics: CommitMetrics,
    history_bytes: HistoryBytes,
    /// The oldest revision that history can still show. It is raised before rows are dropped.
    horizon: AtomicRevision,
    /// Counts creates and replacements, by which compaction sets its pace.
    versions_written: AtomicU64,
    /// Ticks when a commit changes an object that is or was terminating.
    terminating_changed: watch::Sender<()>,
    /// Ticks when a commit leaves work for the garbage collector.
    ownership_changed: watch::Sender<()>,
    trash_limits: TrashLimits,
    trash_changed: watch::Sender<()>,
    undeletes_changed: watch::Sender<()>,
    /// Present if other servers may write to the database too.
    replica: Option<Replica>,
    leading: watch::Sender<bool>,
    lead_wanted: Notify,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Store {
    /// Opens the database, creating and migrating it if need be.
    pub(crate) async fn open(
        database: &Database,
        options: StoreOptions,
    ) -> Result<Self, StoreError> {
        let pools = database.connect(Upgrade::new(options.auto_upgrade)).await?;
        let is_shared = matches!(pools, Pools::Postgres { .. });
        let (head, horizon) = read::history_span(&mut pools.writer().await?).await?;
        let (jobs, queue) = mpsc::channel(commit::writer::QUEUE_LENGTH);
        let shared = Arc::new(Shared {
            pools,
            clock: options.clock.clone(),
            jobs,
            feed: Feed::new(head),
            cache: Cache::new(options.cache_bytes),
            checkpoints: Checkpoints::default(),
            health: Health::default(),
            keyring: CurrentKeyring::new(options.keyring.clone()),
            commit_metrics: CommitMetrics::default(),
            history_bytes: HistoryBytes::new(options.history_bytes, head),
            horizon: AtomicRevision::new(horizon),
            versions_written: AtomicU64::new(0),
            terminating_changed: watch::Sender::new(()),
            ownership_changed: watch::Sender::new(()),
            trash_limits: options.trash,
            trash_changed: watch::Sender::new(()),
            undeletes_changed: watch::Sender::new(()),
            replica: is_shared.then(Replica::default),
            leading: watch::Sender::new(!is_shared),
            lead_wanted: Notify::new(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        commit::writer::start(&shared, queue)?;
        shared.spawn(compact::run(shared.clone(), options));
        if is_shared {
            let follower = Self {
                shared: shared.clone(),
                _stop_on_drop: None,
            };
            shared.spawn(replica::follow(follower));
            shared.spawn(db::postgres::listen_and_elect(shared.clone()));
        }
        let _stop_on_drop = Some(Arc::new(shared.stop.clone().drop_guard()));
        let store = Self {
            shared,
            _stop_on_drop,
        };
        if let Err(error) = store.begin_encryption().await {
            store.close().await;
            return Err(error);
        }
        Ok(store)
    }

    /// Finishes the commit under way and lets go of the database.
    pub(crate) async fn close(&self) {
        self.shared.stop.cancel();
        self.shared.tasks.close();
        self.shared.tasks.wait().await;
        self.shared.pools.close().await;
    }

    /// Makes every write that was acknowledged so far visible here, and gives the latest revision.
    /// Every request starts with it.
    pub(crate) async fn sync(&self) -> Result<Revision, StoreError> {
        if let Some(replica) = &self.shared.replica {
            replica.sync().await?;
        }
        Ok(self.revision())
    }

    pub(crate) fn terminating_changed(&self) -> watch::Receiver<()> {
        self.shared.terminating_changed.subscribe()
    }

    pub(crate) fn ownership_changed(&self) -> watch::Receiver<()> {
        self.shared.ownership_changed.subscribe()
    }
}
