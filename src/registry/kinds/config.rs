//! ConfigMaps, Secrets, ServiceAccounts and Leases.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::check::{Field, complaints};
use super::defaults::Fill::{Text, With};
use super::kind::{Kind, PLAIN};
use crate::meta::{FieldPath, Lookup, Object};

const MAX_DATA_BYTES: usize = 1 << 20;
const KEY_FORM: &str = "a valid config key must consist of alphanumeric characters, '-', '_' or '.' (e.g. 'key.name',  or 'KEY_NAME',  or 'key-name', regex used for validation is '[-._a-zA-Z0-9]+')";

pub(super) const CONFIG_MAP: Kind = Kind {
    check: check_config_map,
    check_update: |map, old| check_frozen(map, old, &["data", "binaryData"]),
    ..PLAIN
};

pub(super) const SECRET: Kind = Kind {
    defaults: &[("type", Text("Opaque"))],
    derive: absorb_string_data,
    check: check_secret,
    check_update: |secret, old| check_frozen(secret, old, &["data"]),
    immutable: &["type"],
    selectable: &[("type", "type", "")],
    ..PLAIN
};

pub(super) const SERVICE_ACCOUNT: Kind = Kind {
    returns_deleted: true,
    defaults: &[("secrets.*", With(keep_name_alone))],
    ..PLAIN
};

pub(super) const LEASE: Kind = Kind {
    put_creates: true,
    put_needs_version: true,
    check: |lease| {
        lease.get("spec.leaseDurationSeconds").positive();
        lease.not_negative(&["spec.leaseTransitions"]);
    },
    ..PLAIN
};

pub(super) fn config_key(key: &str) -> Vec<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    complaints([
        (key.len() > 253, "must be no more than 253 characters"),
        (key.is_empty() || !key.chars().all(is_allowed), KEY_FORM),
        (key == ".", "must not be '.'"),
        (key == "..", "must not be '..'"),
        (
            key != ".." && key.starts_with(".."),
            "must not start with '..'",
        ),
    ])
}

/// Checks the keys of a map, and gives the sum of its values' sizes.
fn check_keys(map: &Field, size: fn(&str) -> usize) -> usize {
    let sizes = map.value.entries("").map(|(key, value)| {
        map.key(key).complain(key, config_key);
        size(value.text(""))
    });
    sizes.sum()
}

fn decoded_size(base64: &str) -> usize {
    base64.trim_end_matches('=').len() * 3 / 4
}

fn check_config_map(map: &Field) {
    let (text, binary) = (map.get("data"), map.get("binaryData"));
    for (key, _) in text.value.entries("") {
        if binary.value.get(key).is_some() {
            text.key(key)
                .invalid_as(key.as_str(), "duplicate of key present in binaryData");
        }
    }
    if check_keys(&text, str::len) + check_keys(&binary, decoded_size) > MAX_DATA_BYTES {
        map.report(FieldPath::from("[]").too_long(MAX_DATA_BYTES as i64));
    }
}

fn check_frozen(object: &Field, old: &Value, fields: &[&str]) {
    if !old.flag("immutable") {
        return;
    }
    for field in ["immutable"].iter().chain(fields) {
        if object.value[field] != old[field] {
            object
                .get(field)
                .forbidden("field is immutable when `immutable` is set");
        }
    }
}

fn absorb_string_data(secret: &mut Value) {
    for (key, text) in secret.unset("stringData").unwrap_or_default().entries("") {
        let encoded = STANDARD.encode(text.text(""));
        secret.child_mut("data").insert(key.clone(), encoded.into());
    }
}

fn check_secret(secret: &Field) {
    let data = secret.get("data");
    if check_keys(&data, decoded_size) > MAX_DATA_BYTES {
        data.report(data.path.too_long(MAX_DATA_BYTES as i64));
    }
    let lacks = |key: &str| data.value.get(key).is_none();
    let require = |key: &str| lacks(key).then(|| data.key(key).missing("")).is_none();
    let require_json = |key: &str| {
        let content = STANDARD.decode(data.key(key).text()).unwrap_or_default();
        let is_object = matches!(
            serde_json::from_slice(&content),
            Ok(Value::Object(_) | Value::Null)
        );
        if require(key) && !is_object {
            data.key(key)
                .invalid_as("<secret contents redacted>", "must be a JSON object");
        }
    };
    match secret.value.text("type") {
        "kubernetes.io/service-account-token" => {
            let annotations = secret.get("metadata.annotations");
            annotations
                .key("kubernetes.io/service-account.name")
                .required();
        }
        "kubernetes.io/dockercfg" => require_json(".dockercfg"),
        "kubernetes.io/dockerconfigjson" => require_json(".dockerconfigjson"),
        "kubernetes.io/basic-auth" if lacks("username") && lacks("password") => {
            require("username");
            require("password");
        }
        "kubernetes.io/ssh-auth" => {
            data.key("ssh-privatekey").required();
        }
        "kubernetes.io/tls" => {
            require("tls.crt");
            require("tls.key");
        }
        _ => {}
    }
}

fn keep_name_alone(reference: &mut Value) {
    *reference = reference
        .get("name")
        .map_or(json!({}), |name| json!({ "name": name }));
}
