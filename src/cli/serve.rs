//! `crdlite serve`.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use clap::{Arg, ArgAction, Args};
use futures_util::future::Either;

use super::{Failure, audit, backups, limits, logging, real_path, say, shell_word, stop};
use crate::meta::{Clock, KubernetesVersion};
use crate::testing::{self, Harness};
use crate::{Server, ServerBuilder};

/// After this, the process exits whatever is still at work. Every answered write is durable anyway.
const EXIT_WITHIN: Duration = Duration::from_millis(900);

#[derive(Args)]
pub(super) struct Options {
    /// A SQLite file, :memory:, or a postgres:// URL
    #[arg(
        long,
        env = "CRDLITE_DATABASE",
        hide_env_values = true,
        default_value = "crdlite.db",
        value_parser = NonEmptyStringValueParser::new()
    )]
    database: String,
    /// Refuse a database of an older format, where it would be upgraded
    #[arg(long, env = "CRDLITE_NO_AUTO_UPGRADE", default_value = "false", switch = ())]
    no_auto_upgrade: bool,
    /// Where to listen; port 0 picks a free one
    #[arg(
        long,
        env = "CRDLITE_LISTEN",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:7443"
    )]
    listen: String,
    /// Where the administrator's kubeconfig appears once the server is ready
    #[arg(
        long,
        env = "CRDLITE_WRITE_KUBECONFIG",
        value_name = "FILE",
        value_parser = real_path(),
        default_value = "crdlite.kubeconfig"
    )]
    write_kubeconfig: PathBuf,
    /// Apply a YAML or JSON file, or a folder of them, before ready; may be repeated
    #[arg(long, env = "CRDLITE_APPLY", value_name = "PATH", value_parser = real_path())]
    apply: Vec<PathBuf>,
    /// The version of Kubernetes to answer as, up to 1.37
    #[arg(
        long,
        env = "CRDLITE_KUBERNETES_VERSION",
        value_name = "VERSION",
        default_value = "1.34"
    )]
    kubernetes_version: KubernetesVersion,
    /// Delete objects whose owners are gone
    #[arg(long, env = "CRDLITE_GARBAGE_COLLECTOR", default_value = "true", switch = ())]
    garbage_collector: bool,
    /// Where the webhooks that name a Service listen; may be repeated
    #[arg(long, env = "CRDLITE_WEBHOOK_SERVICE", value_name = "NS/NAME=HOST:PORT", value_delimiter = ',', value_parser = parse_service)]
    webhook_service: Vec<Service>,
    /// Give workloads ready Pods on one Node, complete Jobs and bind claims; nothing is run
    #[arg(long, env = "CRDLITE_SIMULATE_WORKLOADS", default_value = "false", switch = ())]
    simulate_workloads: bool,
    /// For test suites: a manual clock, and the controls under /crdlite/v1/testing/
    #[arg(long, env = "CRDLITE_TESTING", default_value = "false", switch = ())]
    testing: bool,
    /// With --testing: let time pass by itself, too
    #[arg(long, env = "CRDLITE_RUNNING_CLOCK", default_value = "false", switch = ())]
    running_clock: bool,
    /// As --testing, and take controls as lines of JSON on standard input, until it ends
    #[arg(long, env = "CRDLITE_CONTROLS_ON_STDIO", default_value = "false", switch = ())]
    controls_on_stdio: bool,
    /// Stop when the parent process ends, even if it is killed
    #[arg(long, env = "CRDLITE_EXIT_WITH_PARENT", default_value = "false", switch = ())]
    pub exit_with_parent: bool,
    /// On SIGTERM, first fail /readyz and go on serving for this long, as in 10s
    #[arg(long, env = "CRDLITE_SHUTDOWN_DELAY_DURATION", value_name = "DURATION", value_parser = parse_duration, default_value = "0s")]
    shutdown_delay_duration: Duration,
    #[command(flatten)]
    security: Security,
    #[command(flatten)]
    audit: audit::Options,
    #[command(flatten)]
    backups: backups::Options,
    #[command(flatten)]
    pub limits: limits::Options,
    #[command(flatten)]
    pub logging: logging::Options,
}

