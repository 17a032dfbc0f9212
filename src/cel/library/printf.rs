//! `'%s has %d'.format([...])`, and values as text.

use std::fmt::Write;

use super::strings::quote;
use super::{Function, function, price, time};
use crate::cel::meter::{Error, Meter, Result, failure};
use crate::cel::types::Type;
use crate::cel::value::Val;

const MAX_PRECISION: usize = 1000;

pub(super) const FUNCTIONS: &[Function] = &[function(
    "format",
    "string.(list<dyn>) string",
    price::scan,
    format,
)];

/// Such as `%.2f`.
pub(in crate::cel) struct Clause {
    verb: char,
    precision: usize,
}

enum Piece<'t> {
    Text(&'t str),
    Clause(Clause),
}

fn pieces(mut template: &str) -> std::result::Result<Vec<Piece<'_>>, String> {
    let mut pieces = Vec::new();
    while let Some((text, clause)) = template.split_once('%') {
        pieces.push(Piece::Text(text));
        let (precision, rest) = match clause.strip_prefix('.') {
            Some(rest) => rest.split_at(
                rest.find(|c: char| !c.is_ascii_digit())
                    .unwrap_or(rest.len()),
            ),
            None => ("6", clause),
        };
        let precision = precision
            .parse()
            .ok()
            .filter(|digits| *digits <= MAX_PRECISION);
        let precision =
            precision.ok_or("could not parse formatting clause: error while parsing precision")?;
        let mut rest = rest.chars();
        pieces.push(match rest.next().ok_or("unexpected end of string")? {
            '%' if clause.starts_with('%') => Piece::Text("%"),
            verb @ ('s' | 'd' | 'f' | 'e' | 'b' | 'x' | 'X' | 'o') => {
                Piece::Clause(Clause { verb, precision })
            }
            verb => {
                return Err(format!(
                    "could not parse formatting clause: unrecognized formatting clause \"{verb}\""
                ));
            }
        });
        template = rest.as_str();
    }
    pieces.push(Piece::Text(template));
    Ok(pieces)
}

pub(in crate::cel) fn clauses(template: &str) -> std::result::Result<Vec<Clause>, String> {
    let clause = |piece| match piece {
        Piece::Clause(clause) => Some(clause),
        Piece::Text(_) => None,
    };
    Ok(pieces(template)?.into_iter().filter_map(clause).collect())
}

impl Clause {
    /// Why it cannot take a value of this type.
    pub(in crate::cel) fn refusal(&self, ty: &Type) -> Option<String> {
        let takes = match (self.verb, ty) {
            (_, Type::Dyn | Type::Free) => true,
            ('s', _) => !matches!(ty, Type::Object(..) | Type::Opaque(_) | Type::Optional(_)),
            ('f' | 'e', _) => matches!(ty, Type::Double | Type::String),
            (_, Type::Int | Type::Uint)
            | ('b', Type::Bool)
            | ('x' | 'X', Type::String | Type::Bytes) => true,
            _ => false,
        };
        (!takes).then(|| self.misuse(&ty.to_string()))
    }

    fn misuse(&self, given: &str) -> String {
        let rule = match self.verb {
            's' => {
                "string clause can only be used on strings, bools, bytes, ints, doubles, maps, lists, types, durations, and timestamps"
            }
            'd' => "decimal clause can only be used on integers",
            'f' => "fixed-point clause can only be used on doubles",
            'e' => "scientific clause can only be used on doubles",
            'b' => "only integers and bools can be formatted as binary",
            'o' => "octal clause can only be used on integers",
            _ => "only integers, byte buffers, and strings can be formatted as hex",
        };
        format!("error during formatting: {rule}, was given {given}")
    }

    fn apply(&self, value: &Val, meter: &mut Meter) -> Result<String> {
        let whole = |number: i128| {
            let (sign, size) = (if number < 0 { "-" } else { "" }, number.unsigned_abs());
            match self.verb {
                'b' => format!("{sign}{size:b}"),
                'o' => format!("{sign}{size:o}"),
                'd' => number.to_string(),
                _ => format!("{sign}{size:x}"),
            }
        };
        let hex = |bytes: &[u8]| {
            bytes.iter().fold(String::new(), |mut text, byte| {
                let _ = write!(text, "{byte:02x}");
                text
            })
        };
        let text = match (self.verb, value) {
            ('s', _) => display(value, meter)?,
            ('f' | 'e', Val::Double(number)) => self.decimal(*number),
            ('f' | 'e', Val::Str(text)) if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => {
                self.decimal(text.parse().unwrap_or(f64::NAN))
            }
            ('d' | 'b' | 'o' | 'x' | 'X', Val::Int(number)) => whole((*number).into()),
            ('d' | 'b' | 'o' | 'x' | 'X', Val::Uint(number)) => whole((*number).into()),
            ('b', Val::Bool(flag)) => whole((*flag).into()),
            ('x' | 'X', Val::Str(text)) => hex(text.as_bytes()),
            ('x' | 'X', Val::Bytes(bytes)) => hex(bytes),
            _ => return Err(failure(self.misuse(value.type_name()))),
        };
        Ok(if self.verb == 'X' {
            text.to_uppercase()
        } else {
            text
        })
    }

