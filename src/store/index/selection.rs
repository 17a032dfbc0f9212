//! Finding the objects of a range that may be selected, without reading the others.
//!
//! The table `terms` lists a term's objects in no useful order, so each page sorts them. That suits a rare
//! term. For a common one it is cheaper to walk `objects` in order and test the column `terms`.

use super::terms::{Clause, TERM_LENGTH};
use crate::store::db::sql::{Param, params};
use crate::store::{Cursor, Range, Revision, Store, StoreError};

/// A clause with fewer objects than this is used without looking further.
const FEW: i64 = 64;
/// Sorting M objects for each page costs as much as walking N objects once when M² is about this times N.
const BREAK_EVEN: i64 = 256;
/// A clause with more patterns than this is not tested row by row.
const MOST_TESTED: usize = 8;

/// How a range is read.
#[derive(Clone, Debug, Default)]
pub(in crate::store) struct Plan {
    /// The clause that is looked up in `terms`, if one is rare.
    rarest: Option<Clause>,
    /// The other clauses that the index can answer.
    tested: Vec<Clause>,
}

impl Store {
    /// A plan holds for the revisions up to the latest. Later writes may no longer index a field that it uses.
    pub(in crate::store) async fn plan(&self, range: &Range) -> Result<Plan, StoreError> {
        if range.clauses.is_empty() || range.name.is_some() {
            return Ok(Plan::default());
        }
        let mut clauses = range.clauses.to_vec();
        if clauses.iter().any(|clause| !clause.paths.is_empty()) {
            let complete = self.complete_paths(&range.resource).await?;
            clauses.retain(|clause| clause.paths.iter().all(|path| complete.contains(path)));
        }
        let mut rarest = self.rarest(range, &clauses, FEW).await?;
        if rarest.is_none() && !clauses.is_empty() {
            let objects = self.count(range, Revision::MAX).await?;
            let most = (BREAK_EVEN * objects.max(FEW)).isqrt();
            // The limit is part of the text, and is rounded so that few statements need preparing.
            rarest = self.rarest(range, &clauses, 1 << most.ilog2()).await?;
        }
        let rarest = rarest.map(|position| clauses.swap_remove(position));
        clauses.retain(|clause| clause.patterns.len() <= MOST_TESTED);
        Ok(Plan {
            rarest,
            tested: clauses,
        })
    }

    /// The position of the clause that has the fewest objects, if that is fewer than `limit`.
    async fn rarest(
        &self,
        range: &Range,
        clauses: &[Clause],
        limit: i64,
    ) -> Result<Option<usize>, StoreError> {
        let sql = format!(
            "WITH wanted (clause, low, high) AS ({{values}})
             SELECT clause, (SELECT count(*) FROM (
                SELECT 1 FROM terms WHERE entry BETWEEN w.low AND w.high LIMIT {limit}) few)
             FROM wanted w"
        );
        let mut wanted = Vec::new();
        for (position, clause) in (0_i64..).zip(clauses) {
            for pattern in &clause.patterns {
                wanted.push(position.into());
                wanted.extend(entries(pattern, range));
            }
        }
        let mut counts = vec![0; clauses.len()];
        let mut reader = self.shared.pools.reader().await?;
        for row in reader.rows_for(&sql, 3, &wanted).await? {
            counts[row.int(0)? as usize] += row.int(1)?;
        }
        let fewest = (0..counts.len()).min_by_key(|position| counts[*position]);
        Ok(fewest.filter(|position| counts[*position] < limit))
    }
}

/// The first and the last entry of `terms` that can be for a pattern within a range.
fn entries(pattern: &str, range: &Range) -> [Param<'static>; 2] {
    match &range.namespace {
        Some(namespace) if pattern.len() == TERM_LENGTH => {
            let entry = format!("{pattern}{namespace}");
            params![entry.clone(), entry]
        }
        // A tilde sorts after every character of a term or a namespace.
        _ => params![pattern.to_owned(), format!("{pattern}~")],
    }
}

impl Plan {
    /// The query for the namespace, name and revision of the next objects that have not changed since the
    /// cursor's revision, in order.
    pub(in crate::store) fn unchanged<'a>(
        &self,
        cursor: &'a Cursor,
        limit: i64,
    ) -> (String, Vec<Param<'a>>) {
        let (source, order, mut params) = match &self.rarest {
            Some(clause) => by_term(clause, cursor),
            None if cursor.range.namespace.is_none() && cursor.range.name.is_some() => {
                by_name(cursor)
            }
            None => in_order(cursor),
        };
        let mut tests = String::new();
        for clause in &self.tested {
            let alternatives = vec!["o.terms LIKE ?"; clause.patterns.len()];
            tests += &format!(" AND ({})", alternatives.join(" OR "));
            let patterns = clause.patterns.iter();
            params.extend(patterns.map(|pattern| Param::from(format!("%{pattern}%"))));
        }
        params.extend(params![cursor.revision, limit]);
        let sql = format!(
            "SELECT o.namespace, o.name, o.revision FROM {source}{tests} AND o.revision <= ? ORDER BY {order} LIMIT ?"
        );
        (sql, params)
    }
}

/// Tables and their conditions, in which `o` is the object; the order; and the parameters.
type Source<'a> = (String, &'static str, Vec<Param<'a>>);

fn in_order(cursor: &Cursor) -> Source<'_> {
    let (within, params) = cursor.condition();
    let source = format!("objects o WHERE {within}");
    (source, "o.namespace, o.name", params)
}

/// Asks each namespace that has objects of the type.
fn by_name(cursor: &Cursor) -> Source<'_> {
    let source = "counts c CROSS JOIN objects o WHERE c.resource = ? AND c.namespace >= ?
        AND o.resource = c.resource AND o.namespace = c.namespace AND o.name = ?
        AND (c.namespace > ? OR CAST(? AS BIGINT) = 1)";
    let range = &cursor.range;
    let name = range.name.as_deref().unwrap_or_default();
    let (namespace, passed) = (&*cursor.after.0, &*cursor.after.1);
    let resource = range.resource.as_str();
    let params = params![resource, namespace, name, namespace, name > passed];
    (source.to_owned(), "c.namespace", params.to_vec())
}

/// The serial leaves out the rows of removed objects, and those of other types whose terms collide.
fn by_term<'a>(clause: &Clause, cursor: &'a Cursor) -> Source<'a> {
    let range = &cursor.range;
    let mut params = Vec::new();
    for pattern in &clause.patterns {
        params.extend(entries(pattern, range));
    }
    let (namespace, name) = (&*cursor.after.0, &*cursor.after.1);
    let after = match &range.namespace {
        Some(only) => {
            params.extend(params![&**only, name]);
            "namespace = ? AND name > ?"
        }
        None => {
            params.extend(params![namespace, name]);
            "(namespace, name) > (?, ?)"
        }
    };
    params.push(range.resource.as_str().into());
    let source = format!(
        "(SELECT DISTINCT namespace, name, serial FROM (
            SELECT substr(entry, {}) AS namespace, name, serial FROM (VALUES {}) w CROSS JOIN terms
            WHERE entry BETWEEN w.column1 AND w.column2) listed
          WHERE {after} ORDER BY namespace, name) t
         CROSS JOIN objects o
         WHERE o.resource = ? AND o.namespace = t.namespace AND o.name = t.name AND o.serial = t.serial",
        TERM_LENGTH + 1,
        vec!["(?, ?)"; clause.patterns.len()].join(", "),
    );
    (source, "t.namespace, t.name", params)
}
