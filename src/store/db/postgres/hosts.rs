//! Connecting to one of the hosts that a connection string names.

use std::path::PathBuf;
use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::{ConnectOptions, PgConnection};
use url::Url;

use super::address::{Address, Parameters};
use super::errors::{SILENT, describe};
use super::trust::Roots;
use super::tunnel::{Route, Tunnel};

/// Keywords of which only some values can be honoured: those values, and why no other.
const RESTRICTED: [(&str, &[&str], &str); 9] = [
    (
        "sslmode",
        &[
            "disable",
            "allow",
            "prefer",
            "require",
            "verify-ca",
            "verify-full",
        ],
        "there is no other mode",
    ),
    (
        "channel_binding",
        &["disable", "prefer"],
        "the driver has no channel binding; sslmode=verify-full also authenticates the server",
    ),
    (
        "target_session_attrs",
        &["any", "read-write", "primary"],
        "crdlite looks for the host that takes writes",
    ),
    (
        "load_balance_hosts",
        &["disable"],
        "the hosts are tried in their order",
    ),
    (
        "gssencmode",
        &["disable", "prefer"],
        "the driver has no GSSAPI",
    ),
    (
        "client_encoding",
        &["utf8", "utf-8", "auto"],
        "all text is UTF-8",
    ),
    (
        "sslnegotiation",
        &["postgres"],
        "the driver asks before it starts TLS",
    ),
    ("sslsni", &["1"], "the host's name is always sent"),
    ("sslcompression", &["0"], "TLS is never compressed"),
];

const ROLE: &str = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only') = 'on'";

pub(super) struct Hosts {
    hosts: Vec<Host>,
    connect_timeout: Option<Duration>,
    /// Whether `target_session_attrs` rules a standby out, even for a command that only reads.
    needs_primary: bool,
}

struct Host {
    /// `host:port`, for messages.
    label: String,
    options: PgConnectOptions,
    /// If there is one, `options` point at it.
    _tunnel: Option<Tunnel>,
}

/// What a server allows, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Writable,
    ReadOnly,
    Standby,
}

pub(super) struct Reached {
    pub connection: PgConnection,
    /// They lead to the same host again for as long as the `Hosts` exist.
    pub options: PgConnectOptions,
    pub role: Role,
}

impl Hosts {
    pub(super) fn new(address: &Address) -> Result<Self, String> {
        let parameters = address.parameters()?.with_environment();
        for (keyword, values, why) in RESTRICTED {
            let given = parameters.get(keyword).map(str::to_lowercase);
            if given.is_some_and(|given| !values.contains(&&*given)) {
                return Err(format!("{keyword} must be {}: {why}", values.join(" or ")));
            }
        }
        let seconds = parameters
            .get("connect_timeout")
            .map_or(Ok(0), str::parse::<u32>);
        let seconds = seconds.map_err(|_| "connect_timeout must be a number of seconds")?;

        let [names, addresses, ports] =
            ["host", "hostaddr", "port"].map(|list| parameters.list(list));
        let count = names.len().max(addresses.len()).max(1);
        if ![0, count].contains(&names.len()) || ![0, count].contains(&addresses.len()) {
            return Err("host and hostaddr must have the same number of items".to_owned());
        }
        if ![0, 1, count].contains(&ports.len()) {
            return Err("give one port, or one for each host".to_owned());
        }
        let host = |at: usize| {
            let name = names.get(at).copied().unwrap_or_default();
            let address = addresses.get(at).copied().unwrap_or_default();
            let port = ports.get(at).or(ports.first()).copied().unwrap_or_default();
            Host::new(
                &parameters,
                if name.is_empty() { address } else { name },
                address,
                port,
            )
        };
        Ok(Self {
            hosts: (0..count).map(host).collect::<Result<_, _>>()?,
            connect_timeout: (seconds > 0).then(|| Duration::from_secs(seconds.into())),
            needs_primary: parameters
                .get("target_session_attrs")
                .is_some_and(|wanted| wanted != "any"),
        })
    }

    /// Connects to the first host that takes writes, or else to the best that answers. Each host gets
    /// `timeout`, unless the connection string has its own. A failure gives the cause for every host.
    pub(super) async fn connect(&self, timeout: Duration) -> Result<Reached, String> {
        let timeout = self.connect_timeout.unwrap_or(timeout);
        let mut best: Option<Reached> = None;
        let mut failures = Vec::new();
        for host in &self.hosts {
            let cause = match tokio::time::timeout(timeout, host.connect()).await {
                Ok(Ok(reached)) if reached.role == Role::Writable => return Ok(reached),
                Ok(Ok(reached)) if reached.role == Role::Standby && self.needs_primary => {
                    STANDBY.to_owned()
                }
                Ok(Ok(reached)) => {
                    if best.as_ref().is_none_or(|best| reached.role < best.role) {
                        best = Some(reached);
                    }
                    continue;
                }
                Ok(Err(error)) => describe(&error),
                Err(_) => SILENT.to_owned(),
            };
            if self.hosts.len() == 1 {
                return Err(cause);
            }
            failures.push(format!("{}: {cause}", host.label));
        }
        best.ok_or_else(|| failures.join("; "))
    }
}

