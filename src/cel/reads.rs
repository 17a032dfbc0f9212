//! Which parts of its variables an expression can read.

use super::Program;
use super::tree::{Access, Literal, Node, Op};

/// A part of a variable, with all that is below it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Read {
    pub variable: usize,
    /// Names of fields, keys of maps, and indexes of lists.
    pub steps: Vec<String>,
}

impl Program {
    /// The result depends on nothing else.
    pub(crate) fn reads(&self) -> Vec<Read> {
        let mut reads = Vec::new();
        collect(&self.root, &mut reads);
        // The later slots belong to loops, whose ranges are read whole.
        reads.retain(|read| read.variable < self.used_variables.len());
        reads.sort();
        reads.dedup();
        reads
    }

    /// The field that the expression gives, if it does nothing but name one, as `self.spec.size` does.
    pub(crate) fn selected_field(&self) -> Option<Read> {
        let mut node = &self.root;
        while let Op::Select(select) = &node.op {
            if select.access == Access::Presence {
                return None;
            }
            node = &select.operand;
        }
        matches!(node.op, Op::Slot(_))
            .then(|| as_read(&self.root))
            .flatten()
    }
}

fn as_read(node: &Node) -> Option<Read> {
    let (container, step) = match &node.op {
        Op::Slot(variable) => {
            return Some(Read {
                variable: *variable,
                steps: Vec::new(),
            });
        }
        Op::Select(select) => (&select.operand, select.property.clone()),
        Op::Index(operands, _) => match &operands[1].op {
            Op::Literal(Literal::String(key)) => (&operands[0], key.to_string()),
            Op::Literal(Literal::Int(index)) => (&operands[0], index.to_string()),
            _ => return None,
        },
        _ => return None,
    };
    let mut read = as_read(container)?;
    read.steps.push(step);
    Some(read)
}

fn collect(node: &Node, reads: &mut Vec<Read>) {
    if let Some(read) = as_read(node) {
        return reads.push(read);
    }
    let operands: Vec<&Node> = match &node.op {
        Op::Literal(_) | Op::Slot(_) => Vec::new(),
        Op::Select(select) => vec![&select.operand],
        Op::Index(pair, _) | Op::Fallback(pair, _) | Op::WithValue(pair, _) => {
            pair.iter().collect()
        }
        Op::Conditional(operands) => operands.iter().collect(),
        Op::Logic { terms, .. } | Op::Call(_, terms) => terms.iter().collect(),
        Op::List(elements) => elements.iter().map(|element| &element.value).collect(),
        Op::Map(entries) => entries
            .iter()
            .flat_map(|(key, element)| [key, &element.value])
            .collect(),
        Op::Loop(looped) => {
            let always = [&looped.range, &looped.body];
            looped.filter.iter().chain(always).collect()
        }
    };
    for operand in operands {
        collect(operand, reads);
    }
}
