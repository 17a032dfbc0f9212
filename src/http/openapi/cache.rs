//! Fragments, built on demand and kept within a budget of bytes.

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::Value;

use super::fragment::{Form, Section};
use super::source::Source;
use crate::load;
use crate::meta::ApiError;
use crate::store::Store;

const BUDGET_BYTES: usize = 8 << 20;

type Key = (Form, Section, i64);

pub(super) struct Fragments {
    store: Store,
    kept: Mutex<Kept>,
}

impl Fragments {
    pub(super) fn new(store: Store) -> Self {
        let kept = Mutex::new(Kept::new(BUDGET_BYTES));
        Self { store, kept }
    }

    pub(super) async fn get(
        &self,
        form: Form,
        section: Section,
        source: Source,
    ) -> Result<Bytes, ApiError> {
        let key = (form, section, source.stamp());
        if let Some(fragment) = self.kept.lock().fragments.get(&key) {
            return Ok(fragment.clone());
        }
        // A CRD that changed meanwhile has a new stamp, so nobody asks for this key again.
        let stored = match (&source, section) {
            (Source::Custom { crd, .. }, Section::Definitions) => self.store.get(&crd.key).await?,
            _ => None,
        };
        let build = move || -> Result<Bytes, ApiError> {
            let manifest = stored.map_or(Ok(Value::Null), |stored| stored.document.to_value())?;
            let members = match section {
                Section::Definitions => source.definitions(form.dialect(), &manifest),
                Section::Paths => source.paths(form.dialect()),
            };
            Ok(form.fragment(section, members))
        };
        let fragment = load::compute(load::COSTLY, build).await??;
        self.kept.lock().put(key, fragment.clone());
        Ok(fragment)
    }
}

struct Kept {
    fragments: LruCache<Key, Bytes>,
    bytes: usize,
    budget: usize,
}

impl Kept {
    fn new(budget: usize) -> Self {
        Self {
            fragments: LruCache::unbounded(),
            bytes: 0,
            budget,
        }
    }

    fn put(&mut self, key: Key, fragment: Bytes) {
        self.bytes += fragment.len();
        self.bytes -= self
            .fragments
            .put(key, fragment)
            .map_or(0, |replaced| replaced.len());
        while self.bytes > self.budget
            && let Some((_, oldest)) = self.fragments.pop_lru()
        {
            self.bytes -= oldest.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_fragments_make_room() {
        let mut kept = Kept::new(10);
        for stamp in [1, 2, 2, 3] {
            kept.put((Form::V3Json, Section::Paths, stamp), "four".into());
        }
        let stamps: Vec<_> = kept.fragments.iter().map(|(key, _)| key.2).collect();
        assert_eq!((stamps, kept.bytes), (vec![3, 2], 8));
    }
}
