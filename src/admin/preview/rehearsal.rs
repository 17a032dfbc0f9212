//! Plays a deletion through on an overlay.
//!
//! The engine makes every decision. This only stands in for the controllers' queues, taking work in their order,
//! and notes how each object fares.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Fate, Outcome};
use crate::lifecycle::{
    self, Action, Change, Container, DeleteOptions, Edit, Emptying, Graph, Hold, Identity, Links,
    MOST_OBJECTS, Node, Overlay, Propagation, Rules, Verdict,
};
use crate::meta::{ApiError, GroupResource, ObjectKey};

/// The fate of each affected object.
#[derive(Default)]
pub(super) struct Forecast {
    pub fates: HashMap<ObjectKey, Fate>,
    /// The deletion reaches more objects than were looked at.
    pub incomplete: bool,
}

/// The objects that each controller has yet to look at.
#[derive(Default)]
struct Queues {
    containers: BTreeSet<ObjectKey>,
    maybe_unused: BTreeSet<ObjectKey>,
    /// Owners that went or began to wait.
    changed_owners: Vec<Identity>,
    /// Dependents whose references were edited.
    edited: BTreeSet<ObjectKey>,
    due_owners: BTreeSet<ObjectKey>,
    blocked_owners: BTreeSet<ObjectKey>,
    protected: BTreeSet<ObjectKey>,
}

pub(super) struct Rehearsal<G> {
    graph: Overlay<G>,
    now: Timestamp,
    has_collector: bool,
    queues: Queues,
    /// The types that cleanup has been through in each container.
    swept: HashMap<ObjectKey, HashSet<GroupResource>>,
    /// The terminating objects that the deletion has come to wait for since the last round of waiting.
    held: BTreeSet<ObjectKey>,
    /// Whether any waiting has been skipped.
    is_later: bool,
    forecast: Forecast,
}

impl<G: Graph> Rehearsal<G> {
    pub(super) fn new(graph: G, now: Timestamp, has_collector: bool) -> Self {
        Self {
            graph: Overlay::new(graph),
            now,
            has_collector,
            queues: Queues::default(),
            swept: HashMap::new(),
            held: BTreeSet::new(),
            is_later: false,
            forecast: Forecast::default(),
        }
    }

    pub(super) async fn run(
        mut self,
        key: &ObjectKey,
        options: &DeleteOptions,
    ) -> Result<Forecast, ApiError> {
        let found = self.graph.objects(std::slice::from_ref(key)).await?.pop();
        let target = found.ok_or_else(|| ApiError::NotFound(key.clone()))?;
        let decision = lifecycle::delete(&mut self.graph, &target, options, self.now).await?;
        let action = Action {
            change: Change::Delete(decision.or_forbidden(key)?),
            premises: Vec::new(),
            cause: target.identity(),
            target,
        };
        self.apply(action).await?;
        self.settle().await?;
        while !self.held.is_empty() {
            self.skip_waiting().await?;
            self.settle().await?;
        }
        Ok(self.forecast)
    }

    /// Goes on until no controller has anything left to do.
    async fn settle(&mut self) -> Result<(), ApiError> {
        loop {
            // A large rehearsal may find all it needs in memory.
            tokio::task::yield_now().await;
            let queues = &mut self.queues;
            if let Some(container) = queues.containers.pop_last() {
                self.empty(container).await?;
            } else if !queues.maybe_unused.is_empty() {
                let objects = self.graph.objects(&drain(&mut queues.maybe_unused)).await?;
                for action in lifecycle::release_unused(&mut self.graph, &objects).await? {
                    self.apply(action).await?;
                }
            } else if !self.has_collector {
                return Ok(());
            } else if !queues.changed_owners.is_empty() || !queues.edited.is_empty() {
                let owners = take(&mut queues.changed_owners);
                let mut objects = self.graph.objects(&drain(&mut queues.edited)).await?;
                objects.extend(self.dependents(&owners, Links::All).await?);
                self.judge(objects).await?;
            } else if !queues.due_owners.is_empty() {
                self.free_owners().await?;
            } else if !queues.blocked_owners.is_empty() && self.graph.rules() == Rules::Crdlite {
                let blocked = drain(&mut queues.blocked_owners);
                for action in lifecycle::break_rings(&mut self.graph, &blocked).await? {
                    self.apply(action).await?;
                }
            } else {
                let protected = drain(&mut queues.protected);
                let objects = self.graph.objects(&protected).await?;
                self.judge(objects).await?;
                if self.queues.protected.len() == protected.len() {
                    return Ok(());
                }
            }
        }
    }

