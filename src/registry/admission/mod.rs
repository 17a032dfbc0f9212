//! Admission: the plugins that may change or refuse a request, and the points where the verbs call them.

mod chain;
mod escalation;
mod priority;
mod review;
mod webhooks;

use serde_json::Value;

pub(crate) use self::chain::{Chain, Outcome, Phase, Plugin, Provision};
pub(crate) use self::review::Review;
use super::{Endpoint, Part, Registry, Request, ResourceType};
use crate::lifecycle::DeleteOptions;
use crate::meta::ApiError;
use crate::store::Stored;

/// A create, which has no `old`, or an update. Objects are in the endpoint's version.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    pub endpoint: &'a Endpoint,
    pub part: Part,
    pub old: Option<&'a Value>,
    pub request: &'a Request,
}

/// Lent to the plugins that want an object in another version of its type.
pub(crate) trait Converter: Sync {
    fn convert_one<'a>(
        &'a self,
        endpoint: &'a Endpoint,
        object: Value,
        to: &'a ResourceType,
    ) -> Outcome<'a, Value>;
}

impl Converter for Registry {
    fn convert_one<'a>(
        &'a self,
        endpoint: &'a Endpoint,
        object: Value,
        to: &'a ResourceType,
    ) -> Outcome<'a, Value> {
        Box::pin(async move {
            let mut converted = self.converter().convert(endpoint, vec![object], to).await?;
            Ok(converted.pop().unwrap_or_default())
        })
    }
}

impl Registry {
    pub(crate) async fn mutate(
        &self,
        attempt: Attempt<'_>,
        object: &mut Value,
    ) -> Result<(), ApiError> {
        let review = Review::of_write(attempt);
        self.admission.mutate(&review, object, self).await
    }

    pub(crate) async fn provide(
        &self,
        attempt: Attempt<'_>,
        object: &Value,
    ) -> Result<Provision, ApiError> {
        let review = Review::of_write(attempt);
        self.admission.provision(&review, object).await
    }

    pub(crate) async fn admit(&self, attempt: Attempt<'_>, object: &Value) -> Result<(), ApiError> {
        let review = Review::of_write(attempt);
        self.admission.validate(&review, object, self).await
    }

    pub(crate) async fn admit_deletion(
        &self,
        endpoint: &Endpoint,
        stored: &Stored,
        options: &DeleteOptions,
        request: &Request,
    ) -> Result<(), ApiError> {
        let mut review = Review::of_deletion(endpoint, options, request);
        // Reading the object may take a conversion, which a DELETE does not otherwise depend on.
        if !self.admission.handles(&review).await? {
            return Ok(());
        }
        let old = self.converter().read_value(endpoint, stored).await?;
        review.old = Some(&old);
        Box::pin(self.admit_wholly(&review, &mut Value::Null)).await
    }

    /// Mutates and validates at once, for a request that stores no object.
    pub(crate) async fn admit_wholly(
        &self,
        review: &Review<'_>,
        object: &mut Value,
    ) -> Result<(), ApiError> {
        self.admission.mutate(review, object, self).await?;
        self.admission.validate(review, object, self).await
    }
}
