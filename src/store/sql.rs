//! The narrow interface to a database: statements with `?` parameters, and rows of integers and text.
//!
//! Every statement's text comes from this crate. Users' text only ever travels as a parameter.

use std::borrow::Cow;
use std::fs::File;

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use sqlx::pool::PoolConnection;
use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{AssertSqlSafe, Row as _, Sqlite, SqlitePool};

use super::StoreError;
use crate::meta::{GroupResource, ObjectKey};

#[derive(Clone, Debug)]
pub(super) enum Param<'a> {
    Int(i64),
    Text(Option<Cow<'a, str>>),
}

impl From<i64> for Param<'_> {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<bool> for Param<'_> {
    fn from(flag: bool) -> Self {
        Self::Int(flag.into())
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(Some(text.into()))
    }
}

impl From<String> for Param<'_> {
    fn from(text: String) -> Self {
        Self::Text(Some(text.into()))
    }
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { [$($crate::store::sql::Param::from($value)),*] };
}
pub(super) use params;

pub(super) fn key_params(key: &ObjectKey) -> [Param<'_>; 3] {
    params![key.resource.as_str(), &*key.namespace, &*key.name]
}

pub(super) struct Pools {
    writers: SqlitePool,
    readers: SqlitePool,
    /// Keeps other servers off a database file. A database in memory has none.
    lock: Mutex<Option<File>>,
}

impl Pools {
    pub(super) fn sqlite(writers: SqlitePool, readers: SqlitePool, lock: Option<File>) -> Self {
        let lock = Mutex::new(lock);
        Self {
            writers,
            readers,
            lock,
        }
    }

    pub(super) async fn reader(&self) -> Result<Connection, StoreError> {
        Ok(Connection(self.readers.acquire().await?))
    }

    pub(super) async fn writer(&self) -> Result<Connection, StoreError> {
        Ok(Connection(self.writers.acquire().await?))
    }

    /// Whether the writer may keep its connection between commits without starving readers.
    pub(super) fn writer_has_own_connection(&self) -> bool {
        self.lock.lock().is_some()
    }

    pub(super) async fn close(&self) {
        self.readers.close().await;
        self.writers.close().await;
        self.lock.lock().take();
    }
}

pub(super) struct Connection(PoolConnection<Sqlite>);

impl Connection {
    /// Starts the one write transaction that the database allows at a time.
    pub(super) async fn begin(&mut self) -> Result<(), StoreError> {
        self.execute("BEGIN IMMEDIATE", &[]).await.map(drop)
    }

    /// Gives the number of rows changed.
    pub(super) async fn execute(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<u64, StoreError> {
        Ok(bind(sql, params)
            .execute(&mut *self.0)
            .await?
            .rows_affected())
    }

    pub(super) async fn rows(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Row>, StoreError> {
        Ok(bind(sql, params)
            .fetch(&mut *self.0)
            .map_ok(Row)
            .try_collect()
            .await?)
    }

    pub(super) async fn row(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Option<Row>, StoreError> {
        Ok(self.rows(sql, params).await?.pop())
    }

    /// The first column of the only row; 0 if there is no row.
    pub(super) async fn int(&mut self, sql: &str, params: &[Param<'_>]) -> Result<i64, StoreError> {
        self.row(sql, params).await?.map_or(Ok(0), |row| row.int(0))
    }

    /// Runs a statement for all of `values`, `width` to a row, which stand where it says `{values}`.
    pub(super) async fn execute_for(
        &mut self,
        sql: &str,
        width: usize,
        values: &[Param<'_>],
    ) -> Result<u64, StoreError> {
        let mut changed = 0;
        for (sql, params) in chunks(sql, width, values) {
            changed += self.execute(&sql, params).await?;
        }
        Ok(changed)
    }

    /// As `execute_for`, for a query.
    pub(super) async fn rows_for(
        &mut self,
        sql: &str,
        width: usize,
        values: &[Param<'_>],
    ) -> Result<Vec<Row>, StoreError> {
        let mut rows = Vec::new();
        for (sql, params) in chunks(sql, width, values) {
            rows.extend(self.rows(&sql, params).await?);
        }
        Ok(rows)
    }
}

fn bind<'q>(sql: &str, params: &[Param<'_>]) -> Query<'q, Sqlite, SqliteArguments> {
    params.iter().fold(
        sqlx::query(AssertSqlSafe(sql)),
        |query, param| match param {
            Param::Int(number) => query.bind(*number),
            Param::Text(text) => query.bind(text.as_deref()),
        },
    )
}

/// Cuts rows into few statements of few distinct lengths, so that each stays prepared.
fn chunks<'a, 'p>(
    sql: &str,
    width: usize,
    mut values: &'a [Param<'p>],
) -> Vec<(String, &'a [Param<'p>])> {
    let row = format!("({})", vec!["?"; width].join(","));
    let mut statements = Vec::new();
    while values.len() >= width {
        let rows = match values.len() / width {
            128.. => 128,
            32.. => 32,
            16.. => 16,
            8.. => 8,
            few => few,
        };
        let (params, rest) = values.split_at(rows * width);
        let list = format!("VALUES {}", vec![row.as_str(); rows].join(","));
        statements.push((sql.replacen("{values}", &list, 1), params));
        values = rest;
    }
    statements
}

pub(super) struct Row(SqliteRow);

impl Row {
    /// NULL reads as 0.
    pub(super) fn int(&self, column: usize) -> Result<i64, StoreError> {
        Ok(self.0.try_get::<Option<i64>, _>(column)?.unwrap_or(0))
    }

    /// NULL reads as "".
    pub(super) fn text(&self, column: usize) -> Result<&str, StoreError> {
        Ok(self.0.try_get::<Option<&str>, _>(column)?.unwrap_or(""))
    }

    /// The key in the first three columns.
    pub(super) fn key(&self) -> Result<ObjectKey, StoreError> {
        Ok(GroupResource::from(self.text(0)?).key(self.text(1)?, self.text(2)?))
    }
}
