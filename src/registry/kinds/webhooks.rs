//! The defaults and checks of the admission webhook configurations.

use std::collections::HashSet;

use super::check::Field;
use super::defaults::Defaults;
use super::defaults::Fill::{Int, Object, Text, Within};
use super::kind::{GENERATIONAL, Kind};
use crate::meta::{Lookup, names};
use crate::schema::Condition;
use crate::schema::definition::{validate_client_config, validate_review_versions};

const MAX_CONDITIONS: usize = 64;

const WEBHOOK: Defaults = &[
    ("failurePolicy", Text("Fail")),
    ("matchPolicy", Text("Equivalent")),
    ("namespaceSelector", Object),
    ("objectSelector", Object),
    ("rules.*.scope", Text("*")),
    ("timeoutSeconds", Int(10)),
    ("clientConfig.service.port", Int(443)),
];

pub(super) const VALIDATING: Kind = Kind {
    put_needs_version: true,
    defaults: &[("webhooks.*", Within(WEBHOOK))],
    check: check_webhooks,
    ..GENERATIONAL
};

pub(super) const MUTATING: Kind = Kind {
    defaults: &[
        ("webhooks.*", Within(WEBHOOK)),
        ("webhooks.*.reinvocationPolicy", Text("Never")),
    ],
    ..VALIDATING
};

fn check_webhooks(configuration: &Field) {
    let mut seen = HashSet::new();
    for hook in configuration.items("webhooks") {
        check_webhook(&hook);
        hook.get("name").unique(&mut seen);
    }
}

fn check_webhook(hook: &Field) {
    let name = hook.get("name");
    name.required()
        .named(|name| match names::dns_subdomain(name) {
            faults if !faults.is_empty() => vec![faults.join(",")],
            _ if name.split('.').count() < 3 => {
                vec!["should be a domain with at least three segments separated by dots".to_owned()]
            }
            _ => Vec::new(),
        });
    hook.items("rules").for_each(|rule| check_rule(&rule));
    hook.get("failurePolicy")
        .exactly_one_of(&["Fail", "Ignore"]);
    hook.get("matchPolicy")
        .exactly_one_of(&["Equivalent", "Exact"]);
    match hook.find("sideEffects") {
        Some(effects) => effects.exactly_one_of(&["None", "NoneOnDryRun"]),
        None => hook
            .get("sideEffects")
            .missing("must specify one of None, NoneOnDryRun"),
    }
    if !(1..=30).contains(&hook.value.int("timeoutSeconds")) {
        hook.get("timeoutSeconds")
            .invalid("the timeout value must be between 1 and 30 seconds");
    }
    hook.get("namespaceSelector").selector();
    hook.get("objectSelector").selector();
    if let Some(policy) = hook.find("reinvocationPolicy") {
        policy.exactly_one_of(&["IfNeeded", "Never"]);
    }
    let client = hook.get("clientConfig");
    validate_client_config(client.value, &client.path)
        .into_iter()
        .for_each(|error| hook.report(error));
    check_conditions(hook);
    let (versions, mut errors) = (hook.get("admissionReviewVersions"), Vec::new());
    match versions.value.list("") {
        [] => versions.missing("must specify one of v1, v1beta1"),
        given => validate_review_versions(given, &versions.path, &mut errors),
    }
    errors.into_iter().for_each(|error| hook.report(error));
}

fn check_rule(rule: &Field) {
    check_list(&rule.get("operations"), "*", "operations");
    for operation in rule.items("operations") {
        operation.exactly_one_of(&["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]);
    }
    check_list(&rule.get("apiGroups"), "*", "API groups");
    check_list(&rule.get("apiVersions"), "*", "API versions");
    for version in rule.items("apiVersions") {
        version.required();
    }
    check_resources(&rule.get("resources"));
    rule.get("scope")
        .exactly_one_of(&["*", "Cluster", "Namespaced"]);
}

fn check_list(list: &Field, wildcard: &str, what: &str) {
    match list.value.list("") {
        [] => list.missing(""),
        [_] => {}
        several if several.iter().any(|item| item == wildcard) => {
            list.invalid(format!(
                "if '{wildcard}' is present, must not specify other {what}"
            ));
        }
        _ => {}
    }
}

/// As in Kubernetes, an entry clashes only with the wildcards before it.
fn check_resources(resources: &Field) {
    let (mut earlier, mut last_plain) = (HashSet::new(), None);
    for entry in resources.items("") {
        match entry.required().text().split_once('/') {
            Some((resource, subresource)) => {
                for wildcard in [format!("{resource}/*"), format!("*/{subresource}")] {
                    if earlier.contains(wildcard.as_str()) {
                        entry.invalid(format!(
                            "if '{wildcard}' is present, must not specify {}",
                            entry.text()
                        ));
                    }
                }
            }
            None if entry.is_set() => last_plain = Some(entry.text()),
            None => {}
        }
        earlier.insert(entry.text());
    }
    check_list(resources, "*/*", "resources");
    if earlier.contains("*") && last_plain != Some("*") {
        resources
            .invalid("if '*' is present, must not specify other resources without subresources");
    }
}

fn check_conditions(hook: &Field) {
    let count = hook.value.list("matchConditions").len();
    if count > MAX_CONDITIONS {
        return hook.report(
            hook.get("matchConditions")
                .path
                .too_many(count, MAX_CONDITIONS as i64),
        );
    }
    let mut seen = HashSet::new();
    for condition in hook.items("matchConditions") {
        let expression = condition.get("expression");
        match expression.text().trim() {
            "" => expression.missing(""),
            source => expression.complain(source, |source| {
                Condition::compile(source).fault().into_iter().collect()
            }),
        }
        condition
            .get("name")
            .required()
            .named(names::qualified_name)
            .unique(&mut seen);
    }
}
