//! Checking a database: the integrity of its file, and what the store relies on.

use std::collections::HashSet;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use futures_util::TryStreamExt;
use serde::Serialize;
use serde::de::IgnoredAny;

use super::{Progress, Snapshot};
use crate::meta::GroupResource;
use crate::schema::builtin;
use crate::store::commit::flush::indexable;
use crate::store::db::sql::{Connection, Row};
use crate::store::encryption::{Envelope, is_sealed};
use crate::store::index::terms::Terms;
use crate::store::{Document, StoreError};

const EXAMPLES: usize = 5;
const BAD_CHECKSUM: &str = "a version of an object does not match its checksum";

/// Each query finds the keys that break its rule.
const RULES: &[(&str, &str)] = &[
    (
        "the log has a later change to an object, or an object that is not listed",
        "SELECT resource, namespace, name FROM (
            SELECT resource, namespace, name, max(l.revision) AS revision
            FROM log l LEFT JOIN (SELECT DISTINCT revision FROM trash) kept ON kept.revision = l.revision
            WHERE kept.revision IS NULL GROUP BY resource, namespace, name
         ) latest WHERE NOT EXISTS (
            SELECT 1 FROM objects o WHERE {o is latest} AND o.revision = latest.revision)
         AND (EXISTS (SELECT 1 FROM objects o WHERE {o is latest})
            OR EXISTS (SELECT 1 FROM log l WHERE l.revision = latest.revision AND l.body IS NOT NULL))",
    ),
    (
        "history lacks the version that a change replaced",
        "SELECT resource, namespace, name FROM log l WHERE revision > (SELECT compacted FROM history)
         AND previous > 0 AND NOT EXISTS (SELECT 1 FROM log p WHERE p.revision = l.previous)",
    ),
    (
        "history lacks the change before this one",
        "SELECT resource, namespace, name FROM log l WHERE revision > (SELECT compacted + 1 FROM history)
         AND NOT EXISTS (SELECT 1 FROM log p WHERE p.revision = l.revision - 1)",
    ),
    (
        "a count of objects is wrong",
        "SELECT resource, namespace, '' FROM (
            SELECT resource, namespace, count(*) AS objects FROM objects GROUP BY resource, namespace
            UNION ALL SELECT resource, namespace, -objects FROM counts
         ) compared GROUP BY resource, namespace HAVING sum(objects) <> 0 OR count(*) <> 2",
    ),
    (
        "the index of terminating objects is wrong",
        "SELECT resource, namespace, name FROM (
            SELECT resource, namespace, name, revision FROM objects WHERE terminating = 1
            UNION ALL SELECT resource, namespace, name, revision FROM terminating
         ) compared GROUP BY resource, namespace, name HAVING count(*) <> 2 OR min(revision) <> max(revision)",
    ),
    (
        "the index of owners names a dependent that is gone",
        "SELECT DISTINCT resource, namespace, name FROM owners latest
         WHERE NOT EXISTS (SELECT 1 FROM objects o WHERE {o is latest})",
    ),
    (
        "objects have outlived their namespace",
        "SELECT resource, namespace, '' FROM counts c WHERE namespace <> '' AND NOT EXISTS (
            SELECT 1 FROM objects o WHERE o.resource = 'namespaces' AND o.namespace = '' AND o.name = c.namespace)",
    ),
    (
        "the trash lacks the version or the entry of an object",
        "SELECT resource, namespace, name FROM trash t WHERE NOT EXISTS (
            SELECT 1 FROM log l WHERE l.revision = t.revision AND l.body IS NOT NULL
                AND l.resource = t.resource AND l.namespace = t.namespace AND l.name = t.name)
         UNION ALL SELECT resource, namespace, name FROM trash t
         WHERE NOT EXISTS (SELECT 1 FROM deletions d WHERE d.id = t.deletion)",
    ),
    (
        "a count of the trash is wrong",
        "SELECT d.resource, d.namespace, d.name FROM deletions d LEFT JOIN (
            SELECT deletion, sum(CASE WHEN stage = 2 THEN 0 ELSE 1 END) AS kept, sum(bytes) AS bytes
            FROM trash GROUP BY deletion) t ON t.deletion = d.id
         WHERE d.state < 3 AND (d.kept <> coalesce(t.kept, 0) OR d.bytes <> coalesce(t.bytes, 0))
         UNION ALL SELECT 'all entries', '', '' FROM trash_size
         WHERE bytes <> (SELECT coalesce(sum(bytes), 0) FROM trash)",
    ),
    (
        "the index of protected objects names one that is gone",
        "SELECT resource, namespace, name FROM protected latest
         WHERE NOT EXISTS (SELECT 1 FROM objects o WHERE {o is latest})",
    ),
];
const SAME_OBJECT: &str =
    "o.resource = latest.resource AND o.namespace = latest.namespace AND o.name = latest.name";

