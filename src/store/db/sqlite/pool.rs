//! Lending SQLite connections to tasks, which must not block.

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::handle::Handle;
use crate::store::StoreError;
use crate::store::db::sql::{Connection, Param, Row};

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(30);

/// Connections are opened when they are first needed, and stay open until the pool closes.
pub(crate) struct Pool {
    pub path: PathBuf,
    pragmas: String,
    size: u32,
    permits: Arc<Semaphore>,
    idle: parking_lot::Mutex<Vec<Handle>>,
}

impl Pool {
    pub(super) fn new(path: impl Into<PathBuf>, size: u32, pragmas: &str) -> Arc<Self> {
        Arc::new(Self {
            path: path.into(),
            pragmas: format!("{}; {}; {pragmas}", super::USUAL_PATIENCE, super::PRAGMAS),
            size,
            permits: Arc::new(Semaphore::new(size as usize)),
            idle: Default::default(),
        })
    }

    pub(crate) async fn acquire(self: &Arc<Self>) -> Result<Connection, StoreError> {
        let permit = tokio::time::timeout(ACQUIRE_TIMEOUT, self.permits.clone().acquire_owned());
        let busy = |_| StoreError::Unavailable("no connection could be had in time".to_owned());
        let permit = permit.await.map_err(busy)?;
        let lease = Lease {
            _permit: permit.map_err(|_| StoreError::Closed)?,
            handle: self.idle.lock().pop(),
            pool: self.clone(),
        };
        Ok(Connection::Sqlite(Session {
            lease: Arc::new(Mutex::new(lease)),
            may_block: false,
        }))
    }

    /// Waits for every connection to come back, and closes it.
    pub(crate) async fn close(&self) {
        let _all = self.permits.acquire_many(self.size).await;
        let handles = std::mem::take(&mut *self.idle.lock());
        let _ = off_runtime(move || drop(handles)).await;
        self.permits.close();
    }
}

/// A place in the pool. A statement that outlives a cancelled caller keeps it until it ends.
struct Lease {
    handle: Option<Handle>,
    pool: Arc<Pool>,
    _permit: OwnedSemaphorePermit,
}

impl Lease {
    fn handle(&mut self) -> Result<&Handle, StoreError> {
        let handle = match self.handle.take() {
            Some(handle) => handle,
            None => Handle::open(&self.pool.path, &self.pool.pragmas)?,
        };
        Ok(self.handle.insert(handle))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(handle) = self.handle.take() {
            if handle.is_in_transaction() {
                let _ = handle.script("ROLLBACK");
            }
            self.pool.idle.lock().push(handle);
        }
    }
}

/// Runs statements on one connection, each on one of tokio's blocking threads.
pub(crate) struct Session {
    lease: Arc<Mutex<Lease>>,
    /// Set by a caller that has a thread to itself. Its statements run there, which saves two hand-overs and a
    /// copy of the parameters: more than a small commit's own work.
    pub may_block: bool,
}

impl Session {
    async fn run<T: Send + 'static>(
        &self,
        sql: &str,
        params: &[Param<'_>],
        work: impl FnOnce(&Handle, &str, &[Param<'_>]) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let mut lease = self.lease.clone().lock_owned().await;
        if self.may_block {
            return work(lease.handle()?, sql, params);
        }
        let sql = sql.to_owned();
        let params: Vec<_> = params.iter().map(Param::to_static).collect();
        off_runtime(move || work(lease.handle()?, &sql, &params)).await?
    }

    pub(crate) async fn script(&self, sql: &str) -> Result<(), StoreError> {
        self.run(sql, &[], |db, sql, _| db.script(sql)).await
    }

    pub(crate) async fn execute(&self, sql: &str, params: &[Param<'_>]) -> Result<u64, StoreError> {
        self.run(sql, params, |db, sql, params| db.execute(sql, [params]))
            .await
    }

    /// Runs a statement once for every `width` of the parameters.
    pub(crate) async fn execute_each(
        &self,
        sql: &str,
        width: usize,
        params: &[Param<'_>],
    ) -> Result<u64, StoreError> {
        self.run(sql, params, move |db, sql, params| {
            db.execute(sql, params.chunks(width))
        })
        .await
    }

    pub(crate) async fn rows(
        &self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Row>, StoreError> {
        self.run(sql, params, |db, sql, params| {
            let mut rows = Vec::new();
            db.query(sql, params, |row| {
                rows.push(row);
                true
            })?;
            Ok(rows)
        })
        .await
    }

    /// The query runs a few rows ahead of the stream, and stops when that is dropped.
    #[cfg(feature = "cli")]
    pub(crate) fn stream(
        &self,
        sql: &str,
    ) -> futures_util::stream::BoxStream<'_, Result<Row, StoreError>> {
        use futures_util::{FutureExt, StreamExt, stream};
        let (sender, mut receiver) = tokio::sync::mpsc::channel(32);
        let sql = sql.to_owned();
        let query = async move {
            let rows = sender.clone();
            let ended = self.run(&sql, &[], move |db, sql, params| {
                db.query(sql, params, |row| rows.blocking_send(Ok(row)).is_ok())
            });
            if let Err(error) = ended.await {
                let _ = sender.send(Err(error)).await;
            }
        };
        // The query yields nothing itself. It is part of the stream so that reading the stream drives it.
        let query = query
            .into_stream()
            .filter_map(|()| std::future::ready(None));
        let rows = stream::poll_fn(move |context| receiver.poll_recv(context));
        stream::select(query, rows).boxed()
    }

    /// Closes the connection, where dropping the session would give it back to its pool.
    pub(crate) async fn close(self) {
        let handle = self.lease.lock().await.handle.take();
        let _ = off_runtime(move || drop(handle)).await;
    }
}

pub(super) async fn off_runtime<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, StoreError> {
    let ended = tokio::task::spawn_blocking(work).await;
    ended.map_err(|error| match error.try_into_panic() {
        Ok(panic) => resume_unwind(panic),
        Err(_) => StoreError::Closed,
    })
}
