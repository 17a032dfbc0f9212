//! The string library. Positions count code points.

use super::{Function, function, price, taking};
use crate::cel::meter::{Error, Meter, Result, failure};
use crate::cel::value::Val::{self, *};

const TEST: &str = "string.(string) bool";
const POSITION: &str = "string.(string) int; string.(string, int) int";

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "jsonpatch.escapeKey",
        "(string) string",
        price::quote,
        taking!(meter, [Str(key)] => Val::text(key.replace('~', "~0").replace('/', "~1"), meter)?),
    ),
    function(
        "contains",
        TEST,
        price::search,
        taking!([Str(text), Str(part)] => Bool(text.contains(&**part))),
    ),
    function(
        "startsWith",
        TEST,
        price::scan_argument,
        taking!([Str(text), Str(part)] => Bool(text.starts_with(&**part))),
    ),
    function(
        "endsWith",
        TEST,
        price::scan_argument,
        taking!([Str(text), Str(part)] => Bool(text.ends_with(&**part))),
    ),
    function(
        "lowerAscii",
        "string.() string",
        price::rewrite,
        taking!(meter, [Str(text)] => Val::text(text.to_ascii_lowercase(), meter)?),
    ),
    function(
        "upperAscii",
        "string.() string",
        price::rewrite,
        taking!(meter, [Str(text)] => Val::text(text.to_ascii_uppercase(), meter)?),
    ),
    function(
        "trim",
        "string.() string",
        price::rewrite,
        taking!(meter, [Str(text)] => Val::text(text.trim(), meter)?),
    ),
    function(
        "strings.quote",
        "(string) string",
        price::quote,
        taking!(meter, [Str(text)] => Val::text(quote(text), meter)?),
    ),
    function("charAt", "string.(int) string", price::unit, char_at),
    function("indexOf", POSITION, price::scan, |arguments, meter| {
        position(arguments, meter, false)
    }),
    function("lastIndexOf", POSITION, price::scan, |arguments, meter| {
        position(arguments, meter, true)
    }),
    function(
        "substring",
        "string.(int) string; string.(int, int) string",
        price::rewrite,
        substring,
    ),
    function(
        "replace",
        "string.(string, string) string; string.(string, string, int) string",
        price::replace,
        replace,
    ),
    function(
        "split",
        "string.(string) list<string>; string.(string, int) list<string>",
        price::split,
        split,
    ),
    function(
        "join",
        "list<string>.() string; list<string>.(string) string",
        price::join,
        join,
    ),
];

/// The text before and from a position, which may be its end.
fn cut<'t>(text: &'t str, position: i64, meter: &mut Meter) -> Result<(&'t str, &'t str)> {
    let mut starts = text
        .char_indices()
        .map(|(start, _)| start)
        .chain([text.len()]);
    let start = usize::try_from(position)
        .ok()
        .and_then(|position| starts.nth(position));
    meter.tick(start.unwrap_or(text.len()) / 2)?;
    start
        .map(|start| text.split_at(start))
        .ok_or_else(|| failure(format!("index out of range: {position}")))
}

/// An optional last argument that limits a count. A negative one does not.
pub(super) fn limit(rest: &[Val]) -> Result<usize> {
    match rest {
        [] => Ok(usize::MAX),
        [Int(limit)] => Ok(usize::try_from(*limit).unwrap_or(usize::MAX)),
        _ => Err(Error::NoOverload),
    }
}

/// A list of new strings, paid for one by one.
pub(super) fn text_list<'a>(
    parts: impl IntoIterator<Item = impl AsRef<str>>,
    meter: &mut Meter,
) -> Result<Val<'a>> {
    let made = parts.into_iter().map(|part| {
        meter.tick(4)?;
        Val::text(part.as_ref(), meter)
    });
    made.collect::<Result<_>>().map(Val::list)
}

fn char_at<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    let [Str(text), Int(position)] = arguments else {
        return Err(Error::NoOverload);
    };
    let (_, rest) = cut(text, *position, meter)?;
    Val::text(rest.chars().take(1).collect::<String>(), meter)
}

fn position<'a>(arguments: &[Val<'a>], meter: &mut Meter, last: bool) -> Result<Val<'a>> {
    let (text, part, from) = match arguments {
        [Str(text), Str(part)] => (&**text, &**part, if last { text.len() } else { 0 }),
        [Str(text), Str(part), Int(from)] => match cut(text, *from, meter) {
            Ok((before, rest)) if !rest.is_empty() || part.is_empty() => {
                (&**text, &**part, before.len())
            }
            Err(error) if *from < 0 => return Err(error),
            _ => {
                return Ok(Int(if part.is_empty() {
                    text.chars().count() as i64
                } else {
                    -1
                }));
            }
        },
        _ => return Err(Error::NoOverload),
    };
    let found = if last {
        text.split_at(text.floor_char_boundary(from + part.len()))
            .0
            .rfind(part)
    } else {
        text.split_at(from).1.find(part).map(|found| from + found)
    };
    Ok(Int(found.map_or(-1, |found| {
        text.split_at(found).0.chars().count() as i64
    })))
}

fn substring<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    let (text, start) = match arguments {
        [Str(text), Int(start)] => (&**text, start),
        [Str(_), Int(start), Int(end)] if start > end => {
            return Err(failure(format!(
                "invalid substring range. start: {start}, end: {end}"
            )));
        }
        [Str(text), Int(start), Int(end)] => {
            cut(text, *start, meter)?;
            (cut(text, *end, meter)?.0, start)
        }
        _ => return Err(Error::NoOverload),
    };
    Val::text(cut(text, *start, meter)?.1, meter)
}

fn replace<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    let [Str(text), Str(old), Str(new), rest @ ..] = arguments else {
        return Err(Error::NoOverload);
    };
    let count = text.matches(&**old).take(limit(rest)?).count();
    // Paid before it is made, since it can be far longer than the arguments.
    meter.tick(count.saturating_mul(new.len()))?;
    Val::text(text.replacen(&**old, new, count), meter)
}

fn split<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    let [Str(text), Str(separator), rest @ ..] = arguments else {
        return Err(Error::NoOverload);
    };
    let limit = limit(rest)?;
    if !separator.is_empty() {
        return text_list(text.splitn(limit, &**separator), meter);
    }
    // Rust also finds the empty separator before the first character and after the last.
    let characters = text
        .splitn(limit.saturating_add(1), "")
        .filter(|part| !part.is_empty());
    text_list(characters.take(limit), meter)
}

fn join<'a>(arguments: &[Val<'a>], meter: &mut Meter) -> Result<Val<'a>> {
    let (list, separator) = match arguments {
        [List(list)] => (list, ""),
        [List(list), Str(separator)] => (list, &**separator),
        _ => return Err(Error::NoOverload),
    };
    let mut joined = String::new();
    for index in 0..list.len() {
        let Str(item) = list.at(index, meter)? else {
            return Err(Error::NoOverload);
        };
        meter.tick(1 + separator.len() + item.len())?;
        joined.extend([if index == 0 { "" } else { separator }, &*item]);
    }
    Val::text(joined, meter)
}

pub(super) fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\x07'..='\r' => quoted.extend(['\\', char::from(b"abtnvfr"[c as usize - 7])]),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
