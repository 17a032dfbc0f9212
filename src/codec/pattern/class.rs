//! The characters of a pattern: escapes, ranges and classes.

use super::{Translator, refusal};

/// The class without members.
pub(super) const NOTHING: &str = r"[^\x{0}-\x{10FFFF}]";

impl<'a> Translator<'a> {
    /// Reads `\d`, `\s`, `\w`, `\p` or the opposite of one.
    pub(super) fn named_class(&mut self) -> Result<Option<String>, String> {
        let start = self.rest;
        let letter = start
            .strip_prefix('\\')
            .and_then(|rest| rest.chars().next());
        let Some(letter) = letter.filter(|letter| "dDsSwWpP".contains(*letter)) else {
            return Ok(None);
        };
        self.take();
        self.take();
        let mut negated = letter.is_ascii_uppercase();
        let members = match letter.to_ascii_lowercase() {
            'd' => "0-9".to_owned(),
            's' => r"\t\n\f\r ".to_owned(),
            'w' => "0-9A-Za-z_".to_owned(),
            _ => {
                let invalid = |part| refusal("invalid character class range", part);
                let name = if self.eat("{") {
                    let (name, rest) = self.rest.split_once('}').ok_or_else(|| invalid(start))?;
                    self.rest = rest;
                    name
                } else {
                    let name = self.rest;
                    self.take();
                    self.since(name)
                };
                negated ^= name.starts_with('^');
                unicode_class(name.strip_prefix('^').unwrap_or(name))
                    .ok_or_else(|| invalid(self.since(start)))?
            }
        };
        Ok(Some(format!(
            "[{}{members}]",
            if negated { "^" } else { "" }
        )))
    }

    /// Reads one character, escaped or not.
    pub(super) fn code_point(&mut self) -> Result<u32, String> {
        let start = self.rest;
        let escape = self.eat("\\");
        let next = self
            .take()
            .ok_or_else(|| refusal("trailing backslash at end of expression", ""))?;
        let octal_follows = self.rest.starts_with(|c: char| c.is_digit(8));
        let value = match next {
            _ if !escape || (next.is_ascii() && !next.is_ascii_alphanumeric()) => Some(next.into()),
            '0'..='7' if next == '0' || octal_follows => {
                let more = self
                    .rest
                    .bytes()
                    .take(2)
                    .take_while(|byte| matches!(byte, b'0'..=b'7'));
                (0..more.count()).fold(next.to_digit(8), |value, _| {
                    Some(value? * 8 + self.take()?.to_digit(8)?)
                })
            }
            'x' => self.hexadecimal(),
            'a' => Some(7),
            't' => Some(9),
            'n' => Some(10),
            'v' => Some(11),
            'f' => Some(12),
            'r' => Some(13),
            _ => None,
        };
        value.ok_or_else(|| refusal("invalid escape sequence", self.since(start)))
    }

    fn hexadecimal(&mut self) -> Option<u32> {
        if !self.eat("{") {
            let (high, low) = (self.take()?, self.take()?);
            return Some(high.to_digit(16)? * 16 + low.to_digit(16)?);
        }
        let mut value = self.take()?.to_digit(16)?;
        while !self.eat("}") {
            value = Some(value * 16 + self.take()?.to_digit(16)?)
                .filter(|value| *value <= char::MAX.into())?;
        }
        Some(value)
    }

    /// Reads what follows a `[`.
    pub(super) fn class(&mut self, start: &'a str) -> Result<String, String> {
        let negated = self.eat("^");
        let mut members = String::new();
        // A bracket that comes first is a member.
        while members.is_empty() || !self.eat("]") {
            if self.rest.is_empty() {
                return Err(refusal("missing closing ]", start));
            }
            let member = match self.posix_class()? {
                Some(class) => class.to_owned(),
                None => self.named_class()?.map_or_else(|| self.range(start), Ok)?,
            };
            members.push_str(&member);
        }
        Ok(format!("[{}{members}]", if negated { "^" } else { "" }))
    }

    fn posix_class(&mut self) -> Result<Option<&'a str>, String> {
        const NAMES: &str =
            "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
        let start = self.rest;
        let Some((name, rest)) = start
            .strip_prefix("[:")
            .and_then(|rest| rest.split_once(":]"))
        else {
            return Ok(None);
        };
        self.rest = rest;
        if !NAMES
            .split(' ')
            .any(|known| known == name.strip_prefix('^').unwrap_or(name))
        {
            return Err(refusal("invalid character class range", self.since(start)));
        }
        Ok(Some(self.since(start)))
    }

    fn range(&mut self, class: &str) -> Result<String, String> {
        let start = self.rest;
        let low = self.code_point()?;
        let mut high = low;
        if self.rest != "-" && !self.rest.starts_with("-]") && self.eat("-") {
            high = self.code_point()?;
        }
        if self.rest.is_empty() && low <= high {
            return Err(refusal("missing closing ]", class));
        }
        if high < low {
            return Err(refusal("invalid character class range", self.since(start)));
        }
        // No string holds a surrogate.
        let low = char::from_u32(low).unwrap_or('\u{E000}');
        let high = char::from_u32(high).unwrap_or('\u{D7FF}');
        Ok(if low > high {
            NOTHING.to_owned()
        } else {
            format!("{}-{}", escaped(low), escaped(high))
        })
    }
}

pub(super) fn escaped(literal: char) -> String {
    if regex_syntax::is_meta_character(literal) {
        format!("\\{literal}")
    } else {
        literal.into()
    }
}

/// The members of a general category or a script, by the names that Go knows.
fn unicode_class(name: &str) -> Option<String> {
    let capitalised = name.starts_with(|c: char| c.is_ascii_uppercase())
        && name.chars().nth(1).is_none_or(|c| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    let class = match name {
        "Any" => r"\p{Any}".to_owned(),
        "Cs" => NOTHING.to_owned(),
        "C" => r"\p{gc=Cc}\p{gc=Cf}\p{gc=Co}".to_owned(),
        _ if !capitalised || name == "Cn" => return None,
        _ if name.len() <= 2 && name != "Yi" => format!(r"\p{{gc={name}}}"),
        _ => format!(r"\p{{sc={name}}}"),
    };
    regex_syntax::parse(&class).ok().map(|_| class)
}
