//! The work that PostgreSQL does, whatever its statistics say. It is counted in rows and pages.

use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::support::{Binary, CRDS, Postgres, Sql, WIDGETS, crd, eventually, succeed, widget};

const OBJECTS: usize = 3000;
const WORK: &str = "SELECT ((SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
    + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)
    + (SELECT sum(idx_blks_hit + idx_blks_read) FROM pg_statio_user_indexes))::bigint";

/// The rows and index pages read so far. A backend reports them when it ends.
async fn work(sql: &mut Sql) -> i64 {
    let backends = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'crdlite'";
    eventually(async || sql.number(backends).await == 0).await;
    sql.number(WORK).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn filling_and_deleting_a_type_is_linear_with_misleading_statistics() {
    let postgres = Postgres::start().await;
    let mut sql = postgres.connect().await;
    sql.run("ALTER SYSTEM SET autovacuum = off").await;
    sql.run("SELECT pg_reload_conf()").await;
    let folder = tempfile::tempdir().unwrap();
    let flags = ["--database", &postgres.url];
    Binary::serve(folder.path(), &flags)
        .await
        .stop("TERM")
        .await;
    // As a database that an earlier release served has them.
    sql.run("ALTER TABLE objects ALTER resource SET STATISTICS -1, ALTER revision SET STATISTICS -1; ANALYZE").await;
    let statistics = "SELECT count(*) FROM pg_stats WHERE schemaname = 'public'";
    assert_eq!(sql.number(statistics).await, 2);

    let server = Binary::serve(folder.path(), &flags).await;
    server.define(crd("Widget")).await;
    let owner = server.post(WIDGETS, widget("owner")).await.ok();
    sql.run("VACUUM ANALYZE").await;
    let create = async |number: usize| {
        let mut dependent = widget(&format!("w{number}"));
        dependent["metadata"]["ownerReferences"] = super::owned_by(&owner);
        dependent["metadata"]["finalizers"] = json!(["example.com/hold"]);
        server.post(WIDGETS, dependent).await.ok();
    };
    stream::iter(0..OBJECTS)
        .for_each_concurrent(32, &create)
        .await;
    sql.run("VACUUM ANALYZE").await;
    assert_eq!(sql.number(statistics).await, 0);

    let foreground = format!("{WIDGETS}/owner?propagationPolicy=Foreground");
    server.delete(&foreground).await.ok();
    let since = owner["metadata"]["resourceVersion"].as_str().unwrap();
    let mut watch = server
        .watch(&format!("{WIDGETS}?resourceVersion={since}"))
        .await;
    let mut marked = 0;
    while marked <= OBJECTS {
        marked += usize::from(watch.next().await.unwrap()["type"] == "MODIFIED");
    }
    let release = async |number: usize| {
        let free = json!({"metadata": {"finalizers": null}});
        server
            .patch(&format!("{WIDGETS}/w{number}"), free)
            .await
            .ok();
    };
    stream::iter(0..OBJECTS)
        .for_each_concurrent(32, &release)
        .await;
    let definition = format!("{CRDS}/widgets.example.com");
    server.delete(&definition).await.ok();
    eventually(async || server.get(&definition).await.code == 404).await;
    server.stop("TERM").await;

    let each = work(&mut sql).await / OBJECTS as i64;
    println!("{each} rows and pages for each object");
    assert!(each < 300, "{each} rows and pages for each object");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_copy_is_linear_when_its_history_outgrows_the_databases_memory() {
    let postgres = Postgres::start().await;
    let mut sql = postgres.connect().await;
    sql.run("CREATE SCHEMA copied").await;
    let folder = tempfile::tempdir().unwrap();
    Binary::serve(folder.path(), &["--database", &postgres.url])
        .await
        .stop("TERM")
        .await;
    // Many versions of an object that has since been removed.
    const VERSIONS: i64 = 10_000;
    sql.run(&format!(
        "INSERT INTO log (revision, resource, namespace, name, previous, form, size, body)
         SELECT head + n, 'configmaps', 'default', 'a', CASE WHEN n = 1 THEN 0 ELSE head + n - 1 END,
            0, CASE WHEN n < {VERSIONS} THEN size ELSE 0 END, CASE WHEN n < {VERSIONS} THEN body END
         FROM generate_series(1, {VERSIONS}) n,
            (SELECT revision AS head, size, body FROM log ORDER BY revision DESC LIMIT 1) latest"
    )).await;
    let before = work(&mut sql).await;
    // Without `enable_material`, a subquery that is run again reads its table again, and so is counted.
    let options = "-csearch_path=copied+-cwork_mem=64kB+-cenable_material=off";
    let target = format!("{}&options={options}", postgres.url);
    succeed(folder.path(), &["db", "copy", &postgres.url, &target]).await;
    let each = (work(&mut sql).await - before) / VERSIONS;
    assert!(each < 100, "{each} rows and pages for each version");
    let left = "SELECT count(*) FROM copied.log WHERE name = 'a'";
    assert_eq!(sql.number(left).await, 0);
}