pub(super) const STANDBY: &str = "it is a standby, and takes no writes";

impl Host {
    /// Any of the three texts may be empty, for the driver's default.
    fn new(parameters: &Parameters, name: &str, address: &str, port: &str) -> Result<Self, String> {
        let security = Security::read(parameters)?;
        // Only from a URL does the driver look the password up in `~/.pgpass`.
        let mut url = Url::parse("postgres:///").map_err(|error| error.to_string())?;
        let shared = ["user", "password", "dbname", "options", "sslcert", "sslkey"]
            .map(|keyword| (keyword, parameters.get(keyword).unwrap_or_default()));
        let own = [
            ("host", name),
            ("hostaddr", address),
            ("port", port),
            ("sslmode", &*security.mode),
        ];
        let given = shared
            .into_iter()
            .chain(own)
            .filter(|(_, value)| !value.is_empty());
        url.query_pairs_mut().extend_pairs(given);
        let application = parameters
            .get("application_name")
            .or(parameters.get("fallback_application_name"));
        let mut options = PgConnectOptions::from_url(&url)
            .map_err(|_| "a port must be a number, and a hostaddr an IP address")?
            .application_name(application.unwrap_or("crdlite"))
            // PgBouncer refuses this parameter, and no column holds a float.
            .extra_float_digits(None)
            .statement_cache_capacity(256)
            .disable_statement_logging();

        let label = format!("{name}:{}", options.get_port());
        let mut tunnel = None;
        if options.get_socket().is_some() || options.get_host().starts_with('/') {
            // libpq uses no TLS on a Unix socket, whatever the mode.
            options = options.ssl_mode(PgSslMode::Disable);
        } else if let Some(roots) = &security.roots {
            let route = Route {
                name: options.get_host().to_owned(),
                address: (!address.is_empty()).then(|| address.to_owned()),
                port: options.get_port(),
                roots,
                checks_name: security.mode == "verify-full",
                certificate: parameters.get("sslcert"),
                key: parameters.get("sslkey"),
            };
            let opened = Tunnel::open(route)?;
            options = opened.redirect(options);
            tunnel = Some(opened);
        }
        Ok(Self {
            label,
            options,
            _tunnel: tunnel,
        })
    }

    async fn connect(&self) -> sqlx::Result<Reached> {
        let mut connection = self.options.connect().await?;
        let (is_standby, is_read_only): (bool, bool) =
            sqlx::query_as(ROLE).fetch_one(&mut connection).await?;
        let role = if is_standby {
            Role::Standby
        } else if is_read_only {
            Role::ReadOnly
        } else {
            Role::Writable
        };
        Ok(Reached {
            connection,
            options: self.options.clone(),
            role,
        })
    }
}

/// What `sslmode` and `sslrootcert` ask for together.
struct Security {
    mode: String,
    /// The only authorities to trust. Without any, `verify-full` trusts the driver's public ones.
    roots: Option<Roots>,
}

impl Security {
    fn read(parameters: &Parameters) -> Result<Self, String> {
        let default_file = || {
            let file = std::env::home_dir()?.join(".postgresql/root.crt");
            file.exists().then_some(Roots::File(file))
        };
        let roots = match parameters.get("sslrootcert") {
            Some("system") => Some(Roots::System),
            Some(file) => Some(Roots::File(PathBuf::from(file))),
            None => default_file(),
        };
        let given = parameters.get("sslmode").map(str::to_lowercase);
        let (mode, roots) = match (given.as_deref(), roots) {
            (None | Some("verify-full"), Some(Roots::System)) => {
                ("verify-full", Some(Roots::System))
            }
            (_, Some(Roots::System)) => {
                return Err("sslrootcert=system needs sslmode=verify-full".to_owned());
            }
            (Some("verify-ca"), None) => {
                return Err("sslmode=verify-ca needs sslrootcert: anyone can get a certificate from a public authority".to_owned());
            }
            (Some("require"), Some(roots)) => ("verify-ca", Some(roots)),
            // The driver would take `allow` for `disable`.
            (None | Some("allow" | "prefer"), _) => ("prefer", None),
            (Some("disable"), _) => ("disable", None),
            (Some(mode), roots) => (mode, roots),
        };
        Ok(Self {
            mode: mode.to_owned(),
            roots,
        })
    }
}