/// A rule that is broken, how often, and the first few places.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Problem {
    pub rule: &'static str,
    pub count: usize,
    pub examples: Vec<String>,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}): {:?}", self.rule, self.count, self.examples)
    }
}

#[derive(Default)]
struct Findings(Vec<Problem>);

impl Findings {
    fn add(&mut self, rule: &'static str, place: String) {
        match self.0.iter_mut().find(|problem| problem.rule == rule) {
            Some(problem) => {
                problem.count += 1;
                problem.examples.push(place);
                problem.examples.truncate(EXAMPLES);
            }
            None => self.0.push(Problem {
                rule,
                count: 1,
                examples: vec![place],
            }),
        }
    }
}

impl Snapshot {
    /// Of a database in an older format, only the file is checked.
    pub(crate) async fn check(
        &mut self,
        progress: Progress<'_>,
    ) -> Result<Vec<Problem>, StoreError> {
        let mut findings = Findings::default();
        match self.find(&mut findings, progress).await {
            Err(StoreError::Damaged(cause)) => findings.add("the file is damaged", cause),
            other => other?,
        }
        Ok(findings.0)
    }

    async fn find(
        &mut self,
        findings: &mut Findings,
        progress: Progress<'_>,
    ) -> Result<(), StoreError> {
        if matches!(self.connection, Connection::Sqlite(_)) {
            progress("checking the file", 0, 1);
            for row in self.connection.rows("PRAGMA integrity_check", &[]).await? {
                if row.text(0)? != "ok" {
                    findings.add("the file is damaged", row.text(0)?.to_owned());
                }
            }
        }
        if !findings.0.is_empty() || !self.is_current() {
            return Ok(());
        }
        for (done, (rule, sql)) in (0..).zip(RULES) {
            progress("checking indexes", done, RULES.len() as u64);
            let sql = sql.replace("{o is latest}", SAME_OBJECT);
            let mut rows = self.connection.stream(&sql);
            while let Some(row) = rows.try_next().await? {
                findings.add(rule, place(&row)?);
            }
        }
        self.check_types(findings).await?;
        self.check_bodies(findings, progress).await?;
        let expected = self.check_objects(findings, progress).await?;
        if self.sum_of_terms().await? != expected {
            let rule = "the index of labels and fields disagrees with the objects";
            findings.add(rule, "terms".to_owned());
        }
        Ok(())
    }

    async fn check_bodies(
        &mut self,
        findings: &mut Findings,
        progress: Progress<'_>,
    ) -> Result<(), StoreError> {
        let total = self.connection.int("SELECT count(*) FROM log", &[]).await?;
        let sql = "SELECT resource, namespace, name, revision, size, body FROM log";
        let mut rows = self.connection.stream(sql);
        let mut done = 0;
        while let Some(row) = rows.try_next().await? {
            let size = row.int(4)?;
            let is_sound = match row.bytes(5)? {
                None => size == 0,
                Some(body) if is_sealed(body) => Envelope::read(body).is_some(),
                Some(body) => Document::from_body(body, "")
                    .is_ok_and(|read| read.bytes().len() as i64 == size),
            };
            if !is_sound {
                let place = format!("{} at revision {}", place(&row)?, row.int(3)?);
                findings.add(BAD_CHECKSUM, place);
            }
            done += 1;
            progress("checking checksums", done, total as u64);
        }
        Ok(())
    }

    /// A sum over the rows of `terms` that belong to no removed object. Equal sums mean equal rows.
    async fn sum_of_terms(&mut self) -> Result<u64, StoreError> {
        let sql = "SELECT entry, serial, name FROM terms
            EXCEPT SELECT t.entry, t.serial, t.name FROM dead_terms d JOIN terms t ON t.entry = d.entry AND t.serial = d.serial";
        let mut rows = self.connection.stream(sql);
        let mut sum = 0_u64;
        while let Some(row) = rows.try_next().await? {
            sum = sum.wrapping_add(hash_of_term(row.text(0)?, row.int(1)?, row.text(2)?));
        }
        Ok(sum)
    }

