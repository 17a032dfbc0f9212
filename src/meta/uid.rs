//! The identity of an object.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// Tells an object from a later one of the same name. An imported one may be any text, not only a UUID.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Uid(String);

impl Uid {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl<Text: Into<String> + AsRef<str>> From<Text> for Uid {
    fn from(text: Text) -> Self {
        Self(text.into())
    }
}

impl Deref for Uid {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
