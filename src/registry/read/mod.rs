//! Reading objects: get, list and watch, and their tables.

pub(crate) mod filter;
mod get;
pub(crate) mod list;
mod narrowing;
pub(crate) mod shared;
pub(crate) mod table;
pub(crate) mod watch;

use prometheus_client::metrics::gauge::Gauge;

use super::Converter;
use crate::store::Store;

/// Serves stored objects in the version that a request names.
#[derive(Clone)]
pub(crate) struct Reader {
    pub(super) store: Store,
    pub(super) converter: Converter,
    pub(super) open_watches: Gauge,
}
