//! The expressions of an admission policy: compiled once, and run for each request and parameter.

mod compile;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use serde_json::Value;

use super::condition::{self, OUT_OF_BUDGET};
use crate::cel::{self, Authorizer, Machine, Program, Type, Val};
use crate::meta::{FieldError, FieldPath, MAX_CAUSES};

/// What the validations and messages of one policy may cost together, and again its audit annotations.
const BUDGET: u64 = 10_000_000;
const MAX_MESSAGE_BYTES: usize = 5 << 10;

/// Positions among the values that every expression is given. The variables that it names come after them.
const AUTHORIZERS: [usize; 2] = [5, 6];
const ALL_VARIABLES: usize = 7;

pub(crate) struct PolicyExpressions {
    conditions: Vec<Expression>,
    variables: Vec<Variable>,
    validations: Vec<Validation>,
    annotations: Vec<Expression>,
    mutations: Vec<Expression>,
}

/// What the expressions see. All but the `AdmissionRequest` may be null.
pub(crate) struct PolicyInputs<'a> {
    pub request: &'a Value,
    pub namespace: &'a Value,
    pub params: &'a Value,
}

#[derive(Debug, PartialEq)]
pub(crate) enum PolicyFailure {
    /// A validation is false. The reason is that of a `Status`, or empty.
    Violation { message: String, reason: String },
    /// A match condition or a validation could not be evaluated.
    Error(String),
    /// An audit annotation could not be evaluated.
    AnnotationError(String),
}

struct Expression {
    source: String,
    at: FieldPath,
    program: Result<Program, String>,
    /// The variables whose names occur in the source, by their positions in the policy.
    named: Vec<usize>,
}

struct Variable {
    name: String,
    expression: Expression,
    ty: Type<'static>,
    nesting: usize,
}

struct Validation {
    rule: Expression,
    message_expression: Option<Expression>,
    message: String,
    reason: String,
}

impl PolicyExpressions {
    fn all(&self) -> impl Iterator<Item = &Expression> {
        let variables = self.variables.iter().map(|variable| &variable.expression);
        let validations = self.validations.iter().flat_map(|validation| {
            std::iter::once(&validation.rule).chain(&validation.message_expression)
        });
        self.conditions
            .iter()
            .chain(variables)
            .chain(validations)
            .chain(&self.annotations)
            .chain(&self.mutations)
    }

    /// The expressions that do not compile. An empty one is a missing field, which is not reported here.
    pub(crate) fn faults(&self) -> Vec<FieldError> {
        let written = self
            .all()
            .filter(|expression| !expression.source.is_empty());
        let faults = written.filter_map(|expression| {
            let why = expression.program.as_ref().err()?;
            Some(expression.at.invalid(expression.source.as_str(), why))
        });
        faults.take(MAX_CAUSES + 1).collect()
    }

    pub(crate) fn asks_authorizer(&self) -> bool {
        let mut programs = self
            .all()
            .filter_map(|expression| expression.program.as_ref().ok());
        programs.any(|program| {
            AUTHORIZERS
                .into_iter()
                .any(|position| program.uses_variable(position))
        })
    }

    /// A match condition that is false outweighs the errors of the others.
    pub(crate) fn conditions_hold(
        &self,
        inputs: &PolicyInputs,
        authorizer: Option<Authorizer>,
    ) -> Result<bool, String> {
        // As in Kubernetes, match conditions do not see the namespace.
        let mut run = Run::new(self, inputs, &Value::Null, authorizer);
        let mut errors = Vec::new();
        for expression in &self.conditions {
            match run.value(expression) {
                _ if run.spent > condition::BUDGET => return Err(OUT_OF_BUDGET.to_owned()),
                Ok(Val::Bool(false)) => return Ok(false),
                Ok(_) => {}
                Err(why) => errors.push(why),
            }
        }
        match errors.as_slice() {
            [] => Ok(true),
            [only] => Err(only.clone()),
            several => Err(format!("[{}]", several.join(", "))),
        }
    }

