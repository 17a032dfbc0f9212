//! Schemas: pruning, defaulting and validation, as pure functions on JSON.

mod model;

pub(crate) use model::{Additional, ListType, Rule, Schema, SchemaType};
