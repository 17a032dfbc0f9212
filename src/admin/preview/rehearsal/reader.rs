//! Reads many objects in a given order, with one query for each few hundred.

use std::collections::HashMap;

use crate::meta::{ApiError, ObjectKey};
use crate::registry::Registry;
use crate::store::Stored;

const AT_ONCE: usize = 256;

pub(super) struct Reader<'a> {
    registry: &'a Registry,
    keys: Vec<ObjectKey>,
    position: usize,
    fetched: HashMap<ObjectKey, Stored>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(registry: &'a Registry, keys: Vec<ObjectKey>) -> Self {
        Self {
            registry,
            keys,
            position: 0,
            fetched: HashMap::new(),
        }
    }

    /// The next object that exists, with the position of its key.
    pub(super) async fn next(&mut self) -> Result<Option<(usize, Stored)>, ApiError> {
        let store = &self.registry.store;
        while let rest @ [key, ..] = &self.keys[self.position..] {
            if self.position.is_multiple_of(AT_ONCE) {
                let some = store.get_many(&rest[..rest.len().min(AT_ONCE)]).await?;
                let keyed = some.into_iter().map(|stored| (stored.key.clone(), stored));
                self.fetched = keyed.collect();
            }
            // A batch of large objects is cut short.
            let found = match self.fetched.remove(key) {
                None => store.get(key).await?,
                found => found,
            };
            self.position += 1;
            if let Some(stored) = found {
                return Ok(Some((self.position - 1, stored)));
            }
        }
        Ok(None)
    }
}
