//! `crdlite history`, `crdlite revert`, and exports of a part or of a past state.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::access::holder_of;
use crate::support::{
    Api, Binary, CRDS, Postgres, WIDGETS, crd, eventually, fail, succeed, widget,
};

const GEAR: &str = "/apis/example.com/v1/namespaces/default/widgets/gear";

fn sized(name: &str, size: i64) -> Value {
    let mut object = widget(name);
    object["spec"] = json!({"size": size});
    object["metadata"]["labels"] = json!({"name": name});
    object
}

fn version_of(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap()
}

/// A time after every write so far and before any later one.
async fn between_writes() -> String {
    let now = jiff::Timestamp::now();
    eventually(async || jiff::Timestamp::now().as_millisecond() > now.as_millisecond()).await;
    format!("{now:.6}")
}

async fn exported(dir: &Path, flags: &[&str]) -> Vec<String> {
    let lines = succeed(dir, &[&["export", "-o", "json"], flags].concat()).await;
    let describe = |line| {
        let object: Value = serde_json::from_str(line).unwrap();
        format!(
            "{}={}",
            object["metadata"]["name"].as_str().unwrap(),
            object["spec"]["size"]
        )
    };
    lines.lines().map(describe).collect()
}

async fn the_past_can_be_seen_and_written_back(database: &str) {
    let dir = tempdir().unwrap();
    let dir = dir.path();
    let admin = Binary::serve(dir, &["--database", database]).await;
    admin.define(crd("Widget")).await;
    let first = admin.post(WIDGETS, sized("gear", 1)).await.ok();
    admin.post(WIDGETS, sized("cog", 7)).await.ok();
    admin
        .post(&WIDGETS.replace("default", "kube-public"), sized("far", 9))
        .await
        .ok();
    let then = between_writes().await;
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let ann = holder_of(&admin, "ann", everything).await;
    let change = json!({"spec": {"size": 2}, "metadata": {"finalizers": ["example.com/new"]}});
    ann.patch(GEAR, change).await.ok();
    admin.delete(&format!("{WIDGETS}/cog")).await.ok();

    let text = succeed(dir, &["history", "widget/gear"]).await;
    for want in [
        "by ann\n",
        "  ~ spec.size: 1 -> 2\n",
        "  + spec.size: 1\n",
        "history reaches back to 2",
    ] {
        assert!(text.contains(want), "{want:?} is not in {text}");
    }
    for source in [&[][..], &["--database", database]] {
        let cases: [(&[&str], &[&str]); 4] = [
            (&[], &["gear=2", "far=9"]),
            (&["--at", &then], &["cog=7", "gear=1", "far=9"]),
            (&["--at", &then, "-n", "default"], &["cog=7", "gear=1"]),
            (&["--at", "0s", "-l", "name notin (gear)"], &["far=9"]),
        ];
        for (flags, want) in cases {
            let flags = [&["--resource", "widgets"], source, flags].concat();
            assert_eq!(exported(dir, &flags).await, want, "{flags:?}");
        }
        let refusals = [
            (["--at", "2d"], "is too long ago: history reaches back to 2"),
            (["--at", "noon"], "nor how long ago"),
            (["--resource", "gadgets"], "\"gadgets\""),
        ];
        for (flags, want) in refusals {
            let refusal = fail(dir, &[&["export"], source, &flags].concat()).await;
            assert!(refusal.contains(want), "{refusal}");
        }
    }

    let revert = ["revert", "widget/gear", "--to", version_of(&first)];
    let rehearsal = succeed(dir, &[&revert[..], &["--dry-run"]].concat()).await;
    assert!(rehearsal.contains("~ spec.size: 2 -> 1"), "{rehearsal}");
    assert_eq!(admin.get(GEAR).await.ok()["spec"]["size"], 2);
    let text = succeed(dir, &revert).await;
    assert!(text.contains("metadata.finalizers differ"), "{text}");
    let reverted = admin.get(GEAR).await.ok();
    assert_eq!(reverted["spec"]["size"], 1);
    assert_eq!(reverted["metadata"]["generation"], 3);
    assert_eq!(
        reverted["metadata"]["finalizers"],
        json!(["example.com/new"])
    );
    let refusal = fail(dir, &["revert", "widget/cog", "--to", version_of(&first)]).await;
    assert!(refusal.contains("has no kept version"), "{refusal}");

    // An object's history outlives it, an earlier object of its name, and its type.
    admin.post(WIDGETS, sized("cog", 8)).await.ok();
    admin
        .patch(GEAR, json!({"metadata": {"finalizers": null}}))
        .await
        .ok();
    let definition = format!("{CRDS}/widgets.example.com");
    admin.delete(&definition).await.ok();
    eventually(async || admin.get(&definition).await.code == 404).await;
    let history = succeed(dir, &["history", "widget/cog", "-o", "json"]).await;
    let history: Value = serde_json::from_str(&history).unwrap();
    let changes = history["items"].as_array().unwrap().iter();
    let changes: Vec<_> = changes
        .map(|version| json!([version["change"], version["user"]]))
        .collect();
    assert_eq!(
        json!(changes),
        json!([
            ["removed", "crdlite (cleanup)"],
            ["created", "admin"],
            ["removed", "admin"],
            ["created", "admin"]
        ])
    );
    let flags = [
        "--resource",
        "widgets.example.com",
        "--at",
        &then,
        "-l",
        "name=cog",
    ];
    assert_eq!(exported(dir, &flags).await, ["cog=7"]);
}

