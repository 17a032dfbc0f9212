//! The deletecollection verb.
//!
//! Invariant: admission has seen every version that is deleted, and has seen the whole collection before
//! the first commit. Only an object that changes while a collection of several chunks is being deleted can
//! therefore cause a refusal that comes too late.

use std::sync::Arc;

use crate::lifecycle::{DeleteOptions, Deletion};
use crate::meta::{ApiError, ObjectKey};
use crate::registry::{Deleter, Endpoint, Request, Retries};
use crate::store::{Cause, Range, Revision, Stored, Transaction};

/// How often a chunk is tried as one transaction. After that each object goes on its own, so that writers
/// who keep changing some of them cannot hold up the rest.
const ATOMIC_ATTEMPTS: usize = 3;

pub(crate) struct CollectionDeletion {
    deleter: Arc<Deleter>,
    endpoint: Endpoint,
    options: DeleteOptions,
    request: Request,
    cause: Cause,
    /// `check` has seen the selected versions up to this revision and up to `last_checked`.
    checked_at: Revision,
    last_checked: Option<ObjectKey>,
}

impl CollectionDeletion {
    /// `range` and `revision` are those of the list which selects the objects.
    pub(crate) fn new(
        deleter: &Arc<Deleter>,
        endpoint: &Endpoint,
        options: DeleteOptions,
        request: &Request,
        range: &Range,
        revision: Revision,
    ) -> Self {
        let namespace = range.namespace.as_deref().unwrap_or_default();
        let target = range.resource.key(namespace, "");
        let words = options.words().replacen("delete", "deletecollection", 1);
        Self {
            cause: Cause::collection(target, words, &request.actor()),
            deleter: deleter.clone(),
            endpoint: endpoint.clone(),
            options,
            request: request.clone(),
            checked_at: revision,
            last_checked: None,
        }
    }

    /// Fails if the DELETE of one of the objects would be refused. Chunks must come in the list's order.
    pub(crate) async fn check(&mut self, chunk: &[Stored]) -> Result<(), ApiError> {
        for stored in chunk {
            self.check_one(stored).await?;
        }
        if let Some(last) = chunk.last() {
            self.last_checked = Some(last.key.clone());
        }
        Ok(())
    }

    async fn check_one(&self, stored: &Stored) -> Result<(), ApiError> {
        let checked =
            self.deleter
                .check_deletion(&self.endpoint, stored, &self.options, &self.request);
        checked.await.map(drop)
    }

    /// Deletes a chunk, after checking the versions that `check` has not seen.
    pub(crate) async fn delete(&self, mut chunk: Vec<Stored>) -> Result<(), ApiError> {
        for stored in &chunk {
            if stored.revision > self.checked_at || Some(&stored.key) > self.last_checked.as_ref() {
                self.check_one(stored).await?;
            }
        }
        let mut attempts = 0;
        let mut retries = Retries::default();
        while !chunk.is_empty() {
            retries.begin_round()?;
            attempts += 1;
            let group_size = if attempts <= ATOMIC_ATTEMPTS {
                chunk.len()
            } else {
                1
            };
            let refused = self.commit_in_groups(&chunk, group_size).await?;
            chunk.clear();
            for old in refused {
                let uid = old.document.metadata()?.uid;
                if let Some(current) = self.deleter.editor.current(&old.key, &uid).await? {
                    if current.revision != old.revision {
                        self.check_one(&current).await?;
                    }
                    chunk.push(current);
                }
            }
        }
        Ok(())
    }

    /// Makes one transaction of each group. Gives the objects of those that were refused.
    async fn commit_in_groups(
        &self,
        chunk: &[Stored],
        group_size: usize,
    ) -> Result<Vec<Stored>, ApiError> {
        let deleter = &self.deleter;
        deleter.catalog.refresh().await?;
        let mut transactions = Vec::new();
        for group in chunk.chunks(group_size) {
            let resource = &self.endpoint.storage().resource;
            let mut together = Transaction::default()
                .because(self.cause.clone())
                .kept_in_trash(deleter.editor.is_kept_in_trash(resource));
            for stored in group {
                let metadata = stored.document.metadata()?;
                let decision = deleter
                    .editor
                    .decide_deletion(stored, &metadata, &self.options)
                    .await?;
                if decision != Deletion::Wait {
                    let own = deleter.editor.carry_out(stored, &decision).await?;
                    together.guards.extend(own.guards);
                    together.writes.extend(own.writes);
                    together.statements.extend(own.statements);
                }
            }
            transactions.push(together.dry_run(self.request.dry_run));
        }
        let outcomes = deleter
            .store
            .commit_each(self.request.actor(), transactions)
            .await?;
        let refused = chunk
            .chunks(group_size)
            .zip(outcomes)
            .filter(|(_, outcome)| outcome.is_err());
        Ok(refused.flat_map(|(group, _)| group).cloned().collect())
    }
}
