//! What a schema does to objects of other versions, and to those that were stored before it changed.

use serde_json::{Value, json};

use super::{DEFINITION, definition, install, message, widget, widgets};
use crate::support::{Api, Hook};

fn converted_by(hook: Value) -> Value {
    let mut crd = definition(&[("v1", json!({})), ("v2", json!({}))]);
    let webhook = json!({"clientConfig": hook, "conversionReviewVersions": ["v1"]});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    crd
}

#[tokio::test]
async fn the_default_of_the_storage_version_follows_its_schema() {
    let api = Api::start().await;
    let defaulting_to = |tone: &str| {
        let stored = json!({"tone": {"type": "string", "default": tone}});
        definition(&[("v1", stored), ("v2", json!({"tone": {"type": "string"}}))])
    };
    install(&api, &defaulting_to("low")).await;
    for version in ["v1", "v2"] {
        let sent = widget(version, version, json!({}));
        let created = api.post(&widgets(version), sent).await;
        assert_eq!(created.ok()["spec"]["tone"], "low");
    }
    install(&api, &defaulting_to("high")).await;
    for (name, tone) in [("v1", "low"), ("v2", "high")] {
        let read = api.get(&format!("{}/{name}", widgets("v1"))).await.ok();
        assert_eq!(read["spec"]["tone"], tone, "written in {name}");
    }
}

#[tokio::test]
async fn an_update_is_warned_of_a_rule_that_it_is_excused_but_its_type_is_not_excused() {
    let api = Api::start().await;
    let path = |version| format!("{}/a", widgets(version));
    let mut fields = json!({"mode": {"type": "string"}, "note": {"type": "string"}});
    install(&api, &definition(&[("v1", fields.clone())])).await;
    let old = widget("v1", "a", json!({"mode": "old"}));
    api.post(&widgets("v1"), old).await.ok();

    fields["mode"]["x-kubernetes-validations"] = json!([{"rule": "self == 'new'"}]);
    let mut stricter = definition(&[("v1", fields.clone()), ("v2", fields)]);
    stricter["spec"]["versions"][1]["schema"]["openAPIV3Schema"]["properties"]["apiVersion"] =
        json!({"type": "string", "pattern": "/v1$"});
    install(&api, &stricter).await;
    let noted = api.patch(&path("v1"), json!({"spec": {"note": "a"}})).await;
    let warning = noted.headers["warning"].to_str().unwrap();
    assert!(
        warning.contains("spec.mode") && warning.contains("failed rule"),
        "{warning}"
    );
    let refused = api.patch(&path("v2"), json!({})).await;
    assert!(message(&refused.body).contains("apiVersion in body should match"));
}

#[tokio::test]
async fn a_default_brings_no_unknown_metadata() {
    let api = Api::start().await;
    let note = |metadata| json!({"apiVersion": "v1", "kind": "Note", "metadata": metadata});
    let inner = json!({
        "type": "object", "x-kubernetes-embedded-resource": true, "x-kubernetes-preserve-unknown-fields": true,
        "default": note(json!({"name": "a", "stray": 1})),
    });
    install(&api, &definition(&[("v1", json!({"inner": inner}))])).await;
    let created = api.post(&widgets("v1"), widget("v1", "a", json!({}))).await;
    assert_eq!(created.ok()["spec"]["inner"], note(json!({"name": "a"})));
}

#[tokio::test]
async fn a_type_waits_for_a_usable_bundle_and_a_delete_for_its_conversion() {
    let api = Api::start().await;
    let hook = Hook::start(|_| axum::http::StatusCode::BAD_REQUEST).await;
    let mut placeholder = hook.client_config();
    placeholder["caBundle"] = "Cg==".into();
    install(&api, &converted_by(placeholder)).await;
    let status = api.get(DEFINITION).await.ok()["status"].take();
    assert_eq!(status["conditions"][1]["reason"], "InvalidCABundle");
    assert_eq!(api.get(&widgets("v1")).await.code, 404);

    install(&api, &converted_by(hook.client_config())).await;
    api.post(&widgets("v1"), widget("v1", "a", json!({})))
        .await
        .ok();
    let refused = api.delete(&format!("{}/a", widgets("v2"))).await;
    assert!(message(&refused.body).contains("the server rejected our request"));
    api.delete(&format!("{}/a", widgets("v1"))).await.ok();
}
