//! Has the store index the selectable fields of every CRD, and those of no other custom type.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::runner::{Controller, Next};
use crate::meta::{ApiError, GroupResource};
use crate::registry::Registry;
use crate::store::{Cursor, IndexedField, Range, Subscription, Transaction};

/// How many objects one commit indexes.
const BATCH: usize = 256;

pub(super) struct FieldIndex {
    registry: Arc<Registry>,
    definitions: Subscription,
    /// The fields of one type whose earlier objects are being indexed, and how far that is. A restart begins again.
    walk: Option<(Vec<IndexedField>, Cursor)>,
}

impl FieldIndex {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        let store = &registry.store;
        Self {
            registry: registry.clone(),
            definitions: store.subscribe(&GroupResource::definitions(), store.revision()),
            walk: None,
        }
    }

    /// The transaction that adds and drops fields, if they differ from those that the CRDs name.
    fn difference(&self, indexed: &[IndexedField]) -> Option<Transaction> {
        let catalog = &self.registry.catalog;
        let is_custom = |resource: &GroupResource| catalog.builtin(resource).is_none();
        let definitions = catalog.definitions();
        let mut wanted = BTreeSet::new();
        for definition in definitions.iter().filter(|one| is_custom(&one.resource)) {
            let paths = definition.indexed_paths().into_iter();
            wanted.extend(paths.map(|path| (&definition.resource, path)));
        }
        let mut transaction = Transaction::default();
        for field in indexed.iter().filter(|field| is_custom(&field.resource)) {
            if !wanted.remove(&(&field.resource, field.path.as_str())) {
                transaction = transaction.drop_indexed_field(field);
            }
        }
        for (resource, path) in wanted {
            transaction = transaction.add_indexed_field(resource, path);
        }
        (!transaction.statements.is_empty()).then_some(transaction)
    }

    /// Indexes the next objects of the type that has these pending fields.
    async fn index_some(&mut self, fields: Vec<IndexedField>) -> Result<(), ApiError> {
        let store = &self.registry.store;
        // An object that was written before the fields were added must be seen, whoever wrote it.
        let revision = store.sync().await?;
        let mut cursor = match self.walk.take() {
            Some((walked, cursor)) if walked == fields => cursor,
            _ => Cursor::new(Range::all(&fields[0].resource), revision),
        };
        cursor.revision = revision;
        let page = store.page(&mut cursor, BATCH).await?;
        let transaction = if page.is_empty() {
            let complete = Transaction::complete_indexed_field;
            fields.iter().fold(Transaction::default(), complete)
        } else {
            Transaction::default().index(page)
        };
        store.commit_each(Self::ACTOR, vec![transaction]).await?;
        self.walk = Some((fields, cursor));
        Ok(())
    }
}

impl Controller for FieldIndex {
    const NAME: &'static str = "field index";

    async fn step(&mut self) -> Result<Next, ApiError> {
        let store = &self.registry.store;
        self.registry.catalog.refresh().await?;
        let mut fields = store.indexed_fields().await?;
        if let Some(transaction) = self.difference(&fields) {
            store.commit_each(Self::ACTOR, vec![transaction]).await?;
            return Ok(Next::Now);
        }
        fields.retain(|field| !field.is_complete());
        // A type is finished before the next is begun.
        let begun = self.walk.iter().flat_map(|(walked, _)| walked);
        let next = begun.chain(&fields).find(|field| fields.contains(field));
        let Some(resource) = next.map(|field| field.resource.clone()) else {
            self.walk = None;
            return Ok(Next::WhenWoken);
        };
        fields.retain(|field| field.resource == resource);
        self.index_some(fields).await?;
        Ok(Next::Now)
    }

    async fn woken(&mut self) {
        self.definitions.changed().await;
    }
}
