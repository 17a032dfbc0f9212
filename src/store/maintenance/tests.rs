//! Upgrades, with a migration that no release has; and the check, with damage that no server does.

use serde_json::json;

use super::*;
use crate::meta::GroupResource;
use crate::store::db::format::Step;
use crate::store::tests::blank_postgres;
use crate::store::{Actor, Draft, Store, StoreOptions, Write};

fn with_step(sql: &'static str, is_allowed: bool) -> Upgrade {
    let step = Step {
        name: "later",
        sqlite: sql,
        postgres: sql,
        moves_log: false,
    };
    let steps = [STEPS, &[step]].concat().leak();
    Upgrade {
        steps,
        ..Upgrade::new(is_allowed)
    }
}

/// A namespace, and in it two ConfigMaps. One was changed, and is terminating and has an owner.
async fn fill(database: &Database) -> Store {
    let store = Store::open(database, StoreOptions::default())
        .await
        .unwrap();
    let draft = |metadata| Draft::new(&json!({"metadata": metadata}), Default::default()).unwrap();
    let map = |name| GroupResource::from("configmaps").key("n", name);
    let mut last = None;
    for (key, namespace) in [
        (GroupResource::namespaces().key("", "n"), ""),
        (map("a"), "n"),
        (map("b"), "n"),
    ] {
        let draft = draft(json!({"name": *key.name, "namespace": namespace, "uid": *key.name}));
        let made = store
            .commit(Actor::Server, Write::Create(key, draft).into())
            .await;
        last = made.unwrap().unwrap().pop();
    }
    let held = draft(json!({
        "name": "b", "namespace": "n", "uid": "b", "labels": {"a": "b"}, "deletionTimestamp": "2030-01-01T00:00:00Z",
        "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": "a"}],
    }));
    let replace = Write::Replace(last.unwrap(), held);
    store
        .commit(Actor::Server, replace.into())
        .await
        .unwrap()
        .unwrap();
    store
}

async fn format_of(database: &Database) -> Result<i64, MaintenanceError> {
    let snapshot = Snapshot::open(database).await?;
    let format = snapshot.format;
    snapshot.close().await;
    Ok(format)
}

async fn upgrades_are_refused_or_whole(database: &Database) {
    let (good, current) = ("CREATE TABLE later (n BIGINT)", STEPS.len() as i64);
    let bad = "CREATE TABLE later (n BIGINT); SELECT missing";
    let refusal = async |upgrade| database.connect(upgrade).await.err().unwrap().to_string();

    let running = fill(database).await;
    running.leading().wait_for(|leads| *leads).await.unwrap();
    assert!(refusal(with_step(good, true)).await.contains("is in use"));
    running.close().await;
    // PostgreSQL takes a moment to notice that a connection has closed.
    while refusal(with_step(bad, true)).await.contains("is in use") {}

    assert!(
        refusal(with_step(good, false))
            .await
            .contains("run `crdlite db upgrade`")
    );
    assert!(refusal(with_step(bad, true)).await.contains("missing"));
    assert_eq!(format_of(database).await.unwrap(), current);

    let pools = database.connect(with_step(good, true)).await.unwrap();
    let count = "SELECT count(*) + (SELECT count(*) FROM later) FROM objects";
    assert_eq!(
        pools.reader().await.unwrap().int(count, &[]).await.unwrap(),
        3
    );
    pools.close().await;
    assert!(
        refusal(Upgrade::new(true))
            .await
            .contains("a newer crdlite")
    );
}

#[tokio::test]
async fn a_file_is_backed_up_before_it_is_upgraded() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("db");
    upgrades_are_refused_or_whole(&Database::File(file.clone())).await;
    let backup = Database::File(format::backup_path(&file, STEPS.len() as i64));
    let mut snapshot = Snapshot::open(&backup).await.unwrap();
    assert_eq!(snapshot.contents().await.unwrap().objects, 3);
    assert_eq!(snapshot.check(&|_, _, _| {}).await.unwrap(), []);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_is_upgraded_only_without_servers() {
    upgrades_are_refused_or_whole(&blank_postgres().await).await;
}

