//! Between the version that an object is stored in and the one that a request names.

use serde_json::Value;

use super::strategy::Part;
use super::{Endpoint, Registry, ResourceType};
use crate::meta::{ApiError, ObjectKey};
use crate::store::{Document, Draft, Stored};

impl Registry {
    pub(crate) async fn get(
        &self,
        endpoint: &Endpoint,
        key: &ObjectKey,
        part: Part,
    ) -> Result<Document, ApiError> {
        let stored = self
            .store
            .get(key)
            .await?
            .ok_or_else(|| ApiError::NotFound(key.clone()))?;
        endpoint.view(part, self.serve_one(endpoint, &stored).await?)
    }

    pub(super) async fn serve_one(
        &self,
        endpoint: &Endpoint,
        stored: &Stored,
    ) -> Result<Document, ApiError> {
        match stored.form == endpoint.form {
            true => Ok(stored.document.clone()),
            false => Ok(Document::encode(&self.read_value(endpoint, stored).await?)),
        }
    }

    /// Stored objects in the endpoint's version, in the same order. Those that were written under its schema
    /// are not even parsed; the others are converted in one batch.
    pub(super) async fn serve(
        &self,
        endpoint: &Endpoint,
        stored: Vec<Stored>,
    ) -> Result<Vec<Document>, ApiError> {
        let outdated: Vec<_> = stored
            .iter()
            .filter(|stored| stored.form != endpoint.form)
            .collect();
        let mut converted = match outdated.is_empty() {
            true => Vec::new().into_iter(),
            false => Box::pin(self.read_values(endpoint, &outdated))
                .await?
                .into_iter(),
        };
        let serve = |stored: Stored| match stored.form == endpoint.form {
            true => Some(stored.document),
            false => converted.next().map(|object| Document::encode(&object)),
        };
        stored
            .into_iter()
            .map(serve)
            .collect::<Option<_>>()
            .ok_or_else(lost_in_conversion)
    }

    /// The object that a transaction of one write stored.
    pub(super) async fn serve_first(
        &self,
        endpoint: &Endpoint,
        stored: Vec<Stored>,
    ) -> Result<Document, ApiError> {
        self.serve_one(endpoint, stored.first().ok_or_else(lost_in_conversion)?)
            .await
    }

    pub(crate) async fn read_value(
        &self,
        endpoint: &Endpoint,
        stored: &Stored,
    ) -> Result<Value, ApiError> {
        match stored.form == endpoint.form {
            true => Ok(stored.document.to_value()?),
            false => Box::pin(self.read_values(endpoint, &[stored]))
                .await?
                .pop()
                .ok_or_else(lost_in_conversion),
        }
    }

    /// Reads prune and default by the current schema of the version that an object is stored in.
    async fn read_values(
        &self,
        endpoint: &Endpoint,
        stored: &[&Stored],
    ) -> Result<Vec<Value>, ApiError> {
        let mut objects = Vec::with_capacity(stored.len());
        for stored in stored {
            let mut object = stored.document.to_value()?;
            if let Some(own) = endpoint
                .sibling(stored.document.api_version())
                .filter(|own| own.form != stored.form)
            {
                own.reshape(&mut object)?;
                own.strategy.apply_defaults(&mut object);
            }
            objects.push(object);
        }
        self.convert(endpoint, objects, endpoint).await
    }

    /// An object of the endpoint's version as it is to be stored.
    pub(super) async fn draft(
        &self,
        endpoint: &Endpoint,
        object: &Value,
    ) -> Result<Draft, ApiError> {
        let storage = endpoint.storage();
        if storage.form == endpoint.form {
            return Ok(Draft::new(object, storage.form));
        }
        let converted = Box::pin(self.convert(endpoint, vec![object.clone()], storage))
            .await?
            .pop();
        let mut converted = converted.ok_or_else(lost_in_conversion)?;
        storage.strategy.apply_defaults(&mut converted);
        Ok(Draft::new(&converted, storage.form))
    }

    /// Brings objects of any of the type's versions to one, and prunes them by its schema.
    pub(super) async fn convert(
        &self,
        endpoint: &Endpoint,
        mut objects: Vec<Value>,
        to: &ResourceType,
    ) -> Result<Vec<Value>, ApiError> {
        let outdated = objects
            .iter_mut()
            .filter(|object| object["apiVersion"] != to.api_version);
        if let Some(hook) = endpoint.conversion_hook() {
            let mut places: Vec<_> = outdated.collect();
            if !places.is_empty() {
                let sent = places.iter_mut().map(|place| place.take()).collect();
                let converted = Box::pin(self.convert_by_hook(hook, sent, to)).await?;
                for (place, object) in places.into_iter().zip(converted) {
                    *place = object;
                }
            }
            return Ok(objects);
        }
        for object in outdated {
            if !to.is_custom() {
                *object = super::kinds::converted(object.take(), &to.api_version);
            }
            object["apiVersion"] = to.api_version.as_str().into();
            to.reshape(object)?;
        }
        Ok(objects)
    }
}

impl ResourceType {
    fn reshape(&self, object: &mut Value) -> Result<(), ApiError> {
        object["kind"] = self.kind.as_str().into();
        self.strategy
            .normalize(&self.schema, object)
            .map(drop)
            .map_err(ApiError::Internal)
    }
}

fn lost_in_conversion() -> ApiError {
    ApiError::Internal("a conversion gave fewer objects than it was given".to_owned())
}
