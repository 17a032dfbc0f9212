//! The URL library.

use std::collections::BTreeMap;
use std::rc::Rc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::strings::text_list;
use super::{Function, function, price, taking};
use crate::cel::meter::{Meter, Result, failure};
use crate::cel::value::Entries;
use crate::cel::value::Val::{self, Bool, Str};
use crate::codec::uri::Uri;

const ESCAPED_IN_PATHS: &AsciiSet = &{
    let (mut set, mut plain) = (
        NON_ALPHANUMERIC.union(AsciiSet::EMPTY),
        b"-_.~$&+,/:;=@".as_slice(),
    );
    while let [first, rest @ ..] = plain {
        (set, plain) = (set.remove(*first), rest);
    }
    set
};

/// Text that is known to be a URL.
#[derive(Debug, PartialEq)]
pub(crate) struct Url(String);

impl Url {
    pub(in crate::cel) fn len(&self) -> usize {
        self.0.len()
    }

    fn parts(&self, meter: &mut Meter) -> Result<Uri<'_>> {
        meter.tick(self.len())?;
        Uri::parse(&self.0).map_err(unreadable)
    }
}

const PART: &str = "url.() string";

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "url",
        "(string) url",
        price::rewrite,
        taking!(meter, [Str(text)] => parse(text, meter)?),
    ),
    function(
        "isURL",
        "(string) bool",
        price::unit,
        taking!([Str(text)] => Bool(Uri::parse_request(text).is_ok())),
    ),
    function(
        "getScheme",
        PART,
        price::unit,
        taking!(meter, [Val::Url(url)] => Val::text(url.parts(meter)?.scheme.to_ascii_lowercase(), meter)?),
    ),
    function(
        "getHost",
        PART,
        price::unit,
        taking!(meter, [Val::Url(url)] => Val::text(url.parts(meter)?.host, meter)?),
    ),
    function(
        "getHostname",
        PART,
        price::unit,
        taking!(meter, [Val::Url(url)] => Val::text(name_and_port(url.parts(meter)?.host).0, meter)?),
    ),
    function(
        "getPort",
        PART,
        price::unit,
        taking!(meter, [Val::Url(url)] => Val::text(name_and_port(url.parts(meter)?.host).1, meter)?),
    ),
    function(
        "getEscapedPath",
        PART,
        price::unit,
        taking!(meter, [Val::Url(url)] => Val::text(escaped(url.parts(meter)?.path), meter)?),
    ),
    function(
        "getQuery",
        "url.() map<string, list<string>>",
        price::unit,
        taking!(meter, [Val::Url(url)] => query(url.parts(meter)?.query, meter)?),
    ),
];

fn unreadable(why: String) -> crate::cel::Error {
    failure(format!(
        "URL parse error during conversion from string: {why}"
    ))
}

fn parse<'a>(text: &str, meter: &mut Meter) -> Result<Val<'a>> {
    Uri::parse_request(text).map_err(unreadable)?;
    let url = Url(text.to_owned());
    url.parts(meter)?;
    Ok(Val::Url(Rc::new(url)))
}

fn name_and_port(host: &str) -> (&str, &str) {
    let with_port = host
        .rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    let (name, port) = with_port.unwrap_or((host, ""));
    (
        name.strip_prefix('[')
            .and_then(|name| name.strip_suffix(']'))
            .unwrap_or(name),
        port,
    )
}

/// A path that is already fit to be sent stays as it was written.
fn escaped(path: &str) -> String {
    if path
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.~$&+,/:;=@!'()*[]%".contains(c))
    {
        return path.to_owned();
    }
    percent_encode(
        &percent_decode_str(path).collect::<Vec<_>>(),
        ESCAPED_IN_PATHS,
    )
    .to_string()
}

fn query<'a>(query: &str, meter: &mut Meter) -> Result<Val<'a>> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for pair in query.split('&').filter(|pair| !pair.contains(';')) {
        for (name, value) in form_urlencoded::parse(pair.as_bytes()) {
            by_name.entry(name).or_default().push(value);
        }
    }
    let mut entries = Entries::new();
    for (name, values) in by_name {
        meter.charge(2)?;
        let name = Val::text(&*name, meter)?;
        entries.insert(name.key(meter)?, (name, text_list(values, meter)?));
    }
    Ok(Val::map(entries))
}
