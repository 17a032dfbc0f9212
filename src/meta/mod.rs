//! Object metadata, keys, selectors, the API error and its `Status`.

mod clock;
mod error;
mod field;
mod key;
mod object;
mod quantity;
mod status;

pub(crate) use clock::{Clock, Moment, format_time};
pub(crate) use error::ApiError;
pub(crate) use field::{Fault, FieldError, FieldPath};
pub(crate) use key::{GroupResource, ObjectKey, split_api_version};
pub(crate) use object::{Metadata, Object, OwnerReference};
pub(crate) use quantity::Quantity;
pub(crate) use status::{Cause, Details, Reason, Status};
