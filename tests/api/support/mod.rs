//! What the integration tests share: a server with a client, the real binary, and fixtures.

#[cfg(feature = "cli")]
mod binary;
pub mod certificates;
mod client;
mod hook;
mod postgres;
pub mod raw;

use std::ops::Deref;
use std::time::Duration;

use crdlite::testing::{TestServer, TestServerBuilder};
use serde_json::{Value, json};

#[cfg(feature = "cli")]
pub use binary::{Binary, crdlite, fail, signal, succeed};
pub use client::{Answer, Client, Watch};
pub use hook::Hook;
pub use postgres::{Postgres, Sql};

pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";

/// A test server and the administrator's client for it. Its clock moves only by `server.advance`.
pub struct Api {
    pub server: TestServer,
    client: Client,
}

impl Api {
    pub async fn start() -> Self {
        Self::with(TestServer::builder()).await
    }

    pub async fn with(settings: TestServerBuilder) -> Self {
        let server = settings.start().await.unwrap();
        let client = Client::new(&server.kubeconfig());
        Self { server, client }
    }

    /// Restarts the server. The client is replaced, because it may not have seen its connections close yet.
    pub async fn restart(&mut self) {
        self.server.restart().await.unwrap();
        self.client = Client::new(&self.server.kubeconfig());
    }
}

impl Deref for Api {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// A namespaced type in `example.com/v1` that keeps any field and has a status subresource.
pub fn crd(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                }},
            }],
        },
    })
}

/// An instance of `crd("Widget")`.
pub fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}})
}

/// Waits for a state that no event announces.
pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// Waits for an event that must come. The limit only keeps a broken test from hanging.
pub async fn soon<T>(event: impl Future<Output = T>) -> T {
    let limited = tokio::time::timeout(Duration::from_secs(60), event);
    limited.await.expect("nothing happened for a minute")
}

/// Changes a SQLite file behind the server's back.
pub fn run_sql(database: &std::path::Path, sql: &str) {
    let connection = rusqlite::Connection::open(database).unwrap();
    connection.execute_batch(sql).unwrap();
}
