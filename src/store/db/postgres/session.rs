//! Running the store's statements on one PostgreSQL connection.

use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection as _, PgConnection, Postgres, Row};

use super::BEGIN;
use super::errors::{self, SILENT};
use super::planner::{self, RECOUNT_INTERVAL};
use super::pool::Lease;
use super::statement::Statement;
use crate::store::StoreError;

pub(crate) struct Session {
    link: Link,
    /// How long to wait for the answer to a statement; for ever if none.
    pub patience: Option<Duration>,
    /// Set once the database has failed to answer, after which nothing more is waited for.
    is_lost: bool,
    /// Rows changed since the small tables were last counted.
    changed_rows: u64,
    /// How `take_turn` ended, until `begin` reports it.
    turn: Option<Result<(), StoreError>>,
}

enum Link {
    Pooled(Box<PoolConnection<Postgres>>, Lease),
    Unpooled(PgConnection),
}

impl Session {
    pub(super) fn pooled(
        connection: PoolConnection<Postgres>,
        lease: Lease,
        patience: Duration,
    ) -> Self {
        Self::new(Link::Pooled(Box::new(connection), lease), Some(patience))
    }

    pub(super) fn unpooled(connection: PgConnection, patience: Option<Duration>) -> Self {
        Self::new(Link::Unpooled(connection), patience)
    }

    fn new(link: Link, patience: Option<Duration>) -> Self {
        Self {
            link,
            patience,
            is_lost: false,
            changed_rows: 0,
            turn: None,
        }
    }

    pub(crate) fn raw(&mut self) -> &mut PgConnection {
        match &mut self.link {
            Link::Pooled(connection, _) => connection,
            Link::Unpooled(connection) => connection,
        }
    }

    pub(crate) async fn close(self) {
        let _ = match self.link {
            Link::Pooled(connection, _) => PoolConnection::close(*connection).await,
            Link::Unpooled(connection) => connection.close().await,
        };
    }

    /// Several statements without parameters, in one round trip.
    pub(crate) async fn script(&mut self, sql: &str) -> Result<(), StoreError> {
        let limit = self.time_limit()?;
        let work = sqlx::raw_sql(AssertSqlSafe(sql)).execute(self.raw());
        let answer = tokio::time::timeout(limit, work).await.ok();
        self.check_answer(answer).map(drop)
    }

    /// Does the work of the next `begin` now.
    pub(crate) async fn take_turn(&mut self) {
        self.turn = Some(self.script(BEGIN).await);
    }

    pub(crate) async fn begin(&mut self) -> Result<(), StoreError> {
        match self.turn.take() {
            Some(taken) => taken,
            None => self.script(BEGIN).await,
        }
    }

    pub(crate) async fn execute(&mut self, query: Statement) -> Result<u64, StoreError> {
        let limit = self.time_limit()?;
        let work = query.execute(self.raw());
        let answer = tokio::time::timeout(limit, work).await.ok();
        let changed = self.check_answer(answer)?.rows_affected();
        // Between statements, not between commits, because one import can fill a table.
        self.changed_rows += changed;
        if self.changed_rows >= RECOUNT_INTERVAL && matches!(self.link, Link::Pooled(..)) {
            self.changed_rows = 0;
            planner::recount_small_tables(self).await?;
        }
        Ok(changed)
    }

    pub(crate) async fn rows(&mut self, query: Statement) -> Result<Vec<PgRow>, StoreError> {
        let limit = self.time_limit()?;
        let work = query.fetch_all(self.raw());
        let answer = tokio::time::timeout(limit, work).await.ok();
        self.check_answer(answer)
    }

    /// Fails if the connection must not be used any more.
    fn time_limit(&mut self) -> Result<Duration, StoreError> {
        if self.is_lost {
            return Err(silent());
        }
        self.check_lease()?;
        Ok(self.patience.unwrap_or(Duration::MAX))
    }

    /// `answer` is none after a timeout. An answer from a primary that has been replaced does not count.
    fn check_answer<T>(&mut self, answer: Option<sqlx::Result<T>>) -> Result<T, StoreError> {
        self.check_lease()?;
        if let (Some(Err(error)), Link::Pooled(_, lease)) = (&answer, &self.link)
            && errors::is_read_only(error)
        {
            lease.doubt();
        }
        let result = answer.map_or_else(|| Err(silent()), |answer| Ok(answer?));
        if matches!(result, Err(StoreError::Unavailable(_))) {
            self.give_up();
        }
        result
    }

    fn check_lease(&mut self) -> Result<(), StoreError> {
        let Link::Pooled(_, lease) = &self.link else {
            return Ok(());
        };
        lease.check().inspect_err(|_| self.give_up())
    }

    /// A connection that failed must not go back to its pool.
    fn give_up(&mut self) {
        self.is_lost = true;
        if let Link::Pooled(connection, _) = &mut self.link {
            connection.close_on_drop();
        }
    }
}

fn silent() -> StoreError {
    StoreError::Unavailable(SILENT.to_owned())
}

/// Reads what SQLite calls an integer: a column, a literal or a comparison.
pub(crate) fn int(row: &PgRow, column: usize) -> sqlx::Result<Option<i64>> {
    row.try_get(column)
        .or_else(|_| Ok(row.try_get::<Option<i32>, _>(column)?.map(i64::from)))
        .or_else(|_: sqlx::Error| Ok(row.try_get::<Option<bool>, _>(column)?.map(i64::from)))
}
