//! Updating an object: replace, patch and apply, on the whole or on a subresource.

use std::sync::Arc;

use serde_json::Value;

use super::intake::Source;
use super::strategy::{Change, Generation, Part};
use super::{PASSES, check_size};
use crate::codec::{Decoded, approximate_size};
use crate::lifecycle::{Container, is_released, only_removes_finalizers};
use crate::load;
use crate::meta::{ApiError, FieldPath, Object, ObjectKey, dedup_owner_references, same_except};
use crate::patch::{Patch, managed};
use crate::registry::admission::Attempt;
use crate::registry::{Attributes, Endpoint, Request, Retries, Writer, Written};
use crate::store::{Document, Stored, Write};

/// What a request says the object should become.
pub(crate) enum Input {
    Replace(Decoded),
    Patch(Patch),
    Apply { config: Decoded, force: bool },
}

impl Input {
    /// What it may cost to apply this to a stored object of so many bytes, for `load::spend`.
    fn cost(&self, stored_bytes: usize) -> usize {
        let own = match self {
            Self::Replace(body) | Self::Apply { config: body, .. } => {
                PASSES * approximate_size(&body.value)
            }
            Self::Patch(patch) => patch.cost(stored_bytes),
        };
        own + PASSES * stored_bytes
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Update<'a> {
    pub endpoint: &'a Endpoint,
    pub key: &'a ObjectKey,
    pub part: Part,
    pub input: &'a Input,
    pub request: &'a Request,
}

impl Writer {
    pub(crate) async fn update(
        &self,
        endpoint: &Endpoint,
        key: &ObjectKey,
        part: Part,
        mut input: Input,
        request: &Request,
    ) -> Result<Written, ApiError> {
        // A faulty body is refused whether or not the object exists.
        if let (Input::Replace(body), false) = (&mut input, part == Part::Scale) {
            endpoint.prune_and_default(&mut body.value, &body.duplicates, Source::Body, request)?;
            endpoint.check_name(&mut body.value, key)?;
        }
        let update = Update {
            endpoint,
            key,
            part,
            input: &input,
            request,
        };
        // A replacement names the version that it replaces, so it gains nothing by waiting.
        let _turn = match input {
            Input::Patch(_) | Input::Apply { .. } if !request.dry_run => {
                Some(self.turns.wait(key).await)
            }
            _ => None,
        };
        // Each round that loses a race starts again from the winner's object.
        let mut retries = Retries::default();
        loop {
            retries.begin_round()?;
            let written = match self.store.get(key).await? {
                Some(stored) => self.try_update(update, stored).await?,
                None => match Box::pin(self.create_on_update(update)).await {
                    Err(ApiError::AlreadyExists { key: taken, .. }) if taken == *key => None,
                    created => Some(created?),
                },
            };
            if let Some(written) = written {
                return Ok(written);
            }
        }
    }

    async fn create_on_update(&self, update: Update<'_>) -> Result<Written, ApiError> {
        let Update {
            endpoint,
            key,
            request,
            ..
        } = update;
        let may_create = match update.input {
            Input::Apply { .. } => true,
            Input::Replace(_) => endpoint.strategy.allows_create_on_update(),
            Input::Patch(_) => false,
        };
        if !may_create || update.part != Part::Whole {
            return Err(ApiError::NotFound(key.clone()));
        }
        let named = endpoint.resource.key(&key.namespace, &key.name);
        self.authorizer
            .authorize(&request.user, &Attributes::on("create", &named))
            .await?;
        load::spend(update.input.cost(0)).await;
        let object = self.requested_object(update, None).await?;
        let uid = object.meta_str("uid");
        if !uid.is_empty() {
            let why = format!(
                "uid mismatch: the provided object specified uid {uid}, and no existing object was found"
            );
            return Err(ApiError::Conflict {
                key: key.clone(),
                why,
            });
        }
        self.insert(endpoint, object, request).await
    }

