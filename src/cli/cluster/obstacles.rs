//! What blocks a deletion on Kubernetes, and would not on crdlite.
//!
//! Invariant: every write here is a dry run.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::Method;
use serde_json::{Value, json};

use super::Cluster;
use super::api::{Call, Extent, Pages, is_conversion_fault, parse};
use super::reading::Partial;
use super::release::removal_patch;
use crate::admin::Name;
use crate::admin::why::remedies::{REASON_PLACEHOLDER, command, patch_command};
use crate::admin::why::{Fact, Obstacle};
use crate::lifecycle::{self, Container, Emptying, Graph, Hold, Node, Propagation, Rules};
use crate::meta::{ApiError, GroupResource, Lookup, ObjectKey, Status};

const DRY_RUN: &str = "?dryRun=All";
/// A webhook that hangs makes each dry run slow, so together they get this long.
const DRY_RUN_TIME: Duration = Duration::from_secs(30);
/// How many types of one container have a deletion tried.
const MOST_DELETES_TRIED: usize = 10;
const API_SERVICES: &str = "apiservices.apiregistration.k8s.io";
const WEBHOOK_CONFIGURATIONS: [&str; 2] = [
    "validatingwebhookconfigurations.admissionregistration.k8s.io",
    "mutatingwebhookconfigurations.admissionregistration.k8s.io",
];
const POLICIES: &str = "validatingadmissionpolicies.admissionregistration.k8s.io";

#[derive(Default)]
pub(super) struct DryRuns {
    spent: Duration,
    /// By the name of an APIService: whether another server stands behind it.
    is_aggregated: HashMap<String, bool>,
    /// By the name of a webhook: the configuration that has it, if that can be read.
    configurations: HashMap<String, Option<ObjectKey>>,
}

impl Cluster {
    pub(super) async fn find_obstacles(
        &mut self,
        node: &Arc<Node>,
        object: &Value,
    ) -> Result<Vec<Obstacle>, ApiError> {
        let mut found = Vec::new();
        if let Some(emptying) = Emptying::under(Rules::Kubernetes, node) {
            found.extend(
                self.obstacles_to_cleanup(&emptying, &node.key, object)
                    .await?,
            );
        }
        found.extend(self.try_to_remove_finalizers(node).await);
        if let Some(fault) = self.api.conversion_faults().get(&node.key.resource) {
            found.push(dead_conversion(&node.key.resource, fault));
        }
        let holds = node.holds();
        let is_overdue = node.metadata.deletion_timestamp < Some(jiff::Timestamp::now());
        if holds.contains(&Hold::GracePeriod) && is_overdue {
            found.push(Obstacle {
                fact: Fact::KubeletSilent,
                message: format!(
                    "its grace period is over, but the kubelet on {} has not reported that it stopped",
                    object.text("spec.nodeName")
                ),
                remedy: None,
            });
        }
        if holds.contains(&Hold::Dependents(Propagation::Foreground)) {
            found.extend(self.ring_through(node).await?);
        }
        Ok(found)
    }

    async fn obstacles_to_cleanup(
        &mut self,
        emptying: &Emptying,
        key: &ObjectKey,
        container: &Value,
    ) -> Result<Vec<Obstacle>, ApiError> {
        let mut found = Vec::new();
        let contents = emptying.first_of(self.contents(key).await?);
        let namespace = emptying.container.namespace(key).unwrap_or_default();
        if emptying.container == Container::Namespace {
            found.extend(self.unavailable_apis().await);
            found.extend(self.dead_conversions_in(namespace).await);
        } else {
            // A CRD's cleanup reads the storage version, which may fail where the preferred one does not.
            let conditions = container.list("status.conditions").iter();
            let mut messages = conditions.map(|condition| condition.text("message"));
            let fault = messages.find(|message| message.contains("conversion webhook for"));
            let resource = GroupResource::from(&*key.name);
            let own = self
                .failure(&resource.key("", ""))
                .filter(|own| is_conversion_fault(own));
            let fault = own.map(|own| own.message.as_str()).or(fault);
            found.extend(fault.map(|fault| dead_conversion(&resource, fault)));
        }
        let mut untouched = Vec::new();
        for (resource, _) in contents {
            let place = resource.key(namespace, "");
            let first = self
                .within(&place, None)
                .find(|node| !node.metadata.is_terminating());
            untouched.extend(first.map(|node| node.key.clone()));
        }
        untouched.truncate(MOST_DELETES_TRIED);
        for key in untouched {
            found.extend(self.try_to_delete(&key).await);
        }
        Ok(found)
    }

