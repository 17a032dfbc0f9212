//! `crdlite release` on another cluster: an ordinary patch under a version check, and an Event for the record.

use std::sync::Arc;

use axum::http::Method;
use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Cluster;
use super::api::{Api, CONCURRENCY, Call, Extent, Freshness, Pages, parse, send, unreachable};
use super::reading::{Partial, node_with};
use crate::admin::release::{Reach, Record, ReleaseRequest, Released};
use crate::admin::source::Source;
use crate::admin::text::counted;
use crate::admin::{Name, blockers};
use crate::cli::report::Bar;
use crate::lifecycle::{self, Container, Graph, Hold, Links, MOST_OBJECTS, Node, Propagation};
use crate::meta::{
    ApiError, GroupResource, Lookup, Metadata, Object, ObjectKey, Status, format_time, shortened,
};

const EVENT_REASON: &str = "FinalizerReleased";
/// The Event's annotation that holds the record as JSON.
const RECORD: &str = "lifecycle.crdlite/release";
/// With room for the mark of a cut, within the 1,024 that Kubernetes allows.
const MAX_EVENT_MESSAGE_BYTES: usize = 900;
/// How often an object that others keep writing is read again.
const MOST_ATTEMPTS: usize = 10;

/// What a release would change. Making it changes nothing.
pub(in crate::cli) struct Plan {
    key: ObjectKey,
    targets: Vec<Arc<Node>>,
    incomplete: bool,
    /// What it would strand or destroy.
    pub warnings: Vec<String>,
}

impl Cluster {
    pub(in crate::cli) async fn plan_release(
        &mut self,
        request: &ReleaseRequest,
    ) -> Result<Plan, ApiError> {
        self.freshness = Freshness::Latest;
        let key = request.key_among(self.types())?;
        request.check(&key)?;
        let mut plan = Plan {
            key: key.clone(),
            targets: Vec::new(),
            incomplete: false,
            warnings: Vec::new(),
        };
        if request.from == Reach::All {
            plan.targets = self.selected(&key, request).await?;
            plan.targets.retain(|node| node.metadata.is_terminating());
        } else {
            self.add_targets_from_object(&mut plan, request).await?;
        }
        plan.targets
            .retain(|node| has_finalizer(node, &request.finalizer));
        for target in &plan.targets {
            plan.warnings
                .extend(self.harm_of(target, &request.finalizer).await?);
        }
        Ok(plan)
    }

    async fn add_targets_from_object(
        &mut self,
        plan: &mut Plan,
        request: &ReleaseRequest,
    ) -> Result<(), ApiError> {
        let key = &plan.key;
        let conflict = |why: String| ApiError::Conflict {
            key: key.clone(),
            why,
        };
        self.require_readable(key).await?;
        let node = self.nodes.get(key).cloned();
        let node = node.ok_or_else(|| ApiError::NotFound(key.clone()))?;
        let root = self
            .terminating_among(std::slice::from_ref(key))
            .await?
            .pop();
        let root = root.ok_or_else(|| conflict("it is not being deleted".to_owned()))?;
        match request.from {
            Reach::Instances => {
                let place = GroupResource::from(&*key.name).key("", "");
                plan.targets = self.selected(&place, request).await?;
            }
            Reach::Blockers => {
                let (found, is_cut) = blockers::all(self, root).await?;
                let keys = Vec::from_iter(found.into_iter().map(|blocker| blocker.key));
                plan.targets = self.objects(&keys).await?;
                plan.incomplete = is_cut;
            }
            _ if has_finalizer(&node, &request.finalizer) => plan.targets.push(node),
            _ => {
                let has = [&node.metadata.finalizers[..], &node.spec_finalizers].concat();
                let why = format!(
                    "it has no finalizer {:?}; it has [{}]",
                    request.finalizer,
                    has.join(", ")
                );
                return Err(conflict(why));
            }
        }
        Ok(())
    }

    /// The objects of a place that the request's selector chooses and that may have its finalizer.
    async fn selected(
        &mut self,
        place: &ObjectKey,
        request: &ReleaseRequest,
    ) -> Result<Vec<Arc<Node>>, ApiError> {
        let api = self.api.clone();
        let mut pages = Pages::new(&api, place, Extent::Metadata);
        if !request.selector.is_empty() {
            pages.parameters.push(("labelSelector", &request.selector));
        }
        let is_namespaces = place.resource.is_namespaces();
        let mut nodes = Vec::new();
        while let Some(page) = pages.next::<Partial>().await? {
            for Partial { metadata } in page {
                if is_namespaces || metadata.has_finalizer(&request.finalizer) {
                    nodes.push(Arc::new(node_with(&place.resource, metadata)));
                }
            }
        }
        if is_namespaces {
            // Their specs have finalizers too.
            let keys = Vec::from_iter(nodes.iter().map(|node| node.key.clone()));
            return self.objects(&keys).await;
        }
        Ok(nodes)
    }

