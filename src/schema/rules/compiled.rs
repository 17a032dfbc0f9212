//! One rule with its programs.

use crate::cel::{CompileError, Declared, Environment, Program, Type};
use crate::schema::{Rule, Schema};

const OLD_SELF: usize = 1;

#[derive(Debug)]
pub(super) struct Compiled {
    /// The error is Kubernetes' message.
    pub test: Result<Program, String>,
    pub message: Option<Result<Program, String>>,
}

impl Compiled {
    /// One for each of the schema's rules, or none if expressions cannot see its values.
    pub(super) fn all(schema: &Schema, subject: Declared, environment: Environment) -> Vec<Self> {
        if schema.rules.is_empty() {
            return Vec::new();
        }
        match subject.to_type("selfType") {
            Some(ty) => schema
                .rules
                .iter()
                .map(|rule| Self::new(rule, &ty, environment))
                .collect(),
            None => Vec::new(),
        }
    }

    fn new(rule: &Rule, ty: &Type, environment: Environment) -> Self {
        let old = match rule.optional_old_self {
            Some(true) => Type::optional(ty.clone()),
            _ => ty.clone(),
        };
        let variables = [("self", ty.clone()), ("oldSelf", old)];
        let test = environment
            .compile(&rule.rule, &variables, &Type::Bool)
            .map_err(|error| match error {
                CompileError::Source(why) => format!("compilation failed: {why}"),
                CompileError::ResultType(_) => "cel expression must evaluate to a bool".to_owned(),
                CompileError::Constant(why) => format!("program instantiation failed: {why}"),
            });
        let message = (test.is_ok() && !rule.message_expression.is_empty()).then(|| {
            environment
                .compile(&rule.message_expression, &variables, &Type::String)
                .map_err(|error| match error {
                    CompileError::Source(why) => {
                        format!("messageExpression compilation failed: {why}")
                    }
                    CompileError::ResultType(_) => {
                        "messageExpression must evaluate to a string".to_owned()
                    }
                    CompileError::Constant(why) => {
                        format!("messageExpression instantiation failed: {why}")
                    }
                })
        });
        Self { test, message }
    }

    pub(super) fn is_transition(&self) -> bool {
        self.test
            .as_ref()
            .is_ok_and(|test| test.uses_variable(OLD_SELF))
    }
}
