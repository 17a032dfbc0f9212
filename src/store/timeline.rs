//! The log by the clock: when each version of an object was written, and which revision was the latest when.

use jiff::Timestamp;

use super::db::sql::{Connection, key_params, params};
use super::{Author, Revision, Store, StoreError, Stored, read};
use crate::meta::ObjectKey;

/// Notes `REVISION TIME` of the last change that a step of compaction covers, since its row may go.
pub(super) const NOTE_START: &str = "INSERT INTO settings (name, value)
    SELECT 'history-start', CAST(revision AS TEXT) || ' ' || CAST(written_at AS TEXT) FROM log WHERE revision = ?
    ON CONFLICT (name) DO UPDATE SET value = excluded.value";

/// One row of the log, without its body.
pub(crate) struct LoggedChange {
    pub revision: Revision,
    /// None for a create.
    pub previous: Option<Revision>,
    pub is_removal: bool,
    /// None for a change from before times were recorded.
    pub time: Option<Timestamp>,
    pub author: Author,
}

/// The earliest state of the database that history can show.
#[derive(Clone, Copy)]
pub(crate) struct HistoryStart {
    pub revision: Revision,
    /// None if history holds no change whose time is known.
    pub time: Option<Timestamp>,
}

/// The state of the database at some time.
pub(crate) struct PastState {
    /// None if history does not reach back that far.
    pub revision: Option<Revision>,
    pub start: HistoryStart,
}

fn known_time(milliseconds: i64) -> Option<Timestamp> {
    let time = Timestamp::from_millisecond(milliseconds).ok();
    time.filter(|_| milliseconds != 0)
}

async fn history_start(connection: &mut Connection) -> Result<HistoryStart, StoreError> {
    let sql = "SELECT compacted,
            coalesce((SELECT value FROM settings WHERE name = 'history-start'), ''),
            coalesce((SELECT written_at FROM log WHERE revision > compacted AND written_at <> 0
                ORDER BY revision LIMIT 1), 0)
        FROM history";
    let row = connection.row(sql, &[]).await?;
    let row = row.ok_or_else(|| StoreError::Damaged("the history table is empty".to_owned()))?;
    let revision = row.revision(0)?;
    let noted = row.text(1)?.strip_prefix(&format!("{revision} "));
    let noted = noted.and_then(|time| known_time(time.parse().ok()?));
    Ok(HistoryStart {
        revision,
        time: noted.or(known_time(row.int(2)?)),
    })
}

pub(super) async fn state_at(
    connection: &mut Connection,
    time: Timestamp,
) -> Result<PastState, StoreError> {
    let (head, horizon) = read::history_span(connection).await?;
    let sql =
        "SELECT revision FROM log WHERE revision > ? AND written_at > ? ORDER BY revision LIMIT 1";
    let later = connection
        .row(sql, &params![horizon, time.as_millisecond()])
        .await?;
    let later = later.map(|row| row.revision(0)).transpose()?;
    let revision = later.map_or(head, |later| later - 1);
    // Read last, so that it covers whatever compaction dropped during the search.
    let start = history_start(connection).await?;
    let is_kept = revision >= start.revision && start.time.is_some_and(|start| start <= time);
    Ok(PastState {
        revision: is_kept.then_some(revision),
        start,
    })
}

impl Store {
    pub(crate) async fn history_start(&self) -> Result<HistoryStart, StoreError> {
        history_start(&mut self.shared.pools.reader().await?).await
    }

    pub(crate) async fn state_at(&self, time: Timestamp) -> Result<PastState, StoreError> {
        let state = state_at(&mut self.shared.pools.reader().await?, time).await?;
        // The read may have overtaken the publication of a commit.
        let head = self.sync().await?;
        Ok(PastState {
            revision: state.revision.map(|revision| revision.min(head)),
            ..state
        })
    }

    /// None unless the log has a change to that object at that revision.
    pub(crate) async fn logged_change(
        &self,
        key: &ObjectKey,
        revision: Revision,
    ) -> Result<Option<LoggedChange>, StoreError> {
        let sql = "SELECT previous, CAST(CASE WHEN body IS NULL THEN 1 ELSE 0 END AS BIGINT), written_at, written_by
            FROM log WHERE resource = ? AND namespace = ? AND name = ? AND revision = ?";
        let params = [&key_params(key)[..], &params![revision]].concat();
        let Some(row) = self.rows(sql, &params).await?.pop() else {
            return Ok(None);
        };
        Ok(Some(LoggedChange {
            revision,
            previous: Some(row.revision(0)?).filter(|previous| *previous > Revision::ZERO),
            is_removal: row.int(1)? == 1,
            time: known_time(row.int(2)?),
            author: Author::from_stored(row.text(3)?),
        }))
    }

    /// The version that was written at a revision, unless it has been dropped.
    pub(crate) async fn kept_version(
        &self,
        key: &ObjectKey,
        revision: Revision,
    ) -> Result<Option<Stored>, StoreError> {
        let sql = "SELECT form, body FROM log
            WHERE resource = ? AND namespace = ? AND name = ? AND revision = ? AND body IS NOT NULL";
        let params = [&key_params(key)[..], &params![revision]].concat();
        let row = self.rows(sql, &params).await?.pop();
        row.map(|row| self.version(key, revision, &row, 0))
            .transpose()
    }

    /// The latest removal under a key that history has before a revision.
    pub(crate) async fn removal_before(
        &self,
        key: &ObjectKey,
        before: Revision,
    ) -> Result<Option<Revision>, StoreError> {
        let sql = "SELECT revision FROM log
            WHERE resource = ? AND namespace = ? AND name = ? AND revision > ? AND revision < ?
                AND previous > 0 AND body IS NULL
            ORDER BY revision DESC LIMIT 1";
        let span = params![self.shared.horizon.get(), before];
        let rows = self
            .rows(sql, &[&key_params(key)[..], &span].concat())
            .await?;
        rows.first().map(|row| row.revision(0)).transpose()
    }
}
