//! The commands that inspect and move the data, and what a server does when its disk fails it.

#![cfg(feature = "cli")]

mod copies;
mod disk;
mod formats;
mod import;
mod paths;
mod upgrade;

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Client, WIDGETS, crd, succeed, widget};

/// A type, and in it an owner, its dependent and an object whose deletion is held up.
async fn populate(server: &Client) {
    server.define(crd("Widget")).await;
    let mut owner = widget("owner");
    owner["spec"] = json!({
        "texts": ["no", "0644", "1e3", "a: b\n  c\n", "---", "\u{0}\u{85}é", "'; DROP TABLE log --?"],
        "numbers": [9_007_199_254_740_993_i64, 0.5, 1e300],
    });
    let uid = server.post(WIDGETS, owner).await.ok()["metadata"]["uid"].take();
    let status = json!({"status": {"phase": "Ready"}});
    server
        .patch(&format!("{WIDGETS}/owner/status"), status)
        .await
        .ok();
    let mut dependent = widget("dependent");
    dependent["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "example.com/v1", "kind": "Widget", "name": "owner", "uid": uid}]);
    server.post(WIDGETS, dependent).await.ok();
    let mut held = widget("held");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    server.post(WIDGETS, held).await.ok();
    server.delete(&format!("{WIDGETS}/held")).await.ok();
}

/// What `populate` left, or its copy, still obeys the rules of deletion.
async fn assert_alive(server: &Client) {
    let mut watch = server.watch(WIDGETS).await;
    let release = json!({"metadata": {"finalizers": null}});
    server.patch(&format!("{WIDGETS}/held"), release).await.ok();
    server.delete(&format!("{WIDGETS}/owner")).await.ok();
    for name in ["held", "owner", "dependent"] {
        let mut event = Value::Null;
        while event["type"] != "DELETED" {
            event = watch.next().await.unwrap();
        }
        assert_eq!(event["object"]["metadata"]["name"], name);
    }
}

async fn objects(folder: &Path, database: &str) -> Vec<Value> {
    let lines = succeed(folder, &["export", "-o", "json", "--database", database]).await;
    let parse = |line| serde_json::from_str(line).unwrap();
    lines.lines().map(parse).collect()
}

async fn report(folder: &Path, arguments: &[&str]) -> Value {
    let output = succeed(folder, &[arguments, &["-o", "json"]].concat()).await;
    serde_json::from_str(&output).unwrap()
}