    /// As Kubernetes prints them, for American readers: `1,234.57` and `1.052033×10⁰³`.
    fn decimal(&self, number: f64) -> String {
        let (sign, size) = (if number < 0.0 { "-" } else { "" }, number.abs());
        if !size.is_finite() {
            return format!("{sign}{}", if size.is_nan() { "NaN" } else { "∞" });
        }
        if self.verb == 'e' {
            let text = format!("{size:.6e}");
            let (digits, power) = split_power(&text);
            let raised = |c: char| {
                c.to_digit(10)
                    .and_then(|digit| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().nth(digit as usize))
            };
            let raised: String = format!("{:02}", power.abs())
                .chars()
                .filter_map(raised)
                .collect();
            return format!(
                "{sign}{digits}×10{}{raised}",
                if power < 0 { "⁻" } else { "" }
            );
        }
        let mut text = format!("{size:.*}", self.precision);
        let point = text.find('.').unwrap_or(text.len());
        for group in 1..point.div_ceil(3) {
            text.insert(point - 3 * group, ',');
        }
        format!("{sign}{text}")
    }
}

fn split_power(scientific: &str) -> (&str, i32) {
    let (digits, power) = scientific.split_once('e').unwrap_or((scientific, "0"));
    (digits, power.parse().unwrap_or(0))
}

fn format<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    let [Val::Str(template), Val::List(values)] = arguments else {
        return Err(Error::NoOverload);
    };
    let (mut text, mut used) = (String::new(), 0);
    for piece in pieces(template).map_err(failure)? {
        match piece {
            Piece::Text(plain) => text.push_str(plain),
            Piece::Clause(_) if used == values.len() => {
                return Err(failure(format!("index {used} out of range")));
            }
            Piece::Clause(clause) => {
                let shown = clause.apply(&values.at(used, meter)?, meter)?;
                meter.tick(10 + shown.len())?;
                text.push_str(&shown);
                used += 1;
            }
        }
    }
    Val::text(text, meter)
}

/// What `%s` and `string()` make of a value.
pub(in crate::cel) fn display(value: &Val, meter: &mut Meter) -> Result<String> {
    let text = match value {
        Val::Null => "null".to_owned(),
        Val::Bool(flag) => flag.to_string(),
        Val::Int(number) => number.to_string(),
        Val::Uint(number) => number.to_string(),
        Val::Double(number) => shortest(*number),
        Val::Str(text) => (**text).to_owned(),
        Val::Bytes(bytes) => String::from_utf8(bytes.to_vec())
            .map_err(|_| failure("invalid UTF-8 in bytes, cannot convert to string"))?,
        Val::Duration(span) => time::show_duration(*span),
        Val::Timestamp(at) => time::show_timestamp(at),
        Val::Type(name) => (*name).to_owned(),
        Val::List(list) => {
            let items = (0..list.len()).map(|index| literal(&list.at(index, meter)?, meter));
            format!("[{}]", items.collect::<Result<Vec<_>>>()?.join(", "))
        }
        Val::Map(map) => {
            let entries = map.entries().map(|(key, value)| {
                Ok(format!(
                    "{}:{}",
                    literal(&key, meter)?,
                    literal(&value.fit()?, meter)?
                ))
            });
            let mut entries = entries.collect::<Result<Vec<_>>>()?;
            entries.sort();
            format!("{{{}}}", entries.join(", "))
        }
        other => {
            return Err(failure(
                Clause {
                    verb: 's',
                    precision: 0,
                }
                .misuse(other.type_name()),
            ));
        }
    };
    meter.tick(10 + text.len())?;
    Ok(text)
}

/// A value inside a list or a map, written as in an expression.
fn literal(value: &Val, meter: &mut Meter) -> Result<String> {
    let text = display(value, meter)?;
    Ok(match value {
        Val::Double(number) if number.is_finite() => format!("{number:.6}"),
        Val::Str(_) | Val::Double(_) => quote(&text),
        Val::Bytes(_) => format!("b{}", quote(&text)),
        Val::Duration(_) => format!("duration(\"{text}\")"),
        Val::Timestamp(_) => format!("timestamp(\"{text}\")"),
        _ => text,
    })
}

/// Go's `%g`.
fn shortest(number: f64) -> String {
    let scientific = format!("{number:e}");
    match split_power(&scientific) {
        _ if number.is_infinite() => if number > 0.0 { "+Inf" } else { "-Inf" }.to_owned(),
        (_, -4..=5) => number.to_string(),
        (digits, power) => format!("{digits}e{power:+03}"),
    }
}
