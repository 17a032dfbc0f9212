//! Reading a kubeconfig: the server, the namespace and the credentials of its current context.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Failure;
use crate::codec;
use crate::codec::manifests::decode_text;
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
    fn parse<T: DeserializeOwned + Default>(&self, field: &str) -> Result<T, Failure> {
        let parsed = serde_json::from_value::<Option<T>>(self.fields[field].clone());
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
        match self
            .text(&format!("{field}-data"))
            .map(|data| BASE64_STANDARD.decode(data))
        {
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
}

impl Context {
    /// As with kubectl, the first of the files to define a name decides.
    pub(super) fn load(paths: &[PathBuf]) -> Result<Self, Failure> {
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
        let mut names = files
            .iter()
            .filter_map(|(_, config)| config["current-context"].as_str());
        let context = find("context", names.find(|name| !name.is_empty()));
        let context = context.ok_or("the kubeconfig has no current context")?;
        let cluster = find("cluster", context.text("cluster"));
        Ok(Self {
            cluster: cluster.ok_or("the kubeconfig's current context names no known cluster")?,
            user: find("user", context.text("user")).unwrap_or_default(),
            context,
        })
    }

    pub(super) fn file(&self) -> &Path {
        &self.cluster.file
    }

    pub(super) fn server(&self) -> &str {
        self.cluster
            .text("server")
            .unwrap_or_default()
            .trim_end_matches('/')
    }

    pub(super) fn server_name(&self) -> Option<&str> {
        self.cluster.text("tls-server-name")
    }

    pub(super) fn namespace(&self) -> &str {
        self.context.text("namespace").unwrap_or("default")
    }

    pub(super) fn token(&self) -> Result<Option<String>, Failure> {
        if !self.user.fields["exec"].is_null() {
            return Err(
                "the kubeconfig's user runs a plugin; give it a token or a certificate".into(),
            );
        }
        let from_file = self.user.read("tokenFile")?;
        let from_file = from_file.map(|token| String::from_utf8_lossy(&token).trim().to_owned());
        Ok(from_file.or_else(|| self.user.text("token").map(String::from)))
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
            let value: String = user.parse(field)?;
            if !value.is_empty() {
                add(field, header, value)?;
            }
        }
        for group in user.parse::<Vec<String>>("as-groups")? {
            add("as-groups", "group", group)?;
        }
        for (key, values) in user.parse::<BTreeMap<String, Vec<String>>>("as-user-extra")? {
            let header = format!("extra-{}", utf8_percent_encode(&key, NON_ALPHANUMERIC));
            for value in values {
                add("as-user-extra", &header, value)?;
            }
        }
        Ok(headers)
    }

    pub(super) fn tls(&self) -> Result<ClientConfig, Failure> {
        let authorities = self.cluster.certificates("certificate-authority")?;
        let config = Bundle::new(authorities).into_config()?;
        let Some(chain) = self.user.certificates("client-certificate")? else {
            return Ok(config.with_no_client_auth());
        };
        let key = self.user.data("client-key")?.unwrap_or_default();
        let key =
            PrivateKeyDer::from_pem_slice(&key).map_err(|_| self.user.malformed("client-key"))?;
        Ok(config.with_client_auth_cert(chain, key)?)
    }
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