    /// Gives none if the object changed meanwhile.
    async fn try_update(
        &self,
        update: Update<'_>,
        stored: Stored,
    ) -> Result<Option<Written>, ApiError> {
        let Update {
            endpoint,
            part,
            request,
            ..
        } = update;
        // Each step that may wait, for a webhook or the database, returns to the async runtime.
        let cost = update.input.cost(stored.document.bytes().len());
        load::spend(cost).await;
        let old = Arc::new(self.converter.read_value(endpoint, &stored).await?);
        load::spend(cost).await;
        let mut object = self.requested_object(update, Some(&old)).await?;
        check_preconditions(update, &object, &old)?;
        let attempt = Attempt {
            endpoint,
            part,
            old: Some(&old),
            request,
        };
        self.admission.mutate(attempt, &mut object).await?;
        load::spend(cost).await;

        reset_other_subresources(endpoint, part, &mut object, &old);
        keep_server_fields(&mut object, &old);
        endpoint.strategy.prepare(
            &mut object,
            Change {
                old: Some(&old),
                part,
                now: self.clock.now(),
            },
        );
        raise_generation(endpoint, part, &mut object, &old);
        let is_exempt = only_removes_finalizers(&object, &old);
        if !is_exempt {
            object = self
                .validate(endpoint, object, Some(&old), part, request)
                .await?;
        }
        let provision = self.admission.provision(attempt, &object).await?;
        let mut object = provision.object.unwrap_or(object);
        self.admission.admit(attempt, &object).await?;
        load::spend(cost).await;

        let answer = |document: Document| {
            Ok(Some(Written {
                document: endpoint.view(part, document)?,
                created: false,
            }))
        };
        managed::keep_times_if_unchanged(&mut object, &old);
        let (draft, storage) = self.converter.draft(endpoint, &object).await?;
        if !is_exempt {
            check_size(&draft)?;
        }
        if draft.at(stored.revision) == stored.document {
            return answer(Document::encode(&old));
        }
        let transaction = if is_released(&object, Container::of(&stored.key.resource)) {
            self.editor.release(stored, draft).await?
        } else {
            Write::Replace(stored, draft).into()
        };
        let transaction = match &request.release {
            Some(release) if !release.is_pending_on(&object) => {
                transaction.record_release((**release).clone())
            }
            _ => transaction,
        };
        let prepared = self
            .converter
            .prepare_answer(endpoint, part, &transaction)
            .await?;
        let Ok(written) = request
            .commit(
                &self.store,
                transaction.guard(provision.guard).guard(storage),
            )
            .await?
        else {
            self.catalog.refresh().await?;
            return Ok(None);
        };
        self.after_write(endpoint).await;
        match prepared.complete(written)? {
            // The write removed the object. The answer shows the state that was never stored.
            None => answer(Document::encode(&object)),
            Some(document) => Ok(Some(Written {
                document,
                created: false,
            })),
        }
    }

