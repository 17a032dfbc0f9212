//! The part of the upgrade from the first format that SQL cannot do: checksums, compression and terms.

use super::postgres;
use super::sql::{Connection, Param, key_params, params};
use crate::store::commit::batch::ObjectRow;
use crate::store::commit::terms::{self, TermChanges};
use crate::store::index::terms::Terms;
use crate::store::{Document, Revision, StoreError};

/// The most rows and, roughly, the most bytes that are in memory at once.
const ROWS_AT_ONCE: i64 = 1024;
const BYTES_AT_ONCE: i64 = 8 << 20;
/// Room for the pages of `objects`, which are changed in no order. Negative numbers are KiB.
const LARGE_CACHE: &str = "PRAGMA cache_size = -131072";
const USUAL_CACHE: &str = "PRAGMA cache_size = -2000";

/// Moves the rows of `log_1` to `log`, within the caller's transaction. `progress` is told the rows done and all.
pub(super) async fn move_log(
    db: &mut Connection,
    progress: &(dyn Fn(u64, u64) + Send + Sync),
) -> Result<(), StoreError> {
    let total = db.int("SELECT count(*) FROM log_1", &[]).await? as u64;
    let is_sqlite = matches!(db, Connection::Sqlite(_));
    if total > 0 {
        let look_up = postgres::FOR_LOOKUPS.replace("SET ", "SET LOCAL ");
        db.script(if is_sqlite { LARGE_CACHE } else { &look_up })
            .await?;
        progress(0, total);
        let mut done = 0;
        let mut after = Revision::ZERO;
        while let Some(last) = end_of_batch(db, after).await? {
            done += move_rows(db, after, last).await?;
            if is_sqlite {
                // The new table takes over the pages, so the file does not grow.
                let free = "DELETE FROM log_1 WHERE revision <= ?";
                db.execute(free, &params![last]).await?;
            }
            after = last;
            progress(done, total);
        }
        if is_sqlite {
            db.script(USUAL_CACHE).await?;
        }
    }
    db.script("DROP TABLE log_1").await
}

async fn end_of_batch(
    db: &mut Connection,
    after: Revision,
) -> Result<Option<Revision>, StoreError> {
    let sql = "SELECT revision, octet_length(body) FROM log_1 WHERE revision > ? ORDER BY revision LIMIT ?";
    let mut last = None;
    let mut bytes = 0;
    for row in db.rows(sql, &params![after, ROWS_AT_ONCE]).await? {
        last = Some(row.revision(0)?);
        bytes += row.int(1)?;
        if bytes > BYTES_AT_ONCE {
            break;
        }
    }
    Ok(last)
}

async fn move_rows(
    db: &mut Connection,
    after: Revision,
    last: Revision,
) -> Result<u64, StoreError> {
    let sql = "SELECT l.resource, l.namespace, l.name, o.revision, o.uid, o.terminating, o.owners, o.serial, o.terms,
            (SELECT string_agg(path, ' ') FROM indexed_fields f WHERE f.resource = l.resource),
            l.revision, l.previous, l.form, l.body
        FROM log_1 l LEFT JOIN objects o ON o.resource = l.resource AND o.namespace = l.namespace AND o.name = l.name
        WHERE l.revision > ? AND l.revision <= ?";
    let rows = db.rows(sql, &params![after, last]).await?;
    let keys = rows.iter().map(|row| row.key());
    let keys = keys.collect::<Result<Vec<_>, _>>()?;
    let mut logged = Vec::new();
    let mut indexed = Vec::new();
    let mut protected = Vec::new();
    for (row, key) in rows.iter().zip(&keys) {
        let revision = row.revision(10)?;
        let json = row.bytes(13)?;
        let document = json.map(|json| Document(json.to_vec().into()));
        let size = json.map_or(0, <[u8]>::len) as i64;
        logged.extend(key_params(key));
        logged.extend(params![revision, row.int(11)?, row.int(12)?, size]);
        logged.push(Param::from(document.as_ref().map(Document::to_body)));

        let current = ObjectRow::read(row)?.filter(|object| object.revision == revision);
        if let (Some(object), Some(document)) = (current, &document) {
            if document.is_protected() {
                protected.extend(key_params(key));
            }
            let terms = Terms::of(&key.resource, document, row.text(9)?.split_whitespace());
            if !terms.is_empty() {
                indexed.push((key.clone(), object.with_terms(terms)));
            }
        }
    }
    let insert = "INSERT INTO log (resource, namespace, name, revision, previous, form, size, body) {values}";
    db.insert_for(insert, 8, &logged).await?;
    let protect = "INSERT INTO protected (resource, namespace, name) {values}";
    db.insert_for(protect, 3, &protected).await?;
    terms::write_columns(db, &indexed).await?;
    let mut changes = TermChanges::default();
    for (key, object) in &indexed {
        changes.replace(key, &Terms::default(), object);
    }
    changes.write(db).await?;
    Ok(rows.len() as u64)
}
