//! The functions and operators: one table of signatures, prices and code for each library.

mod access;
mod conversions;
mod formats;
mod lists;
mod measures;
mod network;
mod operators;
mod optionals;
mod patterns;
mod price;
pub(super) mod printf;
mod reshaping;
mod signature;
mod strings;
pub(super) mod time;
mod urls;

use std::fmt;

pub(crate) use access::{Authorizer, Question};
pub(super) use formats::NamedFormat;
pub(super) use patterns::Pattern;
pub(super) use price::{Operand, sorting};
pub(super) use printf::display;
pub(super) use reshaping::sorted_by_key;
pub(super) use signature::{overloads, resolve};
pub(super) use urls::Url;

use super::meter::{Error, Meter, Result};
use super::value::Val;

const LIBRARIES: &[&[Function]] = &[
    operators::FUNCTIONS,
    conversions::FUNCTIONS,
    time::FUNCTIONS,
    strings::FUNCTIONS,
    printf::FUNCTIONS,
    patterns::FUNCTIONS,
    lists::FUNCTIONS,
    reshaping::FUNCTIONS,
    optionals::FUNCTIONS,
    urls::FUNCTIONS,
    network::FUNCTIONS,
    measures::FUNCTIONS,
    formats::FUNCTIONS,
    access::FUNCTIONS,
];

/// The target of a method is its first argument. Arguments of other types give `Error::NoOverload`.
type Run = for<'a> fn(&[Val<'a>], &mut Meter) -> Result<Val<'a>>;

pub(super) struct Function {
    name: &'static str,
    /// Such as `string.(int) string; (list<A>) A`: a method's target stands before the dot.
    signatures: &'static str,
    pub price: price::Price,
    run: Run,
}

const fn function(
    name: &'static str,
    signatures: &'static str,
    price: price::Price,
    run: Run,
) -> Function {
    Function {
        name,
        signatures,
        price,
        run,
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// Code for arguments of one shape: `taking!([Val::Int(n)] => Val::Int(-n))`.
macro_rules! taking {
    ($meter:ident, $($shape:pat => $result:expr),+ $(,)?) => {
        |arguments, $meter| match arguments {
            $($shape => Ok($result),)+
            _ => Err($crate::cel::Error::NoOverload),
        }
    };
    ($($shape:pat => $result:expr),+ $(,)?) => {
        taking!(_meter, $($shape => $result),+)
    };
}
use taking;

/// Runs the first of `functions` that takes these arguments. Reading them once is paid for here.
pub(super) fn dispatch<'a>(
    functions: &[&Function],
    arguments: &[Val<'a>],
    meter: &mut Meter,
) -> Result<Val<'a>> {
    let length = |argument: &Val| match argument {
        Val::Str(text) => text.len(),
        Val::Bytes(bytes) => bytes.len(),
        _ => 0,
    };
    meter.charge(1)?;
    if !functions
        .first()
        .is_some_and(|function| operators::COMPARISONS.contains(&function.name))
    {
        meter.read(arguments.iter().map(length).sum())?;
    }
    for function in functions {
        match (function.run)(arguments, meter) {
            Err(Error::NoOverload) => {}
            result => return result,
        }
    }
    Err(Error::NoOverload)
}
