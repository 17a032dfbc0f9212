//! Admission: the plugins that may change or refuse a request, and the points where the verbs call them.

mod certificates;
mod chain;
mod classes;
mod defaults;
mod escalation;
mod limit_ranger;
mod listed;
mod matching;
mod no_effect;
mod owner_permissions;
mod pod_security;
mod policies;
mod priority;
mod review;
mod runtime_class;
mod webhooks;

use serde_json::Value;

use self::chain::Reinvocation;
pub(crate) use self::chain::{Chain, Outcome, Parts, Phase, Plugin, Provision};
pub(crate) use self::no_effect::no_effect_warning;
pub(crate) use self::review::Review;
use super::{Endpoint, Part, Request, ResourceType};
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

impl Converter for super::Converter {
    fn convert_one<'a>(
        &'a self,
        endpoint: &'a Endpoint,
        object: Value,
        to: &'a ResourceType,
    ) -> Outcome<'a, Value> {
        Box::pin(async move {
            let mut converted = self.convert(endpoint, vec![object], to).await?;
            Ok(converted.pop().unwrap_or_default())
        })
    }
}

/// The points at which the verbs call the plugins.
pub(crate) struct Admission {
    pub(super) chain: Chain,
    pub(super) converter: super::Converter,
}

impl Admission {
    pub(crate) async fn mutate(
        &self,
        attempt: Attempt<'_>,
        object: &mut Value,
    ) -> Result<(), ApiError> {
        let review = Review::of_write(attempt);
        self.chain.mutate(&review, object, &self.converter).await
    }

    pub(crate) async fn provision(
        &self,
        attempt: Attempt<'_>,
        object: &Value,
    ) -> Result<Provision, ApiError> {
        let review = Review::of_write(attempt);
        self.chain.provision(&review, object).await
    }

    pub(crate) async fn admit(&self, attempt: Attempt<'_>, object: &Value) -> Result<(), ApiError> {
        let review = Review::of_write(attempt);
        self.chain.validate(&review, object, &self.converter).await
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
        if !self.chain.handles(&review).await? {
            return Ok(());
        }
        let converter = self.converter.for_deletion();
        let old = converter.read_value(endpoint, stored).await?;
        review.old = Some(&old);
        Box::pin(self.chain.mutate(&review, &mut Value::Null, &converter)).await?;
        Box::pin(self.chain.validate(&review, &Value::Null, &converter)).await
    }

    /// Mutates and validates at once, for a request that stores no object.
    pub(crate) async fn admit_wholly(
        &self,
        review: &Review<'_>,
        object: &mut Value,
    ) -> Result<(), ApiError> {
        self.chain.mutate(review, object, &self.converter).await?;
        self.chain.validate(review, object, &self.converter).await
    }
}
