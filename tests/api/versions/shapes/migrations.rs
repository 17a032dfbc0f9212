//! Migrations that compute values, select objects and go through rules, and what `check` and `status` say of them.

use serde_json::{Value, json};

use super::super::site::Site;
use super::super::{definition, install, message, owned, widget};
use super::{KEPT, assert_says, create, integer, path, read, reshaped, start};
use crate::support::{Binary, Client};

const CRD: &str = "widgets.example.com";
const MIGRATIONS: &str = "/apis/storagemigration.k8s.io/v1beta1/storageversionmigrations";

async fn create_in(api: &Client, namespace: &str, name: &str, size: i64, team: &str) {
    api.post(
        "/api/v1/namespaces",
        json!({"metadata": {"name": namespace}}),
    )
    .await;
    let mut object = widget("v1", name, json!({"size": size}));
    object["metadata"]["labels"] = json!({"team": team});
    api.post(
        &format!("/apis/example.com/v1/namespaces/{namespace}/widgets"),
        object,
    )
    .await
    .ok();
}

async fn sizes(api: &Client) -> Value {
    let list = api.get("/apis/example.com/v1/widgets").await.ok();
    let size = |item: &Value| {
        (
            item["metadata"]["name"].as_str().unwrap().to_owned(),
            item["spec"]["size"].clone(),
        )
    };
    list["items"].as_array().unwrap().iter().map(size).collect()
}

#[tokio::test]
async fn expressions_are_set_once_and_a_dry_run_shows_them() {
    let site = Site::start(&reshaped(&["v1"])).await;
    let spec =
        json!({"size": 2, "note": "n", "image": "web:1", "ports": [{"port": 1}, {"name": "x"}]});
    site.create("a", spec.clone()).await;
    site.create("bare", json!({})).await;
    let command = [
        "migrate",
        "run",
        CRD,
        "--set",
        "spec.size=self.spec.size * 10",
        "--set",
        "spec.ports[*].port=item.port + self.spec.size",
        "--set",
        "spec.note=null",
        "--set",
        "metadata.labels['example.com/tag']=self.spec.image.split(':')[1] == '1' ? 'one' : 'more'",
    ];
    let rehearsal = site.run(&[&command[..], &["--dry-run"]].concat()).await;
    assert_says(&rehearsal.text, "would rewrite 1 of 2 objects");
    assert_says(
        &rehearsal.text,
        "  default/a\n    + metadata.labels[\"example.com/tag\"]: \"one\"\n    - spec.note: \"n\"\n",
    );
    assert_says(&rehearsal.text, "    ~ spec.size: 2 -> 20\n");
    assert_eq!(read(&site.api, "v1", "a").await["spec"], spec);

    for _ in 0..2 {
        let run = site.run(&command).await;
        assert!(run.succeeded, "{}", run.errors);
        let ports = json!([{"port": 3}, {"name": "x"}]);
        assert_eq!(
            read(&site.api, "v1", "a").await["spec"],
            json!({"size": 20, "image": "web:1", "ports": ports})
        );
    }
    assert_eq!(read(&site.api, "v1", "bare").await["spec"], json!({}));

    for (flag, value, cause) in [
        (
            "--set",
            "spec.size='a'",
            "gives string, but the field is of type integer",
        ),
        ("--set", "spec.sise=1", "no field \"sise\""),
        (
            "--set",
            "metadata.name='b'",
            "only labels and annotations may change",
        ),
        ("--set", "spec.size", "expected PATH=CEL"),
        ("--where", "self.spec.size", "it gives int, not bool"),
        ("-l", "a b", "label selector"),
    ] {
        let refusal = site.run(&["migrate", "run", CRD, flag, value]).await;
        assert!(!refusal.succeeded);
        assert_says(&refusal.errors, cause);
    }
    let failed = site
        .migrate(&format!("run {CRD} --set spec.size=1/(self.spec.size-20)"))
        .await;
    assert_says(&failed.text, "default/a: spec.size: division by zero");
}

