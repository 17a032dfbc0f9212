//! The one writer. It commits all waiting transactions together, so that they share one sync to disk.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::batch::{Batch, Effects};
use super::room::RoomCheck;
use crate::store::db::sql::Connection;
use crate::store::db::sqlite::checkpoint;
use crate::store::{Actor, Author, Outcome, Shared, Store, StoreError, Transaction, read};

pub(crate) const QUEUE_LENGTH: usize = 1024;
/// No more jobs join a commit that has this many transactions.
const BATCH_LIMIT: usize = 512;
/// How many revisions one commit drops from history when the disk is full, if it has room for that.
const URGENT_STEP: i64 = 1024;

pub(crate) struct Job {
    actor: Actor,
    transactions: Vec<Transaction>,
    reply: oneshot::Sender<Result<Vec<Outcome>, StoreError>>,
}

impl Job {
    fn log(&self, outcomes: &[Outcome]) {
        for (transaction, outcome) in self.transactions.iter().zip(outcomes) {
            if outcome.is_ok() && !transaction.is_dry_run {
                for write in &transaction.writes {
                    let is_removal = write.draft().is_none();
                    tracing::debug!(object = ?write.key().to_string(), is_removal, by = %self.actor, "committed");
                }
            }
        }
    }
}

impl Store {
    pub(crate) async fn commit(
        &self,
        actor: Actor,
        transaction: Transaction,
    ) -> Result<Outcome, StoreError> {
        let mut outcomes = self.commit_each(actor, vec![transaction]).await?;
        outcomes.pop().ok_or(StoreError::Closed)
    }

    /// Commits independent transactions at the price of one. Each has an outcome of its own.
    pub(crate) async fn commit_each(
        &self,
        actor: Actor,
        transactions: Vec<Transaction>,
    ) -> Result<Vec<Outcome>, StoreError> {
        self.shared.submit(actor, transactions).await
    }
}

impl Shared {
    pub(crate) async fn submit(
        &self,
        actor: Actor,
        mut transactions: Vec<Transaction>,
    ) -> Result<Vec<Outcome>, StoreError> {
        if transactions.is_empty() {
            return Ok(Vec::new());
        }
        let author = Author::from(&actor);
        for transaction in &mut transactions {
            transaction.author = author.clone();
        }
        let (reply, answer) = oneshot::channel();
        let job = Job {
            actor,
            transactions,
            reply,
        };
        let stopped = || {
            if self.stop.is_cancelled() {
                StoreError::Closed
            } else {
                StoreError::Unavailable("its writer has stopped".to_owned())
            }
        };
        self.jobs.send(job).await.map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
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
        self.history_bytes.record(&effects.events);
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
        shared.spawn(run(shared.clone(), None, queue));
        return Ok(());
    };
    let writing = run(shared.clone(), Some(file.clone()), queue);
    let writing = shared.tasks.track_future(shared.clone().supervise(writing));
    let runtime = Handle::current();
    let thread = std::thread::Builder::new().name("crdlite-writer".to_owned());
    let spawned = thread.spawn(move || runtime.block_on(writing));
    spawned
        .map(drop)
        .map_err(|error| StoreError::file(&file, error))
}

async fn run(shared: Arc<Shared>, file: Option<PathBuf>, mut queue: mpsc::Receiver<Job>) {
    let mut writer = Writer {
        shared: &shared,
        file: file.as_deref(),
        connection: None,
    };
    while let Some(Some(first)) = shared.stop.run_until_cancelled(queue.recv()).await {
        // The jobs that arrive while another server commits join this commit.
        if let Some(connection) = &mut writer.connection {
            connection.wait_for_turn().await;
        }
        let mut size = first.transactions.len();
        let mut jobs = vec![first];
        while size < BATCH_LIMIT
            && let Ok(job) = queue.try_recv()
        {
            size += job.transactions.len();
            jobs.push(job);
        }
        // Read before the jobs are answered: compaction defers checkpoints again as soon as it has its answer.
        let threshold = shared.checkpoints.threshold();
        writer.serve(jobs).await;
        if let Some(connection @ Connection::Sqlite(_)) = &mut writer.connection
            && let Err(error) = checkpoint::run_if_due(connection, threshold).await
        {
            // The commits are safe in the log, and the next one tries again.
            tracing::debug!(%error, "a checkpoint failed");
        }
    }
}

