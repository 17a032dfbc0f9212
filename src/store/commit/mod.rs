//! Transactions, and the one writer that commits them.

pub(super) mod batch;
pub(super) mod flush;
pub(super) mod room;
pub(super) mod terms;
pub(super) mod transaction;
pub(super) mod writer;