    /// The namespace controller finishes no namespace while any API is missing from discovery.
    async fn unavailable_apis(&self) -> Vec<Obstacle> {
        let mut found = Vec::new();
        for api in &self.api.discovery.unavailable {
            let key = GroupResource::from(API_SERVICES).key("", &api.service());
            let service = self.api.get(&key, Extent::Whole).await;
            let service = service.ok().flatten().unwrap_or_default();
            let mut conditions = service.list("status.conditions").iter();
            let why = conditions.find(|condition| condition["type"] == "Available");
            let why = why.map_or(String::new(), |why| format!(": {}", why.text("message")));
            found.push(Obstacle {
                fact: Fact::ApiUnavailable,
                message: format!(
                    "no namespace can go while the aggregated API {}/{} is unavailable{why}",
                    api.group, api.version
                ),
                remedy: Some(command(&["kubectl", "delete"], &Name::from(&key), &[])),
            });
        }
        found
    }

    /// Lists as the namespace controller does: in the preferred version, and in that namespace alone.
    async fn dead_conversions_in(&self, namespace: &str) -> Vec<Obstacle> {
        let mut found = Vec::new();
        let mut resources = Vec::from_iter(self.api.conversion_faults().into_keys());
        resources.sort_unstable();
        for resource in resources {
            let served = self.api.served(&resource).ok();
            let Some(served) = served.filter(|served| served.known.namespaced) else {
                continue;
            };
            let place = resource.key(namespace, "");
            let mut pages = Pages::new(&self.api, &place, Extent::Metadata);
            pages.version = served.known.versions.first().map(String::as_str);
            if let Err(status) = pages.next::<Partial>().await
                && is_conversion_fault(&status)
            {
                found.push(dead_conversion(&resource, &status.message));
            }
        }
        found
    }

    /// Kubernetes breaks a ring only as it begins a deletion, so one whose members all wait already stays.
    async fn ring_through(&mut self, node: &Node) -> Result<Option<Obstacle>, ApiError> {
        if !lifecycle::is_in_ring(self, &node.key).await? {
            return Ok(None);
        }
        // Every member gets the same remedy.
        let cuts = lifecycle::break_rings(self, std::slice::from_ref(&node.key)).await?;
        let flags = [
            "--finalizer",
            "foregroundDeletion",
            "--reason",
            REASON_PLACEHOLDER,
        ];
        Ok(cuts.first().map(|cut| Obstacle {
            fact: Fact::Ring,
            message: "it is in a ring of foreground deletions that wait for one another".to_owned(),
            remedy: Some(command(
                &["crdlite", "release"],
                &Name::from(&cut.target.key),
                &flags,
            )),
        }))
    }

    /// The first finalizer whose removal the server would refuse or undo.
    async fn try_to_remove_finalizers(&mut self, node: &Node) -> Option<Obstacle> {
        for finalizer in &node.metadata.finalizers {
            let patch = removal_patch(&node.metadata, finalizer);
            let call = Call::write(Method::PATCH, DRY_RUN, &patch);
            let what = format!("the removal of {finalizer}");
            match self.dry_run(&node.key, &call).await? {
                Ok(after)
                    if after
                        .texts("metadata.finalizers")
                        .any(|name| name == finalizer) =>
                {
                    return Some(Obstacle {
                        fact: Fact::WriteRefused,
                        message: format!("a mutating webhook undoes {what}"),
                        remedy: None,
                    });
                }
                Ok(_) => {}
                Err(status) => {
                    let exemption = json!({
                        "name": "except-terminating-objects",
                        "expression": "oldObject == null || !has(oldObject.metadata.deletionTimestamp)",
                    });
                    return self.refusal(&node.key, &what, status, exemption).await;
                }
            }
        }
        None
    }