#[derive(Args)]
#[command(next_help_heading = "Security")]
struct Security {
    /// Serve loopback without TLS or a token
    #[arg(long, env = "CRDLITE_PLAIN_HTTP", default_value = "false", switch = ())]
    plain_http: bool,
    /// Serve this PEM certificate chain in place of a generated one
    #[arg(
        long,
        env = "CRDLITE_TLS_CERT_FILE",
        value_name = "FILE",
        value_parser = real_path(),
        requires = "tls_key_file"
    )]
    tls_cert_file: Option<PathBuf>,
    /// The PEM key of that certificate
    #[arg(
        long,
        env = "CRDLITE_TLS_KEY_FILE",
        value_name = "FILE",
        value_parser = real_path(),
        requires = "tls_cert_file",
        alias = "tls-private-key-file"
    )]
    tls_key_file: Option<PathBuf>,
    /// Add a host name or an IP address to the generated certificate; may be repeated
    #[arg(
        long,
        env = "CRDLITE_TLS_SAN",
        value_name = "NAME",
        value_delimiter = ','
    )]
    tls_san: Vec<String>,
    /// Accept client certificates signed by the authorities in this PEM file
    #[arg(long, env = "CRDLITE_CLIENT_CA_FILE", value_name = "FILE", value_parser = real_path())]
    client_ca_file: Option<PathBuf>,
    /// Accept the tokens of this file; a line is: token,user,uid,"group1,group2"
    #[arg(
        long,
        env = "CRDLITE_TOKEN_FILE",
        value_name = "FILE",
        value_parser = real_path(),
        alias = "token-auth-file"
    )]
    token_file: Option<PathBuf>,
    /// Accept the tokens of the OpenID Connect issuers in this AuthenticationConfiguration
    #[arg(long, env = "CRDLITE_AUTHENTICATION_CONFIG", value_name = "FILE", value_parser = real_path())]
    authentication_config: Option<PathBuf>,
    /// Encrypt the types in this EncryptionConfiguration, and the server's own keys
    #[arg(long, env = "CRDLITE_ENCRYPTION_PROVIDER_CONFIG", value_name = "FILE", value_parser = real_path())]
    encryption_provider_config: Option<PathBuf>,
    /// Kubernetes needs this to reload that file; crdlite always does
    #[arg(long, hide = true, default_value = "true", switch = ())]
    encryption_provider_config_automatic_reload: bool,
    /// Replace the administrator's token at start
    #[arg(long, env = "CRDLITE_ROTATE_TOKEN", default_value = "false", switch = ())]
    rotate_token: bool,
}

/// A flag that is written `--flag`, `--flag=true` or `--flag=false`.
trait Switch {
    fn switch(self, _: ()) -> Self;
}

impl Switch for Arg {
    fn switch(self, (): ()) -> Self {
        self.action(ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
    }
}

#[derive(Clone)]
struct Service {
    namespace: String,
    name: String,
    address: String,
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().map(Duration::from_secs);
    let with_unit = || text.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    seconds
        .or_else(with_unit)
        .ok_or("expected a duration, as in 500ms, 10s or 1m30s")
}

fn parse_service(text: &str) -> Result<Service, &'static str> {
    let parse = || {
        let (service, address) = text.split_once('=')?;
        let (namespace, name) = service.split_once('/')?;
        let authority: axum::http::uri::Authority = address.parse().ok()?;
        let whole =
            ![namespace, name, authority.host()].contains(&"") && authority.port().is_some();
        whole.then(|| Service {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            address: address.to_owned(),
        })
    };
    parse().ok_or("expected NS/NAME=HOST:PORT, as in system/hooks=127.0.0.1:9443")
}

impl Options {
    fn controls(&self) -> Controls {
        match (self.controls_on_stdio, self.testing) {
            (true, _) => Controls::RoutesAndStdio,
            (false, true) => Controls::Routes,
            (false, false) => Controls::None,
        }
    }

