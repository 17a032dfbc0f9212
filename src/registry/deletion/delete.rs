//! The DELETE verb. The engine in `lifecycle/` decides what it does.

use crate::lifecycle::{Container, DeleteOptions, Deletion, orphans_by_default};
use crate::meta::{ApiError, GroupResource, Metadata, ObjectKey, Uid};
use crate::registry::{Deleter, Endpoint, Part, Request, Retries, StoreGraph};
use crate::store::{Cause, Document, Stored};

const ORPHANED_PODS: &str = "child pods are preserved by default when jobs are deleted; set \
    propagationPolicy=Background to remove them or set propagationPolicy=Orphan to suppress this warning";

pub(crate) enum Deleted {
    /// Some kinds answer with the object as it last was.
    Gone {
        uid: Uid,
        last: Option<Document>,
    },
    Terminating(Document),
}

impl Deleter {
    pub(crate) async fn delete(
        &self,
        endpoint: &Endpoint,
        key: &ObjectKey,
        options: &DeleteOptions,
        request: &Request,
    ) -> Result<Deleted, ApiError> {
        let mut retries = Retries::default();
        loop {
            retries.begin_round()?;
            let Some(stored) = self.store.get(key).await? else {
                return Box::pin(self.delete_missing(endpoint, key, options)).await;
            };
            let (metadata, decision) = self
                .check_deletion(endpoint, &stored, options, request)
                .await?;
            if decision == Deletion::Wait {
                return self
                    .answer_unstored(endpoint, stored, metadata.uid, &decision)
                    .await;
            }
            let is_live_pod = key.resource.as_str() == "pods" && !metadata.is_terminating();
            if is_live_pod && !request.dry_run && matches!(decision, Deletion::Remove(_)) {
                let answer = self
                    .answer_unstored(endpoint, stored.clone(), metadata.uid, &decision)
                    .await?;
                if Box::pin(self.mark_then_remove(&stored, decision, options, request)).await? {
                    return Ok(answer);
                }
                continue;
            }
            let transaction = self.editor.carry_out(&stored, &decision).await?;
            let transaction = transaction.because(Cause::Request(options.words()));
            // The answer may need a conversion, which must fail before the commit if it fails at all.
            if transaction
                .writes
                .iter()
                .all(|write| write.draft().is_none())
            {
                let answer = self
                    .answer_unstored(endpoint, stored, metadata.uid, &decision)
                    .await?;
                if request.commit(&self.store, transaction).await?.is_ok() {
                    return Ok(answer);
                }
                continue;
            }
            let answer = self
                .converter
                .prepare_answer(endpoint, Part::Whole, &transaction)
                .await?;
            if let Ok(written) = request.commit(&self.store, transaction).await?
                && let Some(document) = answer.complete(written)?
            {
                return Ok(Deleted::Terminating(document));
            }
        }
    }

    /// Controllers tell that a Pod has ended by its `deletionTimestamp`, so watchers see the mark even of one that
    /// goes at once. Gives false if the Pod has changed meanwhile.
    async fn mark_then_remove(
        &self,
        stored: &Stored,
        removal: Deletion,
        options: &DeleteOptions,
        request: &Request,
    ) -> Result<bool, ApiError> {
        let Deletion::Remove(mut marks) = removal else {
            return Ok(false);
        };
        // Should the second commit never come, the end of this period removes the Pod.
        marks.grace = Some(1);
        let marking = self
            .editor
            .carry_out(stored, &Deletion::Mark(marks))
            .await?;
        let marking = marking.because(Cause::Request(options.words()));
        let Ok(marked) = request.commit(&self.store, marking).await? else {
            return Ok(false);
        };
        let at_once = DeleteOptions {
            grace_period: Some(0),
            ..DeleteOptions::default()
        };
        self.editor
            .delete_each(request.actor(), &marked, &at_once)
            .await?;
        Ok(true)
    }

