//! One webhook of a configuration, and the requests that it asks for.

use std::time::Duration;

use serde_json::Value;

use crate::meta::Lookup;
use crate::registry::admission::matching::Matcher;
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
    pub matcher: Matcher,
    pub conditions: Vec<Condition>,
}

impl Hook {
    /// The entry was defaulted and validated when it was stored.
    pub(super) fn read(hook: &Value, is_mutating: bool) -> Self {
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
            matcher: Matcher::read(hook, "rules"),
            conditions: conditions
                .map(|condition| Condition::compile(condition.text("expression").trim()))
                .collect(),
        }
    }
}
