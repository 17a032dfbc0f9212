//! The verbs that delete: DELETE, deletecollection and eviction.

pub(crate) mod collection;
pub(crate) mod delete;
pub(crate) mod eviction;
pub(crate) mod graph;
pub(crate) mod recent;
mod transaction;

use std::sync::Arc;

use self::recent::RecentRemovals;
use super::{Admission, Catalog, Converter, Editor};
use crate::meta::Clock;
use crate::store::Store;

/// Takes a client's deletion through admission to its commit. What a deletion does is decided in `lifecycle/`.
pub(crate) struct Deleter {
    pub(super) store: Store,
    pub(super) catalog: Arc<Catalog>,
    pub(super) clock: Clock,
    pub(super) admission: Arc<Admission>,
    pub(super) converter: Converter,
    pub(super) editor: Editor,
    pub recent_removals: RecentRemovals,
}