    async fn check_types(&mut self, findings: &mut Findings) -> Result<(), StoreError> {
        let undefined = "SELECT DISTINCT resource FROM counts c WHERE NOT EXISTS (
            SELECT 1 FROM objects o WHERE o.resource = 'customresourcedefinitions.apiextensions.k8s.io'
                AND o.namespace = '' AND o.name = c.resource)";
        let builtins = builtin::kinds().iter();
        let builtins: HashSet<_> = builtins
            .map(|kind| GroupResource::new(&kind.group, &kind.plural))
            .collect();
        for row in self.connection.rows(undefined, &[]).await? {
            let resource = GroupResource::from(row.text(0)?);
            if !builtins.contains(&resource) {
                findings.add("objects have outlived their CRD", resource.to_string());
            }
        }
        Ok(())
    }

    /// Gives what `sum_of_terms` must be.
    async fn check_objects(
        &mut self,
        findings: &mut Findings,
        progress: Progress<'_>,
    ) -> Result<u64, StoreError> {
        let mut sum = 0_u64;
        let (total, mut done) = (self.contents().await?.objects as u64, 0);
        let sql =
            "SELECT o.resource, o.namespace, o.name, o.revision, o.uid, o.terminating, l.body,
                (SELECT count(*) FROM owners w
                 WHERE w.resource = o.resource AND w.namespace = o.namespace AND w.name = o.name),
                o.serial, o.terms,
                (SELECT string_agg(path, ' ') FROM indexed_fields f WHERE f.resource = o.resource AND pending = 0),
                (SELECT 1 FROM protected p WHERE p.resource = o.resource AND p.namespace = o.namespace AND p.name = o.name)
            FROM objects o LEFT JOIN log l ON l.revision = o.revision";
        let mut rows = self.connection.stream(sql);
        while let Some(row) = rows.try_next().await? {
            if let Some(rule) = broken_rule(&row)? {
                findings.add(rule, place(&row)?);
            }
            for term in Terms::from_column(row.text(9)?).iter() {
                let entry = [term, row.text(1)?].concat();
                sum = sum.wrapping_add(hash_of_term(&entry, row.int(8)?, row.text(2)?));
            }
            done += 1;
            progress("checking objects", done, total);
        }
        Ok(sum)
    }
}

fn hash_of_term(entry: &str, serial: i64, name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (entry, serial, name).hash(&mut hasher);
    hasher.finish()
}

fn broken_rule(row: &Row) -> Result<Option<&'static str>, StoreError> {
    // A check needs no keys. `check_bodies` has verified the checksum.
    if row.bytes(6)?.is_some_and(is_sealed) {
        return Ok(None);
    }
    let read = Document::from_body(row.bytes(6)?.unwrap_or_default(), "").and_then(|document| {
        document.parse::<IgnoredAny>()?;
        Ok((document.metadata()?, document))
    });
    let Ok((metadata, document)) = read else {
        return Ok(Some("an object cannot be read"));
    };
    let own = [
        metadata.namespace.as_str(),
        &metadata.name,
        &metadata.resource_version,
        metadata.uid.as_str(),
    ];
    let revision = row.int(3)?.to_string();
    let paths = row.text(10)?.split_whitespace();
    let terms = Terms::of(&row.text(0)?.into(), &document, paths);
    let indexed = Terms::from_column(row.text(9)?);
    let lacks_terms = terms.without(&indexed).next().is_some();
    let owners = metadata.owner_references.iter();
    let owners: HashSet<_> = owners.map(|owner| indexable(&owner.uid)).collect();
    Ok(
        if own != [row.text(1)?, row.text(2)?, &revision, row.text(4)?]
            || metadata.is_terminating() != (row.int(5)? != 0)
        {
            Some("an object disagrees with its index entry")
        } else if owners.len() as i64 != row.int(7)? {
            Some("the index of owners disagrees with an object")
        } else if document.is_protected() != (row.int(11)? == 1) {
            Some("the index of protected objects disagrees with an object")
        } else if lacks_terms {
            Some("a label or a field of an object is not indexed")
        } else {
            None
        },
    )
}

fn place(row: &Row) -> Result<String, StoreError> {
    let mut parts = vec![row.text(0)?, row.text(1)?, row.text(2)?];
    parts.retain(|part| !part.is_empty());
    Ok(parts.join("/"))
}