#[tokio::test]
async fn a_narrowed_run_leaves_the_other_objects_and_the_stored_versions_alone() {
    let site = Site::start(&reshaped(&["v1"])).await;
    for (namespace, name, size, team) in [
        ("one", "a", 5, "x"),
        ("one", "b", 5, "y"),
        ("one", "c", 1, "x"),
        ("two", "d", 5, "x"),
    ] {
        create_in(&site.api, namespace, name, size, team).await;
    }
    install(&site.api, &reshaped(&["v2", "v1"])).await;
    let command = format!(
        "run {CRD} -n one -l team=x --where self.spec.size>2 --set spec.size=self.spec.size+1"
    );
    assert_says(
        &site.migrate(&command).await.text,
        "storedVersions is unchanged",
    );
    assert_eq!(
        site.stored().await,
        json!([{"v1": 3, "v2": 1}, ["v1", "v2"]])
    );

    create_in(&site.api, "one", "0", 7, "x").await;
    create_in(&site.api, "default", "e", 7, "x").await;
    assert!(site.migrate(&command).await.succeeded);
    assert_eq!(
        sizes(&site.api).await,
        json!({"0": 8, "a": 6, "b": 5, "c": 1, "d": 5, "e": 7})
    );

    let rest = format!("run {CRD} --where self.metadata.labels.team!='z'");
    assert!(site.migrate(&rest).await.succeeded);
    assert_eq!(site.stored().await, json!([{"v1": 0, "v2": 6}, ["v2"]]));
}

