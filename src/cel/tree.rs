//! A checked expression: names are slots, functions are resolved and macros are loops.

use super::library::{Function, Pattern};
use super::types::Class;

#[derive(Debug)]
pub(super) struct Node {
    pub op: Op,
    pub class: Class,
}

#[derive(Debug)]
pub(super) enum Op {
    Literal(Literal),
    /// The variables come first, then those of the enclosing loops.
    Slot(usize),
    Select(Box<Select>),
    /// The container and the key. With `true`, a miss gives an empty optional.
    Index(Box<[Node; 2]>, bool),
    /// `&&` is settled by `false` and `||` by `true`, whatever errors the other terms have.
    Logic {
        settled_by: bool,
        terms: Vec<Node>,
    },
    Conditional(Box<[Node; 3]>),
    /// `or`, and with `true` `orValue`: the second operand runs only if the first is empty.
    Fallback(Box<[Node; 2]>, bool),
    /// Several functions remain where an argument's type is known only at run time.
    Call(Vec<&'static Function>, Vec<Node>),
    List(Vec<Element>),
    Map(Vec<(Node, Element)>),
    Loop(Box<Loop>),
    /// `optFlatMap`, and with `true` `optMap`: the second operand sees the first one's value in a new slot.
    WithValue(Box<[Node; 2]>, bool),
}

#[derive(Debug)]
pub(super) enum Literal {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Box<str>),
    Bytes(Box<[u8]>),
    Type(&'static str),
    Pattern(Box<Pattern>),
}

#[derive(Debug)]
pub(super) struct Select {
    pub operand: Node,
    /// As written, which is the key in a map.
    pub name: String,
    /// Unescaped, which is the property of an object.
    pub property: String,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Access {
    Value,
    Optional,
    Presence,
}

#[derive(Debug)]
pub(super) struct Element {
    pub value: Node,
    /// Written `?value`: an optional that is left out when empty.
    pub optional: bool,
}

#[derive(Debug)]
pub(super) struct Loop {
    pub fold: Fold,
    pub range: Node,
    /// Two variables take index and item, or key and value. One takes the item, or the key.
    pub two_variables: bool,
    pub filter: Option<Node>,
    pub body: Node,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fold {
    All,
    Exists,
    ExistsOne,
    List,
    /// The body gives the value for the range's key.
    Map,
    /// The body gives a map of entries.
    Entries,
    /// The body gives the key that the item is sorted by.
    Sorted,
}

impl Fold {
    /// What Kubernetes charges once, and for each round beside filter and body.
    pub(super) fn overhead(self) -> (u64, u64) {
        match self {
            Self::All => (1, 3),
            Self::Exists => (1, 4),
            Self::ExistsOne => (2, 2),
            Self::List => (11, 12),
            Self::Map => (31, 3),
            Self::Entries => (31, 2),
            Self::Sorted => (23, 12),
        }
    }
}

pub(super) const LIST_COST: u64 = 10;
pub(super) const MAP_COST: u64 = 30;