    /// The object that the request asks for, with its `managedFields`.
    async fn requested_object(
        &self,
        update: Update<'_>,
        old: Option<&Value>,
    ) -> Result<Value, ApiError> {
        let Update {
            endpoint,
            key,
            part,
            request,
            ..
        } = update;
        let manager = self.manager(endpoint, part, request);
        let mut object = match (update.input, old) {
            (_, Some(old)) if part == Part::Scale => {
                return endpoint.rescaled(update, old, manager);
            }
            (Input::Apply { config, force }, _) => {
                return self
                    .merge_applied(update, old, config, &manager, *force)
                    .await;
            }
            (Input::Replace(body), _) => body.value.clone(),
            (Input::Patch(patch), _) => {
                let mut patched =
                    patch.apply(old.cloned().unwrap_or_default(), &endpoint.schema)?;
                endpoint.prune_and_default(
                    &mut patched,
                    patch.duplicates(),
                    Source::Patch,
                    request,
                )?;
                endpoint.check_name(&mut patched, key)?;
                patched
            }
        };
        request.warn(dedup_owner_references(&mut object["metadata"]));
        self.converter
            .record_update(endpoint, old, &mut object, &manager)
            .await;
        Ok(object)
    }
}

fn check_preconditions(update: Update<'_>, object: &Value, old: &Value) -> Result<(), ApiError> {
    let Update {
        endpoint,
        key,
        part,
        input,
        ..
    } = update;
    let (uid, stored_uid) = (object.meta_str("uid"), old.meta_str("uid"));
    let is_replace = matches!(input, Input::Replace(_));
    if is_replace && !uid.is_empty() && uid != stored_uid {
        let why = format!(
            "Precondition failed: UID in precondition: {uid}, UID in object meta: {stored_uid}"
        );
        return Err(ApiError::Conflict {
            key: key.clone(),
            why,
        });
    }
    let invalid = |value: Value, why: &str| {
        let cause = FieldPath::from("metadata.resourceVersion").invalid(value, why);
        Err(ApiError::invalid(
            endpoint.group(),
            key.resource.plural(),
            &key.name,
            vec![cause],
        ))
    };
    match object.meta_str("resourceVersion") {
        "" | "0" if part == Part::Scale || endpoint.strategy.allows_unconditional_update() => {
            Ok(())
        }
        "" | "0" => invalid(0.into(), "must be specified for an update"),
        version if version == old.meta_str("resourceVersion") => Ok(()),
        version if version.parse::<u64>().is_ok() => Err(ApiError::stale(key)),
        version => invalid(version.into(), "must be a number"),
    }
}

/// Undoes the changes that do not belong to the part that is written.
fn reset_other_subresources(endpoint: &Endpoint, part: Part, object: &mut Value, old: &Value) {
    let mut take = |field: &str| {
        object
            .as_object_mut()
            .and_then(|fields| fields.remove(field))
    };
    let status = match part {
        Part::Status | Part::Approval => {
            let (status, mut metadata) = (take("status"), take("metadata").unwrap_or_default());
            *object = old.clone();
            if endpoint.strategy.status_writes_metadata() {
                object["metadata"] = metadata
            } else {
                object.set_meta("managedFields", metadata["managedFields"].take())
            }
            status
        }
        _ if endpoint.has_status => old.get("status").cloned(),
        _ => return,
    };
    if let Some(fields) = object.as_object_mut() {
        match status {
            Some(status) => fields.insert("status".to_owned(), status),
            None => fields.remove("status"),
        };
    }
}

/// A client may leave these out. Where it may not change them, validation says so.
fn keep_server_fields(object: &mut Value, old: &Value) {
    let stored = |field: &str| old["metadata"][field].clone();
    for field in [
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "selfLink",
    ] {
        object.set_meta(field, stored(field));
    }
    if !stored("deletionTimestamp").is_null() {
        object.set_meta("deletionTimestamp", stored("deletionTimestamp"));
    }
    for field in ["uid", "deletionGracePeriodSeconds"] {
        if object["metadata"][field].is_null() {
            object.set_meta(field, stored(field));
        }
    }
}

fn raise_generation(endpoint: &Endpoint, part: Part, object: &mut Value, old: &Value) {
    let ignored: &[&str] = if endpoint.has_status {
        &["metadata", "status"]
    } else {
        &["metadata"]
    };
    let is_raised = match endpoint.strategy.generation() {
        _ if part.writes_status() => false,
        Generation::Absent => false,
        Generation::Content => !same_except(object, old, ignored),
        Generation::ContentAndAnnotations => {
            !same_except(object, old, ignored)
                || object["metadata"]["annotations"] != old["metadata"]["annotations"]
        }
    };
    if is_raised {
        object.set_meta(
            "generation",
            old["metadata"]["generation"]
                .as_i64()
                .unwrap_or(0)
                .saturating_add(1),
        );
    }
}
