//! Reading the server's files again when they change, or when it is told to.
//!
//! Invariant: a file that cannot be used changes nothing. Contents are compared, and not times, so a link that
//! is pointed elsewhere counts as a change, as in a mounted Secret.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::security::Security;
use super::{Error, ServerBuilder, token_file};
use crate::access::oidc::Issuers;
use crate::codec::manifests::decode_text;
use crate::http::authenticate::Authenticator;
use crate::meta::{FileLabels, Metrics};
use crate::store::{Keyring, Store};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A change is taken up only once the file has stayed the same for this long, so not halfway through its writing.
const SETTLING: Duration = Duration::from_millis(100);

/// Reads a file of settings, and names it in any error.
pub(super) fn read_settings<T>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, Error> {
    let bytes = std::fs::read(path).map_err(|cause| Error::file(path, cause))?;
    let text = decode_text(&bytes).map_err(|(line, problem)| format!("line {line}: {problem}"));
    text.and_then(|text| parse(&text))
        .map_err(|problem| Error::file(path, problem))
}

/// Without a file, it has no keys.
pub(crate) fn read_keyring(path: Option<&Path>) -> Result<Keyring, Error> {
    path.map_or_else(
        || Ok(Keyring::default()),
        |path| read_settings(path, Keyring::parse),
    )
}

#[derive(Clone)]
enum Setting {
    Certificate { chain: PathBuf, key: PathBuf },
    ClientAuthorities(PathBuf),
    Tokens(PathBuf),
    Authentication(PathBuf),
    Encryption(PathBuf),
}

/// Of each file of a setting. None for one that cannot be read.
type Contents = Vec<Option<Vec<u8>>>;

impl Setting {
    fn flag(&self) -> &'static str {
        match self {
            Self::Certificate { .. } => "tls-cert-file",
            Self::ClientAuthorities(_) => "client-ca-file",
            Self::Tokens(_) => "token-file",
            Self::Authentication(_) => "authentication-config",
            Self::Encryption(_) => "encryption-provider-config",
        }
    }

    fn paths(&self) -> Vec<&Path> {
        match self {
            Self::Certificate { chain, key } => vec![chain, key],
            Self::ClientAuthorities(path)
            | Self::Tokens(path)
            | Self::Authentication(path)
            | Self::Encryption(path) => vec![path],
        }
    }

    fn contents(&self) -> Contents {
        self.paths()
            .into_iter()
            .map(|path| std::fs::read(path).ok())
            .collect()
    }

    fn is_regular(&self) -> bool {
        self.paths().into_iter().all(Path::is_file)
    }

    async fn current_contents(&self) -> Contents {
        let setting = self.clone();
        tokio::task::spawn_blocking(move || setting.contents())
            .await
            .unwrap_or_default()
    }
}

/// The files of a server, each with the contents that were last tried.
pub(super) struct Files(Vec<(Setting, Contents)>);

impl Files {
    /// Call it before the files are first used, so that no change in between is missed.
    pub(super) fn note(settings: &ServerBuilder) -> Self {
        let all = [
            settings
                .tls_files
                .clone()
                .map(|(chain, key)| Setting::Certificate { chain, key }),
            settings
                .client_ca_file
                .clone()
                .map(Setting::ClientAuthorities),
            settings.token_file.clone().map(Setting::Tokens),
            settings
                .authentication_config
                .clone()
                .map(Setting::Authentication),
            settings.encryption_config.clone().map(Setting::Encryption),
        ];
        // A pipe can be read only once.
        let regular = all.into_iter().flatten().filter(Setting::is_regular);
        Self(
            regular
                .map(|setting| (setting.clone(), setting.contents()))
                .collect(),
        )
    }
}

pub(super) struct Reloader {
    pub security: Arc<Security>,
    pub authenticator: Arc<Authenticator>,
    pub store: Store,
    pub metrics: Metrics,
    /// Has every file read at once, changed or not.
    pub requested: Arc<Notify>,
}

impl Reloader {
    pub(super) async fn run(self, Files(mut files): Files) {
        for (setting, _) in &files {
            self.note_outcome(setting, true);
        }
        while !files.is_empty() {
            let requested = tokio::time::timeout(POLL_INTERVAL, self.requested.notified());
            let is_requested = requested.await.is_ok();
            for (setting, tried) in &mut files {
                let contents = setting.current_contents().await;
                if !is_requested {
                    if contents == *tried {
                        continue;
                    }
                    tokio::time::sleep(SETTLING).await;
                    if contents != setting.current_contents().await {
                        continue;
                    }
                }
                *tried = contents;
                let outcome = self.reload(setting).await;
                let flag = setting.flag();
                match &outcome {
                    Ok(()) => tracing::info!(flag, "reloaded a file"),
                    Err(error) => {
                        tracing::error!(flag, %error, "a file was not reloaded; the old one stays in force")
                    }
                }
                // The file may be good, so it is tried again.
                if matches!(outcome, Err(Error::Database(_))) {
                    tried.clear();
                }
                self.note_outcome(setting, outcome.is_ok());
            }
        }
    }

    fn note_outcome(&self, setting: &Setting, is_in_force: bool) {
        let labels = FileLabels {
            flag: setting.flag(),
        };
        self.metrics
            .files_in_force
            .get_or_create(&labels)
            .set(is_in_force.into());
    }

    async fn reload(&self, setting: &Setting) -> Result<(), Error> {
        match setting {
            Setting::Certificate { chain, key } => {
                self.security
                    .change_tls(|tls| tls.reread_certificate(chain, key))
                    .await?;
            }
            Setting::ClientAuthorities(path) => {
                self.security
                    .change_tls(|tls| tls.reread_client_authorities(path))
                    .await?;
            }
            Setting::Tokens(path) => self.authenticator.set_listed(token_file::read(path)?),
            Setting::Authentication(path) => {
                let previous = self.authenticator.issuers();
                self.authenticator
                    .set_issuers(read_settings(path, |text| Issuers::parse(text, &previous))?);
            }
            Setting::Encryption(path) => {
                let keyring = read_settings(path, Keyring::parse)?;
                let missing = self
                    .store
                    .set_keyring(keyring)
                    .await
                    .map_err(Error::database)?;
                missing.map_err(|problem| Error::file(path, problem))?;
            }
        }
        Ok(())
    }
}
