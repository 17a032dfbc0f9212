//! `crdlite trash` and `crdlite undelete` against the real binary, and the trash in backups and after a crash.

use super::*;
use crate::support::{Binary, eventually, fail, run_sql, succeed};

on_both_databases!(
    the_commands_list_show_undo_and_purge,
    an_undelete_goes_on_after_a_kill,
    a_backup_carries_the_trash,
);

async fn serve(dir: &Path, database: &str) -> Binary {
    Binary::serve(dir, &["--database", database]).await
}

/// A Widget that owns some ConfigMaps.
async fn populate(server: &Client, dependents: usize) {
    server.define(crd("Widget")).await;
    let owner = server
        .post(WIDGETS, instance(WIDGETS, "owner", held()))
        .await
        .ok();
    let metadata = owned_by(&[&reference(&owner)]);
    let create = async |n| {
        let map = instance(MAPS, &format!("map-{n}"), metadata.clone());
        server.post(MAPS, map).await.ok();
    };
    stream::iter(0..dependents)
        .for_each_concurrent(32, create)
        .await;
}

/// Deletes the CRD of `populate`, and waits for the end. Gives the id.
async fn delete_everything(server: &Client) -> String {
    server.delete(WIDGET_CRD).await.ok();
    let owner = at(WIDGETS, "owner");
    eventually(async || deadline(&server.get(&owner).await.body).is_some()).await;
    server
        .patch(&owner, json!({"metadata": {"finalizers": null}}))
        .await
        .ok();
    eventually(async || {
        let maps = server.get(&format!("{MAPS}?limit=1")).await.ok();
        list_of(&maps["items"]).is_empty() && server.get(WIDGET_CRD).await.code == 404
    })
    .await;
    server.last_deletion().await.to_string()
}

#[track_caller]
fn assert_says(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}

async fn the_commands_list_show_undo_and_purge(database: &str) {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    let server = serve(dir, database).await;
    assert_says(
        &succeed(dir, &["trash"]).await,
        &["No deletion", "for 1d, within 1024 MiB"],
    );
    populate(&server, 2).await;
    let before = server.everything().await;
    let id = delete_everything(&server).await;
    let log = std::fs::read_to_string(dir.join("crdlite.log")).unwrap();
    let line = log.lines().find(|line| line.contains("deleting")).unwrap();
    assert_says(line, &["INFO", "/widgets.example.com", "admin", &id]);

    assert_says(
        &succeed(dir, &["trash"]).await,
        &[&id, "delete crd/widgets.example.com   4 "],
    );
    let json = succeed(dir, &["trash", "-o", "json"]).await;
    assert_eq!(
        serde_json::from_str::<Value>(&json).unwrap(),
        server.get(TRASH).await.ok()
    );
    assert_says(
        &succeed(dir, &["trash", "show", &id]).await,
        &["configmaps/map-1", "removed"],
    );
    let rehearsed = succeed(dir, &["undelete", "--id", &id, "--dry-run"]).await;
    assert_says(
        &rehearsed,
        &[
            "Would bring back 4 objects",
            "example.com/hold, on 1 object",
        ],
    );
    assert_says(
        &fail(dir, &["undelete", "cm/other"]).await,
        &["not in the trash"],
    );
    let done = succeed(dir, &["undelete", "crd/widgets.example.com"]).await;
    assert_says(
        &done,
        &["Brought back 4 objects", "2 configmaps", "had already run"],
    );
    assert_eq!(server.everything().await, before);

    for name in ["map-0", "map-1"] {
        server.delete(&at(MAPS, name)).await.ok();
    }
    let newest = succeed(dir, &["trash", "--limit", "1"]).await;
    assert!(
        newest.contains("map-1") && !newest.contains("map-0"),
        "{newest}"
    );
    let id = server.last_deletion().await.to_string();
    for which in [&*id, "--all"] {
        let purged = succeed(dir, &["trash", "purge", which]).await;
        assert_eq!(purged, "Purged 1 deletion with 1 object.\n");
    }
    succeed(dir, &["db", "check", "--database", database]).await;
}

