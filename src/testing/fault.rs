//! The faults that a real cluster produces, on demand.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::Request;
use crate::Error;
use crate::meta::{ApiError, GroupResource, Status};

const VERBS: [&str; 8] = [
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
];

/// A failure or a delay for the next requests that match.
///
/// With no condition, it matches any request for a resource; discovery and health never match.
#[derive(Clone, Debug, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[must_use]
pub struct Fault {
    code: Option<u16>,
    #[serde(rename = "delaySeconds", deserialize_with = "seconds")]
    pub(super) delay: Duration,
    pub(super) times: u32,
    verb: Option<String>,
    resource: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    user: Option<String>,
}

/// Does nothing, once.
impl Default for Fault {
    fn default() -> Self {
        Self {
            code: None,
            delay: Duration::ZERO,
            times: 1,
            verb: None,
            resource: None,
            namespace: None,
            name: None,
            user: None,
        }
    }
}

impl Fault {
    /// Answers with this error code, such as 409, 429 or 500, and does not carry the request out.
    pub fn fail(code: u16) -> Self {
        let code = Some(code);
        Self {
            code,
            ..Self::default()
        }
    }

    /// Holds the request back for this long in real time, and then carries it out.
    pub fn delay(delay: Duration) -> Self {
        Self {
            delay,
            ..Self::default()
        }
    }

    /// Acts on this many requests, not on one.
    pub fn times(self, times: u32) -> Self {
        Self { times, ..self }
    }

    /// Matches only this verb; see [`Request::verb`].
    pub fn verb(self, verb: impl Into<String>) -> Self {
        let verb = Some(verb.into());
        Self { verb, ..self }
    }

    /// Matches only this plural, written `widgets` or `widgets.example.com`, or only one of its
    /// subresources, written `widgets/status`.
    pub fn resource(self, resource: impl Into<String>) -> Self {
        let resource = Some(resource.into());
        Self { resource, ..self }
    }

    /// Matches only requests whose path has this namespace.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        let namespace = Some(namespace.into());
        Self { namespace, ..self }
    }

    /// Matches only requests whose path has this name, which that of a create does not.
    pub fn name(self, name: impl Into<String>) -> Self {
        let name = Some(name.into());
        Self { name, ..self }
    }

    /// Matches only the requests of this user.
    pub fn user(self, user: impl Into<String>) -> Self {
        let user = Some(user.into());
        Self { user, ..self }
    }

    /// Refuses a fault that could never act, since a test that relies on it would prove nothing.
    pub(super) fn check(&self) -> Result<(), Error> {
        let problem = match (self.code, self.verb.as_deref()) {
            (Some(code), _) if !(400..600).contains(&code) => format!("{code} is no error code"),
            (None, _) if self.delay.is_zero() => "it has neither a code nor a delay".to_owned(),
            (_, Some(verb)) if !VERBS.contains(&verb) => {
                format!("the verb {verb:?} is none of {}", VERBS.join(", "))
            }
            _ if self.times == 0 => "it would act 0 times".to_owned(),
            _ => return Ok(()),
        };
        Err(Error::Settings(format!("the fault is invalid: {problem}")))
    }

    pub(super) fn matches(&self, request: &Request) -> bool {
        let is = |wanted: &Option<String>, found: &str| wanted.as_ref().is_none_or(|w| w == found);
        let is_resource = |wanted: &str| {
            let (wanted, part) = wanted
                .split_once('/')
                .unwrap_or((wanted, &request.subresource));
            let (plural, group) = wanted.split_once('.').unwrap_or((wanted, &request.group));
            (plural, group, part) == (&request.resource, &request.group, &request.subresource)
        };
        !request.resource.is_empty()
            && self.resource.as_deref().is_none_or(is_resource)
            && is(&self.verb, &request.verb)
            && is(&self.namespace, &request.namespace)
            && is(&self.name, &request.name)
            && is(&self.user, &request.user)
    }

    /// The error as a cluster would word it.
    pub(super) fn error(&self, request: &Request) -> Option<ApiError> {
        let resource = GroupResource::new(&request.group, &request.resource);
        let key = resource.key(&request.namespace, &request.name);
        let why = "a test injected this fault".to_owned();
        Some(match self.code? {
            400 => ApiError::BadRequest(why),
            401 => ApiError::Unauthorized,
            403 => ApiError::Forbidden { key, why },
            404 => ApiError::NotFound(key),
            409 if request.verb == "create" => ApiError::AlreadyExists {
                key,
                terminating: false,
            },
            409 => ApiError::stale(&key),
            410 => ApiError::Expired(why),
            429 => ApiError::Overloaded,
            500 => ApiError::Internal(why),
            503 => ApiError::Unavailable(why),
            code => Status {
                code,
                message: why,
                ..Status::default()
            }
            .into(),
        })
    }
}

pub(super) fn seconds<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    Duration::try_from_secs_f64(f64::deserialize(input)?).map_err(serde::de::Error::custom)
}