async fn each_broken_rule_is_found(database: &Database) {
    fill(database).await.close().await;
    let cases = [
        ("SELECT 1", ""),
        ("DELETE FROM objects WHERE name = 'a'", "not listed"),
        (
            "UPDATE objects SET revision = 4 WHERE name = 'b'",
            "a later change",
        ),
        (
            "DELETE FROM log WHERE revision = 4",
            "that a change replaced",
        ),
        ("DELETE FROM log WHERE revision = 3", "the change before"),
        ("DELETE FROM log WHERE revision = 3", "cannot be read"),
        ("UPDATE log SET body = substr(body, 2)", "cannot be read"),
        (
            "UPDATE log SET body = substr(body, 1, 20) WHERE revision = 4",
            "its checksum",
        ),
        ("DELETE FROM terms", "labels and fields disagrees"),
        ("UPDATE terms SET name = 'a'", "labels and fields disagrees"),
        ("UPDATE objects SET terms = ''", "is not indexed"),
        (
            "INSERT INTO indexed_fields VALUES ('configmaps', 'data', 0)",
            "is not indexed",
        ),
        (
            "INSERT INTO indexed_fields VALUES ('configmaps', 'data', 1)",
            "",
        ),
        ("UPDATE counts SET objects = 7", "a count"),
        ("INSERT INTO counts VALUES ('secrets', 'n', 0)", "a count"),
        ("DELETE FROM terminating", "of terminating objects"),
        ("UPDATE owners SET name = 'c'", "a dependent that is gone"),
        ("DELETE FROM owners", "owners disagrees"),
        ("UPDATE objects SET uid = 'other'", "its index entry"),
        (
            "DELETE FROM objects WHERE name = 'n'",
            "outlived their namespace",
        ),
        (
            "UPDATE counts SET resource = 'as.b.c' WHERE namespace = 'n'",
            "outlived their CRD",
        ),
    ];
    let mut snapshot = Snapshot {
        database: database.clone(),
        connection: attach(database).await.unwrap(),
        format: STEPS.len() as i64,
    };
    for (damage, rule) in cases {
        let script = format!("BEGIN; {damage}");
        snapshot.connection.script(&script).await.unwrap();
        let problems = snapshot.check(&|_, _, _| {}).await.unwrap();
        let is_found = problems.iter().any(|problem| problem.rule.contains(rule));
        assert_eq!(is_found, !rule.is_empty(), "{damage}: {problems:?}");
        snapshot.connection.script("ROLLBACK").await.unwrap();
    }
}

#[tokio::test]
async fn the_check_finds_each_broken_rule_in_a_file() {
    let folder = tempfile::tempdir().unwrap();
    each_broken_rule_is_found(&Database::File(folder.path().join("db"))).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_check_finds_each_broken_rule_in_postgres() {
    each_broken_rule_is_found(&blank_postgres().await).await;
}

#[tokio::test]
async fn the_line_endings_of_a_checkout_do_not_change_a_checksum() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::File(folder.path().join("db"));
    let lf = "CREATE TABLE later (\n n BIGINT\n)";
    let crlf = "CREATE TABLE later (\r\n n BIGINT\r\n)";
    let checksum = |script: &str| {
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA384, script.as_bytes());
        let hex = digest.as_ref().iter().map(|byte| format!("{byte:02x}"));
        format!("x'{}'", hex.collect::<String>())
    };
    let run = async |script, sql: &str| {
        let pools = database.connect(with_step(script, true)).await?;
        let changed = pools.writer().await?.execute(sql, &[]).await;
        pools.close().await;
        changed
    };
    let replace = |old, new| {
        let (old, new) = (checksum(old), checksum(new));
        format!("UPDATE _sqlx_migrations SET checksum = {new} WHERE checksum = {old}")
    };
    // A build with CRLF records the checksum of LF, where the first release recorded that of CRLF.
    assert_eq!(run(crlf, &replace(lf, crlf)).await.unwrap(), 1);
    assert_eq!(run(lf, &replace(crlf, "other")).await.unwrap(), 1);
    let refusal = run(lf, "SELECT 1").await.unwrap_err().to_string();
    assert!(refusal.contains("has been modified"), "{refusal}");
}
