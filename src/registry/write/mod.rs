//! The write pipeline: create, update, patch and apply, and the steps that they share.

pub(crate) mod apply;
mod binding;
pub(crate) mod create;
pub(crate) mod intake;
pub(crate) mod payload;
pub(crate) mod quotas;
pub(crate) mod request;
pub(crate) mod retries;
pub(crate) mod revise;
pub(crate) mod scale;
pub(crate) mod seed;
pub(crate) mod strategy;
mod turns;
pub(crate) mod update;

use std::sync::Arc;

use serde_json::Value;

use super::write::strategy::{Change, Part, Strategy};
use super::{Admission, Catalog, Converter, Editor, Endpoint, Naming, Request};
use crate::access::Authorizer;
use crate::codec::{MAX_OBJECT_BYTES, approximate_size};
use crate::load;
use crate::meta::{self, ApiError, Clock, FieldError, FieldPath, KubernetesVersion, Object};
use crate::patch::managed::Manager;
use crate::schema::Verdict;
use crate::store::{Document, Draft, Store};

/// About how often a write walks through its object between two waits.
const PASSES: usize = 4;

/// The answer to a write, in the version and the part that the request named.
pub(crate) struct Written {
    pub document: Document,
    pub created: bool,
}

/// Takes a client's write from its body to its commit.
pub(crate) struct Writer {
    pub(super) store: Store,
    pub(super) catalog: Arc<Catalog>,
    pub(super) clock: Clock,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) admission: Arc<Admission>,
    pub(super) converter: Converter,
    pub(super) editor: Editor,
    pub(super) naming: Arc<Naming>,
    pub(super) quotas: Arc<quotas::Quotas>,
    pub(super) turns: turns::Turns,
}

impl Writer {
    pub(crate) fn manager(&self, endpoint: &Endpoint, part: Part, request: &Request) -> Manager {
        Manager {
            name: request.manager.clone(),
            api_version: endpoint.api_version.clone(),
            subresource: part.subresource().to_owned(),
            now: self.clock.now(),
            ignored: match part {
                Part::Status | Part::Approval => &["spec"],
                _ if endpoint.has_status => &["status"],
                _ => &[],
            },
        }
    }

    /// Checks the metadata and asks the strategy. It takes the object and gives it back, because a check that
    /// may run long moves to another thread.
    pub(crate) async fn validate(
        &self,
        endpoint: &Endpoint,
        mut object: Value,
        old: Option<&Arc<Value>>,
        part: Part,
        request: &Request,
    ) -> Result<Value, ApiError> {
        let cost = endpoint
            .strategy
            .validation_cost(&object, part)
            .saturating_add(endpoint.kept_cost(&object, old.map(|old| &**old)))
            .saturating_add(pipeline_cost(&object));
        let (owned_endpoint, old, now) = (endpoint.clone(), old.cloned(), self.clock.now());
        let check = move || {
            let endpoint = owned_endpoint;
            let change = Change {
                old: old.as_deref(),
                part,
                now,
            };
            let kept_errors = endpoint.check_kept(&mut object, change);
            let judge =
                |strategy: &dyn Strategy| judge(strategy, endpoint.namespaced, &object, change);
            let Verdict {
                mut errors,
                excused,
            } = judge(&*endpoint.strategy);
            errors.extend(kept_errors);
            if !errors.is_empty() {
                let successors = endpoint.strategy.successors().into_iter();
                name_lifting_versions(
                    &mut errors,
                    successors.map(|(version, later)| (version, judge(&*later).errors)),
                );
                return Err(endpoint.invalid(object.meta_str("name"), errors));
            }
            let mut warnings = endpoint.strategy.warnings(&object, change);
            warnings.extend(excused.iter().map(ToString::to_string));
            if endpoint.is_custom() {
                let old_metadata = change.old.map(|old| &old["metadata"]);
                warnings.extend(meta::finalizer_warnings(&object["metadata"], old_metadata));
            }
            if !endpoint.resource.is_definitions() {
                warnings.extend(crate::lifecycle::Protection::warning(&object["metadata"]));
            }
            Ok((object, warnings))
        };
        let (object, warnings) = load::compute(cost, check).await??;
        request.warn(warnings);
        Ok(object)
    }

    /// A CRD's names are settled before its write is answered.
    pub(crate) async fn after_write(&self, endpoint: &Endpoint) {
        if endpoint.resource.is_definitions()
            && let Err(error) = Box::pin(self.naming.establish_definitions()).await
        {
            // The write itself is durable, and the naming controller tries again.
            tracing::warn!(%error, "a CRD was stored but not yet established");
        }
    }
}

fn judge(strategy: &dyn Strategy, namespaced: bool, object: &Value, change: Change<'_>) -> Verdict {
    let metadata = &object["metadata"];
    let mut errors = change
        .old
        .map(|old| meta::validate_metadata_update(metadata, &old["metadata"]))
        .unwrap_or_default();
    let at = FieldPath::from("metadata");
    errors.extend(meta::validate_metadata(
        metadata,
        namespaced,
        strategy.name_rule(),
        &at,
    ));
    let verdict = strategy.judge(object, change);
    errors.extend(verdict.errors);
    Verdict { errors, ..verdict }
}

/// Tells each cause the first later version that does not have it. `later` gives each one's own causes.
fn name_lifting_versions(
    causes: &mut [FieldError],
    later: impl Iterator<Item = (KubernetesVersion, Vec<FieldError>)>,
) {
    let mut standing: Vec<_> = causes.iter_mut().collect();
    for (version, remaining) in later {
        standing.retain_mut(|cause| {
            // An expression that needs a newer function may have other faults too.
            let is_lifted = if cause.detail.contains("undeclared reference") {
                !remaining.contains(cause)
            } else {
                remaining.iter().all(|other| other.path != cause.path)
            };
            if is_lifted {
                let gap = if cause.detail.contains('\n') {
                    '\n'
                } else {
                    ' '
                };
                cause.detail = format!("{}{gap}{}", cause.detail, version.advice());
            }
            !is_lifted
        });
    }
}

/// What the steps that every write has cost for an object, for `load::spend`: a few passes over it.
fn pipeline_cost(object: &Value) -> usize {
    PASSES * approximate_size(object)
}

pub(crate) fn check_size(draft: &Draft) -> Result<(), ApiError> {
    if draft.size() > MAX_OBJECT_BYTES {
        Err(ApiError::TooLarge(format!(
            "the object would take {} bytes; the limit is {MAX_OBJECT_BYTES}",
            draft.size()
        )))
    } else {
        Ok(())
    }
}