#[tokio::test]
async fn on_sqlite() {
    the_past_can_be_seen_and_written_back("crdlite.db").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn on_postgres() {
    let postgres = Postgres::start().await;
    the_past_can_be_seen_and_written_back(&postgres.url).await;
}

#[tokio::test]
async fn history_pages_hides_secrets_and_ends_where_compaction_did() {
    let api = Api::start().await;
    let secrets = "/api/v1/namespaces/default/secrets";
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": "hush"});
    let secret = json!({"metadata": {"name": "a", "annotations": applied}, "data": {"k": "hush"}});
    api.post(secrets, secret).await.ok();
    let latest = api
        .patch(&format!("{secrets}/a"), json!({"data": {"k": "mute"}}))
        .await
        .ok();
    let route = "/crdlite/v1/history?resource=secret&name=a&limit=1";
    let newer = api.get(route).await.ok();
    let hidden = json!([{"path": "data.k", "old": "(hidden)", "new": "(hidden)"}]);
    assert_eq!(newer["items"][0]["differences"], hidden);
    let older = api
        .get(&format!(
            "{route}&continue={}",
            newer["continue"].as_str().unwrap()
        ))
        .await
        .ok();
    assert_eq!(older["items"][0]["change"], "created");
    assert!(
        !older.to_string().contains("hush") && older.get("continue").is_none(),
        "{older}"
    );

    api.server.compact().await.unwrap();
    let kept = api.get(route).await.ok();
    assert_eq!(kept["items"][0]["resourceVersion"], version_of(&latest));
    assert_eq!(kept["items"][0]["isOldest"], true);
    assert_eq!(kept.get("continue"), None);
}

#[tokio::test]
async fn a_quiet_server_sees_back_to_the_last_change_that_it_dropped() {
    let dir = tempdir().unwrap();
    let admin = Binary::serve(dir.path(), &["--history-age=1"]).await;
    admin.define(crd("Widget")).await;
    admin.post(WIDGETS, sized("gear", 1)).await.ok();
    admin.post(WIDGETS, sized("cog", 1)).await.ok();
    let before = between_writes().await;
    admin.delete(&format!("{WIDGETS}/cog")).await.ok();
    let after = between_writes().await;
    // Compaction may break an export off, so these select nothing that takes a page to send.
    let route = "/crdlite/v1/export?resource=secrets";
    let export = async |at: &str| admin.get(&format!("{route}&at={at}")).await.code;
    eventually(async || export(&before).await == 410).await;
    assert_eq!(export(&after).await, 200);
}
