//! One webhook of a configuration, and the requests that it asks for.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::Review;
use crate::meta::{LabelSelector, Lookup};
use crate::registry::ResourceType;
use crate::schema::Condition;

pub(super) struct Hook {
    pub name: String,
    pub is_mutating: bool,
    pub client_config: Value,
    /// `v1` or `v1beta1`, whichever the hook lists first.
    pub review_version: &'static str,
    pub timeout: Duration,
    pub ignores_failure: bool,
    pub wants_reinvocation: bool,
    pub namespaces: LabelSelector,
    pub conditions: Vec<Condition>,
    objects: LabelSelector,
    rules: Vec<Rule>,
    matches_equivalent_versions: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    resources: Vec<String>,
    scope: String,
}

impl Hook {
    /// The entry was defaulted and validated when it was stored.
    pub(super) fn read(hook: &Value, is_mutating: bool) -> Self {
        let selector = |field| LabelSelector::from_json(hook.at(field)).unwrap_or_default();
        let known = |listed| ["v1", "v1beta1"].into_iter().find(|known| *known == listed);
        let conditions = hook.list("matchConditions").iter();
        Self {
            name: hook.text("name").to_owned(),
            is_mutating,
            client_config: hook["clientConfig"].clone(),
            review_version: hook
                .texts("admissionReviewVersions")
                .find_map(known)
                .unwrap_or("v1"),
            timeout: Duration::from_secs(hook.int("timeoutSeconds").unsigned_abs()),
            ignores_failure: hook["failurePolicy"] == "Ignore",
            wants_reinvocation: hook["reinvocationPolicy"] == "IfNeeded",
            namespaces: selector("namespaceSelector"),
            conditions: conditions
                .map(|condition| Condition::compile(condition.text("expression").trim()))
                .collect(),
            objects: selector("objectSelector"),
            rules: Deserialize::deserialize(&hook["rules"]).unwrap_or_default(),
            matches_equivalent_versions: hook["matchPolicy"] == "Equivalent",
        }
    }

    /// The version in which its rules ask for the request: the request's own, or else an equivalent one.
    pub(super) fn version_for<'a>(&self, review: &Review<'a>) -> Option<&'a ResourceType> {
        let own: &ResourceType = review.endpoint;
        if self.rules.iter().any(|rule| rule.matches(review, own)) {
            return Some(own);
        }
        let versions = &review.endpoint.versions.all;
        let mut rules = self
            .rules
            .iter()
            .filter(|_| self.matches_equivalent_versions);
        rules.find_map(|rule| {
            versions
                .iter()
                .find(|version| rule.matches(review, version))
        })
    }

    /// Either the new or the old object may have the labels.
    pub(super) fn selects(&self, objects: [&Value; 2]) -> bool {
        let mut present = objects.into_iter().filter(|object| !object.is_null());
        present.any(|object| self.objects.matches(&labels_of(object)))
    }
}

pub(super) fn labels_of(object: &Value) -> BTreeMap<String, String> {
    Deserialize::deserialize(&object["metadata"]["labels"]).unwrap_or_default()
}

impl Rule {
    fn matches(&self, review: &Review, version: &ResourceType) -> bool {
        let covers = |listed: &str, wanted: &str| listed == "*" || listed == wanted;
        let lists =
            |list: &[String], wanted: &str| list.iter().any(|listed| covers(listed, wanted));
        let is_resource = |listed: &String| {
            let (plural, subresource) = listed.split_once('/').unwrap_or((listed, ""));
            covers(plural, version.resource.plural()) && covers(subresource, review.subresource)
        };
        let scope = if version.namespaced {
            "Namespaced"
        } else {
            "Cluster"
        };
        covers(&self.scope, scope)
            && lists(&self.operations, review.operation)
            && lists(&self.api_groups, version.group())
            && lists(&self.api_versions, &version.version)
            && self.resources.iter().any(is_resource)
    }
}
