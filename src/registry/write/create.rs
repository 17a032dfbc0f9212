//! Creating an object.

use jiff::Timestamp;
use serde_json::Value;
use uuid::Uuid;

use super::check_size;
use super::intake::Source;
use super::strategy::{Change, Generation, Part};
use crate::codec::Decoded;
use crate::meta::{
    ApiError, FieldPath, GroupResource, Object, ObjectKey, dedup_owner_references, format_time,
};
use crate::patch::managed;
use crate::registry::admission::Attempt;
use crate::registry::{Endpoint, Request, Retries, Writer, Written};
use crate::store::{Document, Guard, Refusal, Transaction, Write};

/// How often a generated name is drawn again after a collision.
const NAME_ATTEMPTS: usize = 8;
const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const MAX_PREFIX_CHARS: usize = 58;

impl Writer {
    pub(crate) async fn create(
        &self,
        endpoint: &Endpoint,
        namespace: &str,
        body: Decoded,
        request: &Request,
    ) -> Result<Written, ApiError> {
        let mut object = body.value;
        endpoint.prune_and_default(&mut object, &body.duplicates, Source::Body, request)?;
        endpoint.check_namespace(&mut object, namespace)?;
        // In Kubernetes the storage refuses it, which a dry run does not reach.
        if !request.dry_run && !matches!(object.meta_str("resourceVersion"), "" | "0") {
            let cause = FieldPath::from("metadata.resourceVersion")
                .forbidden("resourceVersion should not be set on objects to be created");
            return Err(endpoint.invalid(object.meta_str("name"), vec![cause]));
        }
        // Before ownership is recorded: nobody owns what a create drops.
        for field in ["deletionTimestamp", "deletionGracePeriodSeconds"] {
            object.set_meta(field, Value::Null);
        }
        request.warn(dedup_owner_references(&mut object["metadata"]));
        managed::record_update(
            &endpoint.schema,
            endpoint.blank().as_ref(),
            &mut object,
            &self.manager(endpoint, Part::Whole, request),
        );
        self.insert(endpoint, object, request).await
    }

    /// Stores an object that has been taken in and has its `managedFields`.
    pub(crate) async fn insert(
        &self,
        endpoint: &Endpoint,
        mut object: Value,
        request: &Request,
    ) -> Result<Written, ApiError> {
        let attempt = Attempt {
            endpoint,
            part: Part::Whole,
            old: None,
            request,
        };
        let key_of =
            |object: &Value| endpoint.key(object.meta_str("namespace"), object.meta_str("name"));
        let mut guards = self.open_containers(endpoint, &key_of(&object)).await?;
        self.admission.mutate(attempt, &mut object).await?;

        let now = self.clock.now();
        stamp_new(&mut object, now);
        object.set_meta(
            "generation",
            (endpoint.strategy.generation() != Generation::Absent).then_some(1),
        );
        if let (true, Some(fields)) = (
            endpoint.has_status && !endpoint.strategy.keeps_status_on_create(),
            object.as_object_mut(),
        ) {
            fields.remove("status");
        }
        let is_generated =
            object.meta_str("name").is_empty() && !object.meta_str("generateName").is_empty();
        let mut attempts = 1..;
        let mut retries = Retries::default();
        loop {
            retries.begin_round()?;
            if is_generated {
                object.set_meta("name", generate_name(object.meta_str("generateName")));
            }
            endpoint.strategy.prepare(
                &mut object,
                Change {
                    old: None,
                    part: Part::Whole,
                    now,
                },
            );
            object = self
                .validate(endpoint, object, None, Part::Whole, request)
                .await?;
            let provision = self.admission.provision(attempt, &object).await?;
            let object = provision.object.as_ref().unwrap_or(&object);
            self.admission.admit(attempt, object).await?;
            let (key, (draft, storage)) = (
                key_of(object),
                self.converter.draft(endpoint, object).await?,
            );
            check_size(&draft)?;
            let transaction = Transaction::from(Write::Create(key.clone(), draft))
                .guard(guards.iter().cloned())
                .guard(self.quotas.guard(&key).await?)
                .guard(provision.guard)
                .guard(storage);
            let answer = self
                .converter
                .prepare_answer(endpoint, Part::Whole, &transaction)
                .await?;
            match request.commit(&self.store, transaction).await? {
                Ok(written) => {
                    self.after_write(endpoint).await;
                    let mut document = answer
                        .complete(written)?
                        .unwrap_or_else(|| Document::encode(object));
                    if request.dry_run {
                        document = document.without_revision()?;
                    }
                    return Ok(Written {
                        document,
                        created: true,
                    });
                }
                Err(Refusal::Exists { .. })
                    if is_generated && attempts.next() < Some(NAME_ATTEMPTS) => {}
                Err(Refusal::Exists { terminating }) => {
                    return Err(ApiError::AlreadyExists { key, terminating });
                }
                Err(Refusal::Guard(Guard::FewerThan { .. })) => {
                    if let Some(refusal) = Box::pin(self.quotas.refusal(&key)).await? {
                        return Err(refusal);
                    }
                }
                // A container closed since it was read. Reading it again says how, unless it was made anew.
                Err(Refusal::Guard(_) | Refusal::Stale) => {
                    self.catalog.refresh().await?;
                    guards = self.open_containers(endpoint, &key).await?;
                }
            }
        }
    }

    /// Refuses a create whose namespace or CRD is gone or terminating. The guards say the same in the commit.
    async fn open_containers(
        &self,
        endpoint: &Endpoint,
        key: &ObjectKey,
    ) -> Result<Vec<Guard>, ApiError> {
        let mut guards = Vec::with_capacity(2);
        if let Some(resolved) = &endpoint.definition {
            let current = self
                .catalog
                .definition(&resolved.resource)
                .filter(|current| current.uid == resolved.uid);
            if current.ok_or(ApiError::NoRoute)?.terminating {
                let why =
                    "create not allowed while custom resource definition is terminating".to_owned();
                return Err(ApiError::Forbidden {
                    key: key.clone(),
                    why,
                });
            }
            guards.push(Guard::Open {
                key: resolved.key.clone(),
                uid: resolved.uid.clone(),
            });
        }
        if endpoint.namespaced {
            let namespace = GroupResource::namespaces().key("", &key.namespace);
            let Some(stored) = self.store.get(&namespace).await? else {
                return Err(ApiError::NotFound(namespace));
            };
            let metadata = stored.document.metadata()?;
            if metadata.is_terminating() {
                return Err(ApiError::NamespaceTerminating(key.clone()));
            }
            guards.push(Guard::Open {
                key: namespace,
                uid: metadata.uid,
            });
        }
        Ok(guards)
    }
}

/// Sets the metadata that is the server's to choose, whatever the client sent.
pub(crate) fn stamp_new(object: &mut Value, now: Timestamp) {
    for field in [
        "resourceVersion",
        "selfLink",
        "deletionTimestamp",
        "deletionGracePeriodSeconds",
    ] {
        object.set_meta(field, Value::Null);
    }
    object.set_meta("uid", Uuid::new_v4().to_string());
    object.set_meta("creationTimestamp", format_time(now));
}

fn generate_name(prefix: &str) -> String {
    // The first bytes of a version 4 uuid are all random.
    let random = Uuid::new_v4().into_bytes().into_iter().take(5);
    let suffix =
        random.map(|byte| char::from(NAME_ALPHABET[usize::from(byte) % NAME_ALPHABET.len()]));
    prefix
        .chars()
        .take(MAX_PREFIX_CHARS)
        .chain(suffix)
        .collect()
}
