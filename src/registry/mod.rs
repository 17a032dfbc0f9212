//! The verbs: one write pipeline for every kind, and a small strategy per kind.

pub(crate) mod kinds;
mod strategy;
pub(crate) mod table;
