//! What one pass reads, the writes that it decides on, and their commit.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::codec::Decoded;
use crate::controllers::warning::warn_about;
use crate::lifecycle::DeleteOptions;
use crate::meta::{ApiError, Clock, Condition, Lookup, Object, digest};
use crate::registry::{Endpoint, Registry, Request};
use crate::store::{Actor, Stored};

/// How many writes share a commit.
const BATCH: usize = 128;

/// A stored object. It reads as its JSON.
pub(super) struct Item {
    pub stored: Stored,
    value: Value,
}

impl Deref for Item {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.value
    }
}

impl Item {
    pub(super) fn new(stored: Stored, value: Value) -> Self {
        Self { stored, value }
    }

    pub(super) fn name(&self) -> &str {
        &self.stored.key.name
    }

    pub(super) fn label(&self, name: &str) -> &str {
        self["metadata"]["labels"][name].text("")
    }

    pub(super) fn annotation(&self, name: &str) -> &str {
        self["metadata"]["annotations"][name].text("")
    }

    pub(super) fn is_terminating(&self) -> bool {
        self.has("metadata.deletionTimestamp")
    }

    pub(super) fn has_condition(&self, kind: &str) -> bool {
        let mut conditions = self.list("status.conditions").iter();
        conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
    }

    pub(super) fn controller(&self) -> Option<&Value> {
        let mut owners = self.list("metadata.ownerReferences").iter();
        owners.find(|owner| owner.flag("controller"))
    }

    /// The start of an object that this one controls.
    pub(super) fn dependent(&self, api_version: &str, kind: &str) -> Value {
        let owner = json!({
            "apiVersion": self["apiVersion"],
            "kind": self["kind"],
            "name": self.name(),
            "uid": self.meta_str("uid"),
            "controller": true,
            "blockOwnerDeletion": true,
        });
        let metadata = json!({"namespace": self.meta_str("namespace"), "ownerReferences": [owner]});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    /// Tells the versions of a workload's template apart, in names and labels.
    pub(super) fn template_hash(&self) -> String {
        let hash = digest(self.at("spec.template").to_string().as_bytes());
        format!("{hash:016x}")[..10].to_owned()
    }
}

pub(super) struct Dependents<'a>(HashMap<&'a str, Vec<&'a Item>>);

impl<'a> Dependents<'a> {
    pub(super) fn of(&self, owner: &Item) -> &[&'a Item] {
        self.0.get(owner.meta_str("uid")).map_or(&[], Vec::as_slice)
    }
}

pub(super) fn by_controller(items: &[Item]) -> Dependents<'_> {
    let mut dependents: HashMap<_, Vec<_>> = HashMap::new();
    for item in items {
        if let Some(owner) = item.controller() {
            dependents.entry(owner.text("uid")).or_default().push(item);
        }
    }
    Dependents(dependents)
}

/// Sets a label or an annotation of the object, or the template, that has this `metadata`.
pub(super) fn mark(holder: &mut Value, map: &str, name: &str, value: impl Into<Value>) {
    holder["metadata"]
        .child_mut(map)
        .insert(name.to_owned(), value.into());
}

pub(super) fn set_condition(
    object: &mut Value,
    now: Timestamp,
    kind: &str,
    holds: bool,
    reason: &str,
) {
    Condition::new(kind, holds, reason, "").set_on(object, now);
}

pub(super) struct Plan {
    pub now: Timestamp,
    pub time_passes: bool,
    /// False in a terminating namespace.
    pub may_create: bool,
    pub look_again_after: Option<Duration>,
    /// Each with the object that is told if it is refused.
    creates: Vec<(Option<Stored>, Value)>,
    edits: Vec<(Stored, Value)>,
    deletes: Vec<Stored>,
    /// Pods that have stopped, and need no more of their grace period.
    stopped: Vec<Stored>,
}

impl Plan {
    pub(super) fn new(clock: &Clock) -> Self {
        Self {
            now: clock.now(),
            time_passes: !clock.stands_still(),
            may_create: true,
            look_again_after: None,
            creates: Vec::new(),
            edits: Vec::new(),
            deletes: Vec::new(),
            stopped: Vec::new(),
        }
    }

