//! Writing a kept version of an object back.
//!
//! Invariant: it is the caller's own update, with its validation and admission.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::past::Reach;
use super::shown_differences;
use crate::admin::{Caller, Name};
use crate::codec::Decoded;
use crate::load;
use crate::meta::{ApiError, Object, ObjectKey, Reason, Status, split_api_version};
use crate::patch::difference::Difference;
use crate::registry::{Endpoint, Input, Part, Request, Retries};
use crate::store::Stored;

/// These stay as they are now. An old finalizer may have no controller left, and an old owner that has gone
/// would have the object collected.
const KEPT_METADATA: [&str; 2] = ["finalizers", "ownerReferences"];

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct RevertRequest {
    pub object: Name,
    /// A `resourceVersion` from the object's history.
    pub to: String,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reverted {
    pub object: Name,
    pub to: String,
    /// The object's own after the update.
    pub resource_version: String,
    pub differences: Vec<Difference>,
    pub warnings: Vec<String>,
    pub dry_run: bool,
    pub reach: Reach,
}

impl Caller {
    pub(crate) async fn revert(&self, asked: &RevertRequest) -> Result<Reverted, ApiError> {
        let key = self.resolve(&asked.object)?;
        self.require("update", &key)?;
        let registry = &self.registry;
        let reach = Reach::from(registry.store.history_start().await?);
        let not_found = |message| Status::failure(Reason::NotFound, message, None);
        let name = Name::from(&key);
        let revision = asked.to.trim().parse().map_err(|_| {
            ApiError::BadRequest(format!("to must be a resourceVersion, not {:?}", asked.to))
        })?;
        let Some(kept) = registry.store.kept_version(&key, revision).await? else {
            return Err(
                not_found(format!("{name} has no kept version {revision}: {reach}")).into(),
            );
        };
        let endpoint = self.endpoint_for(&kept).await?;
        load::spend(kept.document.bytes().len()).await;
        let wanted = registry.converter.read_value(&endpoint, &kept).await?;
        let mut request = Request::by(self.user.clone());
        request.manager = "crdlite-revert".to_owned();
        request.dry_run = asked.dry_run;

        let mut retries = Retries::default();
        loop {
            retries.begin_round()?;
            let Some(stored) = registry.store.get(&key).await? else {
                let message = format!("{name} has been deleted; crdlite undelete brings it back");
                return Err(not_found(message).into());
            };
            load::spend(stored.document.bytes().len()).await;
            let current = registry.converter.read_value(&endpoint, &stored).await?;
            let input = Input::Replace(Decoded {
                value: with_current_identity(&wanted, &current, &request),
                duplicates: Vec::new(),
            });
            let update = registry
                .writer
                .update(&endpoint, &key, Part::Whole, input, &request);
            let written = match Box::pin(update).await {
                Err(ApiError::Conflict { .. }) if self.has_changed(&key, &stored).await? => {
                    continue;
                }
                written => written?.document.to_value()?,
            };
            return Ok(Reverted {
                object: name,
                to: revision.to_string(),
                resource_version: written.meta_str("resourceVersion").to_owned(),
                differences: shown_differences(&key, &current, &written),
                warnings: request.take_warnings(),
                dry_run: asked.dry_run,
                reach,
            });
        }
    }

    async fn has_changed(&self, key: &ObjectKey, read: &Stored) -> Result<bool, ApiError> {
        let current = self.registry.store.get(key).await?;
        Ok(current.is_none_or(|current| current.revision != read.revision))
    }

    /// The version that the object was stored in, or else any that is still served.
    async fn endpoint_for(&self, stored: &Stored) -> Result<Endpoint, ApiError> {
        let catalog = &self.registry.catalog;
        let resource = &stored.key.resource;
        let mut versions = vec![
            split_api_version(stored.document.api_version())
                .1
                .to_owned(),
        ];
        if let Some(definition) = catalog.definition(resource) {
            versions.extend(
                definition
                    .versions
                    .iter()
                    .map(|version| version.name.clone()),
            );
        }
        for version in versions {
            if let Some(endpoint) = catalog.endpoint(resource, &version).await? {
                return Ok(endpoint);
            }
        }
        Err(ApiError::NoRoute)
    }
}

/// The old content, labels and annotations, with the rest of today's metadata.
fn with_current_identity(old: &Value, current: &Value, request: &Request) -> Value {
    let mut object = old.clone();
    object["metadata"] = current["metadata"].clone();
    for field in ["labels", "annotations"] {
        object.set_meta(field, old["metadata"][field].clone());
    }
    let differs = |field: &&str| old["metadata"][*field] != current["metadata"][*field];
    let kept = KEPT_METADATA.into_iter().filter(differs);
    request.warn(
        kept.map(|field| {
            format!("metadata.{field} differ from that version's, and stay as they are")
        }),
    );
    object
}
