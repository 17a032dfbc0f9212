//! Reading a kubeconfig: the server, the namespace and the credentials of one context.

mod plugin;
mod unverified;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use axum::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Failure;
use crate::codec;
use crate::codec::manifests::decode_text;
use crate::meta::Lookup;
use crate::webhook::trust::Bundle;

/// A cluster, a user or a context, and the file that holds it.
#[derive(Default)]
struct Entry {
    fields: Value,
    file: PathBuf,
}

impl Entry {
    fn text(&self, field: &str) -> Option<&str> {
        self.fields[field].as_str().filter(|text| !text.is_empty())
    }

    /// A field of the wrong type is an error, and an absent one is empty.
    fn parse_at<T: DeserializeOwned + Default>(&self, field: &str) -> Result<T, Failure> {
        let parsed = serde_json::from_value::<Option<T>>(self.fields.at(field).clone());
        Ok(parsed
            .map_err(|_| self.malformed(field))?
            .unwrap_or_default())
    }

    /// The file that `field` names. Paths start from the kubeconfig's folder.
    fn read(&self, field: &str) -> Result<Option<Vec<u8>>, Failure> {
        let Some(path) = self.text(field) else {
            return Ok(None);
        };
        let path = self.file.parent().unwrap_or(Path::new("")).join(path);
        let bytes = std::fs::read(&path).map_err(|cause| format!("{}: {cause}", path.display()))?;
        Ok(Some(bytes))
    }

    /// The content of `field`, whether it is inline or in a file.
    fn data(&self, field: &str) -> Result<Option<Vec<u8>>, Failure> {
        // `base64` wraps its lines unless it is told not to.
        let decode =
            |data: &str| BASE64_STANDARD.decode(String::from_iter(data.split_whitespace()));
        match self.text(&format!("{field}-data")).map(decode) {
            Some(Ok(bytes)) => Ok(Some(bytes)),
            Some(Err(_)) => Err(self.malformed(field)),
            None => self.read(field),
        }
    }

    fn certificates(&self, field: &str) -> Result<Option<Vec<CertificateDer<'static>>>, Failure> {
        let parse = |pem: Vec<u8>| CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>();
        self.data(field)?
            .map(parse)
            .transpose()
            .map_err(|_| self.malformed(field))
    }

    fn malformed(&self, field: &str) -> Failure {
        format!("{}: {field} is malformed", self.file.display()).into()
    }
}

pub(super) struct Context {
    cluster: Entry,
    user: Entry,
    context: Entry,
    /// The file, if one alone was read.
    only_file: Option<PathBuf>,
    /// The context's name, if the file alone may come to mean another.
    name: Option<String>,
    is_server_overridden: bool,
}

type ClientCertificate = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

#[derive(Default)]
pub(super) struct Credentials {
    pub token: Option<String>,
    pub certificate: Option<ClientCertificate>,
    pub until: Option<Timestamp>,
}

impl Context {
    /// As with kubectl, the first of the files to define a name decides, and `server` replaces the cluster's.
    pub(super) fn load(
        paths: &[PathBuf],
        name: Option<&str>,
        server: Option<&str>,
    ) -> Result<Self, Failure> {
        let files = paths.iter().map(|path| Ok((path, read(path)?)));
        let files = files.collect::<Result<Vec<_>, Failure>>()?;
        let find = |kind: &str, name: Option<&str>| {
            files.iter().find_map(|(path, config)| {
                let entries = config[format!("{kind}s")].as_array()?;
                let entry = entries
                    .iter()
                    .find(|entry| entry["name"].as_str() == name)?;
                let (fields, file) = (entry[kind].clone(), path.to_path_buf());
                Some(Entry { fields, file })
            })
        };
        let mut current = files
            .iter()
            .map(|(_, config)| config.text("current-context"));
        let name = name.or(current.find(|name| !name.is_empty()));
        let context = match (find("context", name), name, server) {
            (Some(context), ..) => context,
            (None, Some(name), _) => {
                return Err(format!("the kubeconfig has no context {name:?}").into());
            }
            (None, None, Some(_)) => Entry::default(),
            (None, None, None) => {
                return Err(
                    "the kubeconfig has no current context; name one with --context".into(),
                );
            }
        };
        let cluster = find("cluster", context.text("cluster")).or(server.map(|_| Entry::default()));
        let mut cluster = cluster.ok_or("the kubeconfig's context names no known cluster")?;
        let address = server.or(cluster.text("server")).unwrap_or_default();
        let scheme = if address.contains("://") {
            ""
        } else {
            "https://"
        };
        let address = format!("{scheme}{}", address.trim_end_matches('/'));
        if !address.parse::<Uri>().is_ok_and(|uri| uri.host().is_some()) {
            return Err(format!("the server's address {address:?} is not a URL").into());
        }
        cluster.fields.put("server", address);
        let only_file = match &files[..] {
            [only] => Some(only),
            _ => None,
        };
        let is_alone = only_file.is_some_and(|(_, config)| {
            config.list("contexts").len() == 1 && config["current-context"].as_str() == name
        });
        Ok(Self {
            cluster,
            user: find("user", context.text("user")).unwrap_or_default(),
            context,
            only_file: only_file.map(|(path, _)| path.to_path_buf()),
            name: name.filter(|_| !is_alone).map(str::to_owned),
            is_server_overridden: server.is_some(),
        })
    }

    /// The flags, for crdlite and kubectl alike, with which a command in this shell reaches the same server.
    pub(super) fn flags(&self) -> Vec<String> {
        let server = self.is_server_overridden.then(|| self.server());
        flags(self.only_file.as_deref(), self.name.as_deref(), server)
    }