    /// The object is not found, unless its namespace has only just taken it along.
    async fn delete_missing(
        &self,
        endpoint: &Endpoint,
        key: &ObjectKey,
        options: &DeleteOptions,
    ) -> Result<Deleted, ApiError> {
        let removed = self.recent_removals.find(&self.store, key).await?;
        let removed = removed.ok_or_else(|| ApiError::NotFound(key.clone()))?;
        let metadata = removed.document.metadata()?;
        check_preconditions(endpoint, key, &metadata, options)?;
        let mut last = None;
        if endpoint.strategy.returns_deleted_object() {
            last = Some(self.converter.serve_one(endpoint, &removed).await?);
        }
        Ok(Deleted::Gone {
            uid: metadata.uid,
            last,
        })
    }

    /// Everything that can refuse a client's DELETE, and the decision if nothing does.
    pub(crate) async fn check_deletion(
        &self,
        endpoint: &Endpoint,
        stored: &Stored,
        options: &DeleteOptions,
        request: &Request,
    ) -> Result<(Metadata, Deletion), ApiError> {
        let metadata = stored.document.metadata()?;
        check_preconditions(endpoint, &stored.key, &metadata, options)?;
        self.admission
            .admit_deletion(endpoint, stored, options, request)
            .await?;
        if endpoint.kind == "Job" && orphans_by_default(&stored.key, &metadata, options) {
            request.warn([ORPHANED_PODS.to_owned()]);
        }
        let decision = self
            .editor
            .decide_deletion(stored, &metadata, options)
            .await?;
        Ok((metadata, decision))
    }

    /// The answer to a DELETE that stores no new version: a removal or a repetition.
    async fn answer_unstored(
        &self,
        endpoint: &Endpoint,
        mut stored: Stored,
        uid: Uid,
        decision: &Deletion,
    ) -> Result<Deleted, ApiError> {
        let is_removed = matches!(decision, Deletion::Remove(_));
        if is_removed && !endpoint.strategy.returns_deleted_object() {
            // Kubernetes reads the object in the version of the request, and refuses if it cannot.
            if stored.document.api_version() != endpoint.api_version {
                self.converter.serve_one(endpoint, &stored).await?;
            }
            return Ok(Deleted::Gone { uid, last: None });
        }
        // Of the objects that are removed, only those of a graceful kind show the marks.
        if !is_removed || self.is_graceful(&stored)? {
            stored.document = Document::encode(&self.editor.marked(&stored, decision)?);
        }
        let document = self.converter.serve_one(endpoint, &stored).await?;
        if !is_removed {
            return Ok(Deleted::Terminating(document));
        }
        Ok(Deleted::Gone {
            uid,
            last: Some(document),
        })
    }

    fn is_graceful(&self, stored: &Stored) -> Result<bool, ApiError> {
        Ok(StoreGraph::new(&self.editor)
            .node(stored)?
            .grace_period
            .is_some())
    }
}

pub(crate) fn check_preconditions(
    endpoint: &Endpoint,
    key: &ObjectKey,
    metadata: &Metadata,
    options: &DeleteOptions,
) -> Result<(), ApiError> {
    let checks = [
        (
            "UID",
            options.preconditions.uid.as_deref(),
            metadata.uid.as_str(),
            "been deleted and then recreated",
        ),
        (
            "ResourceVersion",
            options.preconditions.resource_version.as_deref(),
            metadata.resource_version.as_str(),
            "been modified",
        ),
    ];
    for (field, wanted, actual, guess) in checks {
        let Some(wanted) = wanted.filter(|wanted| *wanted != actual) else {
            continue;
        };
        // Kubernetes words this in two ways, and in one of them names the kind where the plural belongs.
        return Err(match Container::of(&key.resource) {
            Some(_) => ApiError::Conflict {
                key: key.clone(),
                why: format!(
                    "Precondition failed: {field} in precondition: {wanted}, {field} in object meta: {actual}"
                ),
            },
            None => ApiError::Conflict {
                key: GroupResource::new(endpoint.group(), &endpoint.kind)
                    .key(&key.namespace, &key.name),
                why: format!(
                    "the {field} in the precondition ({wanted}) does not match the {field} in record ({actual}). \
                     The object might have {guess}"
                ),
            },
        });
    }
    Ok(())
}
