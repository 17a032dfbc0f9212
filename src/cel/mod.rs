//! The Common Expression Language as Kubernetes offers it: parse, check, estimate, evaluate.
//!
//! The `cel` crate is the parser only. It has no type checker and no cost, and its evaluator knows neither
//! schemas (escaped names, formats, lists that ignore order) nor a budget. So its syntax tree is checked
//! into a tree of our own, which is evaluated over the borrowed JSON of the object.
//!
//! Invariant: `parse` and `check` bound the depth of every tree, type and value, so all may recurse.

mod check;
mod compare;
mod declared;
mod estimate;
mod eval;
mod json;
mod library;
mod literals;
mod loops;
mod meter;
mod parse;
mod patches;
mod reads;
mod tally;
mod tree;
mod types;
mod value;

pub(crate) use declared::Declared;
pub(crate) use eval::Machine;
pub(crate) use library::{Authorizer, Question};
pub(crate) use meter::Error;
pub(crate) use patches::{JSON_PATCH, OBJECT, patch_to_json};
pub(crate) use reads::Read;
pub(crate) use types::{AUTHORIZER, RESOURCE_CHECK, Type};
pub(crate) use value::Val;

use crate::meta::KubernetesVersion;

/// What an expression may use beside its variables. By default that is every function, as for a stored one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Environment {
    pub version: KubernetesVersion,
    /// `Object{...}`, `JSONPatch{...}` and `jsonpatch.escapeKey`.
    pub has_patch_types: bool,
}

impl Environment {
    pub(crate) fn of(version: KubernetesVersion) -> Self {
        Self {
            version,
            has_patch_types: false,
        }
    }

    /// `Machine::run` takes the values of `variables` in the same order.
    pub(crate) fn compile(
        self,
        source: &str,
        variables: &[(&str, Type)],
        result: &Type,
    ) -> Result<Program, CompileError> {
        let checked = self.check(source, variables)?;
        if !checked.result.is(result) {
            return Err(CompileError::ResultType(checked.result.to_string()));
        }
        checked.runnable().map(|checked| checked.program)
    }

    /// As `compile`, for an expression that may have any type.
    pub(crate) fn compile_any<'s>(
        self,
        source: &str,
        variables: &[(&str, Type<'s>)],
    ) -> Result<check::Checked<'s>, CompileError> {
        self.check(source, variables)?.runnable()
    }

    fn check<'s>(
        self,
        source: &str,
        variables: &[(&str, Type<'s>)],
    ) -> Result<check::Checked<'s>, CompileError> {
        let check = |syntax: &cel::IdedExpr| check::check(syntax, variables, self);
        parse::parse_and(source, check).map_err(CompileError::Source)
    }
}

impl Default for Environment {
    fn default() -> Self {
        Self::of(KubernetesVersion::LATEST)
    }
}

/// An expression that has passed the type check.
#[derive(Debug)]
pub(crate) struct Program {
    root: tree::Node,
    used_variables: Vec<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum CompileError {
    /// Faults of syntax or type, each with its place in the source.
    Source(String),
    /// The expression has this type, which is not the wanted one.
    ResultType(String),
    /// A constant part of it always fails, such as `int('a')`.
    Constant(String),
}

impl Program {
    /// Compiles in the default environment.
    pub(crate) fn compile(
        source: &str,
        variables: &[(&str, Type)],
        result: &Type,
    ) -> Result<Self, CompileError> {
        Environment::default().compile(source, variables, result)
    }

    pub(crate) fn uses_variable(&self, position: usize) -> bool {
        self.used_variables.get(position) == Some(&true)
    }

    /// The most it can cost, in Kubernetes' units, when every variable is a `subject`.
    pub(crate) fn estimate(&self, subject: Declared) -> u64 {
        estimate::worst_case(&self.root, subject, self.used_variables.len())
    }

    /// As `estimate`, with a schema for each variable. A computed value of unknown size counts as `assumed_size`.
    pub(crate) fn estimate_assuming(&self, variables: &[Declared], assumed_size: u64) -> u64 {
        estimate::assuming(&self.root, variables, assumed_size)
    }
}
