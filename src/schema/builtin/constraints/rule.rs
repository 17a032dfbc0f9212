//! One line of a constraints file, and its parser.

use serde_json::Value;

use super::expression::{Budget, Expression, Message, Scope};
use super::formats::{self, Format};
use super::path::{self, Path};
use super::{Section, qualify};
use crate::meta::{Fault, Features, Gate};
use crate::schema::builtin::Record;

/// The step of a write in which a rule runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Default,
    Drop,
    #[default]
    Validate,
    Warn,
}

#[derive(Default)]
pub(super) struct Rule {
    pub purpose: Purpose,
    pub paths: Vec<Path>,
    /// Stands in for an absent field, which the rule otherwise passes over.
    pub fallback: Option<Value>,
    /// They run in order until one fails. A message replaces the check's own.
    pub checks: Vec<(Check, Option<Message>)>,
    /// Gives the value to check, in place of the one at the path.
    pub of: Option<Expression>,
    /// The path that causes name.
    pub at: Option<Path>,
    pub shown: Shown,
    /// The rule applies only while this gate is on, or with `false` while it is off.
    pub gate: Option<(Gate, bool)>,
    pub when: Option<Expression>,
    pub unless: Option<Expression>,
}

pub(super) enum Check {
    /// Always fails.
    Report(Fault),
    Required,
    Enum(Vec<String>),
    Range(Option<i64>, Option<i64>),
    MaxLength(i64),
    MaxItems(i64),
    Format(Format),
    Unique,
    /// As `Unique`, where only the faultless items of this list count as met.
    Once(String),
    /// The value is the `name` of an item of this list, and that item has no fault.
    Refers(String),
    /// Each field with the name that causes give it.
    AtMostOne(Vec<(String, String)>),
    AtLeastOne(Vec<String>),
    /// The value stays as it is stored, but for what lies at these paths.
    Unchanged(Fault, Vec<Path>),
    Set(&'static Section),
    Type(&'static Record),
    /// The rules of the field's type do not apply.
    Skip,
    /// No further rule of the section applies, nor those of the fields' types.
    Stop,
    Default(Value),
    Copy(Path),
    /// As `Copy`, but over a value that is there.
    Mirror(Path),
    /// Adds the entries of another map that this one lacks.
    Merge(Path),
    Drop,
}

/// What a cause shows as the offending value.
#[derive(Default)]
pub(super) enum Shown {
    #[default]
    Value,
    Nothing,
    Computed(Expression),
    /// The value at a path from the section's subject.
    Other(Path),
    /// The value as the Go struct of this name.
    Struct(String),
}

const MODIFIERS: [&str; 8] = [
    "of", "at", "as", "showing", "with", "without", "if", "unless",
];

impl Rule {
    pub(super) fn parse(package: &str, line: &str) -> Result<Self, String> {
        let (paths, rest) = line.split_once(' ').ok_or("a rule needs a check")?;
        let (paths, fallback) = paths.split_once('?').unwrap_or((paths, ""));
        let mut rule = Self {
            paths: path::parse_all(paths),
            fallback: (!fallback.is_empty()).then(|| literal(fallback)),
            ..Self::default()
        };
        let mut words = Words(rest.trim_start());
        if words.skip("warn") {
            rule.purpose = Purpose::Warn;
        }
        loop {
            rule.add_check(package, &mut words)?;
            if !words.skip(",") {
                break;
            }
        }
        while !words.0.is_empty() {
            rule.add_modifier(&mut words)?;
        }
        Ok(rule)
    }

    pub(super) fn is_in_force(&self, features: Features) -> bool {
        self.gate
            .is_none_or(|(gate, is_on)| features.has(gate) == is_on)
    }

    pub(super) fn applies(&self, scope: &Scope<'_>, budget: &Budget) -> bool {
        let is_true = |condition: &Expression| condition.is_true(scope, budget);
        self.when.as_ref().is_none_or(is_true) && !self.unless.as_ref().is_some_and(is_true)
    }

    fn add_check(&mut self, package: &str, words: &mut Words<'_>) -> Result<(), String> {
        let name = if words.0.starts_with('"') {
            "invalid"
        } else {
            words.next()
        };
        let mut arguments = Vec::new();
        let mut message = None;
        while !matches!(words.peek(), "" | ",") && !MODIFIERS.contains(&words.peek()) {
            match words.next() {
                text if text.starts_with('"') && !matches!(name, "enum" | "default") => {
                    let text: String = serde_json::from_str(text).map_err(|why| why.to_string())?;
                    message = Some(Message::new(&text));
                }
                word => arguments.push(word),
            }
        }
        let check = Check::parse(package, name, &arguments)?;
        match check {
            Check::Default(_) | Check::Copy(_) | Check::Mirror(_) | Check::Merge(_) => {
                self.purpose = Purpose::Default
            }
            Check::Drop => self.purpose = Purpose::Drop,
            Check::Required | Check::Report(Fault::Required) | Check::Unchanged(..)
                if self.checks.is_empty() =>
            {
                self.fallback.get_or_insert(Value::Null);
            }
            _ => {}
        }
        self.checks.push((check, message));
        Ok(())
    }

    fn add_modifier(&mut self, words: &mut Words<'_>) -> Result<(), String> {
        let braced = |word: &str| {
            let source = word.strip_prefix('{')?.strip_suffix('}')?;
            Some(Expression::new(source))
        };
        match words.next() {
            "of" => self.of = Some(braced(words.next()).ok_or("`of` needs braces")?),
            "at" => self.at = Some(path::parse(words.next().trim_matches('"'))),
            "as" => self.shown = Shown::Struct(words.next().to_owned()),
            "showing" => {
                self.shown = match words.next() {
                    "nothing" => Shown::Nothing,
                    word => braced(word)
                        .map_or_else(|| Shown::Other(path::parse(word)), Shown::Computed),
                };
            }
            word @ ("with" | "without") => {
                let gate = Gate::named(words.next()).ok_or("no such feature gate")?;
                self.gate = Some((gate, word == "with"));
            }
            "if" => {
                let end = words.0.find(" unless ").unwrap_or(words.0.len());
                self.when = Some(Expression::new(&words.0[..end]));
                words.0 = words.0[end..].trim_start();
            }
            "unless" => self.unless = Some(Expression::new(std::mem::take(&mut words.0))),
            other => return Err(format!("no modifier {other}")),
        }
        Ok(())
    }
}

impl Check {
    fn parse(package: &str, name: &str, arguments: &[&str]) -> Result<Self, String> {
        let number = |text: &str| text.parse::<i64>().map_err(|why| why.to_string());
        let texts = || {
            let texts = arguments.iter().map(|word| word.trim_matches('"'));
            texts.map(str::to_owned).collect()
        };
        let paths = || arguments.iter().flat_map(|word| path::parse_all(word));
        Ok(match (name, arguments) {
            ("invalid", []) => Self::Report(Fault::Invalid),
            ("forbidden", []) => Self::Report(Fault::Forbidden),
            ("missing", []) => Self::Report(Fault::Required),
            ("duplicate", []) => Self::Report(Fault::Duplicate),
            ("unsupported", []) => Self::Report(Fault::NotSupported),
            ("notFound", []) => Self::Report(Fault::NotFound),
            ("tooLong", []) => Self::Report(Fault::TooLong),
            ("internal", []) => Self::Report(Fault::Internal),
            ("required", []) => Self::Required,
            ("enum", _) => Self::Enum(texts()),
            ("min", [low]) => Self::Range(Some(number(low)?), None),
            ("max", [high]) => Self::Range(None, Some(number(high)?)),
            ("range", [low, high]) => Self::Range(Some(number(low)?), Some(number(high)?)),
            ("maxLength", [limit]) => Self::MaxLength(number(limit)?),
            ("maxItems", [limit]) => Self::MaxItems(number(limit)?),
            ("unique", []) => Self::Unique,
            ("unique", [list]) => Self::Once((*list).to_owned()),
            ("refers", [list]) => Self::Refers((*list).to_owned()),
            ("atMostOne", _) => {
                let names = arguments
                    .iter()
                    .map(|word| word.split_once(':').unwrap_or((word, word)));
                Self::AtMostOne(
                    names
                        .map(|(name, called)| (name.into(), called.into()))
                        .collect(),
                )
            }
            ("atLeastOne", _) => Self::AtLeastOne(texts()),
            ("immutable", _) => Self::Unchanged(Fault::Invalid, paths().collect()),
            ("frozen", _) => Self::Unchanged(Fault::Forbidden, paths().collect()),
            ("skip", []) => Self::Skip,
            ("stop", []) => Self::Stop,
            ("default", [value]) => Self::Default(literal(value)),
            ("copy", [source]) => Self::Copy(path::parse(source)),
            ("mirror", [source]) => Self::Mirror(path::parse(source)),
            ("merge", [source]) => Self::Merge(path::parse(source)),
            ("drop", []) => Self::Drop,
            (_, []) => formats::named(name)
                .map(Self::Format)
                .or_else(|| Record::find(&qualify(package, name)).map(Self::Type))
                .or_else(|| Section::named(name).map(Self::Set))
                .ok_or_else(|| format!("no check {name}"))?,
            _ => return Err(format!("wrong arguments for {name}")),
        })
    }
}

/// JSON, or else a bare word.
fn literal(word: &str) -> Value {
    serde_json::from_str(word).unwrap_or_else(|_| word.into())
}

/// The rest of a line. Spaces separate its words, except in double quotes and in brackets.
struct Words<'a>(&'a str);

impl<'a> Words<'a> {
    fn peek(&self) -> &'a str {
        let (mut depth, mut is_quoted, mut is_escaped) = (0, false, false);
        for (position, c) in self.0.char_indices() {
            match c {
                _ if is_escaped => is_escaped = false,
                '\\' => is_escaped = true,
                '"' => is_quoted = !is_quoted,
                _ if is_quoted => {}
                '{' | '[' => depth += 1,
                '}' | ']' => depth -= 1,
                ' ' | ',' if depth == 0 => return &self.0[..position.max(1)],
                _ => {}
            }
        }
        self.0
    }

    fn next(&mut self) -> &'a str {
        let word = self.peek();
        self.0 = self.0[word.len()..].trim_start();
        word
    }

    /// Takes the next word if it is this one.
    fn skip(&mut self, word: &str) -> bool {
        let is_next = self.peek() == word;
        if is_next {
            self.next();
        }
        is_next
    }
}
