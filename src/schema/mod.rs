//! Schemas: pruning, defaulting and validation, as pure functions on JSON.

pub(crate) mod builtin;
pub(crate) mod conversion;
pub(crate) mod correlate;
mod defaults;
pub(crate) mod definition;
mod embedded;
mod json_path;
mod lists;
pub(crate) mod protobuf;
mod prune;
mod rules;
mod trail;
mod validator;
mod values;

pub(crate) use crate::codec::schema::{Additional, ListType, Rule, Schema, SchemaType};
pub(crate) use crate::codec::{format, pattern, uri};
pub(crate) use defaults::apply_defaults;
pub(crate) use json_path::JsonPath;
pub(crate) use prune::{prune, prune_applied};
pub(crate) use rules::{Condition, PolicyExpressions, PolicyFailure, PolicyInputs};
pub(crate) use validator::{Validator, Verdict};
#[cfg(feature = "cli")]
pub(crate) use values::warm_up;
