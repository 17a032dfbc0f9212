//! Whether the expressions of admission policies and of webhook configurations compile.

use serde_json::Value;

use crate::cel::Environment;
use crate::meta::{FieldError, FieldPath, Lookup, MAX_CAUSES};
use crate::registry::write::strategy::Change;
use crate::schema::{Condition, PolicyExpressions};

pub(super) fn check_expressions(
    policy: &Value,
    change: Change<'_>,
    environment: Environment,
) -> Vec<FieldError> {
    if change.old.is_some_and(|old| old["spec"] == policy["spec"]) {
        return Vec::new();
    }
    PolicyExpressions::compile(&policy["spec"], environment).faults()
}

pub(super) fn check_match_conditions(
    configuration: &Value,
    _: Change<'_>,
    environment: Environment,
) -> Vec<FieldError> {
    let hooks = configuration.list("webhooks").iter().enumerate();
    let faults = hooks.flat_map(|(index, hook)| {
        let at = FieldPath::from("webhooks")
            .index(index)
            .child("matchConditions");
        let conditions = hook.list("matchConditions").iter().enumerate();
        conditions.filter_map(move |(index, condition)| {
            let source =
                Some(condition.text("expression").trim()).filter(|source| !source.is_empty())?;
            let why = Condition::compile_in(environment, source).fault()?;
            Some(at.index(index).child("expression").invalid(source, why))
        })
    });
    faults.take(MAX_CAUSES + 1).collect()
}
