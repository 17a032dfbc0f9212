//! From a DELETE to its transaction. Requests and controllers share these steps, which ask no webhook.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::lifecycle::{self, Container, DeleteOptions, Deletion, Protection, is_released};
use crate::meta::{ApiError, GroupResource, Metadata, ObjectKey};
use crate::registry::{Editor, Retries, StoreGraph};
use crate::store::{Actor, Draft, Guard, Scope, Stored, Transaction, Write};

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

    /// Events and Leases come and go too fast to be worth bringing back.
    pub(crate) fn is_kept_in_trash(&self, resource: &GroupResource) -> bool {
        match resource.as_str() {
            "events" | "leases.coordination.k8s.io" => false,
            _ if self.catalog.builtin(resource).is_some() => true,
            _ => {
                let definition = self.catalog.definition(resource);
                definition.is_none_or(|definition| !definition.policy.is_never_trashed)
            }
        }
    }

    /// What a CRD or a namespace holds. A CRD with the name of a built-in type holds nothing.
    pub(super) fn scope(&self, key: &ObjectKey) -> Option<Scope> {
        match Container::of(&key.resource)? {
            Container::Namespace => Some(Scope::Namespace(key.name.to_string())),
            Container::Definition => {
                let resource = GroupResource::from(&*key.name);
                let is_custom = self.catalog.builtin(&resource).is_none();
                is_custom.then_some(Scope::Type(resource))
            }
        }
    }

    /// The transaction for a decision. It is refused if the object has changed since.
    pub(crate) async fn carry_out(
        &self,
        stored: &Stored,
        decision: &Deletion,
    ) -> Result<Transaction, ApiError> {
        let transaction = self.mark_or_remove(stored, decision).await?;
        Ok(transaction.kept_in_trash(self.is_kept_in_trash(&stored.key.resource)))
    }

    async fn mark_or_remove(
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
        // A write that races the DELETE of a container, and would have protected it, makes one of these fail.
        let mut guards = Vec::new();
        if let Some(container) = container {
            let node = StoreGraph::new(self).node(stored)?;
            if !node.metadata.is_terminating() {
                guards.extend(self.scope(&stored.key).map(Guard::NoneProtected));
            }
            if node.protection == Some(Protection::WhileInstancesExist) {
                guards.extend(self.empty_guard(container, &stored.key));
            }
        }
        let transaction = if is_released(&object, container) {
            Box::pin(self.release(stored.clone(), draft)).await?
        } else {
            Write::Replace(stored.clone(), draft).into()
        };
        Ok(transaction.guard(guards))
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
