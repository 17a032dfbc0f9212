//! Between the version that an object is stored in and the one that a request names.

mod answer;
mod cache;
pub(crate) mod hook;
mod ownership;
mod rules;
pub(crate) mod storage;
pub(crate) mod usage;

use std::sync::Arc;

use serde_json::Value;

use self::cache::ConvertedObjects;
use self::usage::VersionUsage;
use super::{Catalog, Endpoint, ResourceType};
use crate::codec::approximate_size;
use crate::load;
use crate::meta::ApiError;
use crate::schema::conversion::OnFailure;
use crate::store::{Document, Store, Stored};
use crate::webhook;

/// Reads objects in any version of their type, and brings writes to the storage version.
#[derive(Clone)]
pub(crate) struct Converter {
    pub(super) store: Store,
    pub(super) catalog: Arc<Catalog>,
    pub(super) webhooks: Arc<webhook::Client>,
    pub usage: Arc<VersionUsage>,
    converted: Arc<ConvertedObjects>,
    on_failure: OnFailure,
}

impl Converter {
    pub(super) fn new(
        store: &Store,
        catalog: &Arc<Catalog>,
        webhooks: &Arc<webhook::Client>,
    ) -> Self {
        Self {
            store: store.clone(),
            catalog: catalog.clone(),
            webhooks: webhooks.clone(),
            usage: Arc::new(VersionUsage::new(store.clone())),
            converted: Arc::new(ConvertedObjects::new(store.cache_bytes())),
            on_failure: OnFailure::Refuse,
        }
    }

    /// A converter whose rules set nothing where they fail, so that none can stand in the way of a DELETE.
    pub(crate) fn for_deletion(&self) -> Self {
        Self {
            on_failure: OnFailure::Skip,
            ..self.clone()
        }
    }

    /// A stored object as the endpoint serves it.
    pub(crate) async fn serve_one(
        &self,
        endpoint: &Endpoint,
        stored: &Stored,
    ) -> Result<Document, ApiError> {
        if stored.form == endpoint.form {
            return Ok(stored.document.clone());
        }
        if endpoint.has_conversion_rules() {
            return Box::pin(self.serve_by_rules(endpoint, stored)).await;
        }
        Ok(Document::encode(&self.read_value(endpoint, stored).await?))
    }

    /// One at a time, so that a list never holds more than one parsed object.
    async fn serve_by_rules(
        &self,
        endpoint: &Endpoint,
        stored: &Stored,
    ) -> Result<Document, ApiError> {
        let key = self.converted.key(endpoint, stored);
        if let Some(document) = self.converted.get(key) {
            return Ok(document);
        }
        load::spend(endpoint.rules_cost(stored.document.bytes().len())).await;
        let mut object = endpoint.as_read(stored)?;
        if object["apiVersion"] != endpoint.api_version {
            object = endpoint.convert_by_rules(object, endpoint, self.on_failure)?;
        }
        let document = Document::encode(&object);
        if self.on_failure == OnFailure::Refuse {
            self.converted.put(key, &document);
        }
        Ok(document)
    }

    /// Stored objects in the endpoint's version, in the same order. Those that were written under its schema
    /// are not even parsed; the others are converted in one batch.
    pub(crate) async fn serve(
        &self,
        endpoint: &Endpoint,
        stored: Vec<Stored>,
    ) -> Result<Vec<Document>, ApiError> {
        if endpoint.has_conversion_rules() {
            let outdated = stored.iter().filter(|stored| stored.form != endpoint.form);
            let bytes = outdated.map(|stored| stored.document.bytes().len()).sum();
            load::spend(endpoint.rules_cost(bytes)).await;
            let mut documents = Vec::with_capacity(stored.len());
            for one in &stored {
                documents.push(self.serve_one(endpoint, one).await?);
            }
            return Ok(documents);
        }
        let outdated: Vec<_> = stored
            .iter()
            .filter(|stored| stored.form != endpoint.form)
            .collect();
        let mut converted = Vec::new().into_iter();
        if !outdated.is_empty() {
            converted = Box::pin(self.read_values(endpoint, &outdated))
                .await?
                .into_iter();
        }
        let serve = |stored: Stored| {
            if stored.form == endpoint.form {
                Some(stored.document)
            } else {
                converted.next().map(|object| Document::encode(&object))
            }
        };
        stored
            .into_iter()
            .map(serve)
            .collect::<Option<_>>()
            .ok_or_else(lost_in_conversion)
    }

    /// As `serve_one`, but parsed.
    pub(crate) async fn read_value(
        &self,
        endpoint: &Endpoint,
        stored: &Stored,
    ) -> Result<Value, ApiError> {
        if stored.form == endpoint.form {
            return Ok(stored.document.to_value()?);
        }
        let mut converted = Box::pin(self.read_values(endpoint, &[stored])).await?;
        converted.pop().ok_or_else(lost_in_conversion)
    }

    async fn read_values(
        &self,
        endpoint: &Endpoint,
        stored: &[&Stored],
    ) -> Result<Vec<Value>, ApiError> {
        let objects = stored.iter().map(|stored| endpoint.as_read(stored));
        let objects = objects.collect::<Result<_, _>>()?;
        self.convert(endpoint, objects, endpoint).await
    }

    /// Brings objects of any of the type's versions to one, and prunes them by its schema.
    pub(crate) async fn convert(
        &self,
        endpoint: &Endpoint,
        mut objects: Vec<Value>,
        to: &ResourceType,
    ) -> Result<Vec<Value>, ApiError> {
        let outdated = objects
            .iter_mut()
            .filter(|object| object["apiVersion"] != to.api_version);
        if endpoint.has_conversion_rules() {
            for object in outdated.collect::<Vec<_>>() {
                load::spend(endpoint.rules_cost(approximate_size(object))).await;
                *object = endpoint.convert_by_rules(object.take(), to, self.on_failure)?;
            }
            return Ok(objects);
        }
        if let Some(hook) = endpoint.conversion_hook() {
            let mut places: Vec<_> = outdated.collect();
            if !places.is_empty() {
                let sent = places.iter_mut().map(|place| place.take()).collect();
                let converted = Box::pin(self.convert_by_hook(hook, sent, to)).await?;
                for (place, object) in places.into_iter().zip(converted) {
                    *place = object;
                    to.prune(place)?;
                }
            }
            return Ok(objects);
        }
        for object in outdated {
            if !to.is_custom() {
                *object = super::kinds::converted(object.take(), &to.api_version);
            }
            object["apiVersion"] = to.api_version.as_str().into();
            to.prune(object)?;
        }
        Ok(objects)
    }
}

impl Endpoint {
    /// An object in the version that it is stored in, pruned and defaulted by that version's current schema.
    pub(crate) fn as_read(&self, stored: &Stored) -> Result<Value, ApiError> {
        let mut object = stored.document.to_value()?;
        let own = self.sibling(stored.document.api_version());
        if let Some(own) = own.filter(|own| own.form != stored.form) {
            own.prune(&mut object)?;
            own.strategy.apply_defaults(&mut object);
        }
        Ok(object)
    }
}

impl ResourceType {
    /// Gives a converted object this version's kind, and drops the fields that its schema does not have.
    fn prune(&self, object: &mut Value) -> Result<(), ApiError> {
        object["kind"] = self.kind.as_str().into();
        self.strategy
            .normalize(&self.schema, object)
            .map(drop)
            .map_err(ApiError::Internal)
    }
}

pub(crate) fn lost_in_conversion() -> ApiError {
    ApiError::Internal("a conversion gave fewer objects than it was given".to_owned())
}
