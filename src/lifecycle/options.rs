//! What a DELETE asks for.

use crate::meta::Uid;

#[derive(Clone, Debug, Default)]
pub(crate) struct DeleteOptions {
    pub grace_period: Option<i64>,
    /// Without one, the object's own finalizers say what happens to its dependents.
    pub propagation: Option<Propagation>,
    pub preconditions: Preconditions,
    /// Only a client gets the default policy of a kind. A cascade never orphans.
    pub by_client: bool,
}

impl DeleteOptions {
    /// What is asked, in kubectl's words.
    pub(crate) fn words(&self) -> &'static str {
        match self.propagation {
            None | Some(Propagation::Background) => "delete",
            Some(Propagation::Foreground) => "delete --cascade=foreground",
            Some(Propagation::Orphan) => "delete --cascade=orphan",
        }
    }
}

#[derive(Clone, Debug, Default, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Preconditions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<Uid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
pub(crate) enum Propagation {
    Background,
    Foreground,
    Orphan,
}

impl Propagation {
    /// The finalizer that holds an owner until the collector has carried the policy out.
    pub(crate) fn finalizer(self) -> Option<&'static str> {
        match self {
            Self::Background => None,
            Self::Foreground => Some("foregroundDeletion"),
            Self::Orphan => Some("orphan"),
        }
    }
}
