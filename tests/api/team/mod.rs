//! What running crdlite for a team needs: sign-in, encryption, reloads, quotas, monitoring and backups.

#![cfg(all(feature = "cli", unix))]

mod backups;
mod encryption;
mod issuer;
mod monitoring;
mod quotas;
mod reload;
mod rolling;
mod sign_in;

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::{Client, eventually};

const CORE: &str = "/api/v1/namespaces/default";

fn read(dir: &Path, name: &str) -> String {
    std::fs::read_to_string(dir.join(name)).unwrap()
}

fn write(dir: &Path, name: &str, text: impl ToString) {
    std::fs::write(dir.join(name), text.to_string()).unwrap();
}

fn bearer(client: &Client, token: &str) -> Client {
    client.with_header("authorization", &format!("Bearer {token}"))
}

/// Null if the server does not know the caller.
async fn who(client: &Client) -> Value {
    let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    let answer = client
        .try_send("POST", path, "application/json", "{}")
        .await;
    answer.map_or(Value::Null, |answer| {
        answer
            .body
            .pointer("/status/userInfo")
            .cloned()
            .unwrap_or_default()
    })
}

async fn metric(client: &Client, series: &str) -> Option<f64> {
    let text = client.get("/metrics").await.ok();
    let mut lines = text.as_str().unwrap().lines();
    lines.find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

/// Replaces a file, and waits until the server in `dir` has logged this about it.
async fn replace(dir: &Path, name: &str, text: impl ToString, outcome: &str) {
    let count = || read(dir, "crdlite.log").matches(outcome).count();
    let before = count();
    write(dir, name, text);
    eventually(async || count() > before).await;
}

const RELOADED: &str = "reloaded a file";
const REFUSED: &str = "the old one stays in force";

/// An EncryptionConfiguration for Secrets. Each name is a key, or `identity`.
fn encryption(providers: &[&str]) -> Value {
    let provider = |name: &&str| match *name {
        "identity" => json!({"identity": {}}),
        _ => {
            json!({"aesgcm": {"keys": [{"name": name, "secret": BASE64_STANDARD.encode(format!("{name:32}"))}]}})
        }
    };
    json!({
        "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": Vec::from_iter(providers.iter().map(provider))}],
    })
}

/// Base64 that no compression hides from a search.
fn random_value() -> String {
    std::iter::repeat_with(fastrand::alphanumeric)
        .take(40)
        .collect()
}

fn secret(name: &str, value: &str) -> Value {
    json!({"metadata": {"name": name}, "data": {"password": value}})
}

fn holds(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}
