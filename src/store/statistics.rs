//! What the store tells `/metrics`.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use super::db::sql::Connection;
use super::{Store, StoreError, read};

#[derive(Clone)]
pub(crate) struct CommitMetrics {
    pub seconds: Histogram,
    pub transactions: Counter,
    pub failures: Counter,
}

impl Default for CommitMetrics {
    fn default() -> Self {
        Self {
            seconds: Histogram::new(exponential_buckets(0.00025, 4.0, 8)),
            transactions: Counter::default(),
            failures: Counter::default(),
        }
    }
}

pub(crate) struct Statistics {
    pub database_bytes: i64,
    pub history_revisions: i64,
    /// To within a 64th of its limit.
    pub history_bytes: i64,
    pub trash_bytes: i64,
    /// How many committed changes this server had yet to publish.
    pub lag: i64,
}

impl Store {
    pub(crate) fn commit_metrics(&self) -> CommitMetrics {
        self.shared.commit_metrics.clone()
    }

    pub(crate) fn is_leader(&self) -> bool {
        *self.shared.leading.borrow()
    }

    /// Call it before `sync`, which would hide the lag.
    pub(crate) async fn statistics(&self) -> Result<Statistics, StoreError> {
        let mut connection = self.shared.pools.reader().await?;
        let (head, horizon) = read::history_span(&mut connection).await?;
        let lag = (head - self.revision()).max(0);
        let size = match connection {
            Connection::Sqlite(_) => "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
            Connection::Postgres(_) => {
                "SELECT CAST(sum(pg_total_relation_size(c.oid)) AS BIGINT) FROM pg_class c
                 JOIN pg_namespace n ON n.oid = c.relnamespace WHERE n.nspname = current_schema() AND c.relkind = 'r'"
            }
        };
        Ok(Statistics {
            database_bytes: connection.int(size, &[]).await?,
            history_revisions: head - horizon,
            history_bytes: if head > horizon {
                self.shared.history_bytes.written_after(horizon)
            } else {
                0
            },
            trash_bytes: connection.int("SELECT bytes FROM trash_size", &[]).await?,
            lag,
        })
    }
}
