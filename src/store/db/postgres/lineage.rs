//! Which run of PostgreSQL committed which revisions.
//!
//! A revision's number does not identify it: a standby that is promoted before it has everything hands the
//! lost numbers out again. The number and the run together do. Before any server writes to a run of
//! PostgreSQL, it records the run and the revision that it found there. So if two copies of the database name
//! the same run for a revision, they have the same history up to it.

use serde::{Deserialize, Serialize};

use crate::store::db::sql::{Connection, params};
use crate::store::{Revision, StoreError};

/// Names a run. It changes when PostgreSQL restarts or another takes its place, and when the database or
/// its tables are made anew from a copy.
pub(super) const RUN_ID: &str =
    "SELECT concat_ws('/', extract(epoch FROM pg_postmaster_start_time()),
    (SELECT oid FROM pg_database WHERE datname = current_database()), 'history'::regclass::oid)";

const SETTING: &str = "postgres-lineage";
/// A server that was away for more runs than this takes its history for lost.
const RUNS_KEPT: usize = 64;

/// The latest runs, oldest first.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Lineage(Vec<Run>);

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Run {
    id: String,
    /// The last revision of the run before.
    after: Revision,
}

impl Lineage {
    /// Records a run, unless another server has. The connection must be in a write transaction.
    pub(crate) async fn record(
        connection: &mut Connection,
        id: &str,
        head: Revision,
    ) -> Result<Self, StoreError> {
        let damaged = |error| StoreError::Damaged(format!("the setting {SETTING}: {error}"));
        let read = "SELECT value FROM settings WHERE name = ?";
        let mut lineage = match connection.row(read, &params![SETTING]).await? {
            Some(row) => serde_json::from_str(row.text(0)?).map_err(damaged)?,
            None => Self::default(),
        };
        if lineage.0.last().is_none_or(|run| run.id != id) {
            lineage.push(id, head);
            let write = "INSERT INTO settings (name, value) VALUES (?, ?)
                ON CONFLICT (name) DO UPDATE SET value = excluded.value";
            let text = serde_json::to_string(&lineage).map_err(damaged)?;
            connection.execute(write, &params![SETTING, text]).await?;
        }
        Ok(lineage)
    }

    /// Whether both have the same history up to a revision, if both have reached it.
    pub(crate) fn agrees_with(&self, other: &Self, revision: Revision) -> bool {
        self.run_of(revision) == other.run_of(revision)
    }

    fn push(&mut self, id: &str, head: Revision) {
        // A run that committed nothing need not be remembered.
        self.0.retain(|run| run.after < head);
        self.0.push(Run {
            id: id.to_owned(),
            after: head,
        });
        self.0.drain(..self.0.len().saturating_sub(RUNS_KEPT));
    }

    fn run_of(&self, revision: Revision) -> Option<&str> {
        let run = self.0.iter().rfind(|run| run.after < revision)?;
        Some(&run.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lineage(runs: &[(&str, i64)]) -> Lineage {
        let mut lineage = Lineage::default();
        for (id, after) in runs {
            lineage.push(id, Revision(*after));
        }
        lineage
    }

    #[test]
    fn histories_agree_up_to_where_their_runs_part() {
        let known = lineage(&[("a", 1), ("b", 10)]);
        let cases = [
            (
                "a restart",
                lineage(&[("a", 1), ("b", 10), ("c", 20)]),
                true,
            ),
            (
                "a standby that lacks one",
                lineage(&[("a", 1), ("b", 10), ("c", 19)]),
                false,
            ),
            (
                "one that lacks a whole run",
                lineage(&[("a", 1), ("c", 10)]),
                false,
            ),
            ("an old primary that went on", lineage(&[("a", 1)]), false),
            ("another database", lineage(&[("x", 1)]), false),
        ];
        for (case, found, agrees) in cases {
            assert_eq!(known.agrees_with(&found, Revision(20)), agrees, "{case}");
        }
    }

    #[test]
    fn only_the_latest_runs_are_kept() {
        let runs: Vec<_> = (0..1000).map(|after| ("a", after)).collect();
        assert_eq!(lineage(&runs).0.len(), RUNS_KEPT);
    }
}
