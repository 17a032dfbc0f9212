//! Walking through the objects of a type, and converting them so that one bad object fails alone.

use serde_json::Value;

use super::Migrator;
use crate::meta::{ApiError, GroupResource};
use crate::registry::conversion::hook::ConversionError;
use crate::registry::{Endpoint, ResourceType};
use crate::schema::conversion::OnFailure;
use crate::store::{Cursor, Range, Revision, Stored};

/// An object, or why it could not be read or converted.
pub(super) type Outcome = Result<Value, String>;

impl Migrator<'_> {
    /// The next objects as they are now. A long walk would outlive any snapshot.
    pub(super) async fn walk(
        &self,
        cursor: &mut Cursor,
        limit: usize,
    ) -> Result<Vec<Stored>, ApiError> {
        cursor.revision = self.store.sync().await?;
        Ok(self.store.page(cursor, limit).await?)
    }

    pub(super) async fn count_objects(&self, resource: &GroupResource) -> Result<i64, ApiError> {
        self.count_range(&Range::all(resource)).await
    }

    pub(super) async fn count_range(&self, range: &Range) -> Result<i64, ApiError> {
        Ok(self.store.count(range, Revision::MAX).await?)
    }

    /// Converts; only rules prune too. A group that the hook refuses is halved until the faulty objects are found.
    /// Only an outage of the hook fails all objects.
    pub(super) async fn convert_each(
        &self,
        endpoint: &Endpoint,
        mut objects: Vec<Outcome>,
        to: &ResourceType,
    ) -> Result<Vec<Outcome>, ConversionError> {
        if endpoint.has_conversion_rules() {
            return convert_by_rules(endpoint, objects, to, OnFailure::Refuse).await;
        }
        let is_outdated = |object: &Value| object["apiVersion"] != to.api_version;
        let Some(hook) = endpoint.conversion_hook() else {
            for object in objects
                .iter_mut()
                .flatten()
                .filter(|object| is_outdated(object))
            {
                object["apiVersion"] = to.api_version.as_str().into();
            }
            return Ok(objects);
        };
        let outdated =
            (0..objects.len()).filter(|index| objects[*index].as_ref().is_ok_and(is_outdated));
        let mut groups: Vec<Vec<usize>> = vec![outdated.collect()];
        while let Some(mut group) = groups.pop().filter(|group| !group.is_empty()) {
            let sent = group
                .iter()
                .flat_map(|index| objects[*index].clone())
                .collect();
            match self.converter.convert_by_hook(hook, sent, to).await {
                Ok(converted) => {
                    for (index, object) in group.into_iter().zip(converted) {
                        objects[index] = Ok(object);
                    }
                }
                Err(error) if error.is_outage => return Err(error),
                Err(error) if group.len() == 1 => objects[group[0]] = Err(error.to_string()),
                Err(_) => groups.extend([group.split_off(group.len() / 2), group]),
            }
        }
        Ok(objects)
    }
}

pub(super) async fn convert_by_rules(
    endpoint: &Endpoint,
    objects: Vec<Outcome>,
    to: &ResourceType,
    on_failure: OnFailure,
) -> Result<Vec<Outcome>, ConversionError> {
    let (endpoint, api_version) = (endpoint.clone(), to.api_version.clone());
    let convert = move |object: Outcome| {
        let object = object?;
        match endpoint.sibling(&api_version) {
            Some(to) if object["apiVersion"] != api_version => endpoint
                .convert_by_rules(object, to, on_failure)
                .map_err(|error| error.to_string()),
            _ => Ok(object),
        }
    };
    let converted = off_runtime(move || objects.into_iter().map(convert).collect()).await;
    converted.map_err(|error| ConversionError::of_object(error.to_string()))
}

pub(super) async fn off_runtime<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| ApiError::Internal(error.to_string()))
}