    /// As `flags`, for a command that is pasted in another folder. The page adds `--server`.
    pub(super) fn flags_from_anywhere(&self) -> Vec<String> {
        let file = self
            .only_file
            .as_ref()
            .and_then(|path| std::path::absolute(path).ok());
        flags(file.as_deref(), self.name.as_deref(), None)
    }

    pub(super) fn file(&self) -> &Path {
        &self.cluster.file
    }

    pub(super) fn server(&self) -> &str {
        self.cluster.fields.text("server")
    }

    pub(super) fn server_name(&self) -> Option<&str> {
        self.cluster.text("tls-server-name")
    }

    pub(super) fn namespace(&self) -> &str {
        self.context.text("namespace").unwrap_or("default")
    }

    /// The kubeconfig's own name for the user.
    pub(super) fn user_name(&self) -> &str {
        self.context.fields.text("user")
    }

    pub(super) fn proxy(&self) -> Result<Option<Uri>, Failure> {
        let Some(url) = self.cluster.text("proxy-url") else {
            return Ok(None);
        };
        let url = url.parse::<Uri>().ok();
        let url =
            url.filter(|url| url.scheme_str() == Some("http") && !url.to_string().contains('@'));
        let unsupported = "the kubeconfig's proxy-url must be an http:// URL without a password";
        Ok(Some(url.ok_or(unsupported)?))
    }

    /// Whether asking again can give other credentials.
    pub(super) fn can_renew_credentials(&self) -> bool {
        self.user.fields.has("exec") || self.user.text("tokenFile").is_some()
    }

    /// As with kubectl, they travel over TLS only, and a plugin is run only for a user who has no others.
    pub(super) fn credentials(&self) -> Result<Credentials, Failure> {
        let user = &self.user;
        if !self.server().starts_with("https://") {
            return Ok(Credentials::default());
        }
        let from_file = user.read("tokenFile")?;
        let from_file = from_file.map(|token| String::from_utf8_lossy(&token).trim().to_owned());
        let from_provider = user.fields.at("auth-provider.config.id-token").as_str();
        let token = from_file.or_else(|| user.text("token").or(from_provider).map(String::from));
        let mut certificate = None;
        if let Some(chain) = user.data("client-certificate")? {
            let key = user.data("client-key")?.unwrap_or_default();
            let malformed = || user.malformed("client-certificate or client-key");
            certificate = Some(client_certificate(&chain, &key).ok_or_else(malformed)?);
        }
        if token.is_none() && certificate.is_none() && user.fields.has("exec") {
            return self.run_plugin();
        }
        Ok(Credentials {
            token,
            certificate,
            until: None,
        })
    }

    /// The headers for the user's `as`, `as-uid`, `as-groups` and `as-user-extra`.
    pub(super) fn impersonation(&self) -> Result<HeaderMap, Failure> {
        let user = &self.user;
        let mut headers = HeaderMap::new();
        let mut add = |field: &str, header: &str, value: String| -> Result<(), Failure> {
            let value = HeaderValue::try_from(value).map_err(|_| user.malformed(field))?;
            headers.append(
                HeaderName::try_from(format!("impersonate-{header}"))?,
                value,
            );
            Ok(())
        };
        for (field, header) in [("as", "user"), ("as-uid", "uid")] {
            let value: String = user.parse_at(field)?;
            if !value.is_empty() {
                add(field, header, value)?;
            }
        }
        for group in user.parse_at::<Vec<String>>("as-groups")? {
            add("as-groups", "group", group)?;
        }
        for (key, values) in user.parse_at::<BTreeMap<String, Vec<String>>>("as-user-extra")? {
            let header = format!("extra-{}", utf8_percent_encode(&key, NON_ALPHANUMERIC));
            for value in values {
                add("as-user-extra", &header, value)?;
            }
        }
        Ok(headers)
    }

    pub(super) fn tls(
        &self,
        certificate: Option<ClientCertificate>,
    ) -> Result<ClientConfig, Failure> {
        let authorities = self.cluster.certificates("certificate-authority")?;
        let config = if !self.cluster.parse_at::<bool>("insecure-skip-tls-verify")? {
            Bundle::new(authorities).into_config()?
        } else if authorities.is_none() {
            unverified::config()?
        } else {
            let why = "the kubeconfig's cluster has both a certificate-authority and insecure-skip-tls-verify";
            return Err(why.into());
        };
        Ok(match certificate {
            Some((chain, key)) => config.with_client_auth_cert(chain, key)?,
            None => config.with_no_client_auth(),
        })
    }
}

fn client_certificate(chain: &[u8], key: &[u8]) -> Option<ClientCertificate> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty())?;
    Some((chain, PrivateKeyDer::from_pem_slice(key).ok()?))
}

fn flags(file: Option<&Path>, context: Option<&str>, server: Option<&str>) -> Vec<String> {
    let file = file.map(Path::to_string_lossy);
    let values = [
        ("--kubeconfig", file.as_deref()),
        ("--context", context),
        ("--server", server),
    ];
    let given = values
        .into_iter()
        .filter_map(|(flag, value)| Some([flag, value?]));
    given.flatten().map(str::to_owned).collect()
}

fn read(path: &Path) -> Result<Value, Failure> {
    let name = path.display();
    let bytes = std::fs::read(path).map_err(|cause| {
        format!("cannot read the kubeconfig {name}: {cause}; name one with --kubeconfig")
    })?;
    // The parser's message could quote a secret.
    let text = decode_text(&bytes).ok();
    let config = text.and_then(|text| codec::yaml(text.as_bytes()).ok());
    Ok(config
        .ok_or_else(|| format!("{name} is not valid YAML"))?
        .value)
}
