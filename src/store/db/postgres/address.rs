//! The URL of a PostgreSQL database. No way of printing it shows the password.

use std::fmt;

use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

use crate::store::StoreError;

/// The driver would ignore any other, and log its value.
const PARAMETERS: [&str; 12] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Address(pub(crate) String);

impl Address {
    /// A complaint quotes nothing: in a malformed URL, any part may be a piece of the password.
    fn url(&self) -> Result<Url, String> {
        const FORM: &str = "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, \
            with any of `/ ? # @ %` in the password percent-encoded";
        let url = Url::parse(&self.0).map_err(|_| FORM)?;
        if !matches!(url.scheme(), "postgres" | "postgresql")
            || url.path().contains('@')
            || url.fragment().is_some()
        {
            return Err(FORM.to_owned());
        }
        match url
            .query_pairs()
            .all(|(key, _)| PARAMETERS.contains(&&*key))
        {
            true => Ok(url),
            false => Err(format!(
                "it has a parameter that is not one of {}",
                PARAMETERS.join(", ")
            )),
        }
    }

    pub(super) fn options(&self) -> Result<PgConnectOptions, StoreError> {
        let unopenable = |cause: String| StoreError::Unopenable {
            database: self.to_string(),
            cause,
        };
        let options = PgConnectOptions::from_url(&self.url().map_err(unopenable)?);
        let mut options = options.map_err(|error| unopenable(error.to_string()))?;
        if options.get_application_name().is_none() {
            options = options.application_name("crdlite");
        }
        Ok(options
            .statement_cache_capacity(256)
            .disable_statement_logging())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ok(mut url) = self.url() else {
            return f.write_str("the database URL");
        };
        // This only fails for a URL without a host, which has no password there.
        let _ = url.set_password(None);
        url.set_query(None);
        url.fmt(f)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use crate::store::Database;

    #[test]
    fn no_spelling_of_an_address_shows_its_password() {
        let unusable = "the database URL";
        let cases = [
            ("postgres://u:secret@db:5433/x", "postgres://u@db:5433/x"),
            ("postgresql://db/x?password=secret", "postgresql://db/x"),
            ("POSTGRES://u:secret@secret@db/x", "postgres://u@db/x"),
            ("postgres://u:1/secret@db/x", unusable),
            ("postgres://u:1#secret@db/x", unusable),
            ("postgres://u:1?secret@db/x", unusable),
            ("postgres://u:secret/@db/x", unusable),
            ("postgres://db/x?sslpassword=secret", unusable),
            ("mysql://u:secret@db/x", unusable),
            ("host=db password=secret", unusable),
        ];
        for (text, shown) in cases {
            let database = Database::parse(text);
            let Database::Postgres(address) = &database else {
                panic!("{text} was taken for a file");
            };
            assert_eq!(database.to_string(), shown);
            let refusal = address.options().err();
            assert_eq!(refusal.is_some(), shown == unusable, "{text}");
            assert!(!format!("{database:?} {refusal:?}").contains("secret"));
        }
    }
}