    /// The apply configuration or the JSON patch of the mutation at `index`.
    pub(crate) fn mutation(
        &self,
        index: usize,
        inputs: &PolicyInputs,
        authorizer: Option<Authorizer>,
    ) -> Result<Value, String> {
        let mut run = Run::new(self, inputs, inputs.namespace, authorizer);
        let value = run.value(&self.mutations[index])?;
        cel::patch_to_json(&value).map_err(|why| why.to_string())
    }

    /// Nothing fails if a match condition is false.
    pub(crate) fn evaluate(
        &self,
        inputs: &PolicyInputs,
        authorizer: Option<Authorizer>,
    ) -> Vec<PolicyFailure> {
        match self.conditions_hold(inputs, authorizer.clone()) {
            Ok(true) => {}
            Ok(false) => return Vec::new(),
            Err(why) => return vec![PolicyFailure::Error(why)],
        }
        let mut run = Run::new(self, inputs, inputs.namespace, authorizer);
        let mut failures = Vec::new();
        for validation in &self.validations {
            match run.value(&validation.rule) {
                _ if run.spent > BUDGET => return out_of_budget(),
                Ok(Val::Bool(true)) => {}
                Ok(_) => failures.push(PolicyFailure::Violation {
                    message: run.message(validation),
                    reason: validation.reason.clone(),
                }),
                Err(why) => failures.push(PolicyFailure::Error(why)),
            }
        }
        run.spent = 0;
        for annotation in &self.annotations {
            failures.extend(
                run.value(annotation)
                    .err()
                    .map(PolicyFailure::AnnotationError),
            );
            if run.spent > BUDGET {
                return out_of_budget();
            }
        }
        failures
    }
}

fn out_of_budget() -> Vec<PolicyFailure> {
    vec![PolicyFailure::Error(OUT_OF_BUDGET.to_owned())]
}

/// One evaluation of a policy. A variable is computed at most once, before the first expression that names
/// it. If that fails, the error waits in its place, and counts only where the value is read.
struct Run<'a> {
    variables: &'a [Variable],
    values: HashMap<usize, Val<'a>>,
    inputs: [Val<'a>; ALL_VARIABLES],
    machine: Machine<'a>,
    spent: u64,
}

impl<'a> Run<'a> {
    fn new(
        policy: &'a PolicyExpressions,
        inputs: &PolicyInputs<'a>,
        namespace: &'a Value,
        authorizer: Option<Authorizer>,
    ) -> Self {
        let request = inputs.request;
        Self {
            variables: &policy.variables,
            values: HashMap::new(),
            inputs: [
                Val::of(&request["object"], None),
                Val::of(&request["oldObject"], None),
                Val::of(namespace, None),
                Val::of(request, None),
                Val::of(inputs.params, None),
                Val::Question(Rc::default()),
                Val::Question(Rc::new(condition::requested_resource(request))),
            ],
            machine: Machine::with_authorizer(authorizer),
            spent: 0,
        }
    }

