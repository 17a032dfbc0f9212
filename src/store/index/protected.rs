//! The index of objects that are protected from deletion, by which their CRD and namespace are protected too.

use crate::meta::{GroupResource, ObjectKey};
use crate::store::commit::batch::Effects;
use crate::store::commit::flush::{Change, delete_by_key};
use crate::store::db::sql::{Connection, Param, Row, key_params, params};
use crate::store::{Store, StoreError};

/// All that a CRD or a namespace holds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scope {
    Type(GroupResource),
    Namespace(String),
}

impl Scope {
    /// The query for the key of one protected object in it.
    pub(in crate::store) fn select_protected(&self) -> (String, Vec<Param<'_>>) {
        let (column, value) = match self {
            Self::Type(resource) => ("resource", resource.as_str()),
            Self::Namespace(name) => ("namespace", name.as_str()),
        };
        let sql =
            format!("SELECT resource, namespace, name FROM protected WHERE {column} = ? LIMIT 1");
        (sql, params![value].to_vec())
    }
}

impl Store {
    pub(crate) async fn protected_in(
        &self,
        scope: &Scope,
    ) -> Result<Option<ObjectKey>, StoreError> {
        let (sql, params) = scope.select_protected();
        let rows = self.rows(&sql, &params).await?;
        rows.first().map(Row::key).transpose()
    }
}

pub(in crate::store) async fn write(
    db: &mut Connection,
    changes: &[Change<'_>],
    effects: &mut Effects,
) -> Result<(), StoreError> {
    let mut added = Vec::new();
    let mut removed = Vec::new();
    for change in changes {
        let old = change.write.old();
        let was_protected = old.is_some_and(|old| old.document.is_protected());
        let is_protected = change.write.draft().is_some_and(|new| new.is_protected);
        let key = key_params(change.write.key());
        if is_protected && !was_protected {
            added.extend(key);
        } else if was_protected && !is_protected {
            // The collector may have spared it, and has to look at it again.
            let requeue = "UPDATE owners SET checked = 0, written = ?
                WHERE resource = ? AND namespace = ? AND name = ?";
            let params = [&params![change.revision][..], &key].concat();
            effects.ownership_changed |= db.execute(requeue, &params).await? > 0;
            removed.extend(key);
        }
    }
    let insert =
        "INSERT INTO protected (resource, namespace, name) {values} ON CONFLICT DO NOTHING";
    db.insert_for(insert, 3, &added).await?;
    delete_by_key(db, "protected", &removed).await
}
