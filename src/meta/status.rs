//! `Status`, as the wire has it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{FieldError, GroupResource, shortened};

/// The text of all causes of an invalid object together.
pub(super) const MAX_CAUSES_BYTES: usize = 512 << 10;
/// The message of any refusal, and again its causes. That leaves room for the words around the above.
const MAX_MESSAGE_BYTES: usize = 2 * MAX_CAUSES_BYTES;
const MAX_NAME_BYTES: usize = 2048;

/// Why a request failed. The reason fixes the HTTP code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    NotAcceptable,
    AlreadyExists,
    Conflict,
    Expired,
    RequestEntityTooLarge,
    UnsupportedMediaType,
    Invalid,
    TooManyRequests,
    InternalError,
    ServiceUnavailable,
    Timeout,
}

impl Reason {
    pub(crate) fn code(self) -> u16 {
        match self {
            Self::BadRequest => 400,
            Self::Unauthorized => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::NotAcceptable => 406,
            Self::AlreadyExists | Self::Conflict => 409,
            Self::Expired => 410,
            Self::RequestEntityTooLarge => 413,
            Self::UnsupportedMediaType => 415,
            Self::Invalid => 422,
            Self::TooManyRequests => 429,
            Self::InternalError => 500,
            Self::ServiceUnavailable => 503,
            Self::Timeout => 504,
        }
    }
}

/// A failure. Its reason is text, because a webhook may answer with any.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
pub(crate) struct Status {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Details>,
    pub code: u16,
    /// Set on an expired page: the token that goes on from the current revision.
    #[serde(skip)]
    pub continue_token: Option<String>,
}

impl Status {
    pub(crate) fn failure(reason: Reason, message: String, details: Option<Details>) -> Self {
        Self {
            message,
            reason: format!("{reason:?}"),
            details,
            code: reason.code(),
            continue_token: None,
        }
    }

    /// Cuts what a client or a webhook could make as long as it likes.
    pub(super) fn bounded(mut self) -> Self {
        self.message = shortened(self.message, MAX_MESSAGE_BYTES);
        if let Some(details) = &mut self.details {
            for name in [&mut details.name, &mut details.kind] {
                *name = shortened(std::mem::take(name), MAX_NAME_BYTES);
            }
            let mut bytes = 0;
            details.causes.retain(|cause| {
                bytes += size_of::<Cause>()
                    + cause.reason.len()
                    + cause.message.len()
                    + cause.field.len();
                bytes <= MAX_MESSAGE_BYTES
            });
        }
        self
    }

    pub(crate) fn to_json(&self) -> Value {
        json!(self.whole())
    }

    /// As JSON, with the keys in Kubernetes' order: some clients compare the text.
    pub(crate) fn to_text(&self) -> String {
        serde_json::to_string(&self.whole()).unwrap_or_default()
    }

    /// The text of a success, whose last member is `details` or `code`.
    pub(crate) fn success_text(name: &str, rest: &impl Serialize) -> String {
        let rest = serde_json::to_string(rest).unwrap_or_default();
        format!(
            r#"{{"kind":"Status","apiVersion":"v1","metadata":{{}},"status":"Success","{name}":{rest}}}"#
        )
    }

    fn whole(&self) -> Whole<'_> {
        Whole {
            kind: "Status",
            api_version: "v1",
            metadata: match &self.continue_token {
                Some(token) => json!({ "continue": token }),
                None => json!({}),
            },
            status: "Failure",
            failure: self,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Whole<'a> {
    kind: &'static str,
    api_version: &'static str,
    metadata: Value,
    status: &'static str,
    #[serde(flatten)]
    failure: &'a Status,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Details {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_seconds: Option<u32>,
}

impl Details {
    /// Most errors put the plural where the wire says `kind`.
    pub(crate) fn of(resource: &GroupResource, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            group: resource.group().to_owned(),
            kind: resource.plural().to_owned(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default)]
pub(crate) struct Cause {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field: String,
}

impl From<&FieldError> for Cause {
    fn from(error: &FieldError) -> Self {
        Self {
            reason: error.fault.reason().to_owned(),
            message: error.message(),
            field: error.path.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_come_in_the_order_of_kubernetes() {
        let details = Details::of(&GroupResource::new("example.com", "widgets"), "a");
        let status = Status::failure(Reason::NotFound, "gone".to_owned(), Some(details));
        let want = concat!(
            r#"{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","message":"gone","#,
            r#""reason":"NotFound","details":{"name":"a","group":"example.com","kind":"widgets"},"code":404}"#,
        );
        assert_eq!(status.to_text(), want);
    }
}
