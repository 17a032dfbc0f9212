//! What is wrong with one field, in Kubernetes' words.

use std::fmt::{self, Write};

use serde_json::Value;

/// How many causes an answer has at most. Checks that can find a fault in each value stop once they
/// have more, because a fault takes hundreds of times the memory of a short value.
pub(crate) const MAX_CAUSES: usize = 1000;

/// A longer path is cut, because every fault below a long key repeats the key.
const MAX_PATH_BYTES: usize = 2048;

/// A cause shows no more of a value, and again of its explanation, such as an enum or a pattern.
const MAX_TEXT_BYTES: usize = 8 << 10;

/// The text, or its first `bytes` and an ellipsis.
pub(crate) fn shortened(text: String, bytes: usize) -> String {
    if text.len() <= bytes {
        return text;
    }
    format!("{}...", &text[..text.floor_char_boundary(bytes)])
}

/// A place in an object, as causes name it: `spec.ports[0].name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FieldPath(String);

impl FieldPath {
    pub(crate) fn child(&self, name: &str) -> Self {
        match self.0.as_str() {
            "" => self.extended(format_args!("{name}")),
            _ => self.extended(format_args!(".{name}")),
        }
    }

    /// An index of a list or a key of a map.
    pub(crate) fn index(&self, index: impl fmt::Display) -> Self {
        self.extended(format_args!("[{index}]"))
    }

    fn extended(&self, step: fmt::Arguments<'_>) -> Self {
        let mut path = Capped(String::with_capacity(self.0.len() + 16));
        if write!(path, "{}{step}", self.0).is_err() {
            path.0.push_str("...");
        }
        Self(path.0)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn error(
        &self,
        fault: Fault,
        value: Option<Value>,
        detail: impl Into<String>,
    ) -> FieldError {
        FieldError {
            fault,
            path: self.clone(),
            value: value.map(|value| shortened(super::show(&value), MAX_TEXT_BYTES)),
            detail: shortened(detail.into(), MAX_TEXT_BYTES),
        }
    }

    pub(crate) fn required(&self, detail: impl Into<String>) -> FieldError {
        self.error(Fault::Required, None, detail)
    }

    pub(crate) fn forbidden(&self, detail: impl Into<String>) -> FieldError {
        self.error(Fault::Forbidden, None, detail)
    }

    pub(crate) fn invalid(&self, value: impl Into<Value>, detail: impl Into<String>) -> FieldError {
        self.error(Fault::Invalid, Some(value.into()), detail)
    }

    pub(crate) fn duplicate(&self, value: impl Into<Value>) -> FieldError {
        self.error(Fault::Duplicate, Some(value.into()), "")
    }

    pub(crate) fn not_supported(
        &self,
        value: impl Into<Value>,
        supported: &[impl AsRef<str>],
    ) -> FieldError {
        self.not_among(value, supported.iter())
    }

    /// As `not_supported`. It takes only as many choices as the cause can show.
    pub(crate) fn not_among(
        &self,
        value: impl Into<Value>,
        supported: impl Iterator<Item = impl AsRef<str>>,
    ) -> FieldError {
        let mut quoted = Vec::new();
        let mut bytes = 0;
        for choice in supported {
            let choice = Value::from(choice.as_ref()).to_string();
            bytes += choice.len() + ", ".len();
            quoted.push(choice);
            if bytes > MAX_TEXT_BYTES {
                break;
            }
        }
        let detail = format!("supported values: {}", quoted.join(", "));
        self.error(Fault::NotSupported, Some(value.into()), detail)
    }

    pub(crate) fn too_long(&self, limit: i64) -> FieldError {
        let unit = if limit == 1 { "byte" } else { "bytes" };
        self.error(
            Fault::TooLong,
            None,
            format!("may not be more than {limit} {unit}"),
        )
    }

    pub(crate) fn too_many(&self, count: usize, limit: i64) -> FieldError {
        let unit = if limit == 1 { "item" } else { "items" };
        self.error(
            Fault::TooMany,
            Some(count.into()),
            format!("must have at most {limit} {unit}"),
        )
    }
}

/// Takes what fits into a path, and fails on the rest.
struct Capped(String);

impl Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.floor_char_boundary(MAX_PATH_BYTES - self.0.len());
        self.0.push_str(&text[..fitting]);
        (fitting == text.len()).then_some(()).ok_or(fmt::Error)
    }
}

impl From<&str> for FieldPath {
    fn from(path: &str) -> Self {
        Self(path.to_owned())
    }
}

impl fmt::Display for FieldPath {
    /// Kubernetes prints the root as Go's nil.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_empty() { "<nil>" } else { &self.0 })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Fault {
    Required,
    Invalid,
    TypeInvalid,
    NotSupported,
    Duplicate,
    Forbidden,
    TooLong,
    TooMany,
    NotFound,
    Internal,
}

impl Fault {
    /// The `reason` of a cause, and the words that open its message.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Required => ("FieldValueRequired", "Required value"),
            Self::Invalid => ("FieldValueInvalid", "Invalid value"),
            Self::TypeInvalid => ("FieldValueTypeInvalid", "Invalid value"),
            Self::NotSupported => ("FieldValueNotSupported", "Unsupported value"),
            Self::Duplicate => ("FieldValueDuplicate", "Duplicate value"),
            Self::Forbidden => ("FieldValueForbidden", "Forbidden"),
            Self::TooLong => ("FieldValueTooLong", "Too long"),
            Self::TooMany => ("FieldValueTooMany", "Too many"),
            Self::NotFound => ("FieldValueNotFound", "Not found"),
            Self::Internal => ("InternalError", "Internal error"),
        }
    }

    pub(crate) fn reason(self) -> &'static str {
        self.names().0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FieldError {
    pub fault: Fault,
    pub path: FieldPath,
    /// The offending value as the message shows it, if it does.
    pub value: Option<String>,
    pub detail: String,
}

impl FieldError {
    /// The last cause of an answer that leaves some out.
    pub(crate) fn unlisted() -> Self {
        FieldPath::default().error(Fault::TooMany, None, "further faults are not listed")
    }

    /// About how many bytes the cause takes in an answer.
    pub(crate) fn size(&self) -> usize {
        self.path.0.len() + self.value.as_ref().map_or(0, String::len) + self.detail.len()
    }

    /// The message of the cause, which leaves the path out.
    pub(crate) fn message(&self) -> String {
        let detail = Some(self.detail.as_str()).filter(|detail| !detail.is_empty());
        let parts = [Some(self.fault.names().1), self.value.as_deref(), detail];
        parts.into_iter().flatten().collect::<Vec<_>>().join(": ")
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.message())
    }
}
