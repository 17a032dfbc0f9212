//! `backup`, `restore` and `db copy`.

use std::process::Stdio;

use super::*;
use crate::support::{Binary, Postgres, crdlite, eventually, fail, signal};

fn revision(object: &Value) -> u64 {
    let text = object["metadata"]["resourceVersion"].as_str();
    text.unwrap().parse().unwrap()
}

async fn a_restore_brings_the_backup_back(folder: &Path, database: &str) {
    let at = ["--database", database];
    let command = |words: &[&'static str]| [words, &at].concat();
    let server = Binary::serve(folder, &at).await;
    populate(&server).await;
    let before = objects(folder, database).await;
    succeed(folder, &command(&["backup", "saved", "--dry-run"])).await;
    assert!(!folder.join("saved").exists());
    assert_eq!(
        report(folder, &command(&["backup", "saved"])).await["objects"],
        before.len()
    );
    assert!(
        fail(folder, &command(&["backup", "saved"]))
            .await
            .contains("--force")
    );
    let lost = server.post(WIDGETS, widget("lost")).await.ok();

    let restore = command(&["restore", "saved", "--force"]);
    assert!(fail(folder, &restore).await.contains("is in use"));
    let mut old_client = Client::clone(&server);
    server.stop("KILL").await;
    eventually(async || {
        fail(folder, &command(&["restore", "saved"]))
            .await
            .contains("--force")
    })
    .await;
    succeed(folder, &[&restore[..], &["--dry-run"]].concat()).await;
    assert_eq!(objects(folder, database).await.len(), before.len() + 1);
    succeed(folder, &restore).await;
    assert_eq!(objects(folder, database).await, before);

    let server = Binary::serve(folder, &at).await;
    old_client.url = server.url.clone();
    let newer = old_client.post(WIDGETS, widget("newer")).await.ok();
    assert!(revision(&newer) > revision(&lost));
    for old in [revision(&lost) - 1, revision(&lost)] {
        let mut watch = server
            .watch(&format!("{WIDGETS}?resourceVersion={old}"))
            .await;
        assert_eq!(watch.next().await.unwrap()["object"]["code"], 410);
    }
    assert_alive(&server).await;
    succeed(folder, &command(&["db", "check"])).await;

    // Where nothing remembers the revisions that were handed out since.
    let elsewhere = report(folder, &["restore", "saved", "--database", "elsewhere"]).await;
    assert!(elsewhere["revision"].as_u64().unwrap() > revision(&newer));
}

#[tokio::test]
async fn a_file_is_restored() {
    let folder = tempfile::tempdir().unwrap();
    a_restore_brings_the_backup_back(folder.path(), "crdlite.db").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_is_restored_and_copied_both_ways() {
    let (postgres, folder) = (Postgres::start().await, tempfile::tempdir().unwrap());
    let (folder, url) = (folder.path(), postgres.url.as_str());
    a_restore_brings_the_backup_back(folder, url).await;

    eventually(async || {
        fail(folder, &["db", "copy", "saved", url])
            .await
            .contains("--force")
    })
    .await;
    let told = succeed(folder, &["db", "copy", "saved", url, "--force"]).await;
    assert!(!told.contains(&postgres.password()));
    succeed(folder, &["db", "copy", url, "back"]).await;
    assert_eq!(
        objects(folder, "back").await,
        objects(folder, "saved").await
    );
    assert_alive(&*Binary::serve(folder, &["--database", "back"]).await).await;
}

#[tokio::test]
async fn nothing_is_replaced_by_what_is_unsound_or_by_itself() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, file) = (folder.path(), |name: &str| folder.path().join(name));
    let server = Binary::serve(folder, &[]).await;
    populate(&server).await;
    succeed(folder, &["backup", "saved"]).await;
    server.stop("TERM").await;

    let saved = std::fs::read(file("saved")).unwrap();
    let mut spoilt = saved.clone();
    // Each place, because a page that was split may keep an unused copy of a row.
    for at in memchr::memmem::find_iter(&saved, b"\"Ready\"}") {
        spoilt[at] = b'?';
    }
    std::fs::write(file("spoilt"), spoilt).unwrap();
    std::fs::write(file("short"), &saved[..saved.len() / 2]).unwrap();
    std::fs::write(file("notes"), "not a database").unwrap();
    std::fs::write(file("empty"), "").unwrap();
    let before = std::fs::read(file("crdlite.db")).unwrap();
    let cases = [
        ("restore spoilt --force", "an object cannot be read"),
        ("restore short --force", "damaged"),
        ("restore notes --force", "notes is not a crdlite database"),
        ("restore empty --force", "empty holds no database"),
        ("restore missing --force", "cannot open missing"),
        ("restore ./crdlite.db --force", "onto itself"),
        ("backup crdlite.db --force", "onto itself"),
        ("backup notes --force", "notes is not a crdlite database"),
        ("backup nowhere/file", "cannot open nowhere/file"),
        ("backup file --database missing", "cannot open missing"),
        ("export crdlite.db", "is a database"),
        ("db check --database spoilt", "spoilt is damaged"),
    ];
    for (command, cause) in cases {
        let error = fail(folder, &Vec::from_iter(command.split(' '))).await;
        assert!(error.contains(cause), "{command}: {error}");
    }
    assert!(std::fs::read(file("crdlite.db")).unwrap() == before);
    assert!(!file("missing").exists() && !file("file").exists());
}

#[tokio::test]
async fn a_killed_restore_leaves_the_old_state_or_the_new_and_can_be_run_again() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let server = Binary::serve(folder, &[]).await;
    populate(&server).await;
    succeed(folder, &["backup", "saved"]).await;
    server.post(WIDGETS, widget("later")).await.ok();
    server.stop("KILL").await;
    let (old, new) = (
        objects(folder, "crdlite.db").await,
        objects(folder, "saved").await,
    );

    let restore = ["restore", "saved", "--force"];
    let mut child = crdlite(folder, &restore)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    while child.try_wait().unwrap().is_none() {
        if folder.join("crdlite.db.partial").exists() {
            signal(&mut child, "KILL").await;
        }
    }
    assert!([old, new.clone()].contains(&objects(folder, "crdlite.db").await));
    std::fs::write(folder.join("crdlite.db.partial"), "half of a copy").unwrap();
    succeed(folder, &restore).await;
    assert_eq!(objects(folder, "crdlite.db").await, new);
    assert!(!folder.join("crdlite.db.partial").exists());
}