    /// Whether one more object may be changed. If not, the forecast says that it is incomplete.
    fn has_room(&mut self) -> bool {
        let has_room = self.graph.changed_objects().max(self.held.len()) < MOST_OBJECTS;
        self.forecast.incomplete |= !has_room;
        has_room
    }

    async fn dependents(
        &mut self,
        owners: &[Identity],
        links: Links,
    ) -> Result<Vec<Arc<Node>>, ApiError> {
        let mut all = Vec::new();
        for some in lifecycle::dependents(&mut self.graph, owners, links, MOST_OBJECTS).await? {
            self.forecast.incomplete |= some.may_be_more;
            all.extend(some.found);
        }
        Ok(all)
    }

    async fn judge(&mut self, objects: Vec<Arc<Node>>) -> Result<(), ApiError> {
        let by_key = BTreeMap::from_iter(objects.into_iter().map(|node| (node.key.clone(), node)));
        let objects = Vec::from_iter(by_key.into_values());
        for judgement in lifecycle::judge(&mut self.graph, &objects, self.now).await? {
            match judgement.verdict {
                Verdict::Act(action) if self.has_room() => self.apply(action).await?,
                Verdict::Keep | Verdict::Act(_) => {}
                Verdict::Protected => {
                    self.record(&judgement.dependent, Outcome::Protected);
                    self.queues
                        .protected
                        .insert(judgement.dependent.key.clone());
                }
            }
        }
        Ok(())
    }

    async fn free_owners(&mut self) -> Result<(), ApiError> {
        let due = drain(&mut self.queues.due_owners);
        let owners = self.graph.objects(&due).await?;
        let freeing = lifecycle::free_owners(&mut self.graph, &owners, MOST_OBJECTS).await?;
        for action in freeing.actions {
            if self.has_room() {
                self.queues.due_owners.insert(action.cause.key.clone());
                self.apply(action).await?;
            }
        }
        let mut awaited = Vec::new();
        for owner in freeing.blocked {
            self.queues.blocked_owners.insert(owner.key.clone());
            if self.held.contains(&owner.key) {
                awaited.push(owner.identity());
            }
        }
        // What they wait for may have been terminating before this deletion.
        let links = Propagation::Foreground.waits_for();
        for dependent in self.dependents(&awaited, links).await? {
            let key = &dependent.key;
            if !self.forecast.fates.contains_key(key) && !self.held.contains(key) {
                self.wait_for(&dependent);
            }
        }
        Ok(())
    }

    async fn empty(&mut self, key: ObjectKey) -> Result<(), ApiError> {
        let node = self.graph.objects(std::slice::from_ref(&key)).await?.pop();
        let rules = self.graph.rules();
        let Some(emptying) = node.and_then(|node| Emptying::under(rules, &node)) else {
            return Ok(());
        };
        let contents = emptying.first_of(self.graph.contents(&key).await?);
        if contents.is_empty() {
            return self.apply(emptying.finish()).await;
        }
        if !self.swept.contains_key(&key) {
            // It was terminating before, and this deletion only takes something out of it.
            let before = emptying.first_of(self.graph.base.contents(&key).await?);
            let types = before.into_iter().map(|(resource, _)| resource);
            self.swept.insert(key.clone(), types.collect());
        }
        let namespace = emptying.container.namespace(&key);
        for (resource, _) in contents {
            if !self
                .swept
                .entry(key.clone())
                .or_default()
                .insert(resource.clone())
            {
                continue;
            }
            let mut after = None;
            while let page @ [.., last] = &self
                .graph
                .page(&resource, namespace, after.as_ref())
                .await?[..]
                && self.has_room()
            {
                after = Some(last.key.clone());
                for member in page {
                    match emptying.delete(member, self.now) {
                        Some(action) => self.apply(action).await?,
                        None => self.wait_for(member),
                    }
                }
            }
        }
        Ok(())
    }

