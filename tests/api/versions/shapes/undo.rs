//! `crdlite migrate undo`.

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::super::site::Site;
use super::super::{install, owned, widgets};
use super::{assert_says, path, read, reshaped};
use crate::support::{Binary, Postgres};

const CRD: &str = "widgets.example.com";
const MIGRATIONS: &str = "/apis/storagemigration.k8s.io/v1beta1/storageversionmigrations";

async fn start(flags: &[&str]) -> Site {
    let dir = TempDir::new().unwrap();
    let api = Binary::serve(dir.path(), flags).await;
    install(&api, &reshaped(&["v1"])).await;
    Site { dir, api }
}

async fn succeed(site: &Site, arguments: &str) -> String {
    let output = site.migrate(arguments).await;
    assert!(output.succeeded, "{}{}", output.text, output.errors);
    output.text
}

async fn spec(site: &Site, name: &str) -> Value {
    read(&site.api, "v1", name).await["spec"].take()
}

#[tokio::test]
async fn migrated_fields_return_and_later_writes_stay() {
    let site = start(&[]).await;
    let ports = json!([{"name": "a", "port": 1}, {"name": "b", "port": 1}]);
    let original = json!({"size": 1, "note": "n", "ports": ports});
    for name in ["calm", "busy", "rewritten", "shuffled", "gone"] {
        site.create(name, original.clone()).await;
    }
    let owners = owned(&read(&site.api, "v1", "calm").await, "author");
    let run = format!(
        "run {CRD} --where self.spec.size==1 --set spec.size=2 --set spec.note=null \
         --set spec.ports[*].port=item.port+1 --set metadata.labels.moved='yes'"
    );
    succeed(&site, &run).await;
    let write = async |name, patch| site.api.patch(&path("v1", name), patch).await.ok();
    let renamed = json!([{"name": "a", "port": 2}, {"name": "c", "port": 2}]);
    write(
        "busy",
        json!({"metadata": {"labels": {"own": "x"}}, "spec": {"image": "web:1", "ports": renamed}}),
    )
    .await;
    let rewritten = write("rewritten", json!({"spec": {"size": 7}})).await;
    write(
        "shuffled",
        json!({"spec": {"ports": [{"name": "b", "port": 2}, {"name": "a", "port": 2}]}}),
    )
    .await;
    site.api.delete(&path("v1", "gone")).await.ok();
    site.create("gone", json!({"size": 2})).await;

    let rehearsal = succeed(&site, &format!("undo {CRD} --dry-run")).await;
    assert_says(&rehearsal, "~ spec.size: 2 -> 1");
    assert_eq!(spec(&site, "calm").await["size"], 2);
    assert_eq!(
        succeed(&site, &format!("undo {CRD}")).await,
        "widgets.example.com: took back the migration of 2 of 5 objects\nleft 2 objects alone:\n  \
         default/rewritten: written since: spec.size\n  default/shuffled: written since: spec.ports\n"
    );
    let calm = read(&site.api, "v1", "calm").await;
    assert_eq!(
        (&calm["spec"], calm["metadata"].get("labels")),
        (&original, None)
    );
    assert_eq!(
        (owned(&calm, "author"), &calm["metadata"]["generation"]),
        (owners, &json!(3))
    );
    let busy = read(&site.api, "v1", "busy").await;
    let ports = json!([{"name": "a", "port": 1}, {"name": "c", "port": 1}]);
    assert_eq!(
        busy["spec"],
        json!({"size": 1, "note": "n", "image": "web:1", "ports": ports})
    );
    assert_eq!(busy["metadata"]["labels"], json!({"own": "x"}));
    assert_eq!(read(&site.api, "v1", "rewritten").await, rewritten);
    assert_eq!(spec(&site, "gone").await, json!({"size": 2}));

    assert_says(
        &site.migrate(&format!("undo {CRD}")).await.errors,
        "nothing to undo",
    );
    succeed(&site, &run).await;
    assert_eq!(spec(&site, "calm").await["size"], 2);
}

