//! The work on an event that its watchers share: each version of the object is parsed, converted and encoded
//! once, by whoever needs it first. The results go when the event leaves the feed.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::load;
use crate::meta::ApiError;
use crate::registry::catalog::resource::Versions;
use crate::registry::{Converter, Endpoint};
use crate::store::{Document, Event, StoreError};

/// The labels of a document, once they have been parsed.
#[derive(Default)]
pub(super) struct Labels(OnceLock<Result<BTreeMap<String, String>, StoreError>>);

impl Labels {
    pub(super) fn of(&self, document: &Document) -> Result<&BTreeMap<String, String>, ApiError> {
        let labels = self.0.get_or_init(|| document.labels());
        Ok(labels.as_ref().map_err(StoreError::clone)?)
    }
}

/// Names one way to send an object.
pub(crate) type EncodingKey = [&'static str; 3];

/// An object in the version that is served.
pub(crate) struct Served {
    pub document: Document,
    pub(super) labels: Labels,
    /// The selectable fields that have been read.
    pub(super) fields: Mutex<BTreeMap<String, String>>,
    encodings: Mutex<Vec<(EncodingKey, Bytes)>>,
}

impl Served {
    pub(super) fn new(document: Document) -> Self {
        Self {
            document,
            labels: Labels::default(),
            fields: Mutex::default(),
            encodings: Mutex::default(),
        }
    }

    pub(crate) fn encoded(
        &self,
        key: EncodingKey,
        encode: impl FnOnce() -> Result<Bytes, ApiError>,
    ) -> Result<Bytes, ApiError> {
        let mut encodings = self.encodings.lock();
        if let Some((_, bytes)) = encodings.iter().find(|(known, _)| *known == key) {
            return Ok(bytes.clone());
        }
        let bytes = encode()?;
        encodings.push((key, bytes.clone()));
        Ok(bytes)
    }
}

/// Something for the object before a change, and for the one after it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Sides<T> {
    pub old: T,
    pub new: T,
}

type Outcome = Result<Sides<Option<Arc<Served>>>, ApiError>;

struct Conversion {
    /// With `served`, the endpoint.
    versions: Weak<Versions>,
    served: usize,
    wanted: Sides<bool>,
    outcome: OnceCell<Outcome>,
}

#[derive(Default)]
pub(super) struct SharedWork {
    /// Of the objects as they are stored.
    pub labels: Sides<Labels>,
    conversions: Mutex<Vec<Arc<Conversion>>>,
}

impl SharedWork {
    /// The wanted sides of an event as an endpoint serves them. The old one has the event's revision.
    pub(super) async fn serve(
        &self,
        converter: &Converter,
        endpoint: &Endpoint,
        event: &Event,
        wanted: Sides<bool>,
    ) -> Outcome {
        let conversion = self.conversion(endpoint, wanted);
        let first = || Box::pin(convert(converter, endpoint, event, wanted));
        let outcome = conversion.outcome.get_or_init(first).await;
        if outcome.is_err() {
            // Those who waited share the failure. Whoever comes later tries again.
            let mut conversions = self.conversions.lock();
            conversions.retain(|other| !Arc::ptr_eq(other, &conversion));
        }
        outcome.clone()
    }

    fn conversion(&self, endpoint: &Endpoint, wanted: Sides<bool>) -> Arc<Conversion> {
        let mut conversions = self.conversions.lock();
        let is_same = |known: &&Arc<Conversion>| {
            known.versions.as_ptr() == Arc::as_ptr(&endpoint.versions)
                && (known.served, known.wanted) == (endpoint.served, wanted)
        };
        if let Some(known) = conversions.iter().find(is_same) {
            return known.clone();
        }
        conversions.retain(|known| known.versions.strong_count() > 0);
        let conversion = Arc::new(Conversion {
            versions: Arc::downgrade(&endpoint.versions),
            served: endpoint.served,
            wanted,
            outcome: OnceCell::new(),
        });
        conversions.push(conversion.clone());
        conversion
    }
}

/// Both sides go to a webhook in one call.
async fn convert(
    converter: &Converter,
    endpoint: &Endpoint,
    event: &Event,
    wanted: Sides<bool>,
) -> Outcome {
    let old = event.old.as_ref().filter(|_| wanted.old);
    let new = event.new.as_ref().filter(|_| wanted.new);
    let stored: Vec<_> = old.into_iter().chain(new).cloned().collect();
    let outdated = stored.iter().filter(|stored| stored.form != endpoint.form);
    load::spend(outdated.map(|stored| stored.document.bytes().len()).sum()).await;
    let mut documents = converter.serve(endpoint, stored).await?.into_iter();
    let old = old.and_then(|_| documents.next());
    let old = old.map(|old| old.at(event.revision)).transpose()?;
    let share = |document| Arc::new(Served::new(document));
    Ok(Sides {
        old: old.map(share),
        new: documents.next().map(share),
    })
}
