//! CEL rules and ratcheting on a running server.

use serde_json::json;

use super::{definition, install, message, widget, widgets};
use crate::support::Api;

#[tokio::test]
async fn a_budget_ends_a_runaway_rule() {
    let rule = "self.all(a, self.all(b, a == b || a != b))";
    let list = json!({"type": "array", "maxItems": 900, "items": {"type": "integer"}, "x-kubernetes-validations": [{"rule": rule}]});
    let api = Api::start().await;
    install(&api, &definition(&[("v1", json!({"list": list}))])).await;
    let create = async |name, count| {
        api.post(
            &widgets("v1"),
            widget("v1", name, json!({"list": Vec::from_iter(0..count)})),
        )
        .await
    };
    create("short", 10).await.ok();
    let refusal = create("long", 900).await.body;
    assert!(
        message(&refusal).contains("cost limit exceeded"),
        "{refusal}"
    );
}

#[tokio::test]
async fn an_update_may_keep_what_a_new_rule_refuses() {
    let api = Api::start().await;
    let mut spec = json!({"size": {"type": "integer"}, "colour": {"type": "string"}});
    install(&api, &definition(&[("v1", spec.clone())])).await;
    api.post(&widgets("v1"), widget("v1", "a", json!({"size": 9})))
        .await
        .ok();
    spec["size"]["x-kubernetes-validations"] = json!([{"rule": "self < 5"}]);
    install(&api, &definition(&[("v1", spec)])).await;
    let path = format!("{}/a", widgets("v1"));
    api.patch(&path, json!({"spec": {"colour": "red"}}))
        .await
        .ok();
    assert!(
        message(&api.patch(&path, json!({"spec": {"size": 8}})).await.body)
            .ends_with("failed rule: self < 5")
    );
}