#[tokio::test]
async fn migrations_are_taken_back_last_first_and_a_conversion_stays() {
    let site = start(&[]).await;
    site.create("a", json!({"size": 1, "address": "h:80"}))
        .await;
    install(&site.api, &reshaped(&["v2", "v1"])).await;
    site.write(
        "move.json",
        json!([{"op": "move", "from": "/spec/host", "path": "/spec/zone"}]),
    );
    for instructions in [
        " --patch move.json",
        " --set spec.size=self.spec.size*10",
        " --set spec.size=self.spec.size+1",
        "",
    ] {
        succeed(&site, &format!("run {CRD}{instructions}")).await;
    }
    for wanted in [
        json!({"size": 10, "zone": "h", "port": 80}),
        json!({"size": 1, "zone": "h", "port": 80}),
        json!({"size": 1, "host": "h", "port": 80}),
    ] {
        succeed(&site, &format!("undo {CRD}")).await;
        assert_eq!(site.get("a").await["spec"], wanted);
    }
    assert!(owned(&site.get("a").await, "author")[1]["f:host"].is_object());
    assert_eq!(site.stored().await, json!([{"v1": 0, "v2": 1}, ["v2"]]));
}

#[tokio::test]
async fn an_undo_that_cannot_be_whole_changes_nothing() {
    for (flags, cause) in [
        (["--trash-age", "0"], "the trash is off"),
        (["--trash-size", "1"], "trash"),
    ] {
        let site = start(&flags).await;
        for name in ["a", "b", "c"] {
            site.create(name, json!({"size": 1, "note": "n".repeat(500_000)}))
                .await;
        }
        succeed(&site, &format!("run {CRD} --set spec.size=2")).await;
        let refusal = site.migrate(&format!("undo {CRD}")).await;
        assert!(!refusal.succeeded);
        assert_says(&refusal.errors, cause);
        assert_eq!(spec(&site, "a").await["size"], 2);
    }
    let site = start(&[]).await;
    site.create("a", json!({"size": 1})).await;
    succeed(&site, &format!("run {CRD} --set spec.size=2")).await;
    let name = site.api.get(MIGRATIONS).await.ok()["items"][0]["metadata"]["name"].take();
    let rules =
        json!([{"apiGroups": ["storagemigration.k8s.io"], "resources": ["*"], "verbs": ["*"]}]);
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "pat"});
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    site.api
        .post(
            &format!("{rbac}/clusterroles"),
            json!({"metadata": {"name": "pat"}, "rules": rules}),
        )
        .await
        .ok();
    let binding = json!({"metadata": {"name": "pat"}, "roleRef": role, "subjects": [{"kind": "User", "name": "pat"}]});
    site.api
        .post(&format!("{rbac}/clusterrolebindings"), binding)
        .await
        .ok();
    let undo = json!({
        "metadata": {"name": "undo", "annotations": {"lifecycle.crdlite/undo": name}},
        "spec": {"resource": {"group": "example.com", "resource": "widgets"}},
    });
    let refusal = site
        .api
        .with_header("impersonate-user", "pat")
        .post(MIGRATIONS, undo)
        .await;
    assert_says(
        super::super::message(&refusal.body),
        r#"cannot patch resource "widgets""#,
    );

    install(&site.api, &reshaped(&["v2", "v1"])).await;
    assert_says(
        &site.migrate(&format!("undo {CRD}")).await.errors,
        "the storage version is now v2",
    );
}

async fn undo_across_a_crash(flags: &[&str]) {
    const COUNT: usize = 1600;
    let site = start(flags).await;
    let create = async |number| {
        site.create(&format!("w{number:04}"), json!({"size": number}))
            .await
    };
    stream::iter(0..COUNT).for_each_concurrent(32, create).await;
    succeed(
        &site,
        &format!("run {CRD} --set spec.size=self.spec.size+1"),
    )
    .await;

    let mut changes = site
        .api
        .watch(&(widgets("v1") + "?resourceVersionMatch=NotOlderThan&sendInitialEvents=false"))
        .await;
    let undo = site.migrate(&format!("undo {CRD}"));
    changes.next().await.unwrap();
    let Site { dir, api } = site;
    api.stop("KILL").await;
    assert!(!undo.await.succeeded);

    let site = Site {
        api: Binary::serve(dir.path(), flags).await,
        dir,
    };
    let report = site
        .migrate(&format!("undo {CRD} -o json"))
        .await
        .json(true);
    assert_eq!(report["skipped"], 0);
    let list = site.api.get(&widgets("v1")).await.ok();
    let states = list["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| json!([item["spec"]["size"], item["metadata"]["generation"]]));
    assert_eq!(
        states.collect::<Value>(),
        (0..COUNT).map(|size| json!([size, 3])).collect::<Value>()
    );
    assert_eq!(site.api.get(MIGRATIONS).await.ok()["items"], json!([]));
}

#[tokio::test]
async fn an_undo_goes_on_after_a_crash() {
    undo_across_a_crash(&[]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_undo_goes_on_after_a_crash_on_postgres() {
    let postgres = Postgres::start().await;
    undo_across_a_crash(&["--database", &postgres.url]).await;
}