async fn an_undelete_goes_on_after_a_kill(database: &str) {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    let server = serve(dir, database).await;
    populate(&server, 3000).await;
    let before = server.everything().await;
    let id = delete_everything(&server).await.parse::<i64>().unwrap();
    let mut definitions = server.watch(CRDS).await;
    let client = Client::clone(&server);
    let request = json!({"ids": [id]}).to_string();
    let undelete = client.try_send("POST", UNDELETE, "application/json", request);
    let kill = async {
        // The CRD is in the first of several commits.
        definitions.next().await.unwrap();
        server.stop("KILL").await;
    };
    let _ = tokio::join!(undelete, kill);
    succeed(dir, &["db", "check", "--database", database]).await;

    let server = serve(dir, database).await;
    eventually(async || server.deletions().await.is_empty()).await;
    assert_eq!(server.everything().await, before);
    succeed(dir, &["db", "check", "--database", database]).await;
}

async fn a_backup_carries_the_trash(database: &str) {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    let server = serve(dir, database).await;
    populate(&server, 2).await;
    let before = server.everything().await;
    let id = delete_everything(&server).await;
    succeed(dir, &["backup", "backup.db", "--database", database]).await;
    server.stop("TERM").await;
    succeed(
        dir,
        &["restore", "backup.db", "--force", "--database", database],
    )
    .await;
    succeed(dir, &["db", "check", "--database", database]).await;
    let server = serve(dir, database).await;
    succeed(dir, &["undelete", "--id", &id]).await;
    assert_eq!(server.everything().await, before);
    succeed(dir, &["db", "check", "--database", database]).await;

    let damages = [
        ("DELETE FROM deletions", "the trash lacks"),
        (
            "DELETE FROM log WHERE revision IN (SELECT revision FROM trash)",
            "the trash lacks",
        ),
        ("UPDATE deletions SET kept = 9", "a count of the trash"),
        ("UPDATE trash_size SET bytes = 0", "a count of the trash"),
        (
            "INSERT INTO protected VALUES ('namespaces', '', 'default')",
            "protected objects",
        ),
    ];
    for (damage, finding) in damages {
        std::fs::copy(dir.join("backup.db"), dir.join("damaged.db")).unwrap();
        run_sql(&dir.join("damaged.db"), damage);
        let mut check = crate::support::crdlite(dir, &["db", "check", "--database", "damaged.db"]);
        let output = check.output().await.unwrap();
        assert!(!output.status.success(), "{damage}");
        assert_says(&format!("{output:?}"), &[finding]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_replica_that_does_not_lead_takes_an_undelete_too() {
    let postgres = crate::support::Postgres::start().await;
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let leader = serve(folders[0].path(), &postgres.url).await;
    populate(&leader, 600).await;
    let follower = serve(folders[1].path(), &postgres.url).await;
    let before = follower.everything().await;
    let id = delete_everything(&follower).await;
    succeed(folders[1].path(), &["undelete", "--id", &id]).await;
    for server in [&follower, &leader] {
        assert_eq!(server.everything().await, before);
    }
}

/// The first format accepted the annotation and ignored it.
#[tokio::test]
async fn an_upgrade_protects_what_was_annotated_before() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("crdlite.db");
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1.db");
    std::fs::copy(fixture, &file).unwrap();
    let annotate = r#"UPDATE log SET body = replace(body, '"creationTimestamp":',
        '"annotations":{"lifecycle.crdlite/protect":"always"},"creationTimestamp":') WHERE name = 'owner'"#;
    run_sql(&file, annotate);
    let server = Binary::serve(folder.path(), &[]).await;
    assert_refused(
        &server.delete(WIDGET_CRD).await,
        403,
        &["/owner in default"],
    );
    succeed(folder.path(), &["db", "check"]).await;
}
