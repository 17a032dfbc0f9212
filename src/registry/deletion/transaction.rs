//! From a DELETE to its transaction. Requests and controllers share these steps, which ask no webhook.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::lifecycle::{self, Container, DeleteOptions, Deletion, is_released};
use crate::meta::{ApiError, Metadata};
use crate::registry::{Editor, Retries, StoreGraph};
use crate::store::{Actor, Draft, Stored, Transaction, Write};

impl Editor {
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
            Draft::new(&object, stored.form)?,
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
        actor: Actor,
        objects: &[Stored],
        options: &DeleteOptions,
    ) -> Result<(), ApiError> {
        let mut pending = objects.to_vec();
        let mut retries = Retries::default();
        while !pending.is_empty() {
            retries.begin_round()?;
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
                .zip(self.store.commit_each(actor.clone(), transactions).await?)
            {
                if outcome.is_err() {
                    pending.extend(self.current(&key, &uid).await?);
                }
            }
        }
        Ok(())
    }

    pub(super) fn marked(&self, stored: &Stored, decision: &Deletion) -> Result<Value, ApiError> {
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
}
