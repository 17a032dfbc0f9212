//! A database as it was at one moment, whatever its servers do meanwhile.

use futures_util::TryStreamExt;
use jiff::Timestamp;
use serde::Serialize;

use super::{MaintenanceError, Progress, attach};
use crate::meta::{GroupResource, ObjectKey};
use crate::store::db::format::{self, STEPS};
use crate::store::db::sql::{Connection, params};
use crate::store::{Database, Document, Keyring, PastState, Revision, StoreError, read, timeline};

pub(crate) struct Snapshot {
    pub(super) database: Database,
    pub(super) connection: Connection,
    pub format: i64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Contents {
    pub objects: i64,
    pub revision: Revision,
}

impl Snapshot {
    pub(crate) async fn open(database: &Database) -> Result<Self, MaintenanceError> {
        let mut connection = attach(database).await?;
        let begin = match connection {
            Connection::Sqlite(_) => "PRAGMA query_only = ON; BEGIN",
            Connection::Postgres(_) => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
        };
        connection.script(begin).await?;
        match format::read(&mut connection, database, STEPS.len() as i64).await {
            Ok(Some(format)) => Ok(Self {
                database: database.clone(),
                connection,
                format,
            }),
            unusable => {
                connection.close().await;
                unusable?;
                Err(MaintenanceError::Blank(database.to_string()))
            }
        }
    }

    pub(crate) async fn close(self) {
        self.connection.close().await;
    }

    pub(crate) fn is_current(&self) -> bool {
        self.format == STEPS.len() as i64
    }

    pub(crate) fn require_current(&self) -> Result<(), StoreError> {
        if self.is_current() {
            return Ok(());
        }
        Err(StoreError::Older {
            database: self.database.to_string(),
            found: self.format,
            known: STEPS.len() as i64,
        })
    }

    pub(crate) async fn contents(&mut self) -> Result<Contents, StoreError> {
        match self.format {
            0 => Ok(Contents::default()),
            _ => contents(&mut self.connection).await,
        }
    }

    pub(crate) async fn state_at(&mut self, time: Timestamp) -> Result<PastState, StoreError> {
        timeline::state_at(&mut self.connection, time).await
    }

    /// Every type that had objects at a revision, and perhaps a few more.
    pub(crate) async fn types_at(
        &mut self,
        revision: Revision,
    ) -> Result<Vec<GroupResource>, StoreError> {
        let rows = self
            .connection
            .rows(read::TYPES_AT, &params![revision])
            .await?;
        rows.iter().map(|row| Ok(row.text(0)?.into())).collect()
    }

    /// Visits every object as it was at a revision within history, by type, namespace and name.
    pub(crate) async fn documents<E: From<StoreError>>(
        &mut self,
        revision: Revision,
        keyring: &Keyring,
        progress: Progress<'_>,
        mut visit: impl FnMut(ObjectKey, Document) -> Result<(), E>,
    ) -> Result<(), E> {
        self.require_current()?;
        let now = self.contents().await?;
        let total = now.objects as u64;
        let mut done = 0;
        let versions = if revision >= now.revision {
            "objects".to_owned()
        } else {
            format!(
                "(SELECT resource, namespace, name, revision FROM objects WHERE revision <= {revision}
                UNION ALL SELECT resource, namespace, name, previous FROM log
                WHERE revision > {revision} AND previous BETWEEN 1 AND {revision} ORDER BY 1, 2, 3)"
            )
        };
        let sql = format!(
            "SELECT o.resource, o.namespace, o.name, l.body
            FROM {versions} o LEFT JOIN log l ON l.revision = o.revision
            ORDER BY o.resource, o.namespace, o.name"
        );
        let mut rows = self.connection.stream(&sql);
        while let Some(row) = rows.try_next().await? {
            let key = row.key()?;
            let document = keyring.open(&key, row.bytes(3)?.unwrap_or_default())?;
            visit(key, document)?;
            done += 1;
            progress("reading", done, total);
        }
        Ok(())
    }
}

pub(super) async fn contents(connection: &mut Connection) -> Result<Contents, StoreError> {
    let count = "SELECT CAST(sum(objects) AS BIGINT) FROM counts";
    Ok(Contents {
        objects: connection.int(count, &[]).await?,
        revision: read::history_span(connection).await?.0,
    })
}
