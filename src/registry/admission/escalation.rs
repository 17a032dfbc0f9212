//! Refuses a role or a binding that grants more than its writer holds.

use std::sync::Arc;

use serde_json::Value;

use super::{Converter, Outcome, Phase, Plugin, Review};
use crate::access::{Authorizer, RBAC_GROUP};

pub(super) struct Escalation(pub Arc<Authorizer>);

impl Plugin for Escalation {
    fn name(&self) -> &'static str {
        "RBACEscalation"
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        phase == Phase::Validate && review.writes_builtin() && review.endpoint.group() == RBAC_GROUP
    }

    fn validate<'a>(
        &'a self,
        review: &'a Review,
        object: &'a Value,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            let (user, key) = (&review.request.user, review.key(object));
            self.0
                .check_escalation(user, &key, object, review.old)
                .await
        })
    }
}
