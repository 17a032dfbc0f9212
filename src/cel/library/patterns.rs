//! Regular expressions: `matches`, `find` and `findAll`.

use std::rc::Rc;
use std::sync::OnceLock;

use regex::Regex;

use super::strings::{limit, text_list};
use super::{Function, function, price};
use crate::cel::meter::{Error, Meter, Result, failure};
use crate::cel::value::Val::{self, Bool, Str};
use crate::codec::pattern;

/// Compiling a pattern that comes from the object takes as long as about this many steps.
const COMPILATION_COST: u64 = 200;

/// Compiled at its first use: most rules of an installed definition never run.
#[derive(Debug)]
pub(crate) struct Pattern {
    text: String,
    compiled: OnceLock<std::result::Result<Regex, String>>,
}

impl Pattern {
    fn new(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            compiled: OnceLock::new(),
        }
    }

    pub(in crate::cel) fn checked(text: &str) -> std::result::Result<Self, String> {
        pattern::check(text).map(|()| Self::new(text))
    }

    pub(in crate::cel) fn text(&self) -> &str {
        &self.text
    }

    /// The regex, with one pass over `subject` paid for.
    fn prepare(&self, subject: &str, meter: &mut Meter) -> Result<&Regex> {
        meter.tick(subject.len().saturating_mul(self.text.len()) / 4)?;
        let compiled = self.compiled.get_or_init(|| pattern::compile(&self.text));
        compiled.as_ref().map_err(|why| failure(why.as_str()))
    }
}

fn matches<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    with_regex(arguments, meter, |regex, text, _, _| {
        Ok(Bool(regex.is_match(text)))
    })
}

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "matches",
        "string.(string) bool",
        price::regex_test,
        matches,
    ),
    // Kubernetes estimates the method alone.
    function("matches", "(string, string) bool", price::unit, matches),
    function(
        "find",
        "string.(string) string",
        price::regex,
        |arguments, meter| {
            with_regex(arguments, meter, |regex, text, _, meter| {
                Val::text(regex.find(text).map_or("", |found| found.as_str()), meter)
            })
        },
    ),
    function(
        "findAll",
        "string.(string) list<string>; string.(string, int) list<string>",
        price::regex,
        |arguments, meter| {
            with_regex(arguments, meter, |regex, text, limit, meter| {
                text_list(
                    regex
                        .find_iter(text)
                        .take(limit)
                        .map(|found| found.as_str()),
                    meter,
                )
            })
        },
    ),
];

fn with_regex<'a>(
    arguments: &[Val<'a>],
    meter: &mut Meter,
    apply: fn(&Regex, &str, usize, &mut Meter) -> Result<Val<'a>>,
) -> Result<Val<'a>> {
    match arguments {
        [Str(text), Val::Pattern(pattern), rest @ ..] => {
            apply(pattern.prepare(text, meter)?, text, limit(rest)?, meter)
        }
        [Str(text), Str(source), rest @ ..] => {
            let pattern = match meter
                .last_pattern
                .take()
                .filter(|last| last.text == **source)
            {
                Some(last) => last,
                None => {
                    // A count such as `{1000}` multiplies the automaton.
                    let counts = source.matches('{').count() as u64;
                    meter
                        .charge(COMPILATION_COST * (1 + 10 * counts) + 10 * source.len() as u64)?;
                    Rc::new(Pattern::new(source))
                }
            };
            meter.last_pattern = Some(pattern.clone());
            apply(pattern.prepare(text, meter)?, text, limit(rest)?, meter)
        }
        _ => Err(Error::NoOverload),
    }
}
