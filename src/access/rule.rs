//! What a request asks for, and whether a rule of a role grants it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::meta::ObjectKey;

/// How many single rights one escalation check may compare.
const MAX_RIGHTS: usize = 100_000;

/// What a caller wants to do. With a `path` it concerns no resource, and the other fields are empty.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Attributes<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub path: Option<&'a str>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq, Eq, Hash)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Rule {
    pub verbs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
    #[serde(rename = "nonResourceURLs", skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
}

impl Rule {
    /// A `*` that is asked for is granted by a `*` alone.
    pub(super) fn allows(&self, asked: &Attributes) -> bool {
        let lists =
            |list: &[String], wanted: &str| list.iter().any(|item| item == "*" || item == wanted);
        if !lists(&self.verbs, asked.verb) {
            return false;
        }
        if let Some(path) = asked.path {
            let is_prefix =
                |url: &str| url.ends_with('*') && path.starts_with(url.trim_end_matches('*'));
            return self.urls.iter().any(|url| url == path || is_prefix(url));
        }
        let is_resource = |listed: &String| match listed.split_once('/') {
            None => listed == "*" || listed == asked.resource && asked.subresource.is_empty(),
            Some((resource, part)) => {
                !part.is_empty()
                    && part == asked.subresource
                    && ["*", asked.resource].contains(&resource)
            }
        };
        lists(&self.api_groups, asked.group)
            && self.resources.iter().any(is_resource)
            && (self.resource_names.is_empty()
                || self.resource_names.iter().any(|name| name == asked.name))
    }

    /// Each single thing that the rule grants, and whether that is limited to one name.
    pub(super) fn rights(&self) -> impl Iterator<Item = (Attributes<'_>, bool)> {
        let names = self.resource_names.iter().map(|name| Some(name.as_str()));
        let names = names.chain(self.resource_names.is_empty().then_some(None));
        let targets = self.api_groups.iter().flat_map(move |group| {
            let names = names.clone();
            self.resources.iter().flat_map(move |listed| {
                let (resource, subresource) = listed
                    .split_once('/')
                    .filter(|(_, part)| !part.is_empty())
                    .unwrap_or((listed, ""));
                names.clone().map(move |name| {
                    let target = Attributes {
                        group,
                        resource,
                        subresource,
                        name: name.unwrap_or_default(),
                        ..Attributes::default()
                    };
                    (target, name.is_some())
                })
            })
        });
        let urls = self
            .urls
            .iter()
            .map(|url| (Attributes::on_path("", url), false));
        targets.chain(urls).flat_map(|(target, is_named)| {
            self.verbs
                .iter()
                .map(move |verb| (Attributes { verb, ..target }, is_named))
        })
    }

    /// How many single rights the rule grants.
    fn size(&self) -> usize {
        let factors = [
            self.api_groups.len(),
            self.resources.len(),
            self.resource_names.len().max(1),
        ];
        let targets = factors.into_iter().fold(1, usize::saturating_mul);
        targets
            .saturating_add(self.urls.len())
            .saturating_mul(self.verbs.len().max(1))
    }
}

/// What `wanted` grants and `held` does not, one line for each target, as Kubernetes lists it.
pub(super) fn missing_rights(held: &[&Rule], wanted: &[Rule]) -> Vec<String> {
    if wanted.iter().map(Rule::size).fold(0, usize::saturating_add) > MAX_RIGHTS {
        return vec![format!(
            "more than {MAX_RIGHTS} rights, which are too many to compare"
        )];
    }
    let mut verbs_by_target: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (right, is_named) in wanted.iter().flat_map(Rule::rights) {
        // A rule for the name "" matches a request without a name, but does not cover every name.
        let covers =
            |rule: &&Rule| rule.allows(&right) && (is_named || rule.resource_names.is_empty());
        if !held.iter().any(covers) {
            let verbs = verbs_by_target
                .entry(describe_target(&right, is_named))
                .or_default();
            verbs.push(format!("{:?}", right.verb));
        }
    }
    let lines = verbs_by_target.into_iter().flat_map(|(target, verbs)| {
        let per_line = if target.starts_with("NonResourceURLs") {
            1
        } else {
            verbs.len()
        };
        let lines = verbs
            .chunks(per_line)
            .map(|verbs| format!("{{{target}, Verbs:[{}]}}", verbs.join(" ")));
        lines.collect::<Vec<_>>()
    });
    lines.collect::<BTreeSet<_>>().into_iter().collect()
}

