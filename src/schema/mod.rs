//! Schemas: pruning, defaulting and validation, as pure functions on JSON.

pub(crate) mod correlate;
mod model;
pub(crate) mod pattern;

pub(crate) use model::{Additional, ListType, Rule, Schema, SchemaType};
