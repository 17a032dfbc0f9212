//! Databases that take no writes, and standbys that become the primary.

use crate::support::{Binary, Postgres, WIDGETS, crd, eventually, fail, widget};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_server_waits_for_the_promotion_and_its_watches_go_on_if_nothing_is_lost() {
    let primary = Postgres::start().await;
    let standby = primary.standby().await;
    let folder = tempfile::tempdir().unwrap();
    let server = Binary::serve(folder.path(), &["--database", &standby.url_with(&primary)]).await;
    server.define(crd("Widget")).await;
    let mut watch = server.watch(WIDGETS).await;
    let flags = ["serve", "--listen=127.0.0.1:0", "--database", &standby.url];
    let refused = fail(folder.path(), &flags).await;
    assert!(refused.contains("it is a standby"), "{refused}");

    standby.catch_up_with(&primary).await;
    primary.control("crash").await;
    let log = || std::fs::read_to_string(folder.path().join("crdlite.log")).unwrap();
    eventually(async || log().contains("it is a standby")).await;
    assert_eq!(server.get("/readyz").await.code, 500);
    assert_eq!(server.get("/livez").await.code, 200);

    standby.control("promote").await;
    eventually(async || server.get("/readyz").await.code == 200).await;
    server.post(WIDGETS, widget("a")).await.ok();
    assert_eq!(watch.next().await.unwrap()["type"], "ADDED");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_server_on_a_read_only_database_reads_and_is_not_ready() {
    let postgres = Postgres::start().await;
    let folder = tempfile::tempdir().unwrap();
    let server = Binary::serve(folder.path(), &["--database", &postgres.url]).await;
    server.define(crd("Widget")).await;
    let mut administrator = postgres.connect().await;
    administrator
        .run("SET default_transaction_read_only = off")
        .await;
    for (mode, ready, created) in [("on", 500, 503), ("off", 200, 201)] {
        administrator
            .run(&format!(
                "ALTER SYSTEM SET default_transaction_read_only = {mode}"
            ))
            .await;
        administrator.run("SELECT pg_reload_conf()").await;
        eventually(async || server.get("/readyz").await.code == ready).await;
        assert_eq!(server.post(WIDGETS, widget("a")).await.code, created);
        assert_eq!(server.get(WIDGETS).await.code, 200);
    }
}