    fn value(&mut self, expression: &'a Expression) -> Result<Val<'a>, String> {
        if let Err(why) = &expression.program {
            return Err(format!("compilation error: {why}"));
        }
        self.compute_variables(expression);
        let source = &expression.source;
        self.execute(expression)
            .map_err(|why| format!("expression '{source}' resulted in error: {why}"))
    }

    /// A variable names only earlier ones, so computing them in order needs no recursion.
    fn compute_variables(&mut self, expression: &Expression) {
        let variables = self.variables;
        let mut missing = BTreeSet::new();
        let mut pending = expression.named.clone();
        while let Some(position) = pending.pop() {
            if !self.values.contains_key(&position) && missing.insert(position) {
                pending.extend(&variables[position].expression.named);
            }
        }
        for position in missing {
            let Variable {
                name, expression, ..
            } = &variables[position];
            let value = self.execute(expression).unwrap_or_else(|why| {
                let why = format!("composited variable {name:?} fails to evaluate: {why}");
                let why = crate::meta::shortened(why, MAX_MESSAGE_BYTES);
                Val::Unfit(Rc::new(cel::Error::Failed(why.into())))
            });
            self.values.insert(position, value);
        }
    }

    fn execute(&mut self, expression: &'a Expression) -> Result<Val<'a>, String> {
        let program = expression.program.as_ref().map_err(String::clone)?;
        if self.spent > BUDGET {
            return Err(OUT_OF_BUDGET.to_owned());
        }
        let variables = self.variables;
        let named = expression.named.iter().map(|position| {
            let value = self.values.get(position).cloned().unwrap_or(Val::Unbound);
            (variables[*position].name.as_str(), value)
        });
        let mut slots = self.inputs.to_vec();
        slots.push(if program.uses_variable(ALL_VARIABLES) {
            Val::record(named.clone())
        } else {
            Val::Unbound
        });
        slots.extend(named.map(|(_, value)| value));
        let result = self.machine.run(program, &slots);
        self.spent += self.machine.spent();
        result.map_err(|error| error.to_string())
    }

    /// The fixed message stands in for a computed one that fails or is no short line of text.
    fn message(&mut self, validation: &'a Validation) -> String {
        if let Some(expression) = &validation.message_expression
            && let Ok(Val::Str(text)) = self.value(expression)
            && (1..=MAX_MESSAGE_BYTES).contains(&text.trim().len())
            && !text.trim().contains('\n')
        {
            return text.trim().to_owned();
        }
        validation.message.clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::compile::MAX_NESTING;
    use super::*;
    use crate::cel::Environment;

    fn policy(variables: &[String], rules: &[&str]) -> PolicyExpressions {
        let variable = |(index, source)| json!({"name": format!("v{index}"), "expression": source});
        PolicyExpressions::compile(
            &json!({
                "variables": Vec::from_iter(variables.iter().enumerate().map(variable)),
                "validations": Vec::from_iter(rules.iter().map(|rule| json!({"expression": rule}))),
            }),
            Environment::default(),
        )
    }

    fn failures(policy: &PolicyExpressions) -> Vec<PolicyFailure> {
        let inputs = PolicyInputs {
            request: &json!({"object": {"size": 2, "items": vec![0; 400]}}),
            namespace: &json!({"metadata": {"name": "a"}}),
            params: &Value::Null,
        };
        policy.evaluate(&inputs, None)
    }

    #[test]
    fn a_variable_has_a_type_and_fails_only_where_it_is_read() {
        let variables = [
            "object.size > 1",
            "object.absent",
            "variables.v0 || variables.v1",
        ]
        .map(String::from);
        let holding = [
            "variables.v2",
            "has(variables.v0)",
            "namespaceObject.metadata.name == 'a'",
        ];
        assert_eq!(failures(&policy(&variables, &holding)), []);
        let why = "expression 'variables.v1 == 1' resulted in error: composited variable \"v1\" fails to evaluate: no such key: absent";
        let got = failures(&policy(&variables, &["variables.v1 == 1"]));
        assert_eq!(got, [PolicyFailure::Error(why.to_owned())]);
        assert_eq!(
            policy(&variables, &["variables.v0 + 1 == 2"])
                .faults()
                .len(),
            1
        );
    }

    #[test]
    fn cost_and_depth_are_bounded_over_all_expressions() {
        let costly = "object.items.all(a, object.items.all(b, a == b))";
        assert_eq!(failures(&policy(&[], &[costly; 20])), out_of_budget());
        let wrappers = (0..2 * MAX_NESTING).map(|index| format!("dyn([variables.v{index}])"));
        let chain = Vec::from_iter(["1".to_owned()].into_iter().chain(wrappers));
        assert!(policy(&chain[..8], &["true"]).faults().is_empty());
        assert!(!policy(&chain, &["true"]).faults().is_empty());
    }
}
