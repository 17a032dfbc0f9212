//! The worst-case cost of an expression, in the units and by the reckoning of Kubernetes, so that a rule
//! is too costly here exactly when it is too costly on a cluster.

use super::Declared;
use super::library::{Function, Operand, sorting};
use super::tree::{Access, Fold, LIST_COST, Literal, Loop, MAP_COST, Node, Op, Select};
use super::types::Class;

const UNBOUNDED: u64 = u64::MAX;

pub(super) fn worst_case(root: &Node, subject: Declared, variables: usize) -> u64 {
    let slots = vec![Place::At(subject); variables];
    let mut estimator = Estimator {
        subject,
        slots,
        unknown_size: UNBOUNDED,
    };
    estimator.estimate(root).cost
}

pub(super) fn assuming(root: &Node, variables: &[Declared], unknown_size: u64) -> u64 {
    let slots = variables.iter().copied().map(Place::At).collect();
    variables.first().map_or(0, |&subject| {
        let mut estimator = Estimator {
            subject,
            slots,
            unknown_size,
        };
        estimator.estimate(root).cost
    })
}

/// Where in the schema a value comes from, which is how its size is known.
#[derive(Clone, Copy)]
enum Place<'s> {
    Computed,
    At(Declared<'s>),
    /// The key of a map, which counts as empty.
    Key,
    Lost,
}

#[derive(Clone, Copy)]
struct Estimate<'s> {
    cost: u64,
    size: Option<u64>,
    place: Place<'s>,
}

impl<'s> Estimate<'s> {
    fn computed(cost: u64, size: Option<u64>) -> Self {
        let place = Place::Computed;
        Self { cost, size, place }
    }

    fn at(cost: u64, place: Place<'s>) -> Self {
        let size = match place {
            Place::At(declared) => Some(declared.max_size()),
            Place::Key => Some(0),
            Place::Computed | Place::Lost => None,
        };
        Self { cost, size, place }
    }
}

fn sum(costs: impl IntoIterator<Item = u64>) -> u64 {
    costs.into_iter().fold(0, u64::saturating_add)
}

struct Estimator<'s> {
    subject: Declared<'s>,
    slots: Vec<Place<'s>>,
    unknown_size: u64,
}

