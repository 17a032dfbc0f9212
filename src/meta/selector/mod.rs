//! Selecting objects by their labels and by their fields.

mod fields;
mod label_syntax;
mod labels;

pub(crate) use fields::FieldSelector;
pub(crate) use labels::LabelSelector;
