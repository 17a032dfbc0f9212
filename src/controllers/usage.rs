//! Removes the finalizers of Kubernetes' own controllers, such as a claim's protection, from unused objects.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::select_all;

use super::round::Round;
use super::runner::{Controller, Next};
use crate::lifecycle::{self, Graph, Hold, USAGE_FINALIZERS};
use crate::meta::{ApiError, GroupResource, Lookup, ObjectKey};
use crate::registry::{Registry, StoreGraph};
use crate::store::{Cursor, Event, Range, StoreError, Subscription};

const BATCH: usize = 256;

pub(super) struct Usage {
    registry: Arc<Registry>,
    /// The changes to each type that can have such a finalizer, or use an object that has one.
    changes: Vec<Subscription>,
    /// The types whose terminating objects have yet to be looked through since this started.
    scans: Vec<Cursor>,
    /// Objects that may have such a finalizer and no user.
    due: BTreeSet<ObjectKey>,
    /// Until an object with such a finalizer has been seen, the changes to users need not be parsed.
    has_seen_any: bool,
}

fn held_types() -> BTreeSet<GroupResource> {
    BTreeSet::from(USAGE_FINALIZERS.map(|(name, _)| GroupResource::from(name)))
}

impl Usage {
    pub(super) fn new(registry: &Arc<Registry>) -> Self {
        let store = &registry.store;
        let mut followed = held_types();
        if !registry.control_plane.releases_unused {
            followed.insert(GroupResource::namespaces());
        }
        let now = store.revision();
        Self {
            registry: registry.clone(),
            changes: followed
                .iter()
                .map(|resource| store.subscribe(resource, now))
                .collect(),
            scans: held_types()
                .iter()
                .map(|resource| Cursor::new(Range::all(resource), now))
                .collect(),
            due: BTreeSet::new(),
            has_seen_any: false,
        }
    }

    /// Takes in the next page of a scan, or else the latest changes. Gives when there may be more.
    async fn find_due(&mut self) -> Result<Next, ApiError> {
        if let Some(cursor) = self.scans.last_mut() {
            let page = self.registry.store.terminating_page(cursor, BATCH).await?;
            if page.is_empty() {
                self.scans.pop();
            }
            for object in page {
                if object
                    .holds()
                    .iter()
                    .any(|hold| matches!(hold, Hold::InUse(_)))
                {
                    self.has_seen_any = true;
                    self.due.insert(object.key);
                }
            }
            return Ok(Next::Now);
        }
        let mut next = Next::WhenWoken;
        for position in 0..self.changes.len() {
            let events = match self.changes[position].poll().await {
                Err(StoreError::Expired { .. }) => {
                    *self = Self::new(&self.registry);
                    return Ok(Next::Now);
                }
                events => events?,
            };
            for event in events {
                next = Next::Now;
                self.note_change(&event)?;
            }
        }
        Ok(next)
    }

    /// Under envtest, whose suites remove these finalizers themselves, only a namespace's deletion does.
    async fn may_release(&self, key: &ObjectKey) -> Result<bool, ApiError> {
        let releases_all = self.registry.control_plane.releases_unused;
        if releases_all || key.namespace.is_empty() {
            return Ok(releases_all);
        }
        let namespace = GroupResource::namespaces().key("", &key.namespace);
        let namespace = self.registry.store.value_at(&namespace).await?;
        Ok(namespace.has("metadata.deletionTimestamp"))
    }

    fn note_change(&mut self, event: &Event) -> Result<(), ApiError> {
        if event.key.resource.is_namespaces() {
            // What `may_release` held back so far is due now.
            if self.has_seen_any
                && let Some(new) = &event.new
                && new.document.metadata()?.deletion_timestamp.is_some()
            {
                let scan = |resource| Range::within(&resource, Some(&event.key.name));
                let ranges = held_types().into_iter().map(scan);
                self.scans
                    .extend(ranges.map(|range| Cursor::new(range, new.revision)));
            }
            return Ok(());
        }
        let graph = StoreGraph::new(&self.registry.editor);
        // Most changes are to live objects, and are passed over without parsing them.
        if let Some(new) = &event.new
            && memchr::memmem::find(new.document.bytes(), b"\"deletionTimestamp\"").is_some()
            && graph.node(new)?.usage_finalizer().is_some()
        {
            self.has_seen_any = true;
            self.due.insert(event.key.clone());
        }
        if let Some(old) = event.old.as_ref().filter(|_| self.has_seen_any) {
            let new = event.new.as_ref().map(|new| graph.node(new)).transpose()?;
            let old = graph.node(old)?;
            if new.is_none_or(|new| new.uses != old.uses) {
                self.due.extend(old.uses.iter().cloned());
            }
        }
        Ok(())
    }
}

impl Controller for Usage {
    const NAME: &'static str = "in-use protection";

    async fn step(&mut self) -> Result<Next, ApiError> {
        if self.due.is_empty() {
            return self.find_due().await;
        }
        let keys: Vec<_> = self.due.iter().take(BATCH).cloned().collect();
        let mut round = Round::begin(&self.registry, Self::ACTOR).await?;
        let mut objects = Vec::new();
        for object in round.graph.objects(&keys).await? {
            if self.may_release(&object.key).await? {
                objects.push(object);
            }
        }
        let actions = lifecycle::release_unused(&mut round.graph, &objects).await?;
        let undone = round.commit(actions, Vec::new()).await?;
        for key in &keys {
            self.due.remove(key);
        }
        self.due
            .extend(undone.conflicts.into_iter().chain(undone.unread));
        Ok(Next::Now)
    }

    async fn woken(&mut self) {
        let changes = self.changes.iter_mut();
        let waits: Vec<_> = changes.map(|changes| Box::pin(changes.changed())).collect();
        select_all(waits).await;
    }
}
