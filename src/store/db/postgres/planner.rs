//! Keeping PostgreSQL's plans independent of its statistics.
//!
//! Every statement of a server's is written for an index, with its joins in the order in which they should
//! run. A type can grow from nothing to a million objects between two runs of autovacuum, and one owner can
//! have all dependents or none, so statistics only mislead. Three measures hold for any statement:
//!
//! 1. The settings leave the planner nothing but index scans and nested loops, and price a plan by the rows
//!    that it visits.
//! 2. The columns have no statistics, so `ANALYZE` only counts rows and no plan depends on a value.
//! 3. What is left to mislead is a table that was counted while nearly empty, because scanning it looks free.
//!    The writer counts such a table again as it fills, which also discards every session's plans for it.

use sqlx::Row;

use super::session::Session;
use super::{BEGIN, bind};
use crate::store::StoreError;

/// For the connections of a server.
pub(crate) const FOR_LOOKUPS: &str = "SET jit = off; SET max_parallel_workers_per_gather = 0;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET enable_material = off; SET enable_memoize = off;
    SET join_collapse_limit = 1; SET plan_cache_mode = force_generic_plan;
    SET seq_page_cost = 0; SET random_page_cost = 0;
    SET cpu_tuple_cost = 1; SET cpu_index_tuple_cost = 1; SET cpu_operator_cost = 0.001";

/// For the commands that check and copy. Without nested loops a join is linear, whatever was estimated.
pub(super) const FOR_WHOLE_TABLES: &str = "SET jit = off; SET enable_nestloop = off";

/// Prepares the rest of a server's transaction for statements that read all of the log.
pub(crate) const FOR_WHOLE_LOG: &str =
    "SET LOCAL enable_nestloop = off; SET LOCAL enable_hashjoin = on;
    SET LOCAL statement_timeout = '55s'";

/// How many rows a connection changes between two calls of `recount_small_tables`.
pub(super) const RECOUNT_INTERVAL: u64 = 1024;

/// The tables of which the planner believes that they, or one of their indexes, have under 1,000 rows,
/// although there is room for more than a few hundred. From 1,000 rows on, plans stay the same.
const SMALL_TABLES: &str = "SELECT DISTINCT t.oid::regclass::text
    FROM pg_class t JOIN pg_index x ON x.indrelid = t.oid JOIN pg_class i ON i.oid = x.indexrelid
    WHERE t.relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'history'::regclass)
        AND (t.reltuples < 1000 AND pg_relation_size(t.oid) > 32768
            OR i.reltuples < 1000 AND pg_relation_size(i.oid) > 32768)";

/// It costs little: without statistics to gather, `ANALYZE` reads 100 pages at most.
pub(super) async fn recount_small_tables(session: &mut Session) -> Result<(), StoreError> {
    let tables = texts(session, SMALL_TABLES).await?;
    if tables.is_empty() {
        return Ok(());
    }
    // Whoever holds the lock is counting the table already.
    session
        .script(&format!("ANALYZE (SKIP_LOCKED) {}", tables.join(", ")))
        .await
}

/// One statement for each table that still gathers statistics, or has some. Giving a column the type that
/// it has already rewrites no row, and is the only way for a table's owner to drop its statistics.
const ALTERATIONS: &str = "SELECT format('ALTER TABLE %s %s', t.oid::regclass, string_agg(
        format('ALTER %I SET STATISTICS 0', a.attname) || CASE WHEN a.attname = ANY (ARRAY(
                SELECT attname FROM pg_stats WHERE schemaname = current_schema() AND tablename = t.relname))
            THEN format(', ALTER %I TYPE %s', a.attname, format_type(a.atttypid, a.atttypmod))
                || CASE WHEN a.attcollation = 0 THEN '' ELSE ' COLLATE ' || a.attcollation::regcollation::text END
            ELSE '' END, ', '))
    FROM pg_class t JOIN pg_attribute a ON a.attrelid = t.oid
    WHERE t.relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'history'::regclass)
        AND t.relkind = 'r' AND a.attnum > 0 AND NOT a.attisdropped AND a.attstattarget IS DISTINCT FROM 0
        AND NOT EXISTS (SELECT 1 FROM pg_depend WHERE objid = t.oid AND deptype = 'e')
    GROUP BY t.oid";

/// Turns the statistics of every column off, and drops those that were gathered. It changes no data and no
/// format, and does nothing the second time. A table that cannot be changed now is left for the next start.
pub(super) async fn drop_statistics(session: &mut Session) -> Result<(), StoreError> {
    for alteration in texts(session, ALTERATIONS).await? {
        // One table at a time and in a writer's turn, so that it cannot deadlock with a running server.
        let attempt = format!(
            "{BEGIN}; SET LOCAL lock_timeout = '1s'; SET LOCAL synchronous_commit = off;
             DO $alter$ BEGIN {alteration};
             EXCEPTION WHEN lock_not_available OR insufficient_privilege OR feature_not_supported THEN NULL;
             END $alter$; COMMIT"
        );
        session.script(&attempt).await?;
    }
    Ok(())
}

async fn texts(session: &mut Session, sql: &str) -> Result<Vec<String>, StoreError> {
    let rows = session.rows(bind(sql, &[])).await?;
    rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
}
