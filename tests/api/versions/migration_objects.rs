//! StorageVersionMigrations that are written directly: whose rights their patch has, and what a rerun finds.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{definition, install, widget, widgets};
use crate::support::{Answer, Api, Client, Hook};

const MIGRATIONS: &str = "/apis/storagemigration.k8s.io/v1beta1/storageversionmigrations";
const REQUESTER: &str = "lifecycle.crdlite/requested-by";

async fn start(names: &[&str]) -> Api {
    let api = Api::start().await;
    let spec = json!({"marks": {"type": "array", "items": {"type": "string"}}, "note": {"type": "string"}});
    install(&api, &definition(&[("v1", spec)])).await;
    for name in names {
        create(&api, name).await;
    }
    api
}

async fn create(api: &Api, name: &str) {
    api.post(&widgets("v1"), widget("v1", name, json!({"marks": []})))
        .await
        .ok();
}

async fn read(api: &Api, name: &str) -> Value {
    api.get(&format!("{}/{name}", widgets("v1"))).await.ok()
}

/// The user `pat`, who may do anything to migrations and has these rights to widgets.
async fn pat_may(api: &Api, verb: &str, resources: &[&str]) -> Client {
    let (version, group) = ("rbac.authorization.k8s.io/v1", "rbac.authorization.k8s.io");
    let rules = json!([
        {"apiGroups": ["storagemigration.k8s.io"], "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": ["example.com"], "resources": resources, "verbs": [verb]},
        {"nonResourceURLs": ["/crdlite/*"], "verbs": ["get", "post"]},
    ]);
    let role = json!({"apiVersion": version, "kind": "ClusterRole", "metadata": {"name": "pat"}, "rules": rules});
    let binding = json!({
        "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": {"name": "pat"},
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "pat"},
        "subjects": [{"apiGroup": group, "kind": "User", "name": "pat"}],
    });
    api.server.apply_object(&[role, binding]).await.unwrap();
    api.with_header("impersonate-user", "pat")
}

fn as_administrator() -> String {
    json!({"username": "root", "groups": ["system:masters"]}).to_string()
}

/// Creates the migration `edit`, which claims to be an administrator's.
async fn migrate(client: &Client, patch: Value) -> Answer {
    let annotations =
        json!({"lifecycle.crdlite/patch": patch.to_string(), REQUESTER: as_administrator()});
    let spec = json!({"resource": {"group": "example.com", "resource": "widgets"}});
    let migration = json!({"metadata": {"name": "edit", "annotations": annotations}, "spec": spec});
    client.post(MIGRATIONS, migration).await
}

async fn annotate(client: &Client, annotations: Value) -> Value {
    let patch = json!({"metadata": {"annotations": annotations}});
    client
        .patch(&format!("{MIGRATIONS}/edit"), patch)
        .await
        .ok()
}

async fn outcome(api: &Api) -> Value {
    api.server.settle().await.unwrap();
    api.get(&format!("{MIGRATIONS}/edit")).await.ok()["status"].take()
}

