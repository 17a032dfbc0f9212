//! Asking the owner index about many owners at once.

use std::collections::HashSet;

use crate::meta::ObjectKey;
use crate::store::db::sql::{Param, params};
use crate::store::{Store, StoreError, Terminating};

/// Owners to a statement, so that a limit is noticed soon.
const OWNERS_AT_ONCE: usize = 128;

/// An owner reference, seen from the owner.
pub(crate) struct Link {
    pub dependent: ObjectKey,
    pub owner_uid: String,

    /// The dependent, if it is being deleted.
    pub terminating: Option<Terminating>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Links {
    All,
    /// Those with `blockOwnerDeletion`.
    Blocking,
}

impl Links {
    /// Joins `o`, a reference, to `w`, its owner. A namespaced owner owns nothing outside its namespace.
    fn condition(self) -> &'static str {
        match self {
            Self::All => "o.owner_uid = w.uid AND (w.namespace = '' OR o.namespace = w.namespace)",
            Self::Blocking => {
                "o.owner_uid = w.uid AND o.blocks = 1 AND (w.namespace = '' OR o.namespace = w.namespace)"
            }
        }
    }
}

fn owner_params<'a>(owners: &[(&'a ObjectKey, &'a str)]) -> Vec<Param<'a>> {
    owners
        .iter()
        .flat_map(|(key, uid)| params![*uid, &*key.namespace])
        .collect()
}

impl Store {
    /// The references to some owners, each given by key and uid. `limit` should be a constant: it is part
    /// of the statement's text.
    pub(crate) async fn links_to(
        &self,
        owners: &[(&ObjectKey, &str)],
        which: Links,
        limit: usize,
    ) -> Result<Vec<Link>, StoreError> {
        let sql = format!(
            "WITH wanted (uid, namespace) AS ({{values}})
             SELECT l.resource, l.namespace, l.name, t.uid, t.revision, t.since, t.grace, t.finalizers, t.hook_error, l.owner_uid
             FROM (SELECT o.resource, o.namespace, o.name, o.owner_uid
                   FROM wanted w CROSS JOIN owners o WHERE {} LIMIT {limit}) l
             LEFT JOIN terminating t ON t.resource = l.resource AND t.namespace = l.namespace AND t.name = l.name",
            which.condition()
        );
        let mut links = Vec::new();
        for some in owners.chunks(OWNERS_AT_ONCE) {
            let mut reader = self.shared.pools.reader().await?;
            for row in reader.rows_for(&sql, 2, &owner_params(some)).await? {
                if links.len() == limit {
                    return Ok(links);
                }
                links.push(Link {
                    dependent: row.key()?,
                    owner_uid: row.text(9)?.to_owned(),

                    terminating: (row.int(4)? > 0)
                        .then(|| Terminating::read(&row))
                        .transpose()?,
                });
            }
        }
        Ok(links)
    }

    /// The uids of those among some owners that have such a reference.
    pub(crate) async fn linked_among(
        &self,
        owners: &[(&ObjectKey, &str)],
        which: Links,
    ) -> Result<HashSet<String>, StoreError> {
        if owners.is_empty() {
            return Ok(HashSet::new());
        }
        let sql = format!(
            "WITH wanted (uid, namespace) AS ({{values}})
             SELECT uid FROM wanted w WHERE EXISTS (SELECT 1 FROM owners o WHERE {})",
            which.condition()
        );
        let mut reader = self.shared.pools.reader().await?;
        let rows = reader.rows_for(&sql, 2, &owner_params(owners)).await?;
        rows.iter()
            .map(|row| row.text(0).map(str::to_owned))
            .collect()
    }
}
