//! Stand-ins for the scheduler, the kubelet and the controllers of workloads. Nothing is run.
//!
//! A change marks its namespace. A pass reads that namespace's workloads at one revision, decides in pure
//! functions, and commits. Its own writes bring the next pass, until one finds nothing to do.

mod deployment;
mod job;
mod node;
mod outcome;
mod plan;
mod pod;
mod sets;
mod storage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::sync::watch;

pub(crate) use self::outcome::{Outcome, Outcomes};
use self::plan::{Item, Plan};
use super::runner::{Controller, Next};
use crate::meta::{ApiError, GroupResource, Moment};
use crate::registry::Registry;
use crate::store::{Revision, StoreError, Subscription};

const NAMESPACES: &str = "namespaces";
const ACCOUNTS: &str = "serviceaccounts";
const PODS: &str = "pods";
const DEPLOYMENTS: &str = "deployments.apps";
const REPLICA_SETS: &str = "replicasets.apps";
const REPLICATION_CONTROLLERS: &str = "replicationcontrollers";
const STATEFUL_SETS: &str = "statefulsets.apps";
const DAEMON_SETS: &str = "daemonsets.apps";
const JOBS: &str = "jobs.batch";
const NODES: &str = "nodes";
const CLAIMS: &str = "persistentvolumeclaims";
const VOLUMES: &str = "persistentvolumes";

/// The types whose Pods a test can hold or fail.
pub(crate) const WORKLOAD_TYPES: [&str; 7] = [
    PODS,
    DEPLOYMENTS,
    REPLICA_SETS,
    REPLICATION_CONTROLLERS,
    STATEFUL_SETS,
    DAEMON_SETS,
    JOBS,
];

/// Stands for the work that belongs to no namespace: the Node, and the binding of claims.
const CLUSTER: &str = "";

/// The wait after admission has refused a create.
const RETRY: Duration = Duration::from_secs(10);

pub(super) struct Workloads {
    registry: Arc<Registry>,
    outcomes: watch::Receiver<outcome::Rules>,
    changes: Vec<Subscription>,
    /// The namespaces that need a pass, or none if that has yet to be found out.
    due: Option<BTreeSet<String>>,
    /// The namespace of the last pass. The next one comes after it, so that each gets its turn.
    last: String,
    deadlines: BTreeMap<String, Moment>,
}

impl Workloads {
    pub(super) fn new(registry: &Arc<Registry>, outcomes: &Outcomes) -> Self {
        Self {
            registry: registry.clone(),
            outcomes: outcomes.subscribe(),
            changes: Vec::new(),
            due: None,
            last: String::new(),
            deadlines: BTreeMap::new(),
        }
    }

    async fn read(
        &self,
        resource: &str,
        namespace: Option<&str>,
        at: Revision,
    ) -> Result<Vec<Item>, ApiError> {
        let mut items = Vec::new();
        let resource = GroupResource::from(resource);
        let scan = self
            .registry
            .store
            .scan(&resource, namespace, at, |stored, value| {
                items.push(Item::new(stored.clone(), value));
            });
        scan.await?;
        Ok(items)
    }

    /// Follows the changes from now on, and takes every namespace to be due.
    async fn start_anew(&mut self) -> Result<BTreeSet<String>, ApiError> {
        let store = &self.registry.store;
        let now = store.revision();
        let others = [NAMESPACES, ACCOUNTS, NODES, CLAIMS, VOLUMES];
        let followed = WORKLOAD_TYPES.into_iter().chain(others);
        self.changes = followed
            .map(|name| store.subscribe(&name.into(), now))
            .collect();
        self.outcomes.mark_unchanged();
        let namespaces = self.read(NAMESPACES, None, now).await?;
        let names = namespaces.iter().map(Item::name).chain([CLUSTER]);
        Ok(names.map(str::to_owned).collect())
    }

    /// Adds the namespaces that have changed. Gives false if only a new start can tell which.
    async fn note_changes(&mut self, due: &mut BTreeSet<String>) -> Result<bool, ApiError> {
        for changes in &mut self.changes {
            loop {
                let events = match changes.poll().await {
                    Err(StoreError::Expired { .. }) => return Ok(false),
                    events => events?,
                };
                if events.is_empty() {
                    break;
                }
                for event in events {
                    let key = &event.key;
                    match key.resource.as_str() {
                        // The Node's labels decide which DaemonSets have a Pod.
                        NODES if &*key.name == node::NAME => return Ok(false),
                        NAMESPACES => due.insert(key.name.to_string()),
                        CLAIMS => due.insert(CLUSTER.to_owned()),
                        _ => due.insert(key.namespace.to_string()),
                    };
                }
            }
        }
        Ok(!self.outcomes.has_changed().unwrap_or_default())
    }