    pub(super) fn settings(mut self) -> ServerBuilder {
        if self.controls() != Controls::None {
            self.limits.use_defaults_for_tests();
        }
        let security = self.security;
        let services = self.webhook_service.into_iter();
        ServerBuilder {
            database: self.database,
            auto_upgrade: !self.no_auto_upgrade,
            listen: self.listen,
            kubeconfig: Some(self.write_kubeconfig),
            manifest_paths: self.apply,
            garbage_collector: self.garbage_collector,
            kubernetes_version: Some(self.kubernetes_version.to_string()),
            webhook_services: services
                .map(|s| (format!("{}/{}", s.namespace, s.name), s.address))
                .collect(),
            simulate_workloads: self.simulate_workloads,
            plain_http: security.plain_http,
            tls_files: security.tls_cert_file.zip(security.tls_key_file),
            tls_names: security.tls_san,
            client_ca_file: security.client_ca_file,
            token_file: security.token_file,
            authentication_config: security.authentication_config,
            encryption_config: security.encryption_provider_config,
            rotate_token: security.rotate_token,
            shutdown_delay: self.shutdown_delay_duration,
            audit: self.audit.into(),
            limits: self.limits.into(),
            ..Server::builder()
        }
    }
}

pub(super) async fn run(options: Options) -> Result<(), Failure> {
    options.logging.install();
    let exit_with_parent = options.exit_with_parent;
    let controls = options.controls();
    let clock = match controls {
        Controls::None => Clock::system(),
        _ if options.running_clock => Clock::running(),
        _ => Clock::manual(),
    };
    let backups = options.backups.schedule(&options.database)?;
    let settings = ServerBuilder {
        clock,
        ..options.settings()
    };
    until_stopped(settings, controls, exit_with_parent, backups).await
}

/// Where a server takes the controls of a test.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Controls {
    None,
    Routes,
    RoutesAndStdio,
}

pub(super) async fn until_stopped(
    mut settings: ServerBuilder,
    controls: Controls,
    exit_with_parent: bool,
    backups: Option<backups::Schedule>,
) -> Result<(), Failure> {
    raise_open_file_limit();
    // The start mostly waits for the disk, and the first CRD would otherwise wait for this.
    tokio::task::spawn_blocking(crate::schema::warm_up);
    // Past a limit on the size of files, a write must fail and not end the process.
    #[cfg(unix)]
    let _ignored = tokio::signal::unix::signal(rustix::process::Signal::XFSZ.as_raw().into())?;
    stop::reload_on_hangup(settings.reload.clone())?;
    settings.backup_metrics = backups.as_ref().map(|schedule| schedule.metrics.clone());
    let delay = settings.shutdown_delay;
    let mut stop = pin!(stop::requested(exit_with_parent)?);
    let (kubeconfig, plain_http) = (settings.kubeconfig.clone(), settings.plain_http);
    let mut on_stdio = None;
    let start = async {
        Ok::<_, Failure>(if controls != Controls::None {
            let (harness, access) = Harness::start(settings, Some(testing::routes)).await?;
            on_stdio = (controls == Controls::RoutesAndStdio).then(|| harness.clone());
            (
                access.url,
                Either::Left(async move { harness.shutdown().await }),
            )
        } else {
            let server = settings.start().await?;
            (server.url().to_owned(), Either::Right(server.shutdown()))
        })
    };
    let (url, shutdown) = tokio::select! {
        started = start => started?,
        () = &mut stop => return Ok(()),
    };
    backups.map(backups::Schedule::start).transpose()?;
    tracing::info!(url, "ready");
    say(format_args!("crdlite is listening on {url}"));
    if let Some(path) = kubeconfig {
        let path = shell_word(&path.to_string_lossy());
        say(format_args!(
            "Try: kubectl --kubeconfig {path} get namespaces"
        ));
    }
    if plain_http {
        let url = shell_word(&format!("{url}/api/v1/namespaces"));
        say(format_args!("Or:  curl {url}"));
    }
    match on_stdio {
        Some(harness) => tokio::select! {
            () = stop => {}
            () = testing::stdio::serve(harness) => {}
        },
        None => stop.await,
    }
    tracing::info!("stopping");
    let again = stop::requested(false)?;
    tokio::select! {
        _ = tokio::time::timeout(delay.saturating_add(EXIT_WITHIN), shutdown) => {}
        () = again, if !delay.is_zero() => {}
    }
    Ok(())
}

/// The usual soft limit of 1,024 is less than the connections that the server may take.
fn raise_open_file_limit() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, getrlimit, setrlimit};
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        // If this is refused, the accept loop copes with the limit that there is.
        let _ = setrlimit(Resource::Nofile, limit);
    }
}
