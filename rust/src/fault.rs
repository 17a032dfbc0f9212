//! The faults that a real cluster produces, on demand.

use std::time::Duration;

use serde_json::{Map, Value};

/// A failure or a delay for the next requests that match.
///
/// With no condition, it matches any request for a resource; discovery and health never match.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Fault(pub(crate) Map<String, Value>);

impl Fault {
    /// Answers with this error code, such as 409, 429 or 500, and does not carry the request out.
    pub fn fail(code: u16) -> Self {
        Self(Map::new()).with("code", code)
    }

    /// Holds the request back for this long in real time, and then carries it out.
    pub fn delay(delay: Duration) -> Self {
        Self(Map::new()).with("delaySeconds", delay.as_secs_f64())
    }

    /// Carries the request out, and then breaks its connection in place of an answer.
    pub fn lose_reply() -> Self {
        Self(Map::new()).with("loseReply", true)
    }

    /// Lets this many matching requests pass first.
    pub fn skip(self, skip: u32) -> Self {
        self.with("skip", skip)
    }

    /// Acts on this many requests, not on one.
    pub fn times(self, times: u32) -> Self {
        self.with("times", times)
    }

    /// Matches only this verb; see [`Request::verb`](crate::Request::verb).
    pub fn verb(self, verb: impl Into<String>) -> Self {
        self.with("verb", verb.into())
    }

    /// Matches only this plural, written `widgets` or `widgets.example.com`, or only one of its subresources,
    /// written `widgets/status`.
    pub fn resource(self, resource: impl Into<String>) -> Self {
        self.with("resource", resource.into())
    }

    /// Matches only requests whose path has this namespace.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        self.with("namespace", namespace.into())
    }

    /// Matches only requests whose path has this name, which that of a create does not.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.with("name", name.into())
    }

    /// Matches only the requests of this user, or of the service account `NAMESPACE/NAME`.
    pub fn user(self, user: impl Into<String>) -> Self {
        self.with("user", user.into())
    }

    fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0.insert(field.to_owned(), value.into());
        self
    }
}
