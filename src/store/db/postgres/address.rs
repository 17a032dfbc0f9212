//! A connection string in either of libpq's forms: a URL, or `keyword=value` pairs.
//!
//! No way of printing it shows the password. In a malformed string any part may be a piece of the password,
//! so a complaint quotes nothing but libpq's own keywords.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::percent_decode_str;

/// The keywords that are read, each with the variable that libpq falls back on.
const SUPPORTED: [(&str, &str); 22] = [
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("client_encoding", ""),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("fallback_application_name", ""),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("load_balance_hosts", ""),
    // The driver reads PGOPTIONS.
    ("options", ""),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("sslcert", "PGSSLCERT"),
    ("sslcompression", ""),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", ""),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", ""),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("user", "PGUSER"),
];

/// The rest of libpq's keywords.
const UNSUPPORTED: [&str; 19] = [
    "gssdelegation",
    "gsslib",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "krbsrvname",
    "passfile",
    "replication",
    "require_auth",
    "requirepeer",
    "service",
    "ssl_max_protocol_version",
    "ssl_min_protocol_version",
    "sslcertmode",
    "sslcrl",
    "sslcrldir",
    "sslpassword",
    "tcp_user_timeout",
];

const URL_FORM: &str = "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
    with any of `/ ? # @ %` in the password percent-encoded";
const PAIRS_FORM: &str = "expected pairs such as `host=db dbname=crdlite`, \
    with single quotes around a value that has spaces";

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Address(pub(crate) String);

/// The values of a connection string, by keyword.
#[derive(Default)]
pub(super) struct Parameters(BTreeMap<&'static str, String>);

impl Address {
    /// Whether a text was meant as a connection string, even a malformed one, and not as a file's name.
    pub(crate) fn is_meant_by(text: &str) -> bool {
        let is_keyword = |word: &str| {
            SUPPORTED.iter().any(|(keyword, _)| *keyword == word) || UNSUPPORTED.contains(&word)
        };
        let mut words_before_equals = text
            .match_indices('=')
            .filter_map(|(at, _)| text[..at].split_whitespace().next_back());
        is_url(text)
            || text.contains("://")
            || text.contains("password=")
            || words_before_equals.any(is_keyword)
    }

    pub(super) fn parameters(&self) -> Result<Parameters, String> {
        let mut parameters = Parameters::default();
        if is_url(&self.0) {
            parameters.read_url(&self.0)?;
        } else {
            parameters.read_pairs(&self.0)?;
        }
        Ok(parameters)
    }
}

fn is_url(text: &str) -> bool {
    // A password among pairs may hold anything.
    let start = text.split('=').next().unwrap_or_default();
    start.contains("://") || start.starts_with("postgres:") || start.starts_with("postgresql:")
}

impl Parameters {
    /// As in libpq, an empty value is no value.
    pub(super) fn get(&self, keyword: &str) -> Option<&str> {
        let value = self.0.get(keyword).map(String::as_str);
        value.filter(|value| !value.is_empty())
    }

    /// The items of `host`, `hostaddr` or `port`.
    pub(super) fn list(&self, keyword: &str) -> Vec<&str> {
        let value = self.get(keyword);
        value.map_or_else(Vec::new, |list| list.split(',').collect())
    }

    pub(super) fn with_environment(mut self) -> Self {
        for (keyword, variable) in SUPPORTED {
            if !variable.is_empty()
                && self.get(keyword).is_none()
                && let Ok(value) = std::env::var(variable)
            {
                self.0.insert(keyword, value);
            }
        }
        self
    }

    fn set(&mut self, keyword: &str, value: String) -> Result<(), String> {
        if UNSUPPORTED.contains(&keyword) {
            return Err(format!("libpq's parameter {keyword} is not supported"));
        }
        let known = SUPPORTED.map(|(keyword, _)| keyword);
        let Some(keyword) = known.into_iter().find(|known| *known == keyword) else {
            return Err(format!(
                "it has a parameter that is not one of {}",
                known.join(", ")
            ));
        };
        let value = match self.get(keyword) {
            Some(earlier) if keyword == "options" => format!("{earlier} {value}"),
            _ => value,
        };
        self.0.insert(keyword, value);
        Ok(())
    }

    /// Not a URL by the standard, which allows neither several hosts nor a user without a host.
    fn read_url(&mut self, text: &str) -> Result<(), String> {
        let (scheme, rest) = text.split_once("://").ok_or(URL_FORM)?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let is_postgres = matches!(&*scheme.to_lowercase(), "postgres" | "postgresql");
        if !is_postgres || database.contains('@') || text.contains('#') {
            return Err(URL_FORM.to_owned());
        }
        let hosts = hosts.split(',').map(split_port).collect::<Option<Vec<_>>>();
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts.ok_or(URL_FORM)?.into_iter().unzip();
        self.set("user", decode(user)?)?;
        self.set("password", decode(password)?)?;
        self.set("host", decode(&hosts.join(","))?)?;
        self.set("port", ports.join(","))?;
        self.set("dbname", decode(database)?)?;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').ok_or(URL_FORM)? {
                ("ssl", "true") => self.set("sslmode", "require".to_owned())?,
                // URL builders write a space so. In a password or a path it is a plus sign.
                ("options", value) => self.set("options", decode(&value.replace('+', " "))?)?,
                (keyword, value) => self.set(&decode(keyword)?, decode(value)?)?,
            }
        }
        Ok(())
    }

    fn read_pairs(&mut self, mut text: &str) -> Result<(), String> {
        while !text.trim().is_empty() {
            let (keyword, rest) = text.split_once('=').ok_or(PAIRS_FORM)?;
            let (value, rest) = take_value(rest.trim_start()).ok_or(PAIRS_FORM)?;
            self.set(keyword.trim(), value)?;
            text = rest;
        }
        Ok(())
    }
}

