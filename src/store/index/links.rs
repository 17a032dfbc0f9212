//! Asking the index of owner references about many owners at once.

use std::collections::{HashMap, HashSet};

use crate::lifecycle::{Identity, Links};
use crate::meta::{GroupResource, ObjectKey, Uid};
use crate::store::commit::flush::indexable;
use crate::store::db::sql::{Param, params};
use crate::store::{Revision, Store, StoreError};

/// The condition and the order that only one index on `owner_uid` can serve. See the note on plans in `mod.rs`.
fn by_owner(links: Links) -> (&'static str, &'static str) {
    match links {
        Links::All => ("", "checked"),
        Links::Blocking => ("AND blocks = 1", "namespace"),
    }
}

/// The references to one owner that were written after a revision.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Dependents {
    /// As the index holds it.
    uid: String,
    links: Links,
    after: Revision,
}

impl Dependents {
    pub(crate) fn written_after(after: Revision, owner_uid: &Uid, links: Links) -> Self {
        let uid = indexable(owner_uid);
        Self { uid, links, after }
    }

    /// Whether a reference with this uid could make an object one of them.
    pub(crate) fn are_named_by(&self, uid: &Uid) -> bool {
        self.uid == indexable(uid)
    }

    pub(crate) fn select(&self, columns: &str, ending: &str) -> (String, Vec<Param<'_>>) {
        let (chosen, order) = by_owner(self.links);
        let sql = format!(
            "SELECT {columns} FROM owners WHERE owner_uid = ? {chosen} AND written > ? ORDER BY {order} {ending}"
        );
        (sql, params![self.uid.as_str(), self.after].to_vec())
    }
}

impl Store {
    /// For each owner, up to `limit` objects with such a reference to its uid.
    pub(crate) async fn links_to(
        &self,
        owners: &[Identity],
        links: Links,
        limit: usize,
    ) -> Result<Vec<Vec<ObjectKey>>, StoreError> {
        let uids: Vec<_> = owners.iter().map(|owner| indexable(&owner.uid)).collect();
        let (chosen, order) = by_owner(links);
        let found = self.probe_owners(&uids, chosen, order, limit).await?;
        let keys_of = |uid| found.get(uid).cloned().unwrap_or_default();
        Ok(uids.iter().map(keys_of).collect())
    }

    /// The first `limit` dependents of each uid that has any. The condition `chosen` may name the uid as `w.uid`.
    pub(super) async fn probe_owners(
        &self,
        uids: &[String],
        chosen: &str,
        order: &str,
        limit: usize,
    ) -> Result<HashMap<String, Vec<ObjectKey>>, StoreError> {
        let mut found = HashMap::new();
        if uids.is_empty() {
            return Ok(found);
        }
        // The limit is part of the text, and is rounded so that few statements need preparing.
        let sql = format!(
            "WITH wanted (uid) AS ({{values}})
             SELECT uid, (SELECT string_agg(resource || '/' || namespace || '/' || name, '/') FROM (
                SELECT resource, namespace, name FROM owners WHERE owner_uid = w.uid {chosen}
                ORDER BY {order} LIMIT {}) few)
             FROM wanted w",
            limit.next_power_of_two()
        );
        let wanted: Vec<_> = uids.iter().map(|uid| Param::from(uid.as_str())).collect();
        let mut reader = self.shared.pools.reader().await?;
        for row in reader.rows_for(&sql, 1, &wanted).await? {
            // No part of a key holds a slash.
            let parts: Vec<_> = row.text(1)?.split('/').collect();
            let keys = parts.chunks_exact(3).take(limit);
            let keys: Vec<_> = keys
                .map(|key| GroupResource::from(key[0]).key(key[1], key[2]))
                .collect();
            if !keys.is_empty() {
                found.insert(row.text(0)?.to_owned(), keys);
            }
        }
        Ok(found)
    }

    /// The uids of those among some missing owners that exist, under that type and name, in another namespace.
    /// It asks each namespace, so it passes over the owners that are known to have been removed.
    pub(crate) async fn owners_elsewhere(
        &self,
        missing: &[Identity],
    ) -> Result<HashSet<String>, StoreError> {
        if missing.is_empty() {
            return Ok(HashSet::new());
        }
        let sql = "WITH wanted (resource, name, uid) AS ({values})
            SELECT uid FROM wanted w WHERE 1 = CASE
                WHEN (SELECT revision FROM changed_owners c WHERE c.uid = w.uid) IS NULL
                THEN (SELECT 1 FROM counts n WHERE n.resource = w.resource AND w.uid = (
                    SELECT o.uid FROM objects o
                    WHERE o.resource = n.resource AND o.namespace = n.namespace AND o.name = w.name) LIMIT 1)
                END";
        let mut wanted = Vec::new();
        for Identity { key, uid } in missing {
            wanted.extend(params![
                key.resource.as_str(),
                indexable(&key.name),
                indexable(uid)
            ]);
        }
        let mut reader = self.shared.pools.reader().await?;
        let rows = reader.rows_for(sql, 3, &wanted).await?;
        rows.iter()
            .map(|row| row.text(0).map(str::to_owned))
            .collect()
    }
}