struct Writer<'a> {
    shared: &'a Shared,
    file: Option<&'a Path>,
    connection: Option<Connection>,
}

enum Failure {
    /// Nothing was committed.
    RolledBack(StoreError),
    /// The commit may have happened, so it must not be tried again, nor reported as having changed nothing.
    Unconfirmed(StoreError),
}

impl Writer<'_> {
    async fn serve(&mut self, jobs: Vec<Job>) {
        let result = self.commit_with_retries(&jobs).await;
        match result {
            Err(Failure::RolledBack(StoreError::Unavailable(_))) => self.answer(jobs, result),
            // One job's fault must not fail its neighbours.
            Err(Failure::RolledBack(_)) if jobs.len() > 1 => {
                for job in jobs {
                    let alone = vec![job];
                    let result = self.commit_with_retries(&alone).await;
                    self.answer(alone, result);
                }
            }
            result => self.answer(jobs, result),
        }
    }

    async fn commit_with_retries(&mut self, jobs: &[Job]) -> Result<Vec<Outcome>, Failure> {
        let transactions: Vec<_> = jobs.iter().flat_map(|job| &job.transactions).collect();
        let had_connection = self.connection.is_some();
        let mut result = self.commit(&transactions).await;
        // The database may have restarted since the last commit.
        if had_connection && matches!(result, Err(Failure::RolledBack(StoreError::Unavailable(_))))
        {
            result = self.commit(&transactions).await;
        }
        // A client can list again, so history gives way to a write: its older half first, then the rest.
        // PostgreSQL would gain no room by that before its next vacuum.
        for percent in [50, 100] {
            if matches!(result, Err(Failure::RolledBack(StoreError::Full)))
                && self.file.is_some()
                && self.drop_history(percent).await
            {
                result = self.commit(&transactions).await;
            }
        }
        // Otherwise no deletion would make room.
        let mut steps = 1;
        while matches!(result, Err(Failure::RolledBack(StoreError::Full)))
            && self.file.is_some()
            && self.drop_trash(steps).await
        {
            result = self.commit(&transactions).await;
            steps *= 2;
        }
        result
    }

    /// Drops the oldest of the trash. Gives whether anything was dropped.
    async fn drop_trash(&mut self, steps: u64) -> bool {
        let mut has_dropped = false;
        for _ in 0..steps {
            let Ok(Some(step)) = self.shared.urgent_trash_step().await else {
                break;
            };
            if self.commit(&[&step]).await.is_err() {
                break;
            }
            has_dropped = true;
        }
        if has_dropped {
            tracing::warn!("the disk is full, so the oldest deletions have left the trash");
        }
        has_dropped
    }

    /// Gives whether anything was dropped.
    async fn drop_history(&mut self, percent: i64) -> bool {
        let pools = &self.shared.pools;
        let span = async { read::history_span(&mut pools.writer().await?).await };
        let Ok((head, start)) = span.await else {
            return false;
        };
        let end = start + (head - start) * percent / 100;
        let (mut done, mut length) = (start, URGENT_STEP);
        while done < end && length > 0 {
            let next = end.min(done + length);
            let step = self.shared.compaction_step(done, next);
            match self.commit(&[&step]).await {
                Ok(_) => done = next,
                Err(_) => length = (next - done) / 2,
            }
        }
        done > start
    }

    async fn commit(&mut self, transactions: &[&Transaction]) -> Result<Vec<Outcome>, Failure> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self
                .shared
                .pools
                .writer()
                .await
                .map_err(Failure::RolledBack)?,
        };
        if let Connection::Sqlite(session) = &mut connection {
            session.may_block = self.file.is_some();
        }
        let started = std::time::Instant::now();
        // Until the commit nothing outside the transaction has changed, so a panic is a failure like another.
        let staged = AssertUnwindSafe(self.stage(&mut connection, transactions)).catch_unwind();
        let result = match staged.await.unwrap_or(Err(StoreError::Panicked)) {
            Ok(done) => connection
                .commit(done.1.events.last().map(|event| event.revision))
                .await
                .map(|()| done)
                .map_err(|error| self.commit_failure(error)),
            Err(error) => Err(Failure::RolledBack(error)),
        };
        if result.is_err() {
            // Some errors end the transaction by themselves, and then this fails harmlessly.
            let _ = connection.execute("ROLLBACK", &[]).await;
        }
        if matches!(result, Err(Failure::RolledBack(StoreError::Full))) && self.file.is_some() {
            // What was rolled back still takes room in the log.
            checkpoint::empty_log(&mut connection).await;
        }
        let (outcomes, effects) = result?;
        let metrics = &self.shared.commit_metrics;
        metrics.seconds.observe(started.elapsed().as_secs_f64());
        metrics.transactions.inc_by(transactions.len() as u64);
        for (key, origin) in &effects.marked_containers {
            let by = origin.asked_by.name().unwrap_or_default();
            tracing::info!(object = %key, by, deletion = origin.id.0, "deleting, with all that it holds");
        }
        if effects.trash_changed {
            self.shared.trash_changed.send_replace(());
        }
        match &self.shared.replica {
            Some(replica) => replica.publish_own(self.shared, effects).await,
            None => self.shared.publish(effects),
        }
        if self.shared.pools.writer_has_own_connection() {
            self.connection = Some(connection);
        }
        Ok(outcomes)
    }

    /// Begins a database transaction and does everything but commit it.
    async fn stage(
        &mut self,
        connection: &mut Connection,
        transactions: &[&Transaction],
    ) -> Result<(Vec<Outcome>, Effects), StoreError> {
        let room = match self.file {
            Some(file) => RoomCheck::prepare(connection, file, transactions).await?,
            None => None,
        };
        let published = self.shared.feed.head();
        let (outcomes, effects) = Batch::run(connection, transactions, self.shared).await?;
        if effects.base() < published {
            return Err(StoreError::Unavailable("it has lost commits".to_owned()));
        }
        if let Some(room) = room {
            room.verify(connection, &effects.events).await?;
        }
        Ok((outcomes, effects))
    }

    /// SQLite's commit record is the last that it writes, so a refused write means that there is none.
    /// After any other error, such as a failed sync or a lost connection, the commit may yet turn up.
    fn commit_failure(&self, error: StoreError) -> Failure {
        match error {
            StoreError::Full | StoreError::Disk if self.file.is_some() => {
                Failure::RolledBack(error)
            }
            StoreError::Unavailable(_) => Failure::Unconfirmed(error),
            _ => Failure::Unconfirmed(StoreError::Unavailable(error.to_string())),
        }
    }

    fn answer(&self, jobs: Vec<Job>, result: Result<Vec<Outcome>, Failure>) {
        if let Err(failure) = &result {
            self.shared.health.note_failed_commit();
            self.shared.commit_metrics.failures.inc();
            if let Failure::Unconfirmed(error) = failure {
                tracing::error!(%error, "a commit was not confirmed");
            }
        }
        let mut outcomes = result.map(Vec::into_iter);
        for job in jobs {
            let share: Result<Vec<_>, _> = match &mut outcomes {
                Ok(outcomes) => Ok(outcomes.take(job.transactions.len()).collect()),
                Err(Failure::RolledBack(error) | Failure::Unconfirmed(error)) => Err(error.clone()),
            };
            if let Ok(outcomes) = &share {
                job.log(outcomes);
            }
            // A caller that went away still has its write committed.
            let _ = job.reply.send(share);
        }
    }
}
