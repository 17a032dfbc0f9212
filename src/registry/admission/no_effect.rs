//! Tells the writer of an object that would restrict or route requests on a cluster that it does not here.

use serde_json::Value;

use super::{Converter, Outcome, Phase, Plugin, Review};
use crate::meta::{GroupResource, Lookup};
use crate::registry::write::quotas::{QUOTAS, count_limits};

const API_SERVICES: &str = "apiservices.apiregistration.k8s.io";
const FLOW_CONTROL: &str = "flowcontrol.apiserver.k8s.io";

pub(crate) fn no_effect_warning(resource: &GroupResource, object: &Value) -> Option<&'static str> {
    match resource.as_str() {
        QUOTAS if count_limits(object).len() < object.entries("spec.hard").count() => Some(
            "crdlite enforces only the object counts of a ResourceQuota without scopes, such as count/pods",
        ),
        API_SERVICES if object.has("spec.service") => {
            Some("crdlite stores APIServices but forwards no requests to them")
        }
        _ if resource.group() == FLOW_CONTROL => {
            Some("crdlite stores flow control objects but does not queue requests by them")
        }
        _ => None,
    }
}

pub(super) struct NoEffect;

impl Plugin for NoEffect {
    fn name(&self) -> &'static str {
        "NoEffectWarning"
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        let is_flow_control = review.writes_builtin() && review.endpoint.group() == FLOW_CONTROL;
        phase == Phase::Validate
            && (review.writes(QUOTAS) || review.writes(API_SERVICES) || is_flow_control)
    }

    fn validate<'a>(
        &'a self,
        review: &'a Review,
        object: &'a Value,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        if let Some(warning) = no_effect_warning(&review.endpoint.resource, object) {
            // Flow control changes when a request is served and not its answer, so it concerns the operator.
            if review.endpoint.group() == FLOW_CONTROL {
                tracing::warn!("{warning}");
            } else {
                review.request.warn([warning.to_owned()]);
            }
        }
        Box::pin(async { Ok(()) })
    }
}
