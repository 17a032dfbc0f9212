//! Conversion by webhook: how the hook is reached, what it may answer, and what goes on without it.

use axum::http::Response;
use rcgen::{CertificateParams, date_time_ymd};
use serde_json::json;

use super::hook::Hook;
use super::{DEFINITION, install, message, owned, widget, widgets};
use crate::support::Api;
use crdlite::testing::TestServer;

/// A server with the hook's type and the object `a`, stored in v1.
async fn with_one_widget(hook: &Hook) -> Api {
    let api = Api::start().await;
    install(&api, &hook.definition("v1")).await;
    api.post(&widgets("v1"), widget("v1", "a", json!({"width": 1})))
        .await
        .ok();
    api
}

fn a(version: &str) -> String {
    format!("{}/a", widgets(version))
}

#[tokio::test]
async fn a_list_is_converted_in_one_call_and_the_storage_version_in_none() {
    let hook = Hook::start().await;
    let api = with_one_widget(&hook).await;
    api.post(&widgets("v1"), widget("v1", "b", json!({"width": 2})))
        .await
        .ok();
    api.get(&widgets("v1")).await.ok();
    let list = api.get(&widgets("v2")).await.ok();
    assert_eq!(list["items"][0]["spec"], json!({"size": {"x": 1}}));
    assert_eq!(list["items"][1]["spec"], json!({"size": {"x": 2}}));
    assert_eq!(hook.take_calls(), [("/convert".to_owned(), 2)]);
}

#[tokio::test]
async fn a_service_is_reached_where_the_flag_says_and_proves_its_own_name() {
    let hook = Hook::with(CertificateParams::new(["hooks.system.svc".to_owned()]).unwrap()).await;
    let address = hook.address.clone();
    let api = Api::with(TestServer::builder().configure(|server| {
        let server = server.webhook_service("system", "hooks", &address);
        server.webhook_service("system", "impostor", &address)
    }))
    .await;
    let read_through = async |service: &str| {
        let mut crd = hook.definition("v1");
        let service = json!({"namespace": "system", "name": service, "path": "/widgets"});
        crd["spec"]["conversion"]["webhook"]["clientConfig"] =
            json!({"service": service, "caBundle": hook.ca_bundle});
        install(&api, &crd).await;
        api.post(&widgets("v1"), widget("v1", "a", json!({"width": 1})))
            .await;
        api.get(&a("v2")).await
    };
    assert_eq!(read_through("hooks").await.ok()["spec"]["size"]["x"], 1);
    assert!(message(&read_through("impostor").await.body).contains("not valid for name"));
    assert!(
        message(&read_through("other").await.body)
            .contains("--webhook-service system/other=HOST:PORT")
    );
    assert_eq!(hook.take_calls(), [("/widgets".to_owned(), 1)]);
}