    /// The deletes of Kubernetes' controllers pass admission like anyone's.
    pub(super) async fn try_to_delete(&mut self, key: &ObjectKey) -> Option<Obstacle> {
        // With a body, the server ignores the query.
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "dryRun": ["All"]});
        let call = Call::write(Method::DELETE, DRY_RUN, &options);
        let status = self.dry_run(key, &call).await?.err()?;
        let (field, value) = match &*key.namespace {
            "" => ("name", &key.name),
            _ => ("namespace", &key.namespace),
        };
        let exemption = json!({
            "name": format!("except-deletes-{}", crate::meta::digest(value.as_bytes()).unsigned_abs()),
            "expression": format!(
                "request.operation != \"DELETE\" || !has(oldObject.metadata.{field}) || oldObject.metadata.{field} != {}",
                Value::from(&**value)
            ),
        });
        let what = format!("the deletion of {}", Name::from(key));
        self.refusal(key, &what, status, exemption).await
    }

    /// None if it was not tried.
    async fn dry_run(
        &mut self,
        key: &ObjectKey,
        call: &Call<'_>,
    ) -> Option<Result<Value, Box<Status>>> {
        if self.is_aggregated(&key.resource).await {
            return None;
        }
        if self.dry_runs.spent > DRY_RUN_TIME {
            self.note_unread("no time was left for a dry run on them", &key.resource);
            return None;
        }
        let started = Instant::now();
        let answer = self.api.call(key, call).await;
        self.dry_runs.spent += started.elapsed();
        Some(answer.and_then(|body| parse(&body)))
    }

    /// Nothing obliges an aggregated server to know what a dry run is, so it gets none.
    async fn is_aggregated(&mut self, resource: &GroupResource) -> bool {
        let served = self.api.served(resource).ok();
        let custom = served.filter(|served| served.known.is_custom);
        let Some(version) = custom.and_then(|served| served.known.versions.first()) else {
            return false;
        };
        let name = format!("{version}.{}", resource.group());
        if let Some(known) = self.dry_runs.is_aggregated.get(&name) {
            return *known;
        }
        let key = GroupResource::from(API_SERVICES).key("", &name);
        let service = self.api.get(&key, Extent::Whole).await.ok().flatten();
        let is_aggregated = service.is_some_and(|service| service.has("spec.service"));
        self.dry_runs.is_aggregated.insert(name, is_aggregated);
        is_aggregated
    }

    /// The remedy adds the `exemption` to the match conditions of the webhook or the policy, which goes on
    /// guarding everything else.
    async fn refusal(
        &mut self,
        key: &ObjectKey,
        what: &str,
        status: Box<Status>,
        exemption: Value,
    ) -> Option<Obstacle> {
        let between = |before: &str, after: char| {
            let (_, rest) = status.message.split_once(before)?;
            Some(rest.split_once(after)?.0.to_owned())
        };
        let webhook =
            between("admission webhook \"", '"').or(between("failed calling webhook \"", '"'));
        let mut remedy = None;
        if let Some(webhook) = webhook {
            let patch = json!({"webhooks": [{"name": webhook, "matchConditions": [exemption]}]});
            let holder = self.configuration_of(&webhook).await;
            remedy = holder.map(|key| patch_command(&Name::from(&key), "strategic", &patch));
        } else if let Some(policy) = between("ValidatingAdmissionPolicy '", '\'') {
            let patch = json!({"spec": {"matchConditions": [exemption]}});
            let policy = GroupResource::from(POLICIES).key("", &policy);
            remedy = Some(patch_command(&Name::from(&policy), "strategic", &patch));
        } else if matches!(status.code, 404 | 409) || is_conversion_fault(&status) {
            return None;
        } else if status.code == 403 {
            let why = "you may not change them, so no dry run shows whether admission refuses";
            self.note_unread(why, &key.resource);
            return None;
        } else if status.code != 422 {
            self.note_unread(
                format!("a dry run failed: {}", status.message),
                &key.resource,
            );
            return None;
        }
        Some(Obstacle {
            fact: Fact::WriteRefused,
            message: format!("the server refuses {what}: {}", status.message),
            remedy,
        })
    }

    async fn configuration_of(&mut self, webhook: &str) -> Option<ObjectKey> {
        if let Some(known) = self.dry_runs.configurations.get(webhook) {
            return known.clone();
        }
        let mut found = None;
        for resource in WEBHOOK_CONFIGURATIONS.map(GroupResource::from) {
            let place = resource.key("", "");
            let mut pages = Pages::new(&self.api, &place, Extent::Whole);
            while found.is_none()
                && let Ok(Some(page)) = pages.next::<Value>().await
            {
                let has_it = |each: &&Value| {
                    each.list("webhooks")
                        .iter()
                        .any(|own| own["name"] == webhook)
                };
                let holder = page.iter().find(has_it);
                found = holder.map(|holder| resource.key("", holder.text("metadata.name")));
            }
        }
        let configurations = &mut self.dry_runs.configurations;
        configurations.insert(webhook.to_owned(), found.clone());
        found
    }
}

fn dead_conversion(resource: &GroupResource, fault: &str) -> Obstacle {
    let definition = GroupResource::definitions().key("", resource.as_str());
    let patch = json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}});
    Obstacle {
        fact: Fact::ConversionHookFailed,
        message: format!(
            "controllers cannot read {resource}: {fault} (if you turn the webhook off, every \
            object of the type is served unconverted)"
        ),
        remedy: Some(patch_command(&Name::from(&definition), "merge", &patch)),
    }
}
