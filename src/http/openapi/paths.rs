//! The OpenAPI paths and operations of one type.

use serde_json::{Map, Value, json};

use super::builtin::KINDS;
use super::dialect::{Dialect, custom_name, meta_name, record_name};
use crate::http::discovery::{GroupVersionKind, Published, subresource_facts};
use crate::schema::builtin::Record;

const FORMATS: &[&str] = &["application/json", "application/yaml"];
const PATCHES: &[&str] = &[
    "application/json-patch+json",
    "application/merge-patch+json",
    "application/apply-patch+yaml",
];
/// kubectl sends a strategic merge patch only for a type that lists this.
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

const WRITE_OPTIONS: &[&str] = &["dryRun", "fieldManager", "fieldValidation"];
const PATCH_OPTIONS: &[&str] = &["dryRun", "fieldManager", "fieldValidation", "force"];
const DELETE_OPTIONS: &[&str] = &[
    "dryRun",
    "gracePeriodSeconds",
    "orphanDependents",
    "propagationPolicy",
];
const SELECTORS: &[&str] = &["fieldSelector", "labelSelector"];
const LIST_OPTIONS: &[&str] = &[
    "allowWatchBookmarks",
    "continue",
    "limit",
    "resourceVersion",
    "resourceVersionMatch",
    "sendInitialEvents",
    "timeoutSeconds",
    "watch",
];

/// The name of the definition of a type, and of its list.
pub(super) fn definition_names(published: &Published<'_>) -> (String, String) {
    let custom = |kind| custom_name(published.group, published.version, kind);
    match published.builtin.map(|kind| record_name(kind.record())) {
        Some(name) => (name.clone(), name + "List"),
        None => (custom(published.kind), custom(published.list_kind)),
    }
}

pub(super) fn paths(dialect: Dialect, published: &Published<'_>) -> Map<String, Value> {
    let (root, plural) = (published.root(), published.plural);
    let (scope, collection) = if published.namespaced {
        (
            "Namespaced",
            format!("/{root}/namespaces/{{namespace}}/{plural}"),
        )
    } else {
        ("", format!("/{root}/{plural}"))
    };
    let (definition, list) = definition_names(published);
    let own = Route {
        dialect,
        published,
        kind: published.own_kind(),
        definition: &definition,
        list: &list,
        noun: format!("{scope}{}", published.kind),
    };
    // What a terminating type still serves is a matter for discovery.
    let serving = Published {
        terminating: false,
        ..published.clone()
    };
    let served = |verbs: &[&'static str]| -> Vec<&str> {
        let verbs = verbs.iter().copied();
        verbs
            .filter(|verb| serving.verbs().contains(verb))
            .collect()
    };

    let mut paths = Map::new();
    let object = format!("{collection}/{{name}}");
    own.add(
        &mut paths,
        &collection,
        &served(&["list", "create", "deletecollection"]),
    );
    own.add(
        &mut paths,
        &object,
        &served(&["get", "update", "patch", "delete"]),
    );
    if published.namespaced {
        let noun = format!("{}ForAllNamespaces", published.kind);
        Route { noun, ..own }.add(&mut paths, &format!("/{root}/{plural}"), &served(&["list"]));
    }
    for name in &published.subresources {
        let (verbs, foreign) = subresource_facts(name);
        let record = foreign.and_then(|kind| Record::of_kind(kind.group, kind.version, kind.kind));
        let route = Route {
            kind: foreign.unwrap_or(own.kind),
            definition: &record.map_or_else(|| definition.clone(), record_name),
            noun: own.noun.clone() + &camel_case(name),
            ..own
        };
        route.add(&mut paths, &format!("{object}/{name}"), verbs);
    }
    paths
}

/// What the operations on one path have in common.
struct Route<'a> {
    dialect: Dialect,
    published: &'a Published<'a>,
    kind: GroupVersionKind<'a>,
    definition: &'a str,
    list: &'a str,
    /// The end of an operation's id, such as `NamespacedPodStatus`.
    noun: String,
}

