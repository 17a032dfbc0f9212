//! The writer's connection to a SQLite file, which runs each statement on the caller's thread.
//!
//! sqlx hands every statement to a thread of its own and copies its parameters. That is right for readers,
//! which must not block the runtime, but it costs a commit more than the commit's own work.

use std::path::Path;

use rusqlite::types::{ToSqlOutput, Value, ValueRef};
use rusqlite::{Connection, OpenFlags, ToSql, params_from_iter};

use super::sql::{Param, Row};
use super::sqlite;
use crate::store::StoreError;

/// Room for every statement of a commit, in each of its lengths.
const PREPARED_STATEMENTS: usize = 128;

pub(crate) struct Direct(Connection);

impl Direct {
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(sqlite::BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(PREPARED_STATEMENTS);
        let own = [("synchronous", "FULL"), ("wal_autocheckpoint", "0")];
        for (name, value) in sqlite::PRAGMAS.into_iter().chain(own) {
            connection.pragma_update(None, name, value)?;
        }
        Ok(Self(connection))
    }

    pub(crate) fn set_busy_timeout(&self, timeout: std::time::Duration) -> Result<(), StoreError> {
        Ok(self.0.busy_timeout(timeout)?)
    }

    pub(crate) fn pragma(&self, name: &str) -> Result<u64, StoreError> {
        let value: i64 = self.0.pragma_query_value(None, name, |row| row.get(0))?;
        Ok(value as u64)
    }

    pub(crate) fn script(&self, sql: &str) -> Result<(), StoreError> {
        Ok(self.0.execute_batch(sql)?)
    }

    /// Runs a statement once for each set of parameters, and gives the number of rows changed.
    pub(crate) fn execute<'a>(
        &self,
        sql: &str,
        runs: impl IntoIterator<Item = &'a [Param<'a>]>,
    ) -> Result<u64, StoreError> {
        let (mut statement, mut changed) = (self.0.prepare_cached(sql)?, 0);
        for params in runs {
            changed += statement.execute(params_from_iter(params))? as u64;
        }
        Ok(changed)
    }

    pub(crate) fn rows(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>, StoreError> {
        let mut statement = self.0.prepare_cached(sql)?;
        let columns = 0..statement.column_count();
        let read =
            |row: &rusqlite::Row<'_>| columns.clone().map(|column| row.get(column)).collect();
        let rows = statement.query_map(params_from_iter(params), read)?;
        rows.map(|values| Ok(Row::Direct(values?))).collect()
    }
}

pub(crate) fn int(row: &[Value], column: usize) -> Result<Option<i64>, StoreError> {
    value(row, column)?.as_i64_or_null().map_err(unexpected)
}

pub(crate) fn text(row: &[Value], column: usize) -> Result<Option<&str>, StoreError> {
    value(row, column)?.as_str_or_null().map_err(unexpected)
}

fn value(row: &[Value], column: usize) -> Result<ValueRef<'_>, StoreError> {
    Ok(row
        .get(column)
        .ok_or(rusqlite::Error::InvalidColumnIndex(column))?
        .into())
}

fn unexpected(error: rusqlite::types::FromSqlError) -> StoreError {
    StoreError::Damaged(format!("a column holds what it should not: {error}"))
}

impl ToSql for Param<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Self::Int(number) => ValueRef::Integer(*number),
            Self::Text(text) => text.as_deref().into(),
        }))
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        let code = error.sqlite_error().map(|error| error.extended_code);
        let known = code.and_then(|code| sqlite::classify_code(code, &error.to_string()));
        known.unwrap_or_else(|| Self::Sql(std::sync::Arc::new(error)))
    }
}