#[tokio::test]
async fn rights_in_one_namespace_reach_no_further() {
    let api = start(&reshaped(&["v1"])).await;
    create_in(&api, "default", "a", 1, "x").await;
    create_in(&api, "two", "b", 1, "x").await;
    let grant = |scope: &str, rule: Value| {
        let (version, kind) = ("rbac.authorization.k8s.io/v1", format!("{scope}Role"));
        let binding = json!({
            "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": {"name": "pat"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": "pat"},
            "subjects": [{"kind": "User", "name": "pat"}],
        });
        [
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": "pat"}, "rules": [rule]}),
            binding,
        ]
    };
    let migrations =
        json!({"apiGroups": ["storagemigration.k8s.io"], "resources": ["*"], "verbs": ["*"]});
    let widgets =
        json!({"apiGroups": ["example.com"], "resources": ["widgets"], "verbs": ["patch"]});
    api.server
        .apply_object(&[grant("Cluster", migrations), grant("", widgets)].concat())
        .await
        .unwrap();
    let pat = api.with_header("impersonate-user", "pat");
    let migrate = async |annotations: Value| {
        let spec = json!({"resource": {"group": "example.com", "resource": "widgets"}});
        pat.post(
            MIGRATIONS,
            json!({"metadata": {"name": "edit", "annotations": annotations}, "spec": spec}),
        )
        .await
    };
    let (set, namespace) = ("lifecycle.crdlite/set", "lifecycle.crdlite/namespace");
    assert_eq!(migrate(json!({set: "spec.size: '2'"})).await.code, 403);
    assert_eq!(
        migrate(json!({"lifecycle.crdlite/where": "self.spec.size == 1"}))
            .await
            .code,
        403
    );
    assert_eq!(
        migrate(json!({set: "spec.size: '2'", namespace: "two"}))
            .await
            .code,
        403
    );
    migrate(json!({set: "spec.size: '2'", namespace: "default"}))
        .await
        .ok();
    api.server.settle().await.unwrap();

    let own = format!("{MIGRATIONS}/edit");
    let widened = pat
        .patch(
            &own,
            json!({"metadata": {"annotations": {namespace: null}}}),
        )
        .await;
    assert_says(message(&widened.body), "cannot be changed");
    let uid = api
        .get("/apis/example.com/v1/namespaces/two/widgets/b")
        .await
        .ok()["metadata"]["uid"]
        .take();
    let queue = json!({"retries": [{"namespace": "two", "name": "b", "uid": uid}]});
    pat.patch(
        &(own + "/status"),
        json!({"status": {"conditions": null, "progress": queue}}),
    )
    .await
    .ok();
    api.server.settle().await.unwrap();
    assert_eq!(sizes(&api).await, json!({"a": 2, "b": 1}));
}

#[tokio::test]
async fn a_run_through_rules_carries_owners_and_a_check_says_what_would_be_lost() {
    let site = Site::start(&reshaped(&["v1"])).await;
    site.create("a", json!({"image": "web:1", "note": "n"}))
        .await;
    for name in ["bad", "worse"] {
        site.create(name, json!({"image": "web"})).await;
    }
    site.write("both.json", reshaped(&["v1", "v2"]));
    let report = site.migrate("check -f both.json").await;
    assert!(!report.succeeded);
    let cause = "conversion from v1 to v2 failed at spec.image.tag: index out of bounds: 1\n    default/bad, default/worse";
    assert_says(
        &report.text,
        &format!("failed on a trip through v2, 2 objects: {cause}"),
    );
    site.write("both.json", reshaped(&["v2", "v1"]));
    let report = site.migrate("check -f both.json").await;
    assert_says(&report.text, &format!("refused in v2, 2 objects: {cause}"));
    assert_says(
        &report.text,
        "warning: v2 has no place for spec.note of v1: in 1 object",
    );

    install(&site.api, &reshaped(&["v1", "v2"])).await;
    site.api
        .patch(
            &path("v2", "a"),
            json!({"spec": {"image": {"pullPolicy": "Always"}}}),
        )
        .await
        .ok();
    install(&site.api, &reshaped(&["v2", "v1"])).await;
    assert_says(
        &site.migrate(&format!("run {CRD}")).await.text,
        "  default/bad: conversion of Widget",
    );
    for name in ["bad", "worse"] {
        site.api
            .patch(&path("v1", name), json!({"spec": {"image": "web:2"}}))
            .await
            .ok();
    }
    assert!(site.migrate(&format!("run {CRD}")).await.succeeded);
    let image = &owned(&site.get("a").await, "author")[1]["f:image"];
    assert!(
        image["f:tag"].is_object() && image["f:pullPolicy"].is_null(),
        "{image}"
    );

    site.write("last.json", reshaped(&["v2"]));
    let report = site.migrate("check -f last.json").await;
    assert_says(&report.text, "pruned in v1, 1 object: spec.note");
    install(&site.api, &reshaped(&["v2"])).await;
    assert!(site.get("a").await["metadata"]["annotations"][KEPT].is_string());
    assert!(site.migrate(&format!("run {CRD}")).await.succeeded);
    assert!(site.get("a").await["metadata"].get("annotations").is_none());
}

#[tokio::test]
async fn a_migration_that_writes_the_kept_annotation_is_held_to_the_other_schema() {
    let site = Site::start(&reshaped(&["v1", "v2"])).await;
    create(&site.api, "v2", "a", json!({"tier": "gold"})).await;
    let kept = format!("metadata.annotations['{KEPT}']");
    let long = "x".repeat(21);
    let run = site
        .migrate(&format!(
            "run {CRD} --set {kept}=self.{kept}.replace('gold','{long}')"
        ))
        .await;
    assert_says(&run.text, "in v2, spec.tier: Too long");
    assert_eq!(site.get("a").await["spec"]["tier"], "gold");
}

#[tokio::test]
async fn a_check_lists_what_a_trip_without_rules_would_change() {
    let crd = definition(&[
        ("v2", json!({"a": integer(), "b": integer()})),
        ("v1", json!({"a": integer()})),
    ]);
    let site = Site::start(&crd).await;
    create(&site.api, "v2", "plain", json!({"a": 1})).await;
    create(&site.api, "v2", "rich", json!({"a": 1, "b": 2})).await;
    site.write("crd.json", crd);
    let report = site.migrate("check -f crd.json").await;
    assert!(!report.succeeded);
    assert_says(
        &report.text,
        "changed on a trip through v1, 1 object: spec.b\n    default/rich",
    );
}

#[tokio::test]
async fn status_names_the_clients_of_each_version_and_a_check_warns_of_them() {
    let site = Site::start(&reshaped(&["v2", "v1"])).await;
    let operator = site.api.with_header("user-agent", "operator/v1.2 (linux)");
    operator.get(&super::widgets("v1")).await.ok();
    // The use is saved soon after the request, and then outlasts a crash.
    let database = site.dir.path().join("crdlite.db");
    crate::support::eventually(async || {
        let saved = "SELECT count(*) FROM settings WHERE name LIKE 'usage/%'";
        rusqlite::Connection::open(&database)
            .unwrap()
            .query_row(saved, [], |row| row.get(0))
            == Ok(1)
    })
    .await;
    let Site { dir, api } = site;
    api.stop("KILL").await;
    let site = Site {
        api: Binary::serve(dir.path(), &[]).await,
        dir,
    };
    let versions = site.migrate("status -o json").await.json(true)["items"][0]["versions"].take();
    assert_eq!(
        (&versions[0]["clients"], versions[0].get("lastUsed")),
        (&json!([]), None)
    );
    let client = &versions[1]["clients"][0];
    assert_eq!(
        (&client["agent"], &client["lastUsed"]),
        (&json!("operator"), &versions[1]["lastUsed"])
    );
    let name = format!("{} (operator)", client["user"].as_str().unwrap());
    let text = site.migrate("status").await.text;
    assert_says(
        &text,
        &format!(
            "v1        {}   {name}",
            client["lastUsed"].as_str().unwrap()
        ),
    );
    assert_says(&text, "v2        never");

    site.write("last.json", reshaped(&["v2"]));
    let report = site.migrate("check -f last.json").await;
    assert!(report.succeeded);
    assert_says(
        &report.text,
        &format!("warning: v1 would no longer be served, but is in use: {name}"),
    );
}
