//! Go's RE2 patterns, rewritten for the `regex` crate and refused in Go's words.
//!
//! Invariant: no character of a pattern is copied to the output unless it is known to mean the same there.

mod class;

use std::fmt::Write;

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind};

use class::{NOTHING, escaped};

const MAX_REPEAT: u32 = 1000;
/// Well below what the `regex` crate nests, where a group and its repetition count separately.
const MAX_GROUP_DEPTH: usize = 64;
const MAX_COMPILED_BYTES: usize = 64 << 20;

pub(crate) fn compile(pattern: &str) -> Result<Regex, String> {
    RegexBuilder::new(&translate(pattern)?)
        .size_limit(MAX_COMPILED_BYTES)
        .build()
        .map_err(|_| refusal("expression too large", pattern))
}

/// About how many states the pattern's automaton has. At worst, matching visits each for every byte.
pub(crate) fn size(pattern: &str) -> usize {
    fn states(node: &Hir) -> usize {
        match node.kind() {
            HirKind::Empty | HirKind::Look(_) => 1,
            HirKind::Literal(literal) => literal.0.len(),
            HirKind::Class(Class::Unicode(class)) => class.ranges().len(),
            HirKind::Class(Class::Bytes(class)) => class.ranges().len(),
            HirKind::Capture(group) => states(&group.sub),
            HirKind::Repetition(repeat) => {
                let copies = repeat.max.unwrap_or(repeat.min).max(1);
                states(&repeat.sub).saturating_mul(copies as usize)
            }
            HirKind::Concat(parts) | HirKind::Alternation(parts) => {
                parts.iter().map(states).fold(0, usize::saturating_add)
            }
        }
    }
    // Even parsing a long pattern is costly, and its length says enough.
    if pattern.len() > 4096 {
        return 4 * pattern.len();
    }
    let parsed = translate(pattern)
        .ok()
        .and_then(|source| regex_syntax::parse(&source).ok());
    parsed.map_or(0, |root| states(&root))
}

/// Whether `compile` would succeed. It builds the automaton only where its size is in doubt.
pub(crate) fn check(pattern: &str) -> Result<(), String> {
    let translated = translate(pattern)?;
    let repeats = pattern.matches('{').count();
    if pattern.len() > 4096 || repeats > 32 || (repeats > 0 && translated.contains("gc=")) {
        compile(pattern)?;
    }
    Ok(())
}

fn refusal(what: &str, part: &str) -> String {
    format!("error parsing regexp: {what}: `{part}`")
}

fn translate(pattern: &str) -> Result<String, String> {
    let mut translator = Translator {
        rest: pattern,
        out: String::with_capacity(pattern.len() * 2),
        current: Group::default(),
        enclosing: Vec::new(),
        atom: None,
        last_repeat: None,
    };
    while let Some(next) = translator.rest.chars().next() {
        translator.token(next, pattern)?;
    }
    if !translator.enclosing.is_empty() {
        return Err(refusal("missing closing )", pattern));
    }
    Ok(translator.out)
}

/// The flags `i`, `m`, `s` and `U`. They are written around each atom, so that their scope is ours to decide.
#[derive(Clone, Copy, Default)]
struct Flags {
    fold: bool,
    multiline: bool,
    dot_all: bool,
    lazy: bool,
}

#[derive(Clone, Copy, Default)]
struct Group {
    start: usize,
    flags: Flags,
    /// The most copies of anything in it that nested counts ask for.
    copies: u32,
}

/// What a repetition would apply to.
#[derive(Clone, Copy)]
struct Atom {
    start: usize,
    copies: u32,
    repeated: bool,
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
    current: Group,
    enclosing: Vec<Group>,
    atom: Option<Atom>,
    /// The pattern from the previous token on, if that was a repetition.
    last_repeat: Option<&'a str>,
}