fn describe_target(right: &Attributes, is_named: bool) -> String {
    if let Some(path) = right.path {
        return format!("NonResourceURLs:[{path:?}]");
    }
    let target = format!(
        "APIGroups:[{:?}], Resources:[{:?}]",
        right.group,
        right.full_resource()
    );
    if is_named {
        return format!("{target}, ResourceNames:[{:?}]", right.name);
    }
    target
}

impl<'a> Attributes<'a> {
    /// A verb on one object, or on a collection if the key has no name.
    pub(crate) fn on(verb: &'a str, key: &'a ObjectKey) -> Self {
        Self {
            verb,
            group: key.resource.group(),
            resource: key.resource.plural(),
            // A role within a namespace can grant rights to the Namespace itself.
            namespace: if key.resource.is_namespaces() {
                &key.name
            } else {
                &key.namespace
            },
            name: &key.name,
            ..Self::default()
        }
    }

    /// A verb on a path that names no resource.
    pub(crate) fn on_path(verb: &'a str, path: &'a str) -> Self {
        Self {
            verb,
            path: Some(path),
            ..Self::default()
        }
    }

    pub(crate) fn full_resource(&self) -> String {
        match self.subresource {
            "" => self.resource.to_owned(),
            part => format!("{}/{part}", self.resource),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    fn rule(verbs: &str, resources: &str, names: &str) -> Rule {
        Rule {
            verbs: words(verbs),
            api_groups: words("g"),
            resources: words(resources),
            resource_names: words(names),
            urls: vec![],
        }
    }

    #[test]
    fn a_rule_grants_only_what_it_lists() {
        let cases = [
            (rule("get", "a", ""), "", "x", true),
            (rule("list", "a", ""), "", "x", false),
            (rule("get", "a", ""), "status", "x", false),
            (rule("get", "a/status", ""), "", "x", false),
            (rule("get", "*/status", ""), "status", "x", true),
            (rule("get", "a/*", ""), "status", "x", false),
            (rule("get", "a/", ""), "", "x", false),
            (rule("*", "*", ""), "status", "x", true),
            (rule("get", "a", "x"), "", "x", true),
            (rule("get", "a", "x"), "", "", false),
            (rule("get", "a", "*"), "", "x", false),
        ];
        for (rule, subresource, name, want) in cases {
            let asked = Attributes {
                verb: "get",
                group: "g",
                resource: "a",
                subresource,
                name,
                ..Attributes::default()
            };
            assert_eq!(rule.allows(&asked), want, "{rule:?} {asked:?}");
        }
    }

    #[test]
    fn a_url_matches_exactly_or_by_a_final_star() {
        for (url, want) in [
            ("/a/b", true),
            ("/a", false),
            ("/a/*", true),
            ("*", true),
            ("/*/b", false),
        ] {
            let rule = Rule {
                verbs: words("get"),
                urls: words(url),
                ..Rule::default()
            };
            let asked = Attributes::on_path("get", "/a/b");
            assert_eq!(rule.allows(&asked), want, "{url}");
        }
    }

    #[test]
    fn nobody_grants_more_than_they_hold() {
        let nameless = Rule {
            resource_names: vec![String::new()],
            ..rule("get", "a", "")
        };
        let cases = [
            (rule("*", "*", ""), rule("get", "a a/status", "x"), ""),
            (
                rule("get", "a", ""),
                rule("get list watch", "a", ""),
                r#"{APIGroups:["g"], Resources:["a"], Verbs:["list" "watch"]}"#,
            ),
            (
                rule("get", "a", ""),
                rule("get", "*", ""),
                r#"{APIGroups:["g"], Resources:["*"], Verbs:["get"]}"#,
            ),
            (
                nameless,
                rule("get", "a", ""),
                r#"{APIGroups:["g"], Resources:["a"], Verbs:["get"]}"#,
            ),
            (
                rule("get", "a", "x"),
                rule("get", "a", "x y"),
                r#"{APIGroups:["g"], Resources:["a"], ResourceNames:["y"], Verbs:["get"]}"#,
            ),
        ];
        for (held, wanted, want) in cases {
            assert_eq!(missing_rights(&[&held], &[wanted]).join("\n"), want);
        }
    }

    #[test]
    fn a_role_too_large_to_compare_is_refused() {
        let many = "w ".repeat(1000);
        let missing = missing_rights(&[&rule("*", "*", "")], &[rule(&many, &many, &many)]);
        assert!(missing[0].contains("too many"), "{missing:?}");
    }
}
