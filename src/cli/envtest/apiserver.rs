//! In place of kube-apiserver: its flags, turned into the settings of a server.

use std::path::{Path, PathBuf};

use clap::{Args, Command, FromArgMatches};

use super::{Failure, Flags, control_plane, etcd};
use crate::cli::serve;

/// The options of `serve` as the `CRDLITE_*` variables set them, with the defaults that suit envtest.
pub(super) fn options_from_environment() -> Result<serve::Options, Failure> {
    let command = serve::Options::augment_args(Command::new("crdlite"))
        .mut_arg("garbage_collector", |flag| flag.default_value("false"))
        .mut_arg("exit_with_parent", |flag| {
            flag.default_value(if cfg!(unix) { "true" } else { "false" })
        });
    Ok(serve::Options::from_arg_matches(
        &command.try_get_matches_from(["crdlite"])?,
    )?)
}

pub(super) async fn run(mut flags: Flags) -> Result<(), Failure> {
    let mut options = options_from_environment()?;
    options.limits.use_defaults_for_tests();
    options.logging.install();
    let exit_with_parent = options.exit_with_parent;
    let mut settings = options.settings();

    let etcd = flags
        .take("etcd-servers")
        .ok_or("--etcd-servers is required")?;
    let database = etcd::data_dir(&etcd).await?.join("crdlite.db");
    settings.database = database.to_string_lossy().into_owned();
    let host = flags
        .take("bind-address")
        .unwrap_or_else(|| "127.0.0.1".to_owned());
    let port = flags
        .take("secure-port")
        .unwrap_or_else(|| "6443".to_owned());
    settings.listen = if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    };
    let mut path = |flag| flags.take(flag).map(PathBuf::from);
    let named = path("tls-cert-file").zip(path("tls-private-key-file"));
    settings.tls_files = named.or(path("cert-dir").as_deref().and_then(pair_in));
    settings.client_ca_file = path("client-ca-file");
    settings.token_file = path("token-auth-file");
    settings.audit.path = path("audit-log-path").or(settings.audit.path);
    settings.audit.policy_file = path("audit-policy-file").or(settings.audit.policy_file);
    settings.authentication_config = path("authentication-config");
    settings.encryption_config = path("encryption-provider-config");
    settings.plain_http = false;
    settings.kubeconfig = None;
    settings.control_plane = control_plane::read(&mut flags, settings.garbage_collector)?;
    if let Some(emulated) = flags.take("emulated-version") {
        settings = settings.kubernetes_version(emulated.trim_start_matches("kube="));
    }
    flags.log_ignored();
    settings.clock = crate::meta::Clock::running();
    serve::until_stopped(settings, serve::Controls::Routes, exit_with_parent, None).await
}

fn pair_in(dir: &Path) -> Option<(PathBuf, PathBuf)> {
    let certificate = dir.join("apiserver.crt");
    certificate
        .exists()
        .then(|| (certificate, dir.join("apiserver.key")))
}