impl<'a> Translator<'a> {
    fn take(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest
            .strip_prefix(prefix)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    /// What was read since `start` was the rest.
    fn since(&self, start: &'a str) -> &'a str {
        start.strip_suffix(self.rest).unwrap_or(start)
    }

    fn token(&mut self, next: char, pattern: &str) -> Result<(), String> {
        let (start, flags) = (self.rest, self.current.flags);
        let previous_repeat = self.last_repeat.take();
        if let Some(bounds) = self.repetition() {
            return self.repeat(bounds, start, previous_repeat);
        }
        if next == '\\' {
            return self.escape();
        }
        self.take();
        match next {
            '(' => self.open(start, pattern)?,
            ')' => {
                let outer = self
                    .enclosing
                    .pop()
                    .ok_or_else(|| refusal("unexpected )", pattern))?;
                let Group { start, copies, .. } = std::mem::replace(&mut self.current, outer);
                self.out.push(')');
                self.current.copies = self.current.copies.max(copies);
                self.atom = Some(Atom {
                    start,
                    copies: copies.max(1),
                    repeated: false,
                });
            }
            '|' => {
                self.out.push('|');
                self.atom = None;
            }
            '^' => self.emit(if flags.multiline { "(?m:^)" } else { "^" }),
            '$' => self.emit(if flags.multiline { "(?m:$)" } else { "$" }),
            '.' => self.emit(if flags.dot_all { "(?s:.)" } else { "." }),
            '[' => {
                let class = self.class(start)?;
                self.emit_folded(&class);
            }
            literal => self.emit_folded(&escaped(literal)),
        }
        Ok(())
    }

    fn emit(&mut self, text: &str) {
        self.atom = Some(Atom {
            start: self.out.len(),
            copies: 1,
            repeated: false,
        });
        self.out.push_str(text);
    }

    fn emit_folded(&mut self, text: &str) {
        if self.current.flags.fold {
            self.emit(&format!("(?i:{text})"));
        } else {
            self.emit(text);
        }
    }

    /// Reads `*`, `+`, `?` or a count. A brace that opens no count is left, as a literal.
    fn repetition(&mut self) -> Option<(u32, Option<u32>)> {
        for (operator, bounds) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.eat(operator) {
                return Some(bounds);
            }
        }
        let body = self.rest.strip_prefix('{')?;
        let end = body.find(|c: char| !c.is_ascii_digit() && c != ',')?;
        let (counts, rest) = body.split_at_checked(end)?;
        let rest = rest.strip_prefix('}')?;
        let number = |digits: &str| {
            let plain = !digits.is_empty()
                && !digits.contains(',')
                && (digits == "0" || !digits.starts_with('0'));
            plain.then(|| digits.parse().unwrap_or(u32::MAX))
        };
        let bounds = match counts.split_once(',') {
            None => (number(counts)?, number(counts)),
            Some((min, "")) => (number(min)?, None),
            Some((min, max)) => (number(min)?, Some(number(max)?)),
        };
        self.rest = rest;
        Some(bounds)
    }

    fn repeat(
        &mut self,
        (min, max): (u32, Option<u32>),
        start: &'a str,
        previous: Option<&'a str>,
    ) -> Result<(), String> {
        let most = max.unwrap_or(min);
        if min > most || most > MAX_REPEAT {
            return Err(refusal("invalid repeat count", self.since(start)));
        }
        let lazy = self.eat("?") != self.current.flags.lazy;
        if let Some(previous) = previous {
            return Err(refusal(
                "invalid nested repetition operator",
                self.since(previous),
            ));
        }
        let Some(atom) = self.atom else {
            return Err(refusal(
                "missing argument to repetition operator",
                self.since(start),
            ));
        };
        let copies = if max == Some(0) {
            1
        } else {
            atom.copies * most.max(1)
        };
        if copies > MAX_REPEAT {
            return Err(refusal("invalid repeat count", self.since(start)));
        }
        // Only a change of flags can stand between two repetitions of one atom.
        if atom.repeated {
            self.out.insert_str(atom.start, "(?:");
            self.out.push(')');
        }
        let max = max.map(|max| max.to_string()).unwrap_or_default();
        let _ = write!(self.out, "{{{min},{max}}}{}", if lazy { "?" } else { "" });
        self.current.copies = self.current.copies.max(copies);
        self.atom = Some(Atom {
            copies,
            repeated: true,
            ..atom
        });
        self.last_repeat = Some(start);
        Ok(())
    }

    /// Reads what follows a `(`: a name, flags, or nothing.
    fn open(&mut self, start: &'a str, pattern: &str) -> Result<(), String> {
        let mut flags = self.current.flags;
        let mut opening = "(";
        if self.eat("?P<") || self.eat("?<") {
            let invalid = |part| refusal("invalid named capture", part);
            let (name, rest) = self.rest.split_once('>').ok_or_else(|| invalid(start))?;
            self.rest = rest;
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(invalid(self.since(start)));
            }
        } else if self.eat("?") {
            let opens = self.flags(&mut flags);
            let unsupported = || refusal("invalid or unsupported Perl syntax", self.since(start));
            if !opens.ok_or_else(unsupported)? {
                self.current.flags = flags;
                return Ok(());
            }
            opening = "(?:";
        }
        if self.enclosing.len() >= MAX_GROUP_DEPTH {
            return Err(refusal("expression nests too deeply", pattern));
        }
        self.enclosing.push(self.current);
        self.current = Group {
            start: self.out.len(),
            flags,
            copies: 1,
        };
        self.out.push_str(opening);
        self.atom = None;
        Ok(())
    }

