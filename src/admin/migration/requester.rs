//! The user on whose behalf a migration patches.
//!
//! Invariant: a patch does no more than its requester could through the plain API. The server records who
//! that is, asks for their rights again before each batch, and shows each write to admission as theirs.

use std::sync::Arc;

use serde_json::Value;

use super::step::plan;
use super::{
    ATTEMPT_ANNOTATION, Migration, OVERWRITE_ANNOTATION, PATCH_ANNOTATION, REQUESTER_ANNOTATION,
    SKIP_MISSING_ANNOTATION,
};
use crate::access::Authorizer;
use crate::lifecycle::only_removes_finalizers;
use crate::meta::{ApiError, FieldPath, Lookup, Object};
use crate::registry::admission::{Outcome, Phase, Plugin, Provision, Review};
use crate::registry::{Attributes, Converter, Endpoint, Part, Request, User};

/// Reads what `User::info` wrote.
pub(super) fn parse(text: &str) -> Option<User> {
    let info: Value = serde_json::from_str(text).ok()?;
    let texts = |list: &Value| list.texts("").map(str::to_owned).collect();
    Some(User {
        name: info["username"].as_str()?.to_owned(),
        uid: info.text("uid").to_owned(),
        groups: texts(&info["groups"]),
        extra: info
            .entries("extra")
            .map(|(key, values)| (key.clone(), texts(values)))
            .collect(),
    })
}

/// The admission plugin of StorageVersionMigrations.
pub(crate) struct RequesterPlugin {
    authorizer: Arc<Authorizer>,
    converter: Converter,
}

impl Plugin for RequesterPlugin {
    fn name(&self) -> &'static str {
        "MigrationRequester"
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        phase == Phase::Provision && review.endpoint.resource.is_migrations()
    }

    fn provision<'a>(&'a self, review: &'a Review, object: &'a Value) -> Outcome<'a, Provision> {
        Box::pin(async move {
            let mut object = object.clone();
            if !review
                .old
                .is_some_and(|old| only_removes_finalizers(&object, old))
            {
                self.admit(review.endpoint, &mut object, review.old, review.request)
                    .await?;
            }
            Ok(Provision {
                object: Some(object),
                ..Provision::default()
            })
        })
    }
}

impl RequesterPlugin {
    pub(crate) fn boxed(authorizer: &Arc<Authorizer>, converter: &Converter) -> Box<dyn Plugin> {
        Box::new(Self {
            authorizer: authorizer.clone(),
            converter: converter.clone(),
        })
    }

    /// Checks a write to a StorageVersionMigration that has instructions, and records its requester.
    async fn admit(
        &self,
        migrations: &Endpoint,
        object: &mut Value,
        old: Option<&Value>,
        request: &Request,
    ) -> Result<(), ApiError> {
        let mut migration = Migration::read(object);
        let name = object.meta_str("name").to_owned();
        let refusal = |why: String| {
            let at = FieldPath::from("metadata.annotations").index(PATCH_ANNOTATION);
            migrations.invalid(&name, vec![at.forbidden(why)])
        };
        // A write to the status may change annotations too, and skips the kind's checks of an update.
        if old.is_some_and(|old| Migration::read(old).instructions != migration.instructions) {
            return Err(refusal(
                "the patch of a migration cannot be changed, nor its expressions or which objects it selects".to_owned(),
            ));
        }
        if migration.instructions.is_empty() {
            return Ok(());
        }
        authorize_patch(&self.authorizer, &request.user, &migration, Part::Whole).await?;
        // Someone who only labels a migration does not lend it their rights.
        let requester = match old.filter(|old| !directs_work(object, old)) {
            Some(old) => old["metadata"]["annotations"]
                .get(REQUESTER_ANNOTATION)
                .cloned(),
            None => Some(request.user.info().to_string().into()),
        };
        let annotations = object["metadata"].child_mut("annotations");
        annotations.remove(REQUESTER_ANNOTATION);
        annotations.extend(requester.map(|info| (REQUESTER_ANNOTATION.to_owned(), info)));
        if old.is_some() {
            return Ok(());
        }
        migration.requester = Some(User::clone(&request.user));
        let planned = match self.converter.storage_endpoint(&migration.resource).await? {
            Some(endpoint) => plan(&migration, endpoint, request.dry_run),
            None => Err(format!("there is no CRD {:?}", migration.resource.as_str())),
        };
        let plan = planned.map_err(refusal)?;
        for part in plan.patched_parts() {
            authorize_patch(&self.authorizer, &request.user, &migration, part).await?;
        }
        Ok(())
    }
}

/// Demands the right to patch that part of every object in the migration's range.
pub(super) async fn authorize_patch(
    authorizer: &Authorizer,
    user: &User,
    migration: &Migration,
    part: Part,
) -> Result<(), ApiError> {
    let every_object = migration.resource.key(
        migration
            .instructions
            .namespace
            .as_deref()
            .unwrap_or_default(),
        "",
    );
    let asked = Attributes {
        subresource: part.subresource(),
        ..Attributes::on("patch", &every_object)
    };
    authorizer.authorize(user, &asked).await
}

/// Whether an update changes which objects are patched, or how.
fn directs_work(new: &Value, old: &Value) -> bool {
    let differs =
        |name: &str| new["metadata"]["annotations"][name] != old["metadata"]["annotations"][name];
    new.at("status.progress") != old.at("status.progress")
        || new.at("status.conditions") != old.at("status.conditions")
        || [
            ATTEMPT_ANNOTATION,
            SKIP_MISSING_ANNOTATION,
            OVERWRITE_ANNOTATION,
        ]
        .into_iter()
        .any(differs)
}