    /// What is lost if a finalizer of Kubernetes' own goes before its work is done.
    async fn harm_of(&mut self, node: &Node, finalizer: &str) -> Result<Option<String>, ApiError> {
        let name = Name::from(&node.key);
        let mut holds = node.holds().into_iter();
        match holds.find(|hold| hold.finalizer() == Some(finalizer)) {
            Some(Hold::Contents(_)) => {
                let earlier = std::mem::take(&mut self.unread);
                let contents = self.contents(&node.key).await?;
                let is_unknown = !self.unread.is_empty();
                self.unread.extend(earlier);
                let count = contents.iter().map(|(_, count)| *count as usize).sum();
                let what = match (count, is_unknown) {
                    (0, false) => return Ok(None),
                    (0, true) => "whatever could not be read".to_owned(),
                    (count, _) => counted(count, "object"),
                };
                Ok(Some(format!(
                    "this strands {what} of {name} in storage, to come back if it is created again"
                )))
            }
            Some(Hold::Dependents(Propagation::Orphan)) => {
                let owner = [node.identity()];
                let found = lifecycle::dependents(self, &owner, Links::All, MOST_OBJECTS).await?;
                let count = found.iter().map(|some| some.found.len()).sum();
                let dependents = counted(count, "dependent");
                Ok((count > 0).then(|| {
                    format!("this lets the collector delete {dependents} that {name} was to orphan")
                }))
            }
            _ => Ok(None),
        }
    }

    /// An error means that no finalizer was released. A failure after the first is part of the answer.
    pub(in crate::cli) async fn release(
        &self,
        plan: Plan,
        request: &ReleaseRequest,
    ) -> Result<Released, ApiError> {
        let mut done = Released {
            object: Name::from(&plan.key),
            finalizer: request.finalizer.clone(),
            released: 0,
            dry_run: request.dry_run,
            incomplete: plan.incomplete,
            failure: None,
            warnings: plan.warnings,
        };
        let releasing = Releasing {
            api: &self.api,
            request,
            user: self.api.user().await,
        };
        let bar = Bar::new("releasing");
        let mut unrecorded = Vec::new();
        let mut failure = None;
        for some in plan.targets.chunks(CONCURRENCY) {
            let patches = Vec::from_iter(some.iter().map(|node| releasing.release(node)));
            for outcome in join_all(patches).await {
                match outcome {
                    Ok(Outcome::Unchanged) => {}
                    Ok(Outcome::Released(record)) => {
                        done.released += 1;
                        unrecorded.extend(record.err());
                    }
                    Err(status) => failure = Some(status),
                }
            }
            if failure.is_some() {
                break;
            }
            bar.show("releasing", done.released as u64, plan.targets.len() as u64);
        }
        if let Some(first) = unrecorded.first() {
            let releases = counted(unrecorded.len(), "release");
            done.warnings
                .push(format!("no Event records {releases}: {}", first.message));
        }
        match failure {
            Some(status) if done.released == 0 => return Err(status.into()),
            failure => done.failure = failure.map(|status| status.message),
        }
        Ok(done)
    }

    /// The records whose Events the cluster still has, oldest first.
    pub(in crate::cli) async fn releases(&self, namespace: &str) -> Result<Vec<Record>, ApiError> {
        let selector = format!("reason={EVENT_REASON}");
        let mut records: Vec<Record> = Vec::new();
        let events = GroupResource::from("events");
        let mut places = vec![events.key(namespace, "")];
        if !matches!(namespace, "" | "default") {
            places.push(events.key("default", ""));
        }
        for (position, place) in places.iter().enumerate() {
            let mut pages = Pages::new(&self.api, place, Extent::Metadata);
            pages.parameters.push(("fieldSelector", &selector));
            loop {
                let page: Vec<Value> = match pages.next().await {
                    Ok(Some(page)) => page,
                    Err(status) if position == 0 || status.code != 403 => return Err(status.into()),
                    Ok(None) | Err(_) => break,
                };
                let texts = page
                    .iter()
                    .filter_map(|event| event["metadata"]["annotations"][RECORD].as_str());
                records.extend(texts.filter_map(|text| serde_json::from_str::<Record>(text).ok()));
            }
        }
        records.sort_by(|a, b| (&a.time, &a.object).cmp(&(&b.time, &b.object)));
        Ok(records)
    }
}

impl Api {
    /// A server older than 1.28 does not tell, and then the kubeconfig's name for the user has to do.
    async fn user(&self) -> String {
        let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let mut call = Call::write(Method::POST, "", &review);
        call.accept = crate::cli::client::JSON;
        let answer = send(&self.client, path, &call).await;
        match answer.and_then(|body| parse::<Value>(&body)) {
            Ok(review) => review.text("status.userInfo.username").to_owned(),
            Err(_) => self.client.context.user_name().to_owned(),
        }
    }
}

enum Outcome {
    /// The object or its finalizer had gone meanwhile.
    Unchanged,
    /// With the outcome of recording it.
    Released(Result<(), Box<Status>>),
}

struct Releasing<'a> {
    api: &'a Api,
    request: &'a ReleaseRequest,
    user: String,
}

