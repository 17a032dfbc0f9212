//! `--backup-dir`.

use std::fs;

use serde_json::json;
use tempfile::tempdir;

use super::{CORE, metric, write};
use crate::support::{Binary, eventually, fail, run_sql, succeed};

#[tokio::test]
async fn the_newest_good_backups_are_kept_and_a_damaged_database_displaces_none() {
    let dir = tempdir().unwrap();
    let dir = dir.path();
    let oldest = "backups/crdlite-2001-01-01T00-00-00Z.db";
    fs::create_dir(dir.join("backups")).unwrap();
    write(dir, oldest, "");
    write(dir, "backups/notes.db", "");
    let backups = || {
        let names = fs::read_dir(dir.join("backups"))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| name.starts_with("crdlite-")).collect();
        names.sort();
        names
    };
    let flags = [
        "--backup-dir=backups",
        "--backup-interval=1",
        "--backup-keep=2",
    ];
    let admin = Binary::serve(dir, &flags).await;
    admin
        .post(
            &format!("{CORE}/configmaps"),
            json!({"metadata": {"name": "kept"}}),
        )
        .await
        .ok();
    eventually(async || !dir.join(oldest).exists()).await;
    assert!(
        metric(&admin, "crdlite_backup_age_seconds")
            .await
            .is_some_and(|age| age < 600.0)
    );
    let so_far = backups();
    eventually(async || backups().iter().all(|name| !so_far.contains(name))).await;
    admin.stop("TERM").await;

    run_sql(
        &dir.join("crdlite.db"),
        "UPDATE counts SET objects = objects + 1",
    );
    let good = backups();
    let admin = Binary::serve(dir, &flags).await;
    eventually(async || metric(&admin, "crdlite_backup_failures_total").await > Some(0.0)).await;
    assert_eq!(backups(), good);
    assert!(dir.join("backups/notes.db").exists());
    let newest = format!("--database=backups/{}", good.last().unwrap());
    assert!(
        succeed(dir, &["export", &newest, "--resource=configmaps"])
            .await
            .contains("name: kept")
    );
    assert!(
        fail(dir, &["serve", "--database=:memory:", flags[0]])
            .await
            .contains("not in memory")
    );
}
