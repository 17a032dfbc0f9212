//! The authority and the administrator's token. They live in the database, so that restarts and
//! replicas share them.

use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Extension, Router};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Error;
use super::tls::Authority;
use crate::http::authenticate::{TokenDigest, require_administrator};
use crate::meta::ApiError;
use crate::registry::User;
use crate::store::Store;

const SETTING: &str = "credentials";

/// How long a rotated token may still work on another replica.
const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Deserialize, Serialize)]
pub(super) struct Credentials {
    pub authority: Authority,
    pub token: String,
}

impl Credentials {
    /// The stored credentials, made first if the database has none.
    pub(super) async fn load(store: &Store) -> Result<Self, Error> {
        let text = match store.setting(SETTING).await.map_err(Error::database)? {
            Some(text) => text,
            None => {
                let fresh = Self {
                    authority: Authority::generate()?,
                    token: new_token()?,
                };
                // Of replicas that start together, the first to commit decides.
                let stored = store
                    .setting_or_insert(SETTING, &json!(fresh).to_string())
                    .await;
                stored.map_err(Error::database)?
            }
        };
        // The parser's message could quote a secret.
        serde_json::from_str(&text)
            .map_err(|_| Error::database("the credentials in the database are damaged"))
    }
}

fn new_token() -> Result<String, Error> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::system("no source of randomness"))?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}

/// Keeps the token that this process accepts equal to the stored one.
#[derive(Clone)]
pub(super) struct AdminToken {
    store: Store,
    accepted: TokenDigest,
    /// Held from reading the store to setting `accepted`, so that an older token never comes back.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl AdminToken {
    pub(super) fn new(store: Store, credentials: &Credentials) -> Self {
        Self {
            store,
            accepted: TokenDigest::new(&credentials.token),
            turn: Default::default(),
        }
    }

    pub(super) fn current(&self) -> TokenDigest {
        self.accepted.clone()
    }

    pub(super) async fn rotate(&self) -> Result<String, Error> {
        let _turn = self.turn.lock().await;
        let mut credentials = Credentials::load(&self.store).await?;
        credentials.token = new_token()?;
        let text = json!(credentials).to_string();
        let stored = self.store.set_setting(SETTING, &text).await;
        stored.map_err(Error::database)?;
        self.accepted.set(&credentials.token);
        Ok(credentials.token)
    }

    /// Picks up rotations made through other replicas.
    pub(super) async fn follow(self) {
        loop {
            tokio::time::sleep(FOLLOW_INTERVAL).await;
            let _turn = self.turn.lock().await;
            if let Ok(credentials) = Credentials::load(&self.store).await {
                self.accepted.set(&credentials.token);
            }
        }
    }

    pub(super) fn routes(self) -> Router {
        let rotate = async move |Extension(user): Extension<Arc<User>>| {
            require_administrator(&user)?;
            // On a task of its own: a caller who hangs up must not stop it between its two steps.
            let rotated = tokio::spawn(async move { self.rotate().await }).await;
            let token = rotated.map_err(Error::system).flatten();
            let token = token.map_err(|error| ApiError::Unavailable(error.to_string()))?;
            tracing::info!(by = user.name, "rotated the administrator's token");
            let headers = [
                (CONTENT_TYPE, "application/json"),
                (CACHE_CONTROL, "no-store"),
            ];
            Ok::<_, ApiError>((headers, json!({ "token": token }).to_string()).into_response())
        };
        Router::new().route("/crdlite/v1/rotate-token", post(rotate))
    }
}
