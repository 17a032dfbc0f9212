//! One fault at one write, and the id that names it.

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::testing::Request;
use crate::testing::timeline::is_noise;

/// A kind of fault to try at each write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Plan {
    /// Kills the operator just before the write, and in another run just after it, and starts it again.
    Crash,
    /// Carries the write out, and breaks its connection in place of an answer.
    LostReply,
    /// Answers 409, as if another write had come first.
    Conflict,
    /// Holds back the operator's watches on the type that it writes, until it has come to rest.
    Stale,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Disturbance {
    CrashBefore,
    CrashAfter,
    LostReply,
    Conflict,
    Stale,
}

impl Disturbance {
    pub(super) const ALL: [Self; 5] = [
        Self::CrashAfter,
        Self::CrashBefore,
        Self::LostReply,
        Self::Conflict,
        Self::Stale,
    ];

    pub(super) fn plan(self) -> Plan {
        match self {
            Self::CrashBefore | Self::CrashAfter => Plan::Crash,
            Self::LostReply => Plan::LostReply,
            Self::Conflict => Plan::Conflict,
            Self::Stale => Plan::Stale,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::CrashBefore => "crash-before",
            Self::CrashAfter => "crash-after",
            Self::LostReply => "lost-reply",
            Self::Conflict => "conflict",
            Self::Stale => "stale",
        }
    }

    /// What happened, given the words for the write.
    pub(super) fn describe(self, write: &str) -> String {
        match self {
            Self::CrashBefore => format!("the operator is killed just before its {write}"),
            Self::CrashAfter => format!("the operator is killed just after its {write}"),
            Self::LostReply => format!("the reply is lost to its {write}"),
            Self::Conflict => format!("409 is the answer to its {write}"),
            Self::Stale => format!("its watches on that type are held from its {write}"),
        }
    }
}

/// Writes are told apart by what is the same in every run, which an object's name may not be.
#[derive(Clone, PartialEq)]
pub(super) struct Write {
    pub verb: String,
    pub resource: String,
    /// Counts the writes of one step with this verb and resource, from 1.
    pub number: usize,
}

/// The writes among some requests, in their order.
pub(super) fn writes_in(requests: &[Request]) -> Vec<Write> {
    let mut writes: Vec<Write> = Vec::new();
    for request in requests {
        let is_read = matches!(
            request.verb.as_str(),
            "" | "get" | "list" | "watch" | "other"
        );
        let is_review = matches!(
            request.group.as_str(),
            "authentication.k8s.io" | "authorization.k8s.io"
        );
        if is_read || is_review || request.is_dry_run() || is_noise(&request.group_resource()) {
            continue;
        }
        let resource = request.full_resource();
        let earlier = writes
            .iter()
            .rfind(|write| write.verb == request.verb && write.resource == resource);
        let number = earlier.map_or(1, |write| write.number + 1);
        let verb = request.verb.clone();
        writes.push(Write {
            verb,
            resource,
            number,
        });
    }
    writes
}

#[derive(Clone)]
pub(super) struct Trial {
    pub disturbance: Disturbance,
    /// Step 0 is the start of the operator.
    pub step: usize,
    pub write: Write,
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Write {
            verb,
            resource,
            number,
        } = &self.write;
        write!(
            f,
            "{}:{}:{verb}:{resource}:{number}",
            self.disturbance.name(),
            self.step
        )
    }
}

impl FromStr for Trial {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self, Error> {
        let parse = || {
            let [name, step, verb, resource, number] = Vec::from_iter(id.split(':'))[..] else {
                return None;
            };
            Some(Self {
                disturbance: Disturbance::ALL
                    .into_iter()
                    .find(|known| known.name() == name)?,
                step: step.parse().ok()?,
                write: Write {
                    verb: verb.to_owned(),
                    resource: resource.to_owned(),
                    number: number.parse().ok().filter(|number| *number > 0)?,
                },
            })
        };
        parse().ok_or_else(|| {
            Error::Settings(format!(
                "expected the id of a finding, such as crash-after:1:create:configmaps:1, not {id:?}"
            ))
        })
    }
}
