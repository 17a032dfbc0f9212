//! The narrow interface to a database: statements with `?` parameters, and rows of integers, text and bytes.
//!
//! Every statement's text comes from this crate. Users' text only ever travels as a parameter.

use std::borrow::Cow;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::Row as _;
use sqlx::postgres::PgRow;

use super::{postgres, sqlite};
use crate::meta::{GroupResource, ObjectKey, Uid};
use crate::store::{Revision, StoreError};

#[derive(Clone, Debug)]
pub(crate) enum Param<'a> {
    Int(i64),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<Cow<'a, [u8]>>),
}

impl Param<'_> {
    pub(super) fn to_static(&self) -> Param<'static> {
        match self {
            Self::Int(number) => Param::Int(*number),
            Self::Text(text) => Param::Text(text.as_deref().map(|text| text.to_owned().into())),
            Self::Bytes(bytes) => bytes.as_deref().map(<[u8]>::to_vec).into(),
        }
    }
}

impl From<i64> for Param<'_> {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<Uid> for Param<'_> {
    fn from(uid: Uid) -> Self {
        uid.to_string().into()
    }
}

impl From<Revision> for Param<'_> {
    fn from(revision: Revision) -> Self {
        Self::Int(revision.0)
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

impl From<Option<Vec<u8>>> for Param<'_> {
    fn from(bytes: Option<Vec<u8>>) -> Self {
        Self::Bytes(bytes.map(Into::into))
    }
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { [$($crate::store::db::sql::Param::from($value)),*] };
}
pub(crate) use params;

pub(crate) fn key_params(key: &ObjectKey) -> [Param<'_>; 3] {
    params![key.resource.as_str(), &*key.namespace, &*key.name]
}

/// A statement, and the rows that stand where it says `{values}`. Each column has one type.
#[derive(Clone, Copy)]
pub(crate) struct Values<'a> {
    pub sql: &'a str,
    /// How many of `values` make a row.
    pub width: usize,
    pub values: &'a [Param<'a>],
}

impl<'a> Values<'a> {
    pub(crate) fn new(sql: &'a str, width: usize, values: &'a [Param<'a>]) -> Self {
        Self { sql, width, values }
    }

    /// Parts that each fit into one message to PostgreSQL.
    fn parts(self) -> Vec<Self> {
        let rows = if self.values.iter().take(self.width).any(is_bytes) {
            128
        } else {
            1024
        };
        let parts = self.values.chunks(rows * self.width);
        parts.map(|values| Self { values, ..self }).collect()
    }
}

fn is_bytes(param: &Param<'_>) -> bool {
    matches!(param, Param::Bytes(_))
}

pub(crate) enum Pools {
    Sqlite {
        readers: Arc<sqlite::Pool>,
        writers: Arc<sqlite::Pool>,
        /// Keeps other servers off a database file. A database in memory has none.
        lock: Mutex<Option<File>>,
    },
    Postgres {
        writers: postgres::Pool,
        readers: postgres::Pool,
    },
}

impl Pools {
    pub(crate) fn postgres(writers: postgres::Pool, readers: postgres::Pool) -> Self {
        Self::Postgres { writers, readers }
    }

    pub(crate) async fn reader(&self) -> Result<Connection, StoreError> {
        match self {
            Self::Sqlite { readers, .. } => readers.acquire().await,
            Self::Postgres { readers, .. } => Box::pin(postgres::acquire(readers)).await,
        }
    }

    pub(crate) async fn writer(&self) -> Result<Connection, StoreError> {
        match self {
            Self::Sqlite { writers, .. } => writers.acquire().await,
            Self::Postgres { writers, .. } => Box::pin(postgres::acquire(writers)).await,
        }
    }

    /// The SQLite file that this server has locked, if that is where the data is.
    pub(crate) fn file(&self) -> Option<PathBuf> {
        match self {
            Self::Sqlite { writers, lock, .. } if lock.lock().is_some() => {
                Some(writers.path.clone())
            }
            _ => None,
        }
    }

    /// Whether the writer may keep its connection between commits without starving readers.
    pub(crate) fn writer_has_own_connection(&self) -> bool {
        match self {
            Self::Sqlite { lock, .. } => lock.lock().is_some(),
            Self::Postgres { .. } => true,
        }
    }

