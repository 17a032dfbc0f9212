//! The error of every request, and its one translation into a `Status`.

use std::collections::HashSet;

use super::status::MAX_CAUSES_BYTES;
use super::{Cause, Details, FieldError, MAX_CAUSES, ObjectKey, Reason, Status};

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{0}")]
    BadRequest(String),
    #[error("Unauthorized")]
    Unauthorized,
    #[error("{} is forbidden: {why}", subject(.key))]
    Forbidden { key: ObjectKey, why: String },
    #[error("{} is forbidden: unable to create new content in namespace {} because it is being terminated", subject(.0), .0.namespace)]
    NamespaceTerminating(ObjectKey),
    #[error("{} not found", subject(.0))]
    NotFound(ObjectKey),
    #[error("the server could not find the requested resource")]
    NoRoute,
    #[error("the server does not allow this method on the requested resource")]
    MethodNotAllowed,
    #[error("only the following media types are accepted: {0}")]
    NotAcceptable(&'static str),
    #[error("{}{} already exists", if *.terminating { "object is being deleted: " } else { "" }, subject(.key))]
    AlreadyExists { key: ObjectKey, terminating: bool },
    #[error("Operation cannot be fulfilled on {}: {why}", subject(.key))]
    Conflict { key: ObjectKey, why: String },
    #[error("{0}")]
    Expired(String),
    #[error("Request entity too large: {0}")]
    TooLarge(String),
    #[error("the body of the request was in an unknown format - accepted media types include: {0}")]
    UnsupportedMediaType(&'static str),
    #[error("{} {name:?} is invalid: {}", qualified(.kind, .group), summary(.errors))]
    Invalid {
        group: String,
        kind: String,
        name: String,
        errors: Vec<FieldError>,
    },
    #[error("Too many requests, please try again later.")]
    Overloaded,
    /// A failure whose cause the caller may see, such as a webhook's.
    #[error("Internal error occurred: {0}")]
    Internal(String),
    #[error("{0}")]
    Unavailable(String),
    /// An answer that fits no other variant, such as a webhook's own refusal.
    #[error("{}", .0.message)]
    Verbatim(Box<Status>),
}

impl ApiError {
    /// The first field that it names as a cause, or "".
    pub(crate) fn first_field(&self) -> String {
        let causes = self.to_status().details.unwrap_or_default().causes;
        causes
            .into_iter()
            .map(|cause| cause.field)
            .next()
            .unwrap_or_default()
    }

    pub(crate) fn invalid(
        group: &str,
        kind: &str,
        name: &str,
        mut errors: Vec<FieldError>,
    ) -> Self {
        let mut bytes = 0;
        let fitting = errors.iter().take(MAX_CAUSES).take_while(|error| {
            bytes += error.size();
            bytes <= MAX_CAUSES_BYTES
        });
        let fitting = fitting.count();
        if errors.len() > fitting {
            errors.truncate(fitting);
            errors.push(FieldError::unlisted());
        }
        Self::Invalid {
            group: group.to_owned(),
            kind: kind.to_owned(),
            name: name.to_owned(),
            errors,
        }
    }

    /// The conflict of a write that names a version which is no longer the latest.
    pub(crate) fn stale(key: &ObjectKey) -> Self {
        let why = "the object has been modified; please apply your changes to the latest version and try again";
        Self::Conflict {
            key: key.clone(),
            why: why.to_owned(),
        }
    }

    /// Separate from the response because a watch sends it as an event.
    pub(crate) fn to_status(&self) -> Status {
        let about = |key: &ObjectKey| Details::of(&key.resource, &key.name);
        let retry_soon = || Details {
            retry_after_seconds: Some(1),
            ..Details::default()
        };
        let (reason, details) = match self {
            Self::Verbatim(status) => return (**status).clone().bounded(),
            Self::BadRequest(_) => (Reason::BadRequest, None),
            Self::Unauthorized => (Reason::Unauthorized, None),
            Self::Forbidden { key, .. } => (Reason::Forbidden, Some(about(key))),
            Self::NamespaceTerminating(key) => {
                let causes = vec![Cause {
                    reason: "NamespaceTerminating".to_owned(),
                    message: format!("namespace {} is being terminated", key.namespace),
                    field: "metadata.namespace".to_owned(),
                }];
                (
                    Reason::Forbidden,
                    Some(Details {
                        causes,
                        ..about(key)
                    }),
                )
            }
            Self::NotFound(key) => (Reason::NotFound, Some(about(key))),
            Self::NoRoute => (Reason::NotFound, Some(Details::default())),
            Self::MethodNotAllowed => (Reason::MethodNotAllowed, Some(Details::default())),
            Self::NotAcceptable(_) => (Reason::NotAcceptable, None),
            Self::AlreadyExists { key, .. } => (Reason::AlreadyExists, Some(about(key))),
            Self::Conflict { key, .. } => (Reason::Conflict, Some(about(key))),
            Self::Expired(_) => (Reason::Expired, None),
            Self::TooLarge(_) => (Reason::RequestEntityTooLarge, None),
            Self::UnsupportedMediaType(_) => (Reason::UnsupportedMediaType, None),
            Self::Invalid {
                group,
                kind,
                name,
                errors,
            } => {
                let details = Details {
                    name: name.clone(),
                    group: group.clone(),
                    kind: kind.clone(),
                    causes: errors.iter().map(Cause::from).collect(),
                    ..Details::default()
                };
                (Reason::Invalid, Some(details))
            }
            Self::Overloaded => (Reason::TooManyRequests, Some(retry_soon())),
            Self::Internal(cause) => {
                let causes = vec![Cause {
                    message: cause.clone(),
                    ..Cause::default()
                }];
                (
                    Reason::InternalError,
                    Some(Details {
                        causes,
                        ..Details::default()
                    }),
                )
            }
            Self::Unavailable(_) => (Reason::ServiceUnavailable, Some(retry_soon())),
        };
        Status::failure(reason, self.to_string(), details).bounded()
    }
}

impl From<Status> for ApiError {
    fn from(status: Status) -> Self {
        Self::Verbatim(Box::new(status))
    }
}

impl From<Box<Status>> for ApiError {
    fn from(status: Box<Status>) -> Self {
        Self::Verbatim(status)
    }
}

fn subject(key: &ObjectKey) -> String {
    match &*key.name {
        "" => key.resource.to_string(),
        name => format!("{} {name:?}", key.resource),
    }
}

fn qualified(kind: &str, group: &str) -> String {
    match group {
        "" => kind.to_owned(),
        _ => format!("{kind}.{group}"),
    }
}

/// One error as it is, several in brackets, without repeats.
fn summary(errors: &[FieldError]) -> String {
    let mut seen = HashSet::new();
    let distinct = errors.iter().filter(|error| seen.insert(*error));
    match distinct
        .map(FieldError::to_string)
        .collect::<Vec<_>>()
        .as_slice()
    {
        [only] => only.clone(),
        several => format!("[{}]", several.join(", ")),
    }
}
