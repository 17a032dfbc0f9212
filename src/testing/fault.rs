//! The faults that a real cluster produces, on demand.

use std::fmt;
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
    pub(super) lose_reply: bool,
    pub(super) skip: u32,
    pub(super) times: u32,
    verb: Option<String>,
    pub(super) resource: Option<String>,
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
            lose_reply: false,
            skip: 0,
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

    /// Carries the request out, and then breaks its connection in place of an answer.
    pub fn lose_reply() -> Self {
        Self {
            lose_reply: true,
            ..Self::default()
        }
    }

    /// Lets this many matching requests pass first.
    pub fn skip(self, skip: u32) -> Self {
        Self { skip, ..self }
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

    /// Matches only the requests of this user, or of the service account `NAMESPACE/NAME`.
    pub fn user(self, user: impl Into<String>) -> Self {
        let user = Some(user.into());
        Self { user, ..self }
    }

    /// Refuses a fault that could never act, since a test that relies on it would prove nothing.
    pub(super) fn check(&self) -> Result<(), Error> {
        let problem = match (self.code, self.verb.as_deref()) {
            (Some(code), _) if !(400..600).contains(&code) => format!("{code} is no error code"),
            (Some(_), _) if self.lose_reply => "a reply that is lost has no code".to_owned(),
            (None, _) if self.delay.is_zero() && !self.lose_reply => {
                "it has neither a code nor a delay".to_owned()
            }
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
        !request.resource.is_empty()
            && self
                .resource
                .as_deref()
                .is_none_or(|wanted| request.is_for(wanted))
            && is(&self.verb, &request.verb)
            && is(&self.namespace, &request.namespace)
            && is(&self.name, &request.name)
            && self
                .user
                .as_deref()
                .is_none_or(|user| request.is_from(user))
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

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            Some(code) => write!(f, "fail with {code}")?,
            None if self.lose_reply => f.write_str("lose the reply")?,
            None => write!(f, "delay by {:?}", self.delay)?,
        }
        let conditions = [
            ("verb", &self.verb),
            ("resource", &self.resource),
            ("namespace", &self.namespace),
            ("name", &self.name),
            ("user", &self.user),
        ];
        for (field, wanted) in conditions {
            if let Some(wanted) = wanted {
                write!(f, ", {field} {wanted:?}")?;
            }
        }
        if self.skip > 0 {
            write!(f, ", after skipping {}", self.skip)?;
        }
        Ok(())
    }
}

pub(super) fn seconds<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    Duration::try_from_secs_f64(f64::deserialize(input)?).map_err(serde::de::Error::custom)
}