    /// Reads flags up to `:` or `)`, and says whether they open a group.
    fn flags(&mut self, flags: &mut Flags) -> Option<bool> {
        let (mut on, mut complete) = (true, true);
        loop {
            let flag = match self.take()? {
                'i' => &mut flags.fold,
                'm' => &mut flags.multiline,
                's' => &mut flags.dot_all,
                'U' => &mut flags.lazy,
                '-' if on => {
                    (on, complete) = (false, false);
                    continue;
                }
                end @ (':' | ')') if complete => return Some(end == ':'),
                _ => return None,
            };
            (*flag, complete) = (on, true);
        }
    }

    fn escape(&mut self) -> Result<(), String> {
        for (go, ours) in [
            (r"\A", r"\A"),
            (r"\z", r"\z"),
            (r"\b", r"(?-u:\b)"),
            (r"\B", r"(?-u:\B)"),
        ] {
            if self.eat(go) {
                self.emit(ours);
                return Ok(());
            }
        }
        if self.eat(r"\Q") {
            let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            self.rest = rest;
            quoted
                .chars()
                .for_each(|literal| self.emit_folded(&escaped(literal)));
            return Ok(());
        }
        let text = match self.named_class()? {
            Some(class) => class,
            None => match char::from_u32(self.code_point()?) {
                Some(literal) => escaped(literal),
                None => NOTHING.to_owned(),
            },
        };
        self.emit_folded(&text);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_in_go() {
        let cases = [
            ("b+", "abba", "ac"),
            ("^a.$", "a\r", "a\n"),
            (r"^\d\w\s$", "1a ", "٣a "),
            (r"^\s$", "\x0c", "\x0b"),
            (r"^[^\S\n]\D$", " é", "\né"),
            (r"\bcat\b", "écat", "scat"),
            (r"^[[:alpha:]]\pL\p{Greek}\P{^Lu}$", "aéλA", "ééλA"),
            (r"(?i)\A(?P<x>a)(?<x>b)\z", "AB", "abc"),
            ("^(a(?i)b|c)d$", "Cd", "CD"),
            (r"^\Qa.b\E+$", "a.bb", "axb"),
            ("^{[a-z]+}x{,2}y{01}$", "{a}x{,2}y{01}", "{a}xxy"),
            (r"^[\w-.]+$", "a-b.c", "a,b"),
            ("^[[a&&b~~]+$", "[a&b~", "c"),
            ("^[]a-]+$", "]-a", "b"),
            (r"^\<a\>\_\/\101\x42\x{43} #$", "<a>_/ABC #", "a_/ABC"),
            (r"^[\x{D000}-\x{DFFF}]$", "\u{D001}", "\u{E000}"),
            ("(?ms)^a.b$", "x\na\nb\ny", "xa\nb"),
            ("^*a{2}(?i){2}$", "aaaa", "aaa"),
            ("^(|a)()$", "", "b"),
        ];
        for (pattern, matching, other) in cases {
            let regex = compile(pattern).unwrap();
            assert!(
                regex.is_match(matching) && !regex.is_match(other),
                "{pattern} as {regex}"
            );
        }
    }

    #[test]
    fn refusals_quote_the_faulty_part() {
        let cases = [
            ("^(?!a)", "invalid or unsupported Perl syntax: `(?!`"),
            ("(?i-)", "invalid or unsupported Perl syntax: `(?i-)`"),
            ("(?<=a)b", "invalid named capture: `(?<=a)b`"),
            (r"(a)\1", r"invalid escape sequence: `\1`"),
            (r"\u00e9", r"invalid escape sequence: `\u`"),
            ("a{1001}", "invalid repeat count: `{1001}`"),
            ("(a{100}){11}", "invalid repeat count: `{11}`"),
            ("a++", "invalid nested repetition operator: `++`"),
            ("a|*", "missing argument to repetition operator: `*`"),
            ("(a", "missing closing ): `(a`"),
            ("a)", "unexpected ): `a)`"),
            ("a[b", "missing closing ]: `[b`"),
            ("[z-a]", "invalid character class range: `z-a`"),
            (r"\p{Nope}", r"invalid character class range: `\p{Nope}`"),
            ("a\\", "trailing backslash at end of expression: ``"),
        ];
        for (pattern, want) in cases {
            assert_eq!(check(pattern), Err(format!("error parsing regexp: {want}")));
        }
    }
}
