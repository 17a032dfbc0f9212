//! Server-side apply, where the comparison with kube-apiserver found faults or deliberate differences.

use serde_json::{Value, json};

use super::{DEFINITION, definition, install, message, object, owned, widget, widgets};
use crate::support::Api;

async fn start() -> Api {
    let spec = json!({"replicas": {"type": "integer"}, "colour": {"type": "string"}, "note": {"type": "string", "nullable": true}});
    let mut crd = definition(&[("v1", spec.clone()), ("v2", spec)]);
    for version in crd["spec"]["versions"].as_array_mut().unwrap() {
        version["subresources"]["scale"] =
            json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    }
    let api = Api::start().await;
    install(&api, &crd).await;
    api
}

fn a(version: &str, rest: &str) -> String {
    format!("{}/a{rest}", widgets(version))
}

#[tokio::test]
async fn a_configuration_names_the_type_of_its_url() {
    let api = start().await;
    api.post(&widgets("v1"), widget("v1", "a", json!({})))
        .await
        .ok();
    for (config, named) in [
        (json!({"spec": {}}), "/, Kind="),
        (json!([1]), "/, Kind="),
        (widget("v2", "a", json!({})), "example.com/v2, Kind=Widget"),
        (
            json!({"apiVersion": "example.com/v1", "kind": "Gadget"}),
            "example.com/v1, Kind=Gadget",
        ),
    ] {
        let answer = api.apply(&a("v1", "?fieldManager=m"), config).await;
        assert_eq!(
            (answer.code, message(&answer.body)),
            (400, &*format!("invalid object type: {named}"))
        );
    }
}

#[tokio::test]
async fn an_applied_null_is_validated_and_not_pruned() {
    let api = start().await;
    let apply = async |spec| {
        api.apply(&a("v1", "?fieldManager=m"), widget("v1", "a", spec))
            .await
    };
    let refusal = apply(json!({"replicas": null})).await.body;
    assert!(
        message(&refusal).contains(r#"spec.replicas in body must be of type integer: "null""#),
        "{refusal}"
    );
    assert!(
        message(&refusal)
            .contains(".spec.replicas accessor error: <nil> is of the type <nil>, expected int64")
    );
    assert_eq!(
        apply(json!({"note": null})).await.ok()["spec"],
        json!({"note": null})
    );

    let mut config = widget("v1", "a", json!({}));
    config["status"] = Value::Null;
    let without_status = api
        .apply(&a("v1", "/status?fieldManager=m"), config)
        .await
        .ok();
    assert_eq!(without_status.get("status"), None);
}

#[tokio::test]
async fn a_create_gets_the_default_of_the_status_that_it_drops() {
    let (api, mut crd) = (Api::start().await, definition(&[("v1", json!({}))]));
    let mut status = object(json!({"phase": {"type": "string"}}));
    status["default"] = json!({"phase": "Pending"});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = status;
    install(&api, &crd).await;
    let mut sent = widget("v1", "a", json!({}));
    sent["status"] = json!({"phase": "Ready"});
    assert_eq!(
        api.post(&widgets("v1"), sent).await.ok()["status"]["phase"],
        "Pending"
    );
    assert_eq!(
        api.get(&a("v1", "")).await.ok()["status"]["phase"],
        "Pending"
    );
}

#[tokio::test]
async fn the_scale_shares_the_ownership_of_the_replicas() {
    let api = start().await;
    api.apply(
        &a("v1", "?fieldManager=author"),
        widget("v1", "a", json!({"replicas": 1, "colour": "red"})),
    )
    .await
    .ok();
    let scale = json!({"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": "a"}, "spec": {"replicas": 2}});
    let conflict = api
        .apply(&a("v2", "/scale?fieldManager=scaler"), scale.clone())
        .await
        .body;
    assert_eq!(
        message(&conflict),
        r#"Apply failed with 1 conflict: conflict with "author": .spec.replicas"#
    );
    api.apply(&a("v2", "/scale?fieldManager=scaler&force=true"), scale)
        .await
        .ok();
    let scaled = api.get(&a("v1", "")).await.ok();
    assert_eq!(scaled["spec"], json!({"replicas": 2, "colour": "red"}));
    assert_eq!(
        owned(&scaled, "author"),
        json!(["example.com/v1", {"f:colour": {}}])
    );
    assert_eq!(
        owned(&scaled, "scaler"),
        json!(["example.com/v2", {"f:replicas": {}}])
    );

    api.patch(
        &a("v1", "/scale?fieldManager=other"),
        json!({"spec": {"replicas": 2}}),
    )
    .await
    .ok();
    assert_eq!(
        api.get(&a("v1", "")).await.ok(),
        scaled,
        "the same replicas again change nothing"
    );
}

#[tokio::test]
async fn a_part_that_a_route_ignores_costs_nobody_a_field() {
    let api = start().await;
    let before = api
        .apply(
            &a("v1", "?fieldManager=author"),
            widget("v1", "a", json!({"colour": "red"})),
        )
        .await
        .ok();
    for (version, spec) in [
        ("v2", json!({"colour": "blue"})),
        ("v1", json!({"colour": 7})),
    ] {
        let after = api
            .patch(
                &a(version, "/status"),
                json!({"spec": spec, "status": {"phase": version}}),
            )
            .await
            .ok();
        assert_eq!(owned(&after, "author"), owned(&before, "author"));
    }
}

#[tokio::test]
async fn ownership_survives_the_removal_of_a_version() {
    let api = start().await;
    api.apply(
        &a("v2", "?fieldManager=author"),
        widget("v2", "a", json!({"colour": "red", "replicas": 1})),
    )
    .await
    .ok();
    let first = api.get(DEFINITION).await.ok()["spec"]["versions"][0].take();
    api.patch(DEFINITION, json!({"spec": {"versions": [first]}}))
        .await
        .ok();
    let config = widget("v1", "a", json!({"colour": "blue"}));
    assert_eq!(
        api.apply(&a("v1", "?fieldManager=other"), config.clone())
            .await
            .code,
        409
    );
    let applied = api
        .apply(&a("v1", "?fieldManager=author"), config)
        .await
        .ok();
    assert_eq!(applied["spec"], json!({"colour": "blue"}));
}