#[tokio::test]
async fn a_certificate_of_the_bundle_still_needs_its_name_and_dates() {
    let mut expired = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    expired.not_after = date_time_ymd(2001, 1, 1);
    let misnamed = CertificateParams::new(["other.example.com".to_owned()]).unwrap();
    for (certificate, why) in [(expired, "Expired"), (misnamed, "not valid for name")] {
        let hook = Hook::with(certificate).await;
        let refusal = with_one_widget(&hook).await.get(&a("v2")).await.body;
        assert!(message(&refusal).contains(why), "{refusal}");
        assert_eq!(hook.take_calls(), []);
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed_and_a_huge_answer_is_not_read() {
    let hook = Hook::start().await;
    let api = with_one_widget(&hook).await;
    let elsewhere = format!("https://{}/elsewhere", hook.address);
    hook.meddle(move |_| {
        Response::builder()
            .status(307)
            .header("location", &elsewhere)
            .body("".into())
            .ok()
    });
    assert!(message(&api.get(&a("v2")).await.body).ends_with("it answered 307 Temporary Redirect"));
    assert_eq!(hook.take_calls(), [("/convert".to_owned(), 1)]);

    hook.meddle(|_| Some(Response::new(vec![b' '; 17 << 20].into())));
    assert!(message(&api.get(&a("v2")).await.body).contains("the answer is larger than"));
    hook.meddle(|response| {
        response["convertedObjects"] = json!([7]);
        None
    });
    assert!(message(&api.get(&a("v2")).await.body).contains("returned invalid object at index 0"));
}

#[tokio::test]
async fn a_failing_hook_holds_up_neither_the_storage_version_nor_a_deletion() {
    let hook = Hook::start().await;
    let api = with_one_widget(&hook).await;
    let owner = api
        .post(
            &widgets("v2"),
            widget("v2", "owner", json!({"size": {"x": 1}})),
        )
        .await
        .ok();
    let mut child = widget("v2", "child", json!({"size": {"x": 1}}));
    child["metadata"]["ownerReferences"] = json!([{"apiVersion": "example.com/v2", "kind": "Widget", "name": "owner", "uid": owner["metadata"]["uid"]}]);
    api.post(&widgets("v2"), child).await.ok();
    hook.answer_with(500);

    assert_eq!(api.get(&a("v2")).await.code, 500);
    let owner = format!("{}/owner", widgets("v1"));
    api.patch(&owner, json!({"spec": {"width": 2}})).await.ok();
    api.delete(&owner).await.ok();
    api.server.settle().await.unwrap();
    assert_eq!(api.get(&format!("{}/child", widgets("v1"))).await.code, 404);
    api.delete(DEFINITION).await.ok();
    api.server.settle().await.unwrap();
    assert_eq!(api.get(DEFINITION).await.code, 404);
}

#[tokio::test]
async fn ownership_follows_a_field_through_another_version() {
    let (hook, api) = (Hook::start().await, Api::start().await);
    install(&api, &hook.definition("v1")).await;
    let apply = async |version: &str, query: &str, spec| {
        api.apply(
            &format!("{}?fieldManager={query}", a(version)),
            widget(version, "a", spec),
        )
        .await
    };
    apply("v1", "old", json!({"width": 1, "colour": "red"}))
        .await
        .ok();
    let conflict = apply("v2", "new", json!({"size": {"x": 2}})).await.body;
    assert_eq!(
        message(&conflict),
        r#"Apply failed with 1 conflict: conflict with "old": .spec.width"#
    );

    apply("v2", "new", json!({"size": {"x": 1}})).await.ok();
    let shared = apply("v1", "old", json!({"colour": "red"})).await.ok();
    assert_eq!(
        shared["spec"],
        json!({"width": 1, "colour": "red"}),
        "the other version's owner keeps it"
    );

    let patched = api
        .patch(
            &format!("{}?fieldManager=editor", a("v1")),
            json!({"spec": {"width": 3}}),
        )
        .await
        .ok();
    assert_eq!(owned(&patched, "new"), json!(null));
    assert_eq!(
        owned(&patched, "editor"),
        json!(["example.com/v1", {"f:width": {}}])
    );

    apply("v1", "old&force=true", json!({"width": 4, "colour": "red"}))
        .await
        .ok();
    let moved_on = apply("v2", "old", json!({"colour": "red"})).await.ok();
    assert_eq!(
        moved_on["spec"],
        json!({"colour": "red"}),
        "an applier gives up what it set in v1"
    );
}

#[tokio::test]
async fn an_applier_that_changes_version_loses_only_what_it_gave_up() {
    let (hook, api) = (Hook::start().await, Api::start().await);
    install(&api, &hook.definition("v1")).await;
    let apply = async |version: &str, manager: &str, annotations, spec| {
        let mut config = widget(version, "a", spec);
        config["metadata"]["annotations"] = annotations;
        api.apply(&format!("{}?fieldManager={manager}", a(version)), config)
            .await
            .ok()
    };
    api.post(&widgets("v2"), widget("v2", "a", json!({"marks": ["x"]})))
        .await
        .ok();
    apply(
        "v2",
        "mover",
        json!({"kept": "", "dropped": ""}),
        json!({"size": {"x": 1}, "colour": "red"}),
    )
    .await;
    let applied = apply(
        "v1",
        "mover",
        json!({"kept": "", "added": ""}),
        json!({"width": 1}),
    )
    .await;
    assert_eq!(
        applied["metadata"]["annotations"],
        json!({"kept": "", "added": ""})
    );
    assert_eq!(applied["spec"], json!({"width": 1, "marks": ["x"]}));
}

#[tokio::test]
async fn a_write_whose_answer_cannot_be_converted_changes_nothing() {
    let (api, hook) = (Api::start().await, Hook::start().await);
    install(&api, &hook.definition("v1")).await;
    let mut held = widget("v1", "held", json!({"width": 1, "colour": "red"}));
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    api.post(&widgets("v1"), held).await.ok();
    let path = format!("{}/held", widgets("v2"));
    let before = api.get(&widgets("v1")).await.ok();
    // Only the way back from the storage version fails, and only for what a write would store.
    hook.meddle(|response| {
        let object = &response["convertedObjects"][0];
        let is_changed = object["spec"]["colour"] == "blue"
            || object["metadata"]["deletionTimestamp"].is_string();
        if is_changed && object["apiVersion"] == "example.com/v2" {
            response["result"] = json!({"status": "Failure"});
        }
        None
    });
    let blue = json!({"colour": "blue"});
    let mut replaced = api.get(&path).await.ok();
    replaced["spec"] = blue.clone();
    let answers = [
        api.post(&widgets("v2"), widget("v2", "new", blue.clone()))
            .await,
        api.put(&path, replaced).await,
        api.patch(&path, json!({"spec": blue})).await,
        api.apply(
            &format!("{path}?fieldManager=a&force=true"),
            widget("v2", "held", blue),
        )
        .await,
        api.delete(&path).await,
    ];
    assert_eq!(answers.map(|answer| answer.code), [500; 5]);
    assert_eq!(api.get(&widgets("v1")).await.ok(), before);

    hook.heal();
    assert_eq!(api.delete(&path).await.ok(), api.get(&path).await.ok());
}
