//! The store's statements and their parameters, as PostgreSQL takes them.

use std::borrow::Cow;
use std::fmt::Write;

use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, Postgres};

use crate::store::db::sql::{Param, Values};

pub(crate) type Statement = Query<'static, Postgres, PgArguments>;

pub(crate) fn bind(sql: &str, params: &[Param<'_>]) -> Statement {
    let query = sqlx::query(AssertSqlSafe(number_parameters(sql)));
    params.iter().fold(query, |query, param| match param {
        Param::Int(number) => query.bind(*number),
        Param::Text(_) => query.bind(text(param).as_deref()),
        Param::Bytes(bytes) => query.bind(bytes.as_deref()),
    })
}

/// One statement that does the work of all the given ones, which must not depend on each other. If there are
/// several, none may have a `WITH` of its own.
///
/// Each column travels as an array, so the text is the same for any number of rows and stays prepared.
pub(crate) fn bind_rows(statements: &[Values<'_>]) -> Statement {
    let mut sql = String::new();
    for (position, statement) in statements.iter().enumerate() {
        let arrays = format!(
            "SELECT * FROM unnest({}?)",
            "?, ".repeat(statement.width - 1)
        );
        let text = statement.sql.replacen("{values}", &arrays, 1);
        let _ = match position {
            _ if position + 1 == statements.len() => write!(sql, "{text}"),
            0 => write!(sql, "WITH part0 AS ({text}) "),
            _ => write!(sql, ", part{position} AS ({text}) "),
        };
    }
    let mut query = sqlx::query(AssertSqlSafe(number_parameters(&sql)));
    for Values { width, values, .. } in statements {
        for (position, first) in values.iter().take(*width).enumerate() {
            let column = values.iter().skip(position).step_by(*width);
            query = match first {
                Param::Int(_) => query.bind(column.map(number).collect::<Vec<_>>()),
                Param::Text(_) => query.bind(column.map(text).collect::<Vec<_>>()),
                Param::Bytes(_) => query.bind(column.map(bytes).collect::<Vec<_>>()),
            };
        }
    }
    query
}

fn number(param: &Param<'_>) -> Option<i64> {
    match param {
        Param::Int(number) => Some(*number),
        _ => None,
    }
}

fn text<'a>(param: &'a Param<'_>) -> Option<Cow<'a, str>> {
    match param {
        // PostgreSQL's text cannot hold a NUL. No name holds one, or a percent sign, so this finds no object.
        Param::Text(Some(text)) if text.contains('\0') => Some(text.replace('\0', "%00").into()),
        Param::Text(text) => text.as_deref().map(Cow::from),
        _ => None,
    }
}

fn bytes<'a>(param: &'a Param<'_>) -> Option<&'a [u8]> {
    match param {
        Param::Bytes(bytes) => bytes.as_deref(),
        _ => None,
    }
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