    /// Nothing is made for an object that is being deleted.
    pub(super) fn create(&mut self, made_for: Option<&Item>, object: Value) {
        if self.may_create && !made_for.is_some_and(Item::is_terminating) {
            self.creates
                .push((made_for.map(|item| item.stored.clone()), object));
        }
    }

    pub(super) fn edit(&mut self, item: &Item, change: impl FnOnce(&mut Value)) {
        let mut edited = item.value.clone();
        change(&mut edited);
        if edited != item.value {
            self.edits.push((item.stored.clone(), edited));
        }
    }

    pub(super) fn delete(&mut self, item: &Item) {
        if !item.is_terminating() {
            self.deletes.push(item.stored.clone());
        }
    }

    pub(super) fn finish_deleting(&mut self, pod: &Item) {
        self.stopped.push(pod.stored.clone());
    }

    /// Whether so many seconds have passed since a time. If not, there will be a pass when they have.
    pub(super) fn has_passed(&mut self, seconds: i64, since: Timestamp) -> bool {
        let left = seconds.saturating_sub(self.now.duration_since(since).as_secs());
        if left > 0 {
            let left = Duration::from_secs(left.unsigned_abs());
            self.look_again_after =
                Some(self.look_again_after.map_or(left, |other| other.min(left)));
        }
        left <= 0
    }

    /// Gives how many creates were refused. An edit that meets a change is left to the pass that follows it.
    pub(super) async fn carry_out(
        mut self,
        registry: &Registry,
        actor: Actor,
    ) -> Result<usize, ApiError> {
        for batch in self.edits.chunks_mut(BATCH) {
            let mut transactions = Vec::new();
            for (stored, edited) in batch {
                // In the form that a client's update would leave, or each would undo the other's.
                let endpoint = endpoint_of(registry, edited).await?;
                endpoint.shape(edited).map_err(ApiError::Internal)?;
                if *edited != stored.document.to_value()? {
                    let edited = edited.take();
                    transactions.push(
                        registry
                            .editor
                            .revise(stored, |object| *object = edited)
                            .await?,
                    );
                }
            }
            registry
                .store
                .commit_each(actor.clone(), transactions)
                .await?;
        }
        for (objects, grace_period) in [(&self.deletes, None), (&self.stopped, Some(0))] {
            let options = DeleteOptions {
                grace_period,
                ..DeleteOptions::default()
            };
            for batch in objects.chunks(BATCH) {
                registry
                    .editor
                    .delete_each(actor.clone(), batch, &options)
                    .await?;
            }
        }
        let mut refusals = 0;
        for batch in self.creates.chunks(BATCH) {
            let mut creates = Vec::new();
            for (made_for, object) in batch {
                creates.push(create_or_warn(registry, &actor, made_for.as_ref(), object));
            }
            refusals += join_all(creates)
                .await
                .into_iter()
                .filter(Result::is_err)
                .count();
        }
        Ok(refusals)
    }
}

async fn endpoint_of(registry: &Registry, object: &Value) -> Result<Endpoint, ApiError> {
    let found = registry
        .catalog
        .endpoint_of_kind(object.text("apiVersion"), object.text("kind"));
    found.await?.ok_or(ApiError::NoRoute)
}

/// A create passes admission, as that of Kubernetes' own controllers does.
async fn create_or_warn(
    registry: &Registry,
    actor: &Actor,
    made_for: Option<&Stored>,
    object: &Value,
) -> Result<(), ApiError> {
    let endpoint = endpoint_of(registry, object).await?;
    let mut request = Request::internal("kube-controller-manager");
    Arc::make_mut(&mut request.user).name = "system:kube-controller-manager".to_owned();
    let body = Decoded {
        value: object.clone(),
        duplicates: Vec::new(),
    };
    let namespace = object.meta_str("namespace");
    let created = Box::pin(registry.writer.create(&endpoint, namespace, body, &request)).await;
    match (&created, made_for) {
        (Ok(_) | Err(ApiError::NamespaceTerminating(_) | ApiError::AlreadyExists { .. }), _) => {}
        (Err(refusal), Some(owner)) => {
            let message = format!("Error creating: {refusal}");
            warn_about(registry, actor.clone(), owner, "FailedCreate", &message).await;
        }
        (Err(refusal), None) => tracing::warn!(%refusal, "a stand-in was not created"),
    }
    created.map(drop)
}
