//! The DELETE verb. The engine in `lifecycle/` decides what it does.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::lifecycle::{self, Container, DeleteOptions, Deletion, is_released, orphans_by_default};
use crate::meta::{ApiError, GroupResource, Metadata, ObjectKey};
use crate::registry::{Endpoint, Part, Registry, Request, StoreGraph};
use crate::store::{Document, Draft, Stored, Transaction, Write};

const ORPHANED_PODS: &str = "child pods are preserved by default when jobs are deleted; set \
    propagationPolicy=Background to remove them or set propagationPolicy=Orphan to suppress this warning";

pub(crate) enum Deleted {
    /// Some kinds answer with the object as it last was.
    Gone {
        uid: String,
        last: Option<Document>,
    },
    Terminating(Document),
}

impl Registry {
    pub(crate) async fn delete(
        &self,
        endpoint: &Endpoint,
        key: &ObjectKey,
        options: &DeleteOptions,
        request: &Request,
    ) -> Result<Deleted, ApiError> {
        loop {
            let Some(stored) = self.store.get(key).await? else {
                return Box::pin(self.delete_missing(endpoint, key, options)).await;
            };
            let (metadata, decision) = self
                .check_deletion(endpoint, &stored, options, request)
                .await?;
            if request.dry_run || decision == Deletion::Wait {
                return self
                    .answer_unstored(endpoint, stored, metadata.uid, &decision)
                    .await;
            }
            let transaction = self.carry_out(&stored, &decision).await?;
            // The answer may need a conversion, which must fail before the commit if it fails at all.
            if transaction
                .writes
                .iter()
                .all(|write| write.draft().is_none())
            {
                let answer = self
                    .answer_unstored(endpoint, stored, metadata.uid, &decision)
                    .await?;
                if self.store.commit(transaction).await?.is_ok() {
                    return Ok(answer);
                }
                continue;
            }
            let answer = self
                .converter()
                .prepare_answer(endpoint, Part::Whole, &transaction)
                .await?;
            if let Ok(written) = self.store.commit(transaction).await?
                && let Some(document) = answer.complete(written)?
            {
                return Ok(Deleted::Terminating(document));
            }
        }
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
            last = Some(self.converter().serve_one(endpoint, &removed).await?);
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
        self.admit_deletion(endpoint, stored, options, request)
            .await?;
        if endpoint.kind == "Job" && orphans_by_default(&stored.key, &metadata, options) {
            request.warn([ORPHANED_PODS.to_owned()]);
        }
        let decision = self.decide_deletion(stored, &metadata, options).await?;
        Ok((metadata, decision))
    }

    /// What a DELETE would do now. It refuses what may not be deleted, and changes nothing.
    pub(crate) async fn decide_deletion(
        &self,
        stored: &Stored,
        metadata: &Metadata,
        options: &DeleteOptions,
    ) -> Result<Deletion, ApiError> {
        let now = self.time_of_deletion(metadata);
        let mut graph = StoreGraph::new(self);
        let node = graph.node_for_delete(stored, metadata.clone(), options.grace_period)?;
        let decision = lifecycle::delete(&mut graph, &node, options, now).await?;
        decision.or_forbidden(&stored.key)
    }

