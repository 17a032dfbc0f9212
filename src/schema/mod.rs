//! Schemas: pruning, defaulting and validation, as pure functions on JSON.

pub(crate) mod builtin;
pub(crate) mod correlate;
mod model;
pub(crate) mod pattern;
pub(crate) mod protobuf;

pub(crate) use model::{Additional, ListType, Rule, Schema, SchemaType};
