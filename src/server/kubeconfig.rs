//! The kubeconfig that the server writes, and the rule that it replaces only its own.

use std::io::{ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Error;
use crate::codec;

/// The name of an extension that marks our files. Unlike a comment, it survives `kubectl config`.
const MARK: &str = "crdlite/generated";

/// What a client needs to verify the server.
#[derive(Clone, PartialEq)]
pub(crate) struct Trust {
    /// PEM.
    pub authority: String,
    /// The name to expect, if the certificate does not cover the address.
    pub server_name: Option<String>,
}

/// How a user reaches a server.
#[derive(Clone)]
pub(crate) struct Kubeconfig {
    pub url: String,
    /// None for plain HTTP, which takes no token either.
    pub trust: Option<Trust>,
    pub token: String,
    pub user: String,
    /// The namespace of requests that name none.
    pub namespace: Option<String>,
}

impl Kubeconfig {
    /// The administrator's.
    pub(super) fn new(address: SocketAddr, trust: Option<Trust>, token: String) -> Self {
        let scheme = if trust.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", reachable(address));
        Self {
            url,
            trust,
            token,
            user: "crdlite-admin".to_owned(),
            namespace: None,
        }
    }

    pub(crate) fn to_yaml(&self) -> String {
        let mark = json!({ "name": MARK, "extension": { "replacedAtStart": true } });
        let mut cluster = json!({ "server": self.url, "extensions": [mark] });
        let mut user = json!({});
        if let Some(trust) = &self.trust {
            cluster["certificate-authority-data"] = BASE64_STANDARD.encode(&trust.authority).into();
            if let Some(name) = &trust.server_name {
                cluster["tls-server-name"] = name.as_str().into();
            }
            user["token"] = self.token.as_str().into();
        }
        let mut context = json!({ "cluster": "crdlite", "user": self.user });
        if let Some(namespace) = &self.namespace {
            context["namespace"] = namespace.as_str().into();
        }
        codec::to_yaml(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "crdlite",
            "clusters": [{ "name": "crdlite", "cluster": cluster }],
            "users": [{ "name": self.user, "user": user }],
            "contexts": [{ "name": "crdlite", "context": context }],
        }))
    }
}

/// The address at which this host reaches a socket: loopback, if it listens on all.
pub(super) fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

/// Whether crdlite wrote this, and nobody has added a cluster, a user or a context since.
pub(crate) fn is_ours(config: &Value) -> bool {
    let alone = |list: &str| config[list].as_array().is_some_and(|list| list.len() == 1);
    let extensions = config["clusters"][0]["cluster"]["extensions"].as_array();
    ["clusters", "users", "contexts"].into_iter().all(alone)
        && extensions.is_some_and(|all| all.iter().any(|one| one["name"] == MARK))
}

pub(super) fn check_replaceable(path: &Path) -> Result<(), Error> {
    let fail = |problem: &dyn std::fmt::Display| Err(Error::file(path, problem));
    match std::fs::metadata(path) {
        Ok(found) if found.is_file() => {}
        Ok(_) => return fail(&"is not a regular file, so the kubeconfig cannot go there"),
        Err(cause) if cause.kind() != ErrorKind::NotFound => return fail(&cause),
        Err(_) if folder_of(path).is_dir() => return Ok(()),
        Err(_) => return fail(&"the folder for the kubeconfig does not exist"),
    }
    let bytes = std::fs::read(path).map_err(|cause| Error::file(path, cause))?;
    // An empty file, such as `mktemp` leaves, holds nothing to lose.
    if bytes.is_empty() || codec::yaml(&bytes).is_ok_and(|config| is_ours(&config.value)) {
        return Ok(());
    }
    fail(
        &"holds what crdlite did not write, so it is left alone; name another with --write-kubeconfig",
    )
}

/// Puts the file in place atomically, readable by its owner alone.
pub(crate) fn write(path: &Path, text: &str) -> Result<(), Error> {
    check_replaceable(path)?;
    // A link is followed, not replaced.
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let replace = || {
        let mut file = tempfile::NamedTempFile::new_in(folder_of(&target))?;
        file.write_all(text.as_bytes())?;
        file.persist(&target)?;
        Ok::<_, std::io::Error>(())
    };
    replace().map_err(|cause| Error::file(path, format!("cannot be written: {}", cause.kind())))
}

fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| parent != &Path::new(""));
    parent.unwrap_or(Path::new("."))
}
