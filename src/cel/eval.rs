//! Evaluation of a checked expression, within a budget.

use super::Program;
use super::library::{self, Authorizer, Function};
use super::meter::{Error, Meter, Result, failure};
use super::tally::{Tally, Vote};
use super::tree::{Access, Element, Fold, Literal, Loop, Node, Op, Select};
use super::value::{Entries, Val};

/// The most that one expression may cost, in Kubernetes' units.
const COST_LIMIT: u64 = 1_000_000;

/// Runs programs one after another, and keeps its stacks between them.
#[derive(Default)]
pub(crate) struct Machine<'a> {
    slots: Vec<Val<'a>>,
    arguments: Vec<Val<'a>>,
    meter: Meter,
}

impl<'a> Machine<'a> {
    pub(crate) fn with_authorizer(authorizer: Option<Authorizer>) -> Self {
        let mut machine = Self::default();
        machine.meter.authorizer = authorizer;
        machine
    }

    pub(crate) fn run(&mut self, program: &'a Program, variables: &[Val<'a>]) -> Result<Val<'a>> {
        self.slots.clear();
        self.slots.extend_from_slice(variables);
        self.run_node(&program.root)
    }

    pub(super) fn run_node(&mut self, node: &'a Node) -> Result<Val<'a>> {
        self.meter.restart(COST_LIMIT);
        self.eval(node)
    }

    /// What the last run cost.
    pub(crate) fn spent(&self) -> u64 {
        self.meter.spent()
    }

    fn eval(&mut self, node: &'a Node) -> Result<Val<'a>> {
        match &node.op {
            Op::Literal(literal) => self.literal(literal),
            Op::Slot(slot) => self.slot(*slot),
            Op::Select(select) => self.select(select),
            Op::Index(operands, optional) => self.index(operands, *optional),
            Op::Logic { settled_by, terms } => self.logic(*settled_by, terms),
            Op::Conditional(operands) => self.conditional(operands),
            Op::Fallback(operands, unwraps) => self.fallback(operands, *unwraps),
            Op::Call(functions, arguments) => self.call(functions, arguments),
            Op::List(elements) => self.list(elements),
            Op::Map(entries) => self.map(entries),
            Op::Loop(looped) => self.run_loop(looped),
            Op::WithValue(operands, wraps) => self.with_value(operands, *wraps),
        }
    }

    fn test(&mut self, node: &'a Node) -> Result<bool> {
        match self.eval(node)? {
            Val::Bool(truth) => Ok(truth),
            _ => Err(Error::NoOverload),
        }
    }

    fn literal(&mut self, literal: &'a Literal) -> Result<Val<'a>> {
        Ok(match literal {
            Literal::Null => Val::Null,
            Literal::Bool(flag) => Val::Bool(*flag),
            Literal::Int(number) => Val::Int(*number),
            Literal::Uint(number) => Val::Uint(*number),
            Literal::Double(number) => Val::Double(*number),
            Literal::String(text) => (&**text).into(),
            Literal::Bytes(bytes) => {
                self.meter.tick(bytes.len())?;
                Val::Bytes((&**bytes).into())
            }
            Literal::Type(name) => Val::Type(name),
            Literal::Pattern(pattern) => Val::Pattern(pattern),
        })
    }

    fn slot(&mut self, slot: usize) -> Result<Val<'a>> {
        self.meter.charge(1)?;
        self.slots.get(slot).cloned().unwrap_or(Val::Unbound).fit()
    }

    fn select(&mut self, select: &'a Select) -> Result<Val<'a>> {
        let (operand, chained) = unwrap_optional(self.eval(&select.operand)?);
        self.meter.charge(1)?;
        let found = match operand {
            Some(Val::Map(map)) => map.field(&select.name, &select.property, &mut self.meter)?,
            _ => None,
        };
        match select.access {
            Access::Presence => Ok(Val::Bool(found.is_some())),
            Access::Value if !chained => found.ok_or_else(|| no_such_key(&select.name)),
            Access::Value | Access::Optional => Ok(Val::optional(found)),
        }
    }

    fn index(&mut self, [container, key]: &'a [Node; 2], optional: bool) -> Result<Val<'a>> {
        let (Some(container), chained) = unwrap_optional(self.eval(container)?) else {
            return Ok(Val::Optional(None));
        };
        let key = self.eval(key)?;
        self.meter.charge(1)?;
        let found = element(&container, &key, &mut self.meter)?;
        match found {
            _ if optional || chained => Ok(Val::optional(found)),
            Some(value) => Ok(value),
            None => {
                let key = library::display(&key, &mut self.meter)?;
                Err(match container {
                    Val::List(_) => failure(format!("index out of bounds: {key}")),
                    _ => no_such_key(&key),
                })
            }
        }
    }

    fn logic(&mut self, settled_by: bool, terms: &'a [Node]) -> Result<Val<'a>> {
        let mut vote = Vote::new(settled_by);
        for term in terms {
            self.meter
                .tick(usize::from(matches!(term.op, Op::Literal(_))))?;
            if vote.settles(self.test(term))? {
                return Ok(Val::Bool(settled_by));
            }
        }
        vote.unsettled()
    }

    fn conditional(&mut self, [condition, then, otherwise]: &'a [Node; 3]) -> Result<Val<'a>> {
        self.meter.tick(1)?;
        let branch = if self.test(condition)? {
            then
        } else {
            otherwise
        };
        self.eval(branch)
    }

    fn fallback(&mut self, [first, second]: &'a [Node; 2], unwraps: bool) -> Result<Val<'a>> {
        self.meter.charge(1)?;
        match self.eval(first)? {
            Val::Optional(Some(value)) if unwraps => Ok((*value).clone()),
            present @ Val::Optional(Some(_)) => Ok(present),
            Val::Optional(None) => self.eval(second),
            _ => Err(Error::NoOverload),
        }
    }

    fn with_value(&mut self, [optional, body]: &'a [Node; 2], wraps: bool) -> Result<Val<'a>> {
        self.meter.charge(1)?;
        match self.eval(optional)? {
            Val::Optional(Some(value)) => {
                self.slots.push((*value).clone());
                let result = self.eval(body);
                self.slots.pop();
                if wraps {
                    Ok(Val::optional(Some(result?)))
                } else {
                    result
                }
            }
            empty @ Val::Optional(None) => Ok(empty),
            _ => Err(Error::NoOverload),
        }
    }

    fn call(&mut self, functions: &[&Function], arguments: &'a [Node]) -> Result<Val<'a>> {
        let base = self.arguments.len();
        for argument in arguments {
            match self.eval(argument) {
                Ok(value) => self.arguments.push(value),
                failed => {
                    self.arguments.truncate(base);
                    return failed;
                }
            }
        }
        let result = library::dispatch(functions, &self.arguments[base..], &mut self.meter);
        self.arguments.truncate(base);
        result
    }

    /// `None` for an optional element that is empty.
    fn element(&mut self, element: &'a Element) -> Result<Option<Val<'a>>> {
        self.meter.tick(2)?;
        match self.eval(&element.value)? {
            Val::Optional(value) if element.optional => Ok(value.as_deref().cloned()),
            _ if element.optional => Err(Error::NoOverload),
            value => Ok(Some(value)),
        }
    }

    fn list(&mut self, elements: &'a [Element]) -> Result<Val<'a>> {
        self.meter.charge(1)?;
        let mut items = Vec::with_capacity(elements.len());
        for element in elements {
            items.extend(self.element(element)?);
        }
        Ok(Val::list(items))
    }

    fn map(&mut self, written: &'a [(Node, Element)]) -> Result<Val<'a>> {
        self.meter.charge(10 + written.len() as u64)?;
        let mut entries = Entries::new();
        for (key, element) in written {
            let key = self.eval(key)?;
            if let Some(value) = self.element(element)? {
                entries.insert(key.key(&mut self.meter)?, (key, value));
            }
        }
        Ok(Val::map(entries))
    }

    fn run_loop(&mut self, looped: &'a Loop) -> Result<Val<'a>> {
        let range = self.eval(&looped.range)?;
        self.meter.charge(looped.fold.overhead().0)?;
        let mut tally = Tally::new(looped.fold);
        match &range {
            Val::List(list) => {
                for index in 0..list.len() {
                    let item = list.at(index, &mut self.meter)?;
                    let key = match looped.fold {
                        Fold::Sorted => item.clone(),
                        _ => Val::Int(index as i64),
                    };
                    if let Some(result) = self.round(looped, &mut tally, key, item)? {
                        return Ok(result);
                    }
                }
            }
            Val::Map(map) if looped.fold != Fold::Sorted => {
                for (key, value) in map.entries() {
                    let last = if looped.two_variables {
                        value
                    } else {
                        key.clone()
                    };
                    if let Some(result) = self.round(looped, &mut tally, key, last)? {
                        return Ok(result);
                    }
                }
            }
            _ => return Err(Error::NoOverload),
        }
        tally.finish(&mut self.meter)
    }

    /// `last` is the value of the loop's last variable. Gives the loop's result if this round settles it.
    fn round(
        &mut self,
        looped: &'a Loop,
        tally: &mut Tally<'a>,
        key: Val<'a>,
        last: Val<'a>,
    ) -> Result<Option<Val<'a>>> {
        let base = self.slots.len();
        self.slots.extend(looped.two_variables.then(|| key.clone()));
        self.slots.push(last);
        let outcome = match looped
            .filter
            .as_ref()
            .map_or(Ok(true), |filter| self.test(filter))
        {
            Ok(true) => Some(self.eval(&looped.body)),
            Ok(false) => None,
            Err(error) => Some(Err(error)),
        };
        self.slots.truncate(base);
        let counts = matches!(&outcome, Some(Ok(value)) if looped.fold != Fold::ExistsOne || matches!(value, Val::Bool(true)));
        self.meter
            .charge(if counts { looped.fold.overhead().1 } else { 1 })?;
        outcome.map_or(Ok(None), |outcome| tally.add(key, outcome, &mut self.meter))
    }
}

/// The value inside an optional, and whether there was one to look inside.
fn unwrap_optional(value: Val) -> (Option<Val>, bool) {
    match value {
        Val::Optional(inner) => (inner.as_deref().cloned(), true),
        plain => (Some(plain), false),
    }
}

fn no_such_key(key: &str) -> Error {
    Error::NoSuchKey(key.into())
}

fn element<'a>(container: &Val<'a>, key: &Val, meter: &mut Meter) -> Result<Option<Val<'a>>> {
    match (container, key) {
        (Val::Map(map), Val::Str(name)) => map.field(name, name, meter),
        (Val::Map(map), _) => map.get(key, meter),
        (Val::List(list), Val::Int(index)) => {
            let index = usize::try_from(*index)
                .ok()
                .filter(|index| *index < list.len());
            index.map(|index| list.at(index, meter)).transpose()
        }
        (Val::List(_), _) => Err(failure(format!(
            "unsupported index: {}",
            library::display(key, meter)?
        ))),
        _ => Ok(None),
    }
}
