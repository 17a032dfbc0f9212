//! The indexes of owners and of terminating objects. They say where to look, and decide nothing.

pub(super) mod links;
pub(super) mod owners;
pub(super) mod terminating;
