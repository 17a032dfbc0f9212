//! Keeping the table `terms` in step with the terms of objects.

use super::batch::ObjectRow;
use crate::meta::ObjectKey;
use crate::store::db::sql::{Connection, Param, Values, key_params, params};
use crate::store::index::terms::Terms;
use crate::store::{Revision, StoreError};

/// The changes to `terms` and `dead_terms` for some objects, at most one change for each.
#[derive(Default)]
pub(in crate::store) struct TermChanges<'a> {
    added: Vec<Param<'a>>,
    dropped: Vec<Param<'a>>,
    dead: Vec<Param<'a>>,
}

fn entry(term: &str, key: &ObjectKey) -> String {
    [term, &key.namespace].concat()
}

impl<'a> TermChanges<'a> {
    pub(in crate::store) fn replace(&mut self, key: &'a ObjectKey, old: &Terms, new: &ObjectRow) {
        if *old == new.terms {
            return;
        }
        for term in new.terms.without(old) {
            let row = params![entry(term, key), new.serial, &*key.name];
            self.added.extend(row);
        }
        for term in old.without(&new.terms) {
            self.dropped.extend(params![entry(term, key), new.serial]);
        }
    }

    pub(super) fn remove(&mut self, key: &ObjectKey, old: &ObjectRow, revision: Revision) {
        for term in old.terms.iter() {
            let row = params![revision, entry(term, key), old.serial];
            self.dead.extend(row);
        }
    }

    pub(in crate::store) async fn write(self, db: &mut Connection) -> Result<(), StoreError> {
        db.insert_together(&[self.additions()]).await?;
        self.write_removals(db).await
    }

    pub(super) fn additions(&self) -> Values<'_> {
        let sql = "INSERT INTO terms (entry, serial, name) {values}";
        Values::new(sql, 3, &self.added)
    }

    pub(super) async fn write_removals(&self, db: &mut Connection) -> Result<(), StoreError> {
        let bury = "INSERT INTO dead_terms (revision, entry, serial) {values}";
        db.insert_for(bury, 3, &self.dead).await?;
        drop_rows(db, &self.dropped).await
    }
}

/// `rows` are pairs of an entry and a serial.
pub(super) async fn drop_rows(db: &mut Connection, rows: &[Param<'_>]) -> Result<(), StoreError> {
    let sql = "WITH wanted (entry, serial) AS ({values})
        DELETE FROM terms WHERE (entry, serial) IN (SELECT entry, serial FROM wanted)";
    db.execute_for(sql, 2, rows).await.map(drop)
}

/// Stores the terms and the serials of objects that exist, and nothing else of them.
pub(in crate::store) async fn write_columns(
    db: &mut Connection,
    objects: &[(ObjectKey, ObjectRow)],
) -> Result<(), StoreError> {
    // As an insert, because no plan can go wrong in that.
    let sql = "INSERT INTO objects (resource, namespace, name, revision, uid, terminating, owners, serial, terms)
        {values}
        ON CONFLICT (resource, namespace, name) DO UPDATE SET serial = excluded.serial, terms = excluded.terms";
    let mut rows = Vec::new();
    for (key, object) in objects {
        rows.extend(key_params(key));
        rows.extend(object.params());
    }
    db.insert_for(sql, 9, &rows).await
}
