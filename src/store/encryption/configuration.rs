//! Kubernetes' EncryptionConfiguration, as its file has it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Key, Keyring, Rule};
use crate::codec;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Configuration {
    api_version: String,
    kind: String,
    resources: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    resources: Vec<String>,
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Provider {
    identity: Option<IgnoredAny>,
    aesgcm: Option<Keys>,
    aescbc: Option<Keys>,
    secretbox: Option<Keys>,
    kms: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    keys: Vec<NamedSecret>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedSecret {
    name: String,
    secret: String,
}

impl Keyring {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let file: Configuration = codec::configuration(text)?;
        if (&*file.api_version, &*file.kind)
            != ("apiserver.config.k8s.io/v1", "EncryptionConfiguration")
        {
            return Err(
                "expected apiVersion apiserver.config.k8s.io/v1 and kind EncryptionConfiguration"
                    .to_owned(),
            );
        }
        if file.resources.is_empty() {
            return Err("resources: at least one is required".to_owned());
        }
        let mut keyring = Self::default();
        for (index, entry) in file.resources.into_iter().enumerate() {
            keyring
                .add(entry)
                .map_err(|why| format!("resources[{index}].{why}"))?;
        }
        Ok(keyring)
    }

    fn add(&mut self, entry: Entry) -> Result<(), String> {
        if entry.resources.is_empty() || entry.providers.is_empty() {
            return Err("resources and providers: at least one of each is required".to_owned());
        }
        for name in &entry.resources {
            let rest = name.strip_prefix("*.").unwrap_or(name);
            if name.is_empty()
                || *name != name.to_lowercase()
                || rest.contains('*') && name != "*.*"
            {
                return Err(format!(
                    "resources: {name:?} must be in lower case, and like secrets, widgets.example.com, *.example.com, *. or *.*"
                ));
            }
        }
        // As in Kubernetes, the first key of the first provider writes, and the others only read.
        let is_plain = entry.providers[0].identity.is_some();
        let sealing_key = (!is_plain).then_some(self.keys.len());
        for (index, provider) in entry.providers.into_iter().enumerate() {
            self.keys.extend(
                provider
                    .keys()
                    .map_err(|why| format!("providers[{index}]: {why}"))?,
            );
        }
        self.rules.push(Rule {
            resources: entry.resources,
            sealing_key,
        });
        Ok(())
    }
}

impl Provider {
    fn keys(self) -> Result<Vec<Key>, String> {
        if self.kms.is_some() {
            return Err("kms is not supported; use aesgcm, aescbc or secretbox".to_owned());
        }
        let named: Vec<_> = [self.aesgcm, self.aescbc, self.secretbox]
            .into_iter()
            .flatten()
            .collect();
        let keys = match (&named[..], self.identity) {
            ([], Some(_)) => return Ok(Vec::new()),
            ([Keys { keys }], None) if !keys.is_empty() => keys,
            _ => return Err(
                "give `identity: {}`, or one of aesgcm, aescbc and secretbox with at least one key"
                    .to_owned(),
            ),
        };
        let read = |NamedSecret { name, secret }: &NamedSecret| {
            if name.is_empty() || name.len() > u8::MAX.into() {
                return Err("a key needs a name of at most 255 bytes".to_owned());
            }
            let secret = BASE64_STANDARD.decode(secret.trim()).ok();
            let secret = secret.filter(|bytes| matches!(bytes.len(), 16 | 24 | 32));
            let key = secret.and_then(|secret| Key::derive(name, &secret));
            key.ok_or_else(|| {
                format!("the secret of the key {name:?} must be 16, 24 or 32 bytes in base64")
            })
        };
        keys.iter().map(read).collect()
    }
}
