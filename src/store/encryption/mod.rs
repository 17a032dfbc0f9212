//! Encryption at rest. A sealed body wraps the plain one of `body.rs`:
//!
//! | Bytes | Content |
//! |---|---|
//! | 1 | `SEALED` |
//! | 4 | The CRC-32 of the rest, little-endian, so that a backup can be checked without the keys |
//! | 8 | The key's id, little-endian |
//! | 1, and as many | The key's name, for messages |
//! | 12 | A random nonce |
//! | the rest | The plain body under AES-256-GCM-SIV, with the object's type, namespace and name as associated data |
//!
//! Whichever provider names a secret, the cipher is this one: its random nonces need no rotation after so many
//! writes, as `aesgcm` does in Kubernetes, and unlike `aescbc` it notices tampering.

mod configuration;
mod reseal;

use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Salt};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::RwLock;

use super::{Document, StoreError};
use crate::meta::{GroupResource, ObjectKey};

const SEALED: u8 = 3;
/// Begins the value of a setting that is sealed. Base64 follows.
const SEALED_SETTING: &str = "sealed:";

struct Key {
    name: String,
    /// Positive. It follows from the secret, so a key may be renamed, and another secret is another key.
    id: i64,
    cipher: LessSafeKey,
}

impl Key {
    fn derive(name: &str, secret: &[u8]) -> Option<Self> {
        let source = Salt::new(HKDF_SHA256, b"crdlite encryption at rest").extract(secret);
        let cipher = UnboundKey::from(source.expand(&[b"cipher"], &AES_256_GCM_SIV).ok()?);
        let mut id = [0; 32];
        source
            .expand(&[b"id"], HKDF_SHA256)
            .ok()?
            .fill(&mut id)
            .ok()?;
        Some(Self {
            name: name.to_owned(),
            id: (i64::from_le_bytes(*id.first_chunk()?) & i64::MAX).max(1),
            cipher: LessSafeKey::new(cipher),
        })
    }

    fn seal(&self, mut plain: Vec<u8>, place: &str) -> Result<Vec<u8>, StoreError> {
        let mut nonce = [0; NONCE_LEN];
        let sealed = aws_lc_rs::rand::fill(&mut nonce).and_then(|()| {
            let nonce = Nonce::assume_unique_for_key(nonce);
            self.cipher
                .seal_in_place_append_tag(nonce, Aad::from(place), &mut plain)
        });
        sealed.map_err(|_| StoreError::Unavailable("encryption failed".to_owned()))?;
        let name = self.name.as_bytes();
        let rest = [
            &self.id.to_le_bytes()[..],
            &[name.len() as u8],
            name,
            &nonce,
            &plain,
        ]
        .concat();
        Ok([&[SEALED][..], &crc32fast::hash(&rest).to_le_bytes(), &rest].concat())
    }
}

pub(super) fn is_sealed(body: &[u8]) -> bool {
    body.first() == Some(&SEALED)
}

/// The parts of a sealed body.
pub(super) struct Envelope<'a> {
    key_id: i64,
    key_name: &'a [u8],
    nonce: [u8; NONCE_LEN],
    ciphertext: &'a [u8],
}

impl<'a> Envelope<'a> {
    /// None if it does not match its checksum.
    pub(super) fn read(body: &'a [u8]) -> Option<Self> {
        let (checksum, rest) = body.strip_prefix(&[SEALED])?.split_first_chunk()?;
        if crc32fast::hash(rest) != u32::from_le_bytes(*checksum) {
            return None;
        }
        let (key_id, rest) = rest.split_first_chunk()?;
        let (name_length, rest) = rest.split_first()?;
        let (key_name, rest) = rest.split_at_checked((*name_length).into())?;
        let (nonce, ciphertext) = rest.split_first_chunk()?;
        Some(Self {
            key_id: i64::from_le_bytes(*key_id),
            key_name,
            nonce: *nonce,
            ciphertext,
        })
    }
}

struct Rule {
    resources: Vec<String>,
    /// A position in `Keyring::keys`. None if these types are written plain.
    sealing_key: Option<usize>,
}

impl Rule {
    fn covers(&self, resource: &GroupResource) -> bool {
        self.resources
            .iter()
            .any(|pattern| match pattern.strip_prefix("*.") {
                Some(group) => group == "*" || group == resource.group(),
                None => pattern.trim_end_matches('.') == resource.as_str(),
            })
    }
}

/// What a row of the log holds of a document.
pub(super) struct Body {
    pub bytes: Vec<u8>,
    /// 0 if it is plain.
    pub key_id: i64,
}