    /// The present, on the wall clock that the object's grace period began under. Otherwise a jump of the
    /// clock would make a shortened deadline seem to have passed.
    fn time_of_deletion(&self, metadata: &Metadata) -> Timestamp {
        let (now, steady) = (self.clock.now(), self.clock.steady_now());
        let period = SignedDuration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or(0));
        let began = metadata
            .deletion_timestamp
            .and_then(|deadline| deadline.checked_sub(period).ok());
        match began {
            // A jump is measured to the nearest second.
            Some(began) if began.duration_since(steady).as_secs() <= 1 => {
                steady.max(began).min(now)
            }
            _ => now,
        }
    }

    /// The transaction for a decision. It is refused if the object has changed since.
    pub(crate) async fn carry_out(
        &self,
        stored: &Stored,
        decision: &Deletion,
    ) -> Result<Transaction, ApiError> {
        let object = match decision {
            Deletion::Wait => return Ok(Transaction::default()),
            Deletion::Remove(_) => return Ok(Write::Remove(stored.clone()).into()),
            Deletion::Mark(_) => self.marked(stored, decision)?,
        };
        let (draft, container) = (
            Draft::new(&object, stored.form),
            Container::of(&stored.key.resource),
        );
        if is_released(&object, container) {
            return Box::pin(self.release(stored.clone(), draft)).await;
        }
        // A create that races the DELETE of a protected CRD makes this guard fail.
        let mut guards = None;
        if let Some(container) = container
            && StoreGraph::new(self).node(stored)?.protection.is_some()
        {
            guards = self.empty_guard(container, &stored.key);
        }
        Ok(Transaction::from(Write::Replace(stored.clone(), draft)).guard(guards))
    }

    /// Deletes each object as a DELETE would, in one commit. An object that changes meanwhile is decided
    /// again; one that has gone, or was made anew, is left alone.
    pub(crate) async fn delete_each(
        &self,
        objects: &[Stored],
        options: &DeleteOptions,
    ) -> Result<(), ApiError> {
        let mut pending = objects.to_vec();
        while !pending.is_empty() {
            self.catalog.refresh().await?;
            let (mut tried, mut transactions) = (Vec::new(), Vec::new());
            for stored in pending.drain(..) {
                let metadata = stored.document.metadata()?;
                let decision = self.decide_deletion(&stored, &metadata, options).await?;
                if decision != Deletion::Wait {
                    transactions.push(self.carry_out(&stored, &decision).await?);
                    tried.push((stored.key, metadata.uid));
                }
            }
            for ((key, uid), outcome) in tried
                .into_iter()
                .zip(self.store.commit_each(transactions).await?)
            {
                if outcome.is_err() {
                    pending.extend(self.current(&key, &uid).await?);
                }
            }
        }
        Ok(())
    }

    fn marked(&self, stored: &Stored, decision: &Deletion) -> Result<Value, ApiError> {
        let mut object = stored.document.to_value()?;
        if let Deletion::Mark(marks) | Deletion::Remove(marks) = decision {
            let is_first = object["metadata"]["deletionTimestamp"].is_null();
            marks.set_on(&mut object);
            if let Some(container) = Container::of(&stored.key.resource).filter(|_| is_first) {
                container.begin_terminating(&mut object, self.clock.now());
            }
        }
        Ok(object)
    }

    /// The answer to a DELETE that stores no new version: a removal, a dry run or a repetition.
    async fn answer_unstored(
        &self,
        endpoint: &Endpoint,
        mut stored: Stored,
        uid: String,
        decision: &Deletion,
    ) -> Result<Deleted, ApiError> {
        let is_removed = matches!(decision, Deletion::Remove(_));
        if is_removed && !endpoint.strategy.returns_deleted_object() {
            return Ok(Deleted::Gone { uid, last: None });
        }
        // Of the objects that are removed, only those of a graceful kind show the marks.
        if !is_removed || self.is_graceful(&stored)? {
            stored.document = Document::encode(&self.marked(&stored, decision)?);
        }
        let document = self.converter().serve_one(endpoint, &stored).await?;
        if !is_removed {
            return Ok(Deleted::Terminating(document));
        }
        Ok(Deleted::Gone {
            uid,
            last: Some(document),
        })
    }

    fn is_graceful(&self, stored: &Stored) -> Result<bool, ApiError> {
        Ok(StoreGraph::new(self).node(stored)?.grace_period.is_some())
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
            &options.preconditions.uid,
            &metadata.uid,
            "been deleted and then recreated",
        ),
        (
            "ResourceVersion",
            &options.preconditions.resource_version,
            &metadata.resource_version,
            "been modified",
        ),
    ];
    for (field, wanted, actual, guess) in checks {
        let Some(wanted) = wanted.as_ref().filter(|wanted| *wanted != actual) else {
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
