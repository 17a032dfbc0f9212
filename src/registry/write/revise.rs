//! The server's own edits: a finalizer, an owner reference, a condition.
//!
//! They work on the object as it is stored, so no schema and no webhook can stand in their way.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::lifecycle::{Container, is_released};
use crate::meta::{ApiError, Clock, GroupResource, Object, ObjectKey, Uid};
use crate::patch::managed::{self, Manager};
use crate::registry::Catalog;
use crate::schema::{Schema, builtin};
use crate::store::{Draft, Guard, Revision, Store, Stored, Transaction, Write};

const MANAGER: &str = "crdlite";

/// Builds the transactions of the server's own edits and deletions. It holds no admission and no converter.
#[derive(Clone)]
pub(crate) struct Editor {
    pub(in crate::registry) store: Store,
    pub(in crate::registry) catalog: Arc<Catalog>,
    pub(in crate::registry) clock: Clock,
}

impl Editor {
    /// The transaction that stores an edit, or removes the object if the edit releases it.
    pub(crate) async fn revise(
        &self,
        stored: &Stored,
        edit: impl FnOnce(&mut Value),
    ) -> Result<Transaction, ApiError> {
        let object = self.edited(stored, edit)?;
        let draft = Draft::new(&object, stored.form)?;
        match is_released(&object, Container::of(&stored.key.resource)) {
            true => self.release(stored.clone(), draft).await,
            false if draft.at(stored.revision) == stored.document => Ok(Transaction::default()
                .guard([Guard::Unchanged(stored.key.clone(), stored.revision)])),
            false => Ok(Write::Replace(stored.clone(), draft).into()),
        }
    }

    /// The write of an edit that cannot release the object.
    pub(crate) fn revision_of(
        &self,
        stored: &Stored,
        edit: impl FnOnce(&mut Value),
    ) -> Result<Write, ApiError> {
        Ok(Write::Replace(
            stored.clone(),
            Draft::new(&self.edited(stored, edit)?, stored.form)?,
        ))
    }

    /// Removes an object that nothing holds any more. A container that is not empty is stored as `draft`
    /// instead, and cleanup removes it after its contents.
    pub(crate) async fn release(
        &self,
        stored: Stored,
        draft: Draft,
    ) -> Result<Transaction, ApiError> {
        let Some(container) = Container::of(&stored.key.resource) else {
            return Ok(Write::Remove(stored).into());
        };
        if !self.contents(container, &stored.key).await?.is_empty() {
            return Ok(Write::Replace(stored, draft).into());
        }
        let empty = self.empty_guard(container, &stored.key);
        Ok(Transaction::from(Write::Remove(stored)).guard(empty))
    }

    /// How many objects of each type a CRD or a namespace holds. Types with none are left out.
    pub(crate) async fn contents(
        &self,
        container: Container,
        key: &ObjectKey,
    ) -> Result<Vec<(GroupResource, i64)>, ApiError> {
        Ok(match container {
            Container::Namespace => self.store.counts(Some(&key.name)).await?,
            Container::Definition if self.shadows_builtin(key) => Vec::new(),
            Container::Definition => {
                let resource = GroupResource::from(&*key.name);
                let count = self
                    .store
                    .count(&crate::store::Range::all(&resource), Revision::MAX)
                    .await?;
                Vec::from_iter((count > 0).then_some((resource, count)))
            }
        })
    }

    /// Says in the commit that a container holds nothing.
    pub(crate) fn empty_guard(&self, container: Container, key: &ObjectKey) -> Option<Guard> {
        match container {
            Container::Definition if self.shadows_builtin(key) => None,
            Container::Definition => Some(Guard::NoInstances((*key.name).into())),
            Container::Namespace => Some(Guard::EmptyNamespace(key.name.to_string())),
        }
    }

    /// A CRD with the name of a built-in type has no instances: the objects of that type are not its to delete.
    fn shadows_builtin(&self, definition: &ObjectKey) -> bool {
        self.catalog.builtin(&(*definition.name).into()).is_some()
    }

    /// The latest version of an object, unless it has gone or was made anew.
    pub(crate) async fn current(
        &self,
        key: &ObjectKey,
        uid: &Uid,
    ) -> Result<Option<Stored>, ApiError> {
        let Some(stored) = self.store.get(key).await? else {
            return Ok(None);
        };
        Ok((stored.document.metadata()?.uid == *uid).then_some(stored))
    }

    fn edited(&self, stored: &Stored, edit: impl FnOnce(&mut Value)) -> Result<Value, ApiError> {
        let mut object = stored.document.to_value()?;
        let container = Container::of(&stored.key.resource);
        // Ownership is worked out on the few fields that such an edit touches: the rest may be large.
        let excerpt = |object: &Value| {
            let mut excerpt = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": object["metadata"]});
            if container.is_some() {
                excerpt["status"] = object["status"].clone();
            }
            excerpt
        };
        let before = excerpt(&object);
        edit(&mut object);
        // It is about to be removed, so nobody will read who owns its fields.
        if container.is_none() && is_released(&object, None) {
            return Ok(object);
        }
        let mut after = excerpt(&object);
        if before != after && !before["metadata"]["managedFields"].is_null() {
            let manager = Manager {
                name: MANAGER.to_owned(),
                api_version: stored.document.api_version().to_owned(),
                subresource: if before["status"] == after["status"] {
                    ""
                } else {
                    "status"
                }
                .to_owned(),
                now: self.clock.now(),
                ignored: &[],
            };
            let known = container.and_then(|_| self.catalog.builtin(&stored.key.resource));
            let schema = known.map_or_else(metadata_only_schema, |kind| kind.schema());
            managed::record_update(&schema, Some(&before), &mut after, &manager);
            object.set_meta("managedFields", after["metadata"]["managedFields"].take());
        }
        Ok(object)
    }
}

fn metadata_only_schema() -> Arc<Schema> {
    Arc::new(Schema {
        kind: crate::schema::SchemaType::Object,
        properties: [("metadata".to_owned(), builtin::metadata_schema())].into(),
        preserve_unknown_fields: true,
        ..Schema::default()
    })
}
