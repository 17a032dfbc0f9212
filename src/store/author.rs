//! Who made a change, as the database records it.

use std::sync::Arc;

use super::Actor;
use super::commit::flush::indexable;

/// `user:NAME`, `controller:NAME` or `server`. It is empty for a change from before authors were recorded.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Author(Arc<str>);

impl Author {
    pub(super) fn from_stored(text: &str) -> Self {
        Self(text.into())
    }

    /// For people. None if it was not recorded.
    pub(crate) fn name(&self) -> Option<String> {
        match self.0.split_once(':') {
            Some(("user", name)) => Some(name.to_owned()),
            Some((_, controller)) => Some(format!("crdlite ({controller})")),
            None => (!self.0.is_empty()).then(|| "crdlite".to_owned()),
        }
    }

    pub(super) fn as_stored(&self) -> &str {
        &self.0
    }
}

impl From<&Actor> for Author {
    fn from(actor: &Actor) -> Self {
        Self(match actor {
            Actor::User(name) => format!("user:{}", indexable(name)).into(),
            Actor::Controller(name) => format!("controller:{name}").into(),
            Actor::Server => "server".into(),
        })
    }
}
