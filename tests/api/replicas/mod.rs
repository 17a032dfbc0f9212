//! Several servers on one PostgreSQL database.

#![cfg(feature = "cli")]

mod connections;
mod failover;
mod plans;

use serde_json::{Value, json};

use crate::support::{Binary, CRDS, Client, Postgres, WIDGETS, crd, eventually, fail, widget};

const ROLES: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/default";

/// The `ownerReferences` of a dependent that blocks this Widget's deletion.
fn owned_by(owner: &Value) -> Value {
    json!([{
        "apiVersion": "example.com/v1", "kind": "Widget", "blockOwnerDeletion": true,
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    }])
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_one_replica_acknowledges_holds_on_the_next() {
    let postgres = Postgres::start().await;
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let flags = ["--database", &postgres.url];
    let (one, other) = tokio::join!(
        Binary::serve(folders[0].path(), &flags),
        Binary::serve(folders[1].path(), &flags)
    );
    // One kubeconfig works for both.
    let mut two = Client::clone(&one);
    two.url = other.url.clone();

    assert_eq!(two.get(WIDGETS).await.code, 404);
    one.define(crd("Widget")).await;
    let mut watch = two.watch(WIDGETS).await;
    let mut held = widget("held");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    two.post(WIDGETS, held).await.ok();
    assert_eq!(two.get(&format!("{WIDGETS}/a%00b")).await.code, 400);

    let reader = two.with_header("impersonate-user", "reader");
    assert_eq!(reader.get(WIDGETS).await.code, 403);
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]);
    let role = json!({"metadata": {"name": "read"}, "rules": rules});
    one.post(&format!("{ROLES}/roles"), role).await.ok();
    let binding = json!({
        "metadata": {"name": "read"}, "subjects": [{"kind": "User", "name": "reader"}],
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "read"},
    });
    one.post(&format!("{ROLES}/rolebindings"), binding)
        .await
        .ok();
    assert_eq!(reader.get(WIDGETS).await.code, 200);
    one.delete(&format!("{ROLES}/rolebindings/read")).await.ok();
    assert_eq!(reader.get(WIDGETS).await.code, 403);

    let hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let hook = json!({
        "name": "dead.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": format!("{}/nothing", one.url)},
        "rules": [{"apiGroups": ["example.com"], "apiVersions": ["*"], "resources": ["*"], "operations": ["CREATE"]}],
    });
    one.post(
        hooks,
        json!({"metadata": {"name": "dead"}, "webhooks": [hook]}),
    )
    .await
    .ok();
    assert_eq!(two.post(WIDGETS, widget("a")).await.code, 500);
    one.delete(&format!("{hooks}/dead")).await.ok();
    two.post(WIDGETS, widget("a")).await.ok();

    one.delete(&format!("{CRDS}/widgets.example.com"))
        .await
        .ok();
    assert_eq!(two.post(WIDGETS, widget("b")).await.code, 403);
    let release = json!({"metadata": {"finalizers": null}});
    one.patch(&format!("{WIDGETS}/held"), release).await.ok();
    let mut removed = 0;
    while let Some(event) = watch.next().await {
        removed += usize::from(event["type"] == "DELETED");
    }
    assert_eq!(removed, 2);

    one.post("/crdlite/v1/rotate-token", json!(null)).await.ok();
    eventually(async || two.get(CRDS).await.code == 401).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_frozen_leader_is_replaced_and_its_grace_periods_end() {
    let postgres = Postgres::start().await;
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let flags = ["--database", &postgres.url];
    let leader = Binary::serve(folders[0].path(), &flags).await;
    let log = || std::fs::read_to_string(folders[0].path().join("crdlite.log")).unwrap();
    eventually(async || log().contains("does the background work")).await;
    let other = Binary::serve(folders[1].path(), &flags).await;
    let mut graceful = crd("Widget");
    graceful["metadata"]["annotations"] = json!({"lifecycle.crdlite/grace-period-seconds": "2"});
    leader.define(graceful).await;
    leader.post(WIDGETS, widget("a")).await.ok();
    let path = format!("{WIDGETS}/a");
    leader.delete(&path).await.ok();

    leader.send_signal("STOP").await;
    eventually(async || other.get(&path).await.code == 404).await;
    leader.send_signal("CONT").await;
    eventually(async || leader.get(&path).await.code == 404).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_server_says_when_its_database_is_away_and_recovers() {
    let (postgres, folder) = (Postgres::start().await, tempfile::tempdir().unwrap());
    let flags = ["--database", &postgres.url, "--log-level", "trace"];
    let server = Binary::serve(folder.path(), &flags).await;
    server.define(crd("Widget")).await;
    let mut watch = server.watch(WIDGETS).await;

    postgres.control("crash").await;
    for answer in [
        server.get(WIDGETS).await,
        server.post(WIDGETS, widget("a")).await,
    ] {
        assert_eq!(
            (answer.code, &answer.body["reason"]),
            (503, &json!("ServiceUnavailable"))
        );
        assert_eq!(answer.headers["retry-after"], "1");
    }
    assert_eq!(server.get("/readyz").await.code, 500);
    assert_eq!(server.get("/livez").await.code, 200);
    let refused = fail(
        folder.path(),
        &["db", "status", "--database", &postgres.url],
    )
    .await;
    assert!(
        refused.contains("cannot open postgres://crdlite@127.0.0.1"),
        "{refused}"
    );

    postgres.control("start").await;
    eventually(async || server.get("/readyz").await.code == 200).await;
    server.post(WIDGETS, widget("a")).await.ok();
    assert_eq!(watch.next().await.unwrap()["type"], "ADDED");

    let wrong = postgres.url.replace('@', "x@");
    let denied = fail(
        folder.path(),
        &["serve", "--listen=127.0.0.1:0", "--database", &wrong],
    )
    .await;
    assert!(
        denied.contains("password authentication failed"),
        "{denied}"
    );
    let (untrusted, _) = postgres.url.split_once("&sslrootcert").unwrap();
    let distrusted = fail(folder.path(), &["db", "status", "--database", untrusted]).await;
    assert!(distrusted.contains("certificate"), "{distrusted}");

    let log = std::fs::read_to_string(folder.path().join("crdlite.log")).unwrap();
    assert!(log.contains("the database is back"));
    for text in [log, refused, denied, distrusted] {
        assert!(!text.contains(&postgres.password()));
    }
}