impl<'s> Estimator<'s> {
    fn estimate(&mut self, node: &Node) -> Estimate<'s> {
        let mut estimate = match &node.op {
            Op::Literal(literal) => self.literal(literal),
            Op::Slot(slot) => {
                Estimate::at(1, self.slots.get(*slot).copied().unwrap_or(Place::Lost))
            }
            Op::Select(select) => self.select(select),
            Op::Index(operands, optional) => self.index(operands, *optional),
            Op::Logic { terms, .. } => Estimate::computed(self.total(terms), None),
            Op::Conditional(operands) => self.conditional(operands),
            Op::Fallback(operands, _) => {
                Estimate::computed(self.total(&**operands).saturating_add(1), None)
            }
            Op::Call(functions, arguments) => self.call(functions, arguments),
            Op::List(elements) => {
                let cost = self.total(elements.iter().map(|element| &element.value));
                Estimate::computed(cost.saturating_add(LIST_COST), Some(elements.len() as u64))
            }
            Op::Map(entries) => {
                let cost = self.total(
                    entries
                        .iter()
                        .flat_map(|(key, element)| [key, &element.value]),
                );
                Estimate::computed(cost.saturating_add(MAP_COST), Some(entries.len() as u64))
            }
            Op::Loop(looped) => self.estimate_loop(looped),
            Op::WithValue(operands, wraps) => self.with_value(operands, *wraps),
        };
        estimate.size = estimate.size.or((node.class == Class::Scalar).then_some(1));
        estimate
    }

    fn total<'n>(&mut self, nodes: impl IntoIterator<Item = &'n Node>) -> u64 {
        sum(nodes.into_iter().map(|node| self.estimate(node).cost))
    }

    /// Goes from a value to a field or an element of it. If the value was computed and so has no place in the
    /// schema, Kubernetes starts from the rule's own `self`.
    fn step(
        &self,
        from: Place<'s>,
        into: impl FnOnce(Declared<'s>) -> Option<Place<'s>>,
    ) -> Place<'s> {
        match from {
            Place::Computed => Place::At(self.subject),
            Place::At(declared) => into(declared).unwrap_or(Place::Lost),
            Place::Key | Place::Lost => Place::Lost,
        }
    }

    fn literal(&self, literal: &Literal) -> Estimate<'s> {
        let size = match literal {
            Literal::Type(_) => return Estimate::at(1, Place::At(self.subject)),
            Literal::String(text) => text.chars().count(),
            Literal::Pattern(pattern) => pattern.text().chars().count(),
            Literal::Bytes(bytes) => bytes.len(),
            _ => 1,
        };
        Estimate::computed(0, Some(size as u64))
    }

    fn select(&mut self, select: &Select) -> Estimate<'s> {
        let operand = self.estimate(&select.operand);
        match select.access {
            Access::Presence => Estimate::computed(operand.cost, None),
            Access::Optional => Estimate::computed(operand.cost.saturating_add(1), None),
            Access::Value => {
                let step = u64::from(matches!(select.operand.class, Class::Map | Class::Object));
                let place = self.step(operand.place, |object| {
                    object.property(&select.property).map(Place::At)
                });
                Estimate::at(operand.cost.saturating_add(step), place)
            }
        }
    }

    fn element(&self, container: Place<'s>) -> Place<'s> {
        self.step(container, |container| container.element().map(Place::At))
    }

    fn index(&mut self, [container, key]: &[Node; 2], optional: bool) -> Estimate<'s> {
        let (outer, key) = (self.estimate(container), self.estimate(key));
        let is_plain =
            !optional && matches!(container.class, Class::List | Class::TextList | Class::Map);
        let place = if is_plain {
            self.element(outer.place)
        } else {
            Place::Computed
        };
        Estimate::at(sum([outer.cost, key.cost, 1]), place)
    }

    fn conditional(&mut self, [condition, then, otherwise]: &[Node; 3]) -> Estimate<'s> {
        let condition = self.estimate(condition);
        let (then, otherwise) = (self.estimate(then), self.estimate(otherwise));
        let size = then
            .size
            .unwrap_or(self.unknown_size)
            .max(otherwise.size.unwrap_or(self.unknown_size));
        Estimate::computed(
            condition.cost.saturating_add(then.cost.max(otherwise.cost)),
            Some(size),
        )
    }

    fn call(&mut self, functions: &[&Function], arguments: &[Node]) -> Estimate<'s> {
        let mut cost = 0u64;
        let mut operands = Vec::with_capacity(arguments.len());
        for argument in arguments {
            let estimate = self.estimate(argument);
            cost = cost.saturating_add(estimate.cost);
            operands.push(self.operand(argument, estimate));
        }
        let prices = || functions.iter().map(|function| (function.price)(&operands));
        let own = prices().map(|price| price.0).max().unwrap_or(1);
        Estimate::computed(
            cost.saturating_add(own),
            prices().filter_map(|price| price.1).max(),
        )
    }

    fn operand(&self, node: &Node, estimate: Estimate<'s>) -> Operand {
        let size = estimate.size.unwrap_or(self.unknown_size);
        let item = match estimate.place {
            Place::At(list) if node.class == Class::TextList => {
                list.element().map(Declared::max_size)
            }
            _ => None,
        };
        Operand {
            class: node.class,
            size,
            least: if matches!(node.op, Op::Literal(_)) {
                size
            } else {
                0
            },
            item_size: item.unwrap_or(self.unknown_size),
            constant: match node.op {
                Op::Literal(Literal::Int(number)) => Some(number),
                _ => None,
            },
        }
    }

    fn estimate_loop(&mut self, looped: &Loop) -> Estimate<'s> {
        let range = self.estimate(&looped.range);
        let outer = self.slots.len();
        let is_map = looped.range.class == Class::Map;
        let key = self.step(range.place, |_| is_map.then_some(Place::Key));
        if looped.two_variables || is_map {
            self.slots.push(key);
        }
        if looped.two_variables || !is_map {
            self.slots.push(self.element(range.place));
        }
        let (once, each) = looped.fold.overhead();
        let round = self
            .total(looped.filter.iter().chain([&looped.body]))
            .saturating_add(each);
        self.slots.truncate(outer);
        let rounds = range.size.unwrap_or(self.unknown_size);
        let (finish, size) = match looped.fold {
            Fold::Sorted => sorting(rounds, looped.body.class == Class::Text),
            _ => (0, Some(rounds)),
        };
        Estimate::computed(
            sum([range.cost, once, rounds.saturating_mul(round), finish]),
            size,
        )
    }

    /// Kubernetes expands this to a test of the optional, and a binding of its value.
    fn with_value(&mut self, [optional, body]: &[Node; 2], wraps: bool) -> Estimate<'s> {
        let optional = self.estimate(optional).cost;
        self.slots.push(Place::Computed);
        let body = self.estimate(body).cost;
        self.slots.pop();
        Estimate::computed(
            sum([optional, optional, body, LIST_COST + 2, u64::from(wraps)]),
            None,
        )
    }
}
