//! Running the store's statements on one PostgreSQL connection.

use std::fmt::Write;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, PgConnection, Postgres, Row};

use crate::store::StoreError;
use crate::store::db::sql::Param;

pub(crate) struct Session {
    connection: PoolConnection<Postgres>,
    pub patience: Option<Duration>,
    /// Set once the database has failed to answer, after which nothing more is waited for.
    is_lost: bool,
}

impl Session {
    pub(crate) fn new(connection: PoolConnection<Postgres>, patience: Option<Duration>) -> Self {
        Self {
            connection,
            patience,
            is_lost: false,
        }
    }

    pub(crate) fn raw(&mut self) -> &mut PgConnection {
        &mut self.connection
    }

    pub(crate) async fn close(self) {
        let _ = self.connection.close().await;
    }

    /// Several statements without parameters, in one round trip.
    pub(crate) async fn script(&mut self, sql: &str) -> Result<(), StoreError> {
        let limit = self.limit()?;
        let work = sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *self.connection);
        let answer = tokio::time::timeout(limit, work).await.ok();
        self.judge(answer).map(drop)
    }

    pub(crate) async fn execute(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<u64, StoreError> {
        let limit = self.limit()?;
        let work = bind(sql, params).execute(&mut *self.connection);
        let answer = tokio::time::timeout(limit, work).await.ok();
        Ok(self.judge(answer)?.rows_affected())
    }

    pub(crate) async fn rows(
        &mut self,
        sql: &str,
        params: &[Param<'_>],
    ) -> Result<Vec<PgRow>, StoreError> {
        let limit = self.limit()?;
        let work = bind(sql, params).fetch_all(&mut *self.connection);
        let answer = tokio::time::timeout(limit, work).await.ok();
        self.judge(answer)
    }

    fn limit(&self) -> Result<Duration, StoreError> {
        match self.is_lost {
            true => Err(silent()),
            false => Ok(self.patience.unwrap_or(Duration::MAX)),
        }
    }

    /// A connection that failed must not go back to its pool.
    fn judge<T>(&mut self, answer: Option<sqlx::Result<T>>) -> Result<T, StoreError> {
        let result = answer.map_or_else(|| Err(silent()), |answer| Ok(answer?));
        if matches!(result, Err(StoreError::Unavailable(_))) {
            self.is_lost = true;
            self.connection.close_on_drop();
        }
        result
    }
}

fn silent() -> StoreError {
    StoreError::Unavailable("it does not answer".to_owned())
}

fn bind<'q>(sql: &str, params: &[Param<'_>]) -> Query<'q, Postgres, PgArguments> {
    let query = sqlx::query(AssertSqlSafe(number_parameters(sql)));
    params.iter().fold(query, |query, param| match param {
        Param::Int(number) => query.bind(*number),
        // PostgreSQL's text cannot hold a NUL. No name holds one, or a percent sign, so this finds no object.
        Param::Text(Some(text)) if text.contains('\0') => query.bind(text.replace('\0', "%00")),
        Param::Text(text) => query.bind(text.as_deref()),
    })
}

/// No statement of the store's has a question mark that is not a parameter.
fn number_parameters(sql: &str) -> String {
    let mut numbered = String::with_capacity(sql.len() * 2);
    for (number, piece) in sql.split('?').enumerate() {
        if number > 0 {
            let _ = write!(numbered, "${number}");
        }
        numbered.push_str(piece);
    }
    numbered
}

/// Reads what SQLite calls an integer: a column, a literal or a comparison.
pub(crate) fn int(row: &PgRow, column: usize) -> sqlx::Result<Option<i64>> {
    row.try_get(column)
        .or_else(|_| Ok(row.try_get::<Option<i32>, _>(column)?.map(i64::from)))
        .or_else(|_: sqlx::Error| Ok(row.try_get::<Option<bool>, _>(column)?.map(i64::from)))
}
