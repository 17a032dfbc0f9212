//! The indexes of labels and fields, of owners and of terminating objects. They say where to look, and decide nothing.
//!
//! A note on plans. These tables swell and empty within one cascade, so PostgreSQL's statistics on them are
//! usually wrong: when one owner has most of the rows, any index looks as good as the right one. A search by
//! owner is therefore no join, but a subquery for each owner, in an order that only the right index has.

pub(super) mod fields;
pub(super) mod links;
mod names;
pub(super) mod owners;
pub(super) mod protected;
pub(super) mod selection;
pub(super) mod terminating;
pub(super) mod terms;