    async fn plan_cluster(&self, plan: &mut Plan, at: Revision) -> Result<(), ApiError> {
        let version = self.registry.control_plane.features.version.to_string();
        node::keep(plan, &self.read(NODES, None, at).await?, &version);
        let claims = self.read(CLAIMS, None, at).await?;
        storage::bind(plan, &claims, &self.read(VOLUMES, None, at).await?);
        Ok(())
    }

    async fn plan_namespace(
        &self,
        plan: &mut Plan,
        name: &str,
        at: Revision,
    ) -> Result<(), ApiError> {
        let store = &self.registry.store;
        let key = GroupResource::namespaces().key("", name);
        let Some(namespace) = store.get(&key).await? else {
            return Ok(());
        };
        plan.may_create = !namespace.document.metadata()?.is_terminating();
        let account = GroupResource::from(ACCOUNTS).key(name, "default");
        let has_account = store.get(&account).await?.is_some();
        if !has_account {
            plan.create(None, node::default_account(name));
        }

        let within = Some(name);
        let pods = self.read(PODS, within, at).await?;
        if has_account && name == node::SYSTEM_NAMESPACE {
            node::keep_system_pod(plan, &pods);
        }
        let pods_of = plan::by_controller(&pods);
        let replica_sets = self.read(REPLICA_SETS, within, at).await?;
        let sets_of = plan::by_controller(&replica_sets);
        let rules = self.outcomes.borrow().clone();
        for pod in &pods {
            pod::keep(plan, pod, rules.outcome_of(pod, &replica_sets));
        }
        for deployment in &self.read(DEPLOYMENTS, within, at).await? {
            deployment::keep(plan, deployment, sets_of.of(deployment));
        }
        let controllers = self.read(REPLICATION_CONTROLLERS, within, at).await?;
        for set in replica_sets.iter().chain(&controllers) {
            sets::keep_replica_set(plan, set, pods_of.of(set));
        }
        let claims = self.read(CLAIMS, within, at).await?;
        for set in &self.read(STATEFUL_SETS, within, at).await? {
            sets::keep_stateful_set(plan, set, pods_of.of(set), &claims);
        }
        let nodes = self.read(NODES, None, at).await?;
        let node = nodes.iter().find(|one| one.name() == node::NAME);
        for set in &self.read(DAEMON_SETS, within, at).await? {
            sets::keep_daemon_set(plan, set, pods_of.of(set), node);
        }
        for job in &self.read(JOBS, within, at).await? {
            job::keep(plan, job, pods_of.of(job));
        }
        Ok(())
    }

    async fn pass(&mut self, namespace: &str) -> Result<(), ApiError> {
        let clock = self.registry.clock.clone();
        let at = self.registry.store.revision();
        let mut plan = Plan::new(&clock);
        if namespace == CLUSTER {
            self.plan_cluster(&mut plan, at).await?;
        } else {
            self.plan_namespace(&mut plan, namespace, at).await?;
        }
        let wait = plan.look_again_after;
        let refusals = plan.carry_out(&self.registry, Self::ACTOR).await?;
        let waits = wait.into_iter().chain((refusals > 0).then_some(RETRY));
        match waits.min() {
            Some(wait) => self
                .deadlines
                .insert(namespace.to_owned(), clock.moment().saturating_add(wait)),
            None => self.deadlines.remove(namespace),
        };
        Ok(())
    }
}

impl Controller for Workloads {
    const NAME: &'static str = "workloads";

    /// A step that fails leaves `due` empty, so the next one starts anew.
    async fn step(&mut self) -> Result<Next, ApiError> {
        let mut due = match self.due.take() {
            Some(due) => due,
            None => self.start_anew().await?,
        };
        if !self.note_changes(&mut due).await? {
            return Ok(Next::Now);
        }
        let now = self.registry.clock.moment();
        let overdue = self
            .deadlines
            .extract_if(.., |_, deadline| *deadline <= now);
        due.extend(overdue.map(|(namespace, _)| namespace));

        let later = due.iter().find(|namespace| **namespace > self.last);
        let Some(namespace) = later.or(due.first()).cloned() else {
            self.due = Some(due);
            return Ok(self
                .deadlines
                .values()
                .copied()
                .min()
                .map_or(Next::WhenWoken, Next::At));
        };
        due.remove(&namespace);
        Box::pin(self.pass(&namespace)).await?;
        self.last = namespace;
        self.due = Some(due);
        Ok(Next::Now)
    }

    async fn woken(&mut self) {
        if self.due.is_none() {
            // The end of the back-off brings the next step.
            return std::future::pending().await;
        }
        let changes = self.changes.iter_mut();
        let waits: Vec<_> = changes.map(|changes| Box::pin(changes.changed())).collect();
        tokio::select! {
            _ = select_all(waits) => {}
            Ok(()) = self.outcomes.changed() => self.due = None,
        }
    }
}