impl Releasing<'_> {
    async fn release(&self, node: &Node) -> Result<Outcome, Box<Status>> {
        let mut is_changed = self.remove_from_metadata(node).await?;
        if node.spec_finalizers.contains(&self.request.finalizer) {
            is_changed |= self.remove_from_spec(node).await?;
        }
        Ok(match (is_changed, self.request.dry_run) {
            (false, _) => Outcome::Unchanged,
            (true, true) => Outcome::Released(Ok(())),
            (true, false) => Outcome::Released(self.record(node).await),
        })
    }

    fn query(&self) -> &'static str {
        if self.request.dry_run {
            "?dryRun=All"
        } else {
            ""
        }
    }

    /// The object as it is now. None if it has gone, even if another has its name.
    async fn current(&self, node: &Node, extent: Extent) -> Result<Option<Value>, Box<Status>> {
        let object = self.api.get(&node.key, extent).await?;
        Ok(object.filter(|object| object.meta_str("uid") == node.metadata.uid.as_str()))
    }

    async fn remove_from_metadata(&self, node: &Node) -> Result<bool, Box<Status>> {
        let finalizer = &self.request.finalizer;
        let mut metadata = node.metadata.clone();
        for _ in 0..MOST_ATTEMPTS {
            if !metadata.has_finalizer(finalizer) {
                return Ok(false);
            }
            let patch = removal_patch(&metadata, finalizer);
            let call = Call::write(Method::PATCH, self.query(), &patch);
            match self.api.call(&node.key, &call).await {
                Ok(answer) if parse::<Partial>(&answer)?.metadata.has_finalizer(finalizer) => {
                    let key = node.key.clone();
                    let why = "a mutating webhook put the finalizer back".to_owned();
                    return Err(ApiError::Forbidden { key, why }.to_status().into());
                }
                Ok(_) => return Ok(true),
                Err(status) if matches!(status.code, 404 | 409) => {}
                Err(status) => return Err(status),
            }
            let current = self.current(node, Extent::Metadata).await?;
            metadata = current
                .and_then(|object| object.metadata().ok())
                .unwrap_or_default();
        }
        Err(keeps_changing(node))
    }

    async fn remove_from_spec(&self, node: &Node) -> Result<bool, Box<Status>> {
        let finalizer = &self.request.finalizer;
        let suffix = format!("/finalize{}", self.query());
        for _ in 0..MOST_ATTEMPTS {
            let mut namespace = self.current(node, Extent::Whole).await?.unwrap_or_default();
            if !namespace
                .texts("spec.finalizers")
                .any(|name| name == finalizer)
            {
                return Ok(false);
            }
            Container::remove_spec_finalizer(&mut namespace, finalizer);
            match self
                .api
                .call(&node.key, &Call::write(Method::PUT, &suffix, &namespace))
                .await
            {
                Ok(_) => return Ok(true),
                Err(status) if matches!(status.code, 404 | 409) => {}
                Err(status) => return Err(status),
            }
        }
        Err(keeps_changing(node))
    }

    /// The Event goes beside the object, or to `default` if its namespace is terminating and takes none.
    async fn record(&self, node: &Node) -> Result<(), Box<Status>> {
        let key = &node.key;
        let now = Timestamp::now();
        let record = Record {
            time: format_time(now),
            user: self.user.clone(),
            object: Name::from(key),
            uid: node.metadata.uid.clone(),
            finalizer: self.request.finalizer.clone(),
            reason: self.request.reason.clone(),
        };
        let message = format!(
            "{} released {}: {}",
            record.user, record.finalizer, record.reason
        );
        let known = &self.api.served(&key.resource)?.known;
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": "finalizer-released-", "annotations": {RECORD: json!(record).to_string()}},
            "involvedObject": {
                "apiVersion": known.preferred_api_version(),
                "kind": known.kind,
                "namespace": &*key.namespace,
                "name": &*key.name,
                "uid": record.uid,
            },
            "type": "Warning",
            "reason": EVENT_REASON,
            "action": "Release",
            "message": shortened(message, MAX_EVENT_MESSAGE_BYTES),
            "eventTime": format!("{now:.6}"),
            "reportingComponent": "crdlite",
            "reportingInstance": "crdlite",
        });
        let call = Call::write(Method::POST, "", &event);
        let events = GroupResource::from("events");
        if !key.namespace.is_empty() {
            match self.api.call(&events.key(&key.namespace, ""), &call).await {
                Err(status) if matches!(status.code, 403 | 404) => {}
                answer => return answer.map(drop),
            }
        }
        self.api
            .call(&events.key("default", ""), &call)
            .await
            .map(drop)
    }
}

fn has_finalizer(node: &Node, finalizer: &str) -> bool {
    node.metadata.has_finalizer(finalizer)
        || node.spec_finalizers.iter().any(|own| own == finalizer)
}

/// A merge patch that takes one finalizer from this very version.
pub(super) fn removal_patch(metadata: &Metadata, finalizer: &str) -> Value {
    let kept = Vec::from_iter(metadata.finalizers.iter().filter(|name| *name != finalizer));
    json!({"metadata": {"resourceVersion": metadata.resource_version, "finalizers": kept}})
}

fn keeps_changing(node: &Node) -> Box<Status> {
    unreachable(format!("{} keeps changing", Name::from(&node.key)))
}
