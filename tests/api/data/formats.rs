//! Databases that other versions of crdlite wrote. `tests/formats` has one of each released format.

use super::*;
use crate::support::{Binary, fail};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats");

#[tokio::test]
async fn every_released_format_is_upgraded_and_served() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let server = Binary::serve(folder, &[]).await;
    populate(&server).await;
    let current = report(folder, &["db", "status"]).await["format"]
        .as_u64()
        .unwrap();
    if std::env::var_os("CRDLITE_WRITE_FORMAT").is_some() {
        let fixture = format!("{FIXTURES}/{current}.db");
        succeed(folder, &["backup", &fixture, "--force"]).await;
    }
    server.stop("TERM").await;

    for format in 1..=current {
        let name = format!("{format}.db");
        let at = ["--database", &name];
        std::fs::copy(format!("{FIXTURES}/{name}"), folder.join(&name))
            .expect("a new format needs its fixture: run this test with CRDLITE_WRITE_FORMAT=1");
        let upgraded = report(folder, &[&["db", "upgrade"], &at[..]].concat()).await;
        assert_eq!(
            (&upgraded["from"], &upgraded["to"]),
            (&json!(format), &json!(current))
        );
        succeed(folder, &[&["db", "check"], &at[..]].concat()).await;
        let server = Binary::serve(folder, &[&["--no-auto-upgrade"], &at[..]].concat()).await;
        let owner = server.get(&format!("{WIDGETS}/owner")).await.ok();
        assert_eq!(owner["status"]["phase"], "Ready");
        assert_alive(&server).await;
    }
}

#[tokio::test]
async fn an_old_database_is_refused_until_it_is_upgraded() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    // Ours, with something in it, and from before the first migration.
    let set_up = "PRAGMA application_id = 0x6372646c; CREATE TABLE early (n INTEGER)";
    crate::support::run_sql(&folder.join("crdlite.db"), set_up);
    let is_applied =
        async || report(folder, &["db", "status"]).await["migrations"][0]["applied"].take();

    let error = fail(
        folder,
        &["serve", "--listen=127.0.0.1:0", "--no-auto-upgrade"],
    )
    .await;
    assert!(error.contains("run `crdlite db upgrade`"), "{error}");
    let backup = report(folder, &["db", "upgrade", "--dry-run"]).await["backup"].take();
    let backup = folder.join(backup.as_str().unwrap());
    assert_eq!((is_applied().await, backup.exists()), (json!(false), false));
    succeed(folder, &["db", "upgrade"]).await;
    assert_eq!((is_applied().await, backup.exists()), (json!(true), true));
    Binary::serve(folder, &["--no-auto-upgrade"])
        .await
        .stop("TERM")
        .await;

    // A restore upgrades on its way.
    succeed(folder, &["restore", backup.to_str().unwrap(), "--force"]).await;
    assert_eq!(is_applied().await, true);
}
