//! The keys that sign service account tokens. They live in the database, so that replicas share them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::meta::{ApiError, Clock};
use crate::store::{SERVICE_ACCOUNT_KEY, Store, StoreError};

/// The keys are read again after this long, because another replica may have rotated them, or have made new ones
/// after a failover lost these.
const LIFETIME: Duration = Duration::from_secs(1);
/// A new key begins to sign only when every replica has had time to read it.
const HEAD_START: SignedDuration = SignedDuration::from_secs(3);
/// A rotation beyond this many ends the oldest key's overlap.
const MAX_KEYS: usize = 16;

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Key {
    secret: String,
    signs_from: Timestamp,
    accepted_until: Timestamp,
}

impl Key {
    fn for_hmac(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_bytes())
    }
}

/// The setting is one secret until the first rotation, and then a list with the newest key first.
fn parse(setting: &str) -> Result<Vec<Key>, StoreError> {
    if setting.starts_with('[') {
        // The parser's message could quote a secret.
        return serde_json::from_str(setting).map_err(|_| {
            StoreError::Damaged("the service account keys cannot be read".to_owned())
        });
    }
    Ok(vec![Key {
        secret: setting.to_owned(),
        signs_from: Timestamp::MIN,
        accepted_until: Timestamp::MAX,
    }])
}

fn new_secret() -> Result<String, ApiError> {
    let mut random = [0; 32];
    aws_lc_rs::rand::fill(&mut random)
        .map_err(|_| ApiError::Internal("no random numbers are to be had".to_owned()))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(random))
}

pub(crate) struct SigningKeys {
    store: Store,
    clock: Clock,
    /// With the time that they were read at.
    kept: Mutex<Option<(Arc<[Key]>, Instant)>>,
}

impl SigningKeys {
    pub(super) fn new(store: Store, clock: Clock) -> Self {
        let kept = Mutex::default();
        Self { store, clock, kept }
    }

    async fn current(&self) -> Result<Arc<[Key]>, ApiError> {
        if let Some((keys, read_at)) = &*self.kept.lock()
            && read_at.elapsed() < LIFETIME
        {
            return Ok(keys.clone());
        }
        let read_at = Instant::now();
        let setting = match self.store.setting(SERVICE_ACCOUNT_KEY).await? {
            Some(setting) => setting,
            None => {
                self.store
                    .setting_or_insert(SERVICE_ACCOUNT_KEY, &new_secret()?)
                    .await?
            }
        };
        let keys: Arc<[Key]> = parse(&setting)?.into();
        *self.kept.lock() = Some((keys.clone(), read_at));
        Ok(keys)
    }

    pub(super) async fn sign(&self, text: &str) -> Result<hmac::Tag, ApiError> {
        let keys = self.current().await?;
        let now = self.clock.now();
        let signer = keys
            .iter()
            .find(|key| key.signs_from <= now)
            .or(keys.first());
        let signer =
            signer.ok_or_else(|| ApiError::Internal("there is no signing key".to_owned()))?;
        Ok(hmac::sign(&signer.for_hmac(), text.as_bytes()))
    }

    pub(super) async fn have_signed(&self, text: &str, signature: &[u8]) -> Result<bool, ApiError> {
        let keys = self.current().await?;
        let now = self.clock.now();
        let mut accepted = keys.iter().filter(|key| now < key.accepted_until);
        Ok(accepted.any(|key| hmac::verify(&key.for_hmac(), text.as_bytes(), signature).is_ok()))
    }

    /// Makes a new key. Gives the time until which the tokens of the old ones are still accepted.
    pub(crate) async fn rotate(&self, overlap: SignedDuration) -> Result<Timestamp, ApiError> {
        self.current().await?;
        let now = self.clock.now();
        let after = |span| now.saturating_add(span).unwrap_or(Timestamp::MAX);
        let secret = new_secret()?;
        let rotate = |setting: &str| {
            let mut keys = parse(setting)?;
            keys.retain(|key| now < key.accepted_until && key.secret != secret);
            keys.truncate(MAX_KEYS - 1);
            for key in &mut keys {
                key.accepted_until = key.accepted_until.min(after(overlap));
            }
            let new = Key {
                secret: secret.clone(),
                signs_from: after(overlap.min(HEAD_START)),
                accepted_until: Timestamp::MAX,
            };
            keys.insert(0, new);
            Ok(json!(keys).to_string())
        };
        self.store
            .update_setting(SERVICE_ACCOUNT_KEY, rotate)
            .await?;
        self.kept.lock().take();
        Ok(after(overlap))
    }
}
