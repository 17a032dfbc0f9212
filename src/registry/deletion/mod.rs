//! The DELETE verb and eviction.

pub(crate) mod delete;
pub(crate) mod eviction;
pub(crate) mod owners;
