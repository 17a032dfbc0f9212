//! A plugin that is off by default: an owner reference may do only what its writer could do by hand.

use std::sync::Arc;

use serde_json::Value;

use super::{Converter, Outcome, Parts, Phase, Plugin, Review};
use crate::access::{Attributes, Authorizer};
use crate::meta::Lookup;
use crate::registry::Catalog;

pub(super) const NAME: &str = "OwnerReferencesPermissionEnforcement";
const REFERENCES: &str = "metadata.ownerReferences";

pub(super) struct OwnerPermissions {
    authorizer: Arc<Authorizer>,
    catalog: Arc<Catalog>,
}

impl OwnerPermissions {
    pub(super) fn new(parts: &Parts) -> Self {
        Self {
            authorizer: parts.authorizer.clone(),
            catalog: parts.catalog.clone(),
        }
    }
}

impl Plugin for OwnerPermissions {
    fn name(&self) -> &'static str {
        NAME
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        phase == Phase::Validate
            && review.deletion.is_none()
            && review.shows_own_kind()
            && !review.request.user.is_administrator()
    }

    fn validate<'a>(
        &'a self,
        review: &'a Review,
        object: &'a Value,
        _: &'a dyn Converter,
    ) -> Outcome<'a> {
        Box::pin(async move {
            let before = review
                .old
                .map(|old| old.list(REFERENCES))
                .unwrap_or_default();
            if before == object.list(REFERENCES) {
                return Ok(());
            }
            let rights = self.authorizer.rights(&review.request.user).await?;
            let key = review.key(object);
            let deletion = Attributes {
                verb: "delete",
                group: key.resource.group(),
                resource: key.resource.plural(),
                subresource: review.subresource,
                namespace: &key.namespace,
                name: &key.name,
                path: None,
            };
            if review.old.is_some() && !rights.allow(&deletion) {
                return Err(review.forbid(
                    object,
                    "cannot set an ownerRef on a resource you can't delete: , <nil>",
                ));
            }
            let blocks = |reference: &&Value| reference.flag("blockOwnerDeletion");
            for reference in object.list(REFERENCES).iter().filter(blocks) {
                if before
                    .iter()
                    .filter(blocks)
                    .any(|old| old["uid"] == reference["uid"])
                {
                    continue;
                }
                let (api_version, kind) = (reference.text("apiVersion"), reference.text("kind"));
                let Some(owner) = self.catalog.endpoint_of_kind(api_version, kind).await? else {
                    let why = format!(
                        "cannot set blockOwnerDeletion in this case because cannot find RESTMapping for APIVersion {api_version} Kind {kind}"
                    );
                    return Err(review.forbid(object, why));
                };
                let finalizing = Attributes {
                    verb: "update",
                    group: owner.group(),
                    resource: owner.resource.plural(),
                    subresource: "finalizers",
                    namespace: if owner.namespaced { &key.namespace } else { "" },
                    name: reference.text("name"),
                    path: None,
                };
                if !rights.allow(&finalizing) {
                    let why = "cannot set blockOwnerDeletion if an ownerReference refers to a resource you can't set finalizers on: , <nil>";
                    return Err(review.forbid(object, why));
                }
            }
            Ok(())
        })
    }
}
