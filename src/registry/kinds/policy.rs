//! Whether the expressions of a ValidatingAdmissionPolicy compile.

use std::sync::Arc;

use serde_json::Value;

use crate::cel::{self, CompileError, Declared, Program, Type};
use crate::meta::{FieldError, FieldPath, Lookup, MAX_CAUSES};
use crate::registry::write::strategy::Change;
use crate::schema::{Schema, SchemaType};

/// A list of the spec, the field of its items that holds an expression, and the types that this may have.
/// Variables come first, because the others read them.
const EXPRESSIONS: [(&str, &str, &[&str]); 5] = [
    ("variables", "expression", &[]),
    ("matchConditions", "expression", &["bool"]),
    ("validations", "expression", &["bool"]),
    ("validations", "messageExpression", &["string"]),
    (
        "auditAnnotations",
        "valueExpression",
        &["string", "null_type"],
    ),
];

pub(super) fn check_expressions(policy: &Value, change: Change<'_>) -> Vec<FieldError> {
    let mut causes = Vec::new();
    if change.old.is_some_and(|old| old["spec"] == policy["spec"]) {
        return causes;
    }
    let untyped = Arc::new(Schema {
        int_or_string: true,
        ..Schema::default()
    });
    let mut variables = Schema {
        kind: SchemaType::Object,
        ..Schema::default()
    };
    for (list, field, results) in EXPRESSIONS {
        for (index, item) in policy["spec"].list(list).iter().enumerate() {
            let source = item.text(field).trim();
            if !source.is_empty()
                && causes.len() <= MAX_CAUSES
                && let Some(why) = fault(source, &variables, policy.has("spec.paramKind"), results)
            {
                let at = FieldPath::from("spec")
                    .child(list)
                    .index(index)
                    .child(field);
                causes.push(at.invalid(source, why));
            }
            if list == "variables" {
                variables
                    .properties
                    .insert(item.text("name").to_owned(), untyped.clone());
            }
        }
    }
    causes
}

/// The request and the variables have no types here, so a result of unknown type passes.
fn fault(source: &str, variables: &Schema, has_params: bool, results: &[&str]) -> Option<String> {
    let mut scope = vec![
        ("object", Type::Dyn),
        ("oldObject", Type::Dyn),
        ("namespaceObject", Type::Dyn),
        ("request", Type::Dyn),
        (
            "variables",
            Declared::new(variables, false).to_type("kubernetes.variables")?,
        ),
        ("authorizer", Type::Opaque(cel::AUTHORIZER)),
        (
            "authorizer.requestResource",
            Type::Opaque(cel::RESOURCE_CHECK),
        ),
    ];
    scope.extend(has_params.then_some(("params", Type::Dyn)));
    let result = match Program::compile(source, &scope, &Type::Bool) {
        Ok(_) => "bool".to_owned(),
        Err(CompileError::ResultType(other)) if other == "null" => "null_type".to_owned(),
        Err(CompileError::ResultType(other)) => other,
        Err(CompileError::Source(why)) => return Some(format!("compilation failed: {why}")),
        Err(CompileError::Constant(why)) => {
            return Some(format!("program instantiation failed: {why}"));
        }
    };
    match results {
        _ if results.is_empty() || result == "dyn" || results.contains(&result.as_str()) => None,
        [only] => Some(format!("must evaluate to {only} but got {result}")),
        _ => Some(format!(
            "must evaluate to one of [{}] but got {result}",
            results.join(" ")
        )),
    }
}
