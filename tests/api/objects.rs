//! The verbs on custom resources.

use serde_json::{Value, json};

use crate::support::{Api, CRDS, WIDGETS, crd, widget};

const GEAR: &str = "/apis/example.com/v1/namespaces/default/widgets/gear";

/// Widgets whose `spec.size` is at most 10 and scales them, and whose colour defaults to blue.
async fn start() -> Api {
    let (api, mut crd) = (Api::start().await, crd("Widget"));
    let integer = json!({"type": "integer", "maximum": 10});
    let version = &mut crd["spec"]["versions"][0];
    version["subresources"]["scale"] =
        json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    version["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {
        "spec": {"type": "object", "properties": {"size": integer, "colour": {"type": "string", "default": "blue"}}},
        "status": {"type": "object", "properties": {"size": integer}},
    }});
    api.define(crd).await;
    api
}

fn gear(spec: Value) -> Value {
    let mut gear = widget("gear");
    gear["spec"] = spec;
    gear
}

#[tokio::test]
async fn a_write_is_pruned_defaulted_and_validated() {
    let api = start().await;
    let refused = api.post(WIDGETS, gear(json!({"size": 11}))).await;
    assert_eq!(
        (refused.code, &refused.body["details"]["causes"][0]["field"]),
        (422, &json!("spec.size"))
    );

    let strict = api
        .post(
            &format!("{WIDGETS}?fieldValidation=Strict"),
            gear(json!({"sise": 1})),
        )
        .await;
    assert_eq!(strict.code, 400);
    let created = api.post(WIDGETS, gear(json!({"sise": 1}))).await;
    assert_eq!(
        created.headers["warning"],
        r#"299 - "unknown field \"spec.sise\"""#
    );
    assert_eq!(created.body["spec"], json!({"colour": "blue"}));
    assert_eq!(api.get(GEAR).await.ok(), created.body);
    assert_eq!(
        api.post(WIDGETS, gear(json!({}))).await.body["reason"],
        "AlreadyExists"
    );
}

#[tokio::test]
async fn only_a_change_of_content_raises_the_generation() {
    let api = start().await;
    api.post(WIDGETS, gear(json!({"size": 1}))).await.ok();
    let both = |size| json!({"spec": {"size": size}, "status": {"size": size}});
    // The subresource, the patch, and then the generation and the two sizes.
    let steps = [
        (
            "",
            json!({"metadata": {"labels": {"a": "b"}}}),
            json!([1, 1, null]),
        ),
        ("", both(2), json!([2, 2, null])),
        ("/status", both(3), json!([2, 2, 3])),
        ("/scale", json!({"spec": {"replicas": 4}}), json!([3, 4, 3])),
    ];
    for (part, patch, want) in steps {
        api.patch(&format!("{GEAR}{part}"), patch).await.ok();
        let now = api.get(GEAR).await.ok();
        assert_eq!(
            json!([
                now["metadata"]["generation"],
                now["spec"]["size"],
                now["status"]["size"]
            ]),
            want,
            "{part}"
        );
    }
}

#[tokio::test]
async fn an_update_needs_the_latest_version_and_one_without_a_change_keeps_it() {
    let api = start().await;
    let first = api.post(WIDGETS, gear(json!({"size": 1}))).await.ok();
    assert_eq!(api.put(GEAR, first.clone()).await.ok(), first);
    api.patch(GEAR, json!({"spec": {"size": 2}})).await.ok();
    assert_eq!(api.put(GEAR, first).await.body["reason"], "Conflict");
    assert_eq!(api.put(GEAR, gear(json!({}))).await.code, 422);
}

#[tokio::test]
async fn concurrent_patches_all_take_effect() {
    let api = start().await;
    api.post(WIDGETS, gear(json!({}))).await.ok();
    let patches =
        (0..30).map(|n| api.patch(GEAR, json!({"metadata": {"labels": {format!("l{n}"): ""}}})));
    for answer in futures_util::future::join_all(patches).await {
        answer.ok();
    }
    assert_eq!(
        api.get(GEAR).await.ok()["metadata"]["labels"]
            .as_object()
            .unwrap()
            .len(),
        30
    );
}

#[tokio::test]
async fn a_dry_run_stores_nothing() {
    let api = start().await;
    api.post(&format!("{WIDGETS}?dryRun=All"), gear(json!({})))
        .await
        .ok();
    assert_eq!(api.get(GEAR).await.code, 404);
    let stored = api.post(WIDGETS, gear(json!({}))).await.ok();
    let patched = api
        .patch(&format!("{GEAR}?dryRun=All"), json!({"spec": {"size": 5}}))
        .await
        .ok();
    assert_eq!(patched["spec"]["size"], 5);
    api.delete(&format!("{GEAR}?dryRun=All")).await.ok();
    api.delete(&format!("{WIDGETS}?dryRun=All")).await.ok();
    assert_eq!(api.get(GEAR).await.ok(), stored);
}

#[tokio::test]
async fn each_media_type_is_read_or_refused() {
    let api = start().await;
    let yaml =
        "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: gear}\nspec: {size: 1}\n";
    api.send("POST", WIDGETS, "application/yaml", yaml)
        .await
        .ok();
    let operations = r#"[{"op": "test", "path": "/spec/size", "value": 1}, {"op": "add", "path": "/spec/size", "value": 2}]"#;
    let patch = |media| api.send("PATCH", GEAR, media, operations);
    assert_eq!(
        patch("application/json-patch+json").await.ok()["spec"]["size"],
        2
    );
    assert_eq!(patch("application/json-patch+json").await.code, 422);
    assert_eq!(
        patch("application/strategic-merge-patch+json").await.code,
        415
    );
}

#[tokio::test]
async fn nobody_owns_the_deletion_fields_that_a_create_drops() {
    let api = start().await;
    let mut forged = gear(json!({}));
    forged["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z".into();
    forged["metadata"]["deletionGracePeriodSeconds"] = 30.into();
    let created = api.post(WIDGETS, forged).await.ok();
    assert!(!created.to_string().contains("deletion"), "{created}");
}

#[tokio::test]
async fn a_changed_schema_holds_for_the_next_request_reads_included() {
    let api = start().await;
    let before = api.post(WIDGETS, gear(json!({"size": 1}))).await.ok();
    let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    let change = json!([
        {"op": "remove", "path": format!("{spec}/colour")},
        {"op": "add", "path": format!("{spec}/teeth"), "value": {"type": "integer", "default": 12}},
    ]);
    let path = format!("{CRDS}/widgets.example.com");
    api.send(
        "PATCH",
        &path,
        "application/json-patch+json",
        change.to_string(),
    )
    .await
    .ok();
    let after = api.get(GEAR).await.ok();
    assert_eq!(after["spec"], json!({"size": 1, "teeth": 12}));
    assert_eq!(after["metadata"], before["metadata"]);
    assert_eq!(api.get(WIDGETS).await.ok()["items"], json!([after]));
}

#[tokio::test]
async fn a_type_whose_name_is_taken_is_served_once_the_name_is_free() {
    let api = start().await;
    let mut rival = crd("Gadget");
    rival["spec"]["names"]["shortNames"] = json!(["widget"]);
    api.define(rival).await;
    let gadgets = WIDGETS.replace("widgets", "gadgets");
    assert_eq!(api.get(&gadgets).await.code, 404);
    api.delete(&format!("{CRDS}/widgets.example.com"))
        .await
        .ok();
    api.server.settle().await.unwrap();
    api.get(&gadgets).await.ok();
}
