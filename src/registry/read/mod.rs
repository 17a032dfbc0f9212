//! Reading objects: get, list and watch, and their tables.

pub(crate) mod filter;
mod get;
pub(crate) mod list;
pub(crate) mod table;
pub(crate) mod watch;