/// Splits `host`, `host:5432` or `[::1]:5432`.
fn split_port(text: &str) -> Option<(&str, &str)> {
    let (host, port) = match text.strip_prefix('[') {
        Some(bracketed) => match bracketed.split_once(']')? {
            (host, "") => (host, ""),
            (host, rest) => (host, rest.strip_prefix(':')?),
        },
        None => text.split_once(':').unwrap_or((text, "")),
    };
    (port.is_empty() || port.parse::<u16>().is_ok()).then_some((host, port))
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| URL_FORM)?.into_owned())
}

/// The value at the start of a text, and the text after it. A backslash takes the next character as it is.
fn take_value(text: &str) -> Option<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let mut characters = quoted.unwrap_or(text).chars();
    let mut value = String::new();
    while let Some(character) = characters.next() {
        match character {
            '\\' => value.extend(characters.next()),
            '\'' if quoted.is_some() => return Some((value, characters.as_str())),
            space if space.is_whitespace() && quoted.is_none() => break,
            other => value.push(other),
        }
    }
    quoted.is_none().then_some((value, characters.as_str()))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ok(parameters) = self.parameters() else {
            return f.write_str("the database URL");
        };
        f.write_str("postgres://")?;
        if let Some(user) = parameters.get("user") {
            write!(f, "{user}@")?;
        }
        let ports = parameters.list("port");
        for (at, host) in parameters.list("host").into_iter().enumerate() {
            if at > 0 {
                f.write_str(",")?;
            }
            if host.contains(':') {
                write!(f, "[{host}]")?;
            } else {
                f.write_str(host)?;
            }
            if let Some(port) = ports
                .get(at)
                .or(ports.first())
                .filter(|port| !port.is_empty())
            {
                write!(f, ":{port}")?;
            }
        }
        write!(f, "/{}", parameters.get("dbname").unwrap_or_default())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::Address;
    use crate::store::Database;

    #[test]
    fn no_spelling_of_an_address_shows_its_password() {
        let unusable = "the database URL";
        let cases = [
            ("postgres://u:secret@db:5433/x", "postgres://u@db:5433/x"),
            ("postgresql://db/x?password=secret", "postgres://db/x"),
            ("POSTGRES://u:secret@secret@db/x", "postgres://u@db/x"),
            ("postgres://u:secret@/x?host=db", "postgres://u@db/x"),
            (
                "postgres://u:secret@a:1,[::1]:2,c/x",
                "postgres://u@a:1,[::1]:2,c/x",
            ),
            ("host=a,b port=1 password=secret", "postgres://a:1,b:1/"),
            ("host = db dbname=x", "postgres://db/x"),
            ("user=u password='a://secret'", "postgres://u@/"),
            ("postgres://u:1/secret@db/x", unusable),
            ("postgres://u:1#secret@db/x", unusable),
            ("postgres://u:1?secret@db/x", unusable),
            ("postgres://u:secret/@db/x", unusable),
            ("postgres://db/x?sslpassword=secret", unusable),
            ("postgres:/u:secret@db/x", unusable),
            ("mysql://u:secret@db/x", unusable),
            ("host=db password=my secret", unusable),
            ("host=db password=my secret=1", unusable),
            ("hots=db dbname=x", unusable),
        ];
        for (text, shown) in cases {
            let database = Database::parse(text);
            let Database::Postgres(address) = &database else {
                panic!("{text} was taken for a file");
            };
            assert_eq!(database.to_string(), shown);
            let refusal = address.parameters().err();
            assert_eq!(refusal.is_some(), shown == unusable, "{text}");
            assert!(!format!("{database:?} {refusal:?}").contains("secret"));
        }
    }

    #[test]
    fn values_are_unquoted_as_by_libpq() {
        let cases = [
            (r"password='a \'b\' \\' host=db", r"a 'b' \"),
            (r"password=a\ b", "a b"),
            ("postgres://u:a%2F+b@db", "a/+b"),
            ("postgres://u:old@db?password=a+b%26", "a+b&"),
        ];
        for (text, password) in cases {
            let parameters = Address(text.to_owned()).parameters().unwrap();
            assert_eq!(parameters.get("password"), Some(password), "{text}");
        }
    }

    #[test]
    fn a_file_may_have_an_equals_sign_in_its_path() {
        for path in ["data/year=2026/x.db", "./host=db", "postgres.db"] {
            assert_eq!(Database::parse(path), Database::File(path.into()));
        }
    }
}
