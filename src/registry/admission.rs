//! Where a write is shown to admission webhooks.

use serde_json::Value;

use super::strategy::Part;
use super::{Endpoint, Registry, Request};
use crate::lifecycle::DeleteOptions;
use crate::meta::ApiError;
use crate::store::Stored;

/// A create, which has no `old`, or an update. Objects are in the endpoint's version.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub endpoint: &'a Endpoint,
    pub part: Part,
    pub old: Option<&'a Value>,
    pub request: &'a Request,
}

impl Registry {
    pub(super) async fn mutate(
        &self,
        _attempt: Attempt<'_>,
        _object: &mut Value,
    ) -> Result<(), ApiError> {
        Ok(())
    }

    pub(super) async fn admit(
        &self,
        _attempt: Attempt<'_>,
        _object: &Value,
    ) -> Result<(), ApiError> {
        Ok(())
    }

    pub(super) async fn admit_deletion(
        &self,
        _endpoint: &Endpoint,
        _stored: &Stored,
        _options: &DeleteOptions,
        _request: &Request,
    ) -> Result<(), ApiError> {
        Ok(())
    }
}