/// Which types are sealed, and with which keys. The default has none, and reads and writes plain bodies.
#[derive(Default)]
pub(crate) struct Keyring {
    rules: Vec<Rule>,
    keys: Vec<Key>,
}

impl std::fmt::Debug for Keyring {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list()
            .entries(self.keys.iter().map(|key| &key.name))
            .finish()
    }
}

fn place_of(key: &ObjectKey) -> String {
    format!("{}/{}/{}", key.resource.as_str(), key.namespace, key.name)
}

impl Keyring {
    fn sealing_key(&self, resource: &GroupResource) -> Option<&Key> {
        let rule = self.rules.iter().find(|rule| rule.covers(resource))?;
        self.keys.get(rule.sealing_key?)
    }

    /// The server's own keys are sealed as Secrets are, or else with the first key that seals anything.
    fn key_for_settings(&self) -> Option<&Key> {
        let first = self
            .rules
            .iter()
            .find_map(|rule| self.keys.get(rule.sealing_key?));
        self.sealing_key(&"secrets".into()).or(first)
    }

    pub(super) fn seal(&self, key: &ObjectKey, document: &Document) -> Result<Body, StoreError> {
        let plain = document.to_body();
        Ok(match self.sealing_key(&key.resource) {
            Some(sealing) => Body {
                bytes: sealing.seal(plain, &place_of(key))?,
                key_id: sealing.id,
            },
            None => Body {
                bytes: plain,
                key_id: 0,
            },
        })
    }

    /// Reads and verifies the value of a `body` column, sealed or plain.
    pub(super) fn open(&self, key: &ObjectKey, body: &[u8]) -> Result<Document, StoreError> {
        if !is_sealed(body) {
            return Document::from_body(body, key);
        }
        Document::from_body(&self.unseal(body, &place_of(key))?, key)
    }

    pub(super) fn seal_setting(&self, name: &str, value: &str) -> Result<String, StoreError> {
        let Some(key) = self.key_for_settings() else {
            return Ok(value.to_owned());
        };
        let sealed = key.seal(value.into(), name)?;
        Ok(format!(
            "{SEALED_SETTING}{}",
            BASE64_STANDARD.encode(sealed)
        ))
    }

    pub(super) fn open_setting(&self, name: &str, stored: &str) -> Result<String, StoreError> {
        let Some(body) = sealed_setting(stored) else {
            return Ok(stored.to_owned());
        };
        Ok(String::from_utf8_lossy(&self.unseal(&body, name)?).into_owned())
    }

    fn unseal(&self, body: &[u8], place: &str) -> Result<Vec<u8>, StoreError> {
        let damaged = |how| StoreError::Damaged(format!("{place} {how}"));
        let envelope =
            Envelope::read(body).ok_or_else(|| damaged("does not match its checksum"))?;
        let key = self.keys.iter().find(|key| key.id == envelope.key_id);
        let key = key.ok_or_else(|| {
            StoreError::MissingKey(String::from_utf8_lossy(envelope.key_name).into_owned())
        })?;
        let mut text = envelope.ciphertext.to_vec();
        let nonce = Nonce::assume_unique_for_key(envelope.nonce);
        let opened = key.cipher.open_in_place(nonce, Aad::from(place), &mut text);
        let length = opened.map_err(|_| damaged("has been tampered with"))?.len();
        text.truncate(length);
        Ok(text)
    }
}

/// The body in a setting's value. None if the value is plain.
fn sealed_setting(stored: &str) -> Option<Vec<u8>> {
    let encoded = stored.strip_prefix(SEALED_SETTING)?;
    Some(BASE64_STANDARD.decode(encoded).unwrap_or_default())
}

/// The keyring that is in force.
pub(super) struct CurrentKeyring {
    keyring: RwLock<Arc<Keyring>>,
    /// The keyring under which the whole database was last found to be as it should.
    settled: RwLock<Option<Arc<Keyring>>>,
    changed: tokio::sync::Notify,
}

impl CurrentKeyring {
    pub(super) fn new(keyring: Arc<Keyring>) -> Self {
        Self {
            keyring: RwLock::new(keyring),
            settled: RwLock::default(),
            changed: Default::default(),
        }
    }

    pub(super) fn get(&self) -> Arc<Keyring> {
        self.keyring.read().clone()
    }

    /// As `Keyring::open`. A plain body takes no lock.
    pub(super) fn open(&self, key: &ObjectKey, body: &[u8]) -> Result<Document, StoreError> {
        if is_sealed(body) {
            self.get().open(key, body)
        } else {
            Document::from_body(body, key)
        }
    }
}
