//! ConfigMaps, Secrets and ServiceAccounts.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::kind::{Kind, PLAIN};
use crate::meta::{FieldError, FieldPath, Lookup, Object};

const MAX_DATA_BYTES: usize = 1 << 20;

pub(super) const CONFIG_MAP: Kind = Kind {
    check: |map, _| {
        let text: usize = map
            .entries("data")
            .map(|(_, text)| text.text("").len())
            .sum();
        check_size(text + decoded_size(&map["binaryData"]), "[]")
    },
    ..PLAIN
};

pub(super) const SECRET: Kind = Kind {
    derive: absorb_string_data,
    check: |secret, _| check_size(decoded_size(&secret["data"]), "data"),
    selectable: &["type"],
    ..PLAIN
};

pub(super) const SERVICE_ACCOUNT: Kind = Kind {
    returns_deleted: true,
    derive: |account| {
        account
            .list_mut("secrets")
            .iter_mut()
            .for_each(keep_name_alone)
    },
    ..PLAIN
};

fn decoded_size(map: &Value) -> usize {
    let size = |(_, base64): (_, &Value)| base64.text("").trim_end_matches('=').len() * 3 / 4;
    map.entries("").map(size).sum()
}

fn check_size(bytes: usize, at: &str) -> Vec<FieldError> {
    Vec::from_iter(
        (bytes > MAX_DATA_BYTES).then(|| FieldPath::from(at).too_long(MAX_DATA_BYTES as i64)),
    )
}

fn absorb_string_data(secret: &mut Value) {
    for (key, text) in secret.unset("stringData").unwrap_or_default().entries("") {
        let encoded = STANDARD.encode(text.text(""));
        secret.child_mut("data").insert(key.clone(), encoded.into());
    }
}

fn keep_name_alone(reference: &mut Value) {
    *reference = reference
        .get("name")
        .map_or(json!({}), |name| json!({ "name": name }));
}