    /// Notes what holds each waiting object, and then supposes that it has let go.
    async fn skip_waiting(&mut self) -> Result<(), ApiError> {
        let held = self.graph.objects(&drain(&mut self.held)).await?;
        for node in &held {
            self.record(node, Outcome::Waiting);
        }
        self.is_later = true;
        for node in held {
            self.graph.write(node.after_waiting()).await?;
            self.wake(&node).await?;
        }
        Ok(())
    }

    async fn apply(&mut self, action: Action) -> Result<(), ApiError> {
        let before = &action.target;
        // A commit would refuse an action on an older version too.
        if self
            .graph
            .current(before)
            .is_none_or(|now| now.revision != before.revision)
        {
            return Ok(());
        }
        self.graph.apply(&action).await?;
        self.wake(before).await?;
        let Some(after) = self.graph.current(before) else {
            return Ok(());
        };
        match action.change {
            Change::Edit(Edit::SetOwners(_)) if after.metadata.is_terminating() => {}
            Change::Edit(Edit::SetOwners(left)) => {
                let outcome = if left.is_empty() {
                    Outcome::Orphaned
                } else {
                    Outcome::Kept
                };
                self.record(&after, outcome);
                self.queues.edited.insert(after.key.clone());
            }
            _ => self.wait_for(&after),
        }
        Ok(())
    }

    /// Queues the work that a change to an object makes for others.
    async fn wake(&mut self, before: &Arc<Node>) -> Result<(), ApiError> {
        let after = self.graph.current(before);
        let references = &before.metadata.owner_references;
        if after
            .as_ref()
            .is_none_or(|after| after.metadata.owner_references != *references)
        {
            for reference in references {
                let owner = lifecycle::locate(&mut self.graph, &before.key, reference).await?;
                self.queues.due_owners.extend(owner.key);
            }
        }
        if after.as_ref().is_none_or(|after| after.uses != before.uses) {
            self.queues.maybe_unused.extend(before.uses.iter().cloned());
        }
        if after.is_none() {
            self.queues.changed_owners.push(before.identity());
            self.queues
                .containers
                .extend(Container::around(&before.key));
            self.record(before, Outcome::Removed);
        }
        Ok(())
    }

    /// Queues the work that each of an object's holds calls for.
    fn wait_for(&mut self, node: &Node) {
        let key = &node.key;
        if !node.metadata.is_terminating() {
            return;
        }
        self.held.insert(key.clone());
        if Container::of(&key.resource).is_some() && !self.swept.contains_key(key) {
            self.swept.insert(key.clone(), HashSet::new());
            self.queues.containers.insert(key.clone());
        }
        for hold in node.holds() {
            match hold {
                Hold::Dependents(_) => {
                    self.queues.changed_owners.push(node.identity());
                    self.queues.due_owners.insert(key.clone());
                }
                Hold::InUse(_) => drop(self.queues.maybe_unused.insert(key.clone())),
                Hold::Finalizer(_) | Hold::GracePeriod | Hold::Contents(_) => {}
            }
        }
    }

    fn record(&mut self, node: &Node, outcome: Outcome) {
        let mut fate = Fate {
            later: self.is_later,
            outcome,
            finalizers: Vec::new(),
            grace_period_seconds: 0,
        };
        if outcome == Outcome::Waiting {
            let mut holds = node.holds();
            // Every terminating namespace has this one, and it is not among the metadata's.
            holds.retain(|hold| *hold != Hold::Contents(Container::Namespace));
            let names = holds.into_iter().filter_map(Hold::finalizer);
            fate.finalizers = names.map(str::to_owned).collect();
            fate.grace_period_seconds = node.metadata.deletion_grace_period_seconds.unwrap_or(0);
        }
        if let Some(earlier) = self.forecast.fates.get(&node.key) {
            match (earlier.outcome, outcome) {
                // What the user will see first matters most.
                (Outcome::Waiting, _) if !earlier.later => return,
                (Outcome::Kept, Outcome::Kept) | (Outcome::Protected, Outcome::Protected) => return,
                (Outcome::Waiting, Outcome::Removed) => {
                    fate = Fate {
                        outcome,
                        ..earlier.clone()
                    }
                }
                _ => {}
            }
        }
        self.forecast.fates.insert(node.key.clone(), fate);
    }
}

fn drain(queue: &mut BTreeSet<ObjectKey>) -> Vec<ObjectKey> {
    Vec::from_iter(take(queue))
}
