//! Refuses a role or a binding that grants more than its writer holds.

use std::sync::Arc;

use serde_json::Value;

use super::{Converter, Outcome, Phase, Plugin, Review};
use crate::access::{Authorizer, RBAC_GROUP};
use crate::meta::{GroupResource, Lookup, ObjectKey};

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
            let role = role_key(&key.namespace, object);
            self.0
                .check_escalation(
                    user,
                    &key,
                    object,
                    review.old,
                    review.request.companion(&role),
                )
                .await
        })
    }
}

/// Where the role of a binding is stored.
fn role_key(namespace: &str, binding: &Value) -> ObjectKey {
    let name = binding.text("roleRef.name");
    if binding.text("roleRef.kind") == "Role" {
        GroupResource::new(RBAC_GROUP, "roles").key(namespace, name)
    } else {
        GroupResource::new(RBAC_GROUP, "clusterroles").key("", name)
    }
}
