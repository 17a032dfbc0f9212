//! One expression: checked against its variables, and run on one object within a budget.

use std::borrow::Cow;

use serde_json::Value;

use super::digest::Digest;
use super::scope::{ASSUMED_SIZE, Variable};
use crate::cel::{self, CompileError, Environment, Machine, Program, Read, Type, Val};
use crate::codec::{MAX_OBJECT_BYTES, approximate_size};

/// Kubernetes' limit for the estimate of one validation rule, and its budget for one object.
const COST_LIMIT: u64 = 10_000_000;
/// What it costs to begin an expression, however cheap it is.
const START_COST: u64 = 20;

pub(super) struct Rule {
    text: String,
    program: Program,
    /// `self`, and `item` in a rule for the items of a list.
    variables: Vec<Variable>,
    reads: Vec<Read>,
    /// Such a rule copies a field, and is not run at all.
    selected_field: Option<Read>,
    pub estimate: u64,
}

/// The values of `self` and of `item`.
#[derive(Clone, Copy)]
pub(super) struct Inputs<'v> {
    pub object: &'v Value,
    pub item: Option<&'v Value>,
}

/// What the rules may still spend on one object.
pub(super) struct Budget(u64);

impl Default for Budget {
    fn default() -> Self {
        Self(COST_LIMIT)
    }
}

impl Budget {
    pub(super) fn charge(&mut self, units: u64) -> Result<(), String> {
        self.0 = self.0.saturating_sub(units);
        if self.is_spent() {
            return Err("the rules exceed their cost limit for one object".to_owned());
        }
        Ok(())
    }

    /// The budget has room to copy the largest object about once.
    fn charge_for_copy(&mut self, value: &Value) -> Result<(), String> {
        let per_byte = COST_LIMIT / MAX_OBJECT_BYTES as u64;
        self.charge(approximate_size(value) as u64 * per_byte)
    }

    pub(super) fn is_spent(&self) -> bool {
        self.0 == 0
    }
}

impl Rule {
    /// `check_result` says what is wrong with the type of the result.
    pub(super) fn compile(
        text: &str,
        variables: Vec<Variable>,
        check_result: impl FnOnce(&Type<'_>) -> Result<(), String>,
    ) -> Result<Self, String> {
        let named = ["self", "item"].into_iter().zip(&variables);
        let types: Vec<_> = named.map(|(name, one)| (name, one.to_type(name))).collect();
        let checked = Environment::default()
            .compile_any(text, &types)
            .map_err(|error| {
                let (CompileError::Source(why)
                | CompileError::ResultType(why)
                | CompileError::Constant(why)) = error;
                format!("compilation failed: {why}")
            })?;
        check_result(&checked.result)?;
        let program = checked.program;
        let declared: Vec<_> = variables.iter().map(Variable::declared).collect();
        let estimate = program.estimate_assuming(&declared, ASSUMED_SIZE);
        if estimate > COST_LIMIT {
            return Err(format!(
                "its estimated cost of {estimate} exceeds the limit of {COST_LIMIT}; simplify it, or add maxItems, \
                 maxProperties and maxLength to the fields that it reads"
            ));
        }
        Ok(Self {
            text: text.to_owned(),
            reads: program.reads(),
            selected_field: program.selected_field(),
            program,
            variables,
            estimate,
        })
    }

    pub(super) fn is_copy(&self) -> bool {
        self.selected_field.is_some()
    }

    /// The type of the result, as far as a schema gives it.
    pub(super) fn result(&self) -> Variable {
        let selected = self.selected_field.as_ref().and_then(|read| {
            let variable = self.variables.get(read.variable)?.clone();
            (read.steps.iter()).try_fold(variable, |parent, name| parent.field(name))
        });
        selected.unwrap_or_else(Variable::untyped)
    }

    /// Gives none if the rule reads an absent field. `format` is that of the field which it sets.
    pub(super) fn run<'v>(
        &self,
        inputs: Inputs<'v>,
        format: Option<&str>,
        budget: &mut Budget,
    ) -> Result<Option<Cow<'v, Value>>, String> {
        budget.charge(START_COST)?;
        let result = match &self.selected_field {
            Some(read) => inputs.look_up(read).map(Cow::Borrowed),
            None => self.evaluate(inputs, format, budget)?.map(Cow::Owned),
        };
        if let Some(result) = &result {
            budget.charge_for_copy(result)?;
        }
        Ok(result)
    }

    fn evaluate(
        &self,
        inputs: Inputs<'_>,
        format: Option<&str>,
        budget: &mut Budget,
    ) -> Result<Option<Value>, String> {
        let bind = |position: usize, value| match (value, self.variables.get(position)) {
            (Some(value), Some(variable)) => Val::of(value, Some(&variable.schema)),
            _ => Val::Unbound,
        };
        let values = [bind(0, Some(inputs.object)), bind(1, inputs.item)];
        let mut machine = Machine::default();
        let result = machine.run(&self.program, &values[..self.variables.len()]);
        budget.charge(machine.spent())?;
        let json = result.and_then(|result| match (result, format) {
            (Val::Timestamp(moment), Some("date")) => {
                Ok(Some(moment.format("%Y-%m-%d").to_string().into()))
            }
            (result, _) => result.to_json(),
        });
        match json {
            Err(cel::Error::NoSuchKey(_)) => Ok(None),
            other => other.map_err(|error| error.to_string()),
        }
    }

    /// Changes whenever a field changes that the rule can read.
    pub(super) fn digest_inputs(&self, inputs: Inputs<'_>, budget: &mut Budget) -> Digest {
        let mut digest = Digest::default();
        for value in self.reads.iter().map(|read| inputs.look_up(read)) {
            digest = digest.with_value(value);
            // A budget that is spent here fails the next rule.
            let _ = budget.charge(value.map_or(0, approximate_size) as u64 / 10);
        }
        digest
    }

    /// As `digest_inputs`, and different for each expression.
    pub(super) fn digest_run(&self, inputs: Inputs<'_>, budget: &mut Budget) -> Digest {
        self.digest_inputs(inputs, budget).with_text(&self.text)
    }
}

impl<'v> Inputs<'v> {
    fn look_up(self, read: &Read) -> Option<&'v Value> {
        let variable = [Some(self.object), self.item].get(read.variable).copied();
        (read.steps.iter()).try_fold(variable??, |parent, step| match parent {
            Value::Array(items) => items.get(step.parse::<usize>().ok()?),
            _ => parent.get(step),
        })
    }
}
