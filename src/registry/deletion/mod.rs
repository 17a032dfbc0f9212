//! The DELETE verb and eviction.

pub(crate) mod collection;
pub(crate) mod delete;
pub(crate) mod eviction;
pub(crate) mod graph;
pub(crate) mod recent;