impl Route<'_> {
    fn add(&self, paths: &mut Map<String, Value>, path: &str, verbs: &[&str]) {
        if verbs.is_empty() {
            return;
        }
        let variables = path
            .split('/')
            .filter_map(|s| s.strip_prefix('{')?.strip_suffix('}'));
        let parameters = variables.map(|name| self.parameter(name, "path"));
        let mut item = json!({"parameters": Value::from_iter(parameters)});
        for verb in verbs {
            let (method, operation) = self.operation(verb);
            item[method] = operation;
        }
        paths.insert(path.to_owned(), item);
    }

    fn operation(&self, verb: &str) -> (&'static str, Value) {
        let (own, list) = (self.definition, self.list);
        let [status, patch, options] = &["Status", "Patch", "DeleteOptions"].map(meta_name);
        #[rustfmt::skip]
        let (method, action, id, query, body, answer): (_, _, _, &[&[&str]], Option<&str>, &str) = match verb {
            "list" => ("get", "list", "list", &[SELECTORS, LIST_OPTIONS], None, list),
            "create" => ("post", "post", "create", &[WRITE_OPTIONS], Some(own), own),
            "update" => ("put", "put", "replace", &[WRITE_OPTIONS], Some(own), own),
            "patch" => ("patch", "patch", "patch", &[PATCH_OPTIONS], Some(patch), own),
            "delete" => ("delete", "delete", "delete", &[DELETE_OPTIONS], Some(options), status),
            "deletecollection" => ("delete", verb, "delete", &[SELECTORS, DELETE_OPTIONS], Some(options), list),
            _ => ("get", "get", "read", &[&["resourceVersion"]], None, own),
        };
        let group = match self.published.group {
            "" => "core",
            group => group.trim_end_matches(".k8s.io"),
        };
        let api = camel_case(group) + &camel_case(self.published.version);
        let whole = if verb == "deletecollection" {
            "Collection"
        } else {
            ""
        };
        let query = query.iter().copied().flatten();
        let mut parameters: Vec<_> = query.map(|name| self.parameter(name, "query")).collect();
        let mut operation = json!({
            "operationId": format!("{id}{api}{whole}{}", self.noun),
            "x-kubernetes-action": action,
            KINDS: self.kind,
        });
        let (code, meaning) = if verb == "create" {
            ("201", "Created")
        } else {
            ("200", "OK")
        };
        let mut response = json!({"description": meaning});
        let (accepted, required) = (self.accepted_formats(verb), method != "delete");
        match self.dialect {
            Dialect::V2 => {
                operation["consumes"] = accepted.into();
                operation["produces"] = FORMATS.into();
                response["schema"] = self.dialect.reference(answer);
                parameters.extend(body.map(|body| {
                    let schema = self.dialect.reference(body);
                    json!({"name": "body", "in": "body", "required": required, "schema": schema})
                }));
            }
            Dialect::V3 => {
                response["content"] = self.content(FORMATS, answer);
                if let Some(body) = body {
                    let content = self.content(&accepted, body);
                    operation["requestBody"] = json!({"content": content, "required": required});
                }
            }
        }
        operation["parameters"] = Value::Array(parameters);
        operation["responses"][code] = response;
        (method, operation)
    }

    fn accepted_formats(&self, verb: &str) -> Vec<&'static str> {
        match (verb, self.published.builtin) {
            ("patch", Some(_)) => [PATCHES, &[STRATEGIC_PATCH]].concat(),
            ("patch", None) => PATCHES.to_vec(),
            _ => FORMATS.to_vec(),
        }
    }

    fn content(&self, formats: &[&str], definition: &str) -> Value {
        let schema = json!({"schema": self.dialect.reference(definition)});
        formats
            .iter()
            .map(|&format| (format, schema.clone()))
            .collect()
    }

    fn parameter(&self, name: &str, place: &str) -> Value {
        let kind = match name {
            "force"
            | "orphanDependents"
            | "allowWatchBookmarks"
            | "sendInitialEvents"
            | "watch" => "boolean",
            "gracePeriodSeconds" | "limit" | "timeoutSeconds" => "integer",
            _ => "string",
        };
        let mut parameter = match self.dialect {
            Dialect::V2 => json!({"name": name, "in": place, "type": kind}),
            Dialect::V3 => json!({"name": name, "in": place, "schema": {"type": kind}}),
        };
        if place == "path" {
            parameter["required"] = true.into();
        }
        parameter
    }
}

/// `cert-manager.io` is `CertManagerIo`.
fn camel_case(name: &str) -> String {
    let letters = name.split(['.', '-']).flat_map(|word| {
        let mut rest = word.chars();
        let first = rest.next().map(|letter| letter.to_ascii_uppercase());
        first.into_iter().chain(rest)
    });
    letters.collect()
}
