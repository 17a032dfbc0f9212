//! An open SQLite connection. Every call blocks; `Session` decides on which thread.

use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{OpenFlags, ToSql, ffi, params_from_iter};

use crate::store::StoreError;
use crate::store::db::sql::{Param, Row};

/// Room for every statement of a commit, in each of its lengths.
const PREPARED_STATEMENTS: usize = 128;

pub(super) struct Handle(rusqlite::Connection);

impl Handle {
    /// Opens a database that exists, and runs a script of pragmas.
    pub(super) fn open(path: &Path, pragmas: &str) -> Result<Self, StoreError> {
        let flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE;
        let connection = rusqlite::Connection::open_with_flags(path, flags)?;
        connection.set_prepared_statement_cache_capacity(PREPARED_STATEMENTS);
        // Otherwise a statement with a parameter after LIMIT or LIKE is parsed and planned anew for each run.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.execute_batch(pragmas)?;
        Ok(Self(connection))
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        !self.0.is_autocommit()
    }

    pub(super) fn script(&self, sql: &str) -> Result<(), StoreError> {
        Ok(self.0.execute_batch(sql)?)
    }

    /// Runs a statement once for each set of parameters, and gives the number of rows changed.
    pub(super) fn execute<'a>(
        &self,
        sql: &str,
        runs: impl IntoIterator<Item = &'a [Param<'a>]>,
    ) -> Result<u64, StoreError> {
        let mut statement = self.0.prepare_cached(sql)?;
        let mut changed = 0;
        for params in runs {
            changed += statement.execute(params_from_iter(params))? as u64;
        }
        Ok(changed)
    }

    /// Hands each row of a query to `visit`, for as long as that gives true.
    pub(super) fn query(
        &self,
        sql: &str,
        params: &[Param<'_>],
        mut visit: impl FnMut(Row) -> bool,
    ) -> Result<(), StoreError> {
        let mut statement = self.0.prepare_cached(sql)?;
        let columns = 0..statement.column_count();
        let mut rows = statement.query(params_from_iter(params))?;
        while let Some(row) = rows.next()? {
            let cells = columns.clone().map(|at| row.get_ref(at).map(Cell::from));
            if !visit(Row::Sqlite(Cells(cells.collect::<Result<_, _>>()?))) {
                break;
            }
        }
        Ok(())
    }
}

/// A row's values. Text is checked when it is read, so one damaged value does not fail a whole query.
pub(crate) struct Cells(Vec<Cell>);

enum Cell {
    Null,
    Int(i64),
    Bytes(Vec<u8>),
    /// No table of crdlite's has such a column.
    Real,
}

impl From<ValueRef<'_>> for Cell {
    fn from(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Int(number),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Self::Bytes(bytes.to_vec()),
            ValueRef::Real(_) => Self::Real,
        }
    }
}

impl Cells {
    pub(crate) fn int(&self, column: usize) -> Result<Option<i64>, StoreError> {
        match self.0.get(column) {
            Some(Cell::Null) => Ok(None),
            Some(Cell::Int(number)) => Ok(Some(*number)),
            _ => Err(unexpected("an integer")),
        }
    }

    pub(crate) fn bytes(&self, column: usize) -> Result<Option<&[u8]>, StoreError> {
        match self.0.get(column) {
            Some(Cell::Null) => Ok(None),
            Some(Cell::Bytes(bytes)) => Ok(Some(bytes)),
            _ => Err(unexpected("text")),
        }
    }

    pub(crate) fn text(&self, column: usize) -> Result<Option<&str>, StoreError> {
        let text = self.bytes(column)?.map(str::from_utf8).transpose();
        text.map_err(|_| unexpected("UTF-8"))
    }
}

fn unexpected(wanted: &str) -> StoreError {
    StoreError::Damaged(format!("a column does not hold {wanted}"))
}

impl ToSql for Param<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Self::Int(number) => ValueRef::Integer(*number),
            Self::Text(text) => text.as_deref().into(),
            Self::Bytes(bytes) => bytes.as_deref().into(),
        }))
    }
}

/// Tells apart the errors that an administrator can act on.
impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        let code = error.sqlite_error().map_or(0, |error| error.extended_code);
        match code & 0xff {
            ffi::SQLITE_FULL => Self::Full,
            ffi::SQLITE_IOERR if code == ffi::SQLITE_IOERR_WRITE => Self::Disk,
            // After a failed sync, for one, what was written may or may not be on the disk.
            ffi::SQLITE_IOERR => Self::Unavailable(format!("{error} (code {code})")),
            ffi::SQLITE_CORRUPT | ffi::SQLITE_NOTADB => Self::Damaged(error.to_string()),
            _ => Self::Sql(std::sync::Arc::new(error)),
        }
    }
}
