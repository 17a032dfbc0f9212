//! Whether the expressions of a ValidatingAdmissionPolicy compile.

use serde_json::Value;

use crate::meta::FieldError;
use crate::registry::write::strategy::Change;
use crate::schema::PolicyExpressions;

pub(super) fn check_expressions(policy: &Value, change: Change<'_>) -> Vec<FieldError> {
    if change.old.is_some_and(|old| old["spec"] == policy["spec"]) {
        return Vec::new();
    }
    PolicyExpressions::compile(&policy["spec"]).faults()
}
