//! Object metadata, keys, selectors, the API error and its `Status`.

mod clock;
mod condition;
mod digest;
mod error;
mod features;
mod field;
mod key;
mod lookup;
mod metrics;
pub(crate) mod names;
mod normalize;
mod object;
mod quantity;
mod revision;
mod selector;
mod show;
mod status;
mod uid;
mod validate;
mod version;

pub(crate) use clock::{Clock, Moment, format_time};
pub(crate) use condition::Condition;
pub(crate) use digest::digest;
pub(crate) use error::ApiError;
pub(crate) use features::{Features, Gate, KubernetesVersion};
pub(crate) use field::{Fault, FieldError, FieldPath, MAX_CAUSES, shortened};
pub(crate) use key::{GroupResource, ObjectKey, split_api_version};
pub(crate) use lookup::Lookup;
pub(crate) use metrics::{
    BackupMetrics, FileLabels, Labels, Metrics, RequestLabels, ResultLabels, latency_histogram,
};
pub(crate) use names::NameRule;
pub(crate) use normalize::{json_type, normalize_metadata, parse_time};
pub(crate) use object::{Metadata, Object, OwnerReference, same_except};
pub(crate) use quantity::Quantity;
pub(crate) use revision::{AtomicRevision, Revision};
pub(crate) use selector::{FieldSelector, LabelSelector};
pub(crate) use show::{is_printable, show, show_json};
pub(crate) use status::{Cause, Details, Reason, Status};
pub(crate) use uid::Uid;
pub(crate) use validate::{
    KEPT_ANNOTATION, MAX_ANNOTATION_BYTES, dedup_owner_references, finalizer_warnings,
    validate_field_manager, validate_metadata, validate_metadata_update,
};
pub(crate) use version::compare_versions;
