//! The one writer. It commits all waiting transactions together, so that they share one sync to disk.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::batch::{Batch, Effects};
use crate::store::db::checkpoint;
use crate::store::db::direct::Direct;
use crate::store::db::sql::Connection;
use crate::store::{Outcome, Shared, Store, StoreError, Transaction};

pub(crate) const QUEUE_LENGTH: usize = 1024;
/// No more jobs join a commit that has this many transactions.
const BATCH_LIMIT: usize = 512;

pub(crate) struct Job {
    transactions: Vec<Transaction>,
    reply: oneshot::Sender<Result<Vec<Outcome>, StoreError>>,
}

impl Store {
    pub(crate) async fn commit(&self, transaction: Transaction) -> Result<Outcome, StoreError> {
        let mut outcomes = self.commit_each(vec![transaction]).await?;
        outcomes.pop().ok_or(StoreError::Closed)
    }

    /// Commits independent transactions at the price of one. Each has an outcome of its own.
    pub(crate) async fn commit_each(
        &self,
        transactions: Vec<Transaction>,
    ) -> Result<Vec<Outcome>, StoreError> {
        self.shared.submit(transactions).await
    }
}

impl Shared {
    pub(crate) async fn submit(
        &self,
        transactions: Vec<Transaction>,
    ) -> Result<Vec<Outcome>, StoreError> {
        if transactions.is_empty() {
            return Ok(Vec::new());
        }
        let (reply, answer) = oneshot::channel();
        let job = Job {
            transactions,
            reply,
        };
        self.jobs.send(job).await.map_err(|_| StoreError::Closed)?;
        answer.await.map_err(|_| StoreError::Closed)?
    }

    /// Shows a durable commit to readers, watchers and controllers.
    pub(crate) fn publish(&self, effects: Effects) {
        // A new CRD may be of a kind that owner references have been waiting for.
        let has_new_kind = effects
            .events
            .iter()
            .any(|event| event.key.resource.is_definitions());
        let versions = effects.events.iter().filter(|event| event.new.is_some());
        self.versions_written
            .fetch_add(versions.count() as u64, Ordering::Relaxed);
        self.cache.apply(&effects.events);
        self.feed.publish(effects.events, effects.revision);
        if effects.terminating_changed {
            self.terminating_changed.send_replace(());
        }
        if effects.ownership_changed || has_new_kind {
            self.ownership_changed.send_replace(());
        }
    }
}

/// The writer of a file has a thread to itself: as a task, each of its steps would queue behind requests.
pub(crate) fn start(shared: &Arc<Shared>, queue: mpsc::Receiver<Job>) -> Result<(), StoreError> {
    let Some(file) = shared.pools.file() else {
        shared.tasks.spawn(run(shared.clone(), None, queue));
        return Ok(());
    };
    let writing = shared
        .tasks
        .track_future(run(shared.clone(), Some(file.clone()), queue));
    let (runtime, thread) = (
        Handle::current(),
        std::thread::Builder::new().name("crdlite-writer".to_owned()),
    );
    let spawned = thread.spawn(move || runtime.block_on(writing));
    spawned
        .map(drop)
        .map_err(|error| StoreError::file(&file, error))
}

async fn run(shared: Arc<Shared>, file: Option<PathBuf>, mut queue: mpsc::Receiver<Job>) {
    let mut writer = Writer {
        shared: &shared,
        file,
        connection: None,
    };
    while let Some(Some(first)) = shared.stop.run_until_cancelled(queue.recv()).await {
        let mut size = first.transactions.len();
        let mut jobs = vec![first];
        while size < BATCH_LIMIT
            && let Ok(job) = queue.try_recv()
        {
            size += job.transactions.len();
            jobs.push(job);
        }
        // Asked first: whoever is answered may defer the next one at once.
        let threshold = shared.checkpoints.threshold();
        writer.serve(jobs).await;
        if let Some(Connection::Direct(direct)) = &writer.connection
            && let Err(error) = checkpoint::run_if_due(direct, threshold)
        {
            // The commits are safe in the log, and the next one tries again.
            tracing::debug!(%error, "a checkpoint failed");
        }
    }
}

struct Writer<'a> {
    shared: &'a Shared,
    file: Option<PathBuf>,
    connection: Option<Connection>,
}

enum Failure {
    /// Nothing was committed.
    RolledBack(StoreError),
    /// The commit itself failed, so it must not be tried again.
    InCommit(StoreError),
}

impl Writer<'_> {
    async fn serve(&mut self, jobs: Vec<Job>) {
        let had_connection = self.connection.is_some();
        let mut result = self.commit(&jobs).await;
        // The database may have restarted since the last commit.
        if had_connection && matches!(result, Err(Failure::RolledBack(StoreError::Unavailable(_))))
        {
            result = self.commit(&jobs).await;
        }
        match result {
            Err(Failure::RolledBack(StoreError::Unavailable(_))) => answer(jobs, result),
            // One job's fault must not fail its neighbours.
            Err(Failure::RolledBack(_)) if jobs.len() > 1 => {
                for job in jobs {
                    let alone = vec![job];
                    let result = self.commit(&alone).await;
                    answer(alone, result);
                }
            }
            result => answer(jobs, result),
        }
    }

    async fn commit(&mut self, jobs: &[Job]) -> Result<Vec<Outcome>, Failure> {
        let connection = match (self.connection.take(), &self.file) {
            (Some(connection), _) => Ok(connection),
            (None, Some(file)) => Direct::open(file).map(Box::new).map(Connection::Direct),
            (None, None) => self.shared.pools.writer().await,
        };
        let mut connection = connection.map_err(Failure::RolledBack)?;
        let transactions: Vec<&Transaction> =
            jobs.iter().flat_map(|job| &job.transactions).collect();
        let published = self.shared.feed.head();
        let result = match Batch::run(&mut connection, &transactions).await {
            Ok((_, effects)) if effects.base() < published => Err(Failure::RolledBack(
                StoreError::Unavailable("it has lost commits".to_owned()),
            )),
            Ok(done) => connection
                .commit(done.1.events.last().map(|event| event.revision))
                .await
                .map(|()| done)
                .map_err(Failure::InCommit),
            Err(error) => Err(Failure::RolledBack(error)),
        };
        if result.is_err() {
            // Some errors end the transaction by themselves, and then this fails harmlessly.
            let _ = connection.execute("ROLLBACK", &[]).await;
        }
        let (outcomes, effects) = result?;
        match &self.shared.replica {
            Some(replica) => replica.publish_own(self.shared, effects).await,
            None => self.shared.publish(effects),
        }
        if self.shared.pools.writer_has_own_connection() {
            self.connection = Some(connection);
        }
        Ok(outcomes)
    }
}

fn answer(jobs: Vec<Job>, result: Result<Vec<Outcome>, Failure>) {
    let mut outcomes = result.map(Vec::into_iter);
    for job in jobs {
        let share = match &mut outcomes {
            Ok(outcomes) => Ok(outcomes.take(job.transactions.len()).collect()),
            Err(Failure::RolledBack(error) | Failure::InCommit(error)) => Err(error.clone()),
        };
        // A caller that went away still has its write committed.
        let _ = job.reply.send(share);
    }
}
