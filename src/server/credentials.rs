//! The authority and the administrator's token. They live in the database, so that restarts and
//! replicas share them.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Error;
use super::authority::Authority;
use crate::store::{CREDENTIALS, Store, StoreError};

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(super) struct Credentials {
    /// It signs the served certificate.
    pub authority: Authority,
    pub token: String,
    /// Present during the overlap of a rotation, when kubeconfigs trust both authorities.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<Successor>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(super) struct Successor {
    pub authority: Authority,
    pub from: Timestamp,
}

impl Credentials {
    /// The stored credentials, made first if the database has none.
    pub(super) async fn load(store: &Store) -> Result<Self, Error> {
        let text = match store.setting(CREDENTIALS).await.map_err(Error::database)? {
            Some(text) => text,
            None => {
                let fresh = Self {
                    authority: Authority::generate()?,
                    token: new_token()?,
                    successor: None,
                };
                // Of replicas that start together, the first to commit decides.
                let stored = store
                    .setting_or_insert(CREDENTIALS, &json!(fresh).to_string())
                    .await;
                stored.map_err(Error::database)?
            }
        };
        let stored = Self::parse(&text).map_err(Error::database)?;
        if stored.is_overlap_over() {
            return Self::update(store, |_| {}).await;
        }
        Ok(stored)
    }

    /// `edit` may run several times, if other replicas change the credentials too.
    pub(super) async fn update(store: &Store, edit: impl Fn(&mut Self)) -> Result<Self, Error> {
        let rewrite = |text: &str| {
            let mut credentials = Self::parse(text)?;
            credentials.promote_successor();
            edit(&mut credentials);
            credentials.promote_successor();
            Ok(json!(credentials).to_string())
        };
        let text = store.update_setting(CREDENTIALS, rewrite).await;
        text.and_then(|text| Self::parse(&text))
            .map_err(Error::database)
    }

    fn parse(text: &str) -> Result<Self, StoreError> {
        // The parser's message could quote a secret.
        serde_json::from_str(text)
            .map_err(|_| StoreError::Damaged("its credentials cannot be read".to_owned()))
    }

    fn is_overlap_over(&self) -> bool {
        self.successor
            .as_ref()
            .is_some_and(|next| next.from <= Timestamp::now())
    }

    fn promote_successor(&mut self) {
        if self.is_overlap_over()
            && let Some(next) = self.successor.take()
        {
            self.authority = next.authority;
        }
    }

    /// As PEM.
    pub(super) fn trusted_authorities(&self) -> String {
        let next = self
            .successor
            .as_ref()
            .map_or("", |next| &next.authority.certificate);
        format!("{}{next}", self.authority.certificate)
    }
}

pub(super) fn new_token() -> Result<String, Error> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::system("no source of randomness"))?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}
