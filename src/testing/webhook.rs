//! A certificate for a test's admission webhooks, and the configuration that trusts it.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Harness;
use super::builder::manifests_of;
use super::spelling::resolve;
use crate::Error;
use crate::admin::Name;
use crate::meta::digest;

const HOSTS: [&str; 3] = ["127.0.0.1", "localhost", "::1"];

/// What a test's webhooks serve. All those of one server share it, and its files go with the server.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WebhookCertificate {
    /// The PEM file `tls.crt`.
    pub certificate: PathBuf,
    /// The PEM file `tls.key`, in the same folder.
    pub key: PathBuf,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum WebhookKind {
    Validating,
    Mutating,
}

impl Harness {
    pub(super) async fn add_webhook(
        &self,
        kind: WebhookKind,
        resource: &str,
        url: &str,
    ) -> Result<WebhookCertificate, Error> {
        let parsed = url::Url::parse(url)
            .ok()
            .filter(|url| url.scheme() == "https");
        let host = parsed.as_ref().and_then(url::Url::host_str);
        if !host.is_some_and(|host| HOSTS.contains(&host.trim_matches(['[', ']']))) {
            return Err(Error::Settings(format!(
                "expected a URL on loopback, such as https://127.0.0.1:9443/validate, not {url:?}"
            )));
        }
        let any_object = Name {
            resource: resource.to_owned(),
            namespace: String::new(),
            name: "any".to_owned(),
        };
        let resource = resolve(&self.registry().await?, &any_object)
            .await?
            .resource;
        let files = self
            .webhook_certificate
            .get_or_try_init(|| async { self.make_certificate() });
        let files = files.await?;
        let path = &files.certificate;
        let pem = std::fs::read(path).map_err(|cause| Error::file(path, cause))?;
        let id = digest(format!("{resource} {url}").as_bytes());
        let name = format!("{id:x}.testing.crdlite");
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": format!("{kind:?}WebhookConfiguration"),
            "metadata": {"name": name},
            "webhooks": [{
                "name": name,
                "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(pem)},
                "rules": [{
                    "operations": ["CREATE", "UPDATE"],
                    "apiGroups": [resource.group()],
                    "apiVersions": ["*"],
                    "resources": [resource.plural()],
                }],
                "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
            }],
        });
        let manifests = manifests_of(&configuration).map_err(Error::Manifest)?;
        self.apply(manifests).await?;
        Ok(files.clone())
    }

    fn make_certificate(&self) -> Result<WebhookCertificate, Error> {
        let made = rcgen::generate_simple_self_signed(HOSTS.map(String::from));
        let made = made.map_err(Error::system)?;
        let write = |name: &str, pem: String| {
            let path = self.folder()?.join(name);
            std::fs::write(&path, pem).map_err(|cause| Error::file(&path, cause))?;
            Ok::<_, Error>(path)
        };
        Ok(WebhookCertificate {
            certificate: write("tls.crt", made.cert.pem())?,
            key: write("tls.key", made.signing_key.serialize_pem())?,
        })
    }
}
