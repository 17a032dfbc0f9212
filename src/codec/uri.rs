//! URLs as Go splits and refuses them. The `url` crate follows browsers, which repair much that Go refuses.

use crate::meta::show;

/// The parts of a URL, still escaped.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Uri<'a> {
    pub scheme: &'a str,
    pub user: Option<&'a str>,
    /// With the port.
    pub host: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    pub fragment: &'a str,
}

impl<'a> Uri<'a> {
    /// Any URL, relative ones included.
    pub(crate) fn parse(text: &'a str) -> Result<Self, String> {
        let (rest, fragment) = text.split_once('#').unwrap_or((text, ""));
        let uri = Self::split(rest).map_err(|why| refusal(rest, &why))?;
        check_escapes(fragment, 0).map_err(|why| refusal(text, &why))?;
        Ok(Self { fragment, ..uri })
    }

    /// An absolute URL or an absolute path, as in an HTTP request. It has no fragment.
    pub(crate) fn parse_request(text: &'a str) -> Result<Self, String> {
        if text.starts_with('/') && !text.contains(|c: char| c.is_ascii_control()) {
            let (path, query) = text.split_once('?').unwrap_or((text, ""));
            check_escapes(path, 0).map_err(|why| refusal(text, &why))?;
            return Ok(Self {
                path,
                query,
                ..Self::default()
            });
        }
        match Self::split(text).map_err(|why| refusal(text, &why))? {
            _ if text.is_empty() => Err(refusal(text, "empty url")),
            uri if uri.scheme.is_empty() && text != "*" => {
                Err(refusal(text, "invalid URI for request"))
            }
            uri => Ok(uri),
        }
    }

    fn split(text: &'a str) -> Result<Self, String> {
        if text.contains(|c: char| c.is_ascii_control()) {
            return Err("net/url: invalid control character in URL".to_owned());
        }
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic()) && has_only(scheme, "+-.")
        };
        let (scheme, rest) = match text.split_once(':') {
            Some(("", _)) => return Err("missing protocol scheme".to_owned()),
            Some((scheme, rest)) if is_scheme(scheme) => (scheme, rest),
            _ => ("", text),
        };
        let (mut path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut uri = Self {
            scheme,
            query,
            ..Self::default()
        };
        if !path.starts_with('/') && !scheme.is_empty() {
            return Ok(uri);
        }
        if path
            .split('/')
            .next()
            .is_some_and(|first| first.contains(':'))
        {
            return Err("first path segment in URL cannot contain colon".to_owned());
        }
        if let Some(rest) = path.strip_prefix("//") {
            let authority = rest.split('/').next().unwrap_or(rest);
            path = rest.strip_prefix(authority).unwrap_or_default();
            (uri.user, uri.host) = authority
                .rsplit_once('@')
                .map_or((None, authority), |(user, host)| (Some(user), host));
            check_host(uri.host)?;
            if !has_only(uri.user.unwrap_or_default(), "-._:~!$&'()*+,;=%@") {
                return Err("net/url: invalid userinfo".to_owned());
            }
            check_escapes(uri.user.unwrap_or_default(), 0)?;
        }
        check_escapes(path, 0)?;
        Ok(Self { path, ..uri })
    }
}

fn refusal(text: &str, why: &str) -> String {
    format!("parse {}: {why}", show(&text.into()))
}

fn has_only(text: &str, punctuation: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn check_host(host: &str) -> Result<(), String> {
    let port = match host.rsplit_once(']') {
        Some((_, port)) if host.starts_with('[') => port,
        None if host.starts_with('[') => return Err("missing ']' in host".to_owned()),
        _ => host
            .rfind(':')
            .and_then(|colon| host.get(colon..))
            .unwrap_or_default(),
    };
    if !port.is_empty()
        && !port
            .strip_prefix(':')
            .is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
    {
        return Err(format!("invalid port {} after host", show(&port.into())));
    }
    check_escapes(host, 0x80)?;
    match host.chars().find(|c| {
        c.is_ascii() && !c.is_ascii_alphanumeric() && !"-_.~!$&'()*+,;=:[]<>\"%".contains(*c)
    }) {
        Some(odd) => Err(format!(
            "invalid character {} in host name",
            show(&odd.to_string().into())
        )),
        None => Ok(()),
    }
}

/// Each `%` must open the escape of itself, or of a byte from `least` on.
fn check_escapes(text: &str, least: u8) -> Result<(), String> {
    for (at, _) in text.match_indices('%') {
        let digits: String = text
            .get(at + 1..)
            .unwrap_or_default()
            .chars()
            .take(2)
            .collect();
        let byte = u8::from_str_radix(&digits, 16)
            .ok()
            .filter(|_| digits.len() == 2 && !digits.starts_with('+'));
        if byte.is_none_or(|byte| byte < least && byte != b'%') {
            return Err(format!(
                "invalid URL escape {}",
                show(&format!("%{digits}").into())
            ));
        }
    }
    Ok(())
}
