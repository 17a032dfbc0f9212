//! The upgrade from the first format, which rewrites every row of the log.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;
use crate::support::{Binary, Postgres, crdlite, run_sql, signal, soon};

const MAPS: usize = 10_000;

/// Adds ConfigMaps to a database of the first format, as its server would have written them.
fn add_config_maps() -> String {
    format!(
        r#"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {MAPS})
        INSERT INTO log SELECT head + n, 'configmaps', 'default', 'm' || n, 0, 0,
            '{{"apiVersion":"v1","kind":"ConfigMap","metadata":{{"resourceVersion":"' || (head + n)
            || '","labels":{{"thousandth":"' || (n % 1000) || '"}},"name":"m' || n
            || '","namespace":"default","uid":"m' || n || '"}}}}'
        FROM numbers, (SELECT max(revision) AS head FROM log) latest;
        INSERT INTO objects SELECT resource, namespace, name, revision, name, 0, 0 FROM log
        WHERE resource = 'configmaps' AND name LIKE 'm%';
        INSERT INTO counts VALUES ('configmaps', 'default', {MAPS})"#
    )
}

async fn kill_an_upgrade_and_finish_it(folder: &Path, database: &str) {
    let on_it = |arguments: &[&'static str]| [arguments, &["--database", database]].concat();
    let mut command = crdlite(folder, &on_it(&["db", "upgrade"]));
    let mut upgrade = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(upgrade.stderr.take().unwrap()).lines();
    // The first report is that nothing is done yet.
    for _ in 0..2 {
        let line = soon(lines.next_line()).await.unwrap().unwrap();
        assert!(line.starts_with("Rewrote "), "{line}");
    }
    signal(&mut upgrade, "KILL").await;
    let before = report(folder, &on_it(&["db", "status"])).await;
    assert_eq!(before["format"], 1);

    let server = Binary::serve(folder, &on_it(&[])).await;
    let log = std::fs::read_to_string(folder.join("crdlite.log")).unwrap();
    assert!(log.matches("rewriting objects").count() > 5, "{log}");
    for (query, count) in [("", MAPS), ("labelSelector=thousandth=7", MAPS / 1000)] {
        let path = format!("/api/v1/namespaces/default/configmaps?{query}");
        let list = server.get(&path).await.ok();
        assert_eq!(list["items"].as_array().unwrap().len(), count);
    }
    succeed(folder, &on_it(&["db", "check"])).await;
}

#[tokio::test]
async fn a_killed_upgrade_leaves_a_file_whole() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("crdlite.db");
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1.db");
    std::fs::copy(fixture, &file).unwrap();
    run_sql(&file, &add_config_maps());
    kill_an_upgrade_and_finish_it(folder.path(), "crdlite.db").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_killed_upgrade_leaves_postgres_whole() {
    let postgres = Postgres::start().await;
    let mut sql = postgres.connect().await;
    let first = include_str!("../../../migrations/postgres/0001_initial.sql");
    sql.run(first).await;
    let namespace = r#"{"apiVersion":"v1","kind":"Namespace","metadata":{"resourceVersion":"2","name":"default","uid":"n"}}"#;
    sql.run(&format!(
        "CREATE TABLE _sqlx_migrations (
            version BIGINT PRIMARY KEY, description TEXT, success BOOLEAN, checksum BYTEA, execution_time BIGINT);
         INSERT INTO _sqlx_migrations VALUES (1, 'initial', true, sha384(convert_to($first${first}$first$, 'UTF8')), 0);
         INSERT INTO log VALUES (2, 'namespaces', '', 'default', 0, 0, '{namespace}');
         INSERT INTO objects VALUES ('namespaces', '', 'default', 2, 'n', 0, 0);
         INSERT INTO counts VALUES ('namespaces', '', 1)"
    ))
    .await;
    sql.run(&add_config_maps()).await;
    let folder = tempfile::tempdir().unwrap();
    kill_an_upgrade_and_finish_it(folder.path(), &postgres.url).await;
}
