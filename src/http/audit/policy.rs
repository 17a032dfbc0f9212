//! Kubernetes' audit policy: which requests are recorded, and how much of each.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::access::{Attributes, User};

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Deserialize, Serialize)]
pub(super) enum Level {
    None,
    #[default]
    Metadata,
    Request,
    RequestResponse,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub(super) enum Stage {
    RequestReceived,
    ResponseStarted,
    ResponseComplete,
    Panic,
}

/// A misspelt field is refused, because ignoring it would widen a rule without a word.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Policy {
    api_version: String,
    kind: String,
    #[serde(default, rename = "metadata")]
    _metadata: Value,
    rules: Vec<Rule>,
    #[serde(default)]
    omit_stages: Vec<Stage>,
    #[serde(default)]
    omit_managed_fields: bool,
}

/// An empty list matches everything.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Rule {
    level: Level,
    #[serde(default)]
    users: Vec<String>,
    #[serde(default)]
    user_groups: Vec<String>,
    #[serde(default)]
    verbs: Vec<String>,
    #[serde(default)]
    resources: Vec<Resources>,
    #[serde(default)]
    namespaces: Vec<String>,
    #[serde(default, rename = "nonResourceURLs")]
    non_resource_urls: Vec<String>,
    #[serde(default)]
    omit_stages: Vec<Stage>,
    omit_managed_fields: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Resources {
    group: String,
    resources: Vec<String>,
    resource_names: Vec<String>,
}

/// What the policy says of one request.
pub(super) struct Decision {
    pub level: Level,
    pub omits_managed_fields: bool,
    /// Indexed by `Stage`.
    omitted_stages: [bool; 4],
}

impl Decision {
    pub(super) fn records(&self, stage: Stage) -> bool {
        !self.omitted_stages[stage as usize]
    }
}

/// Without a file: one line of metadata for each request, and two for a watch.
impl Default for Policy {
    fn default() -> Self {
        Self {
            api_version: String::new(),
            kind: String::new(),
            _metadata: Value::Null,
            rules: vec![Rule::default()],
            omit_stages: vec![Stage::RequestReceived],
            omit_managed_fields: false,
        }
    }
}

impl Policy {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let policy: Self = crate::codec::configuration(text)?;
        if (&*policy.api_version, &*policy.kind) != ("audit.k8s.io/v1", "Policy") {
            return Err("expected apiVersion audit.k8s.io/v1 and kind Policy".to_owned());
        }
        if policy.rules.is_empty() {
            return Err("the policy has no rules".to_owned());
        }
        for (index, rule) in policy.rules.iter().enumerate() {
            rule.check()
                .map_err(|why| format!("rules[{index}]: {why}"))?;
        }
        Ok(policy)
    }

    /// The first rule that matches decides. None if the request is not recorded.
    pub(super) fn decide(&self, user: Option<&User>, asked: &Attributes) -> Option<Decision> {
        let mut rules = self.rules.iter();
        let rule = rules.find(|rule| rule.covers_user(user) && rule.covers_request(asked))?;
        let mut omitted_stages = [false; 4];
        for stage in self.omit_stages.iter().chain(&rule.omit_stages) {
            omitted_stages[*stage as usize] = true;
        }
        (rule.level != Level::None).then_some(Decision {
            level: rule.level,
            omits_managed_fields: rule.omit_managed_fields.unwrap_or(self.omit_managed_fields),
            omitted_stages,
        })
    }
}

impl Rule {
    fn check(&self) -> Result<(), &'static str> {
        if !self.non_resource_urls.is_empty() && self.is_about_resources() {
            return Err("a rule cannot name both resources and nonResourceURLs");
        }
        for url in self.non_resource_urls.iter().filter(|url| *url != "*") {
            if !url.starts_with('/') || url.strip_suffix('*').unwrap_or(url).contains('*') {
                return Err("a nonResourceURL must begin with / and may have a * only at its end");
            }
        }
        let has_bare_names =
            |listed: &Resources| listed.resources.is_empty() && !listed.resource_names.is_empty();
        if self.resources.iter().any(has_bare_names) {
            return Err("resourceNames need at least one resource");
        }
        Ok(())
    }

    fn is_about_resources(&self) -> bool {
        !self.resources.is_empty() || !self.namespaces.is_empty()
    }

    fn covers_user(&self, user: Option<&User>) -> bool {
        let Some(user) = user else {
            return self.users.is_empty() && self.user_groups.is_empty();
        };
        let is_member = |group| user.groups.contains(group);
        allows(&self.users, &user.name)
            && (self.user_groups.is_empty() || self.user_groups.iter().any(is_member))
    }

    fn covers_request(&self, asked: &Attributes) -> bool {
        if !allows(&self.verbs, asked.verb) {
            return false;
        }
        let Some(path) = asked.path else {
            let covers = |listed: &Resources| listed.cover(asked);
            return self.non_resource_urls.is_empty()
                && allows(&self.namespaces, asked.namespace)
                && (self.resources.is_empty() || self.resources.iter().any(covers));
        };
        let covers = |url: &String| match url.strip_suffix('*') {
            Some(start) => path.starts_with(start),
            None => url == path,
        };
        !self.is_about_resources()
            && (self.non_resource_urls.is_empty() || self.non_resource_urls.iter().any(covers))
    }
}

impl Resources {
    fn cover(&self, asked: &Attributes) -> bool {
        let names_it = |pattern: &String| match pattern.split_once('/') {
            None => pattern == "*" || pattern == asked.resource && asked.subresource.is_empty(),
            Some((resource, "*")) => resource == asked.resource,
            Some((resource, subresource)) => {
                (resource == "*" || resource == asked.resource) && subresource == asked.subresource
            }
        };
        self.group == asked.group
            && allows(&self.resource_names, asked.name)
            && (self.resources.is_empty() || self.resources.iter().any(names_it))
    }
}

fn allows(listed: &[String], value: &str) -> bool {
    listed.is_empty() || listed.iter().any(|item| item == value)
}
