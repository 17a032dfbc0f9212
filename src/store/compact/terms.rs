//! Dropping the rows that removed objects have left in `terms`.
//!
//! `dead_terms` lists them in the order of their removal, in which nearly each lies on another page. So many are
//! read at once, and dropped in the order of `terms`. No reader needs them, and dropping one twice does no harm.

use std::collections::BTreeMap;

use super::pace::Pacer;
use crate::store::db::sql::params;
use crate::store::{Revision, Shared, StoreError, Transaction};

const READ_AT_ONCE: usize = 4096;
/// Few enough for a short commit even if each is on a page of its own.
const DROPPED_AT_ONCE: usize = 1024;
/// No more rows join a sweep that takes this much memory.
const SWEEP_BYTES: usize = 4 << 20;
/// What an entry takes in memory, beside its text and its serials.
const ENTRY_BYTES: usize = 128;
/// A removal's terms count for this many revisions when dropped, and again when forgotten. So a sweep under churn
/// takes a quarter of the time that dropping the same objects' history does.
const REVISIONS_PER_REMOVAL: f64 = 0.25;

#[derive(Default)]
struct Sweep {
    serials: BTreeMap<String, Vec<Revision>>,
    rows: usize,
    removals: usize,
    /// The last key of each read of `dead_terms`.
    ends: Vec<(Revision, String)>,
}

impl Shared {
    /// Drops the terms of the oldest removals up to `limit`, and gives how far that went. It leaves a few terms
    /// to the steps that drop their history.
    pub(super) async fn sweep_terms(
        &self,
        limit: Revision,
        pacer: &mut Pacer<'_>,
    ) -> Result<Revision, StoreError> {
        let (sweep, reached) = self.read_sweep(limit).await?;
        if sweep.rows <= DROPPED_AT_ONCE {
            return Ok(reached);
        }
        let worth = REVISIONS_PER_REMOVAL * sweep.removals as f64 / sweep.rows as f64;
        let mut step = Transaction::default();
        let mut left = sweep.rows;
        for (entry, mut serials) in sweep.serials {
            serials.sort_unstable();
            for serial in serials {
                step.dead_terms.push((entry.clone(), serial));
                left -= 1;
                if left % DROPPED_AT_ONCE == 0 {
                    let revisions = worth * step.dead_terms.len() as f64;
                    pacer.step(std::mem::take(&mut step), revisions).await?;
                }
            }
        }
        let forget = "DELETE FROM dead_terms WHERE (revision, entry) <= (?, ?)";
        for (revision, entry) in sweep.ends {
            let step = Transaction::default().statement(forget, params![revision, entry]);
            pacer.step(step, worth * READ_AT_ONCE as f64).await?;
        }
        Ok(reached)
    }

    /// Also gives the revision that it reaches.
    async fn read_sweep(&self, limit: Revision) -> Result<(Sweep, Revision), StoreError> {
        let sql = "SELECT revision, entry, serial FROM dead_terms
            WHERE (revision, entry) > (?, ?) AND revision <= ? ORDER BY revision, entry LIMIT ?";
        let mut sweep = Sweep::default();
        let (mut revision, mut entry) = (Revision::ZERO, String::new());
        let mut bytes = 0;
        while bytes < SWEEP_BYTES {
            let after = params![revision, entry.clone(), limit, READ_AT_ONCE as i64];
            let rows = self.pools.reader().await?.rows(sql, &after).await?;
            for row in &rows {
                sweep.removals += usize::from(row.revision(0)? != revision);
                (revision, entry) = (row.revision(0)?, row.text(1)?.to_owned());
                let serials = sweep.serials.entry(entry.clone()).or_insert_with(|| {
                    bytes += ENTRY_BYTES + entry.len();
                    Vec::new()
                });
                serials.push(row.revision(2)?);
                bytes += size_of::<Revision>();
            }
            sweep.rows += rows.len();
            sweep.ends.push((revision, entry.clone()));
            if rows.len() < READ_AT_ONCE {
                return Ok((sweep, limit));
            }
        }
        Ok((sweep, revision))
    }
}
