//! Conversion by the rules in a CRD's annotation, and the migrations that compute values.

mod admission;
#[cfg(feature = "cli")]
mod commands;
#[cfg(feature = "cli")]
mod journey;
#[cfg(feature = "cli")]
mod migrations;
mod requests;
mod round_trips;
#[cfg(feature = "cli")]
mod undo;

use serde_json::{Value, json};

use super::{definition, install, object, widget, widgets};
use crate::support::{Api, Client};

const RULES: &str = "lifecycle.crdlite/conversion";
const KEPT: &str = "lifecycle.crdlite/kept";

const STEPS: &str = "
- from: v1
  to: v2
  set:
    spec.image.repo: self.spec.image.split(':')[0]
    spec.image.tag: self.spec.image.split(':')[1]
    spec.host: self.spec.address.split(':')[0]
    spec.port: int(self.spec.address.split(':')[1])
    spec.ports[*].number: item.port
- from: v2
  to: v1
  set:
    spec.image: self.spec.image.repo + ':' + self.spec.image.tag
    spec.address: self.spec.host + ':' + string(self.spec.port)
    spec.ports[*].port: item.number
";

fn text() -> Value {
    json!({"type": "string"})
}

fn integer() -> Value {
    json!({"type": "integer"})
}

fn list_of(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn with_rules(mut crd: Value, steps: impl ToString) -> Value {
    crd["metadata"]["annotations"] = json!({RULES: steps.to_string()});
    crd
}

/// In v2 `image` is an object and `address` is split. Only v1 has `note`; only v2 has `tier`, `zone`,
/// `image.pullPolicy` and a port's `protocol`. The first version named is stored.
fn reshaped(versions: &[&str]) -> Value {
    let spec = |version: &str| match version {
        "v1" => json!({
            "image": text(), "address": text(), "size": integer(), "note": text(),
            "ports": list_of(object(json!({"name": text(), "port": integer()}))),
        }),
        _ => json!({
            "image": object(json!({"repo": text(), "tag": text(), "pullPolicy": text()})),
            "host": text(), "port": integer(), "size": integer(), "zone": text(),
            "tier": {"type": "string", "maxLength": 20},
            "ports": list_of(object(json!({"name": text(), "number": integer(), "protocol": text()}))),
        }),
    };
    let specs: Vec<_> = versions.iter().map(|own| (*own, spec(own))).collect();
    let crd = definition(&specs);
    if versions.len() > 1 {
        with_rules(crd, STEPS)
    } else {
        crd
    }
}

async fn start(crd: &Value) -> Api {
    let api = Api::start().await;
    install(&api, crd).await;
    api
}

fn path(version: &str, name: &str) -> String {
    format!("{}/{name}", widgets(version))
}

async fn create(api: &Client, version: &str, name: &str, spec: Value) -> Value {
    api.post(&widgets(version), widget(version, name, spec))
        .await
        .ok()
}

async fn read(api: &Client, version: &str, name: &str) -> Value {
    api.get(&path(version, name)).await.ok()
}

/// Reads an object, edits its spec and replaces it.
async fn replace(api: &Client, version: &str, name: &str, edit: impl FnOnce(&mut Value)) {
    let mut object = read(api, version, name).await;
    edit(&mut object["spec"]);
    api.put(&path(version, name), object).await.ok();
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
