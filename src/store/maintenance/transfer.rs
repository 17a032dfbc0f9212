//! Copying every row from one database to another of the same format, whatever their kinds.

use futures_util::TryStreamExt;

use super::{Progress, Snapshot};
use crate::store::StoreError;
use crate::store::db::format::{self, JOURNAL, Upgrade};
use crate::store::db::sql::{Connection, Param, Row, params};
use crate::store::db::sqlite;

const ROWS_AT_ONCE: usize = 128;
const BYTES_AT_ONCE: usize = 4 << 20;

struct Table {
    name: String,
    /// Each column's name, and its type in SQLite.
    columns: Vec<(String, String)>,
}

/// The tables of a format. It asks a blank database, so that no name in a statement comes from a user's file or schema.
async fn layout(format: i64) -> Result<Vec<Table>, StoreError> {
    let pools = sqlite::open_memory(Upgrade::to(format)).await?;
    let mut connection = pools.reader().await?;
    let mut tables = Vec::new();
    for name in format::tables(&mut connection).await? {
        let sql = "SELECT name, type FROM pragma_table_info(?)";
        let rows = connection.rows(sql, &params![name.as_str()]).await?;
        let read = |row: &Row| Ok((row.text(0)?.to_owned(), row.text(1)?.to_owned()));
        let columns = rows.iter().map(read).collect::<Result<_, StoreError>>()?;
        tables.extend((name != JOURNAL).then_some(Table { name, columns }));
    }
    Ok(tables)
}

/// Replaces the rows of `target`, which is in a write transaction.
pub(super) async fn transfer(
    source: &mut Snapshot,
    target: &mut Connection,
    progress: Progress<'_>,
) -> Result<(), StoreError> {
    let tables = layout(source.format).await?;
    let (mut done, mut total) = (0, 0);
    for Table { name, .. } in &tables {
        let count = format!("SELECT count(*) FROM {name}");
        total += source.connection.int(&count, &[]).await? as u64;
    }
    for table in &tables {
        let name = &table.name;
        target.script(&format!("DELETE FROM {name}")).await?;
        let select = format!("SELECT {} FROM {name}", table.column_list());
        let mut rows = source.connection.stream(&select);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.try_next().await? {
            bytes += table.values(&row)?.iter().map(size).sum::<usize>();
            batch.push(row);
            if batch.len() == ROWS_AT_ONCE || bytes > BYTES_AT_ONCE {
                table.insert(target, &batch).await?;
                done += batch.len() as u64;
                progress("copying", done, total);
                (batch, bytes) = (Vec::new(), 0);
            }
        }
        table.insert(target, &batch).await?;
        done += batch.len() as u64;
        if matches!(target, Connection::Postgres(_)) {
            // Rows that come with their ids do not move the sequence that gives the next one.
            if table.columns.iter().any(|(column, _)| column == "id") {
                let resume = format!(
                    "SELECT setval(pg_get_serial_sequence('{name}', 'id'), max(id)) FROM {name}"
                );
                target.script(&resume).await?;
            }
            target.script(&format!("ANALYZE {name}")).await?;
        }
    }
    Ok(())
}

fn size(value: &Param<'_>) -> usize {
    match value {
        Param::Text(Some(text)) => text.len(),
        Param::Bytes(Some(bytes)) => bytes.len(),
        _ => 0,
    }
}

impl Table {
    fn column_list(&self) -> String {
        let names: Vec<_> = self.columns.iter().map(|(name, _)| &**name).collect();
        names.join(", ")
    }

    fn values<'a>(&self, row: &'a Row) -> Result<Vec<Param<'a>>, StoreError> {
        let read = |(at, (_, kind)): (usize, &(String, String))| match kind.as_str() {
            "TEXT" => Ok(Param::Text(row.nullable_text(at)?.map(Into::into))),
            "BLOB" => Ok(Param::Bytes(row.bytes(at)?.map(Into::into))),
            _ => row.int(at).map(Param::Int),
        };
        self.columns.iter().enumerate().map(read).collect()
    }

    async fn insert(&self, target: &mut Connection, rows: &[Row]) -> Result<(), StoreError> {
        let mut values = Vec::new();
        for row in rows {
            values.extend(self.values(row)?);
        }
        let sql = format!(
            "INSERT INTO {} ({}) {{values}}",
            self.name,
            self.column_list()
        );
        let inserted = target.execute_for(&sql, self.columns.len(), &values);
        inserted.await.map(drop)
    }
}
