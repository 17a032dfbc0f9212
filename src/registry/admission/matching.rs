//! Which requests a webhook, a policy or a binding asks for, and how it is shown their objects.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Converter, Review};
use crate::codec::Decoded;
use crate::meta::{ApiError, LabelSelector, Lookup, ObjectKey};
use crate::registry::write::intake::Source;
use crate::registry::write::payload::decode_payload;
use crate::registry::{FieldValidation, ResourceType};
use crate::store::Store;

pub(super) struct Matcher {
    rules: Vec<Rule>,
    exclusions: Vec<Rule>,
    matches_equivalent_versions: bool,
    namespaces: LabelSelector,
    objects: LabelSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    operations: Vec<String>,
    api_groups: Vec<String>,
    api_versions: Vec<String>,
    resources: Vec<String>,
    resource_names: Vec<String>,
    scope: String,
}

impl Matcher {
    /// `holder` is a webhook or a `MatchResources`. It was defaulted and validated when it was stored.
    pub(super) fn read(holder: &Value, rules_field: &str) -> Self {
        let selector = |field| LabelSelector::from_json(holder.at(field)).unwrap_or_default();
        let rules = |field: &str| Vec::<Rule>::deserialize(&holder[field]).unwrap_or_default();
        Self {
            rules: rules(rules_field),
            exclusions: rules("excludeResourceRules"),
            matches_equivalent_versions: holder["matchPolicy"] != "Exact",
            namespaces: selector("namespaceSelector"),
            objects: selector("objectSelector"),
        }
    }

    pub(super) fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    /// The version in which the rules ask for the request: the request's own, or else an equivalent one.
    /// Without a `name`, the rules count as if they listed no names.
    pub(super) fn version_for<'a>(
        &self,
        review: &Review<'a>,
        name: Option<&str>,
    ) -> Option<&'a ResourceType> {
        self.first_match(&self.rules, review, name)
    }

    pub(super) fn excludes(&self, review: &Review, name: &str) -> bool {
        self.first_match(&self.exclusions, review, Some(name))
            .is_some()
    }

    fn first_match<'a>(
        &self,
        rules: &[Rule],
        review: &Review<'a>,
        name: Option<&str>,
    ) -> Option<&'a ResourceType> {
        let own: &ResourceType = review.endpoint;
        if rules.iter().any(|rule| rule.matches(review, own, name)) {
            return Some(own);
        }
        let versions = &review.endpoint.versions.all;
        let mut rules = rules.iter().filter(|_| self.matches_equivalent_versions);
        rules.find_map(|rule| {
            versions
                .iter()
                .find(|version| rule.matches(review, version, name))
        })
    }

    /// Whether both selectors match. Either the new or the old object may have the labels. A Namespace is
    /// judged by its own labels, and other cluster-scoped objects pass every `namespaceSelector`.
    pub(super) async fn selects(
        &self,
        store: &Store,
        review: &Review<'_>,
        key: &ObjectKey,
        [new, old]: [&Value; 2],
    ) -> Result<bool, ApiError> {
        let has_labels =
            |object: &Value| !object.is_null() && self.objects.matches(&labels_of(object));
        if !has_labels(new) && !has_labels(old) {
            return Ok(false);
        }
        let labels = match &*key.namespace {
            _ if self.namespaces.is_empty() => return Ok(true),
            _ if key.resource.is_namespaces() => labels_of(if new.is_null() { old } else { new }),
            "" => return Ok(true),
            name => labels_of(&review.request.namespace(store, name).await?),
        };
        Ok(self.namespaces.matches(&labels))
    }
}

pub(super) fn labels_of(object: &Value) -> BTreeMap<String, String> {
    Deserialize::deserialize(&object["metadata"]["labels"]).unwrap_or_default()
}

impl Rule {
    fn matches(&self, review: &Review, version: &ResourceType, name: Option<&str>) -> bool {
        let covers = |listed: &str, wanted: &str| listed == "*" || listed == wanted;
        let lists =
            |list: &[String], wanted: &str| list.iter().any(|listed| covers(listed, wanted));
        let is_resource = |listed: &String| {
            let (plural, subresource) = listed.split_once('/').unwrap_or((listed, ""));
            covers(plural, version.resource.plural()) && covers(subresource, review.subresource)
        };
        let names = &self.resource_names;
        let scope = if version.namespaced {
            "Namespaced"
        } else {
            "Cluster"
        };
        (self.scope.is_empty() || covers(&self.scope, scope))
            && lists(&self.operations, review.operation)
            && lists(&self.api_groups, version.group())
            && lists(&self.api_versions, &version.version)
            && self.resources.iter().any(is_resource)
            && (names.is_empty()
                || name.is_none_or(|name| names.iter().any(|listed| listed == name)))
    }
}

/// The new and the old object as the request has them: a write to `scale` is about Scales.
pub(super) fn as_requested(review: &Review, object: &Value) -> [Value; 2] {
    let old = review.old.unwrap_or(&Value::Null);
    [object, old].map(|object| match &review.endpoint.scale {
        Some(paths) if review.subresource == "scale" => paths.scale_of(object),
        _ => object.clone(),
    })
}

/// Converts an object of the endpoint's own kind. Others, such as a Scale, have one version only.
pub(super) async fn in_version(
    version: &ResourceType,
    review: &Review<'_>,
    object: Value,
    converter: &dyn Converter,
) -> Result<Value, ApiError> {
    if object.is_null() || !review.shows_own_kind() || object["apiVersion"] == version.api_version {
        return Ok(object);
    }
    converter
        .convert_one(review.endpoint, object, version)
        .await
}

/// What `object` becomes once a plugin has patched what it was shown of it in `version`. The inner error says
/// that the patched object does not fit its kind.
pub(super) async fn adopt_patched(
    version: &ResourceType,
    review: &Review<'_>,
    object: &Value,
    mut patched: Value,
    validation: FieldValidation,
    converter: &dyn Converter,
) -> Result<Result<Value, ApiError>, ApiError> {
    let mut request = review.request.clone();
    request.validation = validation;
    if review.shows_own_kind() {
        return match version.prune_and_default(&mut patched, &[], Source::Body, &request) {
            Ok(()) => in_version(review.endpoint, review, patched, converter)
                .await
                .map(Ok),
            Err(unfit) => Ok(Err(unfit)),
        };
    }
    let body = Decoded {
        value: patched,
        duplicates: Vec::new(),
    };
    let scale = review.endpoint.scale.as_ref();
    let Some(paths) = scale.filter(|_| review.addressee.is_none()) else {
        return Ok(decode_payload(
            object.text("apiVersion"),
            object.text("kind"),
            body,
            &request,
        ));
    };
    Ok(
        decode_payload("autoscaling/v1", "Scale", body, &request).map(|scale| {
            let mut object = object.clone();
            paths.set_replicas(&mut object, scale.int("spec.replicas").into());
            object
        }),
    )
}