    pub(crate) async fn close(&self) {
        match self {
            Self::Sqlite {
                writers,
                readers,
                lock,
            } => {
                readers.close().await;
                writers.close().await;
                lock.lock().take();
            }
            // A database that does not answer must not hold the shutdown up.
            Self::Postgres { writers, readers } => {
                let both = async { tokio::join!(readers.close(), writers.close()) };
                let _ = tokio::time::timeout(Duration::from_secs(1), Box::pin(both)).await;
            }
        }
    }
}

/// PostgreSQL's futures are boxed, so that SQLite's callers do not pay for their size.
pub(crate) enum Connection {
    Sqlite(sqlite::Session),
    Postgres(postgres::Session),
}

impl Connection {
    /// Starts the one write transaction that the database allows at a time.
    pub(crate) async fn begin(&mut self) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(_) => self.execute("BEGIN IMMEDIATE", &[]).await.map(drop),
            Self::Postgres(session) => Box::pin(session.begin()).await,
        }
    }

    /// Waits until no other server writes. `begin` must follow, and reports any failure.
    pub(crate) async fn wait_for_turn(&mut self) {
        if let Self::Postgres(session) = self {
            Box::pin(session.take_turn()).await;
        }
    }

    /// Commits, and tells other servers of the latest revision if there is a new one.
    pub(crate) async fn commit(&mut self, news: Option<Revision>) -> Result<(), StoreError> {
        match (&mut *self, news) {
            (Self::Postgres(session), Some(revision)) => {
                let sql = format!("NOTIFY crdlite, '{revision}'; COMMIT");
                Box::pin(session.script(&sql)).await
            }
            _ => self.execute("COMMIT", &[]).await.map(drop),
        }
    }

    /// How long a statement may take. Only a database across a network can fail to answer.
    pub(crate) fn set_patience(&mut self, patience: Duration) {
        if let Self::Postgres(session) = self {
            session.patience = Some(patience);
        }
    }

    pub(crate) async fn close(self) {
        match self {
            Self::Sqlite(session) => session.close().await,
            Self::Postgres(session) => session.close().await,
        }
    }

    /// Runs several statements that have no parameters.
    pub(crate) async fn script(&mut self, sql: &str) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(session) => session.script(sql).await,
            Self::Postgres(session) => Box::pin(session.script(sql)).await,
        }
    }

    /// Gives the number of rows changed.
    pub(crate) async fn execute(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<u64, StoreError> {
        match self {
            Self::Sqlite(session) => session.execute(sql, params).await,
            Self::Postgres(session) => Box::pin(session.execute(postgres::bind(sql, params))).await,
        }
    }

    pub(crate) async fn rows(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<Row>, StoreError> {
        match self {
            Self::Sqlite(session) => session.rows(sql, params).await,
            Self::Postgres(session) => {
                let rows = Box::pin(session.rows(postgres::bind(sql, params))).await?;
                Ok(rows.into_iter().map(Row::Postgres).collect())
            }
        }
    }

    /// For more rows than fit in memory.
    #[cfg(feature = "cli")]
    pub(crate) fn stream(
        &mut self,
        sql: &str,
    ) -> futures_util::stream::BoxStream<'_, Result<Row, StoreError>> {
        use futures_util::TryStreamExt;
        match self {
            Self::Sqlite(session) => session.stream(sql),
            Self::Postgres(session) => {
                let rows = sqlx::query(sqlx::AssertSqlSafe(sql)).fetch(session.raw());
                Box::pin(rows.map_ok(Row::Postgres).err_into())
            }
        }
    }

    pub(crate) async fn row(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Option<Row>, StoreError> {
        Ok(self.rows(sql, params).await?.pop())
    }

    /// The first column of the only row; 0 if there is no row.
    pub(crate) async fn int(&mut self, sql: &str, params: &[Param<'_>]) -> Result<i64, StoreError> {
        self.row(sql, params).await?.map_or(Ok(0), |row| row.int(0))
    }

    /// Runs a statement for all of `values`, `width` to a row, which stand where it says `{values}`.
    pub(crate) async fn execute_for(
        &mut self,
        sql: &str,
        width: usize,
        values: &[Param<'_>],
    ) -> Result<u64, StoreError> {
        let mut changed = 0;
        if let Self::Postgres(session) = self {
            for part in Values::new(sql, width, values).parts() {
                changed += Box::pin(session.execute(postgres::bind_rows(&[part]))).await?;
            }
            return Ok(changed);
        }
        for (sql, params) in chunks(sql, width, values) {
            changed += self.execute(&sql, params).await?;
        }
        Ok(changed)
    }

    /// As `execute_for`, for a plain `INSERT`.
    pub(crate) async fn insert_for(
        &mut self,
        sql: &str,
        width: usize,
        values: &[Param<'_>],
    ) -> Result<(), StoreError> {
        match self {
            _ if values.is_empty() => 0,
            // A statement costs SQLite no round trip, and one that inserts a single row needs no undo log.
            Self::Sqlite(session) => {
                let one_row = with_rows(sql, width, 1);
                session.execute_each(&one_row, width, values).await?
            }
            Self::Postgres(_) => self.execute_for(sql, width, values).await?,
        };
        Ok(())
    }

    /// Plain `INSERT`s into different tables. While they are short, PostgreSQL gets them in one round trip.
    pub(crate) async fn insert_together(
        &mut self,
        inserts: &[Values<'_>],
    ) -> Result<(), StoreError> {
        let mut inserts = inserts.to_vec();
        inserts.retain(|insert| !insert.values.is_empty());
        if let Self::Postgres(session) = self
            && inserts.len() > 1
            && inserts.iter().all(|insert| insert.parts().len() == 1)
        {
            let statement = postgres::bind_rows(&inserts);
            return Box::pin(session.execute(statement)).await.map(drop);
        }
        for Values { sql, width, values } in inserts {
            self.insert_for(sql, width, values).await?;
        }
        Ok(())
    }

    /// As `execute_for`, for a query.
    pub(crate) async fn rows_for(
        &mut self,
        sql: &str,
        width: usize,
        values: &[Param<'_>],
    ) -> Result<Vec<Row>, StoreError> {
        let mut rows = Vec::new();
        if let Self::Postgres(session) = self {
            for part in Values::new(sql, width, values).parts() {
                let found = Box::pin(session.rows(postgres::bind_rows(&[part]))).await?;
                rows.extend(found.into_iter().map(Row::Postgres));
            }
            return Ok(rows);
        }
        for (sql, params) in chunks(sql, width, values) {
            rows.extend(self.rows(&sql, params).await?);
        }
        Ok(rows)
    }
}

/// Cuts rows into few statements for SQLite, of few distinct lengths, so that each stays prepared.
fn chunks<'a, 'p>(
    sql: &str,
    width: usize,
    mut values: &'a [Param<'p>],
) -> Vec<(String, &'a [Param<'p>])> {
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
        statements.push((with_rows(sql, width, rows), params));
        values = rest;
    }
    statements
}

fn with_rows(sql: &str, width: usize, rows: usize) -> String {
    let row = format!("({}?)", "?,".repeat(width - 1));
    let list = format!("VALUES {}{row}", format!("{row},").repeat(rows - 1));
    sql.replacen("{values}", &list, 1)
}

pub(crate) enum Row {
    Sqlite(sqlite::Cells),
    Postgres(PgRow),
}

impl Row {
    /// NULL reads as 0. A `sum` must be cast to BIGINT, because PostgreSQL makes it a decimal.
    pub(crate) fn revision(&self, column: usize) -> Result<Revision, StoreError> {
        self.int(column).map(Revision)
    }

    pub(crate) fn int(&self, column: usize) -> Result<i64, StoreError> {
        let number = match self {
            Self::Sqlite(row) => row.int(column)?,
            Self::Postgres(row) => postgres::int(row, column)?,
        };
        Ok(number.unwrap_or(0))
    }

    /// NULL reads as "".
    pub(crate) fn text(&self, column: usize) -> Result<&str, StoreError> {
        Ok(self.nullable_text(column)?.unwrap_or(""))
    }

    pub(crate) fn nullable_text(&self, column: usize) -> Result<Option<&str>, StoreError> {
        Ok(match self {
            Self::Sqlite(row) => row.text(column)?,
            Self::Postgres(row) => row.try_get(column)?,
        })
    }

    /// The content of a column of bytes, or of text.
    pub(crate) fn bytes(&self, column: usize) -> Result<Option<&[u8]>, StoreError> {
        Ok(match self {
            Self::Sqlite(row) => row.bytes(column)?,
            Self::Postgres(row) => row.try_get_unchecked(column)?,
        })
    }

    /// The key in the first three columns.
    pub(crate) fn key(&self) -> Result<ObjectKey, StoreError> {
        Ok(GroupResource::from(self.text(0)?).key(self.text(1)?, self.text(2)?))
    }
}
