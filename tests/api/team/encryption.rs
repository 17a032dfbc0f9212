//! `--encryption-provider-config`.

use std::path::Path;

use serde_json::json;
use tempfile::tempdir;

use super::{
    CORE, REFUSED, RELOADED, encryption, holds, metric, random_value, replace, secret, write,
};
use crate::support::{Binary, eventually, fail, run_sql, succeed};

const FLAG: &str = "--encryption-provider-config=keys.json";

fn files(dir: &Path) -> Vec<u8> {
    let names = ["crdlite.db", "crdlite.db-wal", "backup.db"];
    names
        .iter()
        .flat_map(|name| std::fs::read(dir.join(name)).unwrap_or_default())
        .collect()
}

#[tokio::test]
async fn what_was_plain_is_sealed_and_scrubbed_and_needs_its_key() {
    let dir = tempdir().unwrap();
    let dir = dir.path();
    let secrets = format!("{CORE}/secrets");
    let values = [(); 4].map(|()| random_value());
    let [replaced, current, trashed, later] = &values;
    let plain = Binary::serve(dir, &[]).await;
    plain.post(&secrets, secret("a", replaced)).await.ok();
    plain
        .patch(&format!("{secrets}/a"), secret("a", current))
        .await
        .ok();
    plain.post(&secrets, secret("b", trashed)).await.ok();
    plain.delete(&format!("{secrets}/b")).await.ok();
    plain.stop("KILL").await;
    for text in [replaced, current, trashed, "PRIVATE KEY"] {
        assert!(holds(&files(dir), text), "the search cannot fail");
    }

    write(dir, "keys.json", encryption(&["first"]));
    let admin = Binary::serve(dir, &[FLAG]).await;
    admin.post(&secrets, secret("c", later)).await.ok();
    succeed(dir, &["backup", "backup.db"]).await;
    succeed(dir, &["db", "check", "--database=backup.db"]).await;
    for text in [replaced, current, trashed, later, "PRIVATE KEY"] {
        assert!(!holds(&files(dir), text), "{text} is in a file");
    }
    succeed(dir, &["undelete", "secret/b"]).await;
    let listed = admin.get(&secrets).await.ok().to_string();
    assert!(
        [current, trashed, later]
            .iter()
            .all(|value| listed.contains(*value)),
        "{listed}"
    );
    let exported = succeed(dir, &["export", "--database=backup.db", FLAG]).await;
    assert!(exported.contains(later));
    admin.stop("KILL").await;

    write(dir, "other.json", encryption(&["other", "identity"]));
    let attempts: [&[&str]; 3] = [
        &["serve", "--listen=127.0.0.1:0"],
        &[
            "serve",
            "--listen=127.0.0.1:0",
            "--encryption-provider-config=other.json",
        ],
        &["export", "--database=backup.db"],
    ];
    for arguments in attempts {
        let refusal = fail(dir, arguments).await;
        assert!(refusal.contains("the key \"first\""), "{refusal}");
    }

    // One Secret's body cannot be passed off as another's.
    let swap = "UPDATE log SET body = (SELECT body FROM log WHERE name = 'c') WHERE resource = 'secrets' AND name = 'a'";
    run_sql(&dir.join("crdlite.db"), swap);
    let admin = Binary::serve(dir, &[FLAG]).await;
    let answer = admin.get(&format!("{secrets}/a")).await;
    assert!(
        answer.code == 500 && answer.body.to_string().contains("tampered"),
        "{answer:?}"
    );
}

#[tokio::test]
async fn keys_rotate_while_serving_and_none_goes_while_it_is_needed() {
    let dir = tempdir().unwrap();
    let dir = dir.path();
    write(dir, "keys.json", encryption(&["old"]));
    let admin = Binary::serve(dir, &[FLAG]).await;
    let secrets = format!("{CORE}/secrets");
    let value = random_value();
    let created = admin.post(&secrets, secret("a", &value)).await.ok();
    let settled = async || {
        eventually(async || metric(&admin, "crdlite_encryption_pending").await == Some(0.0)).await
    };

    replace(dir, "keys.json", encryption(&["new"]), REFUSED).await;
    for providers in [&["new", "old"][..], &["new"], &["identity", "new"]] {
        assert!(!holds(&files(dir), &value));
        replace(dir, "keys.json", encryption(providers), RELOADED).await;
        settled().await;
    }
    admin.stop("TERM").await;
    let plain = Binary::serve(dir, &[]).await;
    assert_eq!(plain.get(&format!("{secrets}/a")).await.ok(), created);
}

#[tokio::test]
async fn a_faulty_configuration_is_named_without_its_secret() {
    let dir = tempdir().unwrap();
    let cases = [
        (
            json!({"aescbc": {"keys": [{"name": "a", "secret": "c2hvcnQ="}]}}),
            "must be 16, 24 or 32 bytes",
        ),
        (json!({"kms": {"name": "vault"}}), "kms is not supported"),
        (json!({"aesgcm": {"keys": ["c2hvcnQ="]}}), "keys.json: "),
    ];
    for (provider, want) in cases {
        let mut file = encryption(&[]);
        file["resources"][0]["providers"] = json!([provider]);
        write(dir.path(), "keys.json", file);
        let refusal = fail(dir.path(), &["serve", "--listen=127.0.0.1:0", FLAG]).await;
        assert!(
            refusal.contains(want) && !refusal.contains("c2hvcnQ"),
            "{refusal}"
        );
    }
}