#[tokio::test]
async fn a_patch_of_the_status_needs_the_right_to_it_on_every_run() {
    let api = start(&["a"]).await;
    let patch = json!({"status": {"phase": "Approved"}});
    let pat = pat_may(&api, "patch", &["widgets"]).await;
    assert_eq!(migrate(&pat, patch.clone()).await.code, 403);
    pat_may(&api, "patch", &["widgets", "widgets/status"]).await;
    migrate(&pat, patch).await.ok();
    outcome(&api).await;
    assert_eq!(read(&api, "a").await["status"]["phase"], "Approved");

    pat_may(&api, "patch", &["widgets"]).await;
    create(&api, "b").await;
    // Neither a claim of the user's own nor an administrator's unrelated edit changes the requester.
    annotate(&pat, json!({REQUESTER: as_administrator()})).await;
    let edited = annotate(&api, json!({"team": "paint"})).await;
    assert!(
        edited["metadata"]["annotations"][REQUESTER]
            .as_str()
            .unwrap()
            .contains(r#""username":"pat""#)
    );
    annotate(
        &pat,
        json!({"lifecycle.crdlite/attempt": "2", REQUESTER: as_administrator()}),
    )
    .await;
    assert_eq!(
        outcome(&api).await["conditions"][1]["reason"],
        "PatchRefused"
    );
    assert_eq!(read(&api, "b").await["status"], Value::Null);
}

#[tokio::test]
async fn admission_sees_a_patch_as_its_requesters_writes() {
    let api = start(&["allowed", "denied"]).await;
    let hook = Hook::start(|review: Value| {
        let request = &review["request"];
        let mut response = json!({"uid": request["uid"], "allowed": request["name"] == "allowed"});
        if request["object"]["metadata"]["labels"].is_null() {
            let patch =
                json!([{"op": "add", "path": "/metadata/labels", "value": {"seen": "yes"}}]);
            response["patch"] = BASE64_STANDARD.encode(patch.to_string()).into();
            response["patchType"] = "JSONPatch".into();
            response["allowed"] = true.into();
        }
        json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
            .to_string()
    })
    .await;
    for (kind, resources) in [
        ("Mutating", json!(["widgets"])),
        ("Validating", json!(["widgets", "widgets/status"])),
    ] {
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": resources});
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("{kind}WebhookConfiguration"),
            "metadata": {"name": "gate"},
            "webhooks": [{
                "name": "gate.example.com", "clientConfig": hook.client_config(), "rules": [rule],
                "sideEffects": "None", "admissionReviewVersions": ["v1"],
            }],
        });
        api.server.apply_object(&[configuration]).await.unwrap();
    }
    let denied = read(&api, "denied").await;
    let pat = pat_may(&api, "patch", &["widgets", "widgets/status"]).await;
    migrate(
        &pat,
        json!({"spec": {"note": "x"}, "status": {"phase": "Done"}}),
    )
    .await
    .ok();
    assert_eq!(
        outcome(&api).await["progress"]["failures"][0]["name"],
        "denied"
    );
    assert_eq!(read(&api, "denied").await, denied);
    let allowed = read(&api, "allowed").await;
    let changed = [
        &allowed["spec"]["note"],
        &allowed["status"]["phase"],
        &allowed["metadata"]["labels"]["seen"],
    ];
    assert_eq!(changed, ["x", "Done", "yes"]);
    let reviews = hook.seen();
    let requests = reviews
        .iter()
        .map(|review| &review["request"])
        .filter(|request| request["name"] == "allowed");
    let seen: Value = requests
        .map(|request| json!([request["userInfo"]["username"], request["subResource"]]))
        .collect();
    assert_eq!(
        seen,
        json!([["pat", null], ["pat", null], ["pat", "status"]])
    );
}

#[tokio::test]
async fn status_and_check_name_no_type_that_the_user_may_not_list() {
    let api = start(&["a"]).await;
    for (verb, is_named) in [("get", false), ("list", true)] {
        let pat = pat_may(&api, verb, &["widgets"]).await;
        for query in ["", "?crd=widgets.example.com"] {
            let answer = pat
                .get(&format!("/crdlite/v1/migrate/status{query}"))
                .await
                .ok()
                .to_string();
            assert_eq!(answer.contains("storageVersion"), is_named, "{answer}");
        }
        let check = pat.post(
            "/crdlite/v1/migrate/check",
            definition(&[("v1", json!({}))]),
        );
        assert_eq!(check.await.code, 403);
    }
}

#[tokio::test]
async fn a_rerun_patches_each_new_object_once_with_history_or_without() {
    let api = start(&["middle"]).await;
    let append = json!([{"op": "add", "path": "/spec/marks/-", "value": "once"}]);
    migrate(&api, append).await.ok();
    outcome(&api).await;
    for (attempt, compacts) in [(2, false), (3, true), (4, true), (5, false)] {
        api.server.advance(Duration::from_secs(1)).await.unwrap();
        create(&api, &format!("a{attempt}")).await;
        api.delete(&format!("{}/a{attempt}", widgets("v1")))
            .await
            .ok();
        for prefix in ["a", "z"] {
            create(&api, &format!("{prefix}{attempt}")).await;
        }
        if compacts {
            api.server.compact().await.unwrap();
        }
        annotate(
            &api,
            json!({"lifecycle.crdlite/attempt": attempt.to_string()}),
        )
        .await;
        let progress = outcome(&api).await["progress"].take();
        assert_eq!(
            [&progress["rewritten"], &progress["seen"]],
            [2, 2 * attempt - 1],
            "{progress}"
        );
        for item in api.get(&widgets("v1")).await.ok()["items"]
            .as_array()
            .unwrap()
        {
            assert_eq!(item["spec"]["marks"], json!(["once"]), "{item}");
        }
    }
}

#[tokio::test]
async fn a_write_to_the_status_cannot_slip_a_patch_under_a_claimed_requester() {
    let api = start(&["a"]).await;
    let pat = pat_may(&api, "patch", &["widgets"]).await;
    let spec = json!({"resource": {"group": "example.com", "resource": "widgets"}});
    let metadata = json!({"name": "edit", "annotations": {REQUESTER: as_administrator()}});
    pat.post(MIGRATIONS, json!({"metadata": metadata, "spec": spec}))
        .await
        .ok();
    outcome(&api).await;
    let patch = json!({"status": {"phase": "Approved"}}).to_string();
    let edit = json!({"metadata": {"annotations": {"lifecycle.crdlite/patch": patch}}});
    let answer = pat.patch(&format!("{MIGRATIONS}/edit/status"), edit).await;
    assert_eq!(answer.code, 422, "{answer:?}");
}
